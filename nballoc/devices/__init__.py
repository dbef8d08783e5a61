"""Where an allocator's bytes live: private memory, shared memory, or someone else's buffer."""
