"""The older name of `sunsu.pallas`."""

from sunsu.pallas import *  # noqa: F403
from sunsu.pallas import __all__ as __all__
