"""The polar decomposition, with derivatives that survive repeated singular values."""

import functools

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.primitives.linalg.matrices import adjoint, divided_where, hermitian_part
from sunsu.numpy.linalg.factors import matrix


def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """A unitary U and a positive P with `a = U @ P`, or `a = P @ U` if `side` is "left".

    Both methods use the SVD, which keeps U unitary when `a` is singular, unless `eps` or
    `max_iterations` asks for the iterates of "qdwh".
    """
    a = matrix("polar", a, square=False)
    if side not in ("right", "left") or method not in ("qdwh", "svd"):
        raise ValueError("polar needs side='right' or 'left', and method='qdwh' or 'svd'.")
    limits = (eps, max_iterations) if method == "qdwh" else (None, None)
    u = _unitary(*limits, a.mT).mT if a.shape[-2] < a.shape[-1] else _unitary(*limits, a)
    return u, hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u))


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _unitary(eps: float | None, max_iterations: int | None, tall: Array) -> Array:
    if eps is None and max_iterations is None:
        u, _, vh = jnp.linalg.svd(tall, full_matrices=False)
        return jnp.matmul(u, vh)
    iterate = functools.partial(lax.linalg.qdwh, eps=eps, max_iterations=max_iterations)
    return jnp.vectorize(lambda a: iterate(a)[0], signature="(m,n)->(m,n)")(tall)


@_unitary.defjvp
def _unitary_jvp(
    eps: float | None, max_iterations: int | None, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (a,), (a_dot,) = primals, tangents
    u = _unitary(eps, max_iterations, a)
    positive, inside = hermitian_part(adjoint(u) @ a), adjoint(u) @ a_dot
    u_dot = u @ _solve_lyapunov(positive, inside - adjoint(inside))
    if a.shape[-2] > a.shape[-1]:
        u_dot += jnp.linalg.solve(positive.mT, (a_dot - u @ inside).mT).mT
    return u, u_dot


def _solve_lyapunov(positive: Array, side: Array) -> Array:
    """The X with `P @ X + X @ P = side`. The eigenvectors that solve it are not differentiated."""
    values, basis = jnp.linalg.eigh(lax.stop_gradient(positive))
    sums = values[..., :, None] + values[..., None, :]
    # A real skew matrix has a zero diagonal, so one vanishing singular value does no harm.
    used = ~jnp.eye(sums.shape[-1], dtype=bool) | (side.type.kind == "c")

    def solve(_: object, y: Array) -> Array:
        return basis @ divided_where(used, adjoint(basis) @ y @ basis, sums) @ adjoint(basis)

    def transposed(_: object, y: Array) -> Array:
        return solve(_, y.conj()).conj()

    return lax.custom_linear_solve(lambda x: positive @ x + x @ positive, side, solve, transposed)
