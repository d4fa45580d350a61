"""Optimizers, schedules and losses, with Optax's protocol and state layouts."""

# ruff: noqa: F401

from sunsu.optim import losses, schedules, tree, tree_utils
from sunsu.optim.base import (
    ArrayTree,
    EmptyState,
    GradientTransformation,
    GradientTransformationExtraArgs,
    OptState,
    Params,
    ScalarOrSchedule,
    Schedule,
    TransformInitFn,
    TransformUpdateFn,
    Updates,
    apply_updates,
    chain,
    identity,
    incremental_update,
    init_empty_state,
    named_chain,
    periodic_update,
    safe_increment,
    set_to_zero,
    stateless,
    stateless_with_tree_map,
    with_extra_args_support,
)
from sunsu.optim.base import safe_increment as safe_int32_increment
from sunsu.optim.clipping import (
    ZeroNansState,
    adaptive_grad_clip,
    centralize,
    clip,
    clip_by_block_rms,
    clip_by_global_norm,
    global_norm,
    keep_params_nonnegative,
    zero_nans,
)
from sunsu.optim.hyperparameters import (
    InjectStatefulHyperparamsState,
    WrappedSchedule,
    inject_hyperparams,
)
from sunsu.optim.losses import (
    cosine_distance,
    cosine_similarity,
    hinge_loss,
    huber_loss,
    kl_divergence,
    l2_loss,
    log_cosh,
    safe_softmax_cross_entropy,
    sigmoid_binary_cross_entropy,
    sigmoid_focal_loss,
    smooth_labels,
    softmax_cross_entropy,
    softmax_cross_entropy_with_integer_labels,
    squared_error,
)
from sunsu.optim.optimizers import adagrad, adam, adamw, lamb, lion, nadam, nadamw, rmsprop, sgd
from sunsu.optim.scaling import (
    EmaState,
    ScaleByAdamState,
    ScaleByLionState,
    ScaleByRmsState,
    ScaleByRssState,
    ScaleByRStdDevState,
    ScaleByScheduleState,
    TraceState,
    add_decayed_weights,
    ema,
    safe_norm,
    scale,
    scale_by_adam,
    scale_by_learning_rate,
    scale_by_lion,
    scale_by_rms,
    scale_by_rss,
    scale_by_schedule,
    scale_by_stddev,
    scale_by_trust_ratio,
    trace,
)
from sunsu.optim.schedules import (
    constant_schedule,
    cosine_decay_schedule,
    cosine_onecycle_schedule,
    exponential_decay,
    join_schedules,
    linear_onecycle_schedule,
    linear_schedule,
    piecewise_constant_schedule,
    piecewise_interpolate_schedule,
    polynomial_schedule,
    sgdr_schedule,
    warmup_constant_schedule,
    warmup_cosine_decay_schedule,
    warmup_exponential_decay_schedule,
)
from sunsu.optim.tree import bias_correction, update_moment, update_moment_per_elem_norm
from sunsu.optim.tree import map_params as tree_map_params
from sunsu.optim.variants import (
    ScaleByAdaDeltaState,
    ScaleByAmsgradState,
    ScaleByBeliefState,
    adabelief,
    adadelta,
    adamax,
    adamaxw,
    amsgrad,
    lars,
    radam,
    scale_by_adadelta,
    scale_by_adamax,
    scale_by_amsgrad,
    scale_by_belief,
    scale_by_radam,
    scale_by_sign,
    scale_by_yogi,
    sign_sgd,
    yogi,
)
from sunsu.optim.wrappers import (
    ApplyEvery,
    ApplyIfFiniteState,
    MaskedNode,
    MaskedState,
    MultiSteps,
    MultiStepsState,
    PartitionState,
    apply_every,
    apply_if_finite,
    freeze,
    masked,
    partition,
    selective_transform,
    skip_large_updates,
    skip_not_finite,
)
from sunsu.optim.wrappers import PartitionState as MultiTransformState
from sunsu.optim.wrappers import partition as multi_transform

_INTERNAL = ("base", "clipping", "hyperparameters", "optimizers", "scaling", "variants", "wrappers")
__all__ = [name for name in dir() if name[0] != "_" and name not in _INTERNAL]
