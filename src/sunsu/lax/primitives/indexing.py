"""The rows of the table for indexing.

We have one gather and one scatter, with an array of indices for each axis. JAX's take vectors.
"""

from collections.abc import Sequence

import numpy as np

from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Shape, constant
from sunsu.engine.primitives import elementwise, indexing, shape
from sunsu.lax.primitives.vocabulary import Primitive, Shown, calling, down, up

_MODES = dict(zip(("clip", "drop", "promise"), lax.GatherScatterMode))
_SCATTERS = {"set": "", "add": "add", "multiply": "mul", "minimum": "min", "maximum": "max"}


def _dynamic_slice(x: ArrayLike, *starts: ArrayLike, slice_sizes: Shape) -> Array:
    return lax.dynamic_slice(x, starts, slice_sizes, allow_negative_indices=False)


def _dynamic_update(x: ArrayLike, update: ArrayLike, *starts: ArrayLike) -> Array:
    return lax.dynamic_update_slice(x, update, starts, allow_negative_indices=False)


def _scatter_down(suffix: str) -> Primitive:
    function = getattr(lax, f"scatter_{suffix}".rstrip("_"))
    call = calling(function, "update_jaxpr", "update_consts", "out_sharding")
    return down(f"scatter-{suffix}".rstrip("-"), call)


dynamic_slice_p = down("dynamic_slice", _dynamic_slice)
dynamic_update_slice_p = down("dynamic_update_slice", _dynamic_update)
gather_p = down("gather", calling(lax.gather, "out_sharding"))
_scatters = {suffix: _scatter_down(suffix) for suffix in (*_SCATTERS.values(), "sub")}


def _one_dtype(indices: Sequence[Array]) -> list[Array]:
    dtype = np.result_type(*(each.dtype for each in indices)) if indices else dtypes.I32
    dtype = dtype if dtype.kind in "iu" else dtypes.I64
    return [each if each.dtype == dtype else elementwise.cast(each, dtype) for each in indices]


def _starts(x: Array, indices: Sequence[Array], axes: Shape) -> list[Array]:
    """One scalar for each axis of `x`."""
    given = dict(zip(axes, _one_dtype(indices)))
    zero = constant(0, given[axes[0]].dtype if axes else dtypes.I32)
    return [given.get(axis, zero) for axis in range(x.ndim)]


def _index_vectors(indices: Sequence[Array], batch: Shape) -> Array:
    columns = [shape.broadcast_to(each, batch) for each in _one_dtype(indices)]
    columns = [shape.expand_dims(each, [len(batch)]) for each in columns]
    if len(columns) > 1:
        return shape.concatenate(*columns, axis=len(batch))
    return columns[0] if columns else shape.broadcast_to(constant(0, dtypes.I32), (*batch, 0))


@up(indexing.gather)
def _gather(x: Array, *indices: Array, axes: Shape, sizes: Shape, mode: str) -> Shown:
    batch = indexing.batch_shape(indices)
    if not batch and mode != "drop":
        return Shown(dynamic_slice_p, [x, *_starts(x, indices, axes)], {"slice_sizes": sizes})
    window = tuple(range(len(batch), len(batch) + x.ndim))
    params = {
        "dimension_numbers": lax.GatherDimensionNumbers(window, (), axes),
        "slice_sizes": sizes,
        "unique_indices": False,
        "indices_are_sorted": False,
        "mode": _MODES[mode],
        "fill_value": 0 if mode == "drop" and x.type.kind != "k" else None,
    }
    return Shown(gather_p, [x, _index_vectors(indices, batch)], params)


@up(indexing.scatter)
def _scatter(
    x: Array, updates: Array, *indices: Array, axes: Shape, combine: str, mode: str, unique: bool
) -> Shown:
    batch = indexing.batch_shape(indices)
    if not batch and (combine, mode) == ("set", "clip"):
        return Shown(dynamic_update_slice_p, [x, updates, *_starts(x, indices, axes)], {})
    window = tuple(range(len(batch), updates.ndim))
    params = {
        "update_jaxpr": None,
        "update_consts": (),
        "dimension_numbers": lax.ScatterDimensionNumbers(window, (), axes),
        "indices_are_sorted": False,
        "unique_indices": unique,
        "mode": _MODES[mode],
    }
    operands = [x, _index_vectors(indices, batch), updates]
    return Shown(_scatters[_SCATTERS[combine]], operands, params)
