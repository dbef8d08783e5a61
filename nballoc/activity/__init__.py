"""Tell listeners what is happening. Its public names are exported from `nballoc`."""
