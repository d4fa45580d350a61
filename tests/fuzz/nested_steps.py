"""Steps that hold a random function: loops, branches, maps, derivatives and custom rules."""

import math

from fuzz.array_steps import overwritten
from fuzz.library_steps import collective
from fuzz.scopes import step

_DEEPEST = 3
_MOST_REPEATS = 40
_LARGEST_NESTED = 5000


def _listed(values):
    return f"[{', '.join(map(str, values))}]"


def _can_nest(s):
    return s.context.depth < _DEEPEST and s.chance(0.6**s.context.depth)


def _inner(s, repeats=1, **changes):
    changes = {"largest": max(min(s.context.largest, _LARGEST_NESTED), 600)} | changes
    return s.inner(repeats=s.context.repeats * repeats, **changes)


def _aligned(s, values):
    """On a device, whether a value varies is part of its type, on which branches must agree."""
    return _listed(f"varying({x})" for x in values) if s.context.is_on_device else _listed(values)


def _varied(s, x):
    """Mostly, `x` plus a pattern. Values that are all alike would hide a mix-up."""
    if x.kind == "b" or s.chance(0.3):
        return x
    return s.small(s.let(f"{x} + pattern({x.shape}, {x.dtype!r}, {s.rng.randint(1, 999)})", 8))


def _state(s, x):
    """Values to carry. Most have one type, so that they can trade places."""
    shape = x.shape
    if x.size > _LARGEST_NESTED or s.chance(0.5):
        shape = s.one_of(
            (3,), (64,), (65,), (40, 3), (511,), (512,), (600,), (1100,), (2100,), (33, 70)
        )
    first = _varied(s, s.modest(s.fitted(shape, x.dtype, x)))
    state = [first]
    for _ in range(s.one_of(0, 1, 1, 1, 1, 2, 3)):
        other = s.pick()
        is_alike = s.chance(0.75) or other.size > _LARGEST_NESTED
        other = s.modest(s.fitted(shape, first.dtype, other) if is_alike else other)
        state.append(_varied(s, other))
    return state


def _next_state(s, state):
    """For each carry a new value: another carry, an update of one, or anything."""
    may_swap = len(state) > 1 and state[0].size >= 512
    results, kinds = [], ["same", "updated"]
    kinds += ["stencil", "new", "new"] * s.chance(0.4 if may_swap else 0.9)
    for x, source in zip(state, s.one_of(state[::-1], s.rng.sample(state, len(state)))):
        alike = [each for each in state if each[1:3] == x[1:3]]
        source = source if source in alike and s.chance(0.8) else s.among(alike)
        kind = s.rng.choice(kinds)
        if kind == "updated" and x.shape and x.size and s.chance(0.5):
            source = s.let(f"{source}.at[{s.digits((), 'int32')}].set({s.digits((), x.dtype)})")
        elif kind == "updated" and x.size:
            source = overwritten(s, source)
        elif kind == "stencil" and x.shape and x.kind != "b":
            source = s.let(f"jnp.roll({source}, 1, -1) + {s.among(alike)}", 8)
        elif kind != "same":
            source = s.fitted(x.shape, x.dtype)
        results.append(s.modest(source))
    return results


def _stepping(inner, state, *extras):
    """Make `inner` take these values. Returns its names for the state, and the next state."""
    names = list(map(inner.like, state))
    inner.keep(*extras, *names)
    inner.grow(inner.rng.randint(0, 3))
    return names, _next_state(inner, names)


def _unpacking(inner, names):
    inner.lines.insert(0, (set(), f"{_listed(names)} = state"))


def _keep_state(s, state, text):
    results = list(map(s.like, state))
    s.assign(_listed(results), text)
    s.keep(*results)


def _length(s, is_tiny):
    lengths = [1, 2, 3] if s.context.floats else [0, 1, 2, 2, 3, 3, 5] + [15, 16, 17] * is_tiny
    return s.rng.choice([n for n in lengths if n * s.context.repeats <= _MOST_REPEATS] or [1])


@step(5)
def scan(s, x):
    if not _can_nest(s):
        return
    state = _state(s, x)
    length, row = _length(s, state[0].size <= 64), s.one_of((), state[0].shape[1:], (3,))
    xs, inner = s.modest(s.fitted((length, *row), x.dtype)), _inner(s, max(length, 1))
    item = inner.declare(row, x.dtype)
    names, results = _stepping(inner, state, item)
    _unpacking(inner, names)
    y = inner.among([*inner.pool, *results])
    body = s.define(inner, ["state", item], f"{_aligned(s, results)}, {y}")
    finals, ys = list(map(s.like, state)), s.declare((length, *y.shape), y.dtype, y.bound, y.exact)
    text = f"lax.scan({body}, {_aligned(s, state)}, {xs}, reverse={s.chance(0.3)})"
    s.assign(f"{_listed(finals)}, {ys}", text)
    s.keep(ys, *finals)


@step()
def noisy_scan(s, x):
    """A long loop over tiny arrays, with a key that evolves alone: its draws are made ahead."""
    if s.context.depth:
        return
    x = s.digits(s.one_of((), (3,), (32,), (33,)), "uint32", x)
    length, inner = s.one_of(15, 16, 16, 20), _inner(s, 20)
    names, item = [inner.like(x), inner.declare((), "uint32")], inner.declare((), "uint32")
    key = f"sunsu.random.fold_in(sunsu.random.key(5), {names[1]} + {item})"
    noise = inner.let(f"sunsu.random.bits({key}, {x.shape}, 'uint32')")
    inner.keep(noise, names[0])
    inner.grow(inner.one_of(0, 1))
    clock = f"{names[1]} * 3 + {inner.one_of(1, item, item, inner.fitted((), 'uint32'))}"
    old = f"{names[0]}.cumsum(dtype='uint32')" if x.shape and inner.chance(0.5) else names[0]
    result = f"[{old} * 5 + {noise} + {inner.fitted(x.shape, 'uint32')}, {clock}], {noise}"
    _unpacking(inner, names)
    body, xs = s.define(inner, ["state", item], result), s.fitted((length,), "uint32")
    xs = _varied(s, xs)
    finals, ys = list(map(s.like, names)), s.declare((length, *x.shape), "uint32")
    text = f"lax.scan({body}, [{x}, jnp.uint32(7)], {xs}, reverse={s.chance(0.5)})"
    s.assign(f"{_listed(finals)}, {ys}", text)
    s.keep(ys, *finals)


@step(3)
def counted(s, x):
    """A loop whose length may be known only when it runs."""
    if not _can_nest(s) or 3 * s.context.repeats > _MOST_REPEATS:
        return
    state, is_known = _state(s, x), s.context.is_reversed or s.chance(0.3)
    limit = f"np.int32({s.one_of(1, 2, 3)})" if is_known else s.digits((), "int32")
    inner = _inner(s, 3, partners=s.context.partners * is_known)
    inner.assign(count := inner.declare((), "int32"), "jnp.int32(index)")
    names, results = _stepping(inner, state, count)
    _unpacking(inner, names)
    body = s.define(inner, ["index", "state"], _aligned(s, results))
    if is_known or s.context.is_on_device or s.chance(0.5):
        text = f"lax.fori_loop(np.int32(0), {limit}, {body}, {_aligned(s, state)})"
    else:
        text = f"until_three({limit}, {body}, {_listed(state)})"
    _keep_state(s, state, text)


@step()
def rereading(s, x):
    """A loop that starts from an array which each of its steps reads again."""
    if x.kind == "b" or s.context.is_on_device:
        return
    x = s.small(s.fitted(s.one_of((3,), (65,), (40, 7), (600,)), x.dtype, x))
    x = s.let(f"{x} + pattern({x.shape}, {x.dtype!r}, {s.rng.randint(1, 999)})", 8)
    s.keep(s.let(f"lax.fori_loop(0, 3, lambda _, state: state + {x}, {x})", 32))


@step(3)
def switch(s, x):
    if not _can_nest(s):
        return
    state, branches = _state(s, x), []
    for _ in range(s.one_of(2, 2, 3)):
        inner = _inner(s, partners=0)
        names, results = _stepping(inner, state)
        branches.append(s.define(inner, names, _aligned(s, results)))
    which = s.digits((), "int32")
    _keep_state(s, state, f"lax.switch({which}, {_listed(branches)}, *{_listed(state)})")


def _function(inner, x, steps, dtype=None):
    """Make `inner` a function of one value like `x`. Returns its parameter and its result."""
    inner.keep(parameter := inner.like(x))
    inner.grow(steps)
    result = inner.pool[-1]
    return parameter, inner.converted(result, dtype or result.dtype)


@step(3)
def vmap(s, x):
    count = s.one_of(1, 2, 3, 4, 16, 17, 33)
    if not _can_nest(s) or s.context.is_mapped and count > 4:
        return
    shape = x.shape if x.size <= 300 else s.one_of((3,), (65,), (4, 5))
    place = s.rng.randint(0, len(shape))
    x = s.modest(s.fitted((*shape[:place], count, *shape[place:]), x.dtype, x))
    inner = _inner(s, min(count, 4), largest=600, is_mapped=True, partners=0)
    parameter, y = _function(inner, x._replace(shape=shape), s.rng.randint(1, 3))
    out = s.rng.randint(0, len(y.shape))
    result = s.declare((*y.shape[:out], count, *y.shape[out:]), y.dtype, y.bound, y.exact)
    s.assign(result, f"vmap({s.define(inner, [parameter], y)}, {place}, {out})({x})")
    return result


@step(3)
def ensemble(s, x):
    """A mapped loop with work enough to be cut into blocks, of which the last is often ragged."""
    if s.context.depth > bool(s.context.floats) or s.context.is_mapped:
        return None
    count, shape = (
        s.one_of(3, 5, 12, 33, 64, 131, 517),
        s.one_of((), (2,), (3,), (5, 3), (9,), (70,)),
    )
    x = _varied(s, s.modest(s.fitted((count, *shape), x.dtype, x)))
    member = _inner(s, 2, largest=128, is_mapped=True, partners=0)
    member.keep(parameter := member.like(x._replace(shape=shape)))
    inner = _inner(member, 3, largest=128)
    inner.assign(index := inner.declare((), "int32"), "jnp.int32(index)")
    state = [parameter, member.digits((), "int32", parameter)]
    names = list(map(inner.like, state))
    ballast = inner.let(f"ballast({names[1]} + {index}, {1 + 600 // count})", 3)
    inner.keep(index, ballast, names[0])
    inner.grow(inner.one_of(1, 2, 3))
    _unpacking(inner, names)
    mixed = inner.let(
        f"{inner.digits(shape, x.dtype)} + {inner.digits(shape, x.dtype, ballast)}", 6
    )
    body = member.define(inner, ["index", "state"], _listed([inner.small(mixed), ballast]))
    is_known = s.context.is_reversed or s.chance(0.5)
    loop = "lax.fori_loop(0, 3" if is_known else f"until_three({state[1]} + 1"
    _keep_state(member, state, f"{loop}, {body}, {_listed(state)})")
    member.keep(member.pool[-2])
    member.grow(member.one_of(0, 1))
    y = member.pool[-1]
    result = s.declare((count, *y.shape), y.dtype, y.bound, y.exact)
    s.assign(result, f"vmap({s.define(member, [parameter], y)}, 0, 0)({x})")
    return result


@step(3)
def reference(s, x):
    if not _can_nest(s) or 2 * s.context.repeats > _MOST_REPEATS:
        return
    shape = x.shape if 0 < x.size <= 600 else s.one_of((), (3,), (70,))
    x = _varied(s, s.modest(s.fitted((s.one_of(1, 2, 5), *shape), x.dtype, x)))
    inner = _inner(s, 2, partners=0)
    inner.keep(row := inner.like(x._replace(shape=shape)))
    inner.grow(inner.rng.randint(0, 2))
    function = s.define(inner, [row], inner.modest(inner.fitted(shape, x.dtype)))
    start = f"varying({x})" if s.context.is_on_device else x
    repeater = s.one_of("python", "scan", "jit", "checkpoint")
    results = s.like(x), s.declare((2, *shape), x.dtype)
    text = f"through_reference({function}, {start}, {s.digits((), 'int32')}, {repeater!r})"
    s.assign(_listed(results), text)
    s.keep(*results)


def _derivative(s, x, dtype):
    """A gradient, or a slope in one direction."""
    shape = x.shape if 0 < x.size <= _LARGEST_NESTED else (70,)
    x, is_reversed = s.modest(s.fitted(shape, dtype, x)), s.context.is_reversed or s.chance(0.75)
    outer = [each for each in s.pool[-2:] if each.exact and each.size <= _LARGEST_NESTED]
    outer = [s.modest(s.converted(each, dtype) if each.kind in "fc" else each) for each in outer]
    inner = _inner(s, 2, outer=outer, floats=dtype, is_reversed=is_reversed, partners=0)
    parameter, y = _function(inner, x, s.rng.randint(1, 4), dtype)
    y = y if y.size else parameter
    if s.chance(0.8):  # The last value may not depend on the parameter, or on anything else.
        factor = inner.fitted(y.shape, dtype, inner.among(outer or [parameter]))
        y = inner.let(f"{y} + {inner.fitted(y.shape, dtype, parameter)} * {factor}")
    function = s.define(inner, [parameter], y)
    function = f"checkpoint({function})" if s.chance(0.3) else function
    point = f"varying({x})" if s.context.is_on_device else x
    point = (
        f"jnp.zeros_like({point})" if s.chance(0.6 if s.context.is_on_device else 0.1) else point
    )
    result = s.declare(x.shape if is_reversed else y.shape, dtype, math.inf, False)
    s.assign(result, f"{'gradient' if is_reversed else 'slope'}({function})({point})")
    return result


@step(4)
def derivative(s, x):
    if not s.context.depth:
        s.derivatives.append(_derivative(s, x, s.one_of("float64", "float64", "float32")))


@step()
def custom_rule(s, x):
    if not s.context.floats or not _can_nest(s):
        return
    dtype, rule = s.context.floats, s.one_of("jvp", "vjp" if s.context.is_reversed else "jvp")
    operands = [s.modest(s.converted(each, dtype)) for each in (s.pick(), x)]
    inner = _inner(s, 2, outer=[], partners=0)
    inner.keep(first := inner.like(operands[0]))
    parameter, y = _function(inner, operands[1], s.one_of(1, 2), dtype)
    result = s.declare(y.shape, dtype, y.bound, y.exact)
    function = s.define(inner, [first, parameter], y)
    s.assign(result, f"steeper({function}, {rule!r})(*{_listed(operands)})")
    return result


@step(4)
def on_devices(s, x):
    if s.context.is_mapped or s.context.is_on_device or s.context.depth > bool(s.context.floats):
        return None
    count, shape = s.one_of(2, 2, 3, 4), x.shape if 0 < x.size <= 600 else (70,)
    x = _varied(s, s.modest(s.fitted((count, *shape), x.dtype, x)))
    inner = _inner(s, is_on_device=True, partners=count)
    parameter, y = _function(inner, x._replace(shape=shape), s.one_of(0, 1, 2))
    if has_derivative := not s.context.floats and inner.chance(0.4):
        y = _derivative(inner, y, "float64")
    elif y.size and inner.chance(0.7):
        y = collective(inner, y)
    result = s.declare((count, *y.shape), y.dtype, y.bound, y.exact)
    s.assign(result, f"on_devices({s.define(inner, [parameter], y)})({x})")
    return s.derivatives.append(result) if has_derivative else result
