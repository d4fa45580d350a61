"""What a result is, apart from its values: its own array, as varying as its operand, and so on."""

import inspect
import warnings

import jax
import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax

OPERANDS = [np.arange(1.0, 4), np.ones((1, 1, 1), int), np.float32(2), np.ones(1, bool)]
# Arguments with which many functions have nothing to do.
ARGUMENTS = [
    "x,",
    "x, 0",
    "x, 1",
    "x, ()",
    "x, x.shape",
    "[x],",
    "x, 0, 0",
    "x, None, None",
    "0, x",
]
# JAX returns the argument itself from these, too.
MAY_RETURN_THEIR_ARGUMENT = {
    "apply_over_axes", "array", "asarray", "astype", "broadcast", "broadcast_like", "broadcast_to",
    "broadcast_to_rank", "collapse", "composite", "convert_element_type", "full", "full_like",
    "histogram", "histogram_bin_edges", "lax.squeeze", "lax.transpose",
}  # fmt: skip
_NOT_OPERATIONS = ("numpy.", "sunsu.engine", "sunsu.lax.collectives", "sunsu.lax.special")


def operations(module):
    functions = inspect.getmembers(module, inspect.isfunction)
    return [each for _, each in functions if not each.__module__.startswith(_NOT_OPERATIONS)]


def returns_argument(function, arguments, x):
    try:
        result = function(*eval(arguments, {"x": x}))
    except (
        TypeError,
        ValueError,
        IndexError,
        AttributeError,
        NotImplementedError,
        ArithmeticError,
    ):
        return False
    return any(each is x for each in (result if isinstance(result, list | tuple) else [result]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("module", [jnp, lax])
def test_no_function_returns_its_argument(module):
    arrays, prefix = [jnp.asarray(each) for each in OPERANDS], module.__name__[6:]
    with warnings.catch_warnings(action="ignore"):
        found = [
            f"{function.__name__}({arguments})"
            for function in operations(module)
            if not {function.__name__, f"{prefix}.{function.__name__}"} & MAY_RETURN_THEIR_ARGUMENT
            for arguments in ARGUMENTS
            if any(returns_argument(function, arguments, x) for x in arrays)
        ]
    assert found == []


UNCHANGING = [
    "jnp.copy(x)", "jnp.array(x)", "x.ravel()", "x[:]", "x.sum(())", "x.at[:0].set(1)",
    "jnp.pad(x, 0, 'edge')", "jnp.einsum('i', x)", "jnp.hstack([x])", "jnp.array_split(x, 1)[0]",
    "lax.dynamic_slice(x, (0,), (3,))", "sunsu.image.resize(x, (3,), 'linear')",
]  # fmt: skip
TRANSFORMS = {
    "eager": lambda f, x: f(x),
    "vmap": lambda f, x: sunsu.vmap(f)(x),
    "primal": lambda f, x: sunsu.jvp(f, (x,), (jnp.ones(3),))[0],
    "tangent": lambda f, x: sunsu.jvp(f, (jnp.ones(3),), (x,))[1],
    "cotangent": lambda f, x: sunsu.vjp(f, jnp.ones(3))[1](x)[0],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("case", UNCHANGING)
def test_an_unchanged_result_outlives_its_argument(case, transform):
    x = jnp.full((1, 3) if transform == "vmap" else 3, 2.0, float)
    scope = {"sunsu": sunsu, "jnp": jnp, "lax": lax}
    result = TRANSFORMS[transform](lambda x: eval(case, scope | {"x": x}), x)
    x.delete()
    assert result.ravel().tolist() == [2, 2, 2]


def test_donating_an_unchanged_result_does_not_overwrite_the_argument():
    x = jnp.arange(4.0)
    assert sunsu.jit(lambda x: x + 1, donate_argnums=0)(x.ravel()).tolist() == [1, 2, 3, 4]
    assert x.tolist() == [0, 1, 2, 3]


def test_staging_records_no_copy():
    function = sunsu.vmap(lambda x: sunsu.vjp(jnp.copy, x)[1](x.ravel()))
    assert sunsu.make_jaxpr(function)(jnp.ones((2, 3))).eqns == []


@pytest.mark.parametrize(
    "case",
    [
        "jnp.zeros_like(x)", "jnp.ones_like(x, int, (3,))", "jnp.empty_like(x)", "x[:0]",
        "jnp.full_like(x, 2)", "lax.full_like(x, 2, int)", "jnp.isinf(x.astype(int))",
        "x[:0].sum()", "x[jnp.zeros(0, int)]", "jnp.searchsorted(jnp.ones(0), x)",
    ],
)  # fmt: skip
def test_what_is_made_from_a_varying_value_varies(case):
    mesh, found = sunsu.sharding.Mesh(sunsu.devices()[:1], "i"), []

    @sunsu.shard_map(mesh=mesh, in_specs=sunsu.P("i"), out_specs=sunsu.P("i"))
    def function(x):
        found.append(eval(case).type.varying)
        return x

    sunsu.eval_shape(function, jnp.ones(2))
    assert found == [{"i"}]


def test_ufuncs_are_values():
    first, second = (jnp.frompyfunc(lax.add, 2, 1, identity=0) for _ in range(2))
    assert len({first, second}) == 1
    assert first != jnp.frompyfunc(lax.add, 2, 1) != jnp.frompyfunc(lax.mul, 2, 1)
    with pytest.raises(AttributeError):
        first.identity = 1


@pytest.mark.filterwarnings("ignore::sunsu.guards.SideEffectWarning")
def test_piecewise_traces_a_function_once_unless_it_gets_more_than_numbers():
    traces, x = [], jnp.array([-1.0, 2.0])

    def scaled(x, factor):
        traces.append(factor)
        return x * (3 if isinstance(factor, str) else factor)

    for factor, want in [(2, 4), (5, 10), ("three", 6)]:
        assert jnp.piecewise(x, [x > 0], [scaled], factor).tolist() == [0, want]
    assert len(traces) == 2


def test_bfloat16_crosses_dlpack_to_jax_and_back():
    theirs = jax.dlpack.from_dlpack(jnp.array([1.5, -300], jnp.bfloat16))
    ours = sunsu.dlpack.from_dlpack(theirs, sunsu.devices()[0])
    assert theirs.dtype == ours.dtype == jnp.bfloat16 and ours.committed
    assert theirs.tolist() == ours.tolist() == [1.5, -300]
    assert jnp.from_dlpack(np.ones(1, np.uint16)).dtype == np.uint16
