"""`jit`'s arguments and caches. Calls are repeated so that they reach the fast path too."""

import collections
import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import warnings
import weakref

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import jit, tree
from sunsu.engine.dispatch import cache, jitted

REPEATS = range(4)
Point = collections.namedtuple("Point", "x y")


@sunsu.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(default="", metadata={"static": True})


def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


def double(values):
    return tree.map(lambda x: x + x, values)


def assert_same(actual, expected):
    assert tree.structure(actual) == tree.structure(expected)
    for ours, theirs in zip(tree.leaves(actual), tree.leaves(sunsu.device_put(expected))):
        assert sunsu.typeof(ours) is sunsu.typeof(theirs)
        np.testing.assert_array_equal(ours, theirs)


def examples():
    x = jnp.arange(3.0)
    return [
        x, x[:2], jnp.arange(3), jnp.zeros((0, 2)), jnp.asarray(2.0), jnp.float32(2),
        2.0, 1e300, 2, True, 2j, np.float64(2), np.int8(2), np.ones(3), np.ones(3, np.float32),
        np.arange(6, dtype=np.float32)[::2], np.ones(3, ">f4"),
        np.arange(6, dtype="i4").reshape(2, 3), np.arange(6, dtype="i4").reshape(3, 2).T,
        None, (), (x,), [x], (x, x), Point(x, x), (x, None),
        {"b": x, "a": 1}, {"b": x, "c": 1}, {"b": x}, collections.OrderedDict(b=x, a=1),
        collections.OrderedDict(a=1, b=x), collections.defaultdict(list, b=x, a=1),
        Layer(x), Layer(x, "other"), Layer({"w": [x, None]}),
    ]  # fmt: skip


@pytest.mark.parametrize("function", [double, lambda values: values], ids=["computed", "passed on"])
def test_a_fast_path_takes_its_own_signature_and_no_other(function):
    cases = examples()
    expected = [function(sunsu.device_put(case)) for case in cases]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", sunsu.RecompilationWarning)
        for case, result in zip(cases, expected):
            compiled = jit(function)
            for _ in REPEATS:
                assert_same(compiled(case), result)
            assert not isinstance(compiled.__call__, jitted.Dispatcher)
            for other, other_result in zip(cases, expected):
                assert_same(compiled(other), other_result)


def test_the_fast_path_serves_a_repeated_call(monkeypatch):
    compiled = jit(lambda tree, *, scale: double(tree)["a"][0] * scale)
    arguments = {"a": (jnp.ones(2), Layer(np.ones(2)))}
    for _ in REPEATS:
        compiled(arguments, scale=2)
    monkeypatch.setattr(jitted, "flatten_arguments", None)
    assert compiled(arguments, scale=3).tolist() == [6, 6]


def test_python_runs_once_per_signature_across_wrappers_and_transformations():
    function = counted(lambda x: x * x)
    for _ in REPEATS:
        assert jit(function)(jnp.float32(3)) == 9
    assert sunsu.grad(jit(function))(jnp.float32(3)) == 6
    assert sunsu.vmap(jit(function))(jnp.arange(2.0)).tolist() == [0, 1]
    assert function.calls == 1
    with sunsu.enable_x64():
        assert jit(function)(3.0).dtype == np.float64
    assert function.calls == 2


def test_the_fast_path_yields_to_settings_traces_and_cleared_caches():
    function = counted(lambda x: x * x)
    compiled = jit(function)
    for _ in REPEATS:
        compiled(3.0)
    assert len(sunsu.make_jaxpr(lambda: compiled(3.0))().eqns) == 1
    with sunsu.disable_jit():
        assert compiled(3.0) == 9
    assert function.calls == 2
    for clear in (sunsu.clear_caches, jit(function).clear_cache):
        before = function.calls
        clear()
        assert [compiled(3.0) for _ in REPEATS] == [9] * 4
        assert function.calls == before + 1


def test_static_values_that_are_equal_but_not_alike_are_told_apart():
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), np.float32(0), np.float32(-0.0), float("nan")]
    function = counted(lambda value: Layer(None, repr(value)))
    compiled = jit(function, static_argnums=0)
    for value in values * 2:
        assert {compiled(copy.deepcopy(value)).name for _ in REPEATS} == {repr(value)}
    assert function.calls == len(values)


def test_a_static_object_whose_hash_changes_is_traced_again():
    @dataclasses.dataclass(unsafe_hash=True)
    class Model:
        scale: int

        @functools.partial(jit, static_argnums=0)
        def apply(self, x):
            """Scales."""
            return x * self.scale

    model = Model(2)
    assert [model.apply(1) for _ in REPEATS] == [2] * 4
    model.scale = 3
    assert model.apply(1) == 3
    assert (Model.apply.__doc__, list(inspect.signature(model.apply).parameters)) == (
        "Scales.",
        ["x"],
    )


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "n"}])
def test_a_static_argument_may_be_passed_either_way(options):
    compiled = jit(**options)(lambda x, n=1: jnp.full(n, x))
    for _ in REPEATS:
        assert [len(r) for r in (compiled(0, 2), compiled(n=3, x=0), compiled(0))] == [2, 3, 1]


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda f: jit(3), TypeError, "callable"),
        (lambda f: jit(f, static_argnums=1), ValueError, "only 1 positional"),
        (lambda f: jit(f, static_argnums="size"), TypeError, "integers"),
        (lambda f: jit(f, donate_argnames="y"), ValueError, "no such argument"),
        (lambda f: jit(f, static_argnums=0, donate_argnames="size"), ValueError, "both static"),
        (lambda f: jit(f, backend="gpu"), RuntimeError, "'cpu' only"),
        (lambda f: jit(f, compiler_options={"xla_cpu_ftz": False}), ValueError, "change results"),
        (lambda f: jit(f, static_argnums=-1)([1]), ValueError, r"jit.py:\d+: Non-hashable.* size "),
        (lambda f: jit(f, static_argnums=0)(np.ones(2)), ValueError, "Non-hashable"),
        (lambda f: jit(jit(f, static_argnums=0))(1), ValueError, "depends on the argument size"),
        (lambda f: jit(f)({"a": "text"}), TypeError, r"size\['a'\]"),
        (lambda f: [*map(jit(f), [1, 1, 1, 2**31])], OverflowError, "int32"),
    ],
)
def test_errors_name_their_cause(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(lambda size: size)


def test_the_cache_does_not_keep_a_function_or_its_constants_alive():
    def use():
        table = jnp.arange(5.0)

        def function(x):
            return x + table

        compiled = jit(function)
        for _ in REPEATS:
            compiled(1.0)
        return weakref.ref(function), weakref.ref(table.buffer)

    references = use()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_function_that_reads_an_outer_tracer_is_traced_again_for_the_next_one():
    box = []
    inner = jit(lambda: box[-1] * 2)

    def outer(x):
        box.append(x * x)
        return inner()

    assert [sunsu.grad(outer)(x) for x in (1.0, 2.0)] == [4, 8]


@pytest.mark.parametrize("function", [lambda x: x, lambda x: x * 1])
def test_a_result_never_changes_with_the_numpy_array_that_it_came_from(function):
    compiled = jit(function)
    for _ in REPEATS:
        source = np.ones(3, np.float32)
        results = compiled(source), sunsu.device_put(source)
        source[:] = 0
        np.testing.assert_array_equal(results, 1)


@pytest.mark.parametrize("size", [3000, 50_000])
def test_a_donated_buffer_is_reused_and_its_array_is_deleted(size):
    step = jit(lambda state, dx: {"x": state["x"] + dx}, donate_argnames="state")
    state, dx = {"x": jit(lambda: jnp.zeros(size))()}, jnp.ones(size)
    address = state["x"].buffer.ctypes.data
    for _ in REPEATS:
        old, state = state, step(state, dx)
        assert state["x"].buffer.ctypes.data == address
        assert old["x"].is_deleted() and not dx.is_deleted()
        with pytest.raises(RuntimeError, match="deleted"):
            step(old, dx)
    np.testing.assert_array_equal(state["x"], 4)


@pytest.mark.parametrize("size", [4, 50_000])
@pytest.mark.parametrize("share", [np.asarray, sunsu.device_put, lambda x: x.reshape(2, -1)])
def test_donation_leaves_whatever_shares_the_buffer_unchanged(size, share):
    step = jit(lambda x: x + 1, donate_argnums=0)
    for _ in REPEATS:
        donor, source = step(jnp.zeros(size)), np.ones(size, np.float32)
        other = share(donor)
        np.testing.assert_array_equal([step(donor), step(source)], 2)
        np.testing.assert_array_equal([np.ravel(other), source], 1)
        whole = step(jnp.zeros(size))
        step(whole.reshape(-1, 2).reshape(-1))
        np.testing.assert_array_equal(whole, 1)


def test_an_array_may_be_donated_and_read_in_one_call():
    step = jit(lambda x, y: (x + y[::-1], y), donate_argnums=0)
    for _ in REPEATS:
        x = jnp.arange(100.0) + 0
        total, same = step(x, x)
        np.testing.assert_array_equal([total, same], [np.full(100, 99), np.arange(100)])


def test_a_donation_that_no_result_fits_warns_and_keeps_the_array():
    x = jnp.ones(3)
    with pytest.warns(UserWarning, match=r"not usable.*float32\[3\]") as caught:
        jit(lambda x: x.sum(), donate_argnums=0)(x)
    assert caught[0].filename == __file__
    assert not x.is_deleted()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (lambda n: ({"rows": np.ones(n)}, 0), r"batch\['rows'\] keeps changing.*float32\[32\]"),
        (lambda n: (0, n), "static argument step"),
        (lambda n: ([None] * n, 0), "structure of the argument batch"),
    ],
)
def test_a_function_that_keeps_being_traced_warns_once(argument, message, monkeypatch):
    monkeypatch.setattr(cache, "MOST_TRACES", 40)
    compiled = jit(lambda batch, step: batch, static_argnums=1)
    with pytest.warns(sunsu.RecompilationWarning, match=message) as caught:
        for n in range(80):
            compiled(*argument(n))
    assert [warning.filename for warning in caught] == [__file__]
    assert compiled._cache_size() == 40


@jit
def decorated(x):
    return x + 1


def test_a_jitted_function_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    compiled = jit(pow, static_argnums=1)
    assert pickle.loads(pickle.dumps(compiled))(3, 2) == copy.deepcopy(compiled)(3, 2) == 9


def test_compiling_ahead_of_time():
    function = counted(lambda x, n: {"y": x * n})
    spec = sunsu.ShapeDtypeStruct((2,), np.float32)
    lowered = jit(function, static_argnums=1).lower(spec, 3)
    assert "mul" in lowered.as_text()
    assert lowered.out_info == {"y": spec}
    compiled = lowered.compile()
    assert "@entry" in compiled.as_text()
    assert compiled(jnp.ones(2))["y"].tolist() == [3, 3]
    assert jit(function, static_argnums=1)(jnp.ones(2), 3)["y"].tolist() == [3, 3]
    assert function.calls == 1
    with pytest.raises(TypeError, match=r"compiled with float32\[2\] for the argument x"):
        compiled(jnp.ones(3))


def test_stages_describe_their_arguments_and_memory():
    def function(x, y):
        return jnp.sort(x) * jnp.sort(x * y) * jnp.sort(x * x)

    traced = jit(function, donate_argnums=0).trace(jnp.ones(10**5), y=2.0)
    (first,), keywords = traced.lower().args_info
    assert (first.shape, first.donated, keywords["y"].donated) == ((10**5,), True, False)
    assert traced.in_avals[0] == tuple(traced.out_avals)
    compiled = traced.lower(lowering_platforms=("cpu",)).compile()
    memory = compiled.memory_analysis()
    assert memory[:3] == (400_004, 400_000, 400_000) and memory.temp_size_in_bytes > 0
    assert compiled(jnp.ones(10**5), y=np.float32(3))[0] == 3
    with pytest.raises(RuntimeError, match="cuda"):
        traced.lower(lowering_platforms=("cuda",))


def test_device_get_gives_read_only_numpy_and_leaves_the_rest():
    key = sunsu.random.key(0)
    array, number, same_key = sunsu.device_get(sunsu.block_until_ready([jnp.ones(2), 1, key]))
    assert type(array) is np.ndarray and not array.flags.writeable
    assert type(number) is int and same_key is key
    assert jit(sunsu.device_get)(2.0) == 2
