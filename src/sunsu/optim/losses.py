"""Loss functions. None of them averages over the batch."""

import math

from numpy.lib.array_utils import normalize_axis_tuple

import sunsu.numpy as jnp
from sunsu import nn
from sunsu.engine.core import Array, ArrayLike, Axis
from sunsu.numpy.modes import standard_modes
from sunsu.optim.base import Scalar

__all__ = [
    "cosine_distance", "cosine_similarity", "hinge_loss", "huber_loss", "kl_divergence",
    "kl_divergence_with_log_targets", "l2_loss", "log_cosh", "safe_softmax_cross_entropy",
    "sigmoid_binary_cross_entropy", "sigmoid_focal_loss", "smooth_labels", "softmax_cross_entropy",
    "softmax_cross_entropy_with_integer_labels", "squared_error",
]  # fmt: skip


def _floats(name: str, x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    if x.type.kind != "f":
        raise TypeError(f"The {name} of a loss must be floats, not {x.dtype}.")
    return x


def _errors(predictions: ArrayLike, targets: ArrayLike | None) -> Array:
    predictions = _floats("predictions", predictions)
    return predictions if targets is None else predictions - targets


def squared_error(predictions: ArrayLike, targets: ArrayLike | None = None) -> Array:
    """(predictions - targets)**2. The shapes must be equal, as broadcasting here hides bugs."""
    if targets is not None and jnp.shape(predictions) != jnp.shape(targets):
        raise ValueError(
            f"The predictions have shape {jnp.shape(predictions)}, "
            f"but the targets have shape {jnp.shape(targets)}."
        )
    return _errors(predictions, targets) ** 2


def l2_loss(predictions: ArrayLike, targets: ArrayLike | None = None) -> Array:
    """Half the squared error."""
    return 0.5 * squared_error(predictions, targets)


def huber_loss(
    predictions: ArrayLike, targets: ArrayLike | None = None, *, delta: Scalar = 1.0
) -> Array:
    """`l2_loss` for errors up to `delta`, and linear beyond."""
    size = abs(_errors(predictions, targets))
    inner = jnp.minimum(size, delta)
    return 0.5 * inner**2 + delta * (size - inner)


def log_cosh(predictions: ArrayLike, targets: ArrayLike | None = None) -> Array:
    """log(cosh(error)): a smooth relative of `huber_loss`."""
    errors = _errors(predictions, targets)
    return jnp.logaddexp(errors, -errors) - jnp.asarray(math.log(2), errors.dtype)


def cosine_similarity(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    epsilon: Scalar = 0.0,
    axis: Axis = -1,
    where: ArrayLike | None = None,
) -> Array:
    """The cosine of the angle between vectors. Their squared norms count as at least `epsilon`."""

    def unit(x: Array) -> Array:
        x = x if where is None else jnp.where(where, x, 0)  # A hidden NaN must reach no gradient.
        return x / jnp.sqrt(jnp.maximum((x * x).sum(axis, keepdims=True, where=where), epsilon))

    products = unit(_floats("predictions", predictions)) * unit(_floats("targets", targets))
    return jnp.sum(products, axis, where=where)


def cosine_distance(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    epsilon: Scalar = 0.0,
    axis: Axis = -1,
    where: ArrayLike | None = None,
) -> Array:
    """1 - `cosine_similarity`."""
    return 1.0 - cosine_similarity(predictions, targets, epsilon=epsilon, axis=axis, where=where)


def hinge_loss(predictor_outputs: ArrayLike, targets: ArrayLike) -> Array:
    """max(0, 1 - output * target), for targets of -1 or 1."""
    return jnp.maximum(0, 1 - predictor_outputs * targets)


def sigmoid_binary_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The cross entropy of each logit against the probability in `labels`."""
    logits = _floats("logits", logits)
    labels = jnp.astype(labels, logits.dtype)
    return -labels * nn.log_sigmoid(logits) - (1.0 - labels) * nn.log_sigmoid(-logits)


def sigmoid_focal_loss(
    logits: ArrayLike, labels: ArrayLike, *, alpha: Scalar | None = None, gamma: Scalar = 2.0
) -> Array:
    """Binary cross entropy that discounts easy examples (Lin and others, 2017)."""
    loss = sigmoid_binary_cross_entropy(logits, labels)
    logits, labels = jnp.asarray(logits), jnp.astype(labels, loss.dtype)
    wrong = labels * nn.sigmoid(-logits) + (1 - labels) * nn.sigmoid(logits)
    # At an underflow to zero, a power below one would have no derivative.
    loss = loss * jnp.maximum(wrong, float(jnp.finfo(loss.dtype).tiny)) ** gamma
    return loss if alpha is None else (alpha * labels + (1 - alpha) * (1 - labels)) * loss


def softmax_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int | tuple[int, ...] = -1,
    where: ArrayLike | None = None,
) -> Array:
    """The cross entropy of softmax(logits) against the distribution in `labels`."""
    logits = _floats("logits", logits)
    if where is not None and jnp.ndim(where) != logits.ndim:  # It masks whole examples.
        where = jnp.expand_dims(where, axis)
    log_chances = nn.log_softmax(logits, axis, where)
    if where is not None:
        log_chances = jnp.where(where, log_chances, 0)
    return -jnp.sum(labels * log_chances, axis, where=where)


def safe_softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """`softmax_cross_entropy` that allows a logit of -inf where the label is 0."""
    log_chances = nn.log_softmax(_floats("logits", logits))
    impossible = (labels == 0) & (log_chances == -math.inf)
    return -jnp.sum(labels * jnp.where(impossible, 0, log_chances), -1)


def softmax_cross_entropy_with_integer_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int | tuple[int, ...] = -1,
    where: ArrayLike | None = None,
) -> Array:
    """The cross entropy of softmax(logits) against class indices. Several axes count as one."""
    logits, labels = _floats("logits", logits), jnp.asarray(labels)
    if labels.type.kind not in "iu":
        raise TypeError(f"These labels must be integers, not {labels.dtype}.")
    axes = normalize_axis_tuple(axis, logits.ndim)
    batch = [each for each in range(logits.ndim) if each not in axes]
    flat = (*(logits.shape[each] for each in batch), math.prod(logits.shape[each] for each in axes))
    if where is not None:
        where = jnp.asarray(where)
        where = where if where.ndim == logits.ndim else jnp.expand_dims(where, axes)
        where = jnp.broadcast_to(where, logits.shape).transpose(*batch, *axes).reshape(flat)
    logits = logits.transpose(*batch, *axes).reshape(flat)
    chosen = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    loss: Array = nn.logsumexp(logits, -1, where=where) - chosen
    return loss if where is None else jnp.where(where.any(-1), loss, 0)


def kl_divergence(
    log_predictions: ArrayLike, targets: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None
) -> Array:
    """The Kullback-Leibler divergence of the predictions from the target probabilities."""
    targets = _floats("targets", targets)
    log_targets = jnp.where(targets == 0, 0, jnp.log(targets))
    return jnp.sum(targets * (log_targets - log_predictions), axis, where=where)


def kl_divergence_with_log_targets(
    log_predictions: ArrayLike,
    log_targets: ArrayLike,
    axis: Axis = -1,
    where: ArrayLike | None = None,
) -> Array:
    """`kl_divergence` for targets given as logarithms."""
    return jnp.sum(
        jnp.exp(log_targets) * jnp.subtract(log_targets, log_predictions), axis, where=where
    )


@standard_modes()
def smooth_labels(
    labels: ArrayLike, alpha: Scalar, *, axis: Axis = -1, where: ArrayLike | None = None
) -> Array:
    """Mix one-hot labels with a fraction `alpha` of the uniform distribution."""
    labels = _floats("labels", labels)
    classes = jnp.size(labels, axis) if where is None else jnp.sum(where, axis, keepdims=True)
    return (1.0 - alpha) * labels + alpha / classes
