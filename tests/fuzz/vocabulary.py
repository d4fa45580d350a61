"""The functions that random programs call, beside Sunsu's own.

Some have a second, plainer meaning, which the reference run uses: `vmap` is a Python loop, a map
over devices is a `vmap`, and a custom rule is a formula. So a fault in a transformation shows too,
although eager and compiled code share it.
"""

import contextlib
import contextvars
import math

import numpy as np

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.experimental import io_callback

DEVICES = 4
AXIS = "devices"
notes = []  # What `note` was given, in order.

_is_plain = contextvars.ContextVar("is_plain", default=False)
_LONGEST_UNROLLED = 4


@contextlib.contextmanager
def plainly():
    token = _is_plain.set(True)
    try:
        with sunsu.disable_jit():
            yield
    finally:
        _is_plain.reset(token)


def given(shape, dtype, seed):
    """An input of small whole numbers."""
    numbers, kind = np.random.default_rng(seed), jnp.dtype(dtype).kind
    values = numbers.integers(0 if kind in "ub" else -3, 2 if kind == "b" else 4, shape)
    if kind == "c":
        values = values // 2 + 1j * numbers.integers(-2, 3, shape)
    return np.asarray(values).astype(jnp.dtype(dtype))


def small(x, dtype=None):
    """Numbers from 0 to 3 that depend on all the bits of whole numbers. Those four stay."""
    dtype = jnp.dtype(dtype or x.dtype)
    whole = x.real + 2 * x.imag if x.dtype.kind == "c" else x
    mixed = (whole.astype("int32").astype("uint32") * np.uint32(0x4A1E3779)) >> 30
    return (mixed & 1 if dtype.kind == "b" else mixed).astype(dtype)


def wrapped(x):
    """The value of `small`, with a derivative of one."""
    return x + lax.stop_gradient(small(x) - x)


def pattern(shape, dtype, stride=7):
    return small(jnp.arange(math.prod(shape), dtype="int32").reshape(shape) * stride, dtype)


def tiled(x, shape):
    """The elements of `x`, cut or repeated to fill a shape."""
    size = math.prod(shape)
    return jnp.tile(x.ravel(), -(-size // x.size))[:size].reshape(shape)


def indices(x, size, wild):
    """Positions along an axis, from numbers up to 3. Some are outside it, and some are `wild`."""
    spread = jnp.arange(x.size, dtype="int32").reshape(x.shape) * 5 % (size + 1)
    return jnp.where(x == 3, wild, x * (size // 3) + spread - 1)


def extreme(x):
    """Numbers up to 3 as NaN, infinities and a one."""
    return jnp.array([np.nan, -np.inf, 1, np.inf], x.dtype)[x.astype("int32")]


def dominant(x):
    """Symmetric, positive definite and well conditioned matrices, from numbers up to 3."""
    size = x.shape[-1]
    return x + x.mT + 12 * size * jnp.eye(size, dtype=x.dtype)


def chained(x, length):
    """A long run of small steps, which is too much for one formula or one function."""
    older = x
    for step in range(length):
        x, older = (x * 3 + older.sum() + step) % 5, x
    return x


def filled(table, reach):
    """A square table, filled cell by cell along a row and then a triangle, `reach` too far."""
    size = len(table)

    def cell(i, j, table):
        return table.at[i, j].set((3 * table[i, j - 1] + table[i - 1, j] + 1) % 4)

    def row(i, table):
        return lax.fori_loop(0, size - i + reach, lambda j, table: cell(i, i + j, table), table)

    table = lax.fori_loop(1, size, lambda j, table: cell(2, j, table), table)
    return lax.fori_loop(size - 4, size - 1, row, table)


def ballast(seed, size):
    """A number from 0 to 3 that takes as much work as `size` random numbers."""
    key = sunsu.random.fold_in(sunsu.random.key(3), seed.astype("uint32"))
    return small(sunsu.random.bits(key, (size,), "uint32").max(), "int32")


def until_three(limit, body, state):
    """A `fori_loop` whose test also reads the state, and ends early if that hashes to 3."""

    def goes_on(pair):
        return (pair[0] < limit) & (small(small(pair[1][-1], "int32").sum()) < 3)

    return lax.while_loop(goes_on, lambda pair: (pair[0] + 1, body(*pair)), (jnp.int32(0), state))[
        1
    ]


def on_host(x):
    shape = sunsu.ShapeDtypeStruct(x.shape, x.dtype)
    return sunsu.pure_callback(lambda x: np.flip(np.asarray(x)), shape, x, vmap_method="sequential")


def note(x):
    io_callback(lambda x: notes.append(np.array(x)), None, x, ordered=True)


def vmap(function, in_axes, out_axes):
    def looped(x):
        if not _is_plain.get() or x.shape[in_axes] > _LONGEST_UNROLLED:
            return sunsu.vmap(function, in_axes, out_axes)(x)
        return jnp.stack([function(each) for each in jnp.unstack(x, axis=in_axes)], out_axes)

    return looped


def on_devices(function):
    """Apply `function` to each row of its argument, on a device for each."""

    def mapped(x):
        if _is_plain.get():
            return sunsu.vmap(function, axis_name=AXIS)(x)
        mesh = sunsu.sharding.Mesh(np.array(sunsu.devices()[: len(x)]), (AXIS,))
        options = {"mesh": mesh, "in_specs": sunsu.P(AXIS), "out_specs": sunsu.P(AXIS)}
        return sunsu.shard_map(lambda block: function(block[0])[None], **options)(x)

    return mapped


def varying(x):
    """`x`, typed as differing between devices. The two ends of a carry must agree on that."""
    if _is_plain.get() or AXIS in sunsu.typeof(x).vma:
        return x
    return lax.pcast(x, AXIS, to="varying")


def checkpoint(function):
    return function if _is_plain.get() else sunsu.checkpoint(function)


_REPEATERS = {
    "python": lambda step, ref: [step(ref, i) for i in range(2)],
    "scan": lambda step, ref: lax.scan(lambda _, i: (None, step(ref, i)), None, jnp.arange(2)),
    "jit": lambda step, ref: [sunsu.jit(step)(ref, i) for i in range(2)],
    "checkpoint": lambda step, ref: lax.fori_loop(
        0, 2, lambda i, _: checkpoint(step)(ref, i), None
    ),
}


def through_reference(function, x, at, repeater):
    """Two conditional updates of rows, each by `function` of another row. Reads go around them."""
    positions = [(at + i) % len(x) for i in range(3)]
    if _is_plain.get():
        first = x[positions[1]]
        for i in range(2):
            row = jnp.where(at + i < 3, function(x[positions[i]]), x[positions[i + 1]])
            x = x.at[positions[i + 1]].set(row)
        return x, jnp.stack([first, x[positions[1]]])

    def step(ref, i):
        row, view = function(ref[(at + i) % len(x)]), ref.at[(at + i + 1) % len(x)]
        lax.cond(at + i < 3, lambda: view.set(row), lambda: None)

    ref = sunsu.new_ref(x)
    first = ref[positions[1]]
    _REPEATERS[repeater](step, ref)
    return ref[...], jnp.stack([first, ref[positions[1]]])


def steeper(function, rule):
    """`function`, with twice its derivative by a custom "jvp" or "vjp" rule."""
    if _is_plain.get():
        return lambda *args: (y := function(*args)) + (y - lax.stop_gradient(y))

    def forward(primals, tangents):
        result, tangent = sunsu.jvp(function, primals, tangents)
        return result, 2 * tangent

    def backward(args, cotangent):
        return sunsu.vjp(function, *args)[1](2 * cotangent)

    if rule == "jvp":
        (custom := sunsu.custom_jvp(function)).defjvp(forward)
    else:
        (custom := sunsu.custom_vjp(function)).defvjp(lambda *xs: (function(*xs), xs), backward)
    return custom


def gradient(function):
    """The gradient of a weighted sum of the results."""

    def loss(x):
        result = function(x)
        return (result * pattern(result.shape, result.dtype)).sum()

    return sunsu.grad(loss)


def slope(function):
    return lambda x: sunsu.jvp(function, (x,), (x + pattern(x.shape, x.dtype),))[1]
