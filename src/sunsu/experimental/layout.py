"""The order of an array's axes in memory. Sunsu takes any as a hint, and stores rows in order."""

from sunsu.engine.base.placement.layouts import Format, Layout
from sunsu.engine.core import PyTree

__all__ = ["Format", "Layout", "with_layout_constraint"]


def with_layout_constraint(x: PyTree, layouts: PyTree) -> PyTree:
    """`x` itself."""
    return x
