"""The records through which Numba, NumPy and CPython allocate arrays and count references."""
