"""All that knows the private parts of Numba, llvmlite, NumPy and CPython.

`assumptions.py` tests what the rest of nballoc takes for granted about them.
"""
