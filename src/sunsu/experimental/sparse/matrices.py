"""`COO`, `CSR` and `CSC`: JAX's older formats, for plain matrices. They convert and multiply."""

import abc
from collections.abc import Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.experimental.sparse.base import Batched, JAXSparse
from sunsu.experimental.sparse.bcoo import BCOO
from sunsu.experimental.sparse.bcsr import BCSR
from sunsu.experimental.sparse.coordinates import only
from sunsu.experimental.sparse.products import bcoo_dot_general


class _Matrix(JAXSparse):
    def __init__(self, args: Sequence[ArrayLike], *, shape: Sequence[int]) -> None:
        super().__init__(args, shape=shape)
        if self.ndim != 2:
            self._refuse("it must have ndim=2")

    @abc.abstractmethod
    def _general(self) -> Batched:
        """The same elements in a newer format. For `CSC`, that is the transpose."""

    def _times(self, x: ArrayLike, transpose: bool) -> Array:
        numbers = ((int(not transpose),), (0,)), ((), ())
        return bcoo_dot_general(self._general(), x, dimension_numbers=numbers)

    def todense(self) -> Array:
        return self._general().todense()

    def __matmul__(self, other: ArrayLike) -> Array:
        if isinstance(other, JAXSparse) or np.ndim(other) not in (1, 2):
            raise NotImplementedError(f"{self} takes only dense vectors and matrices. Use BCOO.")
        return self._times(other, transpose=False)


def _check_reversal(axes: Sequence[int] | None) -> None:
    if axes is not None and tuple(axes) != (1, 0):
        raise NotImplementedError(f"The transpose of a matrix has the axes (1, 0), not {axes}.")


class COO(_Matrix):
    """A matrix that lists its coordinates, as `COO((data, row, col), shape=shape)`."""

    _arrays = ("data", "row", "col")
    row: Array
    col: Array

    def __init__(
        self, args: Sequence[ArrayLike], *, shape: Sequence[int], rows_sorted: bool = False,
        cols_sorted: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(args, shape=shape)
        self._rows_sorted, self._cols_sorted = rows_sorted, cols_sorted

    @classmethod
    def fromdense(
        cls, mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32
    ) -> "COO":
        """The first `nse` nonzero elements, followed by zeros at the index (0, 0)."""
        listed = BCOO.fromdense(mat, nse=nse, index_dtype=index_dtype)
        indices = only(listed._located().inside, listed.indices)
        return cls((listed.data, *indices.T), shape=listed.shape, rows_sorted=True)

    def _general(self) -> BCOO:
        return BCOO((self.data, jnp.stack([self.row, self.col], 1)), shape=self.shape)

    def transpose(self, axes: Sequence[int] | None = None) -> "COO":
        _check_reversal(axes)
        flags = {"rows_sorted": self._cols_sorted, "cols_sorted": self._rows_sorted}
        return COO((self.data, self.col, self.row), shape=self.shape[::-1], **flags)


class CSR(_Matrix):
    """A matrix with compressed rows, as `CSR((data, indices, indptr), shape=shape)`."""

    _arrays = ("data", "indices", "indptr")
    indices: Array
    indptr: Array

    @classmethod
    def fromdense(
        cls, mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32
    ) -> "CSR":
        """The first `nse` nonzero elements, followed by zeros that belong to no row."""
        rows = BCSR.fromdense(mat, nse=nse, index_dtype=index_dtype)
        indices = only(jnp.arange(rows.nse) < rows.indptr[-1], rows.indices)
        return cls((rows.data, indices, rows.indptr), shape=rows.shape)

    def _general(self) -> BCSR:
        return BCSR((self.data, self.indices, self.indptr), shape=self.shape)

    def transpose(self, axes: Sequence[int] | None = None) -> "CSC":
        _check_reversal(axes)
        return CSC((self.data, self.indices, self.indptr), shape=self.shape[::-1])


class CSC(_Matrix):
    """A matrix with compressed columns, which has the arrays of its transpose in `CSR`."""

    _arrays = ("data", "indices", "indptr")
    indices: Array
    indptr: Array

    @classmethod
    def fromdense(
        cls, mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32
    ) -> "CSC":
        """The first `nse` nonzero elements, column by column."""
        return CSR.fromdense(jnp.asarray(mat).T, nse=nse, index_dtype=index_dtype).transpose()

    def _general(self) -> BCSR:
        return self.transpose()._general()

    def _times(self, x: ArrayLike, transpose: bool) -> Array:
        return super()._times(x, not transpose)

    def todense(self) -> Array:
        return super().todense().T

    def transpose(self, axes: Sequence[int] | None = None) -> CSR:
        _check_reversal(axes)
        return CSR((self.data, self.indices, self.indptr), shape=self.shape[::-1])


def coo_matvec(mat: COO | CSR, v: ArrayLike, transpose: bool = False) -> Array:
    """The product of the matrix, or of its transpose, and a dense vector."""
    return mat._times(v, transpose)


def coo_matmat(mat: COO | CSR, B: ArrayLike, *, transpose: bool = False) -> Array:
    """The product of the matrix, or of its transpose, and a dense matrix."""
    return mat._times(B, transpose)


csr_matvec, csr_matmat = coo_matvec, coo_matmat
coo_fromdense, csr_fromdense = COO.fromdense, CSR.fromdense
coo_todense, csr_todense = COO.todense, CSR.todense
