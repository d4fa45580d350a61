"""Relatives of Adam and of gradient descent, each with the transformation that is its own."""

from collections.abc import Callable
from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu.engine.core import Array, DTypeLike, PyTree
from sunsu.numpy.modes import standard_modes
from sunsu.optim import tree
from sunsu.optim.base import (
    GradientTransformation,
    OptState,
    Params,
    Scalar,
    ScalarOrSchedule,
    Step,
    Updates,
    chain,
    check_epsilons,
    first_count,
    map_present,
    remembering,
    safe_increment,
    stateless,
)
from sunsu.optim.base import GradientTransformationExtraArgs as Optimizer
from sunsu.optim.scaling import (
    ScaleByAdamState,
    add_decayed_weights,
    debiased_mean,
    scale_by_learning_rate,
    scale_by_trust_ratio,
    trace,
)
from sunsu.optim.wrappers import masked


class ScaleByBeliefState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Updates
    nu: Updates


class ScaleByAmsgradState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Updates
    nu: Updates
    nu_max: Updates


class ScaleByAdaDeltaState(NamedTuple):
    e_g: Updates
    e_x: Updates


def _like_adam(
    b1: Scalar,
    epsilons: tuple[Scalar, ...],
    second_moment: Callable[[Array, Array, Array], Array],
    step: Callable[[Array, Array, Array], Array],
    nesterov: bool = False,
    state_class: type = ScaleByAdamState,
    initial: Scalar = 0,
) -> GradientTransformation:
    """Adam, with `second_moment(update, mu, nu) -> nu` and `step(mean, nu, count) -> update`."""

    def init(params: Params) -> OptState:
        return state_class(first_count(), tree.zeros_like(params), tree.full_like(params, initial))

    def update(updates: Updates, state: OptState, params: Params = None) -> Step:
        mu, count = tree.update_moment(updates, state.mu, b1, 1), safe_increment(state.count)
        check_epsilons(state.nu, *epsilons)
        nu = map_present(second_moment, updates, mu, state.nu)
        mean = debiased_mean(updates, mu, b1, count, nesterov)
        updates = map_present(lambda first, second: step(first, second, count), mean, nu)
        return updates, state_class(count, mu, nu)

    return GradientTransformation(init, update)


def _adam_step(b2: Scalar, eps: Scalar, eps_root: Scalar) -> Callable[[Array, Array, Array], Array]:
    return lambda mean, nu, count: (
        mean / (jnp.sqrt(tree.bias_correction(nu, b2, count) + eps_root) + eps)
    )


def scale_by_belief(
    b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-16, eps_root: Scalar = 1e-16, *,
    nesterov: bool = False,
) -> GradientTransformation:  # fmt: skip
    """Adam on the spread of the updates around their mean (Zhuang and others, 2020)."""

    def spread(update: Array, mu: Array, nu: Array) -> Array:
        return tree.update_moment_per_elem_norm(update - mu, nu, b2, 2) + eps_root

    return _like_adam(
        b1, (eps, eps_root), spread, _adam_step(b2, eps, 0.0), nesterov, ScaleByBeliefState
    )


def scale_by_adamax(
    b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8
) -> GradientTransformation:
    """Adam with a decaying maximum for the root mean square (Kingma and Ba, 2015)."""
    return _like_adam(
        b1,
        (eps,),
        lambda update, mu, nu: jnp.maximum(abs(update) + eps, b2 * nu),
        lambda mean, nu, count: mean / nu,
    )


def scale_by_yogi(
    b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-3, eps_root: Scalar = 0.0,
    initial_accumulator_value: Scalar = 1e-6,
) -> GradientTransformation:  # fmt: skip
    """Adam whose second moment changes by additive steps (Zaheer and others, 2018)."""

    def approach(update: Array, mu: Array, nu: Array) -> Array:
        square = tree.squared_magnitude(update)
        return nu - (1 - b2) * jnp.sign(nu - square) * square

    step = _adam_step(b2, eps, eps_root)
    return _like_adam(b1, (eps, eps_root), approach, step, initial=initial_accumulator_value)


def scale_by_radam(
    b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8, eps_root: Scalar = 0.0,
    threshold: Scalar = 5.0, *, nesterov: bool = False,
) -> GradientTransformation:  # fmt: skip
    """Momentum until the second moment has enough samples, then Adam (Liu and others, 2020)."""
    limit, adam_step = 2 / (1 - b2) - 1, _adam_step(b2, eps, eps_root)

    @standard_modes()
    def step(mean: Array, nu: Array, count: Array) -> Array:
        decayed = b2**count
        samples = limit - 2 * count * decayed / (1 - decayed)
        trust = (samples - 4) * (samples - 2) * limit / ((limit - 4) * (limit - 2) * samples)
        rectified = jnp.sqrt(trust).astype(mean.dtype) * adam_step(mean, nu, count)
        return jnp.where(samples >= threshold, rectified, mean)

    return _like_adam(
        b1,
        (eps, eps_root),
        lambda update, mu, nu: tree.update_moment_per_elem_norm(update, nu, b2, 2),
        step,
        nesterov,
    )


def scale_by_amsgrad(
    b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8, eps_root: Scalar = 0.0,
    mu_dtype: DTypeLike | None = None, bias_correction_mu: bool = True,
    bias_correction_nu: bool = True,
) -> GradientTransformation:  # fmt: skip
    """Adam with the largest second moment so far (Reddi, Kale and Kumar, 2018)."""

    def update(updates: Updates, state: OptState, params: Params = None) -> Step:
        mu, count = tree.update_moment(updates, state.mu, b1, 1), safe_increment(state.count)
        check_epsilons(state.nu, eps, eps_root)
        nu = tree.update_moment_per_elem_norm(updates, state.nu, b2, 2)
        mean = tree.bias_correction(mu, b1, count) if bias_correction_mu else mu
        square = tree.bias_correction(nu, b2, count) if bias_correction_nu else nu
        peak = map_present(jnp.maximum, square, state.nu_max)
        updates = map_present(lambda m, v: m / (jnp.sqrt(v + eps_root) + eps), mean, peak)
        return updates, ScaleByAmsgradState(count, tree.cast(mu, mu_dtype), nu, peak)

    return remembering(ScaleByAmsgradState, update, mu=mu_dtype)


def scale_by_adadelta(rho: Scalar = 0.9, eps: Scalar = 1e-6) -> GradientTransformation:
    """Scale by the size of recent steps over that of recent gradients (Zeiler, 2012)."""

    def rescale(update: Array, gradients: Array, steps: Array) -> Array:
        return jnp.sqrt(steps + eps) / jnp.sqrt(gradients + eps) * update

    def update(updates: Updates, state: OptState, params: Params = None) -> Step:
        check_epsilons(state.e_g, eps)
        e_g = tree.update_moment(updates, state.e_g, rho, 2)
        updates = map_present(rescale, updates, e_g, state.e_x)
        return updates, ScaleByAdaDeltaState(e_g, tree.update_moment(updates, state.e_x, rho, 2))

    return remembering(ScaleByAdaDeltaState, update)


def scale_by_sign() -> GradientTransformation:
    """Keep only the sign of each update."""
    return stateless(lambda updates, params: map_present(jnp.sign, updates))


def adabelief(
    learning_rate: ScalarOrSchedule, b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-16,
    eps_root: Scalar = 1e-16, weight_decay: ScalarOrSchedule | None = None,
    weight_decay_mask: PyTree = None, *, nesterov: bool = False,
) -> Optimizer:  # fmt: skip
    """AdaBelief: see `scale_by_belief`."""
    decay = [] if weight_decay is None else [add_decayed_weights(weight_decay, weight_decay_mask)]
    direction = scale_by_belief(b1, b2, eps, eps_root, nesterov=nesterov)
    return chain(direction, *decay, scale_by_learning_rate(learning_rate))


def adamax(
    learning_rate: ScalarOrSchedule, b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8
) -> Optimizer:
    """Adamax: see `scale_by_adamax`."""
    return chain(scale_by_adamax(b1, b2, eps), scale_by_learning_rate(learning_rate))


def adamaxw(
    learning_rate: ScalarOrSchedule, b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8,
    weight_decay: ScalarOrSchedule = 1e-4, mask: PyTree = None,
) -> Optimizer:  # fmt: skip
    """`adamax` with weight decay."""
    decay = add_decayed_weights(weight_decay, mask)
    return chain(scale_by_adamax(b1, b2, eps), decay, scale_by_learning_rate(learning_rate))


def yogi(
    learning_rate: ScalarOrSchedule, b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-3
) -> Optimizer:
    """Yogi: see `scale_by_yogi`."""
    return chain(scale_by_yogi(b1, b2, eps), scale_by_learning_rate(learning_rate))


def radam(
    learning_rate: ScalarOrSchedule, b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8,
    eps_root: Scalar = 0.0, threshold: Scalar = 5.0, *, nesterov: bool = False,
) -> Optimizer:  # fmt: skip
    """Rectified Adam: see `scale_by_radam`."""
    direction = scale_by_radam(b1, b2, eps, eps_root, threshold, nesterov=nesterov)
    return chain(direction, scale_by_learning_rate(learning_rate))


def amsgrad(
    learning_rate: ScalarOrSchedule, b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8,
    eps_root: Scalar = 0.0, mu_dtype: DTypeLike | None = None, bias_correction_mu: bool = True,
    bias_correction_nu: bool = True,
) -> Optimizer:  # fmt: skip
    """AMSGrad: see `scale_by_amsgrad`."""
    options = (b1, b2, eps, eps_root, mu_dtype, bias_correction_mu, bias_correction_nu)
    return chain(scale_by_amsgrad(*options), scale_by_learning_rate(learning_rate))


def adadelta(
    learning_rate: ScalarOrSchedule | None = None, rho: Scalar = 0.9, eps: Scalar = 1e-6,
    weight_decay: ScalarOrSchedule = 0.0, weight_decay_mask: PyTree = None,
) -> Optimizer:  # fmt: skip
    """Adadelta: see `scale_by_adadelta`."""
    decay = add_decayed_weights(weight_decay, weight_decay_mask)
    return chain(decay, scale_by_adadelta(rho, eps), scale_by_learning_rate(learning_rate))


def sign_sgd(learning_rate: ScalarOrSchedule) -> Optimizer:
    """Steps of one size against the sign of the gradient (Bernstein and others, 2018)."""
    return chain(scale_by_sign(), scale_by_learning_rate(learning_rate))


def lars(
    learning_rate: ScalarOrSchedule, weight_decay: ScalarOrSchedule = 0.0,
    weight_decay_mask: PyTree = True, trust_coefficient: Scalar = 0.001, eps: Scalar = 0.0,
    trust_ratio_mask: PyTree = True, momentum: Scalar = 0.9, nesterov: bool = False,
) -> Optimizer:  # fmt: skip
    """LARS: momentum with each layer's step scaled to its weights (You and others, 2017)."""
    return chain(
        add_decayed_weights(weight_decay, weight_decay_mask),
        masked(scale_by_trust_ratio(0.0, trust_coefficient, eps), trust_ratio_mask),
        scale_by_learning_rate(learning_rate),
        trace(momentum, nesterov),
    )
