"""Twins: copies of compiled functions that say which line is running, for the profiler."""
