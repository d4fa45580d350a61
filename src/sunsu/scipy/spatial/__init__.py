"""Spatial transforms, as in `jax.scipy.spatial`."""

from sunsu.scipy.spatial import transform

__all__ = ["transform"]
