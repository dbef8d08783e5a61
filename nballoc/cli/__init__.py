"""The `nballoc` command: one module for each subcommand."""
