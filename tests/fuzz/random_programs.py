"""Random programs whose right answer is known, whatever order the compiler adds things in.

Most values are small whole numbers, on which float arithmetic is exact, so compiled and eager code
must agree to the bit. A value that has been through a function such as `tanh` is marked inexact:
it is compared within a tolerance, and never decides a comparison or an index.
"""

import math
import random
from typing import NamedTuple

import numpy as np

import sunsu
import sunsu.numpy as jnp
from sunsu import lax

DTYPES = ["float32"] * 6 + ["int32"] * 2
DTYPES += ["float64", "int8", "uint8", "int16", "uint32", "int64", "bool", "float16", "complex64"]
DTYPES += ["bfloat16"]
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 8, 9, 12, 16, 17, 31, 32, 33, 48, 64, 65, 100, 128, 257]
LARGEST = 400_000
SMOOTH = [jnp.tanh, jnp.sin, jnp.cos, jnp.arctan, sunsu.nn.sigmoid, lambda x: jnp.exp(-x * x)]


class Value(NamedTuple):
    array: object
    bound: float = 4  # On the magnitude, which for an inexact value also scales its error.
    exact: bool = True

    @property
    def shape(self):
        return self.array.shape

    @property
    def kind(self):
        return "f" if self.array.dtype == jnp.bfloat16 else self.array.dtype.kind

    def moved(self, array):
        return self._replace(array=array)


def random_shape(rng, most):
    shape = [rng.choice(SIZES) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
    if shape and most > 10_000 and rng.random() < 0.7:
        shape[rng.randrange(len(shape))] = rng.choice([500, 1000, 1024, 4099, 40_000])
    while math.prod(shape) > most:
        shape[rng.randrange(len(shape))] = rng.choice(SIZES[:10])
    if shape and rng.random() < 0.02:
        shape[rng.randrange(len(shape))] = 0
    return tuple(shape)


def random_inputs(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    most = rng.choice([16, 64, 64, 600, 600, 5000, LARGEST])
    shapes, inputs = [random_shape(rng, most) for _ in range(2)], []
    for _ in range(rng.randint(1, 3)):
        shape, dtype = rng.choice(shapes), jnp.dtype(rng.choice(DTYPES))
        values = numbers.integers(0 if dtype.kind in "ub" else -3, 4, shape)
        if dtype.kind == "c":
            values = values // 2 + 1j * numbers.integers(-2, 3, shape)
        inputs.append(jnp.asarray(np.asarray(values % 2 if dtype.kind == "b" else values), dtype))
    return inputs


def small(value, dtype=None):
    """Whole numbers from 0 to 3 that depend on every bit of an exact value."""
    if not value.exact:
        array = jnp.arange(value.array.size).reshape(value.shape) * 7 // 3
    elif value.kind == "c":
        array = (value.array.real + 2 * value.array.imag).astype("int32")
    else:
        array = value.array.astype("int32")
    return Value(((array + (array >> 2) + (array >> 5)) & 3).astype(dtype or value.array.dtype))


def with_room(value, growth):
    """`value`, made smaller if it could not grow that many times and stay exact."""
    if value.kind in "iub":
        return value  # Integers wrap, in any order.
    if value.array.dtype.itemsize == 2 and growth > 16:
        value = value.moved(value.array.astype("float32"))
    limit = 128 if value.array.dtype.itemsize == 2 else 2**23
    if value.bound * growth <= limit or (not value.exact and value.bound <= 64):
        return value
    return small(value)


class Builder:
    """Applies random operations to a growing pool of values. The same seed gives the same ones."""

    def __init__(self, seed, pool, depth=0, differentiable=False):
        self.rng, self.pool, self.depth = random.Random(seed), list(pool), depth
        self.differentiable = differentiable
        self.gradients = []

    def build(self, steps):
        names = [name for name in vars(Builder) if name.startswith("op_")]
        names += ["op_arithmetic"] * 4 + ["op_reduce", "op_slice", "op_dot", "op_smooth"]
        for _ in range(steps):
            result = getattr(self, self.rng.choice(names))(self.pick())
            if result is not None and result.array.size <= 2 * LARGEST:
                self.pool.append(result)
        return self.pool[-1]

    def pick(self):
        return self.pool[-1] if self.rng.random() < 0.5 else self.rng.choice(self.pool)

    def axis(self, x):
        return self.rng.randrange(len(x.shape))

    def fitted(self, shape, dtype, value=None):
        """Some value, cut or repeated to this shape and converted to this dtype."""
        value = value or self.pick()
        if value.array.dtype != dtype:
            floats = value.kind == "f" and value.array.dtype.itemsize > 2
            keep = floats and jnp.dtype(dtype).name in ("float32", "float64")
            value = value.moved(value.array.astype(dtype)) if keep else small(value, dtype)
        array, size = value.array, math.prod(shape)
        if not array.size:
            return Value(jnp.ones(shape, dtype))
        if array.ndim <= len(shape) and all(
            a in (1, b) for a, b in zip(array.shape[::-1], shape[::-1])
        ):
            return value.moved(jnp.broadcast_to(array, shape))
        return value.moved(jnp.tile(array.ravel(), -(-size // array.size))[:size].reshape(shape))

    def partner(self, x):
        shape = [size if self.rng.random() < 0.8 else 1 for size in x.shape]
        return self.fitted(shape[self.rng.choice([0, 0, 0, 1]) :], x.array.dtype)

    def indices(self, shape, size):
        wild = self.rng.choice([0, 0, 1, 2**31 - 1, -(2**31)])
        base = self.fitted(shape, "int32", small(self.pick(), "int32")).array
        spread = jnp.arange(math.prod(shape), dtype="int32").reshape(shape) * 5 % (size + 1)
        return jnp.where(base == 3, wild, base * (size // 3) + spread - 1)

    def op_arithmetic(self, x):
        y, name = with_room(self.partner(x), 16), self.rng.choice(["add", "subtract", "multiply"])
        if x.kind == "b":
            return Value(x.array ^ y.array)
        x = with_room(x, 2 * y.bound + 2)
        if x.array.dtype.itemsize == 2 and not (x.exact and y.exact):
            return None
        bound = x.bound * y.bound * 2 if name == "multiply" else x.bound + y.bound
        return Value(getattr(jnp, name)(x.array, y.array), bound, x.exact and y.exact)

    def op_integer(self, x):
        if x.kind not in "iu":
            return small(x, self.rng.choice(["int32", "uint8", "int64"]))
        functions = [lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, jnp.bitwise_or]
        operand = self.fitted(x.shape, x.array.dtype).array
        return Value(self.rng.choice(functions)(x.array, operand))

    def op_compare(self, x):
        y = self.partner(x)
        if not (x.exact and y.exact) or x.kind == "c":
            return None
        if self.rng.random() < 0.4:
            function = self.rng.choice([jnp.maximum, jnp.minimum])
            return Value(function(x.array, y.array), max(x.bound, y.bound))
        return Value(self.rng.choice([jnp.less, jnp.equal, jnp.greater_equal])(x.array, y.array))

    def op_select(self, x):
        y, mask = self.partner(x), self.fitted(x.shape[self.rng.randint(0, 1) :], "bool")
        return Value(jnp.where(mask.array, x.array, y.array), x.bound + y.bound, x.exact & y.exact)

    def op_convert(self, x):
        return self.fitted(x.shape, jnp.dtype(self.rng.choice(DTYPES)), x)

    def op_smooth(self, x):
        if x.kind != "f" or x.array.dtype.itemsize == 2 or x.bound > 64:
            x = small(x, "float32")
        return Value(self.rng.choice(SMOOTH)(x.array), 1 if x.exact else x.bound, False)

    def op_transpose(self, x):
        return x.moved(x.array.transpose(self.rng.sample(range(len(x.shape)), len(x.shape))))

    def op_reshape(self, x):
        size, shape = x.array.size, []
        for _ in range(self.rng.randint(0, 3) if size else 0):
            shape.append(self.rng.choice([n for n in range(1, 70) if not size % n]))
            size //= shape[-1]
        shape.insert(self.rng.randint(0, len(shape)), size)
        return x.moved(x.array.reshape(shape))

    def op_broadcast(self, x):
        axis, size = self.rng.randint(0, len(x.shape)), self.rng.choice(SIZES[:16])
        if x.array.size * size > LARGEST or len(x.shape) > 3:
            return None
        return x.moved(jnp.repeat(jnp.expand_dims(x.array, axis), size, axis))

    def op_slice(self, x):
        def part(size):
            ends = self.rng.randint(0, size // 3), size - self.rng.randint(0, size // 3)
            step = self.rng.choice([1, 1, 1, 2, 3, 7])
            single = self.rng.randrange(size) if size else slice(None)
            return self.rng.choice([slice(None), slice(*ends, step), slice(None, None, -1), single])

        return x.moved(x.array[tuple(map(part, x.shape))])

    def op_pad(self, x):
        amounts = [0, 0, 0, 1, 1, 2, 5, -1]
        config = [
            (
                *(max(self.rng.choice(amounts), -(size // 3)) for _ in "ab"),
                self.rng.randint(0, 5) // 5,
            )
            for size in x.shape
        ]
        return x.moved(lax.pad(x.array, jnp.asarray(self.rng.randint(0, 1), x.array.dtype), config))

    def op_join(self, x):
        parts = [x] + [self.fitted(x.shape, x.array.dtype) for _ in range(self.rng.randint(1, 3))]
        join = jnp.concatenate if x.shape and self.rng.random() < 0.5 else jnp.stack
        array = join([part.array for part in parts], self.axis(x) if x.shape else 0)
        return Value(array, max(part.bound for part in parts), all(part.exact for part in parts))

    def op_reduce(self, x):
        axes = tuple(axis for axis in range(len(x.shape)) if self.rng.random() < 0.55)
        count, keep = math.prod(x.shape[axis] for axis in axes), self.rng.random() < 0.5
        if x.exact and count and x.kind != "c" and self.rng.random() < 0.4:
            if len(axes) == 1 and self.rng.random() < 0.5:
                return Value(self.rng.choice([jnp.argmax, jnp.argmin])(x.array, axes[0]))
            return x.moved(self.rng.choice([jnp.max, jnp.min])(x.array, axes, keepdims=keep))
        x = with_room(x, count)
        return Value(x.array.sum(axes, keepdims=keep), x.bound * max(count, 1), x.exact)

    def op_cumulative(self, x):
        if not x.shape or x.kind == "b":
            return None
        axis = self.axis(x)
        x = with_room(x, x.shape[axis])
        array = lax.cumsum(x.array, axis, reverse=self.rng.random() < 0.3)
        return Value(array, x.bound * max(x.shape[axis], 1), x.exact)

    def op_sort(self, x):
        if not x.shape or not x.exact or x.kind == "c":
            return None
        x = x.moved(jnp.where(x.array == 0, jnp.zeros((), x.array.dtype), x.array))  # No -0.0.
        if x.shape[-1] and x.kind != "b" and self.rng.random() < 0.3:
            values, places = lax.top_k(x.array, self.rng.randint(1, min(x.shape[-1], 20)))
            return self.rng.choice([x.moved(values), Value(places)])
        axis = self.axis(x)
        return self.rng.choice(
            [x.moved(jnp.sort(x.array, axis)), Value(jnp.argsort(x.array, axis))]
        )

    def op_dot(self, x):
        roles = [self.rng.choice("bccff") for _ in x.shape]
        shared = [axis for axis, role in enumerate(roles) if role != "f"]
        count = math.prod(size for size, role in zip(x.shape, roles) if role == "c")
        free = [self.rng.choice(SIZES) for _ in range(self.rng.choice([0, 1, 1, 1, 2]))]
        if x.kind == "b" or x.array.size * math.prod(free) > 8 * LARGEST or count > 10_000:
            return None
        x, labels = with_room(x, 8 * count), [*shared, *range(10, 10 + len(free))]
        self.rng.shuffle(labels)
        shape = [x.shape[label] if label < 10 else free[label - 10] for label in labels]
        y = self.fitted(shape, x.array.dtype)
        y = y if y.bound <= 4 else small(y)
        kept = [a for a, role in enumerate(roles) if role != "c"] + [a for a in labels if a >= 10]
        self.rng.shuffle(kept)
        array = jnp.einsum(x.array, list(range(len(roles))), y.array, labels, kept)
        return Value(array, x.bound * 8 * max(count, 1), x.exact and y.exact)

    def op_window(self, x):
        if len(x.shape) < 3 or x.kind != "f" or not 0 < x.array.size < 50_000:
            return None
        rank, padding = len(x.shape) - 2, self.rng.choice(["SAME", "VALID"])
        sizes = [min(self.rng.randint(1, 3), size) for size in x.shape[2:]]
        strides = [self.rng.randint(1, 2) for _ in range(rank)]
        count = math.prod(sizes) * x.shape[1]
        if x.exact and self.rng.random() < 0.4:
            windows = (1, 1, *sizes), (1, 1, *strides), padding
            return x.moved(lax.reduce_window(x.array, -jnp.inf, lax.max, *windows))
        x = with_room(x, 4 * count)
        shape = (self.rng.choice([1, 3, 8, 20]), x.shape[1], *sizes)
        kernel = small(self.fitted(shape, x.array.dtype)).array
        return Value(lax.conv(x.array, kernel, strides, padding), x.bound * 4 * count, x.exact)

    def _index(self, x):
        """An advanced index into `x`, some of it out of range."""
        batch = random_shape(self.rng, 40)[:2]
        parts = [
            self.indices(batch, size) if self.rng.random() < 0.5 else slice(None)
            for size in x.shape
        ]
        return tuple(parts), max(math.prod(batch), 1)

    def op_gather(self, x):
        if not 0 < x.array.size < 50_000:
            return None
        if self.rng.random() < 0.3:
            starts = [self.indices((), size) for size in x.shape]
            return x.moved(lax.dynamic_slice(x.array, starts, self._window(x)))
        mode = self.rng.choice([{}, {"mode": "clip"}, {"mode": "fill", "fill_value": 1}])
        return x.moved(x.array.at[self._index(x)[0]].get(**mode))

    def _window(self, x):
        return [self.rng.choice([1, size, self.rng.randint(1, size)]) for size in x.shape]

    def op_scatter(self, x):
        if not 0 < x.array.size < 50_000:
            return None
        if self.rng.random() < 0.4:
            y, fixed = self.fitted(self._window(x), x.array.dtype), self.rng.random() < 0.5
            starts = [self.rng.randint(0, 2) if fixed else self.indices((), n) for n in x.shape]
            array = lax.dynamic_update_slice(x.array, y.array, starts)
            return Value(array, x.bound + y.bound, x.exact and y.exact)
        index, count = self._index(x)
        x = with_room(x, 4 * count)
        y = small(self.fitted(x.array[index].shape, x.array.dtype))
        ordered = x.exact and x.kind != "c" and not self.differentiable
        method = self.rng.choice(["add", "set", "max", "min"] if ordered else ["add"])
        array = getattr(x.array.at[index], method)(y.array, mode=self.rng.choice([None, "clip"]))
        return Value(array, x.bound + 4 * count, x.exact)

    def op_random(self, x):
        key = sunsu.random.fold_in(sunsu.random.key(3), self.fitted((), "uint32").array)
        key = sunsu.random.split(key, 3)[self.rng.randrange(3)]
        return Value(sunsu.random.bits(key, x.shape, "uint32"))

    def op_solve(self, x):
        if x.kind != "f" or len(x.shape) < 2 or not 0 < x.shape[-2] <= 12 or x.array.size > 600:
            return None
        size = x.shape[-2]
        matrix = small(self.fitted((size, size), "float32")).array + 8.0 * size * jnp.eye(size)
        solution = jnp.linalg.solve(matrix.astype("float32"), small(x, "float32").array)
        return Value(solution, 1, False)

    def _function(self, likes):
        """A random function from arrays like these, which may close over the pool, to new ones."""
        seed, steps, outer = self.rng.random(), self.rng.randint(1, 4), self.pool[-3:]

        def function(*arrays):
            inner = Builder(
                seed, [*outer, *map(Value, arrays)], self.depth + 1, self.differentiable
            )
            inner.build(steps)
            results = [inner.fitted(x.shape, x.array.dtype) for x in likes]
            return [(x if x.exact and x.bound <= 4 else small(x)).array for x in results]

        return function

    def _operands(self, x):
        if self.depth >= 2 or max(each.array.size for each in [x, *self.pool]) > 50_000:
            return []
        return [small(x), *(small(self.pick()) for _ in range(self.rng.randint(0, 2)))]

    def _keep(self, arrays):
        self.pool.extend(map(Value, arrays))

    def op_scan(self, x):
        if carry := self._operands(x):
            length = self.rng.choice([1, 2, 3, 5] if self.depth or x.array.size > 64 else [4, 17])
            xs = small(self.fitted((length, *x.shape[1:]), x.array.dtype)).array
            function = self._function([*carry, carry[-1]])

            def step(state, item):
                *state, output = function(item, *state)
                return state, output

            reverse = self.rng.random() < 0.3
            state, outputs = lax.scan(step, [each.array for each in carry], xs, reverse=reverse)
            self._keep([outputs, *state])

    def op_while(self, x):
        if (carry := self._operands(x)) and not self.differentiable:
            function, limit = self._function(carry), small(self.fitted((), "int32")).array
            start = (jnp.int32(0), [each.array for each in carry])
            result = lax.while_loop(
                lambda s: s[0] < limit, lambda s: (s[0] + 1, function(s[0], *s[1])), start
            )
            self._keep(result[1])

    def op_switch(self, x):
        if operands := self._operands(x):
            branches = [
                self._function(operands),
                lambda *same: list(same),
                self._function(operands),
            ]
            which = small(self.fitted((), "int32")).array
            self._keep(lax.switch(which, branches, *(each.array for each in operands)))

    def op_vmap(self, x):
        modest = max(each.array.size for each in self.pool) <= 2000
        if x.shape and x.array.size and self._operands(x) and x.shape[0] <= 33 and modest:
            function = self._function([Value(x.array[0])])
            self._keep(sunsu.vmap(function, out_axes=-1)(small(x).array))

    def op_gradient(self, x):
        if self.depth or not self._operands(x):
            return
        seed, outer = self.rng.random(), self.pool[-2:]

        def loss(array):
            inner = Builder(seed, [*outer, Value(array)], 1, differentiable=True)
            result = inner.build(4)
            weights = jnp.arange(result.array.size).reshape(result.shape) % 3
            return (result.array.real.astype("float32") * weights).sum()

        loss = sunsu.checkpoint(loss) if self.rng.random() < 0.3 else loss
        self.gradients.append(sunsu.grad(loss)(small(x, "float32").array))


def run(seed, inputs):
    """The arrays that program `seed` computes, and the error allowed in each (None: unknown)."""
    builder = Builder(seed, map(Value, inputs))
    builder.build(builder.rng.randint(2, 10))
    results = [builder.pool[-1], builder.pick(), builder.pick()]
    tolerances = [0 if each.exact else 2e-5 * each.bound for each in results]
    tolerances += [None] * len(builder.gradients)
    return [each.array for each in results] + builder.gradients, tolerances
