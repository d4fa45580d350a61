"""Pytrees: nests of containers, which transformations treat as flat lists of leaves."""

import sys as _sys

from sunsu.engine.base.trees import *  # noqa: F403
from sunsu.engine.base.trees import __all__ as __all__

# Where pickles of release 0.1 look for the keys and for `Partial`.
_sys.modules[f"{__name__}.keys"] = _sys.modules[f"{__name__}.registry"] = _sys.modules[__name__]
