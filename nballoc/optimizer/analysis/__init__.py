"""Facts about the LLVM code of a function. Nothing here changes it."""
