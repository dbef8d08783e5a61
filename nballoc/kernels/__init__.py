"""Compiled algorithms over structured arrays. Private: nothing here is part of the API."""
