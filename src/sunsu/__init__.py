"""Sunsu: JAX's programming model for CPUs, in pure Python."""

__version__ = "0.1.0"
