"""Checks of derivatives against central differences, for use in tests."""

from collections.abc import Sequence

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_leaves, tree_map, tree_structure
from sunsu.engine.core import DType, PyTree, as_array
from sunsu.engine.transforms.derivatives import jvp, vjp
from sunsu.engine.transforms.functions import Function

__all__ = ["check_grads", "check_jvp", "check_vjp"]

Tolerance = float | dict[DType, float] | None

_STEP = 1e-4
_TOLERANCES = {dtypes.BF16: 1e-1, dtypes.F16: 1e-2, dtypes.F32: 2e-3, dtypes.C64: 1e-3}
_DOUBLE_TOLERANCE = 1e-5


def _numpy(value: PyTree) -> np.ndarray:
    return np.asarray(as_array(value))


def _is_inexact(value: np.ndarray) -> bool:
    return dtypes.KINDS[value.dtype] in "fc"


def _random_like(tree: PyTree, generator: np.random.RandomState) -> PyTree:
    """A random tangent for `tree`."""

    def draw(leaf: PyTree) -> np.ndarray:
        like = as_array(leaf).type.tangent()
        if like.kind == "0":
            return np.zeros(like.shape, like.dtype)
        values = generator.standard_normal(like.shape)
        if like.kind == "c":
            values = values + 1j * generator.standard_normal(like.shape)
        return np.asarray(values, like.dtype)

    return tree_map(draw, tree)


def _differences(f: Function, args: PyTree, tangents: PyTree, step: float) -> PyTree:
    def moved(amount: float) -> PyTree:
        def move(x: PyTree, tangent: np.ndarray) -> PyTree:
            if not _is_inexact(tangent):
                return x
            return as_array(np.asarray(_numpy(x) + amount * tangent, tangent.dtype))

        return f(*tree_map(move, args, tangents))

    def slope(after: PyTree, before: PyTree) -> np.ndarray:
        if as_array(after).type.kind not in "fc":
            return np.zeros(np.shape(after), dtypes.float0)
        after, before = _numpy(after), _numpy(before)
        # A result that stays infinite, as a masked logit does, has not moved.
        change = np.subtract(after, before, np.zeros_like(after), where=after != before)
        return np.asarray(change / (2 * step), after.dtype)

    return tree_map(slope, moved(step), moved(-step))


def _inner_product(first: PyTree, second: PyTree) -> np.ndarray:
    """The pairing of tangents with cotangents, in the precision of the least precise leaf."""
    pairs = zip(map(_numpy, tree_leaves(first)), map(_numpy, tree_leaves(second)), strict=True)
    inexact = [(x, y) for x, y in pairs if _is_inexact(x)]
    total = sum(np.sum(x.astype(complex) * y.astype(complex)).real for x, y in inexact)
    precisions = (dtypes.real_dtype(x.dtype) for x, _ in inexact)
    return np.asarray(total, min(precisions, key=lambda each: each.itemsize, default=dtypes.F32))


def _assert_close(
    found: PyTree, expected: PyTree, atol: Tolerance, rtol: Tolerance, message: str
) -> None:
    if tree_structure(found) != tree_structure(expected):
        raise AssertionError(f"{message}: {tree_structure(found)} != {tree_structure(expected)}")
    for x, y in zip(tree_leaves(found), tree_leaves(expected)):
        if as_array(x).type.kind in "k0":
            continue
        x, y = _numpy(x), _numpy(y)
        default = _TOLERANCES.get(x.dtype, _DOUBLE_TOLERANCE) if _is_inexact(x) else 0
        bounds = (each.get(x.dtype) if isinstance(each, dict) else each for each in (atol, rtol))
        absolute, relative = ((default if each is None else each) * x.size for each in bounds)
        wide = complex if x.dtype.kind == "c" else float
        np.testing.assert_allclose(
            x.astype(wide), y.astype(wide), relative, absolute, err_msg=message
        )


def check_jvp(
    f: Function,
    f_jvp: Function,
    args: Sequence[PyTree],
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_jvp(args, tangents)` gives `f` and its differences."""
    tangents = _random_like(args, np.random.RandomState(0))
    result, tangent = f_jvp(args, tangents)
    _assert_close(result, f(*args), atol, rtol, f"{err_msg} primal")
    _assert_close(tangent, _differences(f, args, tangents, eps), atol, rtol, f"{err_msg} tangent")


def check_vjp(
    f: Function,
    f_vjp: Function,
    args: Sequence[PyTree],
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_vjp(*args)` gives `f` and the transpose of its differences."""
    generator = np.random.RandomState(0)
    result, pullback = f_vjp(*args)
    _assert_close(result, f(*args), atol, rtol, f"{err_msg} primal")
    tangents = _random_like(args, generator)
    cotangent = _random_like(result, generator)
    expected = _inner_product(_differences(f, args, tangents, eps), cotangent)
    found = _inner_product(tangents, pullback(cotangent))
    found = found.astype(min(found.dtype, expected.dtype, key=lambda each: each.itemsize))
    _assert_close(found, expected, atol, rtol, f"{err_msg} cotangent projection")


def check_grads(
    f: Function,
    args: Sequence[PyTree],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float | None = None,
) -> None:
    """Check the derivatives of `f` at `args` up to `order`, in every sequence of `modes`.

    Tolerances default by dtype, and grow with the size of the array that is compared.
    """
    if not set(modes) <= {"fwd", "rev"}:
        raise ValueError(f"modes must be a sequence of 'fwd' and 'rev', not {modes!r}.")

    def check(f: Function, args: Sequence[PyTree], order: int, label: str) -> None:
        def pushed(primals: PyTree, tangents: PyTree) -> PyTree:
            return jvp(f, primals, tangents)

        def pulled(*primals: PyTree) -> PyTree:
            result, pullback = vjp(f, *primals)
            return pullback(result)

        if "fwd" in modes:
            check_jvp(f, pushed, args, atol, rtol, eps or _STEP, f"JVP{label}")
            if order > 1:
                tangents = _random_like(args, np.random.RandomState(1))
                check(pushed, (args, tangents), order - 1, f" of JVP{label}")
        if "rev" in modes:
            check_vjp(f, lambda *xs: vjp(f, *xs), args, atol, rtol, eps or _STEP, f"VJP{label}")
            if order > 1:
                check(pulled, args, order - 1, f" of VJP{label}")

    check(f, tuple(args), order, "")
