"""The part of `jax.export` that libraries call on ordinary shapes."""


def is_symbolic_dim(p: object) -> bool:
    """False: every dimension is a number."""
    return False
