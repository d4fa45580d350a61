"""Donation, static arguments and results at the edges of what `jit` takes, on both of its paths."""

import threading
import time

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp

CALLS = range(4)  # The later ones take the fast path.


def test_the_gradient_of_an_integer_is_a_numpy_array():
    gradient = sunsu.jit(sunsu.grad(lambda x, n: (x * n).sum(), (0, 1), allow_int=True))
    args = jnp.ones(2), jnp.array([3, 4])
    for function in [gradient] * 4 + [sunsu.jit(gradient), gradient.lower(*args).compile()]:
        dx, dn = function(*args)
        assert dx.tolist() == [3, 4]
        assert (type(dn), dn.shape, dn.dtype) == (np.ndarray, (2,), sunsu.dtypes.float0)


@pytest.mark.parametrize("keep_unused", [False, True])
def test_a_donated_argument_that_is_ignored_stays_alive_unless_it_is_kept(keep_unused):
    step = sunsu.jit(lambda spare, x: x + 1, donate_argnums=0, keep_unused=keep_unused)
    for _ in CALLS:
        spare = jnp.zeros(3)
        assert step(spare, jnp.ones(3)).tolist() == [2, 2, 2]
        assert spare.is_deleted() == keep_unused


def test_a_deleted_argument_is_an_error_only_if_it_is_read_and_costs_no_other():
    gone = jnp.ones(3)
    gone.delete()
    step = sunsu.jit(lambda x, y, _: x + y, donate_argnums=0)
    for _ in CALLS:
        x = jnp.ones(3)
        with pytest.raises(RuntimeError, match=r"Array has been deleted with shape=float32\[3\]"):
            step(x, gone, x)
        assert step(x, jnp.ones(3), gone).tolist() == [2, 2, 2]


def test_a_donated_argument_needs_a_result_with_as_many_elements():
    narrow, wide = jnp.ones(4, "int16"), jnp.ones(4)
    with pytest.warns(UserWarning, match=r"not usable.*int16\[4\]"):
        sunsu.jit(lambda a, b: a * b, donate_argnums=(0, 1))(narrow, wide)
    assert (narrow.is_deleted(), wide.is_deleted()) == (False, True)
    with pytest.warns(UserWarning, match="not usable"):
        sunsu.jit(lambda a: a[:2].astype("int32"), donate_argnums=0)(narrow)
    assert sunsu.jit(lambda a: a * 1.5, donate_argnums=0)(narrow).tolist() == [1.5] * 4
    assert narrow.is_deleted()


@pytest.mark.parametrize("donated", [0, 1, (0, 1)])
@pytest.mark.parametrize("size", [3, 20_000])
def test_one_array_may_be_donated_and_passed_again(donated, size):
    step = sunsu.jit(lambda a, b: (a + b[::-1], a * b), donate_argnums=donated)
    values = np.arange(size, dtype=np.float32)
    for _ in CALLS:
        x = jnp.array(values)
        np.testing.assert_array_equal(step(x, x), (values + values[::-1], values * values))


@pytest.mark.parametrize("option", ["static_argnames", "donate_argnames"])
def test_a_name_must_be_one_that_a_keyword_can_reach(option):
    def function(first, /, second, *rest, **options):
        pass

    sunsu.jit(function, **{option: ("second", "anything")})
    for name in ("first", "rest"):
        with pytest.raises(ValueError, match=name):
            sunsu.jit(function, **{option: name})


def test_a_static_argument_that_cannot_be_compared_is_named_as_the_cause():
    class Awkward:
        def __hash__(self):
            return 0

        def __eq__(self, other):
            raise KeyError("no comparison")

    function = sunsu.jit(lambda x, _: x, static_argnums=1)
    function(1, Awkward())
    with pytest.raises(ValueError, match="comparable.*no comparison"):
        function(1, Awkward())


@pytest.mark.parametrize("in_axes", [(0, None), (0, None, 0), (0, None, (0, 1)), [0, None]])
def test_pmap_needs_no_axis_for_a_static_argument(in_axes):
    function = sunsu.pmap(lambda x, y, n: x * n + y, in_axes=in_axes, static_broadcasted_argnums=2)
    assert function(jnp.array([2.0]), 10.0, 3).tolist() == [16.0]


def test_no_tracing_allows_only_calls_that_were_traced_before():
    function = sunsu.jit(lambda x: x + 1)
    function(1.0)
    with sunsu.no_tracing():
        assert function(2.0) == 3
        with pytest.raises(RuntimeError, match="no_tracing"):
            function(jnp.ones(2))


def test_no_execution_refuses_every_call_and_allows_tracing():
    function = sunsu.jit(lambda x: x + 1)
    assert [function(1) for _ in CALLS] == [2] * 4
    with sunsu.no_execution():
        assert function.eval_shape(1).shape == ()
        for _ in CALLS:
            with pytest.raises(RuntimeError, match="no_execution"):
                function(1)


def test_a_staticmethod_is_refused():
    with pytest.raises(TypeError, match="above @jit"):
        sunsu.jit(staticmethod(lambda x: x))


@pytest.mark.exhaustive
def test_many_leaves_need_no_stack():
    leaves, found = [jnp.float32(n) for n in range(12_000)], []
    function = sunsu.jit(lambda xs: xs[0] + xs[-1])
    function(leaves)
    before = threading.stack_size(64 << 10)
    try:
        thread = threading.Thread(target=lambda: found.append(function(leaves)))
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert found == [11_999]


@pytest.mark.exhaustive
def test_dispatch_takes_time_in_proportion_to_the_leaves():
    def seconds(count):
        tree = {n: jnp.float32(n) for n in range(count)}
        function = sunsu.jit(lambda tree: tree, donate_argnums=0)
        start = time.thread_time()
        assert len(function.lower(tree).args_info[0][0]) == count
        for _ in CALLS:
            tree = function(tree)
        return time.thread_time() - start

    assert seconds(16_000) < 32 * seconds(1000)


def test_a_sum_of_short_floats_can_be_forbidden_even_once_it_is_compiled():
    total = sunsu.jit(lambda x: sunsu.lax.reduce_sum(x, [0]))
    x = jnp.ones((3, 2), "bfloat16")
    assert total(x).tolist() == [3, 3]
    with sunsu.allow_f16_reductions(False):
        assert total(x[:1]).tolist() == [1, 1] and total(x.astype("float32")).tolist() == [3, 3]
        with pytest.raises(ValueError, match=r"test_edges\.py.*Convert it to float32"):
            total(x)
