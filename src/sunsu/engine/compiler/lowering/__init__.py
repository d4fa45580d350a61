"""From a `Program` to the loop IR. Each module registers the rules of one family of primitives.

Most load when a program first needs them, by the table in `cpu/routines/__init__.py`.
"""

from sunsu.engine.compiler.lowering import layout, reductions
from sunsu.engine.compiler.lowering.program import can_lower, lower

__all__ = ["can_lower", "layout", "lower", "reductions"]
