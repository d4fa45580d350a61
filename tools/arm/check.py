"""Runs each part of the code generator once, against NumPy: `python check.py [NAME...]`.

This is the short test for an emulated processor, where everything takes ten times as long. Sizes
are ragged, and just large enough for the tiles, routines and tasks that the names speak of.
"""

import faulthandler
import platform
import sys
import time
import traceback
from unittest import mock

import ml_dtypes
import numpy as np

import sunsu
import sunsu.numpy as jnp
from sunsu import lax

GENERATOR = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    values = GENERATOR.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * GENERATOR.standard_normal(shape)
    return values.astype(dtype)


def integers(bound, *shape, dtype=np.int32):
    return GENERATOR.integers(0, bound, shape).astype(dtype)


def positive_definite(*shape):
    a = floats(*shape, shape[-1])
    return a @ a.mT / shape[-1] + np.eye(shape[-1], dtype=np.float32)


def compare(found, expected, tolerance=2e-5):
    for ours, theirs in zip(sunsu.tree.leaves(found), sunsu.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            scale = np.abs(theirs[np.isfinite(theirs)]).max()
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale / 10)


def against_numpy(function, *args, tolerance=2e-5):
    """`function` takes the module to compute with, and then the arrays."""
    compare(sunsu.jit(lambda *xs: function(jnp, *xs))(*args), function(np, *args), tolerance)


def against_eager(function, *args, tolerance=2e-5):
    """Without `jit`, each primitive is computed by NumPy."""
    with sunsu.disable_jit():
        expected = function(*map(jnp.asarray, args))
    compare(sunsu.jit(function)(*args), expected, tolerance)


def check_products():
    def products(xp, x, w, row):
        return xp.maximum(x @ w, 0), row @ w, row @ x.T, x.T @ x

    against_numpy(products, floats(131, 67), floats(67, 70), floats(3, 67))


def check_narrow_products():
    def products(a, b, half):
        wide = jnp.matmul(half, half.T, preferred_element_type=jnp.float32)
        return jnp.matmul(a, b.T, preferred_element_type=jnp.int32), wide

    a, b = (integers(256, rows, 70).astype(np.int8) for rows in (9, 21))
    half = floats(19, 40, dtype=ml_dtypes.bfloat16)
    against_eager(products, a, b, half)
    # LLVM does not recognise the processor that qemu plays, which has `sdot` and `udot`.
    with mock.patch.dict("os.environ", SUNSU_CPU="neoverse-n1"):
        for dtype in (np.int8, np.uint8):
            against_eager(products, *(integers(256, n, 71).astype(dtype) for n in (37, 21)), half)


def check_convolution():
    def loss(w, x):
        layout = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=layout)
        return (y * y).sum()

    against_eager(sunsu.grad(loss, (0, 1)), floats(3, 3, 5, 12), floats(2, 11, 11, 5))


def check_attention():
    def loss(query, key, value):
        return jnp.sin(sunsu.nn.dot_product_attention(query, key, value, is_causal=True)).sum()

    against_eager(sunsu.grad(loss), *floats(3, 1, 131, 2, 16), tolerance=1e-4)


def check_narrow_floats():
    def rounded(xp, x):
        narrow = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
        return [x.astype(dtype).astype(x.dtype) for dtype in narrow]

    against_numpy(rounded, floats(203))


def check_fourier_transforms():
    def transforms(xp, lines, prime):
        return xp.fft.rfft(lines), xp.fft.ifft(prime)

    against_numpy(transforms, floats(9, 120), floats(211, dtype=np.complex64))


def check_small_factorisations():
    def factors(xp, a, b):
        return xp.linalg.solve(a, b), xp.linalg.eigvalsh(a), xp.linalg.svdvals(b)

    against_numpy(factors, positive_definite(19, 5), floats(19, 5, 3), tolerance=1e-4)


def check_large_factorisations():
    def factors(xp, a, b):
        return xp.linalg.cholesky(a), xp.linalg.solve(a, b), xp.linalg.qr(b, mode="r")

    against_numpy(factors, positive_definite(70), floats(70, 37), tolerance=1e-4)


def check_lapack():
    a = floats(9, 9, dtype=np.complex64)
    against_numpy(lambda xp, a: xp.linalg.eigvalsh(a), a + a.conj().T, tolerance=1e-4)


def check_scatters():
    def scatters(values, rows, table):
        sums = sunsu.ops.segment_sum(values * table[rows, 0], rows, 101)
        return sums, table.at[rows[:300]].max(table[rows[-300:]])

    against_eager(scatters, floats(20_003), np.sort(integers(101, 20_003)), floats(101, 17))


def check_sorts():
    def ordered(xp, x, n):
        return xp.sort(x), xp.argsort(n, stable=True), xp.cumsum(n), xp.argmax(x)

    against_numpy(ordered, floats(1003), integers(50, 1003))


def check_loops_over_a_batch():
    def halvings(x):
        return lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))

    def rollout(x):
        return lax.scan(lambda c, _: (c + 0.1 * jnp.sin(c[::-1]), None), x, length=20)[0].sum()

    sizes, starts = np.abs(floats(1003)) * 99, floats(1003, 3)
    steps = np.maximum(np.ceil(np.log2(sizes.astype(float))), 0).astype(int)
    compare(sunsu.jit(sunsu.vmap(halvings))(sizes), (sizes / 2.0**steps, steps))
    against_eager(sunsu.vmap(sunsu.grad(rollout)), starts, tolerance=1e-4)


def check_stencils():
    def stencils(xp, u, field):
        padded = xp.pad(u, 1)
        streamed = [xp.roll(field[..., n], n - 1, n % 2) for n in range(3)]
        around = padded[2:, 1:-1] + padded[1:-1, :-2] + xp.roll(u, 1, 1)
        return around, xp.stack(streamed, -1) * field.sum(-1, keepdims=True)

    against_numpy(stencils, floats(301, 259), floats(37, 43, 3))


def check_elementary_functions():
    def functions(xp, x, n):
        finite = xp.exp(x), xp.log(xp.abs(x)), xp.sin(100 * x), xp.tanh(x), xp.round(3 * x)
        unordered = xp.where(x > 1, np.nan, x)
        halved = x.astype(np.float16).astype(x.dtype)
        return finite, xp.maximum(unordered, 0), xp.min(x), halved, n // (n % 7 + 1)

    against_numpy(functions, floats(1003), integers(1000, 1003))
    with sunsu.enable_x64(True):
        x = floats(101, dtype=np.float64)
        against_numpy(lambda xp, x: xp.log1p(xp.exp(x)) * xp.cos(x), x, tolerance=1e-13)


def check_complex_functions():
    def functions(xp, z):
        return xp.exp(z), xp.log(z), xp.sqrt(z), xp.tanh(z), z[::-1] / z

    against_numpy(functions, floats(203, dtype=np.complex64))


def check_random_numbers():
    def draws(seed):
        first, second = sunsu.random.split(sunsu.random.key(seed))
        return sunsu.random.bits(first, (1003,)), sunsu.random.normal(second, (1003,))

    against_eager(draws, 7)


def check_callbacks_and_devices():
    def total(x):
        return lax.psum(x, "i") + 1

    x = floats(2, 5)
    compare(sunsu.pmap(total, "i")(x), np.stack([x.sum(0) + 1] * 2))
    compare(sunsu.jit(lambda x: sunsu.pure_callback(np.cbrt, x, x) + 1)(x), np.cbrt(x) + 1)


def check_the_clocks_of_kernels():
    measured = sunsu.explain(lambda x: jnp.tanh(x).sum(0), floats(300, 300))
    assert 0 < measured.serial <= measured.seconds


def main(wanted):
    faulthandler.enable()
    sunsu.config.update("jax_num_cpu_devices", 2)
    checks = {name[6:]: each for name, each in globals().items() if name.startswith("check_")}
    failed = []
    for name in wanted or checks:
        start = time.perf_counter()
        try:
            checks[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{time.perf_counter() - start:5.1f} s  {name}", flush=True)
    print(f"{platform.machine()}: {len(failed)} of {len(wanted or checks)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
