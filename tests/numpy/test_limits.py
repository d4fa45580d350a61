"""Values at the limits of dtypes and sizes, where an intermediate step could wrap or round."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
import sunsu.test_util
from sunsu import lax

INF, NAN = np.inf, np.nan
SCOPE = {"sunsu": sunsu, "jnp": jnp, "lax": lax, "np": np, "inf": INF, "nan": NAN}

EXPECTED = {
    # Python integers that fit the result, but not int32.
    "jnp.zeros(2, 'uint32').at[0].set(4_000_000_000)": [4e9, 0],
    "jnp.ones(2, 'uint32').at[1].add(4_000_000_000)": [1, 4e9 + 1],
    "jnp.zeros(1, 'complex64').at[0].set(2**40)": [2**40],
    "jnp.full(1, 2**70, float)": [2.0**70],
    "jnp.full_like(jnp.ones(1), 2**40)": [2**40],
    "jnp.astype(2**40, float)": 2**40,
    "lax.full((), -(2**80), float)": -(2.0**80),
    "jnp.pad(jnp.ones(1, 'uint32'), 1, constant_values=2**31)": [2**31, 1, 2**31],
    "jnp.pad(jnp.ones(1, 'uint32'), 1, constant_values=(2**31 + 1, 5))": [2**31 + 1, 1, 5],
    "jnp.ones(1, 'uint32').max(initial=2**32 - 1)": 2**32 - 1,
    "jnp.ones(1, 'uint32').take(jnp.array([3]), fill_value=2**31)": [2**31],
    "jnp.unique(jnp.ones(2, 'uint32'), size=2, fill_value=2**31)": [1, 2**31],
    "jnp.nan_to_num(jnp.array(inf), posinf=2**40)": 2**40,
    "jnp.linspace(0, 2**40, 3)": [0, 2**39, 2**40],
    "jnp.arange(2**31, 2**31 + 2, dtype='uint32')": [2**31, 2**31 + 1],
    "jnp.arange(3)[2**70]": 2,
    "jnp.tri(2, k=2**40)": [[1, 1], [1, 1]],
    "jnp.triu(jnp.ones((2, 2)), np.int64(-(2**32)))": [[1, 1], [1, 1]],
    "jnp.tril(jnp.ones((2, 2)), jnp.array(2**31 - 1))": [[1, 1], [1, 1]],
    "jnp.eye(2, k=jnp.array(2**32 - 1, 'uint32'))": [[0, 0], [0, 0]],
    # Narrow integers beside sizes that they cannot hold.
    "jnp.unravel_index(jnp.uint8(200), (2, 300))": [0, 200],
    "jnp.unravel_index(jnp.int8(-1), (2, 300))": [1, 299],
    "jnp.put(jnp.zeros(300), jnp.uint8(200), 1, 'wrap', inplace=False).argmax()": 200,
    "jnp.choose(jnp.int8(100), jnp.arange(200), mode='clip')": 100,
    "jnp.repeat(jnp.arange(3), jnp.full(3, 200, 'uint8'), total_repeat_length=600).sum()": 600,
    "jnp.searchsorted(jnp.arange(100, dtype='uint8'), 300)": 100,
    "jnp.isin(jnp.array([2**32 - 1], 'uint32'), jnp.array([-1]))": [False],
    "jnp.add.reduceat(jnp.ones(300), jnp.array([0, 100], 'uint8'))": [100, 200],
    "lax.index_take(jnp.arange(300), (jnp.array([200], 'uint8'),), (0,))": [200],
    "lax.ragged_dot(jnp.ones((300, 1)), jnp.ones((3, 1, 1)), jnp.full(3, 100, 'int8')).sum()": 300,
    # Counts and ranks that floats round.
    "jnp.histogram(jnp.ones(1024, 'bfloat16'), 1)[0]": [1024],
    "jnp.bincount(jnp.zeros(1024, int), jnp.ones(1024, 'bfloat16'), length=1)": [1024],
    "jnp.mean(jnp.full(100, 1000, 'float16'), dtype='float16')": 1000,
    "jnp.std(jnp.array([0, 1000], 'float16'))": 500,
    "jnp.linspace(0, 100, 101, dtype=int)": np.arange(101),
    "jnp.geomspace(1, 10**9, 10, dtype=int)": 10 ** np.arange(10),
    "jnp.arange(1000, 2000, 0.1)[-1]": np.float32(1999.9),
    "jnp.percentile(jnp.arange(101), jnp.arange(101), method='higher')": np.arange(101),
    "jnp.quantile(jnp.arange(101), jnp.arange(101) / 100, method='lower')": np.arange(101),
    "jnp.percentile(jnp.arange(1, 101), jnp.arange(1, 101), method='inverted_cdf')": range(1, 101),
    "jnp.percentile(jnp.arange(500_000), 1, method='lower')": 4999,
    "jnp.array([2**24 + 1, 0]).at[1].set(np.float32(2))": [2**24 + 1, 2],
    # Infinities and NaN.
    "jnp.quantile(jnp.array([-inf, 1, inf]), jnp.arange(5) / 4)": [-INF, -INF, 1, INF, INF],
    "jnp.median(jnp.array([3e38, 3e38]))": np.float32(3e38),
    "jnp.interp(jnp.arange(3.0), jnp.array([0, 2]), jnp.array([1e8, 1]))[2]": 1,
    "jnp.interp(1.0, jnp.array([0, 2]), jnp.array([-3e38, 3e38]))": 0,
    "jnp.interp(0.0, jnp.array([-inf, 1]), jnp.array([2, 3]))": 3,
    "jnp.nanargmax(jnp.array([nan, -inf]))": 1,
    "jnp.mean(jnp.array([complex(inf, 1), 3j]))": complex(INF, 2),
    "jnp.unique(jnp.array([complex(1, nan), 5, complex(nan, 0)]), True, size=2)[1]": [1, 0],
    "jnp.isin(jnp.array([7 + 0j]), jnp.array([complex(2, nan)] * 40 + [7]))": [True],
    "jnp.nan_to_num(jnp.array([nan, inf]), nan=inf, posinf=-inf)": [INF, -INF],
    "jnp.interp(inf, jnp.arange(2), jnp.ones(2), right='extrapolate')": 1,
    # Options that JAX 0.10.2 refuses or misreads.
    "jnp.logspace(0, 1, 2, base=jnp.array([2, 4]))": [[1, 1], [2, 4]],
    "jnp.arange(np.float32(0), np.float32(0.3), np.float32(0.1)).size": 3,
    "[part.size for part in jnp.split(jnp.arange(5), [-4, 9])]": [1, 4, 0],
    "jnp.histogram(jnp.ones(1), 1, weights=jnp.array([2j]))[1].dtype == 'float32'": True,
    "jnp.dot(jnp.full(4, 0.5), jnp.ones(4), preferred_element_type=int)": 2,
    # Names and keywords that came after JAX 0.10.2.
    "jnp.top_k(jnp.array([1, 5, 3, 5]), 2)": [[5, 5], [1, 3]],
    "jnp.top_k(jnp.array([[4.0], [nan], [2]]), 2, axis=0, mode='smallest')": [
        [[2], [4]],
        [[2], [0]],
    ],
    "jnp.top_k(jnp.array([0, 255, 7], 'uint8'), 2, mode='smallest')": [[0, 7], [0, 2]],
    "jnp.minmax(jnp.array([[1, 5], [7, 2]]), 1, initial=(0, 6))": [[0, 0], [6, 7]],
    "jnp.nanvar(jnp.array([1, nan, 3]), correction=1)": 2,
    "lax.block_slice(jnp.arange(12).reshape(3, 4), (1, 2), (2, 1))": [[10, 11]],
    "lax.block_update(jnp.zeros(4), jnp.ones(2), (1,))": [0, 0, 1, 1],
    "jnp.dot(jnp.array([1 + 2**-10]), jnp.ones(1), precision='BF16_BF16_F32')": 1,
    "jnp.einsum('i,i', jnp.array([2048.0, 1]), jnp.ones(2), precision='F16_F16_F16')": 2048,
    "lax.dot(jnp.array([1 + 2**-10]), jnp.ones(1), precision='BF16_BF16_F32_X3')": 1 + 2**-10,
    "jnp.vectorize(lambda x: {'a': jnp.stack([x, -x])})(jnp.arange(2))['a']": [[0, 0], [1, -1]],
    "jnp.array(np.ma.masked_less([1, 2], 2))": [1, 2],
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("case", EXPECTED)
def test_value(case, compiled):
    def function():
        return eval(case, SCOPE)

    got = (sunsu.jit(function) if compiled else function)()
    np.testing.assert_array_equal(np.asarray(got).astype(complex), EXPECTED[case])


def test_narrow_labels_count_their_segments():
    assert sunsu.ops.segment_sum(jnp.ones(1), jnp.array([255], "uint8")).shape == (256,)


@pytest.mark.parametrize(
    ("case", "error"),
    [
        ("jnp.arange(1j)", ValueError),
        ("jnp.array([jnp.uint8(1), 300])", OverflowError),
        ("jnp.array([np.int64(2**32)])", OverflowError),
        ("jnp.array(1e20, int)", OverflowError),
        ("jnp.arange(2**31 - 1, 2**31 + 1)", OverflowError),
        ("lax.shape_as_value((2**31,))", OverflowError),
        ("lax.argmax(jnp.ones(300), 0, 'uint8')", ValueError),
        ("jnp.sum(jnp.ones(2), reduction_order='linear')", NotImplementedError),
        ("jnp.matmul(jnp.ones(2), jnp.ones(2), precision='TF32_TF32_F32')", ValueError),
        ("jnp.matmul(jnp.ones(2), jnp.ones(2), precision='best')", ValueError),
    ],
)
def test_refusal(case, error):
    with pytest.raises(error):
        eval(case, SCOPE)


LONG = sunsu.ShapeDtypeStruct((2**31 + 8,), "int8")
NUMBERING = [
    "jnp.argmax(x)", "jnp.argmin(x.reshape(2, -1))", "jnp.nanargmax(x)", "jnp.argsort(x)",
    "jnp.lexsort([x])", "jnp.searchsorted(x, x[0])", "jnp.digitize(x[0], x)", "jnp.arange(x.size)",
    "jnp.flatnonzero(x, size=1)", "jnp.count_nonzero(x)", "jnp.unique(x, True, size=1)[1]",
]  # fmt: skip


@pytest.mark.parametrize("case", NUMBERING)
def test_positions_beyond_int32_are_refused_unless_they_have_64_bits(case):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        sunsu.eval_shape(lambda x: eval(case, SCOPE | {"x": x}), LONG)
    with sunsu.enable_x64(True):
        assert sunsu.eval_shape(lambda x: eval(case, SCOPE | {"x": x}), LONG).dtype == "int64"


@pytest.mark.parametrize("case", ["lax.top_k(x, 1)", "jnp.argpartition(x, 1)"])
def test_indices_that_are_always_int32_are_refused(case):
    with pytest.raises(ValueError, match="cannot number"):
        sunsu.eval_shape(lambda x: eval(case, SCOPE | {"x": x}), LONG)


def test_reading_beyond_int32():
    values = np.zeros(LONG.shape, LONG.dtype)  # Pages that are never touched take no memory.
    values[[2**31 + 1, -1]] = 5, 7
    x = sunsu.engine.core.from_buffer(sunsu.typeof(LONG), values)
    assert x[np.array([2**31 + 1])].tolist() == jnp.take(x, np.array([2**31 + 1])).tolist() == [5]
    assert (
        x[jnp.array([-1])].tolist() == lax.dynamic_slice(x, (jnp.array(-1),), (1,)).tolist() == [7]
    )
    assert sunsu.jit(lambda x, index: x[index])(x, -7) == x[2**31 + 1] == 5


@pytest.mark.parametrize("transform", [lambda f: f, sunsu.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("zeros", [[], [3], [3, 5]])
def test_products_of_segments_have_every_derivative(zeros, transform):
    labels = np.array([0, 2, 0, 1, 9, 1, 1, 0])
    x = jnp.array([2.0, 3, 5, 7, 4, -1, 0.5, 6]).at[jnp.array(zeros, int)].set(0)

    def scattered(x):
        return sunsu.ops.segment_prod(x, labels, 3) @ jnp.arange(1.0, 4)

    def written_out(x):
        return x[0] * x[2] * x[7] + 2 * x[3] * x[5] * x[6] + 3 * x[1]

    for derivative in (sunsu.grad, sunsu.hessian):
        np.testing.assert_allclose(transform(derivative(scattered))(x), derivative(written_out)(x))


@pytest.mark.parametrize("mode", ["drop", "clip"])
def test_overlapping_windows_of_a_multiplying_scatter(mode):
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))

    def function(x, updates):
        return lax.scatter_mul(x, np.array([[0], [1], [7], [1]]), updates, numbers, mode=mode)

    with sunsu.enable_x64(True):
        arguments = jnp.array([1.0, 2, -3]), jnp.arange(8.0).reshape(4, 2) - 3
        sunsu.test_util.check_grads(function, arguments, order=2)
