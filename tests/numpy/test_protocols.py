"""How arrays meet the rest of Python, what gets a warning, and what tracing emits."""

import copy
import pickle

import numpy as np
import pytest
from oracle import check

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.base import settings
from sunsu.engine.core import ArrayType, stage


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_keep_values_and_types(clone):
    for x in (jnp.arange(3), jnp.asarray(1.5), jnp.ones((2, 0), jnp.bfloat16), sunsu.random.key(1)):
        assert clone(x).type is x.type and (clone(x) == x).all()
    for named in (jnp.float32, jnp.bool_, jnp.add, jnp.sin):
        assert clone(named) is named


def test_a_copy_outlives_donation():
    x = jnp.arange(1000.0) + 1
    copies = x.copy(), jnp.array(x)
    sunsu.jit(lambda x: x * 0, donate_argnums=0)(x)
    assert [each[-1] for each in copies] == [1000, 1000]


def test_numpy_data_is_copied():
    source = np.ones(3, np.float32)
    arrays = jnp.asarray(source), jnp.from_dlpack(source), jnp.array([source])
    source[:] = 0
    assert [each.sum() for each in arrays] == [3, 3, 3]


def test_dlpack_exports_values():
    assert np.from_dlpack(jnp.arange(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [jnp.int16, jnp.bfloat16])
def test_save_and_load(tmp_path, dtype):
    x = jnp.arange(4).astype(dtype)
    jnp.save(tmp_path / "x.npy", x)
    loaded = jnp.load(tmp_path / "x.npy")
    assert loaded.type is x.type and (loaded == x).all()


def test_array_namespace():
    assert jnp.ones(1).__array_namespace__() is jnp
    with pytest.raises(ValueError, match="array API version"):
        jnp.ones(1).__array_namespace__(api_version="2000.01")
    info = jnp.__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32"]
    assert info.default_dtypes()["indexing"] == jnp.int32


def test_foreign_operands():
    class Wrapper:
        def __jax_array__(self):
            return jnp.arange(2)

    class Reflecting:
        def __radd__(self, other):
            return "reflected"

    assert (jnp.ones(2) + Wrapper()).tolist() == [1, 2]
    assert jnp.ones(2) + Reflecting() == "reflected"


@pytest.mark.parametrize(
    ("category", "action"),
    [
        (UserWarning, lambda: jnp.zeros(1, "float64")),
        (jnp.ComplexWarning, lambda: jnp.array([1j]).astype(float)),
        (FutureWarning, lambda: jnp.arange(2).at[0].set(1.5)),
    ],
)
def test_lost_precision_is_reported_at_the_users_line(category, action):
    with pytest.warns(category) as caught:
        action()
    assert [each.filename for each in caught if each.category is category] == [__file__]


def test_strict_promotion_settings():
    with settings.override("jax_numpy_rank_promotion", "raise"):
        assert (jnp.ones((1, 2)) + 1).shape == (1, 2)
        with pytest.raises(ValueError, match="different ranks"):
            jnp.ones((1, 2)) + jnp.ones(2)
    with settings.override("jax_numpy_dtype_promotion", "strict"):
        assert (jnp.ones(2) + 1).dtype == jnp.float32
        with pytest.raises(ValueError, match="strict"):
            jnp.ones(2) + jnp.arange(2)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: 2 * x + x[0], ["multiply", "slice", "reshape", "add"]),
        (lambda x: x[:, :].reshape(3, 4).astype(float), []),
        (lambda x: x[:, None], ["reshape"]),
        (lambda x: x.mean(0), ["reduce", "divide"]),
        (lambda x: jnp.where(x > 0, x, 0), ["less", "select"]),
        (lambda x: jnp.einsum("ij,kj->ik", x, x), ["dot"]),
        (lambda x: x.at[1:].set(x[:2]), ["slice", "scatter"]),
    ],
)
def test_tracing_emits_no_needless_equations(function, names):
    program = stage(lambda x: [function(x)], [ArrayType((3, 4), np.dtype("float32"))]).program
    assert [equation.primitive.name for equation in program.equations] == names


@pytest.mark.parametrize(
    "case", ["x * mask", "mask * jnp.inf", "x * mask[0]", "jax.grad(lambda y: (y * mask).sum())(x)"]
)
def test_a_false_mask_hides_nan_as_it_does_in_jax(case):
    check(case, x=np.array([[np.nan, -2], [np.inf, 1]], np.float32), mask=np.eye(2) < 1)


def test_a_reshaped_numpy_array_is_still_known_under_jit():
    check("x if jnp.reshape(np.ones(2), (1, -1)).all() else -x", x=np.arange(2.0))
