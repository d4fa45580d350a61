"""Special functions that compiled code computes element by element, against mpmath and SciPy."""

import functools
import itertools

import numpy as np
import pytest
import scipy.special

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.target import Target, named_target
from sunsu.engine.core import ArrayType, stage
from sunsu.engine.primitives.special import precise_hypergeometric, scipy_special
from sunsu.engine.runtime.machine import host_target, object_code
from sunsu.scipy import special

exhaustive = pytest.mark.exhaustive
NAN = np.nan

# Series that cancel, end, dip and grow again, overflow, or are exactly zero.
KUMMER = [
    (-41.3, 0.75, 19.1), (-120, 0.75, 41.3), (83.1, 0.75, -41.3), (700.5, 3.25, -2500), (-1, 1, 1),
    (-50.5, 1, 300), (2.5, -60.25, 30), (1e-200, 1, 900), (3, 0.5, 2000), (1e12, 1.5, -1e-9),
    (0.5, 1.5, 0), (NAN, 1, 1), (1, 1, np.inf),
]  # fmt: skip
GAUSS = [
    (19.1, -12.3, 2.9, -5.3), (19.1, -12.3, 2.9, 0.97), (-40, 41, 1, 0.37), (20, 15, 35, 1 - 1e-12),
    (1, 2, 3, -1e9), (0.5, 7.5, -20.25, 0.45), (-20, 5.5, 30, 1), (1.5, 1.5, 2, 1.5),
]  # fmt: skip


@pytest.fixture(autouse=True)
def _double_precision():
    with sunsu.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("points", "orders"),
    [
        ([*KUMMER, (-3, -5, 2.5), (-1, -1, -1)], (0, 0, 0)),
        ([*GAUSS, (-7, 2.5, 1.5, 40)], (0, 0, 0, 0)),
        (KUMMER[:3] + KUMMER[5:7], (1, 0, 1)),
        pytest.param(KUMMER[:3] + KUMMER[5:7], (1, 1, 0), marks=exhaustive),
        pytest.param(GAUSS[:3] + GAUSS[5:], (1, 0, 0, 0), marks=exhaustive),
        pytest.param(GAUSS[:3], (0, 0, 2, 1), marks=exhaustive),
    ],
)
def test_long_floats_agree_with_mpmath(points, orders):
    function = functools.partial(precise_hypergeometric, orders=orders)
    operands = [*map(jnp.array, np.transpose(points))]
    np.testing.assert_allclose(sunsu.jit(function)(*operands), function(*operands), rtol=2e-15)


def test_gauss_near_one_with_large_parameters():
    points = [(22.9, 4.25, 0.085, 0.991), (2.4, 5.6, -21.4, 0.9989), (20, 15, 40, 0.9), GAUSS[3]]
    operands = [*map(jnp.array, np.transpose(points))]
    expected = precise_hypergeometric(*operands, orders=(0,) * 4)
    np.testing.assert_allclose(special.hyp2f1(*operands), expected, rtol=1e-12)


def test_scipys_functions_give_their_eager_bits():
    x = np.concatenate([np.linspace(-30, 30, 3001), [0, 1e-200, 700, 1e20, np.inf, NAN]])
    p = np.concatenate([np.linspace(0, 1, 101), [1e-100, -1, NAN]])
    cases = [
        *itertools.product(["jv", "yv", "iv", "kv"], [(3 + 0 * x[0], x), (2 + 0j, x[:-3] + 0.5j)]),
        *itertools.product(["gammaincinv", "gammainccinv"], [(np.array([[0.7], [41.3]]), p)]),
        ("betaincinv", (0.7, np.array([[2.9], [41.3]]), p)),
    ]
    names, groups = zip(*cases)
    found = sunsu.jit(lambda: [scipy_special(*map(jnp.asarray, xs), function=n) for n, xs in cases])
    for name, (*parameters, last), result in zip(names, groups, found()):
        expected = getattr(scipy.special, name)(*map(np.real, parameters), last)
        np.testing.assert_array_equal(result, expected, name)


def test_in_the_loops_of_a_batch():
    def descend(x):
        return sunsu.lax.fori_loop(0, 5, lambda _, x: x - sunsu.grad(special.jn, 1)(1, x), x)

    expected = start = np.linspace(4, 7, 500)
    for _ in range(5):
        expected = expected - scipy.special.jvp(1, expected)
    np.testing.assert_allclose(sunsu.jit(sunsu.vmap(descend))(start), expected, rtol=1e-13)


@pytest.mark.parametrize("system", ["aarch64", "windows"])
def test_other_systems_get_native_code(system):
    target = named_target("aarch64" if system == "aarch64" else "haswell", host_target())
    if system == "windows":
        target = Target("x86_64-pc-windows-msvc", target.cpu, target.features)

    def both(z):
        return [special.jn(2, z), precise_hypergeometric(*[z.real] * 3, orders=(0, 0, 0))]

    result = generate(stage(both, [ArrayType((5,), np.dtype(complex))]).program, target)
    assert not result.host_calls and object_code(result.text, target)
