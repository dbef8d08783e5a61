"""Buffer assignment for Numba functions: `nballoc.njit` and `explain`.

    lowering/    on Numba's typed code: fuse array expressions into what consumes them
    ir/          read and write LLVM's text, for the two folders below
    analysis/    on the LLVM code, after inlining: which arrays stay inside the call
    rewriting/   give those arrays storage that the function owns, and stop counting references

`library.py` runs the last two in order. `docs/optimizer-design.md` has the safety argument.
"""
