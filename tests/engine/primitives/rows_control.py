"""The rows for primitives that hold programs or functions, reached through their public forms."""

import numpy as np
from engine.primitives.rows import ANY, FLOATS, LAPACK, SHAPES, Operand, Row, each, together

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, pallas
from sunsu.ad_checkpoint import checkpoint_name
from sunsu.custom_batching import sequential_vmap
from sunsu.custom_derivatives import linear_call
from sunsu.engine.custom.checkpoint import barrier
from sunsu.experimental import io_callback

PAIRS = together(*([shape, shape] for shape in SHAPES))
REAL = FLOATS[:2]


def wave(x, y):
    return jnp.sin(x) * y


def as_kernel(x, y):
    def kernel(x, y, out):
        out[...] = wave(x[...], y[...])

    return pallas.pallas_call(kernel, sunsu.eval_shape(wave, x, y))(x, y)


def numpy_wave(x, y):
    return np.sin(x) * y


with_jvp = sunsu.custom_jvp(wave)
with_jvp.defjvp(lambda primals, tangents: sunsu.jvp(wave, primals, tangents))
with_vjp = sunsu.custom_vjp(wave)
with_vjp.defvjp(lambda x, y: sunsu.vjp(wave, x, y), lambda pullback, given: pullback(given))


def scanned(start, xs):
    def step(carry, x):
        return wave(carry, x) + start, carry * x

    return list(lax.scan(step, start, xs, reverse=True))


def looped(start, xs):
    carry, ys = start, np.zeros_like(xs)
    for index in reversed(range(len(xs))):
        carry, ys[index] = numpy_wave(carry, xs[index]) + start, carry * xs[index]
    return [carry, ys]


def repeated(count, x):
    return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, wave(s[1], x)), (0, x))[1]


def numpy_repeated(count, x):
    return x if count <= 0 else numpy_wave(numpy_repeated(count - 1, x), x)


def diagonal_solve(diagonal, b):
    return lax.custom_linear_solve(
        lambda x: diagonal * x, b, lambda _, b: b / diagonal, symmetric=True
    )


optimized = sunsu.custom_vjp(wave)
optimized.defvjp(with_vjp.fwd, with_vjp.bwd, optimize_remat=True)


def square_root(x):
    return lax.custom_root(
        lambda y: y * y - x, x, lambda *_: jnp.sqrt(x), lambda g, y: y / g(jnp.ones_like(y))
    )


def logged(x):
    sunsu.debug.callback(lambda value: None, x)
    return x


def indexed(low, high):
    return [[Operand((), low, high, "int32"), Operand(shape)] for shape in SHAPES]


ROWS = [
    Row("call", sunsu.jit(wave), numpy_wave, PAIRS, LAPACK),
    Row("checkpoint", sunsu.checkpoint(wave), numpy_wave, PAIRS, LAPACK),
    Row("barrier", barrier, lambda *xs: list(xs), PAIRS, ANY),
    Row("name", lambda x: checkpoint_name(x, "label"), lambda x: x, each(*SHAPES), ANY),
    Row("custom_jvp_call", sunsu.checkpoint(with_jvp), numpy_wave, PAIRS, LAPACK),
    Row("custom_vjp_call", sunsu.checkpoint(with_vjp), numpy_wave, PAIRS, LAPACK),
    Row("pallas_call", as_kernel, numpy_wave, PAIRS, LAPACK),
    Row("remat_opt", lambda x, y: sunsu.vjp(optimized, x, y)[0], numpy_wave, PAIRS, LAPACK),
    Row("custom_vmap_call", sequential_vmap(wave), numpy_wave, PAIRS, LAPACK),
    Row(
        "linear_call",
        lambda x, y: linear_call(jnp.multiply, jnp.multiply, x, y),
        np.multiply,
        PAIRS,
        LAPACK,
        wrt=(1,),
    ),
    Row(
        "custom_linear",
        lambda x, y: list(sunsu.vjp(with_vjp, x, y)[1](x)),
        lambda x, y: [x * np.cos(x) * y, x * np.sin(x)],
        PAIRS,
        LAPACK,
    ),
    Row(
        "scan",
        scanned,
        looped,
        together([(), (0,)], [(), (1,)], [(0,), (2, 0)], [(19,), (5, 19)], low=-1, high=1),
        REAL,
        slack=8,
    ),
    Row("while", repeated, numpy_repeated, indexed(0, 3), REAL, slack=32),
    Row(
        "cond",
        lambda index, x: lax.switch(index, [jnp.sin, jnp.zeros_like, lambda y: x * y], x),
        lambda index, x: [np.sin(x), 0 * x, x * x][np.clip(index, 0, 2)],
        indexed(-1, 3),
        LAPACK,
    ),
    Row(
        "custom_linear_solve",
        diagonal_solve,
        lambda diagonal, b: b / diagonal,
        together(*([shape, shape] for shape in SHAPES), low=1),
        REAL,
    ),
    Row("custom_root", square_root, np.sqrt, each(*SHAPES, low=1), REAL),
    Row(
        "pure_callback",
        lambda x: sunsu.pure_callback(np.negative, x, x, vmap_method="sequential"),
        np.negative,
        each(*SHAPES),
        LAPACK,
        wrt=(),
    ),
    Row("io_callback", lambda x: io_callback(np.abs, x, x), np.abs, each(*SHAPES), REAL, wrt=()),
    Row("debug_callback", logged, lambda x: x, each(*SHAPES), ANY),
]

# Primitives that can be differentiated in one mode only, by design.
ONLY_MODE = {"while": "forward", "custom_vjp_call": "reverse", "custom_vmap_call": "forward"}
