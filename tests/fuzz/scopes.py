"""Writes the text of a random function, and keeps track of what is known about its values.

Most values are small whole numbers, on which float arithmetic is exact in any order, so compiled
and eager code must agree to the bit. A value that has been through a function such as `tanh` is
inexact: it is compared within a tolerance, and never decides a comparison or an index.
"""

import itertools
import math
import random
import re
import textwrap
from typing import NamedTuple

import sunsu.numpy as jnp

DTYPES = ["float32"] * 9 + ["int32"] * 3 + ["float64", "bfloat16", "bool", "complex64"] * 2
DTYPES += ["float16", "complex128", "int8", "int16", "int64", "uint8", "uint16", "uint32", "uint64"]
# On both sides of: scalars (4), narrow rows (12), vectors (8, 16), long rows (32), registers (64).
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 8, 9, 12, 13, 16, 17, 31, 32, 33, 48, 64, 65, 100, 128]
# And of: top_k's short rows (128), swapped carries (2 KB), strips of columns (1024), a sort's
# leaves (4096), long sums (32768) and a sort's scratch (256 KB).
LONG_SIZES = [127, 129, 257, 511, 512, 600, 1000, 1024, 1027, 4096, 4099, 32768, 40_000, 66_000]

STEPS = []  # Functions `(scope, x)`, each as often as its weight says.


def step(weight=2):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    bound: float = 4  # On the magnitude, which for an inexact value also scales its error.
    exact: bool = True
    key: tuple[int, ...] = ()  # Tells it from others, whichever steps are left out.

    def __str__(self):
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def kind(self):
        return "f" if self.dtype == "bfloat16" else jnp.dtype(self.dtype).kind

    @property
    def is_narrow(self):
        return self.dtype in ("float16", "bfloat16")


class Context(NamedTuple):
    """What encloses a function, which limits what it may do."""

    largest: int  # Elements in a value.
    depth: int = 0
    repeats: int = 1  # How often the reference runs it.
    floats: str | None = None  # Under a derivative, the only float dtype.
    is_reversed: bool = False  # Under `grad`, where there can be no while loop.
    is_mapped: bool = False
    is_on_device: bool = False
    partners: int = 0  # The devices that are sure to run it together.

    @property
    def is_transformed(self):
        return bool(self.floats) or self.is_mapped or self.is_on_device

    @property
    def may_round(self):
        """A float32 derivative must be exact: nothing bounds its terms, which may cancel."""
        return self.floats != "float32"


class Draft:
    """What all the functions of one program share. Steps have a path, and a seed from it."""

    def __init__(self, seed, omitted, namespace):
        self.seed, self.omitted, self.namespace = seed, omitted, namespace
        self.numbers = itertools.count()
        self.small = set()  # The names of values that are known to be from 0 to 3.
        self.paths = []  # Of the steps that were taken.

    def takes(self, path):
        if path not in self.omitted:
            self.paths.append(path)
        return path not in self.omitted


def names_in(text):
    return set(re.findall(r"\b[vf]\d+\b", text))


def random_shape(rng, largest):
    shape = [rng.choice(SIZES) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
    longer = [size for size in LONG_SIZES if size <= largest]
    if shape and longer and rng.random() < 0.7:
        shape[axis := rng.randrange(len(shape))] = rng.choice(longer)
        for other in rng.sample(range(len(shape)), len(shape)):
            if other != axis and math.prod(shape) > largest:
                rest = math.prod(shape) // shape[other]
                shape[other] = max(size for size in SIZES if size == 1 or size * rest <= largest)
    while math.prod(shape) > largest:
        shape[rng.randrange(len(shape))] = rng.choice(SIZES[:10])
    if shape and rng.random() < 0.02:
        shape[rng.randrange(len(shape))] = 0
    return tuple(shape)


class Scope:
    """One function: its lines so far, and the pool of values that its next step can use."""

    def __init__(self, draft, path, context, outer=()):
        self.draft, self.path, self.context = draft, path, context
        self.pool = [each for each in outer if each.size <= context.largest]
        self.lines = []  # Pairs of the names that a statement defines, and its text.
        self.derivatives = []  # Values of unknown size, which no step uses.
        self.begin(path)

    def begin(self, path):
        self.current, self.counter = path, itertools.count()
        self.rng = random.Random(hash((self.draft.seed, path)))

    def grow(self, count):
        for number in range(count):
            self.begin(path := (*self.path, number))
            if self.draft.takes(path):
                self.keep(self.rng.choice(STEPS)(self, self.pick()))
        self.begin((*self.path, count))

    def keep(self, *values):
        self.pool += [x for x in values if x is not None and x.size <= 2 * self.context.largest]

    # Choices

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *options):
        return self.rng.choice(options)

    def among(self, values):
        """One of them, which stays the same if others are left out."""
        draw = self.rng.random()
        return max(values, key=lambda value: hash((draw, value.key)))

    def pick(self):
        return self.one_of(self.pool[-1], self.among(self.pool))

    def axis(self, x):
        return self.rng.randrange(len(x.shape))

    def dtype(self):
        floats = self.context.floats
        return self.one_of(*([floats] * 4 + ["int32", "bool"] if floats else DTYPES))

    def float_dtype(self):
        return self.context.floats or self.one_of("float32", "float32", "float64")

    # Text

    def declare(self, shape, dtype, bound=4, exact=True, traced=None):
        name, key = f"v{next(self.draft.numbers)}", (*self.current, -2, next(self.counter))
        self.draft.namespace[name] = jnp.zeros(shape, dtype) if traced is None else traced
        return Value(name, tuple(shape), dtype, bound, exact, key)

    def like(self, value):
        """A new name of the same type, for small whole numbers."""
        return self.declare(value.shape, value.dtype)

    def assign(self, targets, text):
        self.lines.append((names_in(str(targets)), f"{targets} = {text}"))

    def let(self, text, bound=4, exact=True):
        """Name an expression, whose type is found by tracing it."""
        array = eval(text, self.draft.namespace)
        value = self.declare(array.shape, array.dtype.name, bound, exact, array)
        self.assign(value, text)
        return value

    def moved(self, x, text):
        return self.let(text, x.bound, x.exact)

    def mixed(self, parts, text):
        return self.let(text, max(x.bound for x in parts), all(x.exact for x in parts))

    def inner(self, outer=None, **changes):
        """The scope of a nested function, which closes over the latest values."""
        outer = self.pool[-3:] if outer is None else outer
        context = self.context._replace(depth=self.context.depth + 1, **changes)
        return Scope(self.draft, (*self.current, -3, next(self.counter)), context, outer)

    def text(self, name, parameters, result):
        """The definition of this function, without the lines that nothing needs."""
        needed, lines = names_in(result), [f"return {result}"]
        for targets, line in reversed(self.lines):
            if not targets or not needed.isdisjoint(targets):
                needed |= names_in(line)
                lines.append(line)
        body = textwrap.indent("\n".join(reversed(lines)), "    ")
        return f"def {name}({', '.join(map(str, parameters))}):\n{body}"

    def define(self, inner, parameters, result):
        name = f"f{next(self.draft.numbers)}"
        self.lines.append(({name}, inner.text(name, parameters, str(result))))
        return name

    # Making one value suit a use

    def small(self, x, dtype=None):
        """Whole numbers from 0 to 3."""
        dtype = dtype or x.dtype
        if not x.exact:
            return self.let(f"pattern({x.shape}, {dtype!r})", 3)
        if x.dtype == dtype and x.name in self.draft.small:
            return x
        flows = x.dtype == dtype == self.context.floats == "float64"
        result = self.let(f"wrapped({x})" if flows else f"small({x}, {dtype!r})", 3)
        self.draft.small.add(result.name)
        return result

    def modest(self, x):
        """Whole numbers up to 4 in magnitude."""
        return x if x.exact and (x.bound <= 4 or x.kind in "iub") else self.small(x)

    def with_room(self, x, growth):
        """`x`, made smaller if it could not grow that many times and keep its accuracy."""
        if x.kind in "iub":
            return x  # Integers wrap, in any order.
        if not x.exact:
            return x if growth <= 256 and x.bound <= 4096 else self.small(x)
        if x.is_narrow and growth > 32:
            x = self.moved(x, f"{x}.astype('float32')")
        return x if x.bound * growth <= (128 if x.is_narrow else 2**23) else self.small(x)

    def converted(self, x, dtype):
        if x.dtype == dtype:
            return x
        if x.kind == "f" and dtype in ("float32", "float64"):
            return self.moved(x, f"{x}.astype({dtype!r})")
        return self.small(x, dtype)

    def fitted(self, shape, dtype, x=None):
        """Some value, cut or repeated to this shape and converted to this dtype."""
        x, shape = x or self.pick(), tuple(shape)
        if not x.size:
            return self.let(f"jnp.ones({shape}, {dtype!r})")
        x, ends = self.converted(x, dtype), zip(x.shape[::-1], shape[::-1])
        if x.shape == shape:
            return x
        broadcasts = len(x.shape) <= len(shape) and all(a in (1, b) for a, b in ends)
        return self.moved(x, f"{'jnp.broadcast_to' if broadcasts else 'tiled'}({x}, {shape})")

    def digits(self, shape, dtype, x=None):
        """Whole numbers from 0 to 3, of this type."""
        x = x or self.pick()
        return self.fitted(shape, dtype, self.small(x, dtype))

    def partner(self, x):
        """A value that broadcasts to the type of `x`."""
        shape = [size if self.chance(0.8) else 1 for size in x.shape]
        return self.fitted(shape[self.one_of(0, 0, 0, 1) :], x.dtype)

    def indices(self, shape, size):
        wild = self.one_of(0, 0, 1, 2**31 - 1, -(2**31))
        return self.let(f"indices({self.digits(shape, 'int32')}, {size}, {wild})")
