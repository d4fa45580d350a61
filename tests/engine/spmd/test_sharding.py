"""Meshes, shardings, and where results are put."""

import pickle

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import NamedSharding, P, lax
from sunsu.experimental import mesh_utils
from sunsu.sharding import AxisType, Mesh, SingleDeviceSharding, get_abstract_mesh

X = np.arange(32, dtype=np.float32).reshape(8, 4)


@pytest.fixture
def mesh():
    return sunsu.make_mesh((2, 4), ("a", "b"), (AxisType.Auto,) * 2)


def test_shards(mesh):
    x = sunsu.device_put(X, NamedSharding(mesh, P("b")))
    shards = x.addressable_shards
    assert [shard.device for shard in shards] == sunsu.devices() and x.devices() == {
        *sunsu.devices()
    }
    assert [shard.replica_id for shard in shards] == [0] * 4 + [1] * 4
    assert shards[5].index == (slice(2, 4), slice(None)) and shards[5].data.device.id == 5
    assert all((shard.data == X[shard.index]).all() for shard in shards)
    assert not x.is_fully_replicated and x.is_fully_addressable and x.committed
    assert pickle.loads(pickle.dumps(x.sharding)) == x.sharding


def test_ways_to_build_an_array(mesh):
    sharding = NamedSharding(mesh, P(("b", "a")))
    blocks = [sunsu.device_put(X[at], d) for d, at in sharding.devices_indices_map(X.shape).items()]
    for x in (
        sunsu.make_array_from_callback(X.shape, sharding, X.__getitem__),
        sunsu.make_array_from_process_local_data(sharding, X),
        sunsu.make_array_from_single_device_arrays(X.shape, sharding, blocks[::-1]),
        jnp.asarray(X).to_device(sharding),
        jnp.array(X, device=sharding),
        jnp.zeros(X.shape, out_sharding=sharding) + X,
        jnp.zeros_like(sunsu.device_put(X, sharding)) + X,
    ):
        assert x.sharding == sharding and (x == X).all()
    stacked = sunsu.device_put_replicated({"w": X}, sunsu.devices()[:3])["w"]
    assert [shard.data.shape for shard in stacked.addressable_shards] == [(1, 8, 4)] * 3


def test_single_devices():
    first, second = sunsu.devices()[:2]
    assert jnp.ones(2).sharding == SingleDeviceSharding(first) and not jnp.ones(2).committed
    assert (sunsu.device_put(X, second) + 1).device is second
    with sunsu.default_device(second):
        assert jnp.ones(2).device is second


def test_results_follow_an_operand_of_their_shape(mesh):
    rows, columns = NamedSharding(mesh, P("a")), NamedSharding(mesh, P(None, "b"))

    def function(x):
        return jnp.tanh(x) + 1, x.sum(0)

    compiled = sunsu.jit(function)
    for run in (function, *[compiled] * 4):  # The later calls take fast paths.
        for sharding in (rows, columns):
            same, other = run(sunsu.device_put(X, sharding))
            assert (same.sharding, other.sharding) == (sharding, NamedSharding(mesh, P()))
        assert not run(X + jnp.zeros(4))[0].committed


def test_stated_shardings(mesh):
    rows, columns = NamedSharding(mesh, P("a")), NamedSharding(mesh, P(None, "b"))
    options = {"in_shardings": (rows,), "out_shardings": (None, columns), "static_argnums": 0}
    function = sunsu.jit(lambda n, x: (n * x, -x), **options)
    for run in (function, function, function, sunsu.jit(function, static_argnums=0)):
        assert [x.sharding for x in run(2, X)] == [rows, columns]
    assert (sunsu.grad(lambda x: function(2, x)[0].sum())(X) == 2).all()
    stacked = sunsu.vmap(lambda x: lax.with_sharding_constraint(x, rows))(X)
    assert stacked.sharding.spec == P(None, "a")
    with sunsu.set_mesh(mesh):
        assert sunsu.jit(lambda x: lax.with_sharding_constraint(x, P("a")))(X).sharding == rows
        assert sunsu.reshard(function(2, X)[0], P(None, "b")).sharding == columns


def test_the_mesh_in_force(mesh):
    def body(x):
        assert get_abstract_mesh().manual_axes == ("a",)
        return lax.psum(x, "a")

    function = sunsu.jit(sunsu.shard_map(body, in_specs=P("a"), out_specs=P(), axis_names={"a"}))
    with sunsu.set_mesh(mesh):
        assert function(X).shape == (4, 4) and get_abstract_mesh().are_all_axes_auto
        inferring = sunsu.shard_map(lambda x: x[:1], out_specs=P("b"))
        assert inferring(sunsu.device_put(X, P("b"))).tolist() == X[::2].tolist()
    with Mesh(mesh_utils.create_device_mesh((4, 2)), ("a", "b")):
        assert function(X).shape == (2, 4)
        assert get_abstract_mesh().axis_types == (AxisType.Auto,) * 2
    assert get_abstract_mesh().empty


def test_errors(mesh):
    for call, error, message in [
        (lambda: sunsu.device_put(X[:3], NamedSharding(mesh, P("a"))), ValueError, "not divisible"),
        (lambda: sunsu.device_put(X, P("a")), RuntimeError, "needs a mesh"),
        (lambda: sunsu.make_mesh((16,), ("a",)), ValueError, "jax_num_cpu_devices"),
        (lambda: NamedSharding(mesh, P("a", "a")), ValueError, "duplicate"),
        (lambda: Mesh(sunsu.devices(), ("a", "b")), ValueError, "one name"),
        (lambda: sunsu.devices("gpu"), RuntimeError, "'cpu' only"),
    ]:
        with pytest.raises(error, match=message):
            call()
