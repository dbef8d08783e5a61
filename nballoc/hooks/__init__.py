"""Serve unchanged NumPy and Numba code. Its public names are exported from `nballoc`."""
