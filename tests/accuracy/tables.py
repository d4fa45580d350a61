"""Shorthand for the tables of `numpy`, `nn` and `scipy.special`."""

from math import inf, nan

from accuracy.sweep import MODERATE, SATURATED, TINY, Row, grid, signed

# Where mpmath can resolve the slope of a function that grows or saturates exponentially.
FINITE_GROWTH = [0.0, *signed(TINY + MODERATE + SATURATED)]


def rows_of(library):
    """Makes a row from a list of operands, or a tuple of lists to combine. NaN must give NaN."""

    def row(name, reference, operands, edges=(), function=None, **options):
        points = grid(operands) if isinstance(operands, list) else grid(*operands)
        edges = {key if isinstance(key, tuple) else (key,): x for key, x in dict(edges).items()}
        edges.setdefault((nan,) * len(points[0]), nan)
        function = function or getattr(library, name.split()[0])
        return Row(name, function, reference, points, edges, **options)

    return row


def limits(high, low=None):
    """The values at the two infinities, where the function is flat."""
    return {inf: (high, 0, 0), -inf: (-high if low is None else low, 0, 0)}
