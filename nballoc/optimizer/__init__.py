"""Buffer assignment for Numba functions: `nballoc.njit` and `explain`.

    arrays/      on Numba's typed code: the graph of array operations, and what to fuse
    lowering/    the loops for that plan
    ir/          read and write LLVM's text, for the two folders below
    analysis/    on the LLVM code, after inlining: which arrays stay inside the call
    rewriting/   give those arrays storage that the function owns, and stop counting references

`library.py` runs the last two in order. `docs/optimizer-design.md` has the safety argument.
"""
