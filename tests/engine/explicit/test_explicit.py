"""Shardings in types, against JAX's answers in `types.txt`. Values must not depend on them."""

import copy
import pathlib

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import NamedSharding, P, lax, nn, random, typeof
from sunsu.engine.base import settings
from sunsu.engine.base.errors import ShardingTypeError
from sunsu.sharding import AxisType, auto_axes, explicit_axes

LINES = pathlib.Path(__file__).with_name("types.txt").read_text().splitlines()[1:]
EXPECTED = dict(line.split(" => ") for line in LINES)
MATRIX = np.sqrt(np.arange(32, dtype=np.float32)).reshape(4, 8)
SPECS = {
    "x": P("X"), "y": P(None, "Y"), "xy": P("X", "Y"), "yx": P("Y", "X"), "r": P(),
    "b": P(("X", "Y")),
}  # fmt: skip
NAMES = {"jnp": jnp, "lax": lax, "nn": nn, "random": random, "P": P, "auto_axes": auto_axes} | {
    name: getattr(sunsu, name) for name in ("grad", "jit", "reshard", "shard_map", "typeof", "vmap")
}

pytestmark = pytest.mark.filterwarnings("ignore::sunsu.guards.KeyReuseWarning")


@pytest.fixture(autouse=True)
def mesh():
    with settings.override("jax_num_cpu_devices", 4):
        made = sunsu.make_mesh((2, 2), ("X", "Y"))
        with sunsu.set_mesh(made):
            yield made


def operands():
    found = {name: sunsu.reshard(MATRIX, spec) for name, spec in SPECS.items()}
    numbers = jnp.arange(4)
    return found | {"i": sunsu.reshard(numbers, P("Y")), "n": numbers, "key": random.key(0)}


@pytest.mark.parametrize("expression", EXPECTED)
def test_types_are_those_of_jax(expression, mesh):
    def function(arrays):
        return eval(expression, NAMES | arrays)

    if EXPECTED[expression] == "ShardingTypeError":
        for run in (function, sunsu.jit(function), function):
            with pytest.raises(ShardingTypeError, match="is ambiguous"):
                run(operands())
        return
    result, traced = function(operands()), sunsu.eval_shape(function, operands())
    assert str(typeof(result)) == str(typeof(traced)) == EXPECTED[expression]
    assert result.sharding.is_equivalent_to(NamedSharding(mesh, traced.sharding.spec), result.ndim)
    if "shard_map" not in expression:
        with sunsu.set_mesh(mesh.update(axis_types=(AxisType.Auto,) * 2)):
            np.testing.assert_array_equal(result, function(operands()))


def test_a_compiled_step_keeps_the_shardings_of_its_weights(mesh):
    @sunsu.jit
    def step(w, x):
        return w - 0.01 * sunsu.grad(lambda w: jnp.tanh(x @ w).mean())(w)

    w, x = sunsu.reshard(MATRIX.T / 9, P(None, "Y")), sunsu.reshard(MATRIX / 9, P("X"))
    plain = MATRIX.T / 9
    for _ in range(4):  # The later calls take fast paths.
        w, plain = step(w, x), step(plain, MATRIX / 9)
        assert w.sharding == NamedSharding(mesh, P(None, "Y")) and plain.is_fully_replicated
    np.testing.assert_array_equal(w, plain)
    assert step._cache_size() == 2


@pytest.mark.parametrize("expression", ["x[0]", "r[i]", "jnp.cov(x)", "vmap(jnp.outer)(xy, xy)"])
def test_a_sharding_is_guessed_inside_what_the_user_did_not_write(expression):
    plain = {name: jnp.asarray(np.asarray(x)) for name, x in operands().items() if name != "key"}
    found, expected = (eval(expression, NAMES | each) for each in (operands(), plain))
    np.testing.assert_array_equal(found, expected)


def test_a_guess_does_not_hide_a_later_error():
    y = operands()["y"]
    jnp.matmul(y, y.T, out_sharding=P())
    with pytest.raises(ShardingTypeError, match=r"test_explicit.py.*4,8@Y.*out_sharding"):
        sunsu.grad(lambda y: (y @ y.T).sum())(y)


def test_in_shardings_cuts_no_type(mesh):
    rows = NamedSharding(mesh, P("X"))
    gram, doubled = sunsu.jit(lambda x: (x.T @ x, 2 * x), in_shardings=rows)(MATRIX)
    assert gram.is_fully_replicated and doubled.sharding.is_equivalent_to(rows, 2)


def test_changing_the_types_of_axes(mesh):
    seen = []

    def double(x):
        seen.append(str(typeof(x)))
        return 2 * x

    result = auto_axes(double, axes="X", out_sharding=P("Y"))(operands()["xy"])
    assert str(typeof(result)) == "float32[4@Y,8]"
    with sunsu.set_mesh(mesh.update(axis_types=(AxisType.Auto,) * 2)):
        result = explicit_axes(double, in_sharding=P("X"))(MATRIX)
    assert str(typeof(result)) == "float32[4,8]" and result.sharding.spec[0] == "X"
    assert seen == ["float32[4,8@Y]", "float32[4@X,8]"]


def test_types_hold_no_devices(mesh):
    x = operands()["x"]
    reordered = NamedSharding(mesh.update(devices=mesh.devices[::-1]), P("X"))
    moved = sunsu.device_put(x, reordered)
    assert typeof(x) is typeof(moved) is typeof(sunsu.eval_shape(jnp.sin, x))
    assert copy.deepcopy(moved).sharding == reordered
    assert sunsu.jit(jnp.sin)(moved).sharding.is_equivalent_to(reordered, 2)


def test_new_arrays_go_on_the_mesh_of_set_mesh(mesh):
    whole = NamedSharding(mesh, P(None))
    assert jnp.ones(3).sharding == sunsu.jit(lambda: jnp.ones(3))().sharding == whole
    with mesh:
        assert not jnp.ones(3).committed
