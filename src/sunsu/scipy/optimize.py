"""Minimisation by BFGS, as in `jax.scipy.optimize`.

Nocedal and Wright, "Numerical Optimization" (2006): algorithm 6.1, with the line search of
algorithms 3.5 and 3.6.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_map
from sunsu.engine.core import Array, ArrayLike, PyTree, type_of
from sunsu.engine.primitives.varying import varying_as_results
from sunsu.engine.transforms.derivatives import value_and_grad
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact

__all__ = ["OptimizeResults", "minimize"]

_DECREASE, _CURVATURE = 1e-4, 0.9  # The constants of the strong Wolfe conditions.
_MOST_ZOOMS = 30
_RUNNING, _SUCCESS, _OUT_OF_ITERATIONS, _ZOOM_FAILED, _NO_BRACKET = -1, 0, 1, 3, 5


class OptimizeResults(NamedTuple):
    """Where `minimize` stopped.

    `status` is 0 on convergence, 1 if the iterations ran out, and 3 or 5 if a line search could
    not narrow, or could not find, an interval that holds an acceptable step.
    """

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Array
    njev: Array
    nit: Array


class _Point(NamedTuple):
    """The objective at one step along the search direction."""

    step: Array
    value: Array
    slope: Array
    gradient: Array


class _Search(NamedTuple):
    """A line search. Once it has `zooms`, an acceptable step lies between `low` and `high`."""

    low: _Point  # The best point so far.
    high: _Point
    spare: _Point  # The point last dropped, which a cubic can still use.
    evaluations: Array
    zooms: Array
    status: Array


def _choose(condition: Array, on_true: PyTree, on_false: PyTree) -> PyTree:
    return tree_map(lambda a, b: jnp.where(condition, a, b), on_true, on_false)


def _interpolated_step(search: _Search) -> Array:
    """The minimum of a cubic, or else a parabola, if it is well inside; or else the middle."""
    low, high, spare = search.low, search.high, search.spare
    width, reach = high.step - low.step, spare.step - low.step
    bend = (high.value - low.value - low.slope * width) / width**2
    spare_bend = (spare.value - low.value - low.slope * reach) / reach**2
    third = (bend - spare_bend) / (width - reach)
    second = bend - third * width
    cubic = -low.slope / (second + jnp.sqrt(second**2 - 3 * third * low.slope)) / width
    parabola = -low.slope / (2 * bend) / width
    share = jnp.where(jnp.abs(parabola - 0.5) < 0.4, parabola, 0.5)
    share = jnp.where((search.zooms > 1) & (jnp.abs(cubic - 0.5) < 0.3), cubic, share)
    return low.step + share * width


def _line_search(
    probe: Callable[[Array], _Point], origin: _Point, first_step: Array, most_doublings: int
) -> _Search:
    narrowest = 1e-10 if origin.value.dtype == dtypes.F64 else 1e-5

    def advance(search: _Search) -> _Search:
        low, high, zooming = search.low, search.high, search.zooms > 0
        growing = jnp.where(search.evaluations == 0, first_step, 2 * low.step)
        trial = probe(jnp.where(zooming, _interpolated_step(search), growing))
        sufficient = trial.value <= origin.value + _DECREASE * trial.step * origin.slope
        better = sufficient & ((trial.value < low.value) | (search.evaluations == 0))
        accepted = better & (jnp.abs(trial.slope) <= -_CURVATURE * origin.slope)
        passed = trial.slope * jnp.where(zooming, high.step - low.step, 1) >= 0
        improved = _choose(passed, (trial, low, high), (trial, high, low))
        low, high, spare = _choose(better, improved, (low, trial, high))
        zooms, evaluations = search.zooms + (zooming | ~better | passed), search.evaluations + 1
        width = jnp.abs(high.step - low.step)
        stuck = (zooms > _MOST_ZOOMS) | ((zooms > 0) & (width <= narrowest * first_step))
        status = jnp.where((zooms == 0) & (evaluations >= most_doublings), _NO_BRACKET, _RUNNING)
        status = jnp.where(accepted, _SUCCESS, jnp.where(stuck, _ZOOM_FAILED, status))
        return _Search(low, high, spare, evaluations, zooms, status)

    start = _Search(origin, origin, origin, *map(jnp.asarray, (0, 0, _RUNNING)))
    return lax.while_loop(lambda search: search.status == _RUNNING, advance, start)


def _updated_inverse(inverse: Array, move: Array, turn: Array) -> Array:
    """The BFGS update of the inverse Hessian, as two terms of rank one."""
    scale, bent = 1 / (move @ turn), inverse @ turn
    across = jnp.outer(move, scale * ((1 + scale * (turn @ bent)) / 2 * move - bent))
    return jnp.where(jnp.isfinite(scale), inverse + across + across.T, inverse)


def _bfgs(
    objective: Callable[[Array], tuple[Array, Array]],
    x: Array,
    maxiter: int | None = None,
    norm: float = jnp.inf,
    gtol: float = 1e-5,
    line_search_maxiter: int = 10,
) -> OptimizeResults:
    limit = 200 * x.size if maxiter is None else maxiter

    def judge(gradient: Array, count: Array | int, searched: Array | int) -> tuple[Array, Array]:
        converged = jnp.linalg.norm(gradient, norm) < gtol
        status = jnp.where(searched == _SUCCESS, _RUNNING, searched)
        status = jnp.where(count >= limit, _OUT_OF_ITERATIONS, status)
        return converged & (searched == _SUCCESS), jnp.where(converged, _SUCCESS, status)

    def iterate(state: tuple[OptimizeResults, Array]) -> tuple[OptimizeResults, Array]:
        now, last_gain = state
        direction = -now.hess_inv @ now.jac

        def probe(step: Array) -> _Point:
            value, gradient = objective(now.x + step * direction)
            return _Point(step, value, gradient @ direction, gradient)

        origin = _Point(jnp.zeros((), x.dtype), now.fun, now.jac @ direction, now.jac)
        guess = jnp.minimum(-2.02 * last_gain / origin.slope, 1)  # Expect the same gain again.
        search = _line_search(probe, origin, jnp.where(guess > 0, guess, 1), line_search_maxiter)
        best, calls = search.low, now.nfev + search.evaluations
        move = best.step * direction
        inverse = _updated_inverse(now.hess_inv, move, best.gradient - now.jac)
        verdict = judge(best.gradient, now.nit + 1, search.status)
        found = best.value, best.gradient, inverse, calls, calls, now.nit + 1
        return OptimizeResults(now.x + move, *verdict, *found), now.fun - best.value

    value, gradient = objective(x)
    identity = jnp.eye(x.size, dtype=x.dtype)
    verdict, one, zero = judge(gradient, 0, _SUCCESS), jnp.asarray(1), jnp.asarray(0)
    start = OptimizeResults(x, *verdict, value, gradient, identity, one, one, zero)
    state = start, (jnp.linalg.norm(gradient) / 2).astype(value.dtype)
    return lax.while_loop(lambda state: state[0].status == _RUNNING, iterate, state)[0]


@standard_modes(callbacks=("fun",))
def minimize(
    fun: Callable[..., ArrayLike],
    x0: ArrayLike,
    args: tuple[PyTree, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimise the scalar `fun(x, *args)` from the vector `x0`, by the method "BFGS".

    The options are `maxiter`, `line_search_maxiter`, and `gtol` (by default `tol`, or 1e-5), below
    which the `norm` of the gradient counts as zero.
    """
    if not isinstance(args, tuple):
        raise TypeError(f"minimize needs args to be a tuple, not {type(args).__name__}.")
    if method.lower() != "bfgs":
        raise ValueError(f"minimize has only the method 'BFGS', not {method!r}.")
    x = inexact("minimize", x0)
    if x.ndim != 1:
        raise ValueError(f"minimize needs a vector x0, not shape {x.shape}. Use ravel_pytree.")
    settings: dict[str, Any] = ({} if tol is None else {"gtol": tol}) | dict(options or {})
    [x] = varying_as_results([x], lambda xs: [type_of(fun(*xs, *args))])
    return _bfgs(value_and_grad(lambda x: fun(x, *args)), x, **settings)
