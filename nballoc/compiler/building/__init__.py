"""How nballoc's own kernels are compiled, cached and linked, for `decorators.py`."""
