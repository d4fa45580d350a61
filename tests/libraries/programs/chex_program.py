"""Uses Chex's assertions, static and inside jit, its dataclasses and its variants."""

import functools
import json
import unittest

import chex
import jax
import jax.numpy as jnp

chex.set_n_cpu_devices(2)


@chex.dataclass
class Point:
    x: chex.Array
    y: chex.Array


@functools.partial(chex.chexify, async_check=False)
@jax.jit
@chex.assert_max_traces(n=1)
def slope(point):
    chex.assert_equal_shape([point.x, point.y])
    chex.assert_tree_all_finite(point.y / point.x)
    return point.y / point.x


class Checks(chex.TestCase):
    @chex.all_variants
    def test_variants(self):
        chex.assert_trees_all_close(self.variant(lambda x: 2 * x)(jnp.ones(3)), jnp.full(3, 2.0))

    def test_assertions(self):
        self.assertRaises(AssertionError, chex.assert_rank, jnp.ones(3), 2)
        self.assertRaises(AssertionError, slope, Point(x=jnp.zeros(2), y=jnp.ones(2)))


result = unittest.main(exit=False, argv=["chex"]).result
assert result.wasSuccessful() and result.testsRun == 6 and not result.skipped
print(json.dumps(slope(Point(x=jnp.array([1.0, 4.0]), y=jnp.ones(2))).tolist()))
