"""Numba types and overloads, so that allocators and pieces work inside `@njit`."""

from nballoc.jit import allocators, arenas, boxing, pieces, rewrites

__all__ = ["allocators", "arenas", "boxing", "pieces", "rewrites"]
