"""Running programs that were written for JAX, unmodified."""

from sunsu.compat.alias import install

__all__ = ["install"]
