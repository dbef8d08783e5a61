"""Where the bytes live. Every operating-system call is in this folder."""
