"""Optimizers as three functions: `init(params)`, `update(step, grads, state)` and `get(state)`.

Each is written for one array, and `optimizer` extends it to pytrees. New code is better served by
`sunsu.optim`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from sunsu import numpy as jnp
from sunsu.engine.base.trees import (
    PyTreeDef,
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_structure,
)

Params: TypeAlias = Any
State: TypeAlias = Any
Updates: TypeAlias = Any
Step: TypeAlias = int
Schedule: TypeAlias = Callable[[Any], Any]
Triple: TypeAlias = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


class OptimizerState(NamedTuple):
    """For each parameter, the leaves and the structure of its state. Only the leaves are traced."""

    packed_state: Any
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]


register_pytree_node(
    OptimizerState,
    lambda state: ((state.packed_state,), (state.tree_def, state.subtree_defs)),
    lambda static, children: OptimizerState(children[0], *static),
)


class Optimizer(NamedTuple):
    """The three functions of an optimizer, over pytrees."""

    init_fn: Callable[[Params], OptimizerState]
    update_fn: Callable[[Step, Updates, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Params]


def _pack(tree: PyTreeDef, states: list[State]) -> OptimizerState:
    packed = tuple(map(tree_leaves, states))
    return OptimizerState(packed, tree, tuple(map(tree_structure, states)))


def _unpack(state: OptimizerState) -> list[State]:
    pairs = zip(state.subtree_defs, state.packed_state, strict=True)
    return [tree.unflatten(leaves) for tree, leaves in pairs]


def optimizer(opt_maker: Callable[..., Triple]) -> Callable[..., Optimizer]:
    """Decorate a maker of `(init, update, get_params)` for one array, to work on pytrees."""

    @functools.wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        init, update, get_params = opt_maker(*args, **kwargs)

        def init_all(params: Params) -> OptimizerState:
            leaves, tree = tree_flatten(params)
            return _pack(tree, list(map(init, leaves)))

        def update_all(step: Step, gradients: Updates, state: OptimizerState) -> OptimizerState:
            leaves, tree = tree_flatten(gradients)
            if tree != state.tree_def:
                raise TypeError(
                    f"The gradients have the structure {tree}, but the optimizer was initialized "
                    f"with parameters of the structure {state.tree_def}."
                )
            updated = _pack(tree, [update(step, *pair) for pair in zip(leaves, _unpack(state))])
            if updated.subtree_defs != state.subtree_defs:
                raise TypeError(
                    f"An optimizer's update must keep the structures {state.subtree_defs} of its "
                    f"states, but it returned {updated.subtree_defs}."
                )
            return updated

        def get_all(state: OptimizerState) -> Params:
            return state.tree_def.unflatten(map(get_params, _unpack(state)))

        return Optimizer(init_all, update_all, get_all)

    return make


def _with_accumulators(count: int, update: Callable[..., State]) -> Triple:
    """The triple for a state that is the parameter, and then `count` arrays that start at zero."""
    return (
        lambda x: (x, *(jnp.zeros_like(x) for _ in range(count))),
        lambda step, gradient, state: update(step, gradient, *state),
        lambda state: state[0],
    )


def _average(decay: Any, old: Any, new: Any) -> Any:
    return decay * old + (1 - decay) * new


def _over_root(numerator: Any, squares: Any) -> Any:
    return numerator * jnp.where(squares > 0, 1.0 / jnp.sqrt(squares), 0.0)


def _unbiased(average: Any, decay: Any, step: Any) -> Any:
    return average / (1 - jnp.asarray(decay, average.dtype) ** (step + 1))


@optimizer
def sgd(step_size: Any) -> Triple:
    """Plain gradient descent. Here and below, `step_size` is a number or a schedule."""
    rate = make_schedule(step_size)
    return lambda x: x, lambda step, gradient, x: x - rate(step) * gradient, lambda x: x


@optimizer
def momentum(step_size: Any, mass: float) -> Triple:
    """Gradient descent with a velocity, of which each step keeps the fraction `mass`."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Any, x: Any, velocity: Any) -> State:
        velocity = mass * velocity + gradient
        return x - rate(step) * velocity, velocity

    return _with_accumulators(1, update)


@optimizer
def nesterov(step_size: Any, mass: float) -> Triple:
    """Momentum that looks one step ahead."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Any, x: Any, velocity: Any) -> State:
        velocity = mass * velocity + gradient
        return x - rate(step) * (mass * velocity + gradient), velocity

    return _with_accumulators(1, update)


@optimizer
def adagrad(step_size: Any, momentum: float = 0.9) -> Triple:
    """Divide by the root of the sum of squared gradients, and average the resulting steps."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Any, x: Any, squares: Any, mean: Any) -> State:
        squares = squares + jnp.square(gradient)
        mean = _average(momentum, mean, _over_root(gradient, squares))
        return x - rate(step) * mean, squares, mean

    return _with_accumulators(2, update)


@optimizer
def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> Triple:
    """Divide by the root of a moving average of squared gradients."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Any, x: Any, squares: Any) -> State:
        squares = _average(gamma, squares, jnp.square(gradient))
        return x - rate(step) * gradient / jnp.sqrt(squares + eps), squares

    return _with_accumulators(1, update)


@optimizer
def rmsprop_momentum(
    step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
) -> Triple:
    """RMSProp whose steps add to a velocity."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Any, x: Any, squares: Any, velocity: Any) -> State:
        squares = _average(gamma, squares, jnp.square(gradient))
        velocity = momentum * velocity + rate(step) * gradient / jnp.sqrt(squares + eps)
        return x - velocity, squares, velocity

    return _with_accumulators(2, update)


@optimizer
def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Triple:
    """Adam, with moments that decay by `b1` and `b2`."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Any, x: Any, mean: Any, squares: Any) -> State:
        mean, squares = _average(b1, mean, gradient), _average(b2, squares, jnp.square(gradient))
        scale = jnp.sqrt(_unbiased(squares, b2, step)) + eps
        return x - rate(step) * _unbiased(mean, b1, step) / scale, mean, squares

    return _with_accumulators(2, update)


@optimizer
def adamax(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Triple:
    """Adam with a decaying maximum in place of the second moment."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Any, x: Any, mean: Any, peak: Any) -> State:
        mean, peak = _average(b1, mean, gradient), jnp.maximum(b2 * peak, jnp.abs(gradient))
        return x - rate(step) * _unbiased(mean, b1, step) / (peak + eps), mean, peak

    return _with_accumulators(2, update)


@optimizer
def sm3(step_size: Any, momentum: float = 0.9) -> Triple:
    """Adagrad that stores one vector per axis: the maxima of the sums of squares along it."""
    rate = make_schedule(step_size)

    def init(x: Any) -> State:
        flat = jnp.atleast_1d(x)
        maxima = [jnp.zeros(size, flat.dtype) for size in flat.shape]
        return x, jnp.zeros_like(flat), maxima

    def update(step: Any, gradient: Any, state: State) -> State:
        x, mean, maxima = state
        others = [tuple(a for a in range(mean.ndim) if a != axis) for axis in range(mean.ndim)]
        bound = functools.reduce(jnp.minimum, map(jnp.expand_dims, maxima, others))
        squares = bound + jnp.square(gradient)
        mean = _average(momentum, mean, _over_root(gradient, squares))
        x = x - rate(step) * mean.reshape(jnp.shape(x))
        return x, mean, [squares.max(axes) for axes in others]

    return init, update, lambda state: state[0]


def constant(step_size: Any) -> Schedule:
    """The same size at every step."""
    return lambda step: step_size


def exponential_decay(step_size: Any, decay_steps: Any, decay_rate: Any) -> Schedule:
    """A size that shrinks by the factor `decay_rate` every `decay_steps`."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False
) -> Schedule:
    """`step_size / (1 + decay_rate * step / decay_steps)`. `staircase` rounds the ratio down."""

    def schedule(step: Any) -> Any:
        periods = step / decay_steps
        return step_size / (1 + decay_rate * (jnp.floor(periods) if staircase else periods))

    return schedule


def polynomial_decay(
    step_size: Any, decay_steps: Any, final_step_size: Any, power: float = 1.0
) -> Schedule:
    """A size that reaches `final_step_size` after `decay_steps`, and stays there."""

    def schedule(step: Any) -> Any:
        remaining = 1 - jnp.minimum(step, decay_steps) / decay_steps
        return remaining**power * (step_size - final_step_size) + final_step_size

    return schedule


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """The first of `values`, and then the next one after each of the `boundaries`."""
    boundaries, values = jnp.array(boundaries), jnp.array(values)
    if boundaries.ndim != 1 or values.shape != (len(boundaries) + 1,):
        raise ValueError(
            "piecewise_constant needs a sequence of boundaries and one more value than those, "
            f"but their shapes are {boundaries.shape} and {values.shape}."
        )
    return lambda step: values[jnp.sum(step > boundaries)]


def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A schedule as it is, or a constant one for a number."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if jnp.ndim(scalar_or_schedule):
        raise TypeError(f"A step size is a number or a function, not {scalar_or_schedule!r:.80}.")
    return constant(scalar_or_schedule)


def l2_norm(tree: Any) -> Any:
    """The Euclidean norm of all the leaves together."""
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in tree_leaves(tree)))


def clip_grads(grad_tree: Any, max_norm: Any) -> Any:
    """Scale the gradients down, if need be, so that their norm is at most `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree_map(lambda g: jnp.where(norm < max_norm, g, g * (max_norm / norm)), grad_tree)


class JoinPoint:
    """Holds the state of one parameter, as a leaf of the parameters' tree."""

    def __init__(self, subtree: State) -> None:
        self.subtree = subtree

    def __iter__(self) -> Any:
        yield self.subtree


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """The state as a tree of `JoinPoint`s shaped like the parameters, which is easy to save."""
    return opt_state.tree_def.unflatten(map(JoinPoint, _unpack(opt_state)))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """Undo `unpack_optimizer_state`."""
    points, tree = tree_flatten(marked_pytree)
    return _pack(tree, [point.subtree for point in points])
