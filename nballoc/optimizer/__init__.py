"""Buffer assignment for Numba functions: `nballoc.njit` and `explain`.

    arrays/      on Numba's typed code: the graph of array operations, and what to fuse
    lowering/    the loops for that plan
    linalg/      our own loops for linear algebra on small matrices
    ir/          read and write LLVM's text, for the two folders below
    analysis/    on the LLVM code, after inlining: which arrays stay inside the call
    rewriting/   give those arrays storage that the function owns, and stop counting references
    versions/    do those two again for small shapes, when they occur

`library.py` runs the steps on LLVM code in order.
`docs/optimizer-design.md` has the safety argument.
"""
