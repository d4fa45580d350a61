"""Steps that reach code of their own: transforms, factorisations, callbacks and collectives."""

import math

from fuzz.scopes import step
from fuzz.vocabulary import AXIS

_SPECIAL = ["gammaln", "digamma", "erf", "erfc", "i0e", "i1e", "log_ndtr"]
_ELEMENTARY = ["exp", "expm1", "log", "log1p", "sqrt", "cbrt", "sinh", "arcsinh"]
# Each is the same whichever signs and order the factors have, and none is above 50 n.
_FACTORISATIONS = [
    "jnp.linalg.solve({a}, {b})",
    "jnp.linalg.inv({a})",
    "jnp.linalg.cholesky({a})",
    "jnp.linalg.slogdet({a})[1]",
    "jnp.linalg.eigvalsh({a})",
    "jnp.linalg.svd({a}, compute_uv=False)",
    "jnp.abs(jnp.linalg.qr({a})[1])",
    "jnp.matmul(*jnp.linalg.qr({a}))",
    "(lambda w, v: v * w[..., None, :] @ v.conj().mT)(*jnp.linalg.eigh({a}))",
    "(lambda u, s, vh: u * s[..., None, :] @ vh)(*jnp.linalg.svd({a}))",
    "sunsu.scipy.linalg.lu_factor({a})[0]",
    "lax.linalg.triangular_solve({a}, {b}, left_side=True, lower=True)",
]
_DIFFERENTIABLE = 4  # The first few, whose derivatives are well conditioned too.


@step()
def special(s, x):
    if s.context.may_round and x.size <= 5000:
        x = s.small(x, s.float_dtype())
        names = [f"sunsu.scipy.special.{name}" for name in _SPECIAL]
        name = s.rng.choice(names + [f"jnp.{name}" for name in _ELEMENTARY])
        return s.let(f"{name}({x} / 2 + 0.5)", 8, False)


@step(3)
def fourier(s, x):
    if not x.shape or not 0 < x.size <= 5000 or not s.context.may_round:
        return None
    x = s.small(x, s.float_dtype())
    if s.chance(0.6):
        x = s.let(f"lax.complex({x}, pattern({x.shape}, {x.dtype!r}))")
    axes = s.rng.sample(range(len(x.shape)), s.rng.randint(1, min(len(x.shape), 2)))
    names = (
        ["fftn", "ifftn"] + ["rfftn"] * (x.kind == "f") + ["irfftn"] * 2 * (x.shape[axes[-1]] > 1)
    )
    part = s.one_of(".real", ".imag", *[""] * 2 * (not s.context.floats))
    if s.chance(0.4):  # The sweeps leave out what is cut off.
        part += f"[{':, ' * s.rng.choice(axes)}:{s.one_of(1, 3, 10, 37)}]"
    bound = 5 * math.prod(x.shape[axis] for axis in axes)
    name, lengths = s.rng.choice(names), [x.shape[axis] for axis in axes]
    if s.chance(0.5) and x.size <= 16 * lengths[-1]:  # Folds, looped radices and convolutions.
        lengths[-1] = s.one_of(34, 45, 67, 90, 128, 194, 256, 334, 729, 2053)
        return s.let(f"jnp.fft.{name}({x}, {lengths}, {axes}){part}", bound, False)
    return s.let(f"jnp.fft.{name}({x}, axes={axes}){part}", bound, False)


@step()
def factorise(s, x):
    if not s.context.may_round or s.context.repeats > 8:
        return None
    size = s.one_of(1, 2, 3, 3, 4, 5, 8, 9, 12, 13, 17, 25, 33, 100)
    batch = s.one_of((), (), (3,), (19,))[: size < 20]
    if math.prod(batch) * size**2 > max(2 * s.context.largest, 200):
        return None
    dtype = s.context.floats or s.one_of("float32", "float32", "float64", "complex64")
    a = s.digits((*batch, size, size), dtype, x)
    b = s.digits((*batch, size, s.one_of(1, 2, 3, 21)), dtype)
    text = s.rng.choice(_FACTORISATIONS[: _DIFFERENTIABLE if s.context.floats else None])
    bound = 1 if "solve" in text or "inv" in text else 50 * size
    return s.let(text.format(a=f"dominant({a})", b=b), bound, False)


@step()
def draw(s, x):
    key = f"sunsu.random.fold_in(sunsu.random.key(3), {s.fitted((), 'uint32')})"
    key = f"sunsu.random.split({key}, 3)[{s.rng.randrange(3)}]"
    return s.let(f"sunsu.random.bits({key}, {x.shape}, 'uint32')")


@step(1)
def callback(s, x):
    if not s.context.floats and not s.context.is_on_device and s.context.repeats <= 20:
        return s.moved(x, f"on_host({x})")


@step(1)
def effect(s, x):
    if x.exact and not s.context.is_transformed:
        s.lines.append((set(), f"note({x})"))


def collective(s, x):
    count, x = s.context.partners, s.modest(x)
    x = s.converted(x, "int32") if x.kind in "bc" else x
    shuffled = list(enumerate(s.rng.sample(range(count), count)))
    rows = s.modest(s.fitted((count, *x.shape[1:]), x.dtype, x))
    options = [
        (f"lax.psum(varying({x}), {AXIS!r})", x.shape),
        (f"lax.ppermute(varying({x}), {AXIS!r}, {shuffled})", x.shape),
        (f"lax.all_gather(varying({x}), {AXIS!r})", (count, *x.shape)),
        (f"lax.psum_scatter(varying({rows}), {AXIS!r})", rows.shape[1:]),
        (f"lax.all_to_all(varying({rows}), {AXIS!r}, 0, 0)", rows.shape),
        (f"{x} + lax.axis_index({AXIS!r}).astype({x.dtype!r})", x.shape),
    ]
    options += [(f"lax.pmax(varying({x}), {AXIS!r})", x.shape)] * (not s.context.floats)
    text, shape = s.rng.choice(options)
    s.assign(result := s.declare(shape, x.dtype, 4 * count), text)
    return result


@step()
def communicate(s, x):
    return collective(s, x) if s.context.partners and x.size else None
