"""Sunsu: JAX's programming model for CPUs, in pure Python.

`__init__.pyi` lists the names, and each is imported on first use. So `import sunsu` costs little,
and a launched script can still set variables such as `JAX_ENABLE_X64` before it imports `jax`.

PYTEST_DONT_REWRITE: the package has a plugin for pytest, and may be imported before pytest is.
"""

import lazy_loader as _lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name[0] != "_"]
