"""All that knows the private parts of Numba, llvmlite, NumPy and CPython.

patches.py      lists and makes every change to them
assumptions.py  tests what the rest of nballoc takes for granted about them
decorators.py   `@kernel`, `@routine` and `@entry`
building/       how those functions are compiled, cached and linked
language/       what they can say beyond Numba's Python: addresses, atomics, records
runtime/        the records and functions through which Numba and NumPy get memory
extending/      ways into Numba's compiler, for nballoc's types and for those who watch it
"""
