"""The two primitives to which all products of a sparse and a dense array are reduced.

`sparse_product` adds `data[e] * x[columns[e]]` to row `rows[e]` of a result with `size` rows, for
each element `e` that is not padding. `pointers` may name one of "rows" and "columns". The elements
are then sorted by that coordinate, and its operand holds where each of its values starts.

`sampled_product` gives the elements of `left @ right.T` at the coordinates, and zeros for padding.
If it `is_compressed`, `rows` holds pointers. Each primitive transposes into the other.

`compiler/lowering/sparse.py` has native code for the cases in which that beats `expand`.
"""

import functools
from collections.abc import Callable
from typing import Literal, TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayType, Flags, Linear, Operand, Primitive, Tangent
from sunsu.engine.primitives.elementwise import like, select
from sunsu.engine.primitives.indexing import scatter, take
from sunsu.engine.primitives.products import bilinear_jvp
from sunsu.engine.transforms.vmap import vmap
from sunsu.experimental.sparse.coordinates import Located, locate, only, rows_from_pointers

Pointers: TypeAlias = Literal["rows", "columns"] | None

_TRANSPOSED: dict[Pointers, Pointers] = {None: None, "rows": "columns", "columns": "rows"}


def _infer(
    data: ArrayType, rows: ArrayType, columns: ArrayType, x: ArrayType, *, size: int,
    pointers: Pointers,
) -> ArrayType:  # fmt: skip
    if data.ndim != 1 or x.ndim != 2 or data.dtype != x.dtype:
        raise TypeError(f"A sparse product needs a vector and a matrix of one dtype: {data}, {x}.")
    for role, index, extent in (("rows", rows, size), ("columns", columns, x.shape[0])):
        length = extent + 1 if role == pointers else data.size
        if index.shape != (length,) or index.kind not in "iu":
            raise TypeError(f"A sparse product needs {length} integers for its {role}: {index}.")
    return ArrayType((size, x.shape[1]), x.dtype)


def _locate(rows: Array, columns: Array, sizes: tuple[int, int], pointers: Pointers) -> Located:
    if pointers == "rows":
        rows = rows_from_pointers(rows, len(columns))
    elif pointers == "columns":
        columns = rows_from_pointers(columns, len(rows))
    return locate([rows, columns], sizes)


def _expand(
    data: Array, rows: Array, columns: Array, x: Array, *, size: int, pointers: Pointers
) -> Array:
    zeros = jnp.zeros_like(x, x.dtype, (size, x.shape[1]))
    if not (data.size and x.size and size):
        return zeros
    (rows, columns), inside = _locate(rows, columns, (size, len(x)), pointers)
    terms = (data[:, None] * take(x, columns))[:, None]
    rows = select(inside, rows, like(rows, -1))
    return scatter(zeros, terms, rows, axes=(0,), combine="add", mode="drop", unique=False)


def _jvp(primals: list[Array], tangents: list[Tangent], **params: object) -> tuple[Array, Tangent]:
    data, rows, columns, x = primals

    def product(data: Array, x: Array) -> Array:
        return sparse_product(data, rows, columns, x, **params)

    return bilinear_jvp(product, [data, x], [tangents[0], tangents[-1]])


def _transpose(
    cotangent: Array, data: Operand, rows: Array, columns: Array, x: Operand, *, size: int,
    pointers: Pointers,
) -> list[Array | None]:  # fmt: skip
    if isinstance(x, Linear):
        params = {"size": x.shape[0], "pointers": _TRANSPOSED[pointers]}
        return [None, None, None, sparse_product(data, columns, rows, cotangent, **params)]
    operands = cotangent, x, rows, columns
    if pointers == "columns":
        operands = x, cotangent, columns, rows
    return [sampled_product(*operands, is_compressed=pointers is not None), None, None, None]


def _mapped(
    expand: Callable[..., Array], batched: Flags, *operands: Array, **params: object
) -> Array:
    axes = tuple(0 if flag else None for flag in batched)
    return vmap(functools.partial(expand, **params), axes)(*operands)


def _batch(count: int, batched: Flags, *operands: Array, size: int, pointers: Pointers) -> Array:
    *matrix, x = operands
    if any(batched[:-1]):
        return _mapped(_expand, batched, *operands, size=size, pointers=pointers)
    _, length, width = x.shape
    side_by_side = x.swapaxes(0, 1).reshape(length, count * width)
    result = sparse_product(*matrix, side_by_side, size=size, pointers=pointers)
    return result.reshape(size, count, width).swapaxes(0, 1)


sparse_product: Primitive = Primitive(
    "sparse_product", _infer, expand=_expand, jvp=_jvp, transpose=_transpose, batch=_batch
)


def _sampled_type(
    left: ArrayType, right: ArrayType, rows: ArrayType, columns: ArrayType, *, is_compressed: bool
) -> ArrayType:
    data = ArrayType(columns.shape, left.dtype)
    pointers: Pointers = "rows" if is_compressed else None
    if (
        _infer(data, rows, columns, right, size=left.shape[0], pointers=pointers).shape
        != left.shape
    ):
        raise TypeError(f"A sampled product needs matrices of one width, not {left} and {right}.")
    return data


def _sampled_expand(
    left: Array, right: Array, rows: Array, columns: Array, *, is_compressed: bool
) -> Array:
    if not (left.size and right.size and columns.size):
        return jnp.zeros(columns.shape, left.dtype)
    sizes = len(left), len(right)
    (rows, columns), inside = _locate(rows, columns, sizes, "rows" if is_compressed else None)
    return only(inside, jnp.sum(take(left, rows) * take(right, columns), -1, left.dtype))


def _sampled_jvp(
    primals: list[Array], tangents: list[Tangent], **params: object
) -> tuple[Array, Tangent]:
    *factors, rows, columns = primals

    def product(left: Array, right: Array) -> Array:
        return sampled_product(left, right, rows, columns, **params)

    return bilinear_jvp(product, factors, tangents[: len(factors)])


def _sampled_transpose(
    cotangent: Array, left: Operand, right: Operand, rows: Array, columns: Array, *,
    is_compressed: bool,
) -> list[Array | None]:  # fmt: skip
    pointers: Pointers = "rows" if is_compressed else None
    if isinstance(left, Linear):
        params = {"size": left.shape[0], "pointers": pointers}
        return [sparse_product(cotangent, rows, columns, right, **params), None, None, None]
    params = {"size": right.shape[0], "pointers": _TRANSPOSED[pointers]}
    return [None, sparse_product(cotangent, columns, rows, left, **params), None, None]


sampled_product: Primitive = Primitive(
    "sampled_product",
    _sampled_type,
    expand=_sampled_expand,
    jvp=_sampled_jvp,
    transpose=_sampled_transpose,
    batch=lambda count, *arguments, **params: _mapped(_sampled_expand, *arguments, **params),
)
