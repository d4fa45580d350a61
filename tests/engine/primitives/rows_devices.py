"""The rows for collectives, and for the primitives that spread work over devices.

The leading axis of a collective's operand lists the members. Each collective runs over the axis of
a `vmap` in a row of its own. On devices they share a row, since every call there is compiled.
"""

import functools

import numpy as np
from engine.primitives.rows import ANY, FLOATS, LAPACK, NUMBERS, REALS, SHAPES, Row, each, together

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Tracer
from sunsu.engine.transforms.closing import stage_closed
from sunsu.sharding import Mesh, NamedSharding
from sunsu.sharding import PartitionSpec as P

DEVICES = 4
EVERYONE = [[0, 1, 2, 3]]
GROUPS = [[3, 0], [1, 2]]  # Neither adjacent nor sorted, so a place differs from a position.
ROUTES = [(0, 2), (2, 3), (3, 0)]  # Member 1 receives nothing.
BLOCKS = [(0,), (1,), (19,)]
REAL = FLOATS[:2]


def members(*leading, shapes=SHAPES):
    return each(*((DEVICES, *leading, *shape) for shape in shapes))


def line():
    return Mesh(np.array(sunsu.devices()), ("i",))


def square():
    return Mesh(np.array(sunsu.devices()).reshape(2, 2), ("i", "j"))


def by_group(share, groups):
    """The reference in which a member gets `share(its group's operands, its place in it)`."""

    def reference(x):
        found = {
            member: share(x[group], place) for group in groups for place, member in enumerate(group)
        }
        return np.stack([found[member] for member in range(DEVICES)])

    return reference


def total(xs, place):
    return xs.sum(0, dtype=xs.dtype)


def grouped_rows(name, collective, share, dtypes, deals=False, **options):
    """A row for the whole axis, and one for groups. If it `deals`, there is a slice for each."""
    return [
        Row(
            f"{name} {label}",
            sunsu.vmap(
                functools.partial(collective, axis_name="i", axis_index_groups=given), axis_name="i"
            ),
            by_group(share, groups),
            members(*[len(groups[0])] * deals),
            dtypes,
            **options,
        )
        for label, given, groups in [("whole", None, EVERYONE), ("groups", GROUPS, GROUPS)]
    ]


def routed(x):
    received = np.zeros_like(x)
    for source, destination in ROUTES:
        received[destination] = x[source]
    return received


def numbered(x):
    return x * lax.axis_index("i").astype(x.dtype)


def numpy_numbered(x):
    return np.stack([block * index for index, block in enumerate(x)])


swap = functools.partial(lax.pswapaxes, axis=0)


def communicate(block):
    x = block[0]
    found = [
        lax.psum(x, "i"),
        lax.psum(x, "i", axis_index_groups=GROUPS),
        lax.all_gather(x, "i", axis_index_groups=GROUPS),
        lax.psum_scatter(x, "i"),
        swap(x, "i"),
        lax.ppermute(x, "i", ROUTES),
        numbered(x),
    ]
    return [result[None] for result in found]


def numpy_communicate(x):
    return [
        by_group(total, EVERYONE)(x),
        by_group(total, GROUPS)(x),
        by_group(lambda xs, place: xs, GROUPS)(x),
        x.sum(0, dtype=x.dtype),
        x.swapaxes(0, 1),
        routed(x),
        numpy_numbered(x),
    ]


def mapped(function, mesh, in_specs, out_specs):
    """A `shard_map` that asks for its mesh when it is called, as the devices exist only then."""

    def run(*args):
        return sunsu.shard_map(function, mesh=mesh(), in_specs=in_specs, out_specs=out_specs)(*args)

    return run


reversed_tiles = mapped(lambda tile: jnp.flip(tile * tile), square, P("i", "j"), P("j", "i"))


def launched(x):
    """Expand the map to `launch` here, as the compiler does not when its cache has the code.

    Transformations never meet `launch`. They get the map, and what they make of it is launched.
    """
    if isinstance(x, Tracer):
        return reversed_tiles(x)
    [equation] = stage_closed(lambda x: [reversed_tiles(x)], [x.type]).equations
    return sunsu.jit(lambda x: equation.primitive.expand(x, **equation.params)[0])(x)


def numpy_reversed_tiles(x):
    """The tiles of a two by two grid, each squared and reversed, in the transposed grid."""
    tiles = [[np.flip(tile**2) for tile in np.split(band, 2, 1)] for band in np.split(x, 2)]
    return np.block([list(band) for band in zip(*tiles)])


ROWS = [
    Row("axis_index", sunsu.vmap(numbered, axis_name="i"), numpy_numbered, members(), NUMBERS),
    *grouped_rows("all_reduce add", lax.psum, total, NUMBERS),
    *grouped_rows("all_reduce maximum", lax.pmax, lambda xs, _: xs.max(0), REALS, wrt=()),
    *grouped_rows("all_reduce minimum", lax.pmin, lambda xs, _: xs.min(0), REALS, wrt=()),
    *grouped_rows("all_gather", lax.all_gather, lambda xs, _: xs, ANY),
    *grouped_rows(
        "reduce_scatter", lax.psum_scatter, lambda xs, at: total(xs, at)[at], NUMBERS, deals=True
    ),
    *grouped_rows("all_to_all", swap, lambda xs, at: xs[:, at], ANY, deals=True),
    Row(
        "permute",
        sunsu.vmap(lambda x: lax.ppermute(x, "i", ROUTES), axis_name="i"),
        routed,
        members(),
        ANY,
    ),
    Row(
        "per_device",
        mapped(communicate, line, P("i"), P("i")),
        numpy_communicate,
        members(DEVICES, shapes=BLOCKS),
        REAL,
    ),
    Row(
        "launch",
        launched,
        numpy_reversed_tiles,
        each((0, 2), (2, 2), (6, 38)),
        REAL,
    ),
    Row(
        "vary",
        mapped(lambda x: lax.pcast(x, "i", to="varying")[None], line, P(), P("i")),
        lambda x: np.stack([x] * DEVICES),
        each(*BLOCKS),
        REAL,
    ),
    Row(
        "constrain",
        lambda x, y: lax.with_sharding_constraint(x, NamedSharding(line(), P("i"))) * y,
        np.multiply,
        together(*([(DEVICES, *shape), shape] for shape in BLOCKS)),
        LAPACK,
    ),
]
