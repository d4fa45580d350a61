"""Matrices with a pattern. Those made of vectors take stacks of them too."""

import math
from collections.abc import Callable

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.numpy.operands import inexact, operand, promote, requested_dtype, static_int


def _vectors(name: str, *values: ArrayLike) -> list[Array]:
    """Stacks of vectors, with one dtype and one batch shape."""
    arrays = [jnp.atleast_1d(each) for each in promote(name, *values)]
    batch = jnp.broadcast_shapes(*(each.shape[:-1] for each in arrays))
    return [jnp.broadcast_to(each, (*batch, each.shape[-1])) for each in arrays]


def _sliding(values: Array, rows: int, columns: int) -> Array:
    """The matrix whose entry (i, j) is `values[i + j]`."""
    if not rows or not columns:
        return jnp.zeros((*values.shape[:-1], rows, columns), values.dtype)
    return values[..., jnp.arange(rows)[:, None] + jnp.arange(columns)[None]]


def _below_first_row(first: Array, below: ArrayLike) -> Array:
    """The matrix with this first row, and `below` just under the diagonal."""
    size = first.shape[-1]
    rest = jnp.eye(size - 1, size, dtype=first.dtype)
    rest = jnp.broadcast_to(rest, (*first.shape[:-1], *rest.shape)) * below
    return jnp.concatenate([first[..., None, :], rest], axis=-2)


def block_diag(*arrs: ArrayLike) -> Array:
    """The matrix with these blocks along its diagonal."""
    blocks = list(map(jnp.atleast_2d, promote("block_diag", *(arrs or [jnp.zeros((1, 0))]))))
    if any(each.ndim > 2 for each in blocks):
        raise ValueError(f"block_diag needs matrices, not {[each.shape for each in blocks]}.")
    width, rows, left = sum(each.shape[1] for each in blocks), [], 0
    for each in blocks:
        rows.append(jnp.pad(each, ((0, 0), (left, width - left - each.shape[1]))))
        left += each.shape[1]
    return jnp.concatenate(rows).astype(rows[0].dtype)


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals, first column `c` and first row `r` (or `conj(c)`)."""
    c, r = _vectors("toeplitz", c, jnp.conj(c) if r is None else r)
    values = jnp.concatenate([r[..., :0:-1], c], axis=-1)
    return _sliding(values, c.shape[-1], r.shape[-1])[..., ::-1]


def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant anti-diagonals, first column `c` and last row `r` (or zeros)."""
    c, r = _vectors("hankel", c, jnp.zeros_like(operand("hankel", c)) if r is None else r)
    return _sliding(jnp.concatenate([c, r[..., 1:]], axis=-1), c.shape[-1], r.shape[-1])


def circulant(c: ArrayLike) -> Array:
    """The matrix whose columns are `c`, rotated down by one more each time."""
    (c,) = _vectors("circulant", c)
    return toeplitz(c, jnp.roll(c[..., ::-1], 1, axis=-1))


def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix that convolves `a` with a vector of `n` elements."""
    a, n = operand("convolution_matrix", a), static_int(n, "The n of convolution_matrix")
    if n < 1 or not a.ndim or not a.shape[-1] or mode not in ("full", "same", "valid"):
        raise ValueError("convolution_matrix needs n > 0, a filter, and mode full, same or valid.")
    padded = jnp.pad(a, [(0, 0)] * (a.ndim - 1) + [(n - 1, n - 1)])
    trim = min(n, a.shape[-1]) - 1
    start, cut = {"full": (0, 0), "same": (trim // 2, trim), "valid": (trim, 2 * trim)}[mode]
    return _sliding(padded[..., start:], a.shape[-1] + n - 1 - cut, n)[..., ::-1]


def companion(a: ArrayLike) -> Array:
    """The matrix whose eigenvalues are the roots of the polynomial `a`."""
    a = jnp.atleast_1d(inexact("companion", a))
    if a.shape[-1] < 2:
        raise ValueError(f"companion needs at least two coefficients, not shape {a.shape}.")
    return _below_first_row(-a[..., 1:] / a[..., :1], 1)


def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """The Leslie matrix of a population with fecundities `f` and survival rates `s`."""
    f, s = _vectors("leslie", f, s)
    if f.shape[-1] < 2 or f.shape[-1] != s.shape[-1] + 1:
        raise ValueError(
            f"leslie needs one more fecundity than survival rates: {f.shape}, {s.shape}."
        )
    return _below_first_row(f, s[..., None])


def fiedler(a: ArrayLike) -> Array:
    """The matrix of the distances `abs(a[i] - a[j])`."""
    (a,) = _vectors("fiedler", a)
    column, row = a[..., :, None], a[..., None, :]
    if a.type.kind == "u":
        return jnp.maximum(column, row) - jnp.minimum(column, row)
    return abs(column - row)


def fiedler_companion(a: ArrayLike) -> Array:
    """A pentadiagonal matrix whose eigenvalues are the roots of the polynomial `a`."""
    a = jnp.atleast_1d(inexact("fiedler_companion", a))
    if not (size := a.shape[-1] - 1) >= 0:
        raise ValueError("fiedler_companion needs at least one coefficient.")
    # Each entry is one of: 0, 1, then the negated monic coefficients from the second on.
    picks = np.zeros((size + 2, size + 2), int)
    picks[0, 0], picks[1, 0] = 2, 1
    for i in range(0, size, 2):
        picks[i, i + 1], picks[i, i + 2] = i + 3, 1
        picks[i + 2, i + 1] = i + 4
        picks[min(i + 3, size + 1), i + 1] = 1
    constants = jnp.broadcast_to(jnp.arange(2, dtype=a.dtype), (*a.shape[:-1], 2))
    return jnp.concatenate([constants, -a[..., 1:] / a[..., :1]], -1)[..., picks[:size, :size]]


def _tabulate(
    name: str, n: int, entry: Callable[[int, int], float], dtype: DTypeLike = float
) -> Array:
    """An n x n constant, computed exactly and rounded once."""
    n = static_int(n, f"The size given to {name}")
    rows = [[float(entry(i, j)) for j in range(n)] for i in range(n)]
    return jnp.asarray(np.array(rows).reshape(n, n), dtype)


def hilbert(n: int) -> Array:
    """The matrix of `1 / (i + j + 1)`."""
    positions = jnp.arange(static_int(n, "The size given to hilbert"), dtype=float)
    return 1 / (positions[:, None] + positions[None] + 1)


def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`, from its closed form."""

    def entry(i: int, j: int) -> int:
        ways = math.comb(n + i, n - j - 1) * math.comb(n + j, n - i - 1) * math.comb(i + j, i) ** 2
        return (-1) ** (i + j) * (i + j + 1) * ways

    return _tabulate("invhilbert", n, entry)


def _pascal_kind(name: str, kind: str | None) -> str:
    if kind not in (None, "symmetric", "lower", "upper"):
        raise ValueError(f"{name} has the kinds 'symmetric', 'lower' and 'upper', not {kind!r}.")
    return kind or "symmetric"


def pascal(n: int, kind: str | None = None) -> Array:
    """The binomial coefficients, as a "symmetric" (the default), "lower" or "upper" matrix."""
    if _pascal_kind("pascal", kind) == "symmetric":
        return _tabulate("pascal", n, lambda i, j: math.comb(i + j, i), dtypes.F32)
    lower = _tabulate("pascal", n, math.comb, dtypes.F32)
    return lower if kind == "lower" else lower.T


def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`, from its closed form."""
    lower = _tabulate("invpascal", n, lambda i, j: (-1) ** (i + j) * math.comb(i, j))
    if _pascal_kind("invpascal", kind) == "symmetric":
        return lower.T @ lower
    return lower if kind == "lower" else lower.T


def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """Sylvester's matrix of signs with orthogonal rows. `n` is a power of two."""
    if n < 1 or n & (n - 1):
        raise ValueError(f"hadamard needs a power of two, not {n}.")
    positions = jnp.arange(n)
    odd = jnp.bitwise_count(positions[:, None] & positions[None]) & 1
    return jnp.where(odd, -1, 1).astype(requested_dtype("hadamard", dtype))


def helmert(n: int, full: bool = False) -> Array:
    """Orthonormal contrasts of `n` values, after a constant row if `full`."""
    if n < 1:
        raise ValueError(f"helmert needs a positive size, not {n}.")
    i, j = np.ogrid[:n, :n]
    contrasts = ((j < i) - i * (j == i)) / np.sqrt(np.maximum(i * (i + 1), 1))
    contrasts[0] = n**-0.5
    return jnp.asarray(contrasts if full else contrasts[1:], float)


def dft(n: int, scale: str | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """The matrix of the discrete Fourier transform, divided by "sqrtn" or "n" if `scale` says."""
    divisors = {None: 1, "sqrtn": math.sqrt(n), "n": n}
    dtype = requested_dtype("dft", complex if dtype is None else dtype)
    if scale not in divisors or dtypes.KINDS[dtype] != "c":
        raise ValueError("dft needs scale=None, 'sqrtn' or 'n', and a complex dtype.")
    turns = np.outer(np.arange(n), np.arange(n)) % max(n, 1) / max(n, 1)
    return jnp.asarray(np.exp(-2j * np.pi * turns) / divisors[scale], dtype)
