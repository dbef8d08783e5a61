"""What a kernel can say beyond plain Numba: raw addresses, atomics, wrapping sums and the like."""
