"""Schedules: functions from a step count to a learning rate or another setting."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import sunsu.numpy as jnp
from sunsu.numpy.modes import standard_modes
from sunsu.optim.base import Scalar, Schedule
from sunsu.optim.hyperparameters import inject_hyperparams

__all__ = [
    "Schedule", "constant_schedule", "cosine_decay_schedule", "cosine_onecycle_schedule",
    "exponential_decay", "inject_hyperparams", "join_schedules", "linear_onecycle_schedule",
    "linear_schedule", "piecewise_constant_schedule", "piecewise_interpolate_schedule",
    "polynomial_schedule", "sgdr_schedule", "warmup_constant_schedule",
    "warmup_cosine_decay_schedule", "warmup_exponential_decay_schedule",
]  # fmt: skip


def constant_schedule(value: Scalar) -> Schedule:
    """Always `value`."""
    return lambda count: value


def polynomial_schedule(
    init_value: Scalar,
    end_value: Scalar,
    power: Scalar,
    transition_steps: int,
    transition_begin: int = 0,
) -> Schedule:
    """Move from one value to the other, as the fraction of steps left to the given power."""
    if transition_steps <= 0:
        return constant_schedule(init_value)

    @standard_modes()
    def schedule(count: Scalar) -> Scalar:
        taken = jnp.clip(count - max(transition_begin, 0), 0, transition_steps)
        return (init_value - end_value) * (1 - taken / transition_steps) ** power + end_value

    return schedule


def linear_schedule(
    init_value: Scalar, end_value: Scalar, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """Move from one value to the other at a steady rate."""
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def exponential_decay(
    init_value: Scalar,
    transition_steps: int,
    decay_rate: Scalar,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Scalar | None = None,
) -> Schedule:
    """Multiply by `decay_rate` over every `transition_steps`, until `end_value` is reached."""
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    @standard_modes()
    def schedule(count: Scalar) -> Scalar:
        taken = count - max(transition_begin, 0)
        periods = jnp.floor(taken / transition_steps) if staircase else taken / transition_steps
        value = jnp.where(taken <= 0, init_value, init_value * jnp.power(decay_rate, periods))
        bound = jnp.maximum if decay_rate < 1 else jnp.minimum
        return value if end_value is None else bound(value, end_value)

    return schedule


def _check_steps(name: str, steps: int) -> None:
    if not steps > 0:
        raise ValueError(f"{name} needs a positive number of steps, not {steps}.")


def cosine_decay_schedule(
    init_value: Scalar, decay_steps: int, alpha: Scalar = 0.0, exponent: Scalar = 1.0
) -> Schedule:
    """Fall along half a cosine to `alpha * init_value` (Loshchilov and Hutter, 2017)."""
    _check_steps("A cosine decay", decay_steps)

    @standard_modes()
    def schedule(count: Scalar) -> Scalar:
        angle = math.pi * jnp.minimum(count, float(decay_steps)) / float(decay_steps)
        return init_value * ((1 - alpha) * (0.5 * (1 + jnp.cos(angle))) ** exponent + alpha)

    return schedule


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Switch to the next schedule at each boundary. Each one counts from its own start."""

    def schedule(count: Scalar) -> Scalar:
        value = schedules[0](count)
        for boundary, later in zip(boundaries, schedules[1:]):
            value = jnp.where(count < boundary, value, later(count - boundary))
        return value

    return schedule


def _sorted_scales(boundaries_and_scales: dict[int, float] | None) -> list[tuple[int, float]]:
    pairs = sorted((boundaries_and_scales or {}).items())
    if any(scale < 0 for _, scale in pairs):
        raise ValueError(f"A schedule's scales cannot be negative: {boundaries_and_scales}.")
    return pairs


def piecewise_constant_schedule(
    init_value: Scalar, boundaries_and_scales: dict[int, float] | None = None
) -> Schedule:
    """Multiply the value by each scale from its boundary onwards."""
    pairs = _sorted_scales(boundaries_and_scales)

    def schedule(count: Scalar) -> Scalar:
        value = init_value
        for boundary, scale in pairs:
            value = jnp.where(count < boundary, value, scale * value)
        return value

    return schedule


def piecewise_interpolate_schedule(
    interpolate_type: str, init_value: Scalar, boundaries_and_scales: dict[int, float] | None = None
) -> Schedule:
    """Like `piecewise_constant_schedule`, but reach each value by a "linear" or "cosine" ramp."""
    if interpolate_type not in ("linear", "cosine"):
        raise ValueError(f"Interpolation is 'linear' or 'cosine', not {interpolate_type!r}.")
    pairs = _sorted_scales(boundaries_and_scales)
    steps = [0, *(boundary for boundary, _ in pairs)]
    values = list(itertools.accumulate((s for _, s in pairs), operator.mul, initial=init_value))
    ramps = list(zip(itertools.pairwise(steps), itertools.pairwise(values)))

    @standard_modes()
    def schedule(count: Scalar) -> Scalar:
        value = jnp.asarray(values[-1], float)
        for (start, stop), (before, after) in reversed(ramps):
            done = (count - start) / max(stop - start, 1)
            done = done if interpolate_type == "linear" else (1 - jnp.cos(math.pi * done)) / 2
            value = jnp.where(count < stop, before + (after - before) * done, value)
        return jnp.where(count < 0, 0, value)

    return schedule


def linear_onecycle_schedule(
    transition_steps: int,
    peak_value: Scalar,
    pct_start: float = 0.3,
    pct_final: float = 0.85,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Rise to a peak, return, then fall much further (Smith and Topin, 2019)."""
    _check_steps("A one-cycle schedule", transition_steps)
    scales = {
        int(pct_start * transition_steps): div_factor,
        int(pct_final * transition_steps): 1 / div_factor,
        transition_steps: 1 / final_div_factor,
    }
    return piecewise_interpolate_schedule("linear", peak_value / div_factor, scales)


def cosine_onecycle_schedule(
    transition_steps: int,
    peak_value: Scalar,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Rise to a peak and fall far below the start, both along cosines."""
    _check_steps("A one-cycle schedule", transition_steps)
    scales = {
        int(pct_start * transition_steps): div_factor,
        int(transition_steps): 1 / (div_factor * final_div_factor),
    }
    return piecewise_interpolate_schedule("cosine", peak_value / div_factor, scales)


def warmup_constant_schedule(init_value: Scalar, peak_value: Scalar, warmup_steps: int) -> Schedule:
    """Rise linearly to a peak, and stay there."""
    return linear_schedule(init_value, peak_value, warmup_steps)


def warmup_cosine_decay_schedule(
    init_value: Scalar,
    peak_value: Scalar,
    warmup_steps: int,
    decay_steps: int,
    end_value: Scalar = 0.0,
    exponent: Scalar = 1.0,
) -> Schedule:
    """Rise linearly, then fall along a cosine. `decay_steps` includes the warm-up."""
    alpha = 0.0 if peak_value == 0 else end_value / peak_value
    decay = cosine_decay_schedule(peak_value, decay_steps - warmup_steps, alpha, exponent)
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    return join_schedules([warmup, decay], [warmup_steps])


def warmup_exponential_decay_schedule(
    init_value: Scalar,
    peak_value: Scalar,
    warmup_steps: int,
    transition_steps: int,
    decay_rate: Scalar,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Scalar | None = None,
) -> Schedule:
    """Rise linearly, then follow `exponential_decay`."""
    decay = exponential_decay(
        peak_value, transition_steps, decay_rate, transition_begin, staircase, end_value
    )
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    return join_schedules([warmup, decay], [warmup_steps])


def sgdr_schedule(cosine_kwargs: Iterable[dict[str, Any]]) -> Schedule:
    """Warm restarts: one `warmup_cosine_decay_schedule` after another."""
    cycles = list(cosine_kwargs)
    ends = list(itertools.accumulate(cycle["decay_steps"] for cycle in cycles))
    return join_schedules([warmup_cosine_decay_schedule(**cycle) for cycle in cycles], ends[:-1])
