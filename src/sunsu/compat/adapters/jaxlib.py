"""The classes of `jaxlib` that libraries test values against, and catch."""

from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.base.placement.devices import Device
from sunsu.engine.core import ConcreteArray as ArrayImpl
from sunsu.engine.dispatch.jitted import PjitFunction

__all__ = ["ArrayImpl", "Device", "JaxRuntimeError", "PjitFunction", "XlaRuntimeError"]

XlaRuntimeError = JaxRuntimeError
