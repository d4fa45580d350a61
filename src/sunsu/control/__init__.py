"""Primitives that hold programs: calls, loops, branches, checkpoints and custom rules."""
