"""Measures the error of the compiled functions in units in the last place (ulp).

Run `python -m engine.compiler.maths.accuracy` in `tests/` for the table in `docs/accuracy.md`. With
function names as arguments, it tries every float32 of size 1/8 to 8, where their errors peak.
"""

import functools
import itertools
import math
import sys

import mpmath
import numpy as np
import scipy.special
from engine.compiler.maths.kernels import RUNNABLE, compile_kernel

from sunsu.engine.base.dtypes import F32, F64

HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 52

# For each function: a reference in NumPy or SciPy, one in mpmath, and ranges to sample densely.
FUNCTIONS = {
    "exp": (np.exp, mpmath.exp, [(-90, 90), (-710, 710)]),
    "exp2": (np.exp2, lambda x: 2**x, [(-130, 130), (-1030, 1030)]),
    "expm1": (np.expm1, mpmath.expm1, [(-20, 90), (700, 710)]),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), mpmath.sigmoid, [(-90, 20), (-710, 40)]),
    "log": (np.log, mpmath.log, [(0.5, 2)]),
    "log1p": (np.log1p, mpmath.log1p, [(-1, 1)]),
    "sqrt": (np.sqrt, mpmath.sqrt, []),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x), []),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), []),
    "power": (np.power, mpmath.power, []),
    "sin": (np.sin, mpmath.sin, [(-100, 100), (0, 1e5), (0, 2e9)]),
    "cos": (np.cos, mpmath.cos, [(-100, 100), (0, 1e5), (0, 2e9)]),
    "tan": (np.tan, mpmath.tan, [(-100, 100), (0, 1e5), (0, 2e9)]),
    "asin": (np.arcsin, mpmath.asin, [(-1, 1)]),
    "acos": (np.arccos, mpmath.acos, [(-1, 1)]),
    "atan": (np.arctan, mpmath.atan, []),
    "atan2": (np.arctan2, mpmath.atan2, []),
    "sinh": (np.sinh, mpmath.sinh, [(-90, 90), (700, 711)]),
    "cosh": (np.cosh, mpmath.cosh, [(-90, 90), (700, 711)]),
    "tanh": (np.tanh, mpmath.tanh, [(-20, 20), (0, 0.6)]),
    "asinh": (np.arcsinh, mpmath.asinh, [(-0.6, 0.6)]),
    "acosh": (np.arccosh, mpmath.acosh, [(1, 1.2)]),
    "atanh": (np.arctanh, mpmath.atanh, [(-1, 1)]),
    "erf": (scipy.special.erf, mpmath.erf, [(-6, 6)]),
    "erfc": (scipy.special.erfc, mpmath.erfc, [(-4, 10), (0, 27)]),
    "lgamma": (
        lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
        lambda x: mpmath.loggamma(x).real,
        [(0, 3), (-12, 30)],
    ),
    "digamma": (
        scipy.special.digamma,
        mpmath.digamma,
        [(0, 3), (-12, 30)],
    ),
}
_ONLY_IN_SCIPY = ("erf", "erfc", "lgamma", "digamma")


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny, limits.eps, 0.5, 1 - limits.epsneg, 1, 1 + limits.eps, 2, 2.5, 3]
    sizes = np.array([*sizes, 1 / limits.eps + 1, limits.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def _spread(dtype, count, ranges, random):
    """Samples from every binade, from those near 1, and evenly from some ranges."""
    signs = random.choice([-1, 1], count)
    limits = np.finfo(dtype)
    groups = [signs * 2 ** random.uniform(limits.minexp, limits.maxexp - 0.001, count)]
    groups += [signs * 2 ** random.uniform(-12, 6, count)]
    groups += [random.uniform(low, high, count) for low, high in [(-3, 3), *ranges]]
    return np.concatenate(groups).astype(dtype)


def operands(name, dtype, count):
    random = np.random.default_rng(0)
    x = _spread(dtype, count, FUNCTIONS[name][2], random)
    if name in ("sin", "cos", "tan"):  # The floats nearest to the zeros and poles.
        multiples = np.floor(2 ** random.uniform(0, 40, count)) * (math.pi / 2)
        hardest = 6381956970095103 * 2.0**797 if dtype == F64 else 16367173 * 2.0**72
        x = np.concatenate([x, multiples, [hardest]]).astype(dtype)
    if name not in ("power", "atan2"):
        return [np.concatenate([edges(dtype), x])]
    y = random.permutation(x)
    if name == "power":  # Exponents that take the result all over the range.
        reach = random.uniform(-1.01, 1.01, x.size) * np.finfo(dtype).maxexp
        y = np.concatenate([y, reach / np.log2(abs(x)), np.round(y % 64 - 32)]).astype(dtype)
        x = np.concatenate([x, abs(x), x])
    return [np.append(grid, each) for grid, each in zip(np.meshgrid(*[edges(dtype)] * 2), (x, y))]


def reference(name, arrays):
    """The true values, as a float64 and a remainder."""
    rough, exact, _ = FUNCTIONS[name]
    if arrays[0].dtype == F64 and HAS_LONG_DOUBLE and name not in _ONLY_IN_SCIPY:
        values = rough(*(each.astype(np.longdouble) for each in arrays))
        return values.astype(F64), (values - values.astype(F64)).astype(F64)
    high = rough(*(each.astype(F64) for each in arrays))
    low = np.zeros_like(high)
    if arrays[0].dtype == F64:
        ordinary = np.isfinite([high, *arrays]).all(0) & np.all([high, *arrays], 0)
        with mpmath.workprec(100):
            for at in np.flatnonzero(ordinary & ((name != "erfc") | (abs(arrays[0]) < 30))):
                value = exact(*(mpmath.mpf(each[at]) for each in arrays))
                high[at], low[at] = value, value - float(value)
    return high, low


def errors_in_ulp(name, arrays, actual, truth):
    """Each result's error. A wrong infinity, NaN or sign of zero counts as infinite."""
    high, low = truth
    limits, rounded = np.finfo(actual.dtype), high.astype(actual.dtype)
    size = abs(high)
    if name in ("lgamma", "digamma") and actual.dtype == F64:
        # Reflection subtracts two terms, and the error is relative to them.
        mirrored = abs(FUNCTIONS[name][0](1 - arrays[0]))
        size = np.where(arrays[0] < 0, np.maximum(size, np.maximum(mirrored, 1)), size)
    ulp = np.ldexp(1.0, np.frexp(np.maximum(size, limits.tiny))[1] - limits.nmant - 1)
    errors = abs((actual - high) - low) / ulp
    same = (actual == rounded) & (np.signbit(actual) == np.signbit(rounded))
    same |= np.isnan(actual) & np.isnan(rounded)
    errors = np.where(np.isfinite(rounded) & (high != 0), errors, np.where(same, 0, np.inf))
    flushed = (
        (high != 0) & (abs(high) < limits.tiny * 1.0001) & (abs(actual) < limits.tiny * 1.0001)
    )
    return np.where(
        flushed | (same & (high == 0)), 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    )


@functools.lru_cache(1)
def _sample(name, dtype, count):
    arrays = operands(name, dtype, count)
    return arrays, reference(name, arrays)


def worst_error(name, dtype, target, count):
    """The largest error over a sample, and the operands at which it occurs."""
    with np.errstate(all="ignore"):
        arrays, truth = _sample(name, dtype, count)
        actual = compile_kernel(name, [dtype] * len(arrays), dtype, target)(*arrays)
        errors = errors_in_ulp(name, arrays, actual, truth)
    return errors.max(), [each[errors.argmax()] for each in arrays]


def worst_near_one(name):
    run, worst = compile_kernel(name, [F32], F32, lanes=32), 0
    for sign, start in itertools.product((1, -1), range(124 << 23, 130 << 23, 2**14)):
        x = sign * np.arange(start, start + 2**14, dtype=np.uint32).view(F32)
        with np.errstate(all="ignore"):
            worst = max(worst, errors_in_ulp(name, [x], run(x), reference(name, [x])).max())
    return worst


def print_table():
    print("| function |", *(f"{dtype}, {cpu} |" for dtype in (F32, F64) for cpu in RUNNABLE))
    for name in FUNCTIONS:
        counts = {F32: 200_000, F64: 3000 if name in _ONLY_IN_SCIPY else 100_000}
        cells = [
            f"{worst_error(name, dtype, target, count)[0]:.1f} |"
            for dtype, count in counts.items()
            for target in RUNNABLE.values()
        ]
        print(f"| `{name}` |", *cells, flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(argument, f"{worst_near_one(argument):.2f}")
    if not sys.argv[1:]:
        print_table()
