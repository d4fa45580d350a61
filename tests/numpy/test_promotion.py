"""Dtype promotion of any mix of arrays and Python numbers, against JAX's. Nothing is compiled."""

import jax
import numpy as np
from engine.primitives.rows import ANY
from hypothesis import given, settings
from hypothesis import strategies as st

import sunsu
import sunsu.numpy as jnp

NUMBERS = [True, 1, 1.0, 1j]
operands = st.sampled_from([np.ones(2, name) for name in ANY] + NUMBERS)
modes = st.sampled_from(["standard", "strict"])


def repeatable(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


def outcome(library, x64, mode, function, *args):
    """What `function` returns under these settings, or that it refuses to promote."""
    with library.enable_x64(x64), library.numpy_dtype_promotion(mode):
        try:
            return function(*args)
        except ValueError as error:
            if type(error).__name__ != "TypePromotionError":
                raise
            return "refused"


def result_type(library, values):
    dtype, weak = library.dtypes.result_type(*values, return_weak_type_flag=True)
    return dtype.name, weak and dtype.kind != "b"  # JAX has weak bools, which act like any other.


@repeatable(200)
@given(st.lists(operands, min_size=1, max_size=4), st.booleans(), modes)
def test_result_type_is_that_of_jax(values, x64, mode):
    found, expected = (outcome(each, x64, mode, result_type, each, values) for each in (sunsu, jax))
    assert found == expected


@repeatable(100)
@given(st.sampled_from(["add", "multiply", "maximum"]), operands, operands, st.booleans())
def test_operations_promote_as_in_jax(name, x, y, x64):
    found = outcome(sunsu, x64, "standard", getattr(jnp, name), x, y)
    expected = outcome(jax, x64, "standard", jax.eval_shape, getattr(jax.numpy, name), x, y)
    assert found.dtype == expected.dtype
    assert found.weak_type == (expected.weak_type and expected.dtype.kind != "b")
