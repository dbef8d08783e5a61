"""How nballoc's types take part in the compilation of a user's function."""
