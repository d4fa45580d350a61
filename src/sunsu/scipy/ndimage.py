"""Sampling of images, as in `jax.scipy.ndimage`."""

import itertools
import math
from collections.abc import Callable, Sequence

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.modes import standard_modes

__all__ = ["map_coordinates"]


def _mirror(index: Array, size: int) -> Array:
    return jnp.abs((index + size - 1) % max(2 * size - 2, 1) - (size - 1))


def _reflect(index: Array, size: int) -> Array:
    phase = index % (2 * size)
    return jnp.minimum(phase, 2 * size - 1 - phase)


_FOLDS: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda index, size: index,
    "nearest": lambda index, size: jnp.clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "mirror": _mirror,
    "reflect": _reflect,
}


def _nearest(x: Array) -> Array:
    return lax.round(x) if x.type.kind == "f" else x


def _neighbours(coordinate: Array, order: int) -> list[tuple[Array, Array | int]]:
    """The indices that a coordinate draws on, and their weights."""
    if order == 0:
        return [(_nearest(coordinate).astype(dtypes.I32), 1)]
    below = jnp.floor(coordinate)
    index, share = below.astype(dtypes.I32), coordinate - below
    return [(index, 1 - share), (index + 1, share)]


@standard_modes()
def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike],
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """Sample `input` at one array of coordinates per axis: nearest (`order` 0) or linearly (1).

    `mode` extends the image: "constant" (with `cval`), "nearest", "wrap", "mirror" or "reflect".
    """
    image = jnp.asarray(input)
    if len(coordinates) != image.ndim:
        raise ValueError(f"An image {image.shape} cannot take {len(coordinates)} coordinates.")
    if mode not in _FOLDS or order not in (0, 1):
        raise NotImplementedError(f"map_coordinates supports order 0 or 1, and {list(_FOLDS)}.")
    along_axes = [_neighbours(jnp.asarray(each), order) for each in coordinates]
    terms = []
    for corner in itertools.product(*along_axes):
        unfolded, weights = zip(*corner)
        indices = tuple(map(_FOLDS[mode], unfolded, image.shape))
        values, weight = image[indices], math.prod(weights)
        if mode == "constant":
            # On the image's last edge the outside has no weight, but 0 * NaN would still be NaN.
            outside = jnp.asarray(cval, image.dtype)
            if not (isinstance(cval, int | float) and math.isfinite(cval)):
                outside = jnp.where((weight == 0) & ~jnp.isfinite(outside), 0, outside)
            for index, size in zip(indices, image.shape):
                values = jnp.where((index >= 0) & (index < size), values, outside)
        terms.append(weight * values)
    total = sum(terms[1:], terms[0])
    return (_nearest(total) if image.type.kind in "iu" else total).astype(image.dtype)
