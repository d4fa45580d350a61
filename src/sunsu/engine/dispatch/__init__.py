"""`jit`: the way from a Python call to a cached trace and its machine code."""

from sunsu.engine.dispatch.cache import clear_caches
from sunsu.engine.dispatch.jitted import PjitFunction, jit

__all__ = ["PjitFunction", "clear_caches", "jit"]
