"""The compiler: from a `Program` to LLVM text. `generate` runs its stages in order."""
