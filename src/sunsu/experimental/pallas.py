"""The older name of `sunsu.pallas`."""

import functools as _functools

from sunsu import pallas as _pallas
from sunsu.pallas import *  # noqa: F403
from sunsu.pallas import __all__ as __all__

__getattr__ = _functools.partial(getattr, _pallas)
