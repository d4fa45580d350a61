"""The steps from a jitted function to machine code, for those who want to take them by hand."""

from sunsu.engine.dispatch.hints import CompilerOptions
from sunsu.engine.dispatch.stages import ArgInfo, Compiled, Lowered, Traced, Wrapped

__all__ = ["ArgInfo", "Compiled", "CompilerOptions", "Lowered", "Traced", "Wrapped"]
