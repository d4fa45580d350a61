"""Optimizers as three functions: `init(params)`, `update(step, grads, state)` and `get(state)`.

Each is written for one array, and `optimizer` extends it to pytrees. New code is better served by
`sunsu.optim`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sunsu import numpy as jnp
from sunsu.engine.base.trees import (
    PyTreeDef,
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_structure,
)
from sunsu.engine.core import Array, PyTree

Params: TypeAlias = PyTree
State: TypeAlias = PyTree
Updates: TypeAlias = PyTree
Step: TypeAlias = int | Array
Scalar: TypeAlias = float | Array
Schedule: TypeAlias = Callable[[Step], Scalar]
StepSize: TypeAlias = Scalar | Schedule
Triple: TypeAlias = tuple[
    Callable[[Array], State], Callable[[Step, Array, State], State], Callable[[State], Array]
]


class OptimizerState(NamedTuple):
    """For each parameter, the leaves and the structure of its state. Only the leaves are traced."""

    packed_state: Sequence[list[Array]]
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
    def make(*args: object, **kwargs: object) -> Optimizer:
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


def _with_accumulators(step_size: StepSize, count: int, update: Callable[..., State]) -> Triple:
    """The triple for a state that is the parameter, and then `count` arrays that start at zero."""
    rate = make_schedule(step_size)
    return (
        lambda x: (x, *(jnp.zeros_like(x) for _ in range(count))),
        lambda step, gradient, state: update(rate(step), step, gradient, *state),
        lambda state: state[0],
    )


def _average(decay: Scalar, old: Array, new: Array) -> Array:
    return decay * old + (1 - decay) * new


def _over_root(numerator: Array, squares: Array) -> Array:
    return numerator * jnp.where(squares > 0, 1.0 / jnp.sqrt(squares), 0.0)


def _unbiased(average: Array, decay: Scalar, step: Step) -> Array:
    return average / (1 - jnp.asarray(decay, average.dtype) ** (step + 1))


@optimizer
def sgd(step_size: StepSize) -> Triple:
    """Plain gradient descent. Here and below, `step_size` is a number or a schedule."""
    rate = make_schedule(step_size)
    return lambda x: x, lambda step, gradient, x: x - rate(step) * gradient, lambda x: x


@optimizer
def momentum(step_size: StepSize, mass: float) -> Triple:
    """Gradient descent with a velocity, of which each step keeps the fraction `mass`."""

    def update(rate: Scalar, step: Step, gradient: Array, x: Array, velocity: Array) -> State:
        velocity = mass * velocity + gradient
        return x - rate * velocity, velocity

    return _with_accumulators(step_size, 1, update)


@optimizer
def nesterov(step_size: StepSize, mass: float) -> Triple:
    """Momentum that looks one step ahead."""

    def update(rate: Scalar, step: Step, gradient: Array, x: Array, velocity: Array) -> State:
        velocity = mass * velocity + gradient
        return x - rate * (mass * velocity + gradient), velocity

    return _with_accumulators(step_size, 1, update)


@optimizer
def adagrad(step_size: StepSize, momentum: float = 0.9) -> Triple:
    """Divide by the root of the sum of squared gradients, and average the resulting steps."""

    def update(
        rate: Scalar, step: Step, gradient: Array, x: Array, squares: Array, mean: Array
    ) -> State:
        squares = squares + jnp.square(gradient)
        mean = _average(momentum, mean, _over_root(gradient, squares))
        return x - rate * mean, squares, mean

    return _with_accumulators(step_size, 2, update)


@optimizer
def rmsprop(step_size: StepSize, gamma: float = 0.9, eps: float = 1e-8) -> Triple:
    """Divide by the root of a moving average of squared gradients."""

    def update(rate: Scalar, step: Step, gradient: Array, x: Array, squares: Array) -> State:
        squares = _average(gamma, squares, jnp.square(gradient))
        return x - rate * gradient / jnp.sqrt(squares + eps), squares

    return _with_accumulators(step_size, 1, update)


@optimizer
def rmsprop_momentum(
    step_size: StepSize, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
) -> Triple:
    """RMSProp whose steps add to a velocity."""

    def update(
        rate: Scalar, step: Step, gradient: Array, x: Array, squares: Array, velocity: Array
    ) -> State:
        squares = _average(gamma, squares, jnp.square(gradient))
        velocity = momentum * velocity + rate * gradient / jnp.sqrt(squares + eps)
        return x - velocity, squares, velocity

    return _with_accumulators(step_size, 2, update)


@optimizer
def adam(step_size: StepSize, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Triple:
    """Adam, with moments that decay by `b1` and `b2`."""

    def update(
        rate: Scalar, step: Step, gradient: Array, x: Array, mean: Array, squares: Array
    ) -> State:
        mean, squares = _average(b1, mean, gradient), _average(b2, squares, jnp.square(gradient))
        scale = jnp.sqrt(_unbiased(squares, b2, step)) + eps
        return x - rate * _unbiased(mean, b1, step) / scale, mean, squares

    return _with_accumulators(step_size, 2, update)


@optimizer
def adamax(step_size: StepSize, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Triple:
    """Adam with a decaying maximum in place of the second moment."""

    def update(
        rate: Scalar, step: Step, gradient: Array, x: Array, mean: Array, peak: Array
    ) -> State:
        mean, peak = _average(b1, mean, gradient), jnp.maximum(b2 * peak, jnp.abs(gradient))
        return x - rate * _unbiased(mean, b1, step) / (peak + eps), mean, peak

    return _with_accumulators(step_size, 2, update)


@optimizer
def sm3(step_size: StepSize, momentum: float = 0.9) -> Triple:
    """Adagrad that stores one vector per axis: the maxima of the sums of squares along it."""
    rate = make_schedule(step_size)

    def init(x: Array) -> State:
        flat = jnp.atleast_1d(x)
        maxima = [jnp.zeros(size, flat.dtype) for size in flat.shape]
        return x, jnp.zeros_like(flat), maxima

    def update(step: Step, gradient: Array, state: State) -> State:
        x, mean, maxima = state
        others = [tuple(a for a in range(mean.ndim) if a != axis) for axis in range(mean.ndim)]
        bound = functools.reduce(jnp.minimum, map(jnp.expand_dims, maxima, others))
        squares = bound + jnp.square(gradient)
        mean = _average(momentum, mean, _over_root(gradient, squares))
        x = x - rate(step) * mean.reshape(jnp.shape(x))
        return x, mean, [squares.max(axes) for axes in others]

    return init, update, lambda state: state[0]


def constant(step_size: Scalar) -> Schedule:
    """The same size at every step."""
    return lambda step: step_size


def exponential_decay(step_size: Scalar, decay_steps: Scalar, decay_rate: Scalar) -> Schedule:
    """A size that shrinks by the factor `decay_rate` every `decay_steps`."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: Scalar, decay_steps: Scalar, decay_rate: Scalar, staircase: bool = False
) -> Schedule:
    """`step_size / (1 + decay_rate * step / decay_steps)`. `staircase` rounds the ratio down."""

    def schedule(step: Step) -> Scalar:
        periods = step / decay_steps
        return step_size / (1 + decay_rate * (jnp.floor(periods) if staircase else periods))

    return schedule


def polynomial_decay(
    step_size: Scalar, decay_steps: Scalar, final_step_size: Scalar, power: float = 1.0
) -> Schedule:
    """A size that reaches `final_step_size` after `decay_steps`, and stays there."""

    def schedule(step: Step) -> Scalar:
        remaining = 1 - jnp.minimum(step, decay_steps) / decay_steps
        return remaining**power * (step_size - final_step_size) + final_step_size

    return schedule


def piecewise_constant(
    boundaries: Sequence[int] | Array, values: Sequence[float] | Array
) -> Schedule:
    """The first of `values`, and then the next one after each of the `boundaries`."""
    boundaries, values = jnp.array(boundaries), jnp.array(values)
    if boundaries.ndim != 1 or values.shape != (len(boundaries) + 1,):
        raise ValueError(
            "piecewise_constant needs a sequence of boundaries and one more value than those, "
            f"but their shapes are {boundaries.shape} and {values.shape}."
        )
    return lambda step: values[jnp.sum(step > boundaries)]


def make_schedule(scalar_or_schedule: StepSize) -> Schedule:
    """A schedule as it is, or a constant one for a number."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if jnp.ndim(scalar_or_schedule):
        raise TypeError(f"A step size is a number or a function, not {scalar_or_schedule!r:.80}.")
    return constant(scalar_or_schedule)


def l2_norm(tree: PyTree) -> Array:
    """The Euclidean norm of all the leaves together."""
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in tree_leaves(tree)))


def clip_grads(grad_tree: PyTree, max_norm: Scalar) -> PyTree:
    """Scale the gradients down, if need be, so that their norm is at most `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree_map(lambda g: jnp.where(norm < max_norm, g, g * (max_norm / norm)), grad_tree)


class JoinPoint:
    """Holds the state of one parameter, as a leaf of the parameters' tree."""

    def __init__(self, subtree: State) -> None:
        self.subtree = subtree

    def __iter__(self) -> Iterator[State]:
        yield self.subtree


def unpack_optimizer_state(opt_state: OptimizerState) -> PyTree:
    """The state as a tree of `JoinPoint`s shaped like the parameters, which is easy to save."""
    return opt_state.tree_def.unflatten(map(JoinPoint, _unpack(opt_state)))


def pack_optimizer_state(marked_pytree: PyTree) -> OptimizerState:
    """Undo `unpack_optimizer_state`."""
    points, tree = tree_flatten(marked_pytree)
    return _pack(tree, [point.subtree for point in points])
