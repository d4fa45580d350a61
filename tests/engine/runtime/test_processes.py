"""Ctrl-C, forks, threads, exit and memory, mostly in child processes."""

import concurrent.futures
import sys

import numpy as np
import pytest
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu.errors import JaxRuntimeError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")

HELPERS = """
        import signal, threading
        from sunsu import jit, lax
        def forever(x):
            return lax.while_loop(lambda y: y.sum() < 9e9, jnp.sin, x)
        def megabytes(field="VmRSS"):
            lines = open("/proc/self/status")
            return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024
        wide = jit(lambda x: jnp.sin(x).sum())
"""


@linux_only
def test_ctrl_c_stops_any_loop_and_the_process_goes_on():
    code = """
        def nested(x):
            inner = lambda _, y: lax.fori_loop(0, 2**30, lambda _, z: z * 0.5 + 1, y)
            return lax.fori_loop(0, 2**30, inner, x)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for loop, size in [(forever, 1), (forever, 10**6), (nested, 1)]:
            compiled = jit(loop).lower(jnp.ones(size)).compile()
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                compiled(jnp.ones(size))
            except KeyboardInterrupt:
                print("stopped", wide(jnp.zeros(10**6)))
    """
    assert output_of(HELPERS + code, SUNSU_THREADS=2).splitlines() == ["stopped 0.0"] * 3


@linux_only
def test_a_forked_child_computes_and_compiles_while_its_parent_is_busy():
    code = """
        x = jnp.ones(10**6)
        expected = wide(x)
        jit(forever).lower(x).compile()
        threading.Thread(target=jit(forever), args=(x,), daemon=True).start()
        for n in range(3):
            time.sleep(0.05)
            if not (child := os.fork()):
                same = wide(x) == expected and jit(lambda y: jnp.cos(y * 0).max() + n)(x) == n + 1
                has_workers = len(os.listdir("/proc/self/task")) >= 3
                sys.exit(0 if same and has_workers else 1)
            print(os.waitpid(child, 0)[1])
    """
    # The parent then exits with a thread still inside compiled code.
    assert output_of(HELPERS + code, SUNSU_THREADS=3).split() == ["0"] * 3


@linux_only
def test_an_idle_pool_sleeps():
    code = """
        def states():
            tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return {open(f"/proc/self/task/{task}/stat").read().split()[2] for task in tasks}
        wide(jnp.ones(10**6))
        time.sleep(0.5)
        while states() != {"S"}:
            time.sleep(0.5)
        print("asleep")
    """
    assert output_of(HELPERS + code, SUNSU_THREADS=2) == "asleep"


def test_results_are_the_same_on_any_number_of_threads():
    code = "        print(wide(jnp.arange(1_000_003.0)).tobytes())"
    assert len({output_of(HELPERS + code, SUNSU_THREADS=count) for count in (1, 2, 5)}) == 1


def test_many_threads_trace_compile_and_call_one_function():
    compiled = sunsu.jit(lambda x: (x * 2).sum())

    def work(seed):
        sizes = np.random.default_rng(seed).choice([1, 7, 100, 1000, 50_000, 400_000], 60)
        return all(compiled(jnp.full(size, seed)) == 2 * seed * size for size in sizes)

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(12)))


def test_a_callback_may_keep_its_operands_call_jit_and_raise():
    kept = []

    def callback(x):
        kept.append(x)
        if len(kept) == 3:
            raise KeyError("the third call")
        return sunsu.jit(lambda y: y + 1)(x)

    def step(_, x):
        return sunsu.pure_callback(callback, sunsu.ShapeDtypeStruct.like(x), x)

    with pytest.raises(JaxRuntimeError, match="KeyError: 'the third call'"):
        sunsu.jit(lambda x: sunsu.lax.fori_loop(0, 100, step, x))(jnp.zeros(40))
    np.testing.assert_array_equal(np.array(kept).T, [[0, 1, 2]] * 40)


@linux_only
def test_what_cannot_be_allocated_is_an_error_under_a_memory_cap():
    code = """
        import resource
        wide(jnp.ones(10**6))
        cap = int(megabytes("VmSize") + 1000) << 20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for shape in [(2**30,), (2**20, 2**20), (2**31 - 1,) * 3]:
            try:
                jit(lambda x: jnp.full(shape, x))(1.0)
            except sunsu.errors.JaxRuntimeError as error:
                print("Out of memory" in str(error), wide(jnp.zeros(10**6)))
    """
    assert output_of(HELPERS + code).splitlines() == ["True 0.0"] * 3


@linux_only
def test_many_shapes_add_little_memory_and_many_calls_add_none():
    code = """
        small = jit(lambda x: (x * 2 + 1).sum())
        x = jnp.ones(1)
        [small(x) for _ in range(3)]
        start = megabytes()
        for _ in range(10**6):
            small(x)
        print(megabytes() - start)
        for size in range(2, 302):
            small(np.ones(size, np.float32))
        print(megabytes() - start)
    """
    calls, shapes = map(float, output_of(HELPERS + code).split())
    assert calls < 1
    assert shapes < 60


@linux_only
@pytest.mark.exhaustive
def test_the_code_of_functions_that_have_gone_is_freed():
    code = """
        for n in range(1500):
            jit(lambda x: x * n)(1.0)
            if n in (499, 1499):
                print(megabytes())
    """
    early, late = map(float, output_of(HELPERS + code).split())
    assert late - early < 5
