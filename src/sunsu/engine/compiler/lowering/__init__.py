"""From a `Program` to the loop IR. Each module registers the rules of one family of primitives."""

from sunsu.engine.compiler.lowering import control, indexing, layout, products, reductions
from sunsu.engine.compiler.lowering.program import can_lower, lower

__all__ = ["can_lower", "control", "indexing", "layout", "lower", "products", "reductions"]
