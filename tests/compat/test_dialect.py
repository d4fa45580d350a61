"""What libraries build on JAX's primitives, written once and run on JAX and on Sunsu."""

import contextlib
import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from compat.internals import internals
from oracle import check

import sunsu
from sunsu import lax

X = np.linspace(0.2, 1.7, 6, dtype=np.float32).reshape(2, 3)
OURS = internals(sunsu)


def built(jax):
    """`exp(x) * 2 + table`, equation by equation."""
    api = internals(jax)
    vector, scalar = (api.types.ShapedArray(shape, np.dtype("float32")) for shape in [(3,), ()])
    table, x, a, b, c = (api.core.Var(vector) for _ in range(5))
    steps = [
        ([x], a, jax.lax.exp_p, {"accuracy": None}),
        ([a, api.core.Literal(np.float32(2), scalar)], b, jax.lax.mul_p, {"out_dtype": None}),
        ([b, table], c, jax.lax.add_p, {}),
    ]
    equations = [
        api.core.new_jaxpr_eqn(inputs, [output], primitive, params, api.core.no_effects)
        for inputs, output, primitive, params in steps
    ]
    info = api.api_util.debug_info("test", built, (x,), {}).with_unknown_names()
    jaxpr = api.core.Jaxpr([table], [x], [c], equations, debug_info=info)
    api.core.check_jaxpr(jaxpr)
    return api.core.jaxpr_as_fun(api.core.ClosedJaxpr(jaxpr, [X[0]]))


def test_a_jaxpr_is_built_from_nothing():
    check(lambda jax, x: jax.vmap(jax.jacrev(built(jax)))(x), x=X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda first, second: [second, first], "not defined"),
        (lambda first, second: [first, first, second], "again"),
        (lambda first, second: [first.replace(primitive=lax.is_finite_p, params={})], "gives"),
        (lambda first, second: [first.replace(primitive=lax.not_p, params={})], "about not"),
    ],
)
def test_a_malformed_jaxpr_is_named(change, message):
    jaxpr = sunsu.make_jaxpr(lambda x: lax.cos(lax.sin(x)))(X)
    with pytest.raises(sunsu.errors.JaxprTypeError, match=message):
        OURS.core.check_jaxpr(jaxpr.replace(eqns=change(*jaxpr.eqns)))


def test_an_equation_that_is_changed_in_place_is_what_runs():
    closed = sunsu.make_jaxpr(lambda x: lax.map(lambda row: row**2, x))(X)
    closed.eqns[0].params["jaxpr"].eqns[0].params["y"] = 3
    np.testing.assert_allclose(OURS.core.jaxpr_as_fun(closed)(X)[0], X**3, rtol=1e-6)


def test_a_program_prints_as_in_jax():
    assert str(sunsu.make_jaxpr(lambda x: lax.reduce_sum(x * 2, [0]))(X)).splitlines() == [
        "{ lambda ; a:f32[2,3]. let",
        "    b:f32[2,3] = mul a 2.0:f32[]",
        "    c:f32[3] = reduce_sum[axes=(0,)] b",
        "  in (c,) }",
    ]


def test_scan_has_groups_and_still_the_counts():
    [scan] = sunsu.make_jaxpr(lambda a, x: lax.scan(lambda c, y: (c + a, y), a, x))(X[0], X).eqns
    groups = scan.params["ft_in"].update("abc").unpack()
    assert [group.vals for group in groups] == [["a"], ["b"], ["c"]]
    assert (scan.params["num_consts"], scan.params["num_carry"]) == (1, 1)


@functools.cache
def swapping(jax):
    """A transformation that computes `cos` wherever a function would compute `sin`."""
    api = internals(jax)

    class Marked(api.types.Tracer):
        def __init__(self, trace, value):
            super().__init__(trace, jax.typeof(value))
            self.value = value

    def unmarked(values):
        return [each.value if isinstance(each, Marked) else each for each in values]

    class Swapping(api.types.Trace):
        def __init__(self, outer):
            super().__init__()
            self.outer = outer

        def stage_value(self, value):
            return value

        def process_primitive(self, primitive, tracers, params):
            if primitive.name == "jit":
                with api.core.set_current_trace(self):
                    return api.core.jaxpr_as_fun(params["jaxpr"])(*tracers)
            primitive = jax.lax.cos_p if primitive is jax.lax.sin_p else primitive
            with api.core.set_current_trace(self.outer):
                found = primitive.bind(*unmarked(tracers), **params)
            return jax.tree.map(functools.partial(Marked, self), found)

        def process_custom_jvp_call(self, primitive, fun, jvp, tracers, *, symbolic_zeros):
            with api.core.set_current_trace(self):
                return fun.call_wrapped(*tracers)

    def swap(function, x):
        with api.core.take_current_trace() as outer:
            trace = Swapping(outer)
            with api.core.set_current_trace(trace):
                assert isinstance(x := Marked(trace, x), jax.Array)
                return unmarked([function(x)])[0]

    return swap


@pytest.mark.parametrize(
    "function",
    [
        lambda jax, x: jax.numpy.sin(x) * x[::-1] + x @ x,
        lambda jax, x: jax.jit(lambda y: jax.numpy.sin(y).at[1].add(y[0]))(x),
        lambda jax, x: jax.nn.relu(jax.numpy.sin(x)),
        lambda jax, x: jax.grad(lambda y: jax.numpy.cos(y).sum())(x),
        lambda jax, x: jax.lax.scan(lambda c, y: (c * y, c), x[0], jax.numpy.sin(x))[1],
    ],
)
def test_a_librarys_trace_composes_with_ours(function):
    def case(jax, x):
        swapped = functools.partial(swapping(jax), functools.partial(function, jax))
        return swapped(x[0]), jax.vmap(jax.jacfwd(swapped))(x)

    check(case, x=X)


def test_our_tracers_and_traces_count_as_the_base_classes():
    def function(x):
        with OURS.core.take_current_trace() as trace:
            assert isinstance(x, OURS.types.Tracer) and isinstance(trace, OURS.types.Trace)
        assert not isinstance(x, type("Mine", (OURS.types.Tracer,), {}))

    sunsu.eval_shape(function, X)
    assert not isinstance(sunsu.numpy.ones(1), OURS.types.Tracer)


@contextlib.contextmanager
def registered(table, primitive, rule):
    table[primitive] = rule
    try:
        yield
    finally:
        del table[primitive]


def test_a_rule_for_a_built_in_primitive_is_used():
    ad, original = OURS.ad, OURS.ad.primitive_jvps[lax.mul_p]

    def doubled(primals, tangents, out_dtype):
        result, tangent = original(primals, tangents, out_dtype=out_dtype)
        return result, tangent + tangent

    def transpose(cotangent, x, y):
        return [3 * cotangent, -cotangent]

    with registered(ad.primitive_jvps, lax.floor_p, lambda x, t: (lax.floor(*x), t[0])):
        assert sunsu.jit(sunsu.grad(lambda x: lax.floor(x) * x))(2.5) == 4.5
    with registered(ad.primitive_jvps, lax.mul_p, doubled):
        np.testing.assert_allclose(sunsu.grad(lambda x: (x * X).sum())(X[0]), 2 * X.sum(0))
    with registered(ad.primitive_transposes, lax.sub_p, transpose):
        found = sunsu.linear_transpose(lambda x, y: x - y, X[0], X)(sunsu.numpy.ones((2, 3)))
        assert found[0].tolist() == [6] * 3 and (found[1] == -1).all()
    assert sunsu.grad(lax.floor)(2.5) == 0


@pytest.mark.parametrize(
    "register",
    [
        lambda: OURS.ad.defjvp(lax.gather_p, print),
        lambda: OURS.ad.defjvp(lax.square_p, print),
        lambda: OURS.batching.defvectorized(lax.sin_p),
        lambda: OURS.mlir.register_lowering(lax.sin_p, OURS.mlir.lower_fun(print)),
        lambda: lax.sin_p.def_impl(print),
    ],
)
def test_a_rule_that_would_not_be_used_raises(register):
    with pytest.raises(NotImplementedError, match="cannot"):
        register()


def test_the_rules_of_built_in_primitives_can_be_called():
    unknown = OURS.ad.UndefinedPrimal(sunsu.typeof(X))
    transpose = OURS.ad.get_primitive_transpose(lax.transpose_p)
    np.testing.assert_array_equal(transpose(X.T, unknown, permutation=(1, 0))[0], X)
    result, axis = OURS.batching.primitive_batchers[lax.cumsum_p]([X], [1], axis=0, reverse=False)
    np.testing.assert_allclose(np.moveaxis(result, axis, 1), X.cumsum(0))


class Tagged(NamedTuple):
    """Values with a label that all examples share."""

    values: object
    label: object

    @property
    def shape(self):
        return self.values.shape


def test_a_type_says_how_it_is_mapped():
    def case(jax, x):
        def to_elt(take, index, tagged, axis):
            return Tagged([take(tagged.values, axis), index()], tagged.label)

        def from_elt(stack, size, tagged, axis):
            return Tagged(stack(size, tagged.values, axis), tagged.label)

        def function(tagged, scale):
            return {"tagged": Tagged(sum(tagged.values) * scale, tagged.label + 1), "scale": scale}

        batching = internals(jax).batching
        batching.register_vmappable(Tagged, int, int, to_elt, from_elt, None)
        try:
            return jax.vmap(function, (1, None))(Tagged(x, x[:, 0]), x[0, 1])
        finally:
            batching.unregister_vmappable(Tagged)

    check(case, x=X)


def trimmed(api, closed, x):
    jaxpr, kept = api.partial_eval.dce_jaxpr(closed.jaxpr, [False, True])
    assert kept == [False, True]
    return api.types.eval_jaxpr(jaxpr, closed.consts, x[1])


def divided(api, closed, x):
    parts = api.partial_eval.partial_eval_jaxpr_nounits(closed, [True, False], False)
    assert list(parts[2]) == [True, False]
    known, *residuals = api.core.jaxpr_as_fun(parts[0])(x[1])
    return known, api.core.jaxpr_as_fun(parts[1])(*residuals, x[0])


def differentiated(api, closed, x):
    derived, produced = api.ad.jvp_jaxpr(closed, [True, False], False)
    assert produced == [True, False]
    return api.core.jaxpr_as_fun(derived)(x[0], x[1], x[1])


def reordered(api, closed, x):
    return api.core.jaxpr_as_fun(api.partial_eval.move_binders_to_back(closed, [True, False]))(*x)


@pytest.mark.parametrize("use", [trimmed, divided, differentiated, reordered])
def test_jaxprs_are_transformed_as_in_jax(use):
    def case(jax, x):
        closed = jax.make_jaxpr(lambda a, b: (a * jax.numpy.exp(b), jax.numpy.sin(b)))(*X)
        return use(internals(jax), closed, x)

    check(case, x=X)


def test_constants_survive_trimming():
    closed = sunsu.make_jaxpr(lambda a, b: (a * X[0], b + X[1]))(*X)
    jaxpr, constants, arguments = OURS.partial_eval.dce_jaxpr_consts(closed, [False, True])
    assert (constants, arguments) == ([False, True], [False, True])
    for each in (jaxpr, OURS.partial_eval.dce_jaxpr(closed, [False, True])[0]):
        np.testing.assert_allclose(OURS.core.jaxpr_as_fun(each)(X[0])[0], X.sum(0))


def test_layers_wrap_a_function_as_in_jax():
    def case(jax, x):
        api = internals(jax)

        @api.lu.transformation_with_aux
        def scaled(scale, *args):
            results = yield [scale * each for each in args], {}
            yield results, len(results)

        def function(a, b, shift):
            return {"sum": a + b["c"] + shift}

        info = api.api_util.debug_info("test", function, (0, {"c": 0}), {"shift": 1})
        wrapped = api.lu.wrap_init(function, {"shift": 1}, debug_info=info)
        flat, tree = api.api_util.flatten_fun_nokwargs(wrapped, jax.tree.structure((0, {"c": 0})))
        flat, count = scaled(flat, 3)
        with pytest.raises(api.lu.StoreException):
            tree()
        results = flat.call_wrapped(*x)
        assert count() == 1
        return tree().unflatten(results)

    check(case, x=X)


def test_options_are_matched_to_leaves_as_in_jax():
    def answers(jax):
        util, tree = internals(jax).api_util, jax.tree.structure(((0, [0, 0]), {"b": 0, "a": 0}))
        return (
            util.donation_vector((1,), ("b",), tree),
            util.flatten_axes("axes", tree, ((None, 1), 0)),
            util.rebase_donate_argnums((0, 3), (1,)),
        )

    assert answers(sunsu) == answers(jax)
