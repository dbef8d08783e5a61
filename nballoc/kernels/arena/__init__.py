"""An arena's bump stacks, one for each thread."""
