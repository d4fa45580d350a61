"""Mutable references, against NumPy and against the same programs written on arrays."""

import copy
import dataclasses
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import ad, lax, new_ref
from sunsu.errors import UnexpectedTracerError
from sunsu.experimental import io_callback

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 7
ROW = np.linspace(0.1, 0.9, 4, dtype=np.float32)


def same(found, expected):
    sunsu.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 2e-5, 1e-6), found, expected)


def plain(function):
    return function


modes = pytest.mark.parametrize("mode", [plain, sunsu.jit], ids=["eager", "jit"])

INDICES = [
    ..., 1, -1, (0, 2), (1, 2, 3), np.s_[:, 1], np.s_[:, ::-1, 1::2], np.s_[..., None, 2],
    np.array([1, 0]), (np.array([0, 1]), slice(None), np.array([3, 1])), X > 2, np.s_[1:1],
]  # fmt: skip


@modes
def test_indexing_against_numpy(mode):
    def use(references):
        found = []
        for ref, index in zip(references, INDICES):
            found.append(sunsu.ref.swap(ref, index, 2 * ref[index]))
            sunsu.ref.addupdate(ref, index, 1.0)
        return found

    references = [new_ref(X) for _ in INDICES]
    for index, ref, old in zip(INDICES, references, mode(use)(references)):
        expected = X.copy()
        expected[index] = 2 * X[index] + 1
        same((old, sunsu.freeze(ref)), (X[index], expected))


@modes
def test_views_slices_and_bounds(mode):
    def use(ref, at):
        ref.at[1].at[at][1:3] = jnp.array([-1.0, -2.0])
        ref.at[0, 0].addupdate(1.0, np.array([0, 0, 9]))  # Arrays of indices are dropped,
        ref[0, at + 9, sunsu.ds(at, 2, 1)] = 5.0  # and single ones are clamped.
        ref[1, 0, sunsu.ds(at - 1, 2, 2)] = 6.0
        return ref.at[1][sunsu.ds(at, 2), 0]

    ref, expected = new_ref(X), X.copy()
    found = mode(use)(ref, jnp.int32(1))
    expected[1, 1, 1:3], expected[0, 2, 1:3], expected[1, 0, ::2] = [-1, -2], 5, 6
    expected[0, 0, 0] += 2
    same((found, ref[...]), (X[1, 1:, 0], expected))


def in_scan(step, ref, x):
    lax.scan(lambda _, i: (None, step(ref, i, x)), None, jnp.arange(3))


def in_fori(step, ref, x):
    lax.fori_loop(0, 3, lambda i, _: step(ref, i, x), None)


def in_map(step, ref, x):
    lax.map(lambda i: step(ref, i, x), jnp.arange(3))


def in_branches(step, ref, x):
    for i in range(3):
        lax.cond(x[0] > 0, step, lambda *_: None, ref, i, x)
        lax.switch(jnp.int32(1), [lambda: step(ref, 0, x), lambda: None])


def in_jit(step, ref, x):
    sunsu.jit(step)(ref, 0, x)
    sunsu.jit(lambda: in_fori(lambda ref, i, x: step(ref, i, x), ref, x))()
    sunsu.jit(lambda r: r.__setitem__(..., r[...]))(ref.at[1:])


def in_checkpoint(step, ref, x):
    in_scan(sunsu.checkpoint(step), ref, x)


def in_while(step, ref, x):
    tests = new_ref(0)

    def going(_):
        tests[...] += 1
        return tests[...] <= 3

    lax.while_loop(going, lambda _: step(ref, tests[...] - 1, x), None)


def step(ref, i, x):
    ref[i + 1] = jnp.sin(ref[i] * x[i]) + ref[i + 1]


@pytest.mark.parametrize(
    "loop", [in_scan, in_fori, in_map, in_branches, in_jit, in_checkpoint, in_while]
)
def test_control_flow_composes(loop):
    def stateful(x):
        ref = new_ref(x)
        loop(step, ref, x)
        return jnp.sum(sunsu.freeze(ref) ** 2)

    def pure(x):
        y = jnp.asarray(x)
        for i in [0, 0, 1, 2] if loop is in_jit else range(3):
            y = y.at[i + 1].add(jnp.sin(y[i] * x[i]))
        return jnp.sum(y**2)

    derivative = sunsu.jacfwd if loop is in_while else sunsu.grad

    def everything(f):
        return f(ROW), derivative(f)(ROW), sunsu.vmap(f)(np.stack([ROW, 2 * ROW]))

    with sunsu.guards.mode("error"):
        same(everything(sunsu.jit(stateful)), everything(pure))
        same(derivative(stateful)(ROW), derivative(pure)(ROW))


def test_jit_traces_once_and_sees_the_latest_contents():
    count = new_ref(0)

    @sunsu.jit
    def add(ref, x):
        count[...] += 1
        ref[0] += x * count[...]

    first, second = new_ref(ROW), new_ref(ROW)
    with sunsu.guards.mode("error"):
        for ref in (first, second, first, first):
            add(ref, 1.0)
        count[...] = 10
        add.lower(second, 1.0).compile()(second, 1.0)
    assert add._cache_size() == 1
    same((first[0], second[0]), (ROW[0] + 8, ROW[0] + 13))


def test_replacing_a_captured_reference_is_stale():
    state = {"total": new_ref(0.0)}
    add = sunsu.jit(lambda: state["total"].addupdate(1.0))
    add()
    state["total"] = new_ref(0.0)
    with pytest.warns(sunsu.StaleCaptureWarning):
        add()


WRITERS = {
    "eager": lambda ref, i: ref.__setitem__(i, ref[i - 1] + 1),
    "jit": sunsu.jit(lambda ref, i: ref.__setitem__(i, ref[i - 1] + 1)),
    "loop": lambda ref, i: lax.fori_loop(0, 1, lambda *_: WRITERS["eager"](ref, i), None),
    "branch": lambda ref, i: lax.cond(i > 0, WRITERS["eager"], lambda *_: None, ref, i),
    "read first": sunsu.jit(lambda ref, i: (ref[i], WRITERS["branch"](ref, i))[0] + ref[0]),
    "view": lambda ref, i: ref.at[i].__setitem__(slice(None), ref[i - 1] + 1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_writes_are_in_place_and_reads_never_change(name):
    start = jnp.zeros((4096, 1024))
    ref, write = new_ref(start), WRITERS[name]
    write(ref, jnp.int32(1))
    row, address = ref[2], ref.unsafe_buffer_pointer()
    tracemalloc.start()
    write(ref, jnp.int32(2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ref.unsafe_buffer_pointer() == address and peak < start.nbytes / 8
    whole = ref[...]
    write(ref, jnp.int32(3))
    assert [row[0], start[1, 0], whole[2, 0], whole[3, 0], ref[3, 0]] == [0, 0, 2, 0, 3]


def test_a_small_reference_keeps_its_address_and_survives_a_failed_call():
    @sunsu.jit
    def double(ref, at):
        ref[...] *= 2
        return ref[at]

    ref = new_ref(ROW)
    address = ref.unsafe_buffer_pointer()
    with sunsu.check_bounds(), pytest.raises(IndexError):
        double(ref, 9)
    double(ref, 0)
    ref[...] += 1
    assert ref.unsafe_buffer_pointer() == address
    same(ref[...], 2 * ROW + 1)


def _fail_at(step, count):
    if step == count:
        raise KeyboardInterrupt


def _steps(ref, write, count):
    def step(i, _):
        io_callback(_fail_at, None, i, count)
        write(ref, i)

    return lax.fori_loop(0, 5, step, None)


def _from_scratch(ref, count):
    scratch = new_ref(jnp.zeros(ref.shape))
    _steps(scratch, lambda scratch, i: scratch.addupdate(7.0, i), count)
    ref[...] = scratch[...]


def _with_a_changed_copy(ref, count):
    changed = ref[...].at[0].set(9.0)
    ref[1] = changed[0] - ref[0] - 7
    before, ref[2] = ref[...], ref[1]
    io_callback(_fail_at, None, 3, count)
    return changed, before.sum()


def _or_reset(ref, i):
    lax.cond(i > 8, lambda: ref.set(0.0), lambda: ref.addupdate(1.0, i))


# A function, and the first column of a reference to ones once it has failed at its fourth step.
FAILING = {
    "rows": (lambda ref, n: _steps(ref, lambda ref, i: ref.addupdate(1.0, i), n), [2, 2, 2, 1]),
    "branch": (lambda ref, n: _steps(ref, _or_reset, n), [2, 2, 2, 1]),
    "whole": (lambda ref, n: _steps(ref, lambda ref, i: ref.addupdate(1.0), n), [1, 1, 1, 1]),
    "scratch": (_from_scratch, [1, 1, 1, 1]),
    "copy": (_with_a_changed_copy, [1, 1, 1, 1]),
}


@pytest.mark.parametrize("earlier_calls", [0, 3])
@pytest.mark.parametrize("name", FAILING)
def test_a_large_reference_survives_a_failed_call(name, earlier_calls):
    (function, column), ones = FAILING[name], np.ones((64, 256), np.float32)
    function, ref = sunsu.jit(function), new_ref(ones)
    for _ in range(earlier_calls):
        function(new_ref(ones), -1)
    with pytest.raises(KeyboardInterrupt):
        function(ref, 3)
    ones[:4] = np.array(column)[:, None]
    same(ref[...], ones)
    function(ref, -1)


def test_an_optimizer_updates_each_reference_in_its_own_memory():
    @sunsu.jit
    def step(weights, momentum, slope):
        momentum[...] = 0.5 * momentum[...] + slope
        weights[...] -= momentum[...]

    references = [new_ref(jnp.full((64, 256), value)) for value in (8.0, 2.0)]
    step(*references, 1.0)
    addresses = [ref.unsafe_buffer_pointer() for ref in references]
    step(*references, 1.0)
    assert addresses == [ref.unsafe_buffer_pointer() for ref in references]
    assert [ref[0, 0] for ref in references] == [4, 2]


def test_repeated_calls_take_the_fast_path_and_still_check_their_references():
    count, rows = new_ref(0), new_ref(jnp.zeros((64, 256)))

    @sunsu.jit
    def step(total, other, x):
        before = total[...]
        total[...] += x * other[...]
        rows[count[...]] = total[...]
        count[...] += 1
        return before

    total, other = new_ref(0.0), new_ref(2.0)
    addresses = [ref.unsafe_buffer_pointer() for ref in (count, rows)]
    assert [step(total, other, 1.0) for _ in range(4)] == [0, 2, 4, 6]
    assert step.__call__.__name__ == "fast"
    assert addresses == [ref.unsafe_buffer_pointer() for ref in (count, rows)]
    step(other, total, 1.0)
    assert rows[:6, 0].tolist() == [2, 4, 6, 8, 10, 0]
    with pytest.raises(ValueError, match="only one reference"):
        step(total, total, 1.0)
    sunsu.freeze(count)
    with pytest.raises(ValueError, match="was frozen"):
        step(total, other, 1.0)


@sunsu.tree_util.register_dataclass
@dataclasses.dataclass
class Variable:
    ref: sunsu.Ref

    def __setitem__(self, index, value):
        self.ref[index] = value


def test_a_write_through_a_wrapper_is_not_lost():
    def reset(variable):
        variable[0] = 1.0

    variable = Variable(new_ref(ROW))
    with sunsu.guards.mode("error"):
        sunsu.jit(reset)(variable)
    assert variable.ref[0] == 1


@modes
def test_vmap_and_scan_go_along_references(mode):
    def dot(x, y, out):
        out[...] = x @ y

    def use(products, rows):
        sunsu.vmap(sunsu.vmap(dot, (0, None, 0)), (None, 0, 1))(X[0], X[1], products)
        lax.scan(lambda total, row: (total + row.swap(total), None), jnp.zeros(4), rows)

    products, rows = new_ref(jnp.zeros((3, 3))), new_ref(X[0])
    mode(use)(products, rows)
    same((products[...], rows[...]), (X[0] @ X[1].T, X[0].cumsum(0) - X[0]))
    same(sunsu.vmap(lambda x: new_ref(2 * x), out_axes=1)(X)[...], 2 * X.swapaxes(0, 1))


@sunsu.custom_vjp
def stash(ref, x):
    return x


def stash_forward(ref, x):
    ref[0] += 1.0
    return x, ref


def stash_backward(ref, cotangent):
    ref[1] += cotangent
    return None, cotangent


stash.defvjp(stash_forward, stash_backward)

AROUND = {
    "plain": plain,
    "jit": sunsu.jit,
    "checkpoint": sunsu.checkpoint,
    "scan": lambda f: lambda x, r: lax.scan(lambda c, _: (f(c, r), None), x, length=1)[0],
    "cond": lambda f: lambda x, r: lax.cond(x > 0, f, lambda x, r: x, x, r),
}


@modes
@pytest.mark.parametrize("name", AROUND)
def test_custom_rules_plumb_state_out(name, mode):
    gradient = mode(sunsu.grad(AROUND[name](lambda x, ref: jnp.sin(stash(ref, 2 * x)))))
    for _ in range(2):
        ref = new_ref(jnp.zeros(2))
        same((gradient(0.5, ref), ref[...]), (2 * np.cos(1), np.array([1, np.cos(1)])))


@modes
def test_custom_rules_under_vmap(mode):
    scaled = sunsu.custom_jvp(lambda ref, x: ref[...] * x)
    scaled.defjvp(lambda primals, tangents: (scaled(*primals), primals[0][...] * tangents[1]))
    same(mode(sunsu.vmap(scaled, (None, 0)))(new_ref(3.0), ROW), 3 * ROW)
    rows = new_ref(jnp.zeros((4, 2)))
    mode(sunsu.vmap(sunsu.grad(lambda x, ref: jnp.sin(stash(ref, x)))))(ROW, rows)
    same(rows[:, 1], np.cos(ROW))


@modes
def test_backward_rules_write_rows(mode):
    def layers(x, ref):
        return lax.scan(lambda x, row: (2 * stash(row, x), None), x, ref)[0]

    def mapped(x, ref):
        return jnp.sin(sunsu.vmap(sunsu.vmap(stash), (2, 1))(ref, x)).sum()

    ref = new_ref(jnp.zeros((3, 2)))
    sunsu.grad(mode(layers))(1.0, ref)
    same(ref[...], np.array([[1, 8], [1, 4], [1, 2]]))
    ref = new_ref(jnp.zeros((3, 2, 4)))
    sunsu.grad(mode(mapped))(X[0], ref)
    same((ref[:, 0], ref[:, 1]), (np.ones((3, 4)), np.cos(X[0])))


def test_explain_leaves_references_alone(capsys):
    first, second = new_ref(ROW), new_ref(2 * ROW)
    sunsu.explain(lambda ref: sunsu.debug.print("{}", ref.swap(second[0], 0)), first)
    assert capsys.readouterr().out.startswith("0.1")
    same(first[...], ROW)


def test_a_rule_that_alone_closes_over_a_reference_is_refused():
    scale, same_value = new_ref(3.0), sunsu.custom_jvp(plain)
    same_value.defjvps(lambda tangent, result, x: tangent * scale[...])
    assert sunsu.grad(same_value)(1.0) == 3
    with pytest.raises(NotImplementedError, match="as an argument"):
        sunsu.grad(sunsu.jit(same_value))(1.0)


def test_a_custom_function_closes_over_a_reference():
    scale = new_ref(3.0)
    scaled = sunsu.custom_jvp(lambda x: x * scale[...])
    scaled.defjvps(lambda tangent, result, x: 10 * tangent * scale[...])
    both = sunsu.value_and_grad(sunsu.jit(scaled))
    assert both(1.0) == (3, 30)
    scale[...] = 4.0
    assert both(1.0) == (4, 40)


@modes
def test_derivatives_of_and_into_references(mode):
    def f(ref, y):
        ref[...] = jnp.sin(ref[...])
        return ref[...] ** 2 * y

    def use(x, dx, other, total):
        _, tangent = sunsu.jvp(lambda r: f(r, 1.0), (other,), (dx,))
        _, pullback = sunsu.vjp(f, x, 3.0)
        slope = new_ref(0.0)
        assert pullback.with_refs(slope, ad.DontWant())(1.0) == (ad.GradRef(), ad.DidntWant())
        sunsu.vjp(jnp.multiply, 2.0, 5.0)[1].with_refs(total, ad.GradValue())(1.0)
        return tangent, slope[...]

    references = [new_ref(value) for value in (2.0, 1.0, 2.0, 100.0)]
    same(mode(use)(*references), (np.sin(4), 3 * np.sin(4)))
    same([ref[...] for ref in references], [np.sin(2), np.cos(2), np.sin(2), 105])


@modes
def test_statistics_leave_a_gradient(mode):
    def loss(x, mean):
        mean[...] = x.mean()
        return jnp.sum((x - mean[...]) ** 2 + mean[...])

    mean = new_ref(0.0, grad=False)
    same(mode(sunsu.grad(sunsu.jit(loss)))(ROW, mean), 2 * (ROW - 0.5))
    same(mean[...], 0.5)


@modes
def test_shard_map_divides_references(mode):
    mesh, shift = sunsu.make_mesh((1,), ("i",)), new_ref(1.0)

    def block(ref, x):
        ref[...] += x + shift[...]

    ref = new_ref(ROW)
    mapped = sunsu.shard_map(block, mesh=mesh, in_specs=sunsu.P("i"), out_specs=None)
    mode(mapped)(ref, ROW)
    same(ref[...], 2 * ROW + 1)


def test_types_copies_and_programs():
    ref = new_ref(ROW)
    assert repr(sunsu.typeof(ref)) == "Ref{float32[4]}"
    assert isinstance(sunsu.typeof(ref), sunsu.ref.AbstractRef)
    assert repr(new_ref(1)) == "Ref(1, dtype=int32)"
    described = sunsu.ShapeDtypeStruct((4,), jnp.float32, is_ref=True)
    assert sunsu.eval_shape(lambda r: r.swap(0.0, slice(2)), described).shape == (2,)
    assert "store" in str(sunsu.make_jaxpr(lambda r: r.set(ref[...]))(new_ref(ROW)))
    copies = [copy.deepcopy(ref), pickle.loads(pickle.dumps(ref))]
    ref[0] = 9.0
    same([each[...] for each in copies], [ROW, ROW])
    assert sunsu.empty_ref(described).shape == (4,)


def leaked():
    kept = []
    with warnings.catch_warnings(action="ignore"):
        sunsu.jit(lambda: kept.append(new_ref(0.0)))()
    return kept[0]


MISTAKES = [
    (lambda r: sunsu.jit(plain)(r), ValueError, "not returned"),
    (lambda r: lax.fori_loop(0, 1, lambda i, c: c, r), ValueError, "carried by a loop"),
    (lambda r: sunsu.jit(lambda a, b: 0)(r, r.at[0]), ValueError, "argument a and its argument b"),
    (lambda r: sunsu.jit(lambda a: r[0])(r), ValueError, "closes over"),
    (lambda r: sunsu.vmap(lambda a: r[0])(r), ValueError, "closed over and passed"),
    (lambda r: sunsu.jit(sunsu.freeze)(r), ValueError, "function that made it"),
    (lambda r: (sunsu.freeze(r), r[0]), ValueError, "was frozen at .*test_references"),
    (lambda r: (sunsu.free_ref(r), sunsu.jit(lambda a: a[0])(r)), ValueError, "was freed"),
    (lambda r: leaked()[...], UnexpectedTracerError, "leaked out of jit"),
    (lambda r: sunsu.vmap(lambda x: r.set(x, 0))(ROW), ValueError, "differs between examples"),
    (lambda r: sunsu.grad(lambda x: r.swap(x, 0))(1.0), ValueError, "stop_gradient"),
    (lambda r: sunsu.grad(sunsu.jit(lambda x: r.swap(x, 0)))(1.0), ValueError, "stop_gradient"),
    (lambda r: sunsu.grad(lambda a: a[0])(r), TypeError, "with_refs"),
    (lambda r: sunsu.vjp(lambda a: a[0], r)[1](1.0), ValueError, "with_refs"),
    (lambda r: r.set(jnp.arange(4)), ValueError, "astype"),
    (lambda r: r.set(jnp.ones(3)), ValueError, "broadcasting"),
    (lambda r: r[4], IndexError, "out of bounds"),
    (lambda r: jnp.sin(r), TypeError, "Ref"),
    (lambda r: jnp.asarray(r), TypeError, "ref"),
    (lambda r: new_ref(r), TypeError, "reference"),
]


@pytest.mark.parametrize(("mistake", "error", "words"), MISTAKES)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(new_ref(ROW))
