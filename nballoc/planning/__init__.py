"""Lifetimes, and what can be done with them. Its public names are exported from `nballoc`."""
