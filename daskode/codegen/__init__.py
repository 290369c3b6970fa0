"""IR becomes text: LLVM vectors for the CPU, and dialects of C for other devices."""
