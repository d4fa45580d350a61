"""What a run of days meets: Ctrl-C anywhere, forks and exits at bad moments, and limits."""

import concurrent.futures
import gc
import sys

import numpy as np
import pytest
import threadpoolctl
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu import jit, lax
from sunsu.engine.core.background import in_background

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, forks or /proc")

HELPERS = """
        import gc, itertools, signal, threading
        from sunsu import grad, jit, lax, random, tree
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(function, *args):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                function(*args)
            except KeyboardInterrupt:
                print("stopped", jit(jnp.sum)(jnp.ones(10**6)))
"""
STOPPED = "stopped 1e+06"


@linux_only
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_one_kernel_that_would_run_for_hours(threads):
    code = """
        x = jnp.arange(1e6)
        for kernel in [
            lambda x: jnp.sin(x[:2, None, None] + x[:, None] - x).sum((1, 2)),
            lambda x: jnp.zeros(9).at[jnp.broadcast_to(x.astype(jnp.uint8), (10**6, 10**6))].add(1),
            sunsu.vmap(lambda x: lax.while_loop(lambda y: y < 9e5, lambda y: y % 2, x)),
            sunsu.vmap(lambda x: lax.while_loop(lambda y: y > 9e5, jnp.abs, x)),
        ]:
            interrupt(jit(kernel).lower(x).compile(), x)
    """
    assert output_of(HELPERS + code, SUNSU_THREADS=threads).splitlines() == [STOPPED] * 4


@linux_only
def test_ctrl_c_abandons_a_routine_and_the_loop_around_it_then_ends():
    code = """
        from sunsu.engine.core import background
        m = jnp.asarray(np.random.default_rng(0).random((1200, 1200)), "float32")  # For LAPACK.
        loop = jit(lambda m: lax.fori_loop(0, 10**6, lambda _, m: lax.linalg.hessenberg(m)[0], m))
        compiled = loop.lower(m).compile()
        threading.Timer(0.1, lambda: print("elsewhere", len(background._running))).start()
        interrupt(compiled, m)
    """
    assert output_of(HELPERS + code).splitlines() == ["elsewhere 1", STOPPED]  # And it exits.


@linux_only
def test_ctrl_c_does_not_wait_for_a_large_eager_call():
    code = """
        m = jnp.ones((4000, 4000), int)
        interrupt(jnp.matmul, m, m)
        sys.stdout.flush()
        os._exit(0)
    """
    assert output_of(HELPERS + code) == STOPPED


def test_background_work_hands_back_its_result_or_its_exception():
    assert in_background(divmod, 7, 2) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        in_background(divmod, 7, 0)


@linux_only
def test_ctrl_c_at_any_point_of_tracing_or_compiling_leaves_the_process_usable():
    code = """
        def job(n):
            total = lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.sin(y) * n, x).sum()
            assert jit(grad(total))(jnp.zeros(40_000))[0] == n**3
        job(1)
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        for n in range(2, 40):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, n / 1000)
                job(n)
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except KeyboardInterrupt:
                job(n)
        print(gc.isenabled(), jnp.ones(()) + 1)
    """
    assert output_of(HELPERS + code) == "True 2.0"


@linux_only
def test_a_fork_and_an_exit_while_another_thread_imports_and_compiles():
    code = """
        def busy():
            for n in itertools.count():
                jit(lambda x: jnp.sin(x * n).sum())(jnp.ones(10**5))
        threading.Thread(target=busy, daemon=True).start()
        stages = ["sunsu.engine.compiler.lowering", "sunsu.engine.compiler.cpu.routines"]
        for module in ("sunsu.engine.runtime.llvm", *stages):
            while module not in sys.modules:
                time.sleep(0.001)
            if not os.fork():
                signal.alarm(120)
                os._exit(int(jit(jnp.sum)(jnp.ones(10**5)) != 10**5 or not gc.isenabled()))
        print(*(os.wait()[1] for _ in range(3)))
    """
    assert output_of(HELPERS + code, SUNSU_CACHE_MB=0) == "0 0 0"


def test_threads_that_all_start_cold_agree():
    code = """
        import concurrent.futures
        sys.setswitchinterval(1e-5)
        def walk(x):
            keys = random.split(random.key(0), 20)
            return lax.scan(lambda y, key: (jnp.tanh(y) + random.normal(key), y), x, keys)[0]
        jobs = [jit(walk), jit(grad(walk)), lambda x: jnp.linalg.inv(x * jnp.eye(30)).sum()] * 3
        jobs.append(lambda x: np.random.default_rng(0).random())
        with concurrent.futures.ThreadPoolExecutor(len(jobs)) as threads:
            results = list(threads.map(lambda job: job(1.0), jobs))
        print(results == [job(1.0) for job in jobs], gc.isenabled())
    """
    assert output_of(HELPERS + code, SUNSU_CACHE_MB=0) == "True True"


def test_concurrent_callers_hold_blas_to_one_thread_and_give_it_back():
    matrix = jnp.asarray(np.random.default_rng(0).random((150, 150)))
    jobs = [lambda m: m @ m, jnp.linalg.inv, jit(jnp.linalg.inv)]
    expected = [job(matrix).tobytes() for job in jobs]
    with threadpoolctl.threadpool_limits(2), concurrent.futures.ThreadPoolExecutor(4) as threads:
        before = threadpoolctl.threadpool_info()
        assert list(threads.map(lambda job: job(matrix).tobytes(), jobs * 20)) == expected * 20
        assert threadpoolctl.threadpool_info() == before
    assert gc.isenabled()


BEYOND_THE_LIMITS = {
    "jnp.zeros(2**30)": "MemoryError",
    "jnp.ones((2**31,) * 3)": "ValueError",
    "jnp.ones((10**5, 1)) @ jnp.ones((1, 10**5))": "MemoryError",
    "random.normal(random.key(0), (2**40, 2**40))": "OutOfMemoryError",
    "jit(lambda x: jnp.sort(x * jnp.arange(2**30)).sum())(1.0)": "OutOfMemoryError",
    "lax.scan(lambda x, _: (x + 1, x), 0.0, length=2**40)": "OutOfMemoryError",
    "lax.scan(lambda x, _: (x + 1, None), 0.0, length=2**70)": "OverflowError",
    "sunsu.load(path)": "MemoryError",
    **{
        call.format(bottomless): "RecursionError"
        for bottomless in ("deep", "cycle")
        for call in (
            "tree.leaves({})", "tree.flatten_with_path({})", "jit(len)({})", "grad(len)({})",
            "jit(lambda: {})()", "lax.scan(print, {}, length=1)", "sunsu.save(path, {})",
        )
    },
}  # fmt: skip


@linux_only
def test_each_limit_is_an_exception_under_a_memory_cap(tmp_path):
    header = b'{"big":{"dtype":"U8","shape":[700000000],"data_offsets":[0,700000000]}}'
    with open(tmp_path / "sparse", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + 700_000_000)
    code = f"""
        import resource
        path, deep, cycle = {str(tmp_path / "sparse")!r}, 0.0, {{}}
        cycle["self"] = cycle
        for _ in range(100_000):
            deep = [deep]
        sunsu.load, jit(jnp.sum)(jnp.ones(10**6))
        cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 10**9
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for call in {list(BEYOND_THE_LIMITS)}:
            try:
                eval(call)
            except Exception as error:
                print(type(error).__name__)
        print(jit(jnp.max)(jnp.ones(10**6)))
    """
    assert output_of(HELPERS + code).split() == [*BEYOND_THE_LIMITS.values(), "1.0"]


@pytest.mark.parametrize(
    "convert",
    [
        jnp.asarray, jnp.ravel, jnp.from_dlpack, sunsu.device_put, lax.stop_gradient,
        jit(lambda x: x), jit(lambda x: x + 0, donate_argnums=0), sunsu.vmap(lambda x: x),
        lambda x: jnp.frombuffer(x, x.dtype),
        lambda x: jnp.asarray(memoryview(x)),
        lambda x: jit(lambda: x)(),
        lambda x: sunsu.pure_callback(lambda: x, x),
    ],
)  # fmt: skip
def test_an_array_does_not_change_with_the_numpy_buffer_that_it_came_from(convert):
    for _ in range(4):  # A jitted function has a fast path by the end.
        source = np.ones(4, np.float32)
        array = convert(source)
        source[:] = 7
        assert array.tolist() == [1] * 4


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_numpy_cannot_write_to_an_array(export):
    assert not export(jnp.arange(4.0)).flags.writeable


increment = jit(lambda x: x + 1, donate_argnums=0)


@pytest.mark.parametrize(
    "share", [np.asarray, np.from_dlpack, jnp.copy, jit(lambda x: x), lambda x: x[:2], list]
)
def test_donation_spares_whatever_shares_the_memory(share):
    for _ in range(4):
        x = jnp.zeros(8) * 2
        shared = share(x)
        assert increment(x).tolist() == [1] * 8
        assert not np.any(shared)


@pytest.mark.parametrize(
    "use",
    [
        increment, jnp.sum, np.asarray, list, sunsu.block_until_ready, sunsu.grad(jnp.sum),
        jit(lambda x: x), lambda x: jit(lambda: x + 1)(),
    ],
)  # fmt: skip
def test_using_a_donated_array_is_an_error(use):
    x = jnp.ones(8)
    increment(x)
    with pytest.raises(RuntimeError, match="has been deleted"):
        use(x)
