"""The steps from a jitted function to machine code, for those who want to take them by hand."""

from sunsu.dispatch.stages import Compiled, Lowered, Traced, Wrapped

__all__ = ["Compiled", "Lowered", "Traced", "Wrapped"]
