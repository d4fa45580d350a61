"""Every function of `nn` against JAX: values, types and gradients, eagerly and compiled."""

import jax
import numpy as np
import pytest
from oracle import assert_same

import sunsu

generator = np.random.default_rng(0)


def normal(*shape):
    return generator.normal(size=shape).astype(np.float32)


KINKS = np.array([-100, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 7, 100], np.float32)
SPECIAL = np.array([-np.inf, np.nan, np.inf], np.float32)
X = 3 * normal(3, 4)
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
LIVE = MASK | (np.arange(4) == 0)
QUERY, KEY, VALUE = normal(2, 3, 4, 8), normal(2, 5, 2, 8), normal(2, 5, 2, 8)

ACTIVATIONS = """relu gelu softplus celu elu hard_sigmoid hard_silu hard_swish hard_tanh identity
leaky_relu log_sigmoid mish relu6 selu sigmoid silu soft_sign sparse_plus sparse_sigmoid squareplus
swish tanh""".split()  # noqa: SIM905


def case(name, *args, default=False, **keywords):
    marks = () if default else pytest.mark.exhaustive
    return pytest.param(name, args, keywords, marks=marks, id=name)


def attention(default=False, **keywords):
    return case("dot_product_attention", QUERY, KEY, VALUE, default=default, **keywords)


CASES = [
    *[case(name, KINKS, default=name in ACTIVATIONS[:3]) for name in ACTIVATIONS],
    *[case(name, x) for name in ACTIVATIONS for x in (0.5, KINKS.astype(np.float16))],
    *[case(name, np.arange(-2, 8)) for name in ("relu", "relu6", "gelu", "softplus", "elu")],
    case("gelu", KINKS, approximate=False),
    case("gelu", 0.5, approximate=False),
    case("elu", KINKS, 0.3),
    case("celu", KINKS, 0.3),
    case("leaky_relu", KINKS, 0.3),
    case("squareplus", KINKS, 1.0),
    case("log1mexp", np.array([1e-8, 0.5, 2, 50], np.float32)),
    case("glu", X),
    case("softmax", X, default=True),
    case("softmax", 100 * X, (0, 1)),
    case("softmax", X, where=LIVE),
    case("softmax", X[:, :0]),
    case("softmax", np.arange(3)),
    case("log_softmax", X, 0, default=True),
    case("log_softmax", X, where=LIVE),
    case("logsumexp", 100 * X, default=True),
    case("logsumexp", 2.0),
    case("logsumexp", np.arange(3)),
    case("logsumexp", X, 1, keepdims=True, where=LIVE),
    case("logsumexp", X, 0, X[0]),
    case("logsumexp", X, 1, X[0], return_sign=True),
    case("logsumexp", X + 1j * X[::-1], 1),
    case("logsumexp", X + 1j * X[::-1], 1, return_sign=True),
    case("logmeanexp", X, 1, LIVE),
    case("logmeanexp", X),
    case("standardize", X),
    case("standardize", X, 1, where=np.arange(4) != 1, algorithm="stable"),
    case("standardize", X, mean=1.0, variance=2.0),
    case("one_hot", np.array([[0, 3], [-1, 4]]), 4, default=True),
    case("one_hot", np.array([1, 44], np.uint8), 200, dtype=bool, axis=0),
    case("one_hot", 2, 3),
    case("scaled_dot_general", X, X, (((1,), (1,)), ((), ()))),
    attention(default=True, is_causal=True),
    attention(bias=normal(4, 3, 5), mask=normal(2, 1, 3, 5) > 0, scale=0.2),
    attention(local_window_size=(1, 0), return_residual=True),
    attention(local_window_size=1),
    attention(query_seq_lengths=np.array([2, 3]), key_value_seq_lengths=np.array([5, 1])),
    case("dot_product_attention", *(x[0].astype(np.float32) for x in (QUERY, KEY, VALUE))),
    case("dot_product_attention", *(x.astype(jax.numpy.bfloat16) for x in (QUERY, KEY, VALUE))),
]
NOT_BUILT = {"get_scaled_dot_general_config"}  # It describes floats of 8 and 4 bits.


def public(module):
    return {name for name in dir(module) if not name.startswith("_")}


def test_the_table_has_every_function():
    assert set(sunsu.nn.__all__) == public(jax.nn) - NOT_BUILT
    assert {each.id for each in CASES} == set(sunsu.nn.__all__) - {"initializers", "scaled_matmul"}


@pytest.mark.parametrize(("name", "args", "keywords"), CASES)
def test_function(name, args, keywords):
    x, *rest = args
    dtype = np.asarray(x).dtype
    tolerance = 2e-2 if dtype.itemsize == 2 else 1e-5

    def of(library):
        return lambda x: getattr(library.nn, name)(x, *rest, **keywords)

    def gradient(library):
        def scalar(x):
            result = library.tree.leaves(of(library)(x))[0]
            # With equal weights, the gradient of a softmax would cancel to rounding errors.
            weights = 1 + np.arange(result.size, dtype=np.float32).reshape(result.shape) % 3
            return (weights * library.numpy.tanh(result / 8)).sum()

        return library.grad(scalar)

    expected = jax.jit(of(jax))(x)
    assert_same(of(sunsu)(x), expected, tolerance)
    assert_same(sunsu.jit(of(sunsu))(x), expected, tolerance)
    if dtype == np.float32:
        assert_same(sunsu.jit(gradient(sunsu))(x), jax.jit(gradient(jax))(x), tolerance)


def test_scaled_matmul_scales_each_block():
    left, right, scales = normal(2, 3, 8), normal(2, 5, 8), (normal(2, 3, 2), normal(2, 5, 4))
    scaled = left * np.repeat(scales[0], 4, -1), right * np.repeat(scales[1], 2, -1)
    want = np.einsum("bmk,bnk->bmn", *scaled)
    np.testing.assert_allclose(sunsu.nn.scaled_matmul(left, right, *scales), want, 1e-5, 1e-5)
    with pytest.raises(ValueError, match="blocks divide K"):
        sunsu.nn.scaled_matmul(left, right, normal(2, 3, 3), scales[1])


def test_one_hot_takes_a_list():
    assert sunsu.nn.one_hot([[1], [3]], 3).tolist() == [[[0, 1, 0]], [[0, 0, 0]]]


# The activations have their limits in `accuracy`. Several of JAX's are NaN there.
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_infinities_and_nan(name):
    for x in (SPECIAL, SPECIAL[:1], SPECIAL[::2]):
        assert_same(getattr(sunsu.nn, name)(x), getattr(jax.nn, name)(x), 1e-6)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_a_row_that_is_all_masked(name):
    actual, expected = (getattr(m.nn, name)(X, axis=1, where=MASK) for m in (sunsu, jax))
    assert_same(actual, expected, 1e-5)


def test_narrow_labels_do_not_wrap_around():
    assert np.flatnonzero(sunsu.nn.one_hot(np.uint8(1), 300)).tolist() == [1]


def initializer(name, *args, shape=(3, 4, 5), kind=None, default=False, **keywords):
    marks = () if default else pytest.mark.exhaustive
    return pytest.param(name, args, keywords, shape, kind, marks=marks, id=name)


PRESETS = [
    f"{family}_{distribution}"
    for family in ("lecun", "glorot", "xavier", "he", "kaiming")
    for distribution in ("normal", "uniform")
]
INITIALIZERS = [
    *[initializer(name, default=name == "lecun_normal") for name in PRESETS],
    *[initializer(name) for name in ("zeros", "ones", "uniform", "normal", "truncated_normal")],
    initializer("constant", np.arange(5)),
    initializer("constant", 3, dtype="int32"),
    initializer("normal", 0.5, kind="bfloat16"),
    initializer("truncated_normal", 0.5, lower=0.0, upper=1.0),
    initializer("he_normal", (0, 1), 2),
    initializer("glorot_uniform", batch_axis=0, kind="float16"),
    *[
        initializer("variance_scaling", 1.5, mode, distribution, kind=kind)
        for mode, distribution in [
            ("fan_out", "normal"),
            ("fan_geo_avg", "uniform"),
            ("fan_avg", "truncated_normal"),
        ]
        for kind in ("float32", "complex64")
    ],
    initializer("orthogonal", 2.0),
    initializer("orthogonal", column_axis=0, shape=(6, 2, 2)),
    initializer("delta_orthogonal", shape=(4, 3, 2, 5)),
]


def test_the_table_has_every_initializer():
    assert set(sunsu.nn.initializers.__all__) == public(jax.nn.initializers)
    assert {each.id for each in INITIALIZERS} | {"Initializer"} == public(jax.nn.initializers)


@pytest.mark.parametrize(("name", "args", "keywords", "shape", "kind"), INITIALIZERS)
def test_initializer(name, args, keywords, shape, kind):
    def weights(key, library=sunsu):
        init = getattr(library.nn.initializers, name)
        init = init if name in ("zeros", "ones") else init(*args, **keywords)
        return init(key, shape) if kind is None else init(key, shape, kind)

    expected = weights(jax.random.key(4), jax)
    tolerance = 1e-2 if expected.dtype.itemsize == 2 else 1e-5
    assert_same(weights(sunsu.random.key(4)), expected, tolerance)
    assert_same(sunsu.jit(weights)(sunsu.random.key(4)), expected, tolerance)


MISTAKES = [
    (ValueError, "multiple of K", lambda nn: nn.dot_product_attention(QUERY, KEY, VALUE[:1])),
    (ValueError, "CPU", lambda nn: nn.dot_product_attention(*[KEY] * 3, implementation="cudnn")),
    (ValueError, "in_axis", lambda nn: nn.initializers.he_normal()(sunsu.random.key(0), (3,))),
    (ValueError, "algorithm", lambda nn: nn.standardize(X, algorithm="slow")),
    (TypeError, "num_classes", lambda nn: sunsu.jit(nn.one_hot)(1, 3)),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES)
def test_mistakes(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake(sunsu.nn)
