"""The per-device map in one process: against vmap, under failures, and its errors."""

import concurrent.futures
import functools
import threading

import numpy as np
import pytest
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu import P, lax, random
from sunsu.engine.core import stage
from sunsu.engine.spmd.launch import packed
from sunsu.errors import JaxRuntimeError
from sunsu.experimental import io_callback
from sunsu.experimental.ode import odeint
from sunsu.guards import KeyReuseWarning

X = np.sin(np.arange(64, dtype=np.float32)).reshape(4, 4, 4)
GROUPS, BLOCKS = [[0, 3], [2, 1]], P("i")


def mapped(function, in_specs=BLOCKS, out_specs=BLOCKS, **options):
    mesh = sunsu.make_mesh((4,), ("i",))
    return sunsu.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


BODIES = {
    "psum": lambda x: x * lax.psum(x, "i") + lax.psum(jnp.ones(4), "i"),
    "groups": lambda x: lax.pmean(x, "i", axis_index_groups=GROUPS),
    "extremes": lambda x: x * lax.pmax(x > 0, "i") + lax.pmin(lax.stop_gradient(x), "i"),
    "all_gather": lambda x: lax.all_gather(x, "i", axis=2) * x[0, 0],
    "scatter": lambda x: lax.psum_scatter(x, "i", axis_index_groups=GROUPS, tiled=True),
    "all_to_all": lambda x: lax.all_to_all(x, "i", 1, 0),
    "permutations": lambda x: lax.ppermute(x, "i", [(0, 2)]) + lax.pshuffle(x, "i", [1, 2, 3, 0]),
    "pbroadcast": lambda x: lax.pbroadcast(x, "i", 2),
    "index_inside_jit": lambda x: x * sunsu.jit(lambda: lax.axis_index("i"))(),
    "in_loops": lambda x: (
        lax.scan(lambda c, _: (c + lax.axis_index("i"), lax.psum(c, "i")), 1.0, length=4)[1] * x
    ),
    "in_a_branch": lambda x: lax.cond(True, lambda: lax.psum(x, "i"), lambda: x),
    "inner_pmap": sunsu.pmap(lambda x: lax.all_to_all(x, "i", 0, 0) * lax.psum(x, ("j", "i")), "j"),
    "inner_vmap": sunsu.vmap(lambda x: lax.all_gather(x, ("j", "i"))[5] * x, axis_name="j"),
}


@pytest.mark.parametrize("name", BODIES)
def test_pmap_matches_vmap(name):
    def results(transformation):
        function = transformation(BODIES[name], axis_name="i")
        return function(X), sunsu.grad(lambda x: jnp.sin(function(x)).sum())(X)

    for found, expected in zip(results(sunsu.pmap), results(sunsu.vmap)):
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_sums_follow_the_order_of_the_axis():
    x = np.random.default_rng(0).normal(size=(8, 5003)).astype(np.float32)
    for width in (3, 5003):  # The longer one is reduced in shares.
        found = sunsu.pmap(lambda x: lax.psum(x, "i"), "i")(x[:, :width])
        np.testing.assert_array_equal(found, [functools.reduce(np.add, x[:, :width])] * 8)


def test_gradient_of_a_replicated_weight():
    x, gradient = jnp.arange(1.0, 5.0), sunsu.grad(lambda w, x: (w * x).sum())

    def on_blocks(**options):
        return mapped(lambda w, x: gradient(w, x)[None], (P(), P("i")), **options)(1.0, x).tolist()

    assert on_blocks() == [10] * 4
    assert on_blocks(check_vma=False) == [1, 2, 3, 4]
    assert sunsu.pmap(gradient, in_axes=(None, 0))(1.0, x).tolist() == [1, 2, 3, 4]


def test_a_leaf_without_a_spec_stays_as_it_is():
    function = mapped(lambda name, x: getattr(jnp, name)(x), (None, BLOCKS))
    np.testing.assert_array_equal(function("negative", X), -X)


def test_loops_and_branches_need_no_casts():
    def body(w, x):
        total = lax.scan(lambda total, row: (total + w * row.sum(), None), 0.0, x[0])[0]
        reset = lax.scan(lambda _, row: (w, None), total, x[0])[0]
        taken = lax.cond(lax.axis_index("i") % 2 == 0, lambda: w * w, lambda: 1.0)
        steps = lax.while_loop(lambda n: n < lax.axis_index("i"), lambda n: n + 1, 0)
        assert all(sunsu.typeof(each).vma == {"i"} for each in (total, taken, steps))
        return lax.psum(total + reset + taken + steps * w, "i")

    gradient = sunsu.grad(mapped(body, (P(), P("i")), P()))(3.0, X)
    assert gradient == pytest.approx(X.sum() + 4 + 2 * 6 + 6, rel=1e-5)


def test_adjoint_equations_on_each_device():
    def decayed(rate, x):
        return odeint(lambda y, t: -rate * y * y, x * x, jnp.array([0.0, 1.0]))[1]

    def gradient(function):
        return float(sunsu.grad(lambda rate: function(rate, X).sum())(2.0))

    assert gradient(mapped(decayed, (P(), BLOCKS))) == pytest.approx(gradient(decayed), rel=1e-4)


def test_the_gradients_of_a_step_travel_together():
    def loss(weights, x):
        return functools.reduce(lambda x, w: jnp.tanh(x @ w), weights, x).sum()

    step = mapped(sunsu.grad(loss), (P(), P("i")), P())
    staged = stage(lambda x, *weights: step(weights, x), [sunsu.typeof(X[0])] * 6)
    [equation] = staged.program.equations
    program = equation.params["program"]
    for each, count in ((program, 5), (packed(program, True), 1)):
        each.verify()
        assert sum(e.primitive.name == "all_reduce" for e in each.equations) == count


def test_devices_run_at_the_same_time():
    meeting = threading.Barrier(8, timeout=60)
    arrive = lambda: np.int32(meeting.wait())  # noqa: E731
    order = sunsu.pmap(lambda x: io_callback(arrive, x))(jnp.arange(8))
    assert sorted(order.tolist()) == list(range(8))


def test_concurrent_callers():
    total = sunsu.jit(mapped(lambda x: lax.psum(x, "i"), out_specs=P()))
    with concurrent.futures.ThreadPoolExecutor(3) as callers:
        found = callers.map(lambda n: int(total(np.full(4, n))[0]), range(60))
    assert list(found) == list(range(0, 240, 4))


@pytest.mark.parametrize("failing", [0, 2])
def test_a_device_that_raises_stops_the_others(failing):
    def check(x):
        if x < 0:
            raise ValueError("bad batch")
        return x

    def body(x):
        x = sunsu.pure_callback(check, x, x)
        return lax.while_loop(lambda x: lax.psum(x, "i") < 100, lambda x: x + 1, x)

    function, x = sunsu.pmap(body, "i"), jnp.ones(4)
    with pytest.raises(JaxRuntimeError, match="ValueError: bad batch"):
        function(x.at[failing].set(-jnp.inf))
    assert function(x).tolist() == [25] * 4


@pytest.mark.parametrize("other", [lambda x: x, lambda x: lax.all_gather(x[0], "i")])
def test_devices_that_part_ways_raise(other):
    def body(x):
        return lax.cond(lax.axis_index("i") == 1, other, lambda x: lax.psum(x, "i"), x)

    with pytest.raises(JaxRuntimeError, match="did not all reach the same collective"):
        sunsu.pmap(body, "i")(X[0])


def test_interrupt_and_fork():
    code = """
        import signal, threading
        from sunsu import lax
        def body(x):  # Device 0 waits in a collective while device 1 loops.
            return lax.psum(lax.while_loop(lambda x: x > 0, lambda x: x | 1, x), "i")
        function = sunsu.pmap(body, "i")
        print(function(np.array([0, -1])))
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            function(np.array([0, 1]))
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        if os.fork() == 0:
            print(function(np.array([-2, -1])), flush=True)
            os._exit(0)
        os.wait()
    """
    flags = "--xla_force_host_platform_device_count=2"
    assert output_of(code, XLA_FLAGS=flags).splitlines() == ["[-1 -1]", "interrupted", "[-3 -3]"]


def test_devices_share_out_the_threads():
    code = """
        x = np.sin(np.arange(2 * 512 * 512, dtype=np.float32)).reshape(2, 512, 512)
        body = lambda x: sunsu.lax.psum(jnp.tanh(x @ x).sum(0), "i")
        print(sunsu.pmap(body, "i")(x).tobytes().hex())
    """
    one, four = (output_of(code, JAX_NUM_CPU_DEVICES=2, SUNSU_THREADS=n) for n in (1, 4))
    assert one == four


def folded(key):
    return random.normal(random.fold_in(key, lax.axis_index("i")), (1,))


def twice(key):
    key = random.fold_in(key, lax.axis_index("i"))
    return random.normal(key, (1,)) + random.uniform(key, (1,))


def with_one_key(form, body, key):
    if form == "pmap":
        return sunsu.pmap(lambda key, _: body(key), "i", in_axes=(None, 0))(key, X)
    return (sunsu.jit if form == "jit" else identity)(mapped(body, P()))(key)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make_key", [random.key, random.PRNGKey])
@pytest.mark.parametrize("form", ["pmap", "jit", "eager"])
def test_the_key_guard_knows_devices(form, make_key):
    assert len(set(np.ravel(with_one_key(form, folded, make_key(0))))) == 4
    with pytest.raises(KeyReuseWarning):
        with_one_key(form, twice, make_key(0))

    draw = sunsu.pmap(random.normal)
    if form != "pmap":
        draw = mapped(lambda keys: random.normal(keys[0], (1,)))
        draw = sunsu.jit(draw) if form == "jit" else draw
    for seed in range(4):
        keys = random.split(make_key(seed), 4)
        assert len(set(np.ravel(draw(keys)))) == 4
    with pytest.raises(KeyReuseWarning):
        draw(keys)


def identity(x):
    return x


ERRORS = [
    (lambda: mapped(identity)(np.ones(6)), ValueError, "x of .* not evenly divisible by 4"),
    (lambda: mapped(identity, out_specs=P())(X), ValueError, r"replicated over \['i'\]"),
    (lambda: mapped(jnp.sum)(X), ValueError, "too long"),
    (lambda: mapped(identity, P("j"))(X), ValueError, "'j', which is not found"),
    (lambda: mapped(identity, (P("i"), P()))(X), ValueError, "prefix"),
    (lambda: mapped(identity, "i"), TypeError, "must hold PartitionSpecs"),
    (lambda: sunsu.shard_map(identity, in_specs=P(), out_specs=P())(X), ValueError, "needs a mesh"),
    (lambda: mapped(lambda x: lax.psum(x, "j"))(X), NameError, "unbound axis name: j"),
    (lambda: lax.axis_index("i"), NameError, "unbound axis name: i"),
    (lambda: sunsu.pmap(identity)(np.ones(9)), ValueError, "has 8 local devices"),
    (lambda: sunsu.pmap(jnp.add)(X, X[:2]), ValueError, "inconsistent sizes"),
    (lambda: sunsu.pmap(identity)(1.0), ValueError, "rank is only 0"),
    (lambda: mapped(lambda x: lax.psum_scatter(x, "i"))(X), ValueError, "size of the mapped axis"),
    (lambda: mapped(lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]))(X), ValueError, "unique"),
    (lambda: mapped(lambda x: lax.psum(x, "i", axis_index_groups=[[0]]))(X), ValueError, "groups"),
    (lambda: sunsu.jacfwd(mapped(lambda x: lax.pmax(x, "i")))(X), NotImplementedError, "pmax"),
]


@pytest.mark.parametrize("call, error, message", ERRORS)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_inner_map_has_the_effects_of_the_branches_that_are_taken():
    seen = []

    def note_if_positive(x):
        lax.cond(x > 0, lambda: sunsu.debug.callback(seen.append, x), lambda: None)
        return -x

    x = jnp.array([[1.0, -1.0], [2.0, 3.0]])
    np.testing.assert_array_equal(sunsu.pmap(sunsu.pmap(note_if_positive))(x), -x)
    assert sorted(map(float, seen)) == [1, 2, 3]


def test_shards_of_different_types_are_refused():
    with pytest.raises(ValueError, match="one shape and dtype"):
        sunsu.device_put_sharded([jnp.ones(2), jnp.ones(2, "int32")], sunsu.devices()[:2])


@pytest.mark.parametrize("form", ["shard_map", "pmap"])
def test_checkify_reports_the_first_device_that_fails(form):
    from sunsu.experimental import checkify

    def root(x):
        checkify.check((x < 9).all(), "{} is too large", x.sum())
        return jnp.sqrt(x)

    specs = {"mesh": sunsu.make_mesh((2, 2), ("i", "j")), "out_specs": sunsu.P(("i", "j"))}
    mapped = sunsu.shard_map(root, in_specs=specs["out_specs"], **specs)
    mapped = sunsu.pmap(root) if form == "pmap" else mapped
    checked = checkify.checkify(mapped, checkify.user_checks | checkify.nan_checks)
    error, roots = checked(jnp.array([1.0, 4.0, 0.0, 1.0]))
    assert (error.get(), roots.tolist()) == (None, [1, 2, 0, 1])
    assert "16.0 is too large" in checked(jnp.array([1.0, 1.0, 16.0, 25.0]))[0].get()
    assert "nan generated" in sunsu.jit(checked)(jnp.array([1.0, -1.0, 16.0, 1.0]))[0].get()
    slopes = sunsu.grad(lambda x: checked(x)[1].sum())(jnp.array([1.0, 4.0, 16.0, 1.0]))
    assert slopes.tolist() == [0.5, 0.25, 0.125, 0.5]
