"""Steps on the dtypes that only store: narrow numbers, and keys of 64 and 128 bits.

No other step can take those. So each makes such an array, moves it about, and reads it back.
"""

from fuzz.scopes import step

_NARROW = [
    "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e3m4", "float8_e8m0fnu",
    "float6_e2m3fn", "float4_e2m1fn", "int4", "int4", "uint4", "int2", "uint2",
]  # fmt: skip
_GENERATORS = ["threefry4x32", "rbg", "unsafe_rbg"] * 2 + ["philox2x32", "philox4x32"]
# Each has the shape of `y`. `z` is another such array, and `at` some positions along the last axis.
_MOVES = [
    "jnp.flip({y}, {axis})",
    "jnp.roll({y}, {shift}, {axis})",
    "{y}.T.reshape({y}.shape)",
    "jnp.where({mask}, {y}, {z})",
    "jnp.concatenate([{y}, {z}], -1)[..., 1::2]",
    "jnp.broadcast_to({y}[..., -1:], {y}.shape)",
    "jnp.take({y}, {at}, -1, mode='clip')",
    "{y}.at[..., {at}].set({z})",
    "{y}.at[..., {at}[0]].set({z}[..., 0])",
    "lax.cond({at}[0] > 1, lambda: {y}, lambda: jnp.flip({z}))",
    "lax.fori_loop(0, 3, lambda i, p: (p[1], p[0].at[..., i].set(p[1][..., 0])), ({y}, {z}))[0]",
    "lax.map(jnp.flip, jnp.stack([{y}, {z}]))[0]",
]
# Each operation rounds once, so eager and compiled code must agree to the bit.
_ARITHMETIC = ["{y} + {z}", "{y} * {z}", "jnp.maximum({y}, {z})", "jnp.sort({y}, {axis})"]


def _moved(s, x, y, z, texts):
    """The name of what one to three of `texts` make of `y`."""
    mask, at = s.digits(x.shape, "bool"), s.indices(x.shape[-1:], x.shape[-1])
    for _ in range(s.one_of(1, 2, 3)):
        options = {"mask": mask, "at": at, "axis": s.axis(x), "shift": s.one_of(1, -3, 17)}
        y, z = s.let(s.rng.choice(texts).format(y=y, z=z, **options)), y
    return y


@step(2)
def narrow(s, x):
    if not x.shape or not x.size or s.context.is_on_device:
        return None
    dtype, numbers = s.rng.choice(_NARROW), s.digits(x.shape, "int32", x)
    # Numbers that fall between the dtype's own, below the least of them, and beyond the largest.
    spread = s.let(f"({numbers} * 5 - 7) * (pattern({x.shape}, 'int32') * 6 + 1)")
    scales = (s.one_of(1, 1, 0.125, 2**-10, 8.0) for _ in "yz")
    y, z = (s.let(f"({spread} * {scale}).astype(jnp.{dtype})") for scale in scales)
    y = _moved(s, x, y, z, _MOVES + _ARITHMETIC)
    wide = f"jnp.nan_to_num({y}.astype({s.one_of('float32', 'float64')!r}), nan=77)"
    return s.let(f"(jnp.clip({wide}, -999, 999) * 1024).astype('int32')")


@step(1)
def keys(s, x):
    if not x.shape or not 0 < x.size <= 5000 or s.context.is_transformed:
        return None
    seed = f"sunsu.random.key({s.fitted((), 'uint32')}, impl={s.rng.choice(_GENERATORS)!r})"
    y, z = (
        s.let(f"sunsu.random.split(sunsu.random.fold_in({seed}, {n}), {x.shape})") for n in "12"
    )
    y = _moved(s, x, y, z, _MOVES)
    drawn = (
        f"sunsu.random.bits({y}.ravel()[-1], {x.shape}, {s.one_of('uint8', 'uint32', 'uint64')!r})"
    )
    return s.let(s.one_of(drawn, f"sunsu.random.key_data({y}).sum(-1, 'uint32')"))
