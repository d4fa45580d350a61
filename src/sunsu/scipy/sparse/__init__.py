"""Iterative solvers, which need only products with a matrix."""

from sunsu.scipy.sparse import linalg

__all__ = ["linalg"]
