"""Buffer assignment: from buffers with roles and lifetimes to allocations, and on to arrays."""
