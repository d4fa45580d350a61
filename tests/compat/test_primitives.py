"""Primitives of the user's own, defined once for JAX and once for Sunsu with the same rules."""

import functools

import numpy as np
import pytest
from compat.internals import internals
from oracle import check

import sunsu
from sunsu import numpy as jnp
from sunsu.compat.dialect.xla import apply_primitive

X = np.linspace(0.5, 2.0, 6, dtype=np.float32).reshape(2, 3)


def declare(library, name, function, infer=lambda x, *others, **params: x, several=False):
    api = internals(library)
    primitive = api.core.Primitive(name)
    primitive.multiple_results = several
    primitive.def_impl(function)
    primitive.def_abstract_eval(infer)
    api.mlir.register_lowering(primitive, api.mlir.lower_fun(function, multiple_results=several))
    return primitive, api


@functools.cache
def scaled_product(library):
    """`scale * x * y`, with every rule written out. It has the name of a built-in primitive."""
    primitive, api = declare(library, "add", lambda x, y, scale: scale * x * y)
    ad = api.ad

    def jvp(primals, tangents, scale):
        (x, y), (dx, dy) = primals, tangents
        total = ad.Zero(library.typeof(x).to_tangent_aval())
        if type(dx) is not ad.Zero:
            total = ad.add_tangents(total, primitive.bind(dx, y, scale=scale))
        if type(dy) is not ad.Zero:
            total = ad.add_tangents(total, primitive.bind(x, dy, scale=scale))
        return primitive.bind(x, y, scale=scale), total

    def transpose(cotangent, x, y, scale):
        if ad.is_undefined_primal(x):
            return primitive.bind(cotangent, y, scale=scale), None
        return None, primitive.bind(x, cotangent, scale=scale)

    def batch(operands, axes, scale):
        size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
        stacked = [api.batching.bdim_at_front(*pair, size) for pair in zip(operands, axes)]
        return primitive.bind(*(library.numpy.moveaxis(x, 0, -1) for x in stacked), scale=scale), (
            stacked[0].ndim - 1
        )

    ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = jvp, transpose
    api.batching.primitive_batchers[primitive] = batch
    return functools.partial(primitive.bind, scale=3.0)


@functools.cache
def from_helpers(library):
    """`scaled_product`, with rules from the helpers."""
    primitive, api = declare(library, "product", lambda x, y: x * y)
    api.ad.defbilinear(
        primitive, lambda c, x, y: primitive.bind(c, y), lambda c, x, y: primitive.bind(x, c)
    )
    api.batching.defbroadcasting(primitive)
    triple, _ = declare(library, "triple", lambda x: 3 * x)
    api.ad.deflinear2(triple, lambda cotangent, x: [triple.bind(cotangent)])
    api.batching.defvectorized(triple)
    return lambda x, y: triple.bind(primitive.bind(x, y))


USES = {
    "call": lambda jax, f, x: f(x, x + 1),
    "jvp": lambda jax, f, x: jax.jvp(lambda y: f(x, y), (x,), (x + 1,)),
    "hessian": lambda jax, f, x: jax.hessian(lambda y: f(y, y * y).sum())(x[0]),
    "vmap": lambda jax, f, x: jax.vmap(f, (1, None), 1)(x, x[:, 0]),
    "grad of scan": lambda jax, f, x: jax.grad(
        lambda x: jax.lax.scan(lambda c, row: (f(c, row), None), x[0], x)[0].sum()
    )(x),
}


@pytest.mark.parametrize("make", [scaled_product, from_helpers])
@pytest.mark.parametrize("use", USES)
def test_rules_compose_as_in_jax(make, use):
    check(lambda jax, x: USES[use](jax, make(jax), x), x=X)


def test_a_batch_rule_may_leave_results_unbatched():
    def case(jax, x):
        def infer(x):
            return [x, internals(jax).types.ShapedArray((), x.dtype)]

        primitive, api = declare(jax, "peak", lambda x: [x, x.max()], infer, several=True)
        rule = lambda args, axes: (primitive.bind(*args), (axes[0], None))  # noqa: E731
        api.batching.primitive_batchers[primitive] = rule
        return jax.vmap(primitive.bind, out_axes=[0, None])(x)

    check(case, x=X)


def test_a_batch_rule_can_ask_for_the_axis():
    primitive, api = declare(sunsu, "counted", lambda x: x)
    seen = []

    def rule(size, name, trace_type, operands, axes):
        seen.append((size, name))
        return operands[0] * size, axes[0]

    api.batching.axis_primitive_batchers[primitive] = rule
    np.testing.assert_array_equal(sunsu.vmap(primitive.bind, axis_name="i")(X), 2 * X)
    assert seen == [(2, "i")]


def test_numpy_runs_eagerly_and_the_lowering_when_compiled():
    primitive, api = declare(sunsu, "which", lambda x, options: x + options[0])
    primitive.def_impl(lambda x, options: np.asarray(x) - 1)
    lowering = api.mlir.lower_fun(lambda x, options: x * 0, False)
    api.mlir.register_lowering(primitive, lowering, platform="cuda")
    function = functools.partial(primitive.bind, options=[5])
    assert (function(2.0), sunsu.jit(function)(2.0)) == (1, 7)
    [equation] = sunsu.make_jaxpr(function)(2.0).eqns
    assert (equation.primitive, equation.params) == (primitive, {"options": [5]})


def test_a_lowering_to_mlir_is_replaced_by_the_eager_rule():
    primitive, api = declare(sunsu, "foreign", lambda x: np.sqrt(np.asarray(x)))
    api.mlir.register_lowering(primitive, lambda context, x: [x])
    assert sunsu.jit(lambda x: primitive.bind(x + 1) * 2)(8.0) == 6
    primitive.def_impl(functools.partial(apply_primitive, primitive))
    with pytest.raises(sunsu.errors.JaxRuntimeError, match="no MLIR"):
        primitive.bind(1.0)


def test_an_effectful_primitive_is_kept():
    seen = []

    def record(x):
        sunsu.debug.callback(seen.append, x)
        return []

    primitive, api = declare(sunsu, "record", record, several=True)
    primitive.def_effectful_abstract_eval(lambda x: ([], {api.core.Effect()}))
    sunsu.jit(lambda x: primitive.bind(x) and None)(4)
    assert seen == [4]


def test_missing_and_wrong_rules_are_named():
    api = internals(sunsu)
    primitive = api.core.Primitive("bare")

    def refused(error, message, function):
        with pytest.raises(error, match=message):
            function(jnp.ones(2))

    refused(NotImplementedError, "Evaluation rule for 'bare'", primitive.bind)
    refused(NotImplementedError, "Abstract evaluation for 'bare'", sunsu.jit(primitive.bind))
    primitive.def_impl(lambda x: x)
    primitive.def_abstract_eval(lambda x: x)
    refused(NotImplementedError, "Lowering for 'bare'", sunsu.jit(primitive.bind))
    refused(NotImplementedError, "Batching rule for 'bare'", sunsu.vmap(primitive.bind))
    refused(NotImplementedError, "Differentiation rule for 'bare'", sunsu.jacfwd(primitive.bind))
    api.ad.defjvp(primitive, lambda tangent, x: primitive.bind(tangent))
    refused(NotImplementedError, "Transpose rule", sunsu.grad(lambda x: primitive.bind(x).sum()))
    api.ad.defjvp(primitive, lambda tangent, x: tangent[0])
    refused(TypeError, "same shape", sunsu.jacfwd(primitive.bind))
    api.mlir.register_lowering(primitive, api.mlir.lower_fun(jnp.sum, False))
    refused(TypeError, "promised", sunsu.jit(lambda x: primitive.bind(x)))
