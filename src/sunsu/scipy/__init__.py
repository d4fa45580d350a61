"""The parts of SciPy that JAX offers. `__init__.pyi` lists them; each is imported on first use."""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
