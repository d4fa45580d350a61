"""Inputs for the workloads. They come from NumPy, so that every system gets the same numbers."""

import jax
import jax.numpy as jnp
import numpy as np


def normals(seed, *shape, dtype=np.float32):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def doubles(seed, *shape):
    jax.config.update("jax_enable_x64", True)
    return normals(seed, *shape, dtype=np.float64)


def uniforms(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).random(shape, np.float32))


def integers(seed, high, *shape):
    return jnp.asarray(np.random.default_rng(seed).integers(0, high, shape), jnp.int32)


def weights(seed, *shape):
    """A layer's weights, whose last axis is the output."""
    return normals(seed, *shape) / float(np.prod(shape[:-1])) ** 0.5
