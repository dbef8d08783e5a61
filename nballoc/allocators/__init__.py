"""The Python facade. Its public names are exported from `nballoc`."""
