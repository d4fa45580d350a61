"""Floats of up to 8 bits and integers of up to 4: against ml_dtypes, widened NumPy, and JAX."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes

NARROW = sorted(dtypes.NARROW, key=str)
FLOATS = [dtype for dtype in NARROW if dtypes.KINDS[dtype] == "f"]
INTEGERS = [dtype for dtype in NARROW if dtypes.KINDS[dtype] != "f"]


def every_value(dtype):
    return np.arange(2 ** dtypes.itemsize_bits(dtype), dtype=np.uint8).view(dtype)


def eager_and_compiled(function, *args):
    return [function(*map(jnp.asarray, args)), sunsu.jit(function)(*args)]


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(np.asarray(found, np.float64), np.asarray(expected, np.float64))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_convert_as_in_ml_dtypes(dtype):
    values = every_value(dtype).astype(np.float32)
    with np.errstate(all="ignore"):
        steps = np.unique(np.abs(values[np.isfinite(values)]))
        steps = np.append(steps, steps[-1] + (steps[-1] - steps[-2]))
        ties = steps[:-1] / 2 + steps[1:] / 2
        sizes = [values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
        sizes = np.concatenate([*sizes, np.float32([0, 1e-42, 1e-30, 3e38, np.inf, np.nan])])
        wide = np.concatenate([sizes, -sizes])
        expected = wide.astype(dtype).view(np.uint8)
    both_ways = lambda x, y: (x.astype(dtype), y.astype(np.float32))  # noqa: E731
    for narrowed, widened in eager_and_compiled(both_ways, wide, every_value(dtype)):
        np.testing.assert_array_equal(np.asarray(narrowed).view(np.uint8), expected)
        np.testing.assert_array_equal(widened, values)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_floats_saturate(dtype):
    limits, whole = dtypes.iinfo(dtype), np.arange(-20, 20, dtype=np.int32)
    real = np.float32([*(whole * 0.7), np.inf, -np.inf, np.nan])
    convert = lambda *arrays: [x.astype(dtype).astype(np.int32) for x in arrays]  # noqa: E731
    for wrapped, saturated in eager_and_compiled(convert, whole, real):
        span = limits.max - limits.min + 1
        np.testing.assert_array_equal(wrapped, (whole - limits.min) % span + limits.min)
        clipped = np.clip(np.nan_to_num(real), limits.min, limits.max)
        np.testing.assert_array_equal(saturated, np.trunc(clipped))


def assorted(x, y):
    rows = jnp.array([3, 0, 3])
    return [
        x + y, x * y - 1, -x, x < y, jnp.maximum(x, y), jnp.where(x > y, x, 1), x.T[::-1],
        x[rows], x.at[1].set(y[2]), x.at[rows].max(y[:3]), jnp.pad(x, 1, constant_values=2),
        jnp.concatenate([x, y]), x.max(0), x.argmin(1), jnp.sort(x), lax.top_k(x, 2)[0],
        lax.dot(x, y.T, preferred_element_type=np.float32), jnp.arange(4, dtype=x.dtype),
        lax.scan(lambda carry, row: (row, carry), x[0], y)[1], jnp.tril(x),
    ]  # fmt: skip


@pytest.mark.parametrize("name", ["float8_e4m3fn", "int4"])
def test_operations_are_those_of_the_wider_dtype_rounded(name):
    dtype = np.dtype(name)
    x, y = np.random.default_rng(0).integers(-2, 3, (2, 5, 37)).astype(dtype)
    wide = dtypes.WIDER[dtype]
    expected = assorted(jnp.asarray(x.astype(wide)), jnp.asarray(y.astype(wide)))
    for results in eager_and_compiled(assorted, x, y):
        for found, each in zip(results, expected):
            assert found.dtype == dtype or found.dtype == each.dtype
            assert_same(found, np.asarray(each).astype(found.dtype))


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_bits_of_narrow_integers(name):
    x, bits = every_value(np.dtype(name)), np.arange(16)
    operations = lambda x: [  # noqa: E731
        lax.clz(x),
        lax.population_count(x),
        lax.shift_right_logical(x, jnp.ones_like(x)),
        lax.shift_right_arithmetic(x, jnp.ones_like(x)),
        lax.bitcast_convert_type(lax.bitcast_convert_type(x.reshape(8, 2), np.uint8), name).ravel(),
    ]
    leading = [4 - int(each).bit_length() for each in bits]
    expected = [leading, np.bitwise_count(bits), bits >> 1, bits >> 1 | bits & 8, bits]
    for results in eager_and_compiled(operations, x):
        np.testing.assert_array_equal([np.asarray(r).view(np.uint8) for r in results], expected)
    assert lax.bitcast_convert_type(np.uint8(0x21), name).tolist() == [1, 2]


def test_promotion_is_that_of_jax():
    def outcome(library, *operands):
        try:
            return library.numpy.result_type(*operands)
        except ValueError as error:
            return type(error).__name__

    known = [dtype for dtype in NARROW if hasattr(jax.numpy, dtype.name)]
    for dtype in known:
        for other in (*known, True, 1, 1.0, 1j, np.int8, np.uint32, np.float16, np.float32):
            assert outcome(sunsu, dtype, other) == outcome(jax, dtype, other), (dtype, other)
        for family in (np.floating, np.signedinteger, np.integer, np.number, np.float32):
            assert jnp.issubdtype(dtype, family) == jax.numpy.issubdtype(dtype, family)


def test_products_of_two_formats_and_their_gradients():
    x, y = np.random.default_rng(0).normal(size=(2, 40, 40)).astype(np.float32)

    def loss(x, y):
        factors = x.astype(jnp.float8_e4m3fn), y.astype(jnp.float8_e5m2)
        return lax.dot(*factors, preferred_element_type=np.float32).sum()

    a, b = (v.astype(f"float8_{f}").astype(np.float32) for v, f in ((x, "e4m3fn"), (y, "e5m2")))
    for value, gradient in eager_and_compiled(sunsu.value_and_grad(loss), x, y):
        np.testing.assert_allclose(value, (a @ b).sum(), 1e-4)
        np.testing.assert_allclose(gradient[0], b.sum(1), rtol=2**-4 + 2**-8, atol=2**-9)


def test_arrays_survive_checkpoints_and_pickles(tmp_path):
    arrays = [jnp.asarray(every_value(dtype)) for dtype in NARROW]
    sunsu.save(tmp_path / "narrow", arrays)
    for copies in (sunsu.load(tmp_path / "narrow"), pickle.loads(pickle.dumps(arrays))):
        assert [(x.dtype, x.tobytes()) for x in copies] == [(x.dtype, x.tobytes()) for x in arrays]


class Greatest:
    """The rules of a float32 whose gradients accumulate by `max`."""

    def physical_element_aval(dtype):  # noqa: N805
        return sunsu.typeof(np.float32(0))

    def tangent_dtype(dtype):  # noqa: N805
        return dtype

    def zero(dtype):  # noqa: N805
        return lax.convert_element_type(np.float32(-np.inf), dtype)

    def add(dtype, *terms):  # noqa: N805
        plain = (lax.convert_element_type(each, np.float32) for each in terms)
        return lax.convert_element_type(lax.max(*plain), dtype)


@dataclasses.dataclass(frozen=True)
class GreatestDType(dtypes.ExtendedDType):
    _rules: type = Greatest
    name = "greatest"


def test_a_library_dtype_accumulates_gradients_its_own_way():
    def total(x):
        shared = lax.convert_element_type(x, GreatestDType())
        step = lambda _, w: (None, w * lax.convert_element_type(shared, np.float32))  # noqa: E731
        return lax.scan(step, None, jnp.array([-5.0, -2.0, -3.0]))[1].sum()

    assert eager_and_compiled(sunsu.grad(total), np.float32(1)) == [-2, -2]
    with pytest.raises(TypeError, match="does not accept dtype"):
        lax.sin(lax.convert_element_type(np.float32(1), GreatestDType()))
    with pytest.raises(ValueError, match="Cannot convert"):
        lax.convert_element_type(np.int32(1), GreatestDType())


def test_a_backward_rule_runs_though_the_next_gives_it_nothing():
    """FP8 layers return their new scales as gradients, from rules that get no cotangent."""
    noting = sunsu.custom_vjp(lambda x: x)
    noting.defvjp(lambda x: (x, x), lambda x, _: (x + 1,))
    blocking = sunsu.custom_vjp(lambda x: x)
    blocking.defvjp(lambda x: (x, None), lambda *_: (None,))
    gradient = sunsu.grad(lambda x: blocking(2 * noting(x)))
    assert eager_and_compiled(gradient, np.float32(3)) == [4, 4]
