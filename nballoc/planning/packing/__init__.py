"""Pack rectangles of time by bytes: greedy methods, and an exact search."""
