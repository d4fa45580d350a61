"""The calls to LAPACK: sizes that must not wrap, refusals, and the limit on its threads."""

import ctypes
import types

import pytest
from library_checks import normal
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.base.dtypes import C64, F32
from sunsu.engine.primitives.linalg import fortran, threads
from sunsu.engine.runtime import externals


@pytest.mark.parametrize("dtype", [F32, C64])
@pytest.mark.parametrize("shape", [(2**25, 2), (2, 2**25), (2, 2**26 + 1), (2, 2**30)])
def test_the_workspace_of_a_long_matrix_fits_32_bits(shape, dtype):
    for name, job in [("geqrf", ""), ("gesdd", "N")]:
        size = fortran.workspaces(name, dtype, *shape, job)[0].size
        assert shape[1] <= size < 2**31


def test_a_workspace_has_room_for_blocks():
    assert fortran.workspaces("geqrf", F32, 500, 500)[0].size >= 8 * 500


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (jnp.linalg.eigh, (40_000, 40_000)),
        (jnp.linalg.svd, (30_000, 30_000)),
        (jnp.linalg.qr, (2**31, 1)),
    ],
)
def test_what_lapack_cannot_count_is_refused(function, shape):
    with pytest.raises(ValueError, match="too large for LAPACK"):
        sunsu.jit(function).lower(sunsu.ShapeDtypeStruct(shape, F32)).compile()


def test_a_refused_argument_raises():
    code = """
        import sunsu, sunsu.numpy as jnp
        from sunsu.engine.compiler.cpu.routines.linalg import lapack as compiled
        from sunsu.engine.primitives.linalg import fortran
        cramped = lambda name, dtype, *sizes: [fortran.Workspace(dtype, 1)]
        compiled.workspaces = fortran.workspaces = cramped
        for function in (sunsu.jit(lambda a: sunsu.lax.linalg.hessenberg(a[:5])), jnp.linalg.svd):
            try:
                function(jnp.ones((9, 5), "complex64"))
            except RuntimeError as error:
                print("refused argument" in str(error), end=" ")
    """
    assert output_of(code, SUNSU_CACHE_MB=0).count("True") == 2


def test_a_scipy_with_64_bit_integers_is_refused(monkeypatch):
    assert not fortran.has_wide_integers()

    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 3)
    def version(*parts):
        for part in parts:
            part[0] = 3

    monkeypatch.setattr(fortran, "address", lambda *_: ctypes.cast(version, ctypes.c_void_p).value)
    monkeypatch.setattr(fortran, "has_wide_integers", fortran.has_wide_integers.__wrapped__)
    with pytest.raises(NotImplementedError, match="64-bit integers"):
        externals.address("lapack:sgetrf")


def test_a_limit_for_each_thread_is_set_by_compiled_code_and_then_restored(monkeypatch):
    limits = [7]

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
    def setter(count):
        limits.append(count)
        return limits[-2]

    name = threads.PER_THREAD_SETTERS[0]
    library = types.SimpleNamespace(dynlib=types.SimpleNamespace(**{name: setter}))
    monkeypatch.setattr(threads, "_libraries", lambda with_scipy: [(library, name)])
    sunsu.jit(jnp.linalg.svdvals)(normal(11, 13))
    assert limits == [7, 1, 1, 7]


@pytest.mark.exhaustive
def test_lapack_runs_on_a_small_stack():
    code = """
        import threading, numpy as np, sunsu, sunsu.numpy as jnp
        L = jnp.linalg
        def everything(a):
            p = a @ a.T + jnp.eye(len(a))
            parts = L.inv(p), L.cholesky(p), L.qr(a), L.svd(a), L.eigh(p), L.eigvals(a)
            return sunsu.tree.leaves(parts)
        sunsu.config.update("jax_enable_x64", True)
        matrices = [jnp.asarray(np.random.default_rng(0).random((n, n))) for n in (96, 300)]
        functions = everything, sunsu.jit(everything)
        run = lambda: [x.tobytes() for f in functions for a in matrices for x in f(a)]
        want, got = run(), []
        threading.stack_size(128 << 10)
        thread = threading.Thread(target=lambda: got.extend(run()))
        thread.start()
        thread.join()
        print(got == want)
    """
    assert output_of(code) == "True"
