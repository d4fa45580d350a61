"""Clustering, as in `jax.scipy.cluster`."""

from sunsu.scipy.cluster import vq

__all__ = ["vq"]
