"""The protocol of an optimizer, and the ways to combine and apply one."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_leaves, tree_map
from sunsu.engine.core import Array, DTypeLike, PyTree

ArrayTree: TypeAlias = PyTree
Params: TypeAlias = PyTree
Updates: TypeAlias = PyTree
OptState: TypeAlias = PyTree
Step: TypeAlias = tuple[Updates, OptState]
Scalar: TypeAlias = float | Array
Schedule: TypeAlias = Callable[[Scalar], Scalar]
ScalarOrSchedule: TypeAlias = Scalar | Schedule
TransformInitFn: TypeAlias = Callable[[Params], OptState]
TransformUpdateFn: TypeAlias = Callable[..., Step]


class Transformation(Protocol):
    """Anything with the two functions of a `GradientTransformation`, such as `MultiSteps`."""

    @property
    def init(self) -> TransformInitFn: ...
    @property
    def update(self) -> TransformUpdateFn: ...


class GradientTransformation(NamedTuple):
    """`init(params) -> state`, and `update(updates, state, params=None) -> (updates, state)`."""

    init: TransformInitFn
    update: TransformUpdateFn


class GradientTransformationExtraArgs(GradientTransformation):
    """A transformation whose `update` also accepts any keyword arguments."""


class EmptyState(NamedTuple):
    """The state of a transformation that remembers nothing."""


def init_empty_state(params: Params) -> EmptyState:
    """The `init` of a transformation that remembers nothing."""
    return EmptyState()


def map_present(function: Callable[..., Array], tree: PyTree, *others: PyTree) -> PyTree:
    """`tree_map`, except that where `tree` has None, the others may have anything."""
    return tree_map(
        lambda leaf, *rest: None if leaf is None else function(leaf, *rest),
        tree,
        *others,
        is_leaf=lambda node: node is None,
    )


def first_count() -> Array:
    """The value at which every step counter starts."""
    return jnp.zeros((), dtypes.I32)


def safe_increment(count: Scalar) -> Array:
    """`count + 1`, stopping at the largest value of its dtype."""
    count = jnp.asarray(count)
    limits = dtypes.finfo if count.type.kind == "f" else dtypes.iinfo
    largest = jnp.asarray(limits(count.dtype).max, count.dtype)
    return jnp.where(count < largest, count + 1, largest)


def required(params: Params, name: str) -> Params:
    """`params`, which the transformation called `name` cannot do without."""
    if params is None:
        raise ValueError(f"{name} reads the parameters: call update(grads, state, params).")
    return params


def check_epsilons(moments: Updates, *epsilons: Scalar) -> None:
    """Refuse a guard against division by zero that would itself be zero in the moments' dtype."""
    known = [eps for eps in epsilons if isinstance(eps, float) and 0 < eps < 2**-14]
    for dtype in {dtypes.result_type(leaf) for leaf in tree_leaves(moments)} if known else ():
        if dtypes.KINDS[dtype] in "fc" and min(known) < float(dtypes.finfo(dtype).tiny):
            raise ValueError(
                f"An epsilon of {min(known)} underflows in {dtype}, where zero gradients would "
                "then give NaN. Use a larger one, or keep the parameters in float32."
            )


def remembering(
    state_class: type, update: TransformUpdateFn, **storage: DTypeLike | None
) -> GradientTransformation:
    """The transformation whose state starts at zero: a `count`, and trees like the parameters.

    The keywords give the dtypes of fields that are not to have the parameters' own.
    """

    def start(field: str, params: Params) -> PyTree:
        zeros = functools.partial(jnp.zeros_like, dtype=storage.get(field))
        return first_count() if field == "count" else tree_map(zeros, params)

    fields = state_class.__annotations__
    return GradientTransformation(
        lambda params: state_class(*(start(each, params) for each in fields)), update
    )


def stateless(f: Callable[[Updates, Params], Updates]) -> GradientTransformation:
    """The transformation that applies `f(updates, params)`."""

    def update(updates: Updates, state: OptState, params: Params = None) -> Step:
        return f(updates, params), EmptyState()

    return GradientTransformation(init_empty_state, update)


def stateless_with_tree_map(f: Callable[..., Array]) -> GradientTransformation:
    """The transformation that applies `f(update, param)` to each leaf."""

    def apply(updates: Updates, params: Params) -> Updates:
        if params is None:
            return tree_map(lambda update: f(update, None), updates)
        return tree_map(f, updates, params)

    return stateless(apply)


def identity() -> GradientTransformation:
    """Leave the updates as they are."""
    return stateless(lambda updates, params: updates)


def set_to_zero() -> GradientTransformation:
    """Replace the updates by zeros."""
    return stateless(lambda updates, params: tree_map(jnp.zeros_like, updates))


def with_extra_args_support(tx: Transformation) -> GradientTransformationExtraArgs:
    """`tx`, made to ignore keyword arguments if it does not take them already."""
    if isinstance(tx, GradientTransformationExtraArgs):
        return tx

    def update(updates: Updates, state: OptState, params: Params = None, **extra: object) -> Step:
        return tx.update(updates, state, params)

    return GradientTransformationExtraArgs(tx.init, update)


def chain(*args: Transformation) -> GradientTransformationExtraArgs:
    """Apply transformations one after the other. The state is a tuple of theirs."""
    links = [with_extra_args_support(each) for each in args]

    def update(updates: Updates, state: OptState, params: Params = None, **extra: object) -> Step:
        if len(state) != len(links):
            raise ValueError(
                f"A chain of {len(links)} transformations was given {len(state)} states. "
                "Make its state with its own init."
            )
        states = []
        for link, before in zip(links, state):
            updates, after = link.update(updates, before, params, **extra)
            states.append(after)
        return updates, tuple(states)

    return GradientTransformationExtraArgs(
        lambda params: tuple(link.init(params) for link in links), update
    )


def named_chain(*args: tuple[str, Transformation]) -> GradientTransformationExtraArgs:
    """`chain` for (name, transformation) pairs. The state maps each name to its own."""
    names, chained = [name for name, _ in args], chain(*(each for _, each in args))
    if len(set(names)) != len(names):
        raise ValueError(f"The names in a named_chain must differ, but they are {names}.")

    def update(updates: Updates, state: OptState, params: Params = None, **extra: object) -> Step:
        updates, states = chained.update(updates, [state[name] for name in names], params, **extra)
        return updates, OrderedDict(zip(names, states))

    return GradientTransformationExtraArgs(
        lambda params: OrderedDict(zip(names, chained.init(params))), update
    )


def apply_updates(params: Params, updates: Updates) -> Params:
    """`params + updates`, in the parameters' dtypes."""
    return map_present(
        lambda param, update: jnp.asarray(param + update).astype(dtypes.result_type(param)),
        params,
        updates,
    )


def incremental_update(new_tensors: Params, old_tensors: Params, step_size: Scalar) -> Params:
    """Move the old values a fraction `step_size` of the way to the new ones."""
    return map_present(
        lambda new, old: step_size * new + (1.0 - step_size) * old, new_tensors, old_tensors
    )


def periodic_update(
    new_tensors: Params, old_tensors: Params, steps: Scalar, update_period: int
) -> Params:
    """The new values when `steps` is a multiple of the period, otherwise the old ones."""
    due = jnp.mod(steps, update_period) == 0
    return tree_map(lambda new, old: jnp.where(due, new, old), new_tensors, old_tensors)
