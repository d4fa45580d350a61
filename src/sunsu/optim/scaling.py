"""The transformations that optimizers are made of: moving averages and rescalings."""

from collections.abc import Callable
from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu.engine.base.trees import tree_map
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike, PyTree
from sunsu.engine.primitives.transcendental import rsqrt
from sunsu.optim import base, tree
from sunsu.optim.base import GradientTransformation, OptState, Params, Scalar, Step, Updates
from sunsu.optim.wrappers import masked


class TraceState(NamedTuple):
    trace: Params


class EmaState(NamedTuple):
    count: Array  # type: ignore[assignment]
    ema: Params


class ScaleByAdamState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Updates
    nu: Updates


class ScaleByLionState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Updates


class ScaleByRssState(NamedTuple):
    sum_of_squares: Updates


class ScaleByRmsState(NamedTuple):
    nu: Updates


class ScaleByRmsWithCountState(NamedTuple):
    count: Array  # type: ignore[assignment]
    nu: Updates


class ScaleByRStdDevState(NamedTuple):
    mu: Updates
    nu: Updates


class ScaleByRStdDevWithCountState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Updates
    nu: Updates


class ScaleByScheduleState(NamedTuple):
    count: Array  # type: ignore[assignment]


class WeightDecaySchedule(NamedTuple):
    count: Array  # type: ignore[assignment]


def trace(
    decay: Scalar, nesterov: bool = False, accumulator_dtype: DTypeLike | None = None
) -> GradientTransformation:
    """Momentum: a decaying sum of the updates, with no (1 - decay) on the newest."""

    def update(updates: Updates, state: TraceState, params: Params = None) -> Step:
        total = tree.add_scale(updates, decay, state.trace)
        updates = tree.add_scale(updates, decay, total) if nesterov else total
        return updates, TraceState(tree.cast(total, accumulator_dtype))

    return base.remembering(TraceState, update, trace=accumulator_dtype)


def ema(
    decay: Scalar, debias: bool = True, accumulator_dtype: DTypeLike | None = None
) -> GradientTransformation:
    """The exponential moving average of the updates."""

    def update(updates: Updates, state: EmaState, params: Params = None) -> Step:
        average = tree.update_moment(updates, state.ema, decay, 1)
        count = base.safe_increment(state.count)
        updates = tree.bias_correction(average, decay, count) if debias else average
        return updates, EmaState(count, tree.cast(average, accumulator_dtype))

    return base.remembering(EmaState, update, ema=accumulator_dtype)


def debiased_mean(
    updates: Updates, mu: Updates, b1: Scalar, count: Array, nesterov: bool
) -> Updates:
    """The moving average `mu` without its pull towards zero. With `nesterov`, one step ahead."""
    if not nesterov:
        return tree.bias_correction(mu, b1, count)
    ahead = tree.bias_correction(mu, b1, base.safe_increment(count))
    return tree.update_moment(tree.bias_correction(updates, b1, count), ahead, b1, 1)


def scale_by_adam(
    b1: Scalar = 0.9,
    b2: Scalar = 0.999,
    eps: Scalar = 1e-8,
    eps_root: Scalar = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """The mean update over its root mean square (Kingma and Ba, 2015; Nesterov: Dozat, 2016)."""

    def update(updates: Updates, state: ScaleByAdamState, params: Params = None) -> Step:
        base.check_epsilons(state.nu, eps, eps_root)
        mu = tree.update_moment(updates, state.mu, b1, 1)
        nu = tree.update_moment_per_elem_norm(updates, state.nu, b2, 2)
        count = base.safe_increment(state.count)
        updates = base.map_present(
            lambda first, second: first / (jnp.sqrt(second + eps_root) + eps),
            debiased_mean(updates, mu, b1, count, nesterov),
            tree.bias_correction(nu, b2, count),
        )
        return updates, ScaleByAdamState(
            count, tree.cast(mu, mu_dtype), tree.cast_like(nu, state.nu)
        )

    return base.remembering(ScaleByAdamState, update, mu=mu_dtype)


def scale_by_lion(
    b1: Scalar = 0.9,
    b2: Scalar = 0.99,
    mu_dtype: DTypeLike | None = None,
    *,
    mode: str = "hard",
    smooth_beta: Scalar = 1.0,
) -> GradientTransformation:
    """The sign of a blend of the update and its moving average (Chen and others, 2023).

    In place of the sign, mode "smooth" takes `tanh(smooth_beta * x)` and "refined" clips to 1.
    """
    squashes = {
        "hard": jnp.sign,
        "smooth": lambda x: jnp.tanh(smooth_beta * x),
        "refined": lambda x: jnp.where(abs(x) < 1, x, jnp.sign(x)),
    }
    if mode not in squashes:
        raise ValueError(f"The mode of scale_by_lion is one of {list(squashes)}, not {mode!r}.")

    def update(updates: Updates, state: ScaleByLionState, params: Params = None) -> Step:
        signs = tree_map(squashes[mode], tree.update_moment(updates, state.mu, b1, 1))
        mu = tree.cast(tree.update_moment(updates, state.mu, b2, 1), mu_dtype)
        return signs, ScaleByLionState(base.safe_increment(state.count), mu)

    return base.remembering(ScaleByLionState, update, mu=mu_dtype)


def scale_by_rss(
    initial_accumulator_value: Scalar = 0.1, eps: Scalar = 1e-7
) -> GradientTransformation:
    """Divide by the root of the sum of all squared updates so far (Duchi and others, 2011)."""

    def update(updates: Updates, state: ScaleByRssState, params: Params = None) -> Step:
        base.check_epsilons(state.sum_of_squares, eps)
        sums = tree.add(tree_map(tree.squared_magnitude, updates), state.sum_of_squares)
        factors = tree_map(lambda total: jnp.where(total > 0, rsqrt(total + eps), 0.0), sums)
        return tree.mul(factors, updates), ScaleByRssState(sums)

    return GradientTransformation(
        lambda params: ScaleByRssState(tree.full_like(params, initial_accumulator_value)), update
    )


def _scale_by_spread(
    state_class: type, decay: Scalar, eps: Scalar, initial_scale: Scalar, eps_in_sqrt: bool
) -> GradientTransformation:
    """Divide by a moving root mean square: centred if the state has `mu`, debiased if `count`."""
    centred, debiased = "mu" in state_class.__annotations__, "count" in state_class.__annotations__

    def init(params: Params) -> OptState:
        fields = {"count": base.first_count()} if debiased else {}
        fields |= {"mu": tree.zeros_like(params)} if centred else {}
        return state_class(**fields, nu=tree.full_like(params, initial_scale))

    def divide(update: Array, square: Array, mean: Array | None = None) -> Array:
        square = square if mean is None else square - tree.squared_magnitude(mean)
        return (rsqrt(square + eps) if eps_in_sqrt else 1 / (jnp.sqrt(square) + eps)) * update

    def update(updates: Updates, state: OptState, params: Params = None) -> Step:
        base.check_epsilons(state.nu, eps)
        state = state._replace(nu=tree.update_moment_per_elem_norm(updates, state.nu, decay, 2))
        if centred:
            state = state._replace(mu=tree.update_moment(updates, state.mu, decay, 1))
        moments = [state.nu, state.mu] if centred else [state.nu]
        if debiased:
            state = state._replace(count=base.safe_increment(state.count))
            moments = tree.bias_correction(moments, decay, state.count)
        return tree_map(divide, updates, *moments), state

    return GradientTransformation(init, update)


def scale_by_rms(
    decay: Scalar = 0.9,
    eps: Scalar = 1e-8,
    initial_scale: Scalar = 0.0,
    eps_in_sqrt: bool = True,
    bias_correction: bool = False,
) -> GradientTransformation:
    """Divide by the moving root mean square of the updates."""
    state_class = ScaleByRmsWithCountState if bias_correction else ScaleByRmsState
    return _scale_by_spread(state_class, decay, eps, initial_scale, eps_in_sqrt)


def scale_by_stddev(
    decay: Scalar = 0.9,
    eps: Scalar = 1e-8,
    initial_scale: Scalar = 0.0,
    eps_in_sqrt: bool = True,
    bias_correction: bool = False,
) -> GradientTransformation:
    """Divide by the moving standard deviation of the updates."""
    state_class = ScaleByRStdDevWithCountState if bias_correction else ScaleByRStdDevState
    return _scale_by_spread(state_class, decay, eps, initial_scale, eps_in_sqrt)


def safe_norm(
    x: ArrayLike,
    min_norm: Scalar,
    ord: float | str | None = None,
    axis: Axis = None,
    keepdims: bool = False,
) -> Array:
    """max(norm(x), min_norm), with a derivative that is finite at x = 0."""
    small = jnp.linalg.norm(x, ord, axis, keepdims=True) <= min_norm
    norm = jnp.linalg.norm(jnp.where(small, jnp.ones_like(x), x), ord, axis, keepdims)
    return jnp.where(small.reshape(norm.shape), min_norm, norm)


def scale_by_trust_ratio(
    min_norm: Scalar = 0.0, trust_coefficient: Scalar = 1.0, eps: Scalar = 0.0
) -> GradientTransformation:
    """Scale each leaf's update to the norm of its parameter (You and others, 2020)."""

    def rescale(update: Array, param: Array) -> Array:
        param_norm, update_norm = safe_norm(param, min_norm), safe_norm(update, min_norm)
        ratio = trust_coefficient * param_norm / (update_norm + eps)
        return update * jnp.where((param_norm == 0) | (update_norm == 0), 1, ratio)

    return base.stateless(
        lambda updates, params: tree_map(rescale, updates, base.required(params, "The trust ratio"))
    )


def scale(step_size: Scalar) -> GradientTransformation:
    """Multiply the updates by a constant."""
    return base.stateless(lambda updates, params: tree.scale(step_size, updates))


def _scheduled(
    state_class: type, schedule: base.Schedule, apply: Callable[[Scalar, Updates, Params], Updates]
) -> GradientTransformation:
    def update(updates: Updates, state: OptState, params: Params = None) -> Step:
        updates = apply(schedule(state.count), updates, params)
        return updates, state_class(base.safe_increment(state.count))

    return base.remembering(state_class, update)


def scale_by_schedule(step_size_fn: base.Schedule) -> GradientTransformation:
    """Multiply the updates by a function of the step count."""

    def apply(step_size: Scalar, updates: Updates, params: Params) -> Updates:
        return tree_map(lambda update: jnp.asarray(step_size, update.dtype) * update, updates)

    return _scheduled(ScaleByScheduleState, step_size_fn, apply)


def scale_by_learning_rate(
    learning_rate: base.ScalarOrSchedule | None = None, *, flip_sign: bool = True
) -> GradientTransformation:
    """Multiply by a rate or a schedule, and by -1 so that the updates descend."""
    sign = -1 if flip_sign else 1
    if callable(learning_rate):
        return scale_by_schedule(lambda count: sign * learning_rate(count))
    return base.identity() if learning_rate is None else scale(sign * learning_rate)


def add_decayed_weights(
    weight_decay: base.ScalarOrSchedule = 0.0, mask: PyTree = None
) -> GradientTransformation:
    """Add `weight_decay * params` to the updates, for the leaves that `mask` selects."""

    def apply(rate: Scalar, updates: Updates, params: Params) -> Updates:
        params = base.required(params, "Weight decay")
        # Adding zero times a parameter could still change the dtype, or bring in a NaN.
        is_off = isinstance(weight_decay, int | float) and weight_decay == 0
        return updates if is_off else tree.add_scale(updates, rate, params)

    if callable(weight_decay):
        decay = _scheduled(WeightDecaySchedule, weight_decay, apply)
    else:
        decay = base.stateless(lambda updates, params: apply(weight_decay, updates, params))
    return decay if mask is None else masked(decay, mask)
