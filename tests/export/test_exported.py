"""Calling, transforming, saving and loading an exported function."""

import collections
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import export, lax, random
from sunsu.engine.base.dtypes import KEY_DTYPES

WEIGHTS = np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2)
X = np.linspace(-2, 2, 15, dtype=np.float32).reshape(5, 3)
STORED = Path(__file__).with_name("policy_1.bin")  # Of `policy`, with one derivative.


def spec(text, dtype=np.float32, **options):
    return sunsu.ShapeDtypeStruct(export.symbolic_shape(text, **options), dtype)


def reloaded(function, *args, order=0, **kwargs):
    return export.deserialize(export.export(sunsu.jit(function))(*args, **kwargs).serialize(order))


@sunsu.custom_vjp
def halved_gradient(x):
    return x


halved_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent / 2,))


def policy(x):
    hidden = jnp.tanh(halved_gradient(x) @ WEIGHTS) + random.normal(random.key(1), (x.shape[0], 2))
    total, _ = lax.scan(lambda total, row: (jnp.sin(total + row), None), jnp.zeros(2), hidden)
    return {"action": hidden.argmax(-1), "value": total.sum() / x.shape[0]}


@pytest.fixture(scope="module")
def blob():
    return export.export(sunsu.jit(policy))(spec("batch, 3")).serialize(vjp_order=1)


def assert_close(found, expected):
    sunsu.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), found, expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        lambda f: sunsu.jit(lambda x: f(x[:2])["value"] + f(x)["value"]),
        lambda f: sunsu.grad(lambda x: f(x)["value"]),
        lambda f: lambda x: sunsu.vmap(sunsu.grad(lambda x: f(x)["value"]))(jnp.stack([x, -x])),
        lambda f: reloaded(lambda x: f(jnp.tile(x, (2, 1))), spec("n, 3")).call,
    ],
    ids=["call", "jit", "grad", "vmap", "export"],
)
def test_a_stored_function_under_transformations(transform):
    loaded = export.deserialize(STORED.read_bytes())
    assert_close(transform(loaded.call)(X), transform(policy)(X))


def test_attributes(blob):
    loaded = export.deserialize(blob)
    assert (loaded.fun_name, loaded.platforms, loaded.nr_devices) == ("policy", ("cpu",), 1)
    assert list(map(str, loaded.out_avals)) == ["int32[batch]", "float32[]"]
    assert loaded.in_tree == sunsu.tree.structure(((0,), {}))
    assert loaded.has_vjp() and not loaded.vjp().has_vjp()
    assert loaded.serialize(vjp_order=1) == blob


def test_derivatives_go_as_far_as_they_were_stored():
    second = lambda f: sunsu.grad(sunsu.grad(f))(0.5)  # noqa: E731
    assert_close(second(reloaded(jnp.sin, 1.0, order=2).call), -np.sin(0.5))
    with pytest.raises(ValueError, match="No VJP is available"):
        second(reloaded(jnp.sin, 1.0, order=1).call)


def test_static_and_keyword_arguments_and_keys():
    function = sunsu.jit(lambda n, key, *, x: x[:n] * random.uniform(key), static_argnums=0)
    specs = export.symbolic_args_specs({"x": X}, "b, ...", constraints=["b >= 2"])
    loaded = export.deserialize(export.export(function)(2, random.key(0), **specs).serialize())
    assert_close(loaded.call(random.key(5), x=X), function(2, random.key(5), x=X))


def test_the_callers_settings_change_nothing():
    function = lambda x: random.uniform(random.key(0), x.shape) + x[0]  # noqa: E731
    with sunsu.threefry_partitionable(False):
        loaded, expected = reloaded(function, spec("b, 3")), function(X)
    with sunsu.numpy_rank_promotion("raise"), sunsu.enable_x64(True):
        assert_close(loaded.call(X), expected)


@pytest.mark.parametrize("generator", KEY_DTYPES)
def test_every_generator_keeps_its_stream(generator):
    def draw(x):
        keys = random.split(random.fold_in(random.key(x.argmax(), impl=generator), 1), 3)
        return random.bits(keys[0], x.shape), sunsu.vmap(random.bits)(keys[1:])

    with sunsu.disable_jit():
        sunsu.tree.map(np.testing.assert_array_equal, reloaded(draw, spec("b, 3")).call(X), draw(X))


def test_the_weights_may_be_deleted_afterwards():
    weights = jnp.array(WEIGHTS)
    exported = export.export(sunsu.jit(lambda x: x @ weights))(X)
    weights.delete()
    assert_close(exported.call(X), X @ WEIGHTS)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((4, 5), "float32", "Rank mismatch"),
        ((4, 5, 3), "int32", "Dtype mismatch"),
        ((4, 3, 2), "float32", r"args\[0\].shape\[2\] is 2, and was declared '3'"),
        ((5, 5, 3), "float32", "no whole 'a'"),
        ((4, 2, 3), "float32", "'b' must be at least 1"),
        ((4, 9, 3), "float32", "'a >= b' does not hold for a = 2, b = 7"),
    ],
)
def test_arguments_are_checked(shape, dtype, message):
    loaded = reloaded(jnp.sum, spec("2*a, a + b, 3", constraints=["a >= b"]))
    assert loaded.call(jnp.ones((4, 3, 3))) == 36
    with pytest.raises(ValueError, match=message):
        loaded.call(jnp.ones(shape, dtype))


def test_what_cannot_be_exported():
    (other,) = export.symbolic_shape("other")
    with pytest.raises(ValueError, match="result of `jit`"):
        export.export(jnp.sin)
    with pytest.raises(ValueError, match=r"Cannot solve for the dimension variables \['a'\]"):
        reloaded(jnp.sin, spec("a*a"))
    with pytest.raises(ValueError, match=r"Cannot solve for the dimension variables \['other'\]"):
        reloaded(lambda x: x * other, X)
    with pytest.raises(ValueError, match=r"Cannot solve for the dimension variables \['c'\]"):
        reloaded(jnp.sin, spec("a", constraints=["a >= 2*c"]))
    with pytest.raises(ValueError, match="mixing of symbolic scopes"):
        reloaded(lambda x, y: (x, y), spec("a"), spec("a"))
    with pytest.raises(ValueError, match="closes over"):
        sunsu.jit(lambda y: reloaded(lambda x: x * y, X))(X)
    with pytest.raises(ValueError, match="was exported for"):
        export.export(sunsu.jit(jnp.sin), platforms=["tpu"])(X).call(X)


def test_classes_are_found_only_by_registration(monkeypatch):
    Pair = collections.namedtuple("Pair", "first second")
    argument = Pair(X, collections.OrderedDict(b=X, a=None))
    with pytest.raises(ValueError, match="unregistered type"):
        reloaded(lambda pair: pair, argument)
    with monkeypatch.context() as patch:
        for table in ("_by_kind", "_by_name"):
            patch.setattr(export.trees, table, {})
        export.register_namedtuple_serialization(Pair, serialized_name="tests.Pair")
        export.register_pytree_node_serialization(
            collections.OrderedDict,
            serialized_name="OrderedDict",
            serialize_auxdata=lambda keys: json.dumps(keys).encode(),
            deserialize_auxdata=lambda text: tuple(json.loads(text)),
        )
        loaded = reloaded(lambda pair: pair, argument)
        assert_close(loaded.call(argument), argument)
        blob = loaded.serialize()
    with pytest.raises(ValueError, match=r"unregistered type 'tests\.Pair'"):
        export.deserialize(blob)


def resealed(blob, old, new):
    """`blob` with a change of equal length, and a checksum that matches it."""
    body = blob[:-32].replace(old, new)
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda blob: blob[:0], "truncated"),
        (lambda blob: blob[:-1], "truncated"),
        (lambda blob: blob + b"\0", "damaged"),
        (lambda blob: blob.replace(b"tanh", b"sinh"), "damaged"),
        (lambda blob: blob[:8] + b"\2" + blob[9:], "format 2.*Upgrade"),
        (lambda blob: b"PK" + blob, "do not come from"),
        (lambda blob: resealed(blob, b'"tanh"', b'"eval"'), r"lacks the operations \['eval'\]"),
        (lambda blob: resealed(blob, b'"inputs"', b'"absent"'), "malformed"),
    ],
)
def test_a_bad_file_is_refused(blob, change, message):
    with pytest.raises(ValueError, match=message):
        export.deserialize(change(blob))


def test_a_file_of_jax_is_refused():
    with pytest.raises(ValueError, match="written by JAX"):
        export.deserialize(Path(__file__).with_name("from_jax.bin").read_bytes())
