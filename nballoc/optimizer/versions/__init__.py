"""Versions of a function for small shapes, each compiled when its shapes first occur.

With `position.shape[1]` known to be 3, LLVM unrolls the loops over a row and keeps the row's
temporaries in registers.

    keys.py      which parameters tell the versions apart
    template.py  the function's LLVM code from before the rewriting, of which a version is made
    entry.py     the code that finds the version for a call, and asks for one that is missing
    server.py    answers that request
    storage.py   keeps versions beside Numba's cache

No Python source is compiled again, so a version has the very globals and callees of its function.
"""
