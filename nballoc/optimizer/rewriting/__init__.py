"""Changes to the LLVM code that the analysis has shown to be safe."""
