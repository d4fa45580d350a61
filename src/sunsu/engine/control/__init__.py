"""Primitives that hold programs and run them: calls, loops and branches."""
