"""Reductions that treat NaN as a missing value, and leave it out."""

from collections.abc import Callable

import numpy as np

from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise
from sunsu.numpy import logic, reductions
from sunsu.numpy.aliases import Placement
from sunsu.numpy.operands import operand, refuse_out
from sunsu.numpy.statistics import quantiles


def _without_nans(name: str, a: ArrayLike, filler: float) -> Array:
    x = operand(name, a)
    return logic.where(logic.isnan(x), filler, x) if x.type.kind in "fc" else x


def _present(name: str, a: ArrayLike, where: ArrayLike | None) -> Array:
    present = ~logic.isnan(operand(name, a))
    return present if where is None else elementwise.bit_and(present, operand(name, where))


def nansum(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    keepdims: bool = False, initial: ArrayLike | None = None, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """`sum`, with NaN counting as zero."""
    return reductions.sum(_without_nans("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    keepdims: bool = False, initial: ArrayLike | None = None, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """`prod`, with NaN counting as one."""
    x = _without_nans("nanprod", a, 1)
    return reductions.prod(x, axis, dtype, out, keepdims, initial, where)


def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """`cumsum`, with NaN counting as zero."""
    return reductions.cumsum(_without_nans("nancumsum", a, 0), axis, dtype, out)


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """`cumprod`, with NaN counting as one."""
    return reductions.cumprod(_without_nans("nancumprod", a, 1), axis, dtype, out)


def _extreme(
    reduction: Callable[..., Array], a: ArrayLike, axis: Axis, out: None, keepdims: bool,
    initial: ArrayLike | None, where: ArrayLike | None, filler: float,
) -> Array:  # fmt: skip
    """An extreme, which is NaN where there is nothing else."""
    name = f"nan{reduction.__name__}"
    x = operand(name, a)
    result = reduction(_without_nans(name, x, filler), axis, out, keepdims, initial, where)
    if x.type.kind not in "fc" or initial is not None:
        return result
    return logic.where(logic.isnan(x).all(axis, keepdims=keepdims), np.nan, result)


def nanmax(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike | None = None, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The largest element that is not NaN."""
    return _extreme(reductions.max, a, axis, out, keepdims, initial, where, -np.inf)


def nanmin(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike | None = None, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The smallest element that is not NaN."""
    return _extreme(reductions.min, a, axis, out, keepdims, initial, where, np.inf)


def _position(
    position: Callable[..., Array], a: ArrayLike, axis: int | None, keepdims: bool, filler: float
) -> Array:
    """The first place of the extreme, which is never one where a NaN was filled in."""
    name = f"nan{position.__name__}"
    x, filled = operand(name, a), _without_nans(name, a, filler)
    result = position(filled, axis, keepdims=keepdims)
    if x.type.kind != "f":
        return result
    present = ~logic.isnan(x)
    first = reductions.argmax(present, axis, keepdims=keepdims)
    result = logic.where((filled == filler).all(axis, keepdims=keepdims), first, result)
    return logic.where(present.any(axis, keepdims=keepdims), result, -1)


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the largest element that is not NaN, or -1 if all are."""
    refuse_out("nanargmax", out)
    return _position(reductions.argmax, a, axis, bool(keepdims), -np.inf)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the smallest element that is not NaN, or -1 if all are."""
    refuse_out("nanargmin", out)
    return _position(reductions.argmin, a, axis, bool(keepdims), np.inf)


def nanmean(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    keepdims: bool = False, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The mean of the elements that are not NaN."""
    return reductions.mean(a, axis, dtype, out, keepdims, where=_present("nanmean", a, where))


def _ddof(ddof: ArrayLike | None, correction: ArrayLike | None) -> ArrayLike:
    if ddof is not None and correction is not None:
        raise ValueError("Give either ddof or correction, not both.")
    return next(each for each in (ddof, correction, 0) if each is not None)


def nanvar(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    ddof: ArrayLike | None = None, keepdims: bool = False, where: ArrayLike | None = None,
    mean: ArrayLike | None = None, *, correction: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The variance of the elements that are not NaN."""
    ddof, present = _ddof(ddof, correction), _present("nanvar", a, where)
    return reductions.var(a, axis, dtype, out, ddof, keepdims, where=present, mean=mean)


def nanstd(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    ddof: ArrayLike | None = None, keepdims: bool = False, where: ArrayLike | None = None,
    mean: ArrayLike | None = None, *, correction: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The standard deviation of the elements that are not NaN."""
    ddof, present = _ddof(ddof, correction), _present("nanstd", a, where)
    return reductions.std(a, axis, dtype, out, ddof, keepdims, where=present, mean=mean)


def nanquantile(
    a: ArrayLike, q: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Quantiles of the elements that are not NaN."""
    result = quantiles("nanquantile", a, q, axis, out, overwrite_input, method, keepdims, weights)
    return sharded_as(result, out_sharding)


def nanpercentile(
    a: ArrayLike, q: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Percentiles of the elements that are not NaN."""
    result = quantiles("nanpercentile", a, q, axis, out, overwrite_input, method, keepdims, weights)
    return sharded_as(result, out_sharding)


def nanmedian(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    """The median of the elements that are not NaN."""
    return quantiles("nanmedian", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)
