"""Allocate and deallocate one block. Start at `allocate.py` and `deallocate.py`."""
