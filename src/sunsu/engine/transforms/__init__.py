"""Differentiation and batching.

Each transformation is a trace, a function from programs to programs, and a public interface over
pytrees. Reverse mode has no rules of its own: it is `jvp`, then `split`, then `transpose`.
"""
