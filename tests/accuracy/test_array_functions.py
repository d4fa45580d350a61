"""The functions of `numpy` that are not elementwise, against NumPy in float64.

Each is an expression over `np` and a vector `x` of eight elements. It runs on data at the edges of
every dtype, and its first and second derivatives are compared with differences.
"""

import itertools
import warnings

import numpy as np
import pytest
from oracle import sample

import sunsu
import sunsu.numpy as jnp

INF, NAN = np.inf, np.nan
_BASE = np.array([3.0, -1.5, 0.25, 7.0, -4.0, 1.0, 2.5, -0.75])
_POSITIVE = np.array([3.0, 1.5, 0.25, 7.0, 4.0, 1.0, 2.5, 0.75])


def _with(**changes):
    values = _BASE.copy()
    for place, value in changes.items():
        values[int(place[1:])] = value
    return values


DATA = {
    "plain": _BASE.astype("float32"),
    "zeros": _with(_1=0, _4=0).astype("float32"),
    "constant": np.full(8, 0.1, "float32"),
    "tiny": (_BASE * 1e-30).astype("float32"),
    "large": (_BASE * 1e25).astype("float32"),
    "huge": (_BASE * 4e37).astype("float32"),
    "infinite": _with(_0=INF, _3=INF, _6=INF, _7=INF).astype("float32"),
    "both infinities": _with(_2=-INF, _5=INF).astype("float32"),
    "missing": _with(_0=NAN, _5=NAN).astype("float32"),
    "missing and infinite": np.array([NAN, -INF, NAN, -INF, -INF, NAN, -INF, -INF], "float32"),
    "float16": (_POSITIVE * 8000).astype("float16"),
    "bfloat16": _BASE.astype(jnp.bfloat16),
    "int8": np.array([127, -128, 100, 127, -100, 0, 90, 1], "int8"),
    "uint8": np.array([255, 0, 200, 255, 3, 128, 90, 1], "uint8"),
    "uint32": np.array([4e9, 0, 3e9, 4e9, 2e9, 1e9, 5e8, 2e8], "uint32"),
    "complex": (_BASE + 1j * _BASE[::-1]).astype("complex64"),
}
INTEGERS = ("int8", "uint8", "uint32")
# Sums and squares of these leave float32 on the way, as they do in NumPy and JAX.
SUMS, SQUARES = ("huge",), ("huge", "large", "tiny")
NOT_FINITE = ("infinite", "both infinities", "missing and infinite")
ORDERED = ("complex",)

_FRACTIONS = "np.array([0, 0.1, 0.25, 0.5, 0.8, 1])"
_GRID = "np.array([0.0, 0.5, 2, 3, 3.25, 5, 8, 9])"
_QUERIES = "np.array([-np.inf, -1, 0, 0.25, 2, 3.125, 4, 8.5, 9, 10, np.inf])"

# For each expression, the data that it is not meant for.
CASES = {
    "np.sum(x)": (*SUMS, "uint32"),
    "np.nansum(x)": (*SUMS, "uint32"),
    "np.prod(x[:3])": (*SQUARES, *INTEGERS),
    "np.cumprod(x[:5])": (*SQUARES, *INTEGERS),
    "np.cumsum(x)": INTEGERS,
    "np.mean(x)": SUMS,
    "np.nanmean(x.reshape(2, 4), 1)": SUMS,
    "np.mean(x, where=np.arange(8) % 5 > 0)": SUMS,
    "np.average(x, weights=np.arange(1.0, 9) * 1000)": SUMS,
    "np.var(x)": SQUARES,
    "np.std(x.reshape(4, 2), 0, ddof=1)": SQUARES,
    "np.nanstd(x)": SQUARES,
    "np.nanvar(x, ddof=1)": SQUARES,
    "np.var(x, where=np.arange(8) % 5 > 0)": SQUARES,
    "np.cov(x.reshape(2, 4))": SQUARES,
    "np.cov(x, fweights=np.arange(8), aweights=np.arange(1.0, 9))": SQUARES,
    "np.corrcoef(x.reshape(2, 4))": ("constant",),
    "np.max(x), np.min(x), np.nanmax(x), np.nanmin(x)": ORDERED,
    "np.argmax(x), np.argmin(x), np.nanargmin(x)": ORDERED,
    "np.median(x), np.nanmedian(x), np.median(x[1:])": ORDERED,
    f"np.quantile(x, {_FRACTIONS})": (*ORDERED, *NOT_FINITE),
    f"np.nanpercentile(x, 100 * {_FRACTIONS})": (*ORDERED, *NOT_FINITE),
    f"np.quantile(x, {_FRACTIONS}, method='midpoint')": (*ORDERED, *NOT_FINITE),
    f"np.quantile(x, {_FRACTIONS}, method='lower')": ORDERED,
    f"np.nanquantile(x, {_FRACTIONS}, method='higher')": ORDERED,
    f"np.quantile(x, {_FRACTIONS}, method='inverted_cdf')": ORDERED,
    "np.percentile(x, 30, method='inverted_cdf', weights=np.arange(1.0, 9))": ORDERED,
    "np.sort(x), np.argsort(x, stable=True)": (),
    "np.searchsorted(np.sort(x), x), np.searchsorted(np.sort(x), x, 'right')": (),
    "np.digitize(x, np.array([-300, 0, 1, 300]))": ORDERED,
    "np.isin(x, np.tile(x[:4], 10)), np.isin(x, np.array([256, 383, 1]))": (),
    "np.unique(x, return_counts=True)": (),
    "np.histogram(x, 3)": (*ORDERED, *NOT_FINITE, "missing", "bfloat16"),
    "np.histogram(x, 4, (-8, 8), density=True)[0]": (*ORDERED, "bfloat16"),
    "np.diff(x, 2)": (*INTEGERS, *SUMS),
    "np.gradient(x, 4.0)": SUMS,
    f"np.gradient(x, {_GRID})": (*SUMS, *NOT_FINITE),
    "np.trapezoid(x, dx=0.125)": (),
    f"np.trapezoid(x, {_GRID} / 16)": (),
    "np.trapezoid(x.reshape(4, 2), dx=np.arange(6.0).reshape(3, 2) / 16, axis=0)": (),
    f"np.interp({_QUERIES}, {_GRID}, x)": ("huge",),
    f"np.interp(x[:4] / 2 + x[4:] / 2, np.sort(x), {_GRID})": (*ORDERED, *NOT_FINITE, "missing"),
    f"np.interp(x, np.sort(x), {_GRID})": (*ORDERED, "missing", "missing and infinite"),
    "np.linspace(x[3], x[4], 5)": (*NOT_FINITE, "missing"),
    "np.linspace(x[:2], x[2:4], 3000, False)[::250]": (*NOT_FINITE, "missing"),
    "np.geomspace(x[2], x[3], 4)": (*NOT_FINITE, "missing"),
    "np.logspace(0, 2, 3, base=x[2:4])": (*ORDERED, *SQUARES, *NOT_FINITE),
    "np.vander(x[:3], 4)": (*SQUARES, *INTEGERS),
    "np.dot(x, x), np.outer(x[:2], x[2:5]), np.cross(x[:3], x[3:6])": (*SQUARES, *INTEGERS),
    "np.pad(x, 2, 'mean'), np.pad(x, 1, 'median')": (*SUMS, *ORDERED, *INTEGERS),
    "np.triu(x.reshape(2, 4), 1), np.trace(x.reshape(2, 4)), np.diag(x[:3])": (*SUMS, "uint32"),
}
_SHAPE_DEPENDS_ON_VALUES = "unique"
_NOT_SMOOTH = "arg|searchsorted|digitize|isin|unique|histogram|interp(x,".split("|")  # noqa: SIM905


def evaluate(case, library, x):
    result = eval(case, {"np": library, "x": x})
    return list(result) if isinstance(result, tuple) else [result]


def reference(case, x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [np.asarray(each) for each in evaluate(case, np, x)]


def wide(values):
    return np.asarray(values).astype(complex if values.dtype.kind == "c" else float)


def assert_close(got, want, data):
    """Within a few roundings of the largest result, and overflowing only if that does."""
    if not jnp.issubdtype(got.dtype, jnp.inexact):
        np.testing.assert_array_equal(got, want)
        return
    narrow = data.dtype if jnp.issubdtype(data.dtype, jnp.floating) else got.dtype
    tolerance = (2 if narrow.itemsize == 2 else 16) * float(jnp.finfo(narrow).eps)
    with np.errstate(over="ignore"):
        want = wide(want.astype(got.dtype))
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    floor = 1e-7 if np.all(data == data[0]) else 0  # What cancels should be 0.
    np.testing.assert_allclose(wide(got), want, rtol=0, atol=tolerance * largest + floor)


def check(case, name, transform):
    data = DATA[name]
    results = transform(lambda x: evaluate(case, jnp, x))(jnp.asarray(data))
    for got, want in zip(results, reference(case, wide(data)), strict=True):
        assert_close(got, want, data)


PAIRS = [(case, name) for case, unfit in CASES.items() for name in DATA if name not in unfit]


@pytest.mark.parametrize(("case", "name"), PAIRS)
def test_eager_values(case, name):
    check(case, name, lambda function: function)


@pytest.mark.parametrize("case", sample((x for x in CASES if _SHAPE_DEPENDS_ON_VALUES not in x), 6))
def test_compiled_values(case):
    compiled = sunsu.jit(lambda x: evaluate(case, jnp, x))
    for name, data in DATA.items():
        if name not in CASES[case] and data.dtype in ("float32", "float16", "int8"):
            check(case, name, lambda _: compiled)


def weighted_total(results):
    """One number that depends on every finite result."""
    weights = (np.cos(np.arange(each.size)).reshape(each.shape) for each in results)
    return sum((each * weight).sum() for each, weight in zip(results, weights))


SMOOTH = [case for case in CASES if not any(word in case for word in _NOT_SMOOTH)]
_SKIPPING = [case for case in SMOOTH if case.startswith("np.nan") or "where=" in case]
POINTS = [
    *itertools.product(SMOOTH, ["plain"]),
    *((case, "zeros") for case in SMOOTH if any(word in case for word in ("prod", "vander"))),
    *itertools.product(_SKIPPING, ["missing"]),
]


@pytest.mark.parametrize("point", sample(POINTS, 25))
def test_derivatives(point):
    case, name = point
    x, steps, size = wide(DATA[name]), np.eye(8), 1e-3
    direction = np.sin(np.arange(1.0, 9))

    def slopes(x):
        ahead, behind = (
            [weighted_total(reference(case, x + s * size * e)) for e in steps] for s in (1, -1)
        )
        return np.subtract(ahead, behind) / (2 * size)

    want = slopes(x), (slopes(x + size * direction) - slopes(x - size * direction)) / (2 * size)
    gradient = sunsu.grad(lambda x: weighted_total(evaluate(case, jnp, x)))
    got = sunsu.jvp(gradient, (jnp.asarray(x),), (jnp.asarray(direction),))
    for ours, theirs in zip(got, want):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4 * max(1, abs(theirs).max()))
