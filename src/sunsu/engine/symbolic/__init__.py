"""Symbolic dimensions: sizes such as `2*batch + 1`, which stand in shapes in place of integers.

`polynomials` is their algebra, `bounds` decides comparisons, `dimensions` makes them act as
integers, `scopes` reads them from text, and `solving` finds their values from real shapes.
"""
