"""JAX's machinery for those who write primitives and transformations. The values are JAX 0.12's."""

import numpy as np
import pytest
from compat.internals import internals

import sunsu
import sunsu.numpy as jnp
from sunsu.compat.dialect.references import NDIndexer, get_p, swap_p
from sunsu.experimental import jet
from sunsu.lax.primitives import groups as flattree

API = internals(sunsu)
ad, batching, core, pe = API.ad, API.batching, API.core, API.partial_eval
X = np.linspace(0.2, 1.7, 6, dtype=np.float32).reshape(2, 3)


def close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-5)


def primitive(name, function, several=False):
    made = core.Primitive(name)
    made.multiple_results = several
    made.def_impl(function)
    made.def_abstract_eval(
        lambda *types, **params: sunsu.tree.map(
            sunsu.typeof, sunsu.eval_shape(lambda *xs: function(*xs, **params), *types)
        )
    )
    API.mlir.register_lowering(made, API.mlir.lower_fun(function, multiple_results=several))
    return made


def names(function, *args):
    return [each.primitive.name for each in sunsu.make_jaxpr(function)(*args).eqns]


def test_the_primitives_on_references_are_bound():
    def exchange(ref, row):
        leaves, tree = sunsu.tree.flatten(
            (NDIndexer.from_indices_shape((row, slice(1, 3)), X.shape),)
        )
        old = swap_p.bind(ref, jnp.zeros(2), *leaves, tree=tree)
        return old, get_p.bind(ref, tree=sunsu.tree.structure(()))

    for function in (exchange, sunsu.jit(exchange)):
        old, new = function(sunsu.new_ref(X), 1)
        close(old, X[1, 1:])
        close(new, X * [[1, 1, 1], [1, 0, 0]])


def test_a_token_is_no_array():
    token = sunsu.jit(sunsu.lax.after_all)(sunsu.lax.create_token())
    for value, expected in ((token, True), (jnp.zeros(0, bool), False), (1.0, False)):
        assert isinstance(value, core.Token) is expected
        assert isinstance(sunsu.typeof(value), core.AbstractToken) is expected


def test_derivatives_of_flattened_arguments():
    def function(x, y):
        return {"a": jnp.sin(x) * y, "b": jnp.ones(2)}, x + 1

    primals, ones = flattree.flatten((jnp.asarray(X), jnp.asarray(X))), jnp.ones_like(X)
    tangents = primals.update([ones, ad.Zero(sunsu.typeof(ones))])
    result, tangent, aux = ad.jvp(function, primals, tangents, has_aux=True, instantiate=False)
    close([result.unflatten()["a"], tangent.vals[0], aux], [np.sin(X) * X, np.cos(X) * X, X + 1])
    assert isinstance(tangent.vals[1], ad.Zero)
    result, zeros, jaxpr, consts, _, aux = ad.linearize(function, primals, has_aux=True)
    assert list(zeros) == [False, True]
    close(API.types.eval_jaxpr(jaxpr, consts, ones, ones)[0], np.cos(X) * X + np.sin(X))


def test_a_jaxpr_and_a_function_are_batched_by_hand():
    def function(x, y):
        return [x * y, y + 1, y + 2]

    def rule(axis, args, dims):
        jaxpr = sunsu.make_jaxpr(function)(X[0], X[0])
        wanted = (1, batching.zero_if_mapped, 0)
        batched, flags = batching.batch_jaxpr_axes(jaxpr, axis, (1, None), wanted)
        assert list(flags)[:2] == [True, False]
        first, second, third = core.jaxpr_as_fun(batched)(X.T, X[0])
        close([first.T, third], [X * X[0], [X[0] + 2] * 2])
        info = API.api_util.debug_info("test", function, args, {})
        wrapped = API.lu.wrap_init(function, debug_info=info)
        mapped, axes = batching.batch_subtrace(wrapped, core.TraceTag(), axis, dims)
        return mapped.call_wrapped(*args), axes()

    triple = primitive("triple", function, several=True)
    batching.fancy_primitive_batchers[triple] = rule
    found = sunsu.vmap(triple.bind, (0, None), [0, None, None])(X, X[0])
    close(found[0], X * X[0])


@pytest.mark.parametrize("by_equations", [False, True])
def test_a_primitive_divides_itself_under_partial_evaluation(by_equations):
    """Its derivative is one primitive for the value and the tangent, which `grad` must separate."""
    square = primitive("square", lambda x: x * x)
    joint = primitive("joint", lambda x, dx: [x * x, 2 * x * dx], several=True)
    scale = primitive("scale", lambda x, dx: 2 * x * dx)
    ad.primitive_jvps[square] = lambda primals, tangents: joint.bind(*primals, *tangents)
    ad.primitive_transposes[scale] = lambda cotangent, x, _: [None, scale.bind(x, cotangent)]

    def divide(trace, x, dx):
        known = square.bind(x.pval.get_known())
        late = pe.JaxprTracer(trace, pe.PartialVal.unknown(dx.aval), None)
        operands, source = [trace.instantiate_const(x), dx], API.sources.current()
        late.recipe = pe.new_eqn_recipe(trace, operands, [late], scale, {}, core.no_effects, source)
        return [known, late]

    def equations(saveable, unknown, present, equation):
        (x, _), (value, tangent) = equation.invars, equation.outvars
        known = equation.replace(primitive=square, invars=[x], outvars=[value])
        late = equation.replace(primitive=scale, outvars=[tangent])
        return known, late, [False, True], [False, True], []

    table = pe.partial_eval_jaxpr_custom_rules if by_equations else pe.custom_partial_eval_rules
    table[joint] = equations if by_equations else divide
    for function in (square.bind, sunsu.jit(square.bind), sunsu.checkpoint(square.bind)):
        close(sunsu.vjp(function, X)[1](X)[0], 2 * X * X)


def test_a_primitive_is_trimmed_by_its_rule():
    def apply(*args, call_jaxpr):
        return core.jaxpr_as_fun(call_jaxpr)(*args)

    both = primitive("both", apply, several=True)
    pe.dce_rules[both] = pe.dce_jaxpr_closed_call_rule
    inner = sunsu.make_jaxpr(lambda x, y: (jnp.sin(x), jnp.cos(y)))(X, X)
    outer = sunsu.make_jaxpr(lambda x, y: both.bind(x, y, call_jaxpr=inner))(X, X)
    trimmed, used = pe.dce_jaxpr(outer, [False, True])
    assert used == [False, True] and len(trimmed.eqns[0].params["call_jaxpr"].eqns) == 1
    close(core.jaxpr_as_fun(pe.lower_jaxpr2(trimmed))(X)[0], np.cos(X))


def test_a_call_primitive_stays_through_transformations():
    plain, doubling = core.create_call_primitive("plain"), core.Primitive("doubling")

    def transpose(cotangents, *args, **params):
        return core.eval_jaxpr_transpose(doubling, [2 * x for x in cotangents], *args, **params)

    core.register_call_primitive_rules(doubling, "doubling", transpose)
    jaxpr = sunsu.make_jaxpr(lambda x: jnp.sin(x).sum())(X[0])
    for mark, factor in ((plain, 1), (doubling, 2)):
        function = sunsu.vmap(sunsu.grad(lambda x, mark=mark: mark.bind(x, call_jaxpr=jaxpr)[0]))
        assert names(function, X).count(mark.name) == 2
        close([function(X), sunsu.jit(function)(X)], [factor * np.cos(X)] * 2)


@pytest.mark.parametrize("rule", ["def_deriv", "def_comp"])
def test_series_pass_through_a_primitive_that_has_a_rule(rule):
    def softplus(x):
        return jnp.log(1 + jnp.exp(x))

    soft = primitive("soft", softplus)
    getattr(jet, rule)(soft, softplus if rule == "def_comp" else lambda x: 1 / (1 + jnp.exp(-x)))
    found, expected = (jet.jet(f, [X], [[X, X, X]])[1] for f in (soft.bind, softplus))
    close(found, expected)
