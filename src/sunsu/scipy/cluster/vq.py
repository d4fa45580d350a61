"""Vector quantisation."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.operands import promote_inexact

__all__ = ["vq"]


def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the number of the nearest row of `code_book`, and its distance."""
    points, codes = promote_inexact("vq", obs, code_book)
    if points.ndim != codes.ndim or points.ndim not in (1, 2):
        raise ValueError(f"vq needs two vectors or two matrices: {points.shape}, {codes.shape}.")
    offsets = points[:, None] - codes[None]
    distances = jnp.linalg.norm(offsets if points.ndim == 2 else offsets[..., None], axis=-1)
    nearest = jnp.argmin(distances, axis=1)
    return nearest, jnp.take_along_axis(distances, nearest[:, None], 1)[:, 0]
