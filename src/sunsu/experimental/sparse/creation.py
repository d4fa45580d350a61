"""Sparse arrays from nothing: empty, identity and random ones."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu import random
from sunsu.engine.core import Array, DTypeLike, PyTree
from sunsu.engine.transforms.vmap import vmap
from sunsu.experimental.sparse.base import JAXSparse
from sunsu.experimental.sparse.bcoo import BCOO, sparse_rank
from sunsu.experimental.sparse.bcsr import BCSR
from sunsu.experimental.sparse.coordinates import Located, check_range, padded, stacked
from sunsu.experimental.sparse.layouts import with_nse
from sunsu.experimental.sparse.matrices import COO, CSR
from sunsu.numpy.operands import requested_dtype, static_ints


def _in_format(mat: BCOO, name: str) -> JAXSparse:
    """`mat` in another format. Its elements must be sorted both by row and by column."""
    if name not in ("bcoo", "bcsr", "coo", "csr", "csc"):
        raise ValueError(f"sparse_format={name!r} is none of bcoo, bcsr, coo, csr and csc.")
    mat = mat._with(indices_sorted=True, unique_indices=True)
    if name == "bcoo":
        return mat
    if mat.n_sparse != 2 or name != "bcsr" and mat.ndim != 2:
        raise ValueError(f"The format {name} must have 2 sparse dimensions, unlike {mat}.")
    if name == "coo":
        return COO((mat.data, *mat.indices.T), shape=mat.shape, rows_sorted=True, cols_sorted=True)
    if name == "csc":
        return _in_format(mat.transpose(), "csr").transpose()
    rows = BCSR.from_bcoo(mat)
    return rows if name == "bcsr" else CSR((rows.data, rows.indices, rows.indptr), shape=mat.shape)


def empty(
    shape: Sequence[int], dtype: DTypeLike | None = None, index_dtype: DTypeLike = "int32",
    sparse_format: str = "bcoo", *, n_batch: int = 0, n_dense: int = 0, nse: int = 0,
) -> PyTree:  # fmt: skip
    """An array of zeros, which stores `nse` elements of padding."""
    shape = static_ints(tuple(shape), "The shape of a sparse array")
    rank, outline = sparse_rank(shape, n_batch, n_dense), (*shape[:n_batch], 0)
    data = jnp.zeros(outline + shape[n_batch + rank :], dtype)
    nothing = BCOO((data, jnp.zeros((*outline, rank), index_dtype)), shape=shape)
    return _in_format(with_nse(nothing, nse), sparse_format)


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None,
    index_dtype: DTypeLike = "int32", sparse_format: str = "bcoo", *, n_batch: int = 0,
    n_dense: int = 0,
) -> PyTree:  # fmt: skip
    """A matrix of `N` rows and `M` columns, with ones on the diagonal `k` above the main one."""
    height, width, k = static_ints((N, N if M is None else M, k), "The size of sparse.eye")
    shape, index_dtype = (height, width), requested_dtype("sparse.eye", index_dtype)
    first, last = max(0, -k), min(height, width - k)
    layout = {"n_batch": n_batch, "n_dense": n_dense}
    if first >= last:
        return empty(shape, dtype, index_dtype, sparse_format, **layout)
    if n_dense or n_batch not in (0, 1):
        mat = BCOO.fromdense(jnp.eye(height, width, k, dtype), index_dtype=index_dtype, **layout)
    elif n_batch:
        columns = jnp.arange(k, height + k)[:, None]
        inside = (columns >= 0) & (columns < width)
        indices = padded(Located([columns], inside), [width], index_dtype)
        mat = BCOO((inside.astype(dtype), indices), shape=shape)
    else:
        check_range(max(last, last + k) - 1, index_dtype)
        rows = jnp.arange(first, last)
        indices = stacked([rows, rows + k], rows.shape, index_dtype)
        mat = BCOO((jnp.ones(len(rows), dtype), indices), shape=shape)
    return _in_format(mat, sparse_format)


def random_bcoo(
    key: Array, shape: Sequence[int], *, dtype: DTypeLike = float,
    indices_dtype: DTypeLike | None = None, nse: float = 0.2, n_batch: int = 0, n_dense: int = 0,
    unique_indices: bool = True, sorted_indices: bool = False,
    generator: Callable[..., Array] = random.uniform, **kwds: object,
) -> BCOO:  # fmt: skip
    """An array with values from `generator(key, shape=, dtype=, **kwds)` at uniform positions.

    Args:
        nse: how many elements to store or, if it is below 1, what share of the positions.
        unique_indices: whether to draw without replacement. That shuffles all the positions.
    """
    shape = static_ints(tuple(shape), "The shape of a sparse array")
    end = n_batch + sparse_rank(shape, n_batch, n_dense)
    batch, sizes = shape[:n_batch], shape[n_batch:end]
    if not 0 <= nse < (positions := math.prod(sizes)):
        raise ValueError(f"random_bcoo needs an nse from 0 to below {positions}, not {nse}.")
    count = math.ceil(nse * positions) if nse < 1 else operator.index(np.asarray(nse))
    index_dtype = requested_dtype("random_bcoo", indices_dtype or int)
    check_range(positions, index_dtype)

    def draw_indices(key: Array) -> Array:
        chosen = random.choice(key, positions, (count,), replace=not unique_indices)
        return stacked(jnp.unravel_index(chosen, sizes) if sizes else (), (count,), index_dtype)

    keys = random.split(key, 1 + math.prod(batch))
    data = generator(keys[0], shape=(*batch, count, *shape[end:]), dtype=dtype, **kwds)
    indices = vmap(draw_indices)(keys[1:]).reshape(*batch, count, len(sizes))
    mat = BCOO((data, indices), shape=shape)
    return mat.sort_indices() if sorted_indices else mat
