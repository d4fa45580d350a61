"""An adaptive solver for ordinary differential equations, with reverse-mode derivatives.

Steps are those of Dormand and Prince's 5(4) pair, with the error estimate and the midpoint
interpolation of Shampine, "Some Practical Runge-Kutta Formulas" (1986). Gradients come from
solving the adjoint equation backwards, as in Chen et al., "Neural Ordinary Differential
Equations" (2018), so no steps are stored.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.base.trees import tree_flatten, tree_map
from sunsu.engine.control.scan import scan
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, ArrayLike, PyTree
from sunsu.engine.custom.closures import closure_convert
from sunsu.engine.custom.custom_vjp import custom_vjp
from sunsu.engine.primitives.varying import varying_alike
from sunsu.engine.transforms.derivatives import vjp
from sunsu.engine.transforms.vmap import vmap
from sunsu.flatten_util import ravel_pytree
from sunsu.numpy.modes import standard_modes

__all__ = ["odeint", "optimal_step_size"]

Slope: TypeAlias = Callable[..., Array]  # `(y, time, *args)`, with `y` flattened to a vector.

_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),  # Also the fifth-order result.
)
_FOURTH_ORDER = (1951 / 21600, 0, 22642 / 50085, 451 / 720, -12231 / 42400, 649 / 6300, 1 / 60)
_ERROR = [high - low for high, low in zip((*_STAGES[-1], 0), _FOURTH_ORDER)]
_MIDPOINT = (
    6025192743 / 30085553152, 0, 51252292925 / 65400821598, -2691868925 / 45128329728,
    187940372067 / 1594534317056, -1776094331 / 19743644256, 11237099 / 235043384,
)  # fmt: skip


class _Limits(NamedTuple):
    rtol: float
    atol: float
    steps: float
    width: float


class _Step(NamedTuple):
    """The latest accepted step, from `start` to `end`, and the quartic that interpolates it."""

    start: Array
    end: Array
    y: Array
    slope: Array
    quartic: tuple[Array, ...]


@standard_modes(callbacks=("func",))
def odeint(
    func: Callable[..., PyTree],
    y0: PyTree,
    t: ArrayLike | Sequence[float],
    *args: PyTree,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> PyTree:
    """Integrate `dy/dt = func(y, t, *args)` from `y0` at `t[0]`, and return `y` at each of `t`.

    Args:
        y0: a pytree of arrays. The result has its structure, with a leading axis for time.
        t: strictly increasing floating-point times.
        rtol, atol: the local error allowed in a step.
        mxstep: the most steps to try between two of the times. Where they fall short, y is NaN.
        hmax: the widest step.
    """
    t = jnp.asarray(t)
    if t.ndim != 1 or not t.size or not jnp.issubdtype(t.dtype, jnp.floating):
        raise TypeError(f"t must be a vector of floating-point times, but it is {t.type}.")
    flat, unravel = ravel_pytree(y0)
    if not jnp.issubdtype(flat.dtype, jnp.inexact):
        raise TypeError(f"y0 must hold floating-point or complex values, but it is {flat.dtype}.")

    def on_vectors(y: Array, time: Array, *args: PyTree) -> Array:
        return ravel_pytree(func(unravel(y), time, *args))[0]

    closed, captured = closure_convert(on_vectors, flat, t[0], *args)
    # Inside shard_map each device solves its own adjoint, and they are summed only afterwards.
    operands, tree = tree_flatten((flat, t, (*args, *captured)))
    limits = _Limits(rtol, atol, mxstep, hmax)
    return vmap(unravel)(_solution(closed, limits, *tree.unflatten(varying_alike(operands))))


def optimal_step_size(
    last_step: ArrayLike,
    mean_error_ratio: ArrayLike,
    safety: float = 0.9,
    ifactor: float = 10.0,
    dfactor: float = 0.2,
    order: float = 5.0,
) -> Array:
    """The next width, from the last error over its tolerance. Only a rejected step shrinks it."""
    ratio = jnp.asarray(mean_error_ratio)
    least = jnp.where(ratio < 1, 1.0, dfactor)
    return jnp.clip(safety * ratio ** (-1 / order), least, ifactor) * last_step


def _weighted(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    first, *rest = (weight * slope for weight, slope in zip(weights, slopes) if weight)
    return sum(rest, first)


def _first_width(f: Slope, limits: _Limits, time: Array, y: Array, slope: Array) -> Array:
    """The guess in Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I"."""
    scale = limits.atol + limits.rtol * jnp.abs(y)
    size, speed = jnp.linalg.norm(y / scale), jnp.linalg.norm(slope / scale)
    trial = jnp.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed)
    following = f(y + trial * slope, time + trial.astype(time.dtype))
    bend = jnp.linalg.norm((following - slope) / scale) / trial
    change = jnp.maximum(speed, bend)
    width = jnp.where(change <= 1e-15, jnp.maximum(1e-6, trial * 1e-3), (0.01 / change) ** 0.2)
    return jnp.minimum(jnp.minimum(100 * trial, width), limits.width).astype(time.dtype)


def _attempt(
    f: Slope, limits: _Limits, last: _Step, width: Array, least: Array
) -> tuple[_Step, Array]:
    """Try a step. Returns it if it is accurate, or else `last`, and the width to try next.

    A step that meets a NaN is tried again shorter, down to `least`. Then the width becomes 0.
    """
    # The clock rounds, and `y` must advance by as much as it does.
    end = last.end + width
    h, slopes = jnp.where(end > last.end, end - last.end, width).astype(last.y.dtype), [last.slope]
    for node, weights in zip(_NODES, _STAGES):
        y = last.y + h * _weighted(weights, slopes)
        slopes.append(f(y, last.end + node * width))
    allowed = limits.atol + limits.rtol * jnp.maximum(jnp.abs(last.y), jnp.abs(y))
    ratio = jnp.linalg.norm(h * _weighted(_ERROR, slopes) / allowed) / y.size**0.5

    # The quartic in the fraction of the step that has both ends, their slopes and the midpoint.
    whole, half = y - last.y, h / 2 * _weighted(_MIDPOINT, slopes)
    first, final = h * slopes[0], h * slopes[-1]
    quartic = (
        2 * (final - first) - 8 * whole + 16 * half,
        5 * first - 3 * final + 14 * whole - 32 * half,
        final - 4 * first - 5 * whole + 16 * half,
        first,
        last.y,
    )
    step = _Step(last.end, end, y, slopes[-1], quartic)
    factor = optimal_step_size(1, ratio)
    factor = jnp.where(jnp.isnan(ratio), jnp.where(width > least, 0.2, 0.0), factor)
    width = jnp.minimum(width * factor.astype(width.dtype), limits.width)
    return tree_map(lambda new, old: jnp.where(ratio <= 1, new, old), step, last), width


@standard_modes()
def _integrate(func: Slope, limits: _Limits, y0: Array, times: Array, args: PyTree) -> Array:
    def f(y: Array, time: Array) -> Array:
        return func(y, time, *args).astype(y.dtype)

    def least(step: _Step) -> Array:
        return math.sqrt(jnp.finfo(times.dtype).eps) * (step.end - times[0])

    def advance(state: tuple[_Step, Array], target: Array) -> tuple[tuple[_Step, Array], Array]:
        def unfinished(state: tuple[Array, _Step, Array]) -> Array:
            count, step, width = state
            return (step.end < target) & (count < limits.steps) & (width > 0)

        def retry(state: tuple[Array, _Step, Array]) -> tuple[Array, _Step, Array]:
            return state[0] + 1, *_attempt(f, limits, *state[1:], least(state[1]))

        _, step, width = while_loop(unfinished, retry, (0, *state))
        elapsed = target - step.start
        fraction = jnp.where(elapsed == 0, 0, elapsed / (step.end - step.start))
        # A solver that gave up, or ran out of steps, may extrapolate only a little.
        stranded = target - step.end > jnp.where(width > 0, step.end - step.start, least(step))
        fraction = jnp.where(stranded, jnp.nan, fraction).astype(y0.dtype)
        return (step, width), functools.reduce(lambda y, term: y * fraction + term, step.quartic)

    slope = f(y0, times[0])
    step = _Step(times[0], times[0], y0, slope, (y0,) * 5)
    _, ys = scan(advance, (step, _first_width(f, limits, times[0], y0, slope)), times[1:])
    return jnp.concatenate([y0[None], ys])


def _forward(func: Slope, limits: _Limits, y0: Array, times: Array, args: PyTree) -> PyTree:
    ys = _solution(func, limits, y0, times, args)  # Which can be differentiated again.
    return ys, (ys, times, args)


@standard_modes()
def _backward(func: Slope, limits: _Limits, saved: PyTree, cotangents: Array) -> PyTree:
    ys, times, args = saved
    leaves, tree = tree_flatten(args)
    moves = [jnp.issubdtype(leaf.dtype, jnp.inexact) for leaf in leaves]

    def inexact_only(args: PyTree) -> list[Array | None]:
        """Integers and keys among the arguments have no adjoint to integrate."""
        return [each if flag else None for each, flag in zip(tree.flatten_up_to(args), moves)]

    def in_reversed_time(state: PyTree, negated: Array, args: PyTree) -> PyTree:
        y, y_bar, *_ = state
        slope, pull_back = vjp(lambda y, time, args: func(y, time, *args), y, -negated, args)
        y_rate, time_rate, args_rate = pull_back(y_bar)
        return -slope, y_rate, time_rate, inexact_only(args_rate)

    def interval(bars: PyTree, inputs: tuple[Array, ...]) -> tuple[PyTree, Array]:
        y_bar, start_bar, args_bar = bars
        y, earlier, later, cotangent, earlier_cotangent = inputs
        time_bar = jnp.sum(func(y, later, *args) * cotangent).real.astype(times.dtype)
        state = y, y_bar, start_bar - time_bar, args_bar
        path = odeint(
            in_reversed_time, state, -jnp.stack([later, earlier]), args,
            rtol=limits.rtol, atol=limits.atol, mxstep=limits.steps, hmax=limits.width,
        )  # fmt: skip
        _, y_bar, start_bar, args_bar = tree_map(lambda each: each[1], path)
        return (y_bar + earlier_cotangent, start_bar, args_bar), time_bar

    bars = cotangents[-1], jnp.zeros((), times.dtype), tree_map(jnp.zeros_like, inexact_only(args))
    inputs = ys[1:], times[:-1], times[1:], cotangents[1:], cotangents[:-1]
    (y_bar, start_bar, args_bar), time_bars = scan(interval, bars, inputs, reverse=True)
    return y_bar, jnp.concatenate([start_bar[None], time_bars]), tree.unflatten(args_bar)


_solution: custom_vjp[Array] = custom_vjp(_integrate, nondiff_argnums=(0, 1))
_solution.defvjp(_forward, _backward)
