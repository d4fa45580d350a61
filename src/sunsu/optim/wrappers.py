"""Transformations that decide where and when another one runs."""

import functools
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_leaves, tree_map, tree_structure
from sunsu.engine.core import Array, DTypeLike, PyTree
from sunsu.numpy.modes import standard_modes
from sunsu.optim import base, tree
from sunsu.optim.base import GradientTransformationExtraArgs, OptState, Params, Step, Updates


class MaskedNode(NamedTuple):
    """A subtree with no leaves, which stands where a mask has hidden parameters."""


class MaskedState(NamedTuple):
    inner_state: OptState


class PartitionState(NamedTuple):
    inner_states: Mapping[Hashable, OptState]


class ApplyIfFiniteState(NamedTuple):
    notfinite_count: Array
    last_finite: Array
    total_notfinite: Array
    inner_state: OptState


class ApplyEvery(NamedTuple):
    count: Array  # type: ignore[assignment]
    grad_acc: Updates


class MultiStepsState(NamedTuple):
    mini_step: Array
    gradient_step: Array
    inner_opt_state: OptState
    acc_grads: Updates
    skip_state: PyTree = ()


def _resolved(labels: PyTree, params: Params) -> PyTree:
    """A tree of labels, given as itself or as a function. A callable model is not a function."""
    is_function = callable(labels) and all(map(callable, tree_leaves(labels)))
    return labels(params) if is_function or isinstance(labels, functools.partial) else labels


def masked(
    inner: base.Transformation, mask: PyTree, *, mask_compatible_extra_args: bool = False
) -> GradientTransformationExtraArgs:
    """Transform only the subtrees where `mask` is True, and pass the other updates through.

    `mask` is a prefix of the parameters' tree, or a function from the parameters to one.
    """
    inner = base.with_extra_args_support(inner)

    def hide(flags: PyTree, values: PyTree) -> PyTree:
        return tree_map(lambda flag, value: value if flag else MaskedNode(), flags, values)

    def init(params: Params) -> MaskedState:
        if isinstance(params, tree.ParameterMarker):
            return MaskedState(inner.init(params))
        return MaskedState(inner.init(hide(_resolved(mask, params), params)))

    def update(
        updates: Updates, state: MaskedState, params: Params = None, **extra: object
    ) -> Step:
        flags = _resolved(mask, updates)
        if mask_compatible_extra_args:
            alike = [
                name for name in extra if tree_structure(extra[name]) == tree_structure(updates)
            ]
            extra |= {name: hide(flags, extra[name]) for name in alike}
        params = None if params is None else hide(flags, params)
        changed, after = inner.update(hide(flags, updates), state.inner_state, params, **extra)
        merged = tree_map(lambda flag, new, old: new if flag else old, flags, changed, updates)
        return merged, MaskedState(after)

    return GradientTransformationExtraArgs(init, update)


def partition(
    transforms: Mapping[Any, base.Transformation],
    param_labels: PyTree,
    *,
    mask_compatible_extra_args: bool = False,
) -> GradientTransformationExtraArgs:
    """Give each parameter the transformation that its label names."""

    def parts(params: Params) -> dict[Hashable, GradientTransformationExtraArgs]:
        labels = _resolved(param_labels, params)
        if unknown := set(tree_leaves(labels)) - transforms.keys():
            raise ValueError(f"The labels {unknown} are not among those of {list(transforms)}.")
        return {
            name: masked(
                transform,
                tree_map(functools.partial(operator.eq, name), labels),
                mask_compatible_extra_args=mask_compatible_extra_args,
            )
            for name, transform in transforms.items()
        }

    def init(params: Params) -> PartitionState:
        return PartitionState({name: part.init(params) for name, part in parts(params).items()})

    def update(
        updates: Updates, state: PartitionState, params: Params = None, **extra: object
    ) -> Step:
        states = {}
        for name, part in parts(updates).items():
            updates, states[name] = part.update(updates, state.inner_states[name], params, **extra)
        return updates, PartitionState(states)

    return GradientTransformationExtraArgs(init, update)


def freeze(mask: PyTree) -> GradientTransformationExtraArgs:
    """Zero the updates where `mask` is True."""
    return masked(base.set_to_zero(), mask)


def _count_not_finite(updates: Updates) -> Array:
    return jnp.asarray(tree.sum(tree_map(lambda leaf: ~jnp.isfinite(leaf), updates)))


def apply_if_finite(
    inner: base.Transformation, max_consecutive_errors: int
) -> GradientTransformationExtraArgs:
    """Skip a step whose gradients hold NaN or infinity, unless too many in a row have."""
    inner = base.with_extra_args_support(inner)

    def init(params: Params) -> ApplyIfFiniteState:
        return ApplyIfFiniteState(
            base.first_count(), jnp.asarray(True), base.first_count(), inner.init(params)
        )

    def update(updates: Updates, state: OptState, params: Params = None, **extra: object) -> Step:
        finite = _count_not_finite(updates) == 0
        streak = jnp.where(finite, 0, base.safe_increment(state.notfinite_count))
        total = jnp.where(finite, state.total_notfinite, base.safe_increment(state.total_notfinite))
        stepped = inner.update(updates, state.inner_state, params, **extra)
        skipped = tree.zeros_like(stepped[0]), state.inner_state
        updates, after = tree.where(finite | (streak > max_consecutive_errors), stepped, skipped)
        return updates, ApplyIfFiniteState(streak, finite, total, after)

    return GradientTransformationExtraArgs(init, update)


def skip_not_finite(updates: Updates, gradient_step: Array, params: Params) -> tuple[Array, PyTree]:
    """For `MultiSteps`: skip gradients that hold NaN or infinity."""
    count = _count_not_finite(updates)
    return count > 0, {"should_skip": count > 0, "num_not_finite": count}


def skip_large_updates(
    updates: Updates, gradient_step: Array, params: Params, max_squared_norm: base.Scalar
) -> tuple[Array, PyTree]:
    """For `MultiSteps`: skip gradients whose squared norm is NaN or reaches the limit."""
    norm_squared = tree.norm(updates, squared=True)
    skip = ~(norm_squared < max_squared_norm)
    return skip, {"should_skip": skip, "norm_squared": norm_squared}


class MultiSteps:
    """Accumulate the gradients of k calls, then let `opt` step once. Other calls give zeros.

    `every_k_schedule` is k, or a function from the number of steps taken to k. A call for which
    `should_skip_update_fn(updates, gradient_step, params) -> (skip, report)` says so is left out.
    """

    def __init__(
        self,
        opt: base.Transformation,
        every_k_schedule: int | Callable[[Array], int | Array],
        use_grad_mean: bool = True,
        should_skip_update_fn: Callable[..., tuple[Array, PyTree]] | None = None,
        accumulator_dtype: DTypeLike = dtypes.F32,
    ) -> None:
        self.inner_opt = base.with_extra_args_support(opt)
        self._period, self._use_mean = every_k_schedule, use_grad_mean
        self._should_skip, self._dtype = should_skip_update_fn, accumulator_dtype

    def init(self, params: Params) -> MultiStepsState:
        """The state before any gradient."""
        zeros = tree.zeros_like(params)
        report = (
            self._should_skip(zeros, base.first_count(), params)[1] if self._should_skip else ()
        )
        inner_state, totals = self.inner_opt.init(params), tree.zeros_like(params, self._dtype)
        return MultiStepsState(base.first_count(), base.first_count(), inner_state, totals, report)

    def update(
        self, updates: Updates, state: MultiStepsState, params: Params = None, **extra_args: object
    ) -> tuple[Updates, MultiStepsState]:
        """Take in one gradient."""
        period = self._period(state.gradient_step) if callable(self._period) else self._period
        seen = state.mini_step + 1

        @standard_modes()
        def accumulate(update: Array, total: Array) -> Array:
            return total + ((update - total) / seen if self._use_mean else update)

        totals = tree_map(accumulate, updates, state.acc_grads)
        steps, inner_state = self.inner_opt.update(
            tree.cast_like(totals, updates), state.inner_opt_state, params, **extra_args
        )
        totals, due = tree.cast_like(totals, state.acc_grads), seen == period
        inner_state = tree.cast_like(inner_state, state.inner_opt_state)
        after = MultiStepsState(
            seen % period,
            jnp.where(due, base.safe_increment(state.gradient_step), state.gradient_step),
            tree.where(due, inner_state, state.inner_opt_state),
            tree.where(due, tree.zeros_like(totals), totals),
            state.skip_state,
        )
        if self._should_skip is not None:
            skip, report = self._should_skip(updates, state.gradient_step, params)
            after = tree.where(skip, state, after)._replace(skip_state=report)
            due = due & jnp.logical_not(skip)
        return tree.where(due, steps, tree.zeros_like(steps)), after

    def has_updated(self, state: MultiStepsState) -> Array:
        """Whether the last call took a step."""
        return (state.mini_step == 0) & (state.gradient_step > 0)

    def gradient_transformation(self) -> base.GradientTransformation:
        """The same optimizer as a plain pair of functions."""
        return GradientTransformationExtraArgs(self.init, self.update)


def selective_transform(
    optimizer: base.Transformation, *, freeze_mask: PyTree
) -> GradientTransformationExtraArgs:
    """`optimizer`, with no updates or state for the parameters where `freeze_mask` is True."""
    labels = tree_map(lambda frozen: "freeze" if frozen else "train", freeze_mask)
    return partition({"train": optimizer, "freeze": base.set_to_zero()}, labels)


def apply_every(k: int = 1) -> base.GradientTransformation:
    """Give the sum of the last k updates on every kth call, and zeros on the others."""

    @standard_modes()
    def update(updates: Updates, state: ApplyEvery, params: Params = None) -> Step:
        position = state.count % k
        total = tree.add_scale(updates, position != 0, state.grad_acc)
        return tree.scale(position == k - 1, total), ApplyEvery((position + 1) % k, total)

    return base.remembering(ApplyEvery, update)
