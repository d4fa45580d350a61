"""Reductions that treat NaN as a missing value, and leave it out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sunsu.engine.core import Array
from sunsu.numpy import logic, reductions
from sunsu.numpy.operands import ArrayLike, Axes, operand
from sunsu.numpy.statistics import quantiles


def _without_nans(name: str, a: ArrayLike, filler: float) -> Array:
    x = operand(name, a)
    return logic.where(logic.isnan(x), filler, x) if x.type.kind in "fc" else x


def _present(name: str, a: ArrayLike, where: ArrayLike) -> Array:
    present = ~logic.isnan(operand(name, a))
    return present if where is None else present & operand(name, where)


def nansum(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike = None, where: ArrayLike = None,
) -> Array:  # fmt: skip
    """`sum`, with NaN counting as zero."""
    return reductions.sum(_without_nans("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike = None, where: ArrayLike = None,
) -> Array:  # fmt: skip
    """`prod`, with NaN counting as one."""
    x = _without_nans("nanprod", a, 1)
    return reductions.prod(x, axis, dtype, out, keepdims, initial, where)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumsum`, with NaN counting as zero."""
    return reductions.cumsum(_without_nans("nancumsum", a, 0), axis, dtype, out)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumprod`, with NaN counting as one."""
    return reductions.cumprod(_without_nans("nancumprod", a, 1), axis, dtype, out)


def _extreme(
    reduction: Callable[..., Array], a: ArrayLike, axis: Axes, out: None, keepdims: Any,
    filler: float, failure: Any, **options: Any,
) -> Array:  # fmt: skip
    """An extreme or its position, with `failure` as the answer where there is nothing but NaN."""
    name = f"nan{reduction.__name__}"
    x = operand(name, a)
    result = reduction(_without_nans(name, x, filler), axis, out, keepdims, **options)
    if x.type.kind not in "fc" or options.get("initial") is not None:
        return result
    return logic.where(logic.isnan(x).all(axis, keepdims=keepdims), failure, result)


def nanmax(
    a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike = None, where: ArrayLike = None,
) -> Array:  # fmt: skip
    """The largest element that is not NaN."""
    options = {"initial": initial, "where": where}
    return _extreme(reductions.max, a, axis, out, keepdims, -np.inf, np.nan, **options)


def nanmin(
    a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike = None, where: ArrayLike = None,
) -> Array:  # fmt: skip
    """The smallest element that is not NaN."""
    options = {"initial": initial, "where": where}
    return _extreme(reductions.min, a, axis, out, keepdims, np.inf, np.nan, **options)


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the largest element that is not NaN, or -1 if all are."""
    return _extreme(reductions.argmax, a, axis, out, keepdims, -np.inf, -1)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the smallest element that is not NaN, or -1 if all are."""
    return _extreme(reductions.argmin, a, axis, out, keepdims, np.inf, -1)


def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False,
    where: ArrayLike = None,
) -> Array:  # fmt: skip
    """The mean of the elements that are not NaN."""
    return reductions.mean(a, axis, dtype, out, keepdims, where=_present("nanmean", a, where))


def nanvar(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: None = None, ddof: int = 0,
    keepdims: bool = False, where: ArrayLike = None, mean: ArrayLike = None,
) -> Array:  # fmt: skip
    """The variance of the elements that are not NaN."""
    x, present = _without_nans("nanvar", a, 0), _present("nanvar", a, where)
    return reductions.var(x, axis, dtype, out, ddof, keepdims, where=present, mean=mean)


def nanstd(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: None = None, ddof: int = 0,
    keepdims: bool = False, where: ArrayLike = None, mean: ArrayLike = None,
) -> Array:  # fmt: skip
    """The standard deviation of the elements that are not NaN."""
    x, present = _without_nans("nanstd", a, 0), _present("nanstd", a, where)
    return reductions.std(x, axis, dtype, out, ddof, keepdims, where=present, mean=mean)


def nanquantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike = None,
) -> Array:  # fmt: skip
    """Quantiles of the elements that are not NaN."""
    return quantiles("nanquantile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def nanpercentile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike = None,
) -> Array:  # fmt: skip
    """Percentiles of the elements that are not NaN."""
    return quantiles("nanpercentile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def nanmedian(
    a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    """The median of the elements that are not NaN."""
    return quantiles("nanmedian", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)
