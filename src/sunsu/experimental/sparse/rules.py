"""What each primitive does when some of its operands are sparse.

A rule takes the primitive's operands and parameters. It gets its sparse operands as `BCOO`, unless
it is one of `FOR_ANY_FORMAT`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.core import Array, DType, Primitive, Shape, user_source
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.convolution import Geometry, convolve
from sunsu.engine.primitives.products import AxisPairs
from sunsu.experimental.sparse import arithmetic, shapes, slicing
from sunsu.experimental.sparse.base import Batched, dense_result
from sunsu.experimental.sparse.bcoo import BCOO
from sunsu.experimental.sparse.coordinates import Located, only, padded
from sunsu.experimental.sparse.layouts import more_sparse
from sunsu.experimental.sparse.products import bcoo_dot_general
from sunsu.numpy.indexing import fits
from sunsu.numpy.modes import standard_modes

Value: TypeAlias = Batched | Array
SparseRule: TypeAlias = Callable[..., Value]

TO_DENSE = "sparse.todense"  # The label by which a traced array asks to be made dense.

# Functions with f(0) = 0 apply to the stored values. Only additive ones can do so to duplicates.
_ADDITIVE = frozenset({"conjugate", "copy", "imag", "name", "negate", "real", "stop_gradient"})
_KEEP_ZERO = frozenset({
    "absolute", "asin", "asinh", "atan", "atanh", "bessel_i1e", "cbrt", "ceil", "convert", "erf",
    "erf_inv", "expm1", "floor", "integer_power", "log1p", "round_away", "round_even", "sign",
    "sin", "sinh", "sqrt", "tan", "tanh",
})  # fmt: skip
FOR_ANY_FORMAT = _ADDITIVE | _KEEP_ZERO | {"dot"}


def refusal(operation: str) -> NotImplementedError:
    return NotImplementedError(
        f"{user_source()}: the sparse rule for {operation} is not implemented, as its result would "
        "in general be dense. If that is intended, convert the operand with sparse.todense()."
    )


def _on_values(primitive: Primitive, x: Batched, **params: object) -> Value:
    if params.get("name") == TO_DENSE:
        return x.todense()
    if isinstance(exponent := params.get("exponent"), int) and exponent <= 0:
        raise refusal(f"the power {exponent}")
    if primitive.name not in _ADDITIVE and not x.unique_indices:
        x = x.sum_duplicates(x.nse, remove_zeros=False)
    return x._with(data=primitive(x.data, **params))


def _add(x: BCOO | Array, y: BCOO | Array) -> Value:
    if isinstance(x, BCOO) and isinstance(y, BCOO):
        if x.shape != y.shape:
            raise refusal(f"adding arrays of the shapes {x.shape} and {y.shape}")
        if x.indices is y.indices:
            return x._with(data=x.data + y.data)
        layout = min(x.n_batch, y.n_batch), min(x.n_dense, y.n_dense)
        return shapes.joined([more_sparse(x, *layout), more_sparse(y, *layout)], x.shape)
    mat, other = (x, y) if isinstance(x, BCOO) else (y, x)
    assert isinstance(mat, BCOO)
    if other.shape != jnp.broadcast_shapes(x.shape, y.shape):
        raise refusal(f"adding an array of shape {other.shape} to {mat}")
    return mat.todense() + other


def _multiply(x: BCOO | Array, y: BCOO | Array) -> Value:
    if isinstance(x, BCOO) and isinstance(y, BCOO):
        if x.indices is y.indices and x.shape == y.shape and x.unique_indices:
            return x._with(data=x.data * y.data)
        rank = max(x.ndim, y.ndim)
        x, y = (_broadcast(z, (1,) * (rank - z.ndim) + z.shape) for z in (x, y))
        return arithmetic.bcoo_multiply_sparse(x, y)
    mat, other = (x, y) if isinstance(x, BCOO) else (y, x)
    assert isinstance(mat, BCOO) and isinstance(other, Array)
    return mat._with(data=arithmetic.bcoo_multiply_dense(mat, other))


def _divide(x: BCOO | Array, y: BCOO | Array) -> Value:
    if isinstance(x, Array) or isinstance(y, BCOO):
        raise refusal("dividing by a sparse array")
    if x.data.type.kind in "iu" and not x.unique_indices:  # Rounding is not additive.
        x = x.sum_duplicates(x.nse, remove_zeros=False)
    return x._with(data=arithmetic.combined_with_dense(elementwise.divide, x, y))


def _make_complex(real: BCOO | Array, imag: BCOO | Array) -> Value:
    def widened(x: BCOO | Array, step: int) -> BCOO | Array:
        values = x if isinstance(x, Array) else x.data
        values = elementwise.make_complex(*[values, elementwise.like(values, 0)][::step])
        return values if isinstance(x, Array) else x._with(data=values)

    return _add(widened(real, 1), widened(imag, -1))


def _reduce(x: BCOO, axes: Shape, operation: str) -> Value:
    if operation != "add":
        raise refusal(f"a reduction by {operation}")
    total = arithmetic.bcoo_reduce_sum(x, axes=axes)
    total = total._with(data=elementwise.cast(total.data, x.dtype))
    return total if total.ndim else total.todense()


def _broadcast(x: BCOO, shape: Shape) -> BCOO:
    if shape == x.shape:
        return x
    places = range(len(shape) - x.ndim, len(shape))
    return shapes.bcoo_broadcast_in_dim(x, shape=shape, broadcast_dimensions=places)


def _dropped_axes(shape: Shape, shorter: Sequence[int]) -> list[int] | None:
    """The axes of size 1, as late as possible, without which `shape` is `shorter`, if any are."""
    rest, dropped = list(shorter), []
    for axis, size in enumerate(shape):
        if rest and rest[0] == size:
            del rest[0]
        else:
            dropped.append(axis)
    return dropped if not rest and math.prod(shape[axis] for axis in dropped) == 1 else None


def _reshape(x: BCOO, shape: Shape) -> BCOO:
    if (dropped := _dropped_axes(x.shape, shape)) is not None:
        return shapes.bcoo_squeeze(x, dimensions=dropped)
    return shapes.bcoo_reshape(x, new_sizes=shape)


def _transpose(x: BCOO, permutation: Shape) -> BCOO:
    x = x if shapes.keeps_roles(x, permutation) else more_sparse(x)
    return shapes.bcoo_transpose(x, permutation=permutation)


def _dot(x: Value, y: Value, contracting: AxisPairs, batch: AxisPairs, dtype: DType) -> Value:
    numbers = contracting, batch
    return bcoo_dot_general(x, y, dimension_numbers=numbers, preferred_element_type=dtype)


def _taps(x: BCOO | Array, axis: int) -> tuple[Array, Array, Array]:
    """The values of an array with one long axis, their positions, and which are not padding."""
    if isinstance(x, Array):
        return x.ravel(), jnp.arange(x.size, dtype="int32"), jnp.ones(x.size, bool)
    x = more_sparse(x)
    columns, inside = x._located()
    return x.data, columns[axis], inside


@standard_modes()
def _convolve(x: BCOO | Array, kernel: BCOO | Array, **params: Any) -> Value:
    geometry, shape = Geometry(**params), dense_result(convolve, x, kernel, **params).shape
    if x.ndim != 3 or (x.shape[0], *kernel.shape[1:], x.shape[2]) != (1,) * 4:
        raise NotImplementedError("A sparse convolution has one axis, one channel and one example.")
    (values, places, inside), (weights, offsets, present) = _taps(x, 1), _taps(kernel, 0)
    starts = places * geometry.input_dilations[0] + geometry.padding[0][0]
    steps = starts[:, None] - offsets * geometry.kernel_dilations[0]
    targets, skipped = jnp.divmod(steps.ravel(), geometry.strides[0])
    hits = (inside[:, None] & present).ravel() & (skipped == 0) & fits(targets, shape[1] - 1)
    values, weights = (elementwise.cast(each, geometry.dtype) for each in (values, weights))
    data, zero = only(hits, jnp.outer(values, weights).ravel()), elementwise.like(targets, 0)
    indices = padded(Located([zero, targets, zero], hits), shape, zero.dtype)
    return BCOO((data, indices), shape=shape)


_RULES: dict[str, SparseRule] = {
    "add": _add,
    "subtract": lambda x, y: _add(x, -y),
    "multiply": _multiply,
    "divide": _divide,
    "make_complex": _make_complex,
    "reduce": _reduce,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "reverse": lambda x, axes: shapes.bcoo_rev(x, axes),
    "concatenate": lambda *parts, axis: shapes.bcoo_concatenate(parts, dimension=axis),
    "slice": lambda x, starts, limits, strides: slicing.bcoo_slice(
        x, start_indices=starts, limit_indices=limits, strides=strides
    ),
    "gather": slicing.gather,
    "dot": _dot,
    "convolve": _convolve,
}


def rule_for(primitive: Primitive) -> SparseRule:
    if primitive.name in _ADDITIVE | _KEEP_ZERO:
        return functools.partial(_on_values, primitive)
    if primitive.name not in _RULES:
        raise refusal(primitive.name)
    return _RULES[primitive.name]
