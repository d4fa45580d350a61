"""`inject_hyperparams`: keep an optimizer's settings in its state, to be read and changed."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_leaves
from sunsu.engine.core import Array, ArrayLike, DType, DTypeLike
from sunsu.numpy.modes import standard_modes
from sunsu.optim import base
from sunsu.optim.base import GradientTransformationExtraArgs, OptState, Params, Step, Updates


class InjectStatefulHyperparamsState(NamedTuple):
    count: Array  # type: ignore[assignment]
    hyperparams: dict[str, Array]
    hyperparams_states: dict[str, OptState]
    inner_state: OptState


class WrappedScheduleState(NamedTuple):
    count: Array  # type: ignore[assignment]


class WrappedSchedule:
    """A schedule in the stateful form: `init()`, `update(state)`, and a call on the state."""

    def __init__(self, schedule_fn: base.Schedule) -> None:
        self.schedule_fn = schedule_fn

    def init(self) -> WrappedScheduleState:
        return WrappedScheduleState(base.first_count())

    def update(self, state: WrappedScheduleState, **extra_args: object) -> WrappedScheduleState:
        return WrappedScheduleState(base.safe_increment(state.count))

    def __call__(self, state: WrappedScheduleState, **extra_args: object) -> base.Scalar:
        return self.schedule_fn(state.count)


@standard_modes()
def _widest_float(params: Params) -> DType:
    inexact = [
        each for each in map(dtypes.result_type, tree_leaves(params)) if dtypes.KINDS[each] in "fc"
    ]
    return dtypes.result_type(*inexact, float)


def _as_setting(value: ArrayLike, floats: DTypeLike) -> Array:
    """`value` as an array. A float takes the dtype `floats`, unless it is a typed array already."""
    array = jnp.asarray(value)
    is_typed = isinstance(value, Array) and not value.weak_type
    return array.astype(floats) if array.type.kind == "f" and not is_typed else array


def _injected(
    build: Callable[..., base.Transformation],
    numbers: Mapping[str, ArrayLike],
    schedules: dict[str, Any],
    dtype: DTypeLike | None,
) -> GradientTransformationExtraArgs:
    def current(
        values: Mapping[str, ArrayLike], states: OptState, params: Params, **extra: object
    ) -> dict[str, Array]:
        scheduled = {name: each(states[name], **extra) for name, each in schedules.items()}
        floats = _widest_float(params) if dtype is None else dtype
        return {name: _as_setting(value, floats) for name, value in {**values, **scheduled}.items()}

    def init(params: Params) -> InjectStatefulHyperparamsState:
        states = {name: schedule.init() for name, schedule in schedules.items()}
        values = current(numbers, states, params)
        inner_state = build(**values).init(params)
        return InjectStatefulHyperparamsState(base.first_count(), values, states, inner_state)

    def update(updates: Updates, state: OptState, params: Params = None, **extra: object) -> Step:
        before = state.hyperparams_states
        values = current(state.hyperparams, before, params, **extra)
        states = {name: each.update(before[name], **extra) for name, each in schedules.items()}
        inner = base.with_extra_args_support(build(**values))
        updates, inner_state = inner.update(updates, state.inner_state, params, **extra)
        count = base.safe_increment(state.count)
        return updates, InjectStatefulHyperparamsState(count, values, states, inner_state)

    return GradientTransformationExtraArgs(init, update)


def inject_hyperparams(
    inner_factory: Callable[..., base.Transformation],
    static_args: str | Iterable[str] = (),
    hyperparam_dtype: DTypeLike | None = None,
) -> Callable[..., GradientTransformationExtraArgs]:
    """`inner_factory`, with its numeric arguments in `state.hyperparams`.

    Any of them may then be a schedule. Booleans, and arguments in `static_args`, stay as given.
    """
    static = {static_args} if isinstance(static_args, str) else set(static_args)
    signature = inspect.signature(inner_factory)
    if unknown := static - signature.parameters.keys():
        raise ValueError(f"static_args names {unknown}, but the arguments are {signature}.")

    @functools.wraps(inner_factory)
    def factory(*args: object, **keywords: object) -> GradientTransformationExtraArgs:
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        fixed, numbers, schedules = {}, {}, {}
        for name, value in bound.arguments.items():
            if name in static or isinstance(value, bool | type):
                fixed[name] = value
            elif callable(value):
                schedules[name] = value if hasattr(value, "init") else WrappedSchedule(value)
            elif isinstance(value, int | float | Array | np.ndarray):
                numbers[name] = value
            else:
                fixed[name] = value
        build = functools.partial(inner_factory, **fixed)
        return _injected(build, numbers, schedules, hyperparam_dtype)

    return factory
