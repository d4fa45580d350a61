"""`jax._src.numpy.index_tricks`: the classes of `jnp.c_` and `jnp.r_`, which are one here."""

from sunsu.numpy.ranges import Joiner

CClass = RClass = Joiner
