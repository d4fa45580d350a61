"""`BCOO`, the format that lists coordinates, and its conversions to and from ordinary arrays."""

import operator
from collections.abc import Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base.sizes import typical_size
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape, concrete_value, user_source
from sunsu.engine.primitives.shape import broadcast_to
from sunsu.experimental import sparse
from sunsu.experimental.sparse.base import Batched, SciPyArray
from sunsu.experimental.sparse.coordinates import (
    Located,
    check_range,
    locate_rows,
    only,
    over_batch,
    padded,
    stacked,
)
from sunsu.numpy.operands import requested_dtype


class BCOO(Batched):
    """A sparse array, as `BCOO((data, indices), shape=shape)`.

    Elements at equal indices add up, and those with an index out of range are ignored.

    Attributes:
        data: of shape `(*batch, nse, *dense)`.
        indices: of shape `(*batch, nse, n_sparse)`.
        indices_sorted: a promise that the indices are in row-major order.
        unique_indices: a promise that no two are equal.
    """

    _arrays = ("data", "indices")

    @property
    def n_batch(self) -> int:
        return self.indices.ndim - 2

    @property
    def n_sparse(self) -> int:
        return self.indices.shape[-1]

    def _located(self) -> Located:
        return locate_rows(self.indices, self.sparse_shape)

    @classmethod
    def fromdense(
        cls, mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32,
        n_dense: int = 0, n_batch: int = 0,
    ) -> "BCOO":  # fmt: skip
        """See `bcoo_fromdense`."""
        return bcoo_fromdense(
            mat, nse=nse, index_dtype=index_dtype, n_dense=n_dense, n_batch=n_batch
        )

    @classmethod
    def from_scipy_sparse(
        cls, mat: SciPyArray, *, index_dtype: DTypeLike | None = None, n_dense: int = 0,
        n_batch: int = 0,
    ) -> "BCOO":  # fmt: skip
        """The elements that a sparse array of SciPy's stores, in their order."""
        listed = mat.tocoo()
        columns = getattr(listed, "coords", None) or (listed.row, listed.col)
        indices = from_scipy_indices(np.stack(columns, 1), index_dtype, n_batch, n_dense)
        return cls((listed.data, indices), shape=mat.shape)

    def todense(self) -> Array:
        return bcoo_todense(self)

    def transpose(self, axes: Sequence[int] | None = None) -> "BCOO":
        order = tuple(range(self.ndim)[::-1] if axes is None else axes)
        own = range(self.n_batch, self.n_batch + self.n_sparse)
        result = sparse.bcoo_transpose(self, permutation=order)
        return result._with(indices_sorted=self.indices_sorted and all(order[a] == a for a in own))

    def update_layout(
        self, *, n_batch: int | None = None, n_dense: int | None = None,
        on_inefficient: str | None = "error",
    ) -> "BCOO":  # fmt: skip
        """See `bcoo_update_layout`."""
        return sparse.bcoo_update_layout(
            self, n_batch=n_batch, n_dense=n_dense, on_inefficient=on_inefficient
        )

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> "BCOO":
        """See `bcoo_sum_duplicates`. Stored zeros can be removed before the summing."""
        kept = sparse.ordering.zeros_as_padding(self) if remove_zeros else self
        return sparse.bcoo_sum_duplicates(kept, nse)

    def sort_indices(self) -> "BCOO":
        """See `bcoo_sort_indices`."""
        return sparse.bcoo_sort_indices(self)


def from_scipy_indices(
    indices: np.ndarray, dtype: DTypeLike | None, n_batch: int, n_dense: int
) -> Array:
    if n_batch or n_dense:
        raise NotImplementedError("from_scipy_sparse makes no batch or dense axes.")
    dtype = requested_dtype("from_scipy_sparse", dtype or np.int32)
    check_range(int(indices.max(initial=0)), dtype)
    return jnp.asarray(indices, dtype)


def sparse_rank(shape: Shape, n_batch: int, n_dense: int) -> int:
    """How many axes are left to be sparse."""
    if min(n_batch, n_dense) < 0 or n_batch + n_dense > len(shape):
        raise ValueError(
            f"{user_source()}: Invalid n_batch={n_batch} and n_dense={n_dense} for the shape "
            f"{shape}: they cannot be negative, or together exceed its rank."
        )
    return len(shape) - n_batch - n_dense


def stored_count(name: str, nse: ArrayLike | None, counts: Array) -> int:
    """`nse` as an integer. By default, it is the largest of `counts`."""
    nse = counts.max(initial=0) if nse is None else nse
    count = operator.index(concrete_value(nse, f"{name}, unless it is given a static nse=,"))
    if count < 0:
        raise ValueError(f"{user_source()}: {name} needs an nse of at least 0, not {count}.")
    return count


def bcoo_fromdense(
    mat: ArrayLike, *, nse: int | None = None, n_batch: int = 0, n_dense: int = 0,
    index_dtype: DTypeLike = np.int32,
) -> BCOO:  # fmt: skip
    """The first `nse` nonzero elements, followed by padding. Under `jit`, `nse` must be given."""
    x, dtype = jnp.asarray(mat), requested_dtype("fromdense", index_dtype)
    end = n_batch + sparse_rank(x.shape, n_batch, n_dense)
    sizes, nonzero = x.shape[n_batch:end], (x != 0).any(range(end, x.ndim))
    count = stored_count("fromdense", nse, nonzero.sum(range(n_batch, end)))
    check_range(max(map(typical_size, sizes), default=0) - 1, dtype)

    def member(x: Array, nonzero: Array) -> tuple[Array, Array]:
        found = jnp.arange(count) < nonzero.sum()
        columns = list(jnp.nonzero(nonzero, size=count)) if sizes else []
        indices = stacked(columns, (count,), dtype)
        if nse is not None or n_batch:
            indices = padded(Located(columns, found), sizes, dtype)
        return only(found, values_at(indices, x)), indices

    parts = over_batch(member, n_batch, x, nonzero)
    return BCOO(parts, shape=x.shape, indices_sorted=True, unique_indices=True)


def bcoo_todense(mat: BCOO) -> Array:
    """The ordinary array that `mat` stands for."""

    def member(data: Array, indices: Array) -> Array:
        if not mat.n_sparse:
            return data.sum(0, data.dtype)
        zeros = jnp.zeros_like(data, data.dtype, mat.shape[mat.n_batch :])
        columns = locate_rows(indices, mat.sparse_shape).columns
        return zeros.at[*columns].add(data, mode="drop", wrap_negative_indices=False)

    return broadcast_to(over_batch(member, mat.n_batch, mat.data, mat.indices), mat.shape)


def values_at(indices: Array, x: Array) -> Array:
    """The `data` that these indices pick from `x`, with zeros for padding."""

    def member(indices: Array, x: Array) -> Array:
        columns, inside = locate_rows(indices, x.shape)
        if not x.size:
            return jnp.zeros((len(indices), *x.shape[len(columns) :]), x.dtype)
        return only(inside, x.at[*columns].get(mode="clip") if columns else x[None])

    return over_batch(member, indices.ndim - 2, indices, x)


def bcoo_extract(sparr: BCOO, arr: ArrayLike, *, assume_unique: bool | None = None) -> BCOO:
    """The elements of `arr` at the indices of `sparr`.

    Of equal indices only the first gets the value, unless they are assumed or flagged to be unique.
    """
    if not isinstance(sparr, BCOO):
        raise TypeError(f"bcoo_extract takes its indices from a BCOO, not {type(sparr).__name__}.")
    x = jnp.asarray(arr)
    if x.shape != sparr.shape:
        raise ValueError(f"{user_source()}: shape mismatch in bcoo_extract: {sparr} and {x.type}.")
    data = values_at(sparr.indices, x)
    if not (sparr.unique_indices if assume_unique is None else assume_unique):
        data = only(sparse.ordering.first_occurrences(sparr), data)
    return sparr._with(data=data)
