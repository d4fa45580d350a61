"""What stands between LLVM text and a Python call: linking, calling, threads, memory and caches."""
