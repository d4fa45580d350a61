"""The eager rules of `elementwise` where NumPy has no function, or one that differs from JAX."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Rule
from sunsu.engine.core.background import on_all_threads

T = TypeVar("T")
_PIECE = 1 << 15  # Elements. Each step of a formula then finds the last in the cache.


def in_pieces(rule: Rule) -> Rule:
    """A slow elementwise rule, which takes a large array piece by piece, on all threads."""

    def evaluate(*operands: np.ndarray) -> object:
        shape, size = operands[-1].shape, operands[-1].size
        if size < 4 * _PIECE or any(x.shape not in (shape, ()) for x in operands):
            return rule(*operands)
        flat = [x.reshape(-1) if x.ndim else x for x in operands]

        def piece(start: int) -> np.ndarray:
            return rule(*(x[start : start + _PIECE] if x.ndim else x for x in flat))

        first = piece(0)  # Which may import SciPy: that stays on the caller's thread.
        result = np.empty(size, first.dtype)
        result[:_PIECE], starts = first, range(_PIECE, size, _PIECE)
        on_all_threads(lambda at: np.copyto(result[at : at + _PIECE], piece(at)), starts)
        return result.reshape(shape)

    return evaluate


def divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "ui":
        return np.divide(x, y)
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, y)) // y)


def remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y == 0, x, np.fmod(x, y)) if x.dtype.kind in "ui" else np.fmod(x, y)


def extreme_of(extreme: np.ufunc, join_signs: np.ufunc) -> Callable[..., np.ndarray]:
    """`extreme`, with -0.0 below 0.0. NumPy settles that tie by the order of the operands."""

    def evaluate(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        result, fewer = extreme(x, y), x if x.size < y.size else y
        if dtypes.KINDS[x.dtype] != "f" or np.count_nonzero(fewer) == fewer.size:
            return result
        if extreme is np.maximum and fewer.tobytes() == bytes(x.itemsize):  # As in relu.
            result += fewer
            return result
        return join_signs(as_kind(result, "u"), as_kind(extreme(y, x), "u")).view(x.dtype)

    return evaluate


def round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def power_by_squaring(x: T, exponent: int, times: Callable[[T, T], T]) -> T:
    """`x` to a positive power, with the same roundings whichever `times` multiplies."""
    factors = [x] * (exponent & 1)
    while exponent := exponent >> 1:
        x = times(x, x)
        factors += [x] * (exponent & 1)
    return functools.reduce(times, factors)


def integer_power(x: np.ndarray, *, exponent: int) -> np.ndarray:
    if not exponent:
        return np.ones_like(x)
    if exponent == 2 and x.dtype.kind == "c":  # Factored, the real part cannot cancel.
        a, b = abs(x.real), abs(x.imag)
        difference = np.where(a == b, a - b, (a - b) * (a + b))
        return make_complex(difference, 2 * (x.real * x.imag))
    if exponent < 0 and x.dtype.kind == "c":  # An overflowing complex product would be NaN.
        x, exponent = 1 / x, -exponent
    result = power_by_squaring(x, abs(exponent), np.multiply)
    return result if exponent > 0 else x.dtype.type(1) / result


def as_kind(x: np.ndarray, kind: str) -> np.ndarray:
    return x.view(f"{kind}{x.itemsize}")


def shift_right(kind: str) -> Callable[..., np.ndarray]:
    return lambda x, y: np.right_shift(as_kind(x, kind), as_kind(y, kind)).view(x.dtype)


def leading_zeros(x: np.ndarray) -> np.ndarray:
    smeared, width = as_kind(x, "u"), 8 * x.itemsize
    for step in range(width.bit_length() - 1):
        smeared = smeared | (smeared >> (1 << step))
    return width - np.bitwise_count(smeared)


def _rounded_to_odd(x: np.ndarray) -> np.ndarray:
    """A float64 that float32 holds, and that rounds to the same shorter float as `x` does."""
    word, lost = x.view(np.int64), (1 << 29) - 1
    return np.asarray((word | ((word & lost) + lost)) & ~lost).view(np.float64)


def convert(x: np.ndarray, *, dtype: DType, weak: bool) -> np.ndarray:
    source, target = dtypes.KINDS[x.dtype], dtypes.KINDS[dtype]
    if target == "k":
        return x
    if source == "c" and target not in "bc":
        x = x.real
    # ml_dtypes lacks most conversions between its own dtypes.
    x, working = (
        x.astype(dtypes.WIDER.get(x.dtype, x.dtype), copy=False),
        dtypes.WIDER.get(dtype, dtype),
    )
    if x.dtype == dtypes.F64 and target == "f" and dtype in dtypes.NARROW:
        x = _rounded_to_odd(x)
    if source not in "fc" or target not in "ui":
        return x.astype(working, copy=False).astype(dtypes.storage_dtype(dtype), copy=False)
    # Floats saturate, and NaN becomes zero. NumPy leaves both undefined.
    limits, wide = dtypes.iinfo(dtype), x.astype(np.float64)
    too_large = wide >= float(limits.max + 1)
    fitting = np.where(too_large | np.isnan(wide), 0, np.maximum(wide, limits.min)).astype(working)
    return np.where(too_large, np.array(limits.max, working), fitting).astype(dtype, copy=False)


def make_complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast(real, imag).shape, dtypes.complex_dtype(real.dtype))
    result.real, result.imag = real, imag
    return result
