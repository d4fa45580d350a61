"""A function that is traced with symbolic sizes gives what it gives when it sees the real ones."""

import numpy as np
import pytest
from export.shape_cases import CASES

import sunsu
import sunsu.numpy as jnp
from sunsu import export
from sunsu.engine.base.errors import InconclusiveDimensionOperation

SPEC = sunsu.ShapeDtypeStruct(export.symbolic_shape("b, h, 4", constraints=["h >= 4"]), np.float32)


def values_and_gradient(function, x):
    results, pull_back = sunsu.vjp(function, x)
    cotangents = sunsu.tree.map(
        lambda y: jnp.cos(y) if y.dtype == np.float32 else np.zeros(y.shape, sunsu.dtypes.float0),
        results,
    )
    return sunsu.tree.leaves((results, pull_back(cotangents)))


@pytest.mark.parametrize("name", CASES)
def test_symbolic_against_concrete(name):
    loaded = export.deserialize(export.export(sunsu.jit(CASES[name]))(SPEC).serialize(vjp_order=1))
    for shape in (1, 4, 4), (3, 7, 4):
        x = jnp.array(np.random.default_rng(0).normal(size=shape), np.float32)
        with sunsu.disable_jit():
            found, expected = (values_and_gradient(f, x) for f in (loaded.call, CASES[name]))
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] > 1 else -x,
        lambda x: x[: x.shape[0] - 2],
        lambda x: sunsu.lax.top_k(x.mT, 5),
        lambda x: [row for row in x],  # noqa: C416
        lambda x: x if x.shape[0] % 2 else -x,
        lambda x: x.reshape(-1, 8),
        jnp.squeeze,
        len,
    ],
)
def test_what_depends_on_a_size_raises(function):
    with pytest.raises(InconclusiveDimensionOperation, match=r"test_shapes\.py"):
        sunsu.eval_shape(function, SPEC)


def test_sizes_that_only_may_be_equal_do_not_broadcast():
    with pytest.raises(TypeError, match="incompatible shapes"):
        sunsu.eval_shape(lambda x: x + x.swapaxes(0, 1), SPEC)
