"""Numba types and overloads, so that allocators and pieces work inside `@njit`."""

from nballoc.jit import advice, allocators, boxing, operators, pieces, shared_marks, views  # noqa: F401
