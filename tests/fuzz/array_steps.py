"""Steps that compute one array from others: arithmetic, layout, reductions, products, indexing."""

import math

from fuzz.scopes import SIZES, STEPS, random_shape, step

# Elementwise


@step(9)
def arithmetic(s, x):
    y, sign = s.with_room(s.partner(x), 16), s.one_of("+", "-", "*")
    if x.kind == "b":
        return s.let(f"{x} ^ {y}")
    x = s.with_room(x, 2 * y.bound + 2)
    y = s.converted(y, x.dtype)
    bound = x.bound * y.bound * 2 if sign == "*" else x.bound + y.bound
    if x.kind in "fc" and bound > (128 if x.is_narrow else 2**23):
        return None
    return s.let(f"{x} {sign} {y}", bound if x.kind in "fc" else 4, x.exact and y.exact)


@step()
def integer(s, x):
    if x.kind not in "iu":
        x = s.small(x, s.one_of("int32", "uint8", "int64", "int16"))
    name = s.one_of("div", "rem", "shift_left", "shift_right_logical", "bitwise_or")
    return s.let(f"lax.{name}({x}, {s.fitted(x.shape, x.dtype)})")


@step()
def compare(s, x):
    y = s.partner(x)
    if x.exact and y.exact and x.kind != "c":
        name = s.one_of("maximum", "minimum", "less", "equal", "greater_equal")
        return s.mixed([x, y], f"jnp.{name}({x}, {y})")


@step()
def select(s, x):
    y, mask = s.partner(x), s.fitted(x.shape[s.one_of(0, 1) :], "bool")
    if x.kind == "f" and s.chance(0.3):
        return s.moved(x, f"{x} * {mask}.astype({x.dtype!r})")
    return s.mixed([x, y], f"jnp.where({mask}, {x}, {y})")


@step()
def convert(s, x):
    return s.converted(x, s.dtype())


@step(4)
def smooth(s, x):
    if not s.context.may_round:
        return None
    if x.kind != "f" or x.is_narrow or x.bound > 64:
        x = s.small(x, s.float_dtype())
    name = s.one_of("jnp.tanh", "jnp.sin", "jnp.cos", "jnp.arctan", "sunsu.nn.sigmoid")
    return s.let(f"{name}({x})", 2 if x.exact else max(x.bound, 2), False)


@step(3)
def literal(s, x):
    """Constants, which the compiler folds, or which LLVM sees through late."""
    if x.kind == "b":
        return None
    first, second = (f"jnp.asarray({s.one_of(0, 0, 1, 1, 2, 3)}, {x.dtype!r})" for _ in "ab")
    known = f"(jnp.sqrt(jnp.float32({s.one_of(1, 9)})) > 2)"
    chosen = f"jnp.where({s.one_of(known, known, s.digits((), 'bool'))}, {first}, {second})"
    y = s.let(f"jnp.broadcast_to({s.one_of(first, chosen, chosen)}, {s.one_of((), x.shape)})")
    if s.chance(0.4):
        return y
    x = s.with_room(x, 4)
    pair = s.rng.sample([x, s.converted(y, x.dtype)], 2)
    return s.let(s.one_of(" + ", " - ", " * ").join(map(str, pair)), 4 * x.bound, x.exact)


@step()
def positions(s, x):
    """Arithmetic on an iota, which the compiler keeps affine unless it could overflow."""
    if not x.shape or not 0 < x.shape[axis := s.axis(x)] <= 127:
        return None
    dtype, size = s.one_of("int8", "uint8", "int16", "int32", "uint32", "int64"), x.shape[axis]
    factor, start = s.one_of(1, 2, 3, 127), s.one_of(0, 1, 5, 100)
    line = f"lax.iota({dtype!r}, {size}) * {factor}"
    y = s.let(s.one_of(f"{line} + {start}", f"{line} - {start}", f"{start} - {line}"))
    if s.chance(0.5):
        return s.moved(x, f"jnp.take({x}, {y}, {axis}, mode={s.one_of('clip', 'wrap')!r})")
    return s.let(s.one_of(f"{y} < {size}", f"{y} >= {start}", f"{y}.astype('int32') * 2"))


@step(1)
def chain(s, x):
    if s.chance(0.4) and x.size <= 600 and not s.context.is_transformed and s.context.repeats < 4:
        x = s.small(x, "int32")
        return s.let(f"chained({x}, {s.one_of(12, 80)})")


@step(3)
def siblings(s, x):
    """Two results of one kind from one operand, which must not be taken for each other."""
    function = s.one_of(reduce, reduce, part, transpose, cumulative, s.rng.choice(STEPS))
    s.keep(function(s, x))
    return function(s, x)


# Layout


@step(3)
def transpose(s, x):
    return s.moved(x, f"{x}.transpose({s.rng.sample(range(len(x.shape)), len(x.shape))})")


@step()
def reshape(s, x):
    size, shape = x.size, []
    for _ in range(s.rng.randint(0, 3) if size else 0):
        shape.append(s.rng.choice([n for n in range(1, 70) if not size % n]))
        size //= shape[-1]
    shape.insert(s.rng.randint(0, len(shape)), size)
    return s.moved(x, f"{x}.reshape({shape})")


@step()
def repeat(s, x):
    axis, size = s.rng.randint(0, len(x.shape)), s.rng.choice(SIZES[:17])
    if len(x.shape) <= 3:
        return s.moved(x, f"jnp.repeat(jnp.expand_dims({x}, {axis}), {size}, {axis})")


@step(4)
def part(s, x):
    def piece(size):
        start, stop = s.rng.randint(0, size // 3), size - s.rng.randint(0, size // 3)
        single = str(s.rng.randrange(size)) if size else ":"
        return s.one_of(":", f"{start}:{stop}:{s.one_of(1, 1, 1, 2, 3, 7)}", "::-1", single)

    return s.moved(x, f"{x}[{', '.join(map(piece, x.shape)) or '...'}]")


@step()
def pad(s, x):
    def edge(size):
        return max(s.one_of(0, 0, 0, 1, 1, 2, 5, -1), -(size // 3))

    config = [(edge(size), edge(size), s.rng.randint(0, 5) // 5) for size in x.shape]
    return s.moved(x, f"lax.pad({x}, jnp.asarray({s.one_of(0, 1)}, {x.dtype!r}), {config})")


@step()
def join(s, x):
    parts = [x] + [s.fitted(x.shape, x.dtype) for _ in range(s.rng.randint(1, 3))]
    name, axis = (s.one_of("concatenate", "stack"), s.axis(x)) if x.shape else ("stack", 0)
    return s.mixed(parts, f"jnp.{name}([{', '.join(map(str, parts))}], {axis})")


@step()
def shifted(s, x):
    """A stencil: neighbours of the same array, which an update in place would overwrite."""
    if x.shape and x.kind != "b":
        x, axis = s.with_room(x, 2), s.axis(x)
        moved = s.one_of(f"jnp.roll({x}, {s.one_of(1, -1, 5)}, {axis})", f"jnp.flip({x}, {axis})")
        return s.let(f"{moved} - {x}", 2 * x.bound, x.exact)


@step()
def edges(s, x):
    """A stencil on a padded array, or on one that is rolled by an amount that is not known."""
    if not x.shape or not x.size or x.kind == "b":
        return None
    x, axis = s.with_room(x, 3), s.axis(x)
    if s.chance(0.3):
        return s.moved(x, f"jnp.roll({x}, 7 * {s.digits((), 'int32')} - 9, {axis})")
    widths = [(1, 1) if each == axis or s.chance(0.3) else (0, 0) for each in range(len(x.shape))]
    mode = s.one_of("constant", "wrap", "edge", "reflect")
    wide = s.moved(x, f"jnp.pad({x}, {widths}, {mode!r})")
    low, high = (", ".join(cut if grown else ":" for grown, _ in widths) for cut in (":-2", "2:"))
    return s.let(f"{wide}[{low}] + {wide}[{high}] - {x}", 3 * x.bound, x.exact)


@step()
def halves(s, x):
    """Two parts padded with zeros, as in the gradient of a roll. They may meet, overlap or not."""
    if not x.shape or not x.size or x.kind == "b":
        return None
    x, axis = s.with_room(x, 3), s.axis(x)
    size, at = x.shape[axis], ":, " * axis
    cut = s.rng.randint(0, size)
    other = min(max(cut + s.one_of(0, 0, 1, -1), 0), size)

    def padded(part, *widths):
        amounts = [widths if each == axis else (0, 0) for each in range(len(x.shape))]
        return f"jnp.pad({x}[{at}{part}], {amounts})"

    first, last = padded(f"{cut}:", 0, cut), padded(f":{other}", size - other, 0)
    return s.let(f"{s.one_of('', f'{x} + ')}{first} + {last}", 3 * x.bound, x.exact)


@step()
def relaxation(s, x):
    """An update of the inside from its neighbours, and then of the edges from the inside."""
    axes = [axis for axis, size in enumerate(x.shape) if size > 4]
    if not axes or x.kind == "b":
        return None
    x, at = s.with_room(x, 3), ":, " * s.rng.choice(axes)
    change = s.one_of("add", "add", "set", "add" if x.kind == "c" else "max")
    y = s.let(f"{x}.at[{at}1:-1].{change}({x}[{at}2:] - {x}[{at}:-2])", 3 * x.bound, x.exact)
    return s.moved(y, f"{y}.at[{at}0].set({y}[{at}-2]).at[{at}-1].set({y}[{at}0])")


@step(3)
def components(s, x):
    """A field with a short last axis, whose components are mixed: the layout pass turns it."""
    if not 1 <= len(x.shape) <= 3 or not 16 <= x.size <= 20_000 or x.kind == "b":
        return None
    count = s.one_of(2, 3, 3, 4, 6, 9)
    field = s.digits((*x.shape, count), x.dtype, x)
    parts = [f"{field}[..., {s.rng.randrange(count)}]" for _ in range(count)]
    parts[0] = f"jnp.roll({parts[0]}, 1, -1) + {field}.sum(-1, dtype={x.dtype!r})"
    return s.let(f"jnp.stack([{', '.join(parts)}], -1) - {field}", 3 * count + 6)


# Reductions and products


@step(4)
def reduce(s, x):
    axes = tuple(axis for axis in range(len(x.shape)) if s.chance(0.55))
    count, keep = math.prod(x.shape[axis] for axis in axes), s.chance(0.5)
    if x.exact and count and x.kind != "c" and s.chance(0.4):
        if len(axes) == 1 and s.chance(0.5):
            return s.let(f"{x}.{s.one_of('argmax', 'argmin')}({axes[0]})")
        return s.moved(x, f"{x}.{s.one_of('max', 'min')}({axes}, keepdims={keep})")
    x = s.with_room(x, count)
    return s.let(f"{x}.sum({axes}, keepdims={keep})", x.bound * max(count, 1), x.exact)


@step()
def centred(s, x):
    """A reduction that goes back into its operand, as in a softmax."""
    if x.shape and x.size and x.kind in "fiu":
        x, name = s.small(x), s.one_of("max", "sum")
        x = s.with_room(x, x.shape[axis := s.axis(x)] + 1)
        total = f"{x}.{name}({axis}, keepdims=True).astype({x.dtype!r})"
        return s.let(f"{x} - {total}", 3 * x.shape[axis] + 3)


@step()
def cumulative(s, x):
    if not x.shape or x.kind == "b":
        return None
    options = f"{(axis := s.axis(x))}, reverse={s.chance(0.3)}"
    if x.exact and x.kind != "c" and not s.context.floats and s.chance(0.3):
        return s.moved(x, f"lax.{s.one_of('cummax', 'cummin')}({x}, {options})")
    x = s.with_room(x, x.shape[axis])
    return s.let(f"lax.cumsum({x}, {options})", x.bound * max(x.shape[axis], 1), x.exact)


@step()
def sort(s, x):
    if not x.shape or not x.exact or x.kind == "c":
        return None
    x = s.moved(x, f"jnp.where({x} == 0, jnp.zeros((), {x.dtype!r}), {x})")  # No -0.0.
    if x.shape[-1] and x.kind != "b" and s.chance(0.3):
        count = s.rng.randint(1, min(x.shape[-1], 20))
        return s.moved(x, f"lax.top_k({x}, {count})[{s.one_of(0, 1)}]")
    return s.moved(x, f"jnp.{s.one_of('sort', 'argsort')}({x}, {s.axis(x)})")


@step(1)
def extremes(s, x):
    """NaN and the infinities, through what must order them."""
    if x.shape and x.size and not s.context.floats:
        x, axis = s.small(x, x.dtype if x.kind == "f" else "float32"), s.axis(x)
        name = s.one_of("jnp.sort", "jnp.argsort", "jnp.max", "jnp.argmin", "lax.cummax")
        return s.let(f"jnp.nan_to_num({name}(extreme({x}), {axis}), nan=2, posinf=3, neginf=0)")


@step(4)
def product(s, x):
    roles = [s.rng.choice("bccff") for _ in x.shape]
    count = math.prod(size for size, role in zip(x.shape, roles) if role == "c")
    free = [s.rng.choice(SIZES) for _ in range(s.one_of(0, 1, 1, 1, 2))]
    if x.kind == "b" or x.size * math.prod(free) > 3_000_000 or len(roles) > 6:
        return None
    x, sizes = s.with_room(x, 8 * count), dict(zip("abcdef", x.shape)) | dict(zip("xy", free))
    left, new = "abcdef"[: len(roles)], list("xy"[: len(free)])
    right = [label for label, role in zip(left, roles) if role != "f"] + new
    kept = [label for label, role in zip(left, roles) if role != "c"] + new
    s.rng.shuffle(right)
    s.rng.shuffle(kept)
    if math.prod(sizes[label] for label in right) > max(2 * s.context.largest, 5000):
        return None
    y = s.modest(s.fitted([sizes[label] for label in right], x.dtype))
    formula = f"{left},{''.join(right)}->{''.join(kept)}"
    return s.let(f"jnp.einsum({formula!r}, {x}, {y})", x.bound * 8 * max(count, 1), x.exact)


@step(3)
def large_product(s, x):
    """Large enough for each kind of tile, for panels, for stretches, and for each kind of task."""
    if s.context.depth > 1 or s.context.is_transformed or s.context.largest < 600:
        return None
    rows, columns = s.one_of(3, 9, 33, 130, 260), s.one_of(3, 7, 40, 100, 203)
    terms, dtype = s.one_of(40, 403, 1600), s.one_of("float32", "float32", "float64", "int32")

    def matrix(*shape):
        return (
            f"{s.digits(shape, dtype, x)}" if s.chance(0.5) else f"{s.digits(shape[::-1], dtype)}.T"
        )

    if is_symmetric := s.chance(0.35):
        rows = columns = s.one_of(70, 130, 203, 300)
    left = matrix(rows, terms)
    right = f"{left}.T" if is_symmetric else matrix(terms, columns)
    result = f"({left} @ {right})"
    if s.chance(0.5):  # Stored, so that the product takes over this kernel.
        result = (
            f"lax.optimization_barrier(jnp.maximum({result} - {s.digits((columns,), dtype)}, 0))"
        )
    return s.let(f"{result}.sum({s.one_of(0, 1)})", 9 * terms * 300)


@step(2)
def narrow_product(s, x):
    """On both sides of what is packed into words, the last of which may be part empty."""
    if s.context.depth > 1 or s.context.is_transformed or s.context.largest < 600:
        return None
    narrow, wide = s.one_of(("int8", "int32"), ("int16", "int32"), ("bfloat16", "float32"))
    terms, formula = s.one_of(9, 35, 64, 131), s.one_of("mk,nk->mn", "mk,kn->nm", "km,kn->mn")
    sizes = {"m": s.one_of(3, 17, 40, 40), "n": s.one_of(16, 50), "k": terms}
    left, right = (
        s.digits(tuple(map(sizes.get, each)), narrow, x) for each in (formula[:2], formula[3:5])
    )
    result = f"jnp.einsum({formula!r}, {left}, {right}, preferred_element_type={wide!r})"
    return s.let(result, 9 * terms)


@step(3)
def padded_convolution(s, x):
    """Large enough for tiles, which skip the terms that meet only padding."""
    if s.context.depth > 1 or s.context.is_transformed or s.context.largest < 600:
        return None
    dtype, inputs = s.one_of("float32", "float32", "float64", "int32"), s.one_of(3, 16, 40, 40)
    image = s.digits((s.one_of(1, 3, 6), s.one_of(4, 7), s.one_of(4, 7, 13), inputs), dtype, x)
    kernel = s.digits((s.one_of(2, 3), s.one_of(1, 3), inputs, s.one_of(8, 24, 50)), dtype)
    padding = [(s.one_of(0, 1, 1, 4), s.one_of(0, 1, 1, 2)) for _ in "HW"]
    options = f"{s.one_of((1, 1), (2, 1))}, {padding}, None, None, ('NHWC', 'HWIO', 'NHWC')"
    return s.let(f"lax.conv_general_dilated({image}, {kernel}, {options}).sum(0)", 500 * inputs)


@step(1)
def wide_chain(s, x):
    """A product, work on its rows, and more products, on both sides of what runs in blocks."""
    if s.context.depth > 1 or s.context.is_transformed or s.context.largest < 600:
        return None
    heads, rows, keys = s.one_of((1, 1031, 512), (3, 300, 600), (8, 257, 257), (2, 130, 700))
    dtype, width = s.one_of("float32", "float64", "int32"), s.one_of(1, 5, 16)
    q, k = (s.digits((heads, count, width), dtype, x) for count in (rows, keys))
    scores = f"{q} @ {k}.mT"
    if s.chance(0.5):
        scores = f"jnp.where(jnp.tri({rows}, {keys}, 9, bool), {scores}, 0)"
    wide = s.let(scores, 9 * width)
    wide = s.let(f"jnp.maximum({wide} + 3 - {wide}.max({s.one_of(2, 2, 1)}, keepdims=True), 0)", 3)
    results = [f"(({wide} @ {k}) % 7).sum((0, 1))", f"(({wide}.mT @ {q}) % 7).sum((0, 1))"]
    return s.let(" + ".join(s.rng.sample(results, s.one_of(1, 2, 2))), 14 * heads * max(rows, keys))


@step(1)
def large_pipeline(s, x):
    """Enough work for tasks, whose rows may depend on those of other tasks."""
    if s.context.repeats > 3 or s.context.is_transformed or s.context.largest < 600:
        return None
    x = s.digits(s.one_of((512, 128), (300, 257), (64, 1000), (2100, 33)), s.float_dtype(), x)
    y = s.one_of(centred, cumulative, cumulative)(s, x)
    moved = s.one_of("{}", "{}[::-1]", "jnp.roll({}, -7, 0)", "{}[:, ::-1]").format(y)
    return s.let(f"small({moved} + {x}).sum({s.one_of(0, 1)})", 3 * 2100)


@step()
def window(s, x):
    if len(x.shape) < 3 or x.kind != "f" or not 0 < x.size < 50_000:
        return None
    sizes = [min(s.rng.randint(1, 3), size) for size in x.shape[2:]]
    strides, padding = [s.one_of(1, 2) for _ in sizes], s.one_of("SAME", "VALID")
    if x.exact and s.chance(0.4):
        windows = f"{(1, 1, *sizes)}, {(1, 1, *strides)}, {padding!r}"
        return s.moved(x, f"lax.reduce_window({x}, -jnp.inf, lax.max, {windows})")
    x = s.with_room(x, growth := 4 * math.prod(sizes) * x.shape[1])
    kernel = s.digits((s.one_of(1, 3, 8, 20), x.shape[1], *sizes), x.dtype)
    text = f"lax.conv({x}, {kernel}, {strides}, {padding!r})"
    if s.chance(0.4) and x.size < 2000:
        padding = [(s.one_of(0, 1, 2), s.one_of(0, 2)) for _ in sizes]
        dilations = [s.one_of(1, 2, 3) for _ in sizes]
        text = f"lax.conv_general_dilated({x}, {kernel}, {strides}, {padding}, {dilations})"
    return s.let(text, x.bound * growth, x.exact)


# Indexing


def _advanced_index(s, x):
    """An index into `x`, some of it out of range, and how often it can name one element."""
    batch = random_shape(s.rng, 40)[:2]
    parts = [str(s.indices(batch, size)) if s.chance(0.5) else ":" for size in x.shape]
    return ", ".join(parts) or "...", max(math.prod(batch), 1)


def _window_sizes(s, x):
    return [s.one_of(1, size, s.rng.randint(1, size)) for size in x.shape]


def _starts(s, x, fixed=False):
    starts = [s.rng.randint(0, 2) if fixed else s.indices((), size) for size in x.shape]
    return f"[{', '.join(map(str, starts))}]"


@step(3)
def gather(s, x):
    if not 0 < x.size < 50_000:
        return None
    if s.chance(0.3):
        return s.moved(x, f"lax.dynamic_slice({x}, {_starts(s, x)}, {_window_sizes(s, x)})")
    mode = s.one_of("", "mode='clip'", "mode='fill', fill_value=1")
    return s.moved(x, f"{x}.at[{_advanced_index(s, x)[0]}].get({mode})")


def overwritten(s, x):
    """`x` with a window of it replaced, which the compiler does in place if it can."""
    y, starts = s.modest(s.fitted(_window_sizes(s, x), x.dtype)), _starts(s, x, s.chance(0.5))
    return s.mixed([x, y], f"lax.dynamic_update_slice({x}, {y}, {starts})")


@step(4)
def scatter(s, x):
    if not 0 < x.size < 50_000:
        return None
    if s.chance(0.4):
        return overwritten(s, x)
    index, count = _advanced_index(s, x)
    x = s.with_room(x, 4 * count)
    if (selected := s.let(f"{x}[{index}]")).size > max(2 * s.context.largest, 5000):
        return None
    y, is_ordered = s.digits(selected.shape, x.dtype), x.exact and x.kind != "c"
    method = s.one_of("add", "set", "max", "min") if is_ordered and not s.context.floats else "add"
    text = f"{x}.at[{index}].{method}({y}, mode={s.one_of(None, 'clip')!r})"
    return s.let(text, x.bound + 4 * count, x.exact)


@step(1)
def guarded_update(s, x):
    """A choice between a table and an update of it."""
    if s.context.largest < 600:
        return None
    table, method = s.digits((70, 5), s.float_dtype(), x), s.one_of("set", "add")
    updated = f"{table}.at[{s.indices(s.one_of((), (2,)), 70)}].{method}(9)"
    options = s.one_of(f"{updated}, {table}", f"{table}, {updated}")
    return s.let(f"jnp.where({s.fitted(s.one_of((), (5,), (70, 1)), 'bool')}, {options})", 22)


@step(3)
def table_of_cells(s, x):
    """Loops whose counters limit each other, over a table that is in registers or in memory."""
    if s.context.repeats > 3 or s.context.floats or s.context.largest < 128:
        return None
    size = s.one_of(5, 9, 9, 11)
    return s.let(f"filled({s.digits((size, size), 'int32', x)}, {s.one_of(0, 1, 2)})")


@step(2)
def long_recurrence(s, x):
    """A scalar loop, whose costly results are computed after it if it has steps enough."""
    if s.context.repeats > 1 or s.context.is_transformed or s.context.largest < 600:
        return None
    xs = s.digits((s.one_of(1023, 1024, 1024, 1031),), "int32", x)
    body = "lambda old, x: ((new := old + x), lax.rem(new, x + 5) - old)"
    return s.let(f"lax.scan({body}, jnp.int32(1), {xs}, reverse={s.chance(0.5)})[1]")


@step(1)
def search(s, x):
    """In a table that need not be sorted, by a tree of comparisons or by a loop."""
    if s.context.floats or not x.size:
        return None
    dtype = s.one_of("int32", "float32")
    table, values = s.digits((s.one_of(1, 5, 8, 9, 70),), dtype), s.digits(x.shape, dtype, x)
    if dtype == "float32":
        table, values = f"extreme({table})", f"extreme({values})"
    return s.let(f"jnp.searchsorted({table}, {values}, {s.one_of('left', 'right')!r})", 70)


@step(1)
def large_scatter(s, x):
    """Enough updates for blocks, tasks and private copies, with indices in runs or in no order."""
    if s.context.repeats > 3 or s.context.is_transformed or s.context.largest < 600:
        return None
    size, row = s.one_of(7, 600, 4099), s.one_of((), (), (3,), (17,))
    count, dtype = s.one_of(500, 8200, 40_001) // (1 + sum(row) // 4), s.one_of("float32", "int32")
    counter = f"jnp.arange({count})"
    index = s.one_of(f"{counter} * {size + 2} // {count}", f"{counter} * 7919 % {size + 2} - 1")
    target, y = s.digits((size, *row), dtype), s.digits((count, *row), dtype, x)
    return s.let(f"{target}.at[{index}].{s.one_of('add', 'add', 'max', 'set')}({y})", 4 * count)


@step(1)
def sparse_product(s, x):
    """A sparse matrix on either side, in one task or many, with sorted rows or with no order."""
    if s.context.repeats > 3 or s.context.is_transformed or s.context.largest < 600:
        return None
    size, row = s.one_of(7, 600), s.one_of((), (), (3,), (17,))
    count, dtype = s.one_of(30, 5000, 60_001) // (1 + sum(row) // 4), s.one_of("float32", "int32")
    counter = f"jnp.arange({count})"
    ordered, scattered = f"{counter} * {size + 1} // {count}", f"{counter} * 7919 % {size + 2} - 1"
    data, y = s.digits((count,), dtype, x), s.digits((size, *row), dtype)
    parts = s.one_of(
        f"BCOO(({data}, jnp.stack([{ordered}, {scattered}], 1))",
        f"BCSR(({data}, {scattered}, jnp.arange({size + 1}) * {count - 2} // {size})",
    )
    matrix = f"sunsu.experimental.sparse.{parts}, shape=({size}, {size}))"
    return s.let(s.one_of(f"{matrix} @ {y}", f"{y}.T @ {matrix}"), 9 * count)


@step()
def sparse_sum(s, x):
    """Many small updates of a total that is too large to notice any one of them."""
    if s.context.floats or s.context.largest < 600:
        return None
    dtype, large = s.one_of(("bfloat16", 256), ("float16", 2048), ("float32", 2**24), ("int32", 1))
    total = s.digits((s.one_of(64, 65, 100, 600),), dtype, x)
    term = f"jnp.zeros_like({total})"
    for count in s.one_of([3], [12], [40], [2, 5], [1, 2 if dtype == "float32" else 1]):
        term += f".at[{s.digits((count,), 'int32')}].add({s.digits((count,), dtype)} % 2 + 1)"
    return s.let(f"({total} + 1) * {large} + {term}", 5 * large)
