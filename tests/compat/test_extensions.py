"""Generators, dtypes and callbacks of the user's own, and other small names, against JAX."""

import functools
import importlib
import pickle

import numpy as np
import pytest
from oracle import check

import sunsu
import sunsu.numpy as jnp
from sunsu import P, lax
from sunsu.compat.adapters import backends, generators
from sunsu.engine.base import settings

X = np.linspace(0.2, 1.7, 6, dtype=np.float32).reshape(2, 3)


def extension(library):
    return generators if library is sunsu else importlib.import_module("jax.extend.random")


def hashing(library, words=2, step=0x9E3779B9):
    """A poor generator, in which a draw is no prefix of a longer one."""
    jnp = library.numpy

    def mixed(x):
        x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
        return x ^ x >> 15

    def random_bits(key, width, shape):
        size = int(np.prod(shape))
        counters = jnp.arange(size, 2 * size, dtype="uint32").reshape(shape) * np.uint32(step)
        return mixed(mixed(counters + key[0]) ^ key[-1]).astype(f"uint{width}")

    return extension(library).define_prng_impl(
        key_shape=(words,),
        seed=lambda seed: mixed(seed.astype("uint32") + jnp.arange(words, dtype="uint32")),
        split=lambda key, shape: random_bits(~key, 32, (*shape, words)),
        random_bits=random_bits,
        fold_in=lambda key, data: mixed(key + data),
    )


@pytest.mark.parametrize(
    "words", [2, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (1, 4))]
)
def test_a_generator_of_the_users(words):
    def draws(library, seed):
        random = library.random
        keys = random.split(random.key(seed, impl=hashing(library, words)), 3)
        folded = library.vmap(random.fold_in)(keys, library.numpy.arange(3))
        same = random.wrap_key_data(random.key_data(keys[0]), impl=random.key_impl(keys))
        return random.key_data(folded), random.normal(same, (5,)), library.vmap(random.bits)(folded)

    check(draws, seed=np.int32(7))


@pytest.mark.exhaustive
def test_the_rejection_loops_follow_a_generator_of_the_users():
    def draws(library):
        first, second = library.random.split(library.random.key(1, impl=hashing(library)))
        return library.random.gamma(first, 0.7, (4,)), library.random.permutation(second, 9)

    check(draws, compiled=False)


def test_generators_are_not_taken_for_each_other(tmp_path):
    keys = [sunsu.random.key(0, impl=hashing(sunsu, step=step)) for step in (3, 5)]
    assert sunsu.random.bits(keys[0]) != sunsu.random.bits(keys[1])
    with pytest.raises(ValueError, match="no generator"):
        pickle.loads(pickle.dumps(keys[0]))
    with pytest.raises(TypeError, match="cannot be saved"):
        sunsu.save(tmp_path / "keys", keys)
    with pytest.raises(NotImplementedError, match="128 bits"):
        hashing(sunsu, 8)


def test_the_parts_of_the_built_in_generators():
    def parts(library, count):
        module = extension(library)
        impl, keys = module.rbg_prng_impl, module.random_seed(count, module.threefry_prng_impl)
        words = impl.fold_in(impl.split(impl.seed(count[1]), (2,))[1], count[2])
        hashed = module.threefry_2x32(tuple(words[:2]), count)
        gammas = library.random.random_gamma_p.bind(
            keys, library.numpy.ones((3, 2)), log_space=False
        )
        return keys, impl.random_bits(words, 16, (3,)), hashed, gammas

    check(parts, count=np.arange(3, dtype=np.uint32), compiled=False)


def test_a_dtype_whose_tangents_have_another():
    def gradients(library, x):
        jnp, lax = library.numpy, library.lax
        dtype = library.experimental.primal_tangent_dtype(jnp.int8, jnp.bfloat16)

        @library.custom_jvp
        def quantise(x):
            return lax.convert_element_type((x * 50).astype("int8"), dtype)

        @library.custom_vjp
        def total(q):
            return lax.convert_element_type(q, "int8").astype("float32").sum()

        quantise.defjvps(lambda tangent, *_: tangent.astype("bfloat16"))
        total.defvjp(lambda q: (total(q), None), lambda _, g: (jnp.full(3, 2 * g, "bfloat16"),))
        through = library.vmap(library.value_and_grad(lambda x: total(quantise(x))))(x)
        return through, library.grad(library.jit(total), allow_int=True)(quantise(x[0]))

    check(lambda library, x: library.jit(functools.partial(gradients, library))(x), x=X)
    assert gradients(sunsu, X)[1].tolist() == [2, 2, 2]  # JAX can only stage such arrays.
    dtype = sunsu.experimental.primal_tangent_dtype(jnp.int8, jnp.float32)
    array = lax.convert_element_type(jnp.int8(3), dtype)
    assert [isinstance(x, sunsu.experimental.EArray) for x in (array, jnp.ones(1))] == [True, False]
    with pytest.raises(ValueError, match="Cannot convert"):
        lax.convert_element_type(array, "float32")


def test_a_callback_writes_its_results():
    def shifted(library, x):
        def add(context, out, x, amount):
            np.asarray(out["sum"])[...] += np.asarray(amount)
            np.asarray(out["twice"])[...] = 2 * np.asarray(x)

        make = importlib.import_module(f"{library.__name__}.experimental.buffer_callback")
        options = {"input_output_aliases": {0: 0}, "vmap_method": "broadcast_all"}
        function = make.buffer_callback(add, {"sum": X[0], "twice": X[0]}, **options)
        return library.vmap(function, (0, None))(x, x[1])

    check(shifted, x=X)


@pytest.mark.skipif(jnp.complex32 is None, reason="This ml_dtypes lacks it.")
def test_short_complex_numbers_are_only_names():
    assert jnp.result_type(jnp.complex32, 1.0) == jnp.complex32
    assert jnp.issubdtype(jnp.bcomplex32, jnp.complexfloating)
    with pytest.raises(TypeError, match="dtype complex32"):
        jnp.zeros(2, jnp.complex32)


def test_types_name_the_axes_of_the_mesh():
    rows, seen = sunsu.avals.MeshAxis("rows"), []
    with (
        settings.override("jax_num_cpu_devices", 2),
        sunsu.set_mesh(sunsu.make_mesh([2], ["rows"])),
    ):
        x = sunsu.device_put(X, P("rows"))
        assert sunsu.avals.f32[2 @ rows, 3] is sunsu.typeof(x)
        sunsu.shard_map(lambda x: seen.append(sunsu.typeof(x)), out_specs=None)(x)
    manual = sunsu.sharding.ManualAxisType(varying={"rows"})
    assert seen[0].manual_axis_type == manual
    assert (
        sunsu.typeof(sunsu.ShapeDtypeStruct((1, 3), "float32", manual_axis_type=manual)) is seen[0]
    )
    with pytest.raises(ValueError, match="Explicit axes"):
        sunsu.avals.f32[2 @ rows]


def test_a_registered_cache_is_cleared_with_the_backends():
    cache = functools.lru_cache(abs)
    backends.register_backend_cache(cache, "a test")
    cache(1)
    backends.clear_backends()
    assert cache.cache_info().currsize == 0


def test_numbers_without_a_key_differ_at_each_run():
    draw = sunsu.jit(lambda: (lax.rng_uniform(2.0, 3.0, (99,)), lax.rng_uniform(-1, 2, (999,))))
    (first, whole), (second, _) = draw(), draw()
    assert set(whole.tolist()) == {-1, 0, 1} and (first != second).any()
    assert 2 <= first.min() < first.max() < 3
