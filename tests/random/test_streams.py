"""Every function of `random` against JAX: the same stream eagerly, compiled and under vmap."""

import contextlib
import functools
import warnings

import jax
import numpy as np
import pytest
from oracle import assert_same

import sunsu

SHAPE = (5, 7)
ROW = np.array([0.05, 0.4, 1.0, 1.5, 3.0, 12.0, 150.0], np.float32)
CHANCES = np.array([0.05, 0.1, 0.2, 0.0, 0.3, 0.25, 0.1], np.float32)
TABLE = np.arange(35, dtype=np.float32).reshape(SHAPE) % 4
COVARIANCE = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.3], [0.1, 0.3, 3.0]], np.float32)
ODD = np.array([0.0, -1.0, np.nan, 2.0, 20.0], np.float32)
EXACT, CLOSE, HALF = 0, 2e-5, 2e-2


def case(name, *args, tolerance=CLOSE, default=False, x64=False, impl=None, **keywords):
    marks = () if default else pytest.mark.exhaustive
    return pytest.param(name, args, keywords, tolerance, x64, impl, marks=marks, id=name)


def exact(name, *args, **keywords):
    return case(name, *args, tolerance=EXACT, **keywords)


PHILOX = "philox4x32"
CASES = [
    exact("split", default=True),
    exact("split", (2, 3)),
    exact("split", num=17, impl=PHILOX, default=True),
    exact("fold_in", 2**32 - 1, default=True),
    exact("fold_in", np.int32(-1), impl=PHILOX),
    exact("clone"),
    exact("key_data"),
    *[exact("bits", SHAPE, f"uint{width}", x64=True) for width in (8, 16, 32, 64)],
    *[exact("bits", SHAPE, f"uint{width}", x64=True, impl=PHILOX) for width in (8, 32, 64)],
    exact("bits", (0, 3)),
    exact("uniform", default=True),
    *[exact("uniform", SHAPE, dtype, x64=True) for dtype in ("float16", "bfloat16", "float64")],
    case("uniform", SHAPE, minval=-3, maxval=7.3, tolerance=1e-6, default=True),
    case("uniform", SHAPE, "float32", ROW, 200.0, tolerance=1e-6),
    case("normal", SHAPE, tolerance=1e-6, default=True),
    case("normal", [5000], tolerance=1e-6, impl=PHILOX),
    case("normal", 3, "complex64"),
    case("normal", SHAPE, x64=True, tolerance=1e-13),
    exact("normal", SHAPE, "bfloat16"),
    exact("normal", SHAPE, "float16"),
    case("truncated_normal", -2, 1.5, SHAPE),
    case("truncated_normal", -ROW, np.inf),
    exact("bernoulli", 0.3, SHAPE, default=True),
    exact("bernoulli", CHANCES),
    exact("bernoulli", 0.3, SHAPE, "high"),
    exact("bernoulli", shape=SHAPE, x64=True),
    exact("rademacher", SHAPE),
    exact("rademacher", SHAPE, "float32", x64=True),
    exact("randint", SHAPE, -5, 100, default=True),
    exact("randint", SHAPE, 0, 2**31 - 1),
    exact("randint", SHAPE, np.arange(7), 4),
    exact("randint", SHAPE, 0.5, 9.5),
    exact("randint", SHAPE, -300, 300, "int8"),
    exact("randint", SHAPE, 0, 256, "uint8"),
    exact("randint", SHAPE, -4, np.uint32(2**32 - 1), "uint32"),
    exact("randint", SHAPE, 5, np.uint32(2**32 - 1), "int32"),
    exact("randint", SHAPE, 0, 2**32, "uint32", x64=True),
    exact("randint", SHAPE, -(2**40), 2**50, x64=True),
    exact("permutation", 9, default=True),
    exact("permutation", 2000),
    exact("permutation", 0),
    exact("permutation", TABLE, 1),
    exact("permutation", TABLE, -1, True),
    exact("choice", 10, SHAPE),
    exact("choice", 10, (2, 2), False),
    exact("choice", ROW, SHAPE, p=CHANCES, default=True),
    exact("choice", TABLE, (3,), False, CHANCES, 1),
    exact("choice", 7, (3,), False, CHANCES, x64=True),
    exact("choice", 7, (3,), True, CHANCES, x64=True),
    exact("choice", TABLE),
    exact("choice", 0, (0,)),
    exact("categorical", TABLE, default=True),
    exact("categorical", TABLE, 0, (3, 7), mode="high"),
    exact("categorical", TABLE[:1], shape=(3, 4)),
    exact("categorical", TABLE, shape=(2, 2, 5), replace=False),
    *[case(name, SHAPE) for name in ("exponential", "laplace", "logistic", "cauchy", "maxwell")],
    *[case("gumbel", SHAPE, mode=mode) for mode in (None, "high", "highest")],
    case("gumbel", SHAPE, mode="highest", x64=True, tolerance=1e-12),
    case("gumbel", SHAPE, "float16", "highest", tolerance=HALF),
    exact("truncated_normal", -2, 2, SHAPE, "bfloat16"),
    case("lognormal", 0.5, SHAPE),
    case("lognormal", shape=SHAPE),
    case("pareto", ROW + 1),
    case("rayleigh", ROW, SHAPE),
    case("weibull_min", 2.0, 1.5, SHAPE),
    case("triangular", -1.0, 0.5, ROW + 1, SHAPE),
    case("wald", 0.7, SHAPE),
    case("double_sided_maxwell", 1.0, 2.0, SHAPE),
    case("double_sided_maxwell", ROW, 2.0),
    case("multivariate_normal", ROW[:3], COVARIANCE, (4,)),
    case("multivariate_normal", TABLE[:, :3], COVARIANCE, method="svd"),
    case("multivariate_normal", ROW[:3], COVARIANCE, method="eigh"),
    case("orthogonal", 3, (2,)),
    case("orthogonal", 2, m=4, dtype="complex64"),
    case("gamma", ROW, SHAPE, default=True),
    case("gamma", 1.0, (3000,)),
    case("gamma", ODD),
    case("gamma", 2.5, x64=True, impl=PHILOX, tolerance=1e-12),
    case("loggamma", ROW / 100, SHAPE),
    case("beta", ROW, 2.0, SHAPE),
    case("dirichlet", ROW, (3,)),
    case("chisquare", ROW, SHAPE),
    case("f", 3.0, TABLE + 1),
    case("t", 4.0, SHAPE),
    case("generalized_normal", 1.5, SHAPE),
    case("ball", 3, shape=(4,)),
    case("ball", 2, 1.0),
    exact("geometric", 0.2, SHAPE),
    exact("poisson", ROW, SHAPE, default=True),
    exact("poisson", ODD),
    exact("poisson", 30, (500,), "int16"),
    exact("binomial", 10 * ROW, CHANCES * 3, SHAPE),
    exact("binomial", 40, 0.4, (2000,)),
    exact("binomial", ODD[:, None], np.array([0, 1, -1, 2, np.nan, 0.5], np.float32)),
    exact("binomial", np.inf, 0.3),
    exact("multinomial", 100, CHANCES),
    exact("multinomial", ROW[2:], CHANCES, shape=SHAPE, dtype="int32"),
]
CHECKED_BELOW = {"key", "PRNGKey", "key_dtype", "key_impl", "wrap_key_data"}


@contextlib.contextmanager
def wide(enabled):
    with jax.enable_x64(enabled), sunsu.enable_x64(enabled):
        yield


def numbers(library, result):
    is_key = library.dtypes.issubdtype(result.dtype, library.dtypes.prng_key)
    return library.random.key_data(result) if is_key else result


def test_the_table_has_every_function():
    public = {name for name in dir(jax.random) if not name.startswith("_")} - {"random_gamma_p"}
    assert set(sunsu.random.__all__) == public | {"Key"}
    assert {each.id for each in CASES} | CHECKED_BELOW == public


def optimised(function):
    """As JAX's users run it. The tests' oracle fuses no multiply-adds, which moves `poisson`."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 3})


@pytest.mark.parametrize(("name", "args", "keywords", "tolerance", "x64", "impl"), CASES)
def test_stream(name, args, keywords, tolerance, x64, impl):
    def draw(key, library=sunsu):
        return numbers(library, getattr(library.random, name)(key, *args, **keywords))

    with wide(x64):
        keys = [sunsu.random.key(seed, impl=impl) for seed in (7, 8)]
        oracle = functools.partial(draw, library=jax)
        oracle = optimised(oracle) if name == "poisson" else oracle
        expected = [oracle(jax.random.key(seed, impl=impl)) for seed in (7, 8)]
        assert_same(draw(keys[0]), expected[0], tolerance)
        assert_same(sunsu.jit(draw)(keys[0]), expected[0], tolerance)
        assert_same(list(sunsu.vmap(draw)(sunsu.numpy.stack(keys))), expected, tolerance)


@pytest.mark.parametrize("shape", [(), (3,), (16,), (5, 7), (4097,)])
def test_normal_bits_do_not_depend_on_how_they_are_run(shape):
    key = sunsu.random.key(1)
    eager = sunsu.random.normal(key, shape)
    assert_same(sunsu.jit(lambda key: sunsu.random.normal(key, shape))(key), eager, EXACT)
    mapped = sunsu.vmap(lambda key: sunsu.random.normal(key, shape))(key[None])
    assert_same(mapped[0], eager, EXACT)


@pytest.mark.exhaustive
def test_poisson_keeps_to_the_stream_when_small_and_large_rates_mix():
    def counts(library):
        keys = library.random.split(library.random.key(0), 2000)
        draw = library.vmap(library.random.poisson, (0, None))
        return np.asarray((optimised(draw) if library is jax else draw)(keys, ROW))

    # JAX's logarithm is not always correctly rounded, which now and then flips a rejection.
    assert (counts(sunsu) != counts(jax)).any(axis=1).mean() < 0.005


def test_a_shorter_draw_is_a_prefix_of_a_longer_one():
    key = sunsu.random.key(0)
    longest = np.asarray(sunsu.random.uniform(key, (256,)))
    for shape in [(17,), (3, 9), (2, 5, 7)]:
        drawn = sunsu.random.uniform(key, shape)
        assert drawn.shape == shape
        assert np.array_equal(np.ravel(drawn), longest[: drawn.size])


SEEDS = [0, 42, -1, 2**32 + 5, 2**63 - 1, True, np.int8(-1), np.uint32(2**32 - 1), np.int64(-2)]


@pytest.mark.parametrize("impl", [None, PHILOX])
@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_seeds(impl, x64):
    with wide(x64):
        for seed in SEEDS:
            expected = jax.random.PRNGKey(seed, impl=impl)
            assert_same(sunsu.random.PRNGKey(seed, impl=impl), expected, EXACT)
            assert_same(sunsu.random.key_data(sunsu.random.key(seed, impl=impl)), expected, EXACT)
        traced = sunsu.jit(lambda seed: sunsu.random.PRNGKey(seed, impl=impl))(-7)
        assert_same(traced, jax.random.PRNGKey(-7, impl=impl), EXACT)


@pytest.mark.parametrize("impl", ["threefry2x32", PHILOX])
def test_legacy_keys_follow_the_default_generator(impl):
    def run(library):
        random = library.random
        with library.default_prng_impl(impl):
            key = random.PRNGKey(3)
            wrapped = random.wrap_key_data(key)
            names = [random.key_impl(key), str(wrapped.dtype), str(random.key_dtype())]
            derived = [random.split(key, 3), random.fold_in(key, 1), random.clone(key)]
            drawn = [random.bits(np.asarray(key), (2,)), random.bits(wrapped, (2,))]
            return names, derived + drawn + [library.jit(lambda k: random.split(k))(key)]

    (names, arrays), (expected_names, expected) = run(sunsu), run(jax)
    assert names == expected_names
    assert_same(arrays, expected, EXACT)


DIFFERENTIABLE = {
    "gamma": lambda random, key, x: random.gamma(key, x),
    "loggamma": lambda random, key, x: random.loggamma(key, x),
    "beta": lambda random, key, x: random.beta(key, x, 2 * x),
    "dirichlet": lambda random, key, x: random.dirichlet(key, x) * ROW,
    "t": lambda random, key, x: random.t(key, x + 1),
    "chisquare": lambda random, key, x: random.chisquare(key, x),
    "uniform": lambda random, key, x: random.uniform(key, x.shape, minval=-x, maxval=x * x),
    "truncated_normal": lambda random, key, x: random.truncated_normal(key, -x, x / 100),
    "wald": lambda random, key, x: random.wald(key, x / 100),
    "poisson": lambda random, key, x: random.poisson(key, x) * x,
}


@pytest.mark.parametrize(
    "name",
    ["gamma", *(pytest.param(n, marks=pytest.mark.exhaustive) for n in list(DIFFERENTIABLE)[1:])],
)
def test_reparameterised_gradient(name):
    def gradient(library):
        return library.grad(lambda x, key: DIFFERENTIABLE[name](library.random, key, x).sum())

    expected = gradient(jax)(ROW, jax.random.key(2))
    assert_same(gradient(sunsu)(ROW, sunsu.random.key(2)), expected, 3e-4)
    assert_same(sunsu.jit(gradient(sunsu))(ROW, sunsu.random.key(2)), expected, 3e-4)


MISTAKES = [
    (TypeError, "takes a key", lambda m, key: m.random.normal(0)),
    (TypeError, "takes a key", lambda m, key: m.random.normal(np.zeros(3, np.uint32))),
    (ValueError, "single key", lambda m, key: m.random.normal(m.random.split(key))),
    (TypeError, "known integers", lambda m, key: m.random.normal(key, (2.5,))),
    (TypeError, "static_argnums", lambda m, key: m.jit(lambda n: m.random.normal(key, (n,)))(2)),
    (ValueError, "float or complex", lambda m, key: m.random.normal(key, (), "int32")),
    (TypeError, "integer dtype", lambda m, key: m.random.randint(key, (), 0, 5, "float32")),
    (TypeError, "must be a float", lambda m, key: m.random.bernoulli(key, 1)),
    (ValueError, "broadcast", lambda m, key: m.random.gamma(key, ROW, (2,))),
    (ValueError, "replace=False", lambda m, key: m.random.choice(key, 3, (4,), False)),
    (ValueError, "weights", lambda m, key: m.random.choice(key, 3, p=CHANCES)),
    (TypeError, "population", lambda m, key: m.random.permutation(key, 2.0)),
    (TypeError, "scalar", lambda m, key: m.random.fold_in(key, np.arange(2))),
    (OverflowError, "from 0", lambda m, key: m.random.fold_in(key, -1)),
    (OverflowError, "64 signed bits", lambda m, key: m.random.key(2**63)),
    (TypeError, "integer seed", lambda m, key: m.random.key(1.5)),
    (TypeError, "scalar seed", lambda m, key: m.random.key(np.arange(2))),
    (ValueError, "no generator", lambda m, key: m.random.key(0, impl="dice")),
    (TypeError, "uint32", lambda m, key: m.random.wrap_key_data(np.zeros(2, np.int32))),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES)
def test_mistakes_raise_what_jax_raises(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake(sunsu, sunsu.random.key(0))
    with pytest.raises(error):
        mistake(jax, jax.random.key(0))


def test_custom_prng_makes_every_key_typed():
    def keys(library):
        raw = library.random.PRNGKey(1)
        with library.enable_custom_prng(), warnings.catch_warnings(action="ignore"):
            return library.random.PRNGKey(1), library.random.split(raw)

    assert_same(keys(sunsu), keys(jax))


def test_legacy_keys_can_be_refused():
    raw = sunsu.random.PRNGKey(1)
    with sunsu.legacy_prng_key("error"), pytest.raises(ValueError, match="legacy uint32 key"):
        sunsu.random.uniform(raw)
