"""The names under which release 0.1 pickled arrays. Nothing else imports this module."""

import sys

import numpy as np

from sunsu.engine.core import ArrayType, ConcreteArray

__all__ = ["ArrayType", "from_buffer"]

sys.modules[f"{__name__}.concrete"] = sys.modules[f"{__name__}.types"] = sys.modules[__name__]


def from_buffer(type: ArrayType, values: np.ndarray) -> ConcreteArray:
    return ConcreteArray(type, np.array(values, order="C"))
