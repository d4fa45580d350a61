"""Linear algebra in single precision over scale, rank and repeated values, against SciPy's double.

Each function here is homogeneous: scaling its matrix by s scales its result by a power of s. With
s a power of two, one reference serves from 1e-30 to 1e30. Derivatives are compared with central
differences of the reference. Errors are relative to the largest entry of the right result.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
from library_checks import normal
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import settings
from sunsu.scipy import linalg as ours
from sunsu.scipy.sparse import linalg as krylov

EXPONENTS = np.array([-100, -70, -30, 0, 30, 70, 100])
SPECTRA = {
    "plain": lambda n: np.linspace(2, 1, n),
    "repeated": np.ones,
    "ill": lambda n: np.geomspace(1, 1e-2, n),
    "deficient": lambda n: np.r_[np.linspace(2, 1, n - 1), 0],
}
REGULAR, DISTINCT = ("plain", "repeated", "ill"), ("plain",)
# Unrolled, across a batch, along rows, and in LAPACK.
SQUARE = [(3, 3), (6, 6), (20, 20), (97, 97)]
OBLONG = [(3, 3), (7, 4), (4, 7)]
L = jnp.linalg


class Row(NamedTuple):
    function: Callable
    reference: Callable
    degree: float | None  # None stands for the size of the matrix.
    spectra: tuple[str, ...] = REGULAR
    shapes: list[tuple[int, int]] = SQUARE[:2]
    positive: bool = False
    orders: int = 2


def side(a):
    return np.cos(np.arange(len(a))).astype(np.float32).astype(a.dtype)


def adjoint(a):
    return a.conj().T


def hermitian(a):
    return (a + adjoint(a)) / 2


def metric(a):
    return np.eye(len(a), dtype=a.dtype) + 0.25


def projector(vector):
    return vector[:, None] * vector.conj()[None]


def truncated(a, rtol):
    """The pseudo-inverse, from LAPACK's SVD."""
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    kept = values > rtol * values[0]
    return adjoint(vh[kept]) @ (adjoint(u[:, kept]) / values[kept, None])


def solved(a):
    return np.linalg.solve(a, side(a))


def iterated(solver, **options):
    return lambda a: solver(a, side(a), tol=1e-6, **options)[0]


def both(function, degree, *rest, **options):
    """A row for a function that is spelt alike in NumPy."""
    return Row(lambda a: function(L, a), lambda a: function(np.linalg, a), degree, *rest, **options)


def both_scipy(function, degree, *rest, **options):
    pair = (lambda a: function(ours, a)), (lambda a: function(scipy.linalg, a))
    return Row(*pair, degree, *rest, **options)


ROWS = {
    "norm": both(lambda xp, a: xp.norm(a), 1, tuple(SPECTRA)),
    "norm of rows": both(lambda xp, a: xp.vector_norm(a, axis=1), 1, shapes=[(5, 3), (2, 70)]),
    "norm 7": both(lambda xp, a: xp.vector_norm(a, ord=7), 1, shapes=SQUARE[:1]),
    "norm -2.5": both(lambda xp, a: xp.vector_norm(a, ord=-2.5), 1, DISTINCT, SQUARE[:1]),
    "spectral norm": both(lambda xp, a: xp.matrix_norm(a, ord=2), 1, DISTINCT, OBLONG[1:2]),
    "nuclear norm": both(lambda xp, a: xp.norm(a, "nuc"), 1, shapes=OBLONG[2:], orders=1),
    "cond": both(lambda xp, a: xp.cond(a), 0, ("plain", "ill"), SQUARE[:1]),
    "cond fro": both(lambda xp, a: xp.cond(a, "fro").real, 0, ("plain", "ill"), SQUARE[:1]),
    "matrix_rank": both(lambda xp, a: xp.matrix_rank(a.astype("F")), 0, tuple(SPECTRA), orders=0),
    "det": both(lambda xp, a: xp.det(a), None, tuple(SPECTRA), [(2, 2), (3, 3), (4, 4)]),
    "slogdet": both(lambda xp, a: xp.slogdet(a)[0], 0, orders=0, shapes=SQUARE),
    "inv": both(lambda xp, a: xp.inv(a), -1, shapes=SQUARE),
    "solve": both(lambda xp, a: xp.solve(a, side(a)), -1),
    "matrix_power": both(lambda xp, a: xp.matrix_power(a, -2), -2, shapes=SQUARE[:1]),
    "cholesky": both(lambda xp, a: xp.cholesky(hermitian(a)), 0.5, shapes=SQUARE, positive=True),
    "qr": both(lambda xp, a: xp.qr(a)[0], 0, DISTINCT, OBLONG),
    "qr triangle": both(lambda xp, a: xp.qr(a, "r"), 1, DISTINCT, OBLONG[1:]),
    "svdvals": both(lambda xp, a: xp.svdvals(a), 1, ("plain", "ill"), OBLONG[1:]),
    "left vectors": both(lambda xp, a: projector(xp.svd(a, False)[0][:, 1]), 0, DISTINCT, OBLONG),
    "right vectors": both(lambda xp, a: projector(xp.svd(a, False)[2][0]), 0, DISTINCT, OBLONG[2:]),
    "eigvalsh": both(lambda xp, a: xp.eigvalsh(hermitian(a)), 1, DISTINCT, positive=True),
    "eigh": both(
        lambda xp, a: projector(xp.eigh(hermitian(a))[1][:, 0]), 0, DISTINCT, SQUARE[:1], True
    ),
    "eigvals": both(lambda xp, a: xp.eigvals(a).real.max(), 1, DISTINCT, SQUARE[:1], True, 1),
    "pinv": both(lambda xp, a: xp.pinv(a), -1, shapes=OBLONG),
    "lstsq": both(lambda xp, a: xp.lstsq(a, side(a))[0], -1, shapes=OBLONG),
    "pinv, cut": Row(
        lambda a: L.pinv(a, 0.1),
        lambda a: truncated(a, 0.1),
        -1,
        ("ill", "deficient"),
        OBLONG[1:],
        orders=1,
    ),
    "lstsq, cut": Row(
        lambda a: L.lstsq(a, side(a), 0.1)[0],
        lambda a: truncated(a, 0.1) @ side(a),
        -1,
        ("ill", "deficient"),
        OBLONG[1:],
        orders=1,
    ),
    "lu": both_scipy(lambda xp, a: xp.lu(a, permute_l=True)[0], 0, DISTINCT, OBLONG),
    "lu upper": both_scipy(lambda xp, a: xp.lu(a)[2], 1, DISTINCT, OBLONG[2:]),
    "lu_solve": both_scipy(lambda xp, a: xp.lu_solve(xp.lu_factor(a), side(a), 2), -1),
    "cho_solve": both_scipy(
        lambda xp, a: xp.cho_solve(xp.cho_factor(hermitian(a)), side(a)), -1, positive=True
    ),
    "solve_triangular": both_scipy(
        lambda xp, a: xp.solve_triangular(a, side(a)), -1, positive=True
    ),
    "tridiagonal_solve": Row(
        lambda a: lax.linalg.tridiagonal_solve(a[1] / 4, a.diagonal(), a[0] / 4, jnp.ones_like(a)),
        lambda a: np.linalg.solve(
            np.diag(a.diagonal()) + np.diag(a[1, 1:], -1) / 4 + np.diag(a[0, :-1], 1) / 4, a * 0 + 1
        ),
        -1,
        DISTINCT,
        SQUARE[1:2],
        positive=True,
    ),
    "polar": both_scipy(lambda xp, a: xp.polar(a)[0], 0, shapes=OBLONG),
    "qdwh": Row(
        lambda a: lax.linalg.qdwh(a)[0],
        lambda a: scipy.linalg.polar(a)[0],
        0,
        shapes=OBLONG[1:2],
        orders=0,
    ),
    "generalised eigh": both_scipy(
        lambda xp, a: xp.eigh(hermitian(a), metric(a), eigvals_only=True),
        1,
        DISTINCT,
        SQUARE[:1],
        True,
    ),
    "sqrtm": both_scipy(
        lambda xp, a: xp.sqrtm(a), 0.5, positive=True, shapes=SQUARE[1:2], orders=0
    ),
    "hessenberg": both_scipy(lambda xp, a: xp.hessenberg(a), 1, DISTINCT, SQUARE[1:2], orders=0),
    "rsf2csf": both_scipy(
        lambda xp, a: (lambda t, z: z @ t @ adjoint(z))(*xp.rsf2csf(*xp.schur(a))),
        1,
        shapes=SQUARE[1:2],
        orders=0,
    ),
    "solve_sylvester": both_scipy(
        lambda xp, a: xp.solve_sylvester(a, a, metric(a)),
        -1,
        shapes=SQUARE[:1],
        positive=True,
        orders=0,
    ),
    "cg": Row(
        lambda a: iterated(krylov.cg)(hermitian(a)),
        lambda a: solved(hermitian(a)),
        -1,
        shapes=SQUARE[1:2],
        positive=True,
        orders=1,
    ),
    "bicgstab": Row(
        iterated(krylov.bicgstab), solved, -1, shapes=SQUARE[1:2], positive=True, orders=1
    ),
    "gmres": Row(iterated(krylov.gmres, maxiter=3), solved, -1, shapes=SQUARE[1:2], orders=1),
}


def matrix(shape, spectrum, is_complex, positive):
    rank = min(shape)
    u, v = (
        np.linalg.qr(normal(n, rank, seed=k, complex=is_complex)).Q for k, n in enumerate(shape)
    )
    return (u * SPECTRA[spectrum](rank)) @ adjoint(u if positive else v)


def derivatives(row):
    """The value, the slope along `e`, that slope by reverse mode, and the curvature."""

    def slope(a, e):
        return sunsu.jvp(row.function, (a,), (e,))[1]

    def everything(a, e):
        if not row.orders:
            return [row.function(a)]
        value, pull_back = sunsu.vjp(row.function, a)
        results = [value, slope(a, e), pull_back(jnp.asarray(weights(value), value.dtype))[0]]
        return (
            [*results, sunsu.jvp(lambda a: slope(a, e), (a,), (e,))[1]]
            if row.orders > 1
            else results
        )

    return everything


def weights(value):
    return 1 + np.cos(np.arange(value.size)).reshape(value.shape)


def faults(row, a, e, exponent, results, condition):
    """The names of the results that are wrong, among those that single precision can hold."""
    degree, step = len(a) if row.degree is None else row.degree, 1e-5
    before, value, after = (np.asarray(row.reference(a + k * step * e)) for k in (-1, 0, 1))
    slope, curvature = (after - before) / (2 * step), (after - 2 * value + before) / step**2
    expected = {"value": value, "slope": slope, "gradient": (weights(value) * slope).sum().real}
    expected["curvature"] = curvature
    size = max(abs(value).max(), abs(slope).max())
    for (name, want), got in zip(expected.items(), results):
        power = exponent * (degree - (name == "gradient"))
        if abs(power) > 101 or abs(exponent * degree) > 101 and name != "gradient":
            continue
        got = np.asarray(got) * np.float64(2.0**-power)
        unit = max(np.max(abs(want)), size)
        if name == "gradient":
            got, unit = (got * e).sum().real, max(unit, np.linalg.norm(got) * np.linalg.norm(e))
        units = (2000 if name == "curvature" else 50) * condition
        if not abs(got - want).max() <= units * np.finfo(np.float32).eps * unit:
            yield name


def cases():
    for name, row in ROWS.items():
        yield from ((name, shape, "float32") for shape in row.shapes)
        yield name, row.shapes[len(row.shapes) // 2], "complex64"


@pytest.mark.parametrize("case", sample(cases(), 6), ids=str)
def test_values_and_derivatives_at_every_scale(case):
    name, shape, dtype = case
    row, is_complex = ROWS[name], dtype == "complex64"
    direction = normal(*shape, seed=3, complex=is_complex)
    direction = (direction / np.linalg.norm(direction, 2)).astype(dtype)
    units = {
        each: matrix(shape, each, is_complex, row.positive).astype(dtype) for each in row.spectra
    }
    members = list(itertools.product(row.spectra, EXPONENTS.tolist()))
    a = jnp.asarray(np.stack([units[spectrum] * 2.0**k for spectrum, k in members]))
    e = jnp.asarray(np.stack([direction * 2.0**k for _, k in members]))
    function, wide, found = sunsu.vmap(derivatives(row)), complex if is_complex else float, []
    with (
        settings.override("jax_numpy_dtype_promotion", "strict"),
        settings.override("jax_numpy_rank_promotion", "raise"),
    ):
        runs = {"eager": function(a, e), "compiled": sunsu.jit(function)(a, e)}
    for (mode, results), (number, (spectrum, k)) in itertools.product(
        runs.items(), enumerate(members)
    ):
        own = [np.asarray(each)[number] for each in results]
        operands = units[spectrum].astype(wide), direction.astype(wide)
        condition = 100 if spectrum == "ill" else 4
        found += [(mode, spectrum, k, each) for each in faults(row, *operands, k, own, condition)]
    assert not found
