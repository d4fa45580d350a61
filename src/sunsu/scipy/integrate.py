"""Numerical integration, as in `jax.scipy.integrate`."""

from sunsu.numpy import trapezoid

__all__ = ["trapezoid"]
