"""Linear algebra on small matrices, for functions whose `fastmath` allows reassociation.

    statements.py  checks the shapes, makes the arrays, raises Numba's errors, and leaves a marker
    kernels.py     what each marker stands for, and up to which size our loops are the faster
    routines.py    replaces a marker by straight-line code if its sizes are known, or else a call
    loops.py       the algorithms
    lapack.py      the calls of BLAS and LAPACK, for large operands and doubtful ones
    staging.py     numbers and matrices whose arithmetic emits LLVM code

The markers are replaced last, when inlining and the versions have made sizes constant.
"""
