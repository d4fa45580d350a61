"""The fused multiply-add, for programs that rely on its single rounding."""

import ctypes

import numpy as np

from sunsu.engine.core import ArrayType, Primitive
from sunsu.engine.primitives.elementwise import REAL, common_type, elementwise, multiply


def _fma_type(*operands: ArrayType) -> ArrayType:
    common = common_type("fma", REAL, operands)
    if common.dtype.itemsize < 4:
        raise TypeError(f"fma needs float32 or float64, not {common.dtype}. Use fmuladd.")
    return common


def _fma_values(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> object:
    """NumPy has no such operation, so this is the C library's, one element at a time."""
    name, number = ("fmaf", ctypes.c_float) if a.itemsize == 4 else ("fma", ctypes.c_double)
    function = ctypes.CFUNCTYPE(number, number, number, number)((name, ctypes.CDLL(None)))
    return np.vectorize(function, [a.dtype])(a, b, c)


fma: Primitive = elementwise(
    "fma",
    _fma_values,
    REAL,
    lambda tangent, _, a, b, c: multiply(tangent, b),
    lambda tangent, _, a, b, c: multiply(a, tangent),
    lambda tangent, *_: tangent,
    infer=_fma_type,
)
