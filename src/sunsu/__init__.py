"""Sunsu: JAX's programming model for CPUs, in pure Python."""
