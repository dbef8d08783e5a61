"""Lower Numba's typed code with fewer arrays than Numba would make."""
