"""Krylov solvers for `A x = b`, where `A` is a matrix or a linear function on pytrees.

The algorithms follow Barrett et al., "Templates for the Solution of Linear Systems" (1994). They
work on `b` flattened to one vector. Derivatives are further solves, so they are accurate only
when the iteration converges.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.base.trees import tree_leaves, tree_map, tree_structure
from sunsu.engine.control.loops import fori_loop
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, ArrayLike, PyTree
from sunsu.engine.custom.implicit import custom_linear_solve
from sunsu.flatten_util import ravel_pytree
from sunsu.numpy.linalg.extremes import binary_scale
from sunsu.numpy.modes import standard_modes

__all__ = ["bicgstab", "cg", "gmres"]

Operator: TypeAlias = Callable[[Array], Array]
LinearMap: TypeAlias = Callable[[PyTree], PyTree] | ArrayLike  # A function, or a matrix.
State: TypeAlias = tuple[Array, ...]


class _Problem(NamedTuple):
    """A system on flat vectors. It is solved once the residual's norm is at most `tolerance`."""

    apply: Operator
    precondition: Operator | None
    b: Array
    start: Array
    residual: Array  # That of `start`.
    tolerance: Array
    limit: ArrayLike

    def preconditioned(self, vector: Array) -> Array:
        return vector if self.precondition is None else self.precondition(vector)


@standard_modes(callbacks=("A", "M"))
def cg(
    A: LinearMap,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: LinearMap | None = None,
) -> tuple[PyTree, None]:
    """Solve a Hermitian, positive definite system by conjugate gradients.

    Args:
        A: a square matrix, or a function that multiplies a pytree like `b` by one.
        x0: the first guess, zeros by default.
        tol, atol: stop when the residual's norm is at most `max(tol * norm(b), atol)`.
        maxiter: stop after this many iterations, by default ten for each unknown.
        M: a preconditioner, which approximates the inverse of `A`.

    Returns:
        The solution, and None in the place of SciPy's status.
    """
    real = not any(map(jnp.iscomplexobj, tree_leaves(b)))
    return _solve(_conjugate_gradients, A, b, x0, tol, atol, maxiter, M, symmetric=real), None


@standard_modes(callbacks=("A", "M"))
def bicgstab(
    A: LinearMap,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: LinearMap | None = None,
) -> tuple[PyTree, None]:
    """Solve a general system by stabilised biconjugate gradients. The arguments are `cg`'s."""
    return _solve(_stabilised_biconjugate_gradients, A, b, x0, tol, atol, maxiter, M), None


@standard_modes(callbacks=("A", "M"))
def gmres(
    A: LinearMap,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    restart: int = 20,
    maxiter: ArrayLike | None = None,
    M: LinearMap | None = None,
    solve_method: str = "batched",
) -> tuple[PyTree, Array]:
    """Solve a general system by GMRES, restarted every `restart` steps, at most `maxiter` times.

    With `solve_method="incremental"`, a cycle ends as soon as it has converged. The other
    arguments are `cg`'s. Returns the solution and a status: -1 if it holds NaN, otherwise 0.
    """
    if solve_method not in ("batched", "incremental"):
        raise ValueError(f"solve_method must be 'batched' or 'incremental', not {solve_method!r}.")
    if restart < 1:
        raise ValueError(f"restart must be at least 1, not {restart}.")
    method = functools.partial(_restarted_gmres, restart, solve_method == "incremental")
    x = _solve(method, A, b, x0, tol, atol, maxiter, M)
    return x, jnp.where(jnp.isnan(ravel_pytree(x)[0]).any(), -1, 0)


def _as_operator(matrix: LinearMap) -> Callable[[PyTree], PyTree]:
    if callable(matrix):
        return matrix
    if not hasattr(matrix, "__matmul__"):
        raise TypeError(f"A linear operator must be a function or a matrix, not {matrix!r:.80}.")
    shape = getattr(matrix, "shape", None)
    if shape is not None and (len(shape) != 2 or shape[0] != shape[1]):
        raise ValueError(f"A linear operator must be a square matrix, but has shape {shape}.")
    return lambda vector: matrix @ vector


def _solve(
    method: Callable[[_Problem], Array],
    matrix: LinearMap,
    b: PyTree,
    x0: PyTree,
    tol: ArrayLike,
    atol: ArrayLike,
    maxiter: ArrayLike | None,
    preconditioner: LinearMap | None,
    symmetric: bool = False,
) -> PyTree:
    b = tree_map(jnp.asarray, b)
    is_guessed, x0 = x0 is not None, tree_map(jnp.zeros_like, b) if x0 is None else x0
    shapes = [[jnp.shape(leaf) for leaf in tree_leaves(each)] for each in (x0, b)]
    if tree_structure(x0) != tree_structure(b) or shapes[0] != shapes[1]:
        raise ValueError(
            f"x0 and b must have matching tree structure and shapes, but x0 is "
            f"{tree_structure(x0)} of {shapes[0]} and b is {tree_structure(b)} of {shapes[1]}."
        )
    precondition = None if preconditioner is None else _as_operator(preconditioner)

    def solve(matvec: Operator, rhs: PyTree) -> PyTree:
        rhs = tree_map(
            lambda leaf, image: leaf.astype(jnp.result_type(leaf, image, 1.0)), rhs, matvec(rhs)
        )
        flat, unravel = ravel_pytree(rhs)

        def on_vectors(operator: Operator) -> Operator:
            return lambda vector: ravel_pytree(operator(unravel(vector)))[0]

        apply, start = on_vectors(matvec), ravel_pytree(x0)[0].astype(flat.dtype)
        problem = _Problem(
            apply,
            precondition and on_vectors(precondition),
            flat,
            *(_first_guess(apply, flat, start) if is_guessed else (start, flat)),
            jnp.maximum(tol * jnp.linalg.norm(flat), atol),
            10 * flat.size if maxiter is None else maxiter,
        )
        return unravel(_at_unit_scale(method, problem))

    return custom_linear_solve(_as_operator(matrix), b, solve, solve, symmetric)


def _first_guess(apply: Operator, b: Array, guess: Array) -> tuple[Array, Array]:
    """The guess and its residual, or zeros if the guess's own rounding would drown the solution.

    Derivatives meet that case, as they solve for other right-hand sides from the same guess.
    """
    image, size = apply(guess), jnp.linalg.norm(b)
    drowns = (float(jnp.finfo(b.dtype).eps) ** 0.5 * jnp.linalg.norm(image) > size) & (size > 0)
    return jnp.where(drowns, 0, guess), jnp.where(drowns, b, b - image)


def _at_unit_scale(method: Callable[[_Problem], Array], problem: _Problem) -> Array:
    """Solve with `b` and both operators scaled to about 1, where no inner product can overflow.

    The scales are powers of two, so the iterates keep their bits.
    """
    unit = binary_scale(problem.b)
    b = problem.b / unit

    def levelled(operator: Operator) -> tuple[Operator, Array]:
        gain = 1 / binary_scale(operator(b))
        return lambda vector: operator(vector) * gain, gain

    apply, gain = levelled(problem.apply)
    precondition = problem.precondition and levelled(problem.precondition)[0]
    start, residual = problem.start / gain / unit, problem.residual / unit
    info = jnp.finfo(b.dtype)  # Below this floor, inner products would underflow to 0 / 0.
    floor = min(float(info.tiny / info.eps) ** 0.5, float(info.eps) ** 2)
    tolerance = jnp.maximum(problem.tolerance / unit, floor)
    x = method(_Problem(apply, precondition, b, start, residual, tolerance, problem.limit))
    # A NaN fails every comparison, which would pass for convergence at the first guess.
    return jnp.where(jnp.isfinite(residual).all(), x * gain * unit, jnp.nan)


def _inner(first: Array, second: Array) -> Array:
    return jnp.sum(first.conj() * second)


def _norm(vector: Array) -> Array:
    return jnp.sqrt(_inner(vector, vector).real)


def _conjugate_gradients(problem: _Problem) -> Array:
    def unfinished(state: State) -> Array:
        _, residual, _, rho, count = state
        squared = rho if problem.precondition is None else _inner(residual, residual).real
        return (squared > problem.tolerance**2) & (count < problem.limit)

    def step(state: State) -> State:
        x, residual, direction, rho, count = state
        image = problem.apply(direction)
        alpha = rho / _inner(direction, image).real
        residual = residual - alpha * image
        z = problem.preconditioned(residual)
        next_rho = _inner(residual, z).real
        return x + alpha * direction, residual, z + next_rho / rho * direction, next_rho, count + 1

    residual = problem.residual
    z = problem.preconditioned(residual)
    start = problem.start, residual, z, _inner(residual, z).real, 0
    return while_loop(unfinished, step, start)[0]


def _stabilised_biconjugate_gradients(problem: _Problem) -> Array:
    shadow = problem.residual

    def unfinished(state: State) -> Array:
        _, residual, _, rho, count = state
        # The method has broken down, and can do no more, once rho is zero.
        return (_norm(residual) > problem.tolerance) & (count < problem.limit) & (rho != 0)

    def step(state: State) -> State:
        x, residual, direction, rho, count = state
        first = problem.preconditioned(direction)
        image = problem.apply(first)
        alpha = rho / _inner(shadow, image)
        halfway = residual - alpha * image
        second = problem.preconditioned(halfway)
        t = problem.apply(second)
        converged = _norm(halfway) <= problem.tolerance
        omega = jnp.where(converged, 0, _inner(t, halfway) / _inner(t, t))
        residual = halfway - omega * t
        next_rho = jnp.where(omega == 0, 0, _inner(shadow, residual))
        beta = jnp.where(omega == 0, 0, next_rho / rho * alpha / omega)
        direction = residual + beta * (direction - omega * image)
        return x + alpha * first + omega * second, residual, direction, next_rho, count + 1

    start = problem.start, shadow, shadow, _inner(shadow, shadow), 0
    return while_loop(unfinished, step, start)[0]


def _restarted_gmres(restart: int, stop_early: bool, problem: _Problem) -> Array:
    if not problem.b.size:
        return problem.start
    # A cycle sees only the preconditioned residual, so the tolerance is rescaled for that.
    tolerance, size = problem.tolerance, _norm(problem.b)
    if problem.precondition is not None:
        tolerance *= jnp.where(size > 0, _norm(problem.precondition(problem.b)) / size, 1)
    target = tolerance if stop_early else 0.0

    def cycle(state: State) -> State:
        x, residual, count = state
        change = _gmres_cycle(problem, residual, min(restart, problem.b.size), target)
        return x + change, problem.preconditioned(problem.b - problem.apply(x + change)), count + 1

    def unfinished(state: State) -> Array:
        return (_norm(state[1]) > tolerance) & (state[2] < problem.limit)

    start = problem.start, problem.preconditioned(problem.residual), 0
    return while_loop(unfinished, cycle, start)[0]


def _gmres_cycle(problem: _Problem, residual: Array, size: int, target: ArrayLike) -> Array:
    """The change of `x` that leaves the least residual in a Krylov space of at most `size`.

    Arnoldi's process gives an orthonormal `basis` and a Hessenberg matrix. Givens rotations, whose
    product is `rotation`, turn that into the triangle whose `columns` are kept.
    """
    norm, dtype = _norm(residual), residual.dtype

    def unfinished(state: State) -> Array:
        count, _, _, rotation = state
        return (count < size) & (norm * jnp.abs(rotation[count, 0]) > target)

    def extend(state: State) -> State:
        count, basis, columns, rotation = state
        image = problem.preconditioned(problem.apply(basis[count]))
        vector, overlaps, length = _orthonormalised(image, basis)
        column = rotation @ overlaps
        pivot = jnp.hypot(jnp.abs(column[count]), length)
        cosine = jnp.where(pivot == 0, 1, column[count] / pivot)
        sine = jnp.where(pivot == 0, 0, length / pivot)
        upper, lower = rotation[count], rotation[count + 1]
        rotation = rotation.at[count].set(cosine.conj() * upper + sine * lower)
        rotation = rotation.at[count + 1].set(cosine * lower - sine * upper)
        columns = columns.at[count].set(column.at[count].set(pivot))
        return count + 1, basis.at[count + 1].set(vector), columns, rotation

    basis = jnp.zeros((size + 1, residual.size), dtype).at[0].set(residual / norm)
    start = 0, basis, jnp.zeros((size, size + 1), dtype), jnp.eye(size + 1, dtype=dtype)
    count, basis, columns, rotation = while_loop(unfinished, extend, start)

    def substitute(step: Array, weights: Array) -> Array:
        row = count - 1 - step
        remaining, pivot = norm * rotation[row, 0] - columns[:, row] @ weights, columns[row, row]
        return weights.at[row].set(jnp.where(pivot == 0, 0, remaining / pivot))

    return fori_loop(0, count, substitute, jnp.zeros(size, dtype)) @ basis[:-1]


def _orthonormalised(vector: Array, basis: Array) -> tuple[Array, Array, Array]:
    """The unit part of `vector` outside the rows of `basis`, its overlaps, and that part's length.

    Gram-Schmidt is run twice, which is enough. A part that is only rounding counts as zero.
    """
    noise, overlaps = jnp.finfo(vector.dtype).eps * _norm(vector), jnp.zeros((), vector.dtype)
    for _ in range(2):
        found = basis.conj() @ vector
        vector, overlaps = vector - found @ basis, overlaps + found
    length = _norm(vector)
    real = length > noise
    return jnp.where(real, vector / length, 0), overlaps, jnp.where(real, length, 0)
