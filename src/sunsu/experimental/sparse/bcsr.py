"""`BCSR`, the format with compressed rows. All but its products go by way of `BCOO`."""

import functools
from collections.abc import Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape
from sunsu.experimental.sparse.base import Batched, SciPyArray
from sunsu.experimental.sparse.bcoo import BCOO, bcoo_fromdense, from_scipy_indices, values_at
from sunsu.experimental.sparse.coordinates import (
    over_batch,
    pointers_from_rows,
    rows_from_pointers,
    stacked,
)
from sunsu.experimental.sparse.shapes import bcoo_broadcast_in_dim, bcoo_concatenate


class BCSR(Batched):
    """A sparse array with two sparse axes, as `BCSR((data, indices, indptr), shape=shape)`.

    Attributes:
        data: of shape `(*batch, nse, *dense)`.
        indices: the column of each element, of shape `(*batch, nse)`.
        indptr: where each row's elements start and the last one's end, of shape
            `(*batch, rows + 1)`. Any that follow are padding.
    """

    _arrays = ("data", "indices", "indptr")
    indptr: Array

    @property
    def n_batch(self) -> int:
        return self.indices.ndim - 1

    @property
    def n_sparse(self) -> int:
        return 2

    def _after_batch(self, name: str) -> Shape:
        return (self.sparse_shape[0] + 1,) if name == "indptr" else super()._after_batch(name)

    @classmethod
    def fromdense(
        cls, mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32,
        n_dense: int = 0, n_batch: int = 0,
    ) -> "BCSR":  # fmt: skip
        """See `bcoo_fromdense`."""
        return bcsr_fromdense(
            mat, nse=nse, index_dtype=index_dtype, n_dense=n_dense, n_batch=n_batch
        )

    @classmethod
    def from_scipy_sparse(
        cls, mat: SciPyArray, *, index_dtype: DTypeLike | None = None, n_dense: int = 0,
        n_batch: int = 0,
    ) -> "BCSR":  # fmt: skip
        """The elements that a sparse matrix of SciPy's stores."""
        rows = mat.tocsr()
        indices, indptr = (
            from_scipy_indices(x, index_dtype, n_batch, n_dense)
            for x in (rows.indices, rows.indptr)
        )
        return cls((rows.data, indices, indptr), shape=mat.shape)

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> "BCSR":
        """The same elements, which are sorted unless `arr.indices_sorted` says that they are."""
        if arr.n_sparse != 2:
            raise NotImplementedError(f"BCSR needs 2 sparse axes, and {arr} has {arr.n_sparse}.")
        arr = arr if arr.indices_sorted else arr.sort_indices()
        compress = functools.partial(pointers_from_rows, size=arr.sparse_shape[0])
        indptr = over_batch(compress, arr.n_batch, arr.indices[..., 0])
        return cls((arr.data, arr.indices[..., 1], indptr), shape=arr.shape)

    def to_bcoo(self) -> BCOO:
        """The same elements, in the same order."""
        return BCOO((self.data, _coordinates(self.indices, self.indptr)), shape=self.shape)

    def todense(self) -> Array:
        return self.to_bcoo().todense()

    def transpose(self, axes: Sequence[int] | None = None) -> "BCSR":
        """This sorts the elements. `x @ matrix` multiplies by the transpose without doing so."""
        return BCSR.from_bcoo(self.to_bcoo().transpose(axes))

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> "BCSR":
        """See `BCOO.sum_duplicates`."""
        return BCSR.from_bcoo(self.to_bcoo().sum_duplicates(nse, remove_zeros))


def _coordinates(indices: Array, indptr: Array) -> Array:
    dtype = indices.dtype
    if indptr.shape[-1] > np.iinfo(dtype).max:  # Columns may need fewer bits than rows do.
        dtype = jnp.result_type(int)
    expand = functools.partial(rows_from_pointers, count=indices.shape[-1])
    rows = over_batch(expand, indptr.ndim - 1, indptr)
    return stacked([rows, indices], jnp.broadcast_shapes(rows.shape, indices.shape), dtype)


def bcsr_fromdense(
    mat: ArrayLike, *, nse: int | None = None, n_batch: int = 0, n_dense: int = 0,
    index_dtype: DTypeLike = np.int32,
) -> BCSR:  # fmt: skip
    """See `bcoo_fromdense`."""
    if np.ndim(mat) != n_batch + 2 + n_dense:
        raise ValueError(
            f"BCSR must have 2 sparse dimensions, which the shape {np.shape(mat)} does not leave "
            f"with n_batch={n_batch} and n_dense={n_dense}."
        )
    return BCSR.from_bcoo(
        bcoo_fromdense(mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype)
    )


def bcsr_todense(mat: BCSR) -> Array:
    """The ordinary array that `mat` stands for."""
    return mat.todense()


def bcsr_extract(indices: ArrayLike, indptr: ArrayLike, mat: ArrayLike) -> Array:
    """The `data` that these indices pick from the ordinary array `mat`."""
    return values_at(_coordinates(jnp.asarray(indices), jnp.asarray(indptr)), jnp.asarray(mat))


def bcsr_sum_duplicates(mat: BCSR, nse: int | None = None) -> BCSR:
    """See `bcoo_sum_duplicates`."""
    return mat.sum_duplicates(nse, remove_zeros=False)


def bcsr_broadcast_in_dim(
    mat: BCSR, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: object = None
) -> BCSR:
    """See `bcoo_broadcast_in_dim`."""
    return BCSR.from_bcoo(
        bcoo_broadcast_in_dim(mat.to_bcoo(), shape=shape, broadcast_dimensions=broadcast_dimensions)
    )


def bcsr_concatenate(operands: Sequence[BCSR], *, dimension: int) -> BCSR:
    """As `lax.concatenate`."""
    return BCSR.from_bcoo(bcoo_concatenate([x.to_bcoo() for x in operands], dimension=dimension))


def as_bcoo(x: Batched) -> BCOO:
    if isinstance(x, BCSR):
        return x.to_bcoo()
    assert isinstance(x, BCOO)
    return x
