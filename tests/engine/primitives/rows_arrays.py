"""The rows for primitives that move, gather and combine elements. References are plain loops."""

from functools import partial

import numpy as np
from engine.primitives.rows import (
    ANY,
    BITS,
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    KEYS,
    NUMBERS,
    REALS,
    SHAPES,
    Operand,
    Row,
    each,
    together,
)

from sunsu.engine.base import dtypes
from sunsu.engine.primitives import shape, windows
from sunsu.engine.primitives.convolution import convolve
from sunsu.engine.primitives.cumulative import cumulative
from sunsu.engine.primitives.elementwise import add
from sunsu.engine.primitives.fft import fft
from sunsu.engine.primitives.indexing import gather, scatter
from sunsu.engine.primitives.products import dot
from sunsu.engine.primitives.reductions import arg_reduce, reduce
from sunsu.engine.primitives.sorting import sort, top_k
from sunsu.engine.symbolic.dimensions import dimension_value

MOVED = ANY + KEYS
MATRICES = [(0, 3), (3, 0), (1, 1), (5, 19), (67, 3)]
FILLED = [(0, 3), (1, 1), (5, 19), (3, 67)]  # The last axis is never empty.
UFUNCS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}
UFUNCS |= {"bit_and": np.bitwise_and, "bit_or": np.bitwise_or, "bit_xor": np.bitwise_xor}
ACCEPTED = dict.fromkeys(UFUNCS, BITS) | {"add": NUMBERS, "multiply": FLOATS + INTEGERS}
ACCEPTED |= {"maximum": REALS, "minimum": REALS}
RANGES = dict.fromkeys(UFUNCS, {}) | {"multiply": {"low": 0.5, "high": 1.5}}


def padded(x, value):
    """The reference for the configuration ((1, 2, 0), (-1, 1, 2))."""
    spread = np.full((x.shape[0] + 3, max(3 * x.shape[1] - 2, 0) + 1), value)
    spread[1:-2, :-1:3] = x
    return spread[:, 1:]


LAYOUT = [
    Row(
        "broadcast",
        lambda x: shape.broadcast(x, shape=(2, x.shape[0], 7)),
        lambda x: np.broadcast_to(x, (2, x.shape[0], 7)),
        each((0, 1), (1, 1), (19, 1), (3, 7)),
        MOVED,
    ),
    Row(
        "reshape",
        lambda x: shape.reshape(x, shape=(1, *x.shape[::-1])),
        lambda x: x.reshape(1, *x.shape[::-1]),
        each(*SHAPES),
        MOVED,
    ),
    Row(
        "transpose",
        partial(shape.transpose, permutation=(2, 0, 1)),
        lambda x: x.transpose(2, 0, 1),
        each((2, 0, 3), (1, 1, 1), (3, 5, 19), (1, 67, 35)),
        MOVED,
    ),
    Row("reverse", partial(shape.reverse, axes=(1,)), np.fliplr, each(*MATRICES), MOVED),
    Row("copy", shape.copy, np.copy, each(*MATRICES), MOVED),
    Row(
        "slice",
        lambda x: shape.slice_(x, starts=(0, 1), limits=x.shape, strides=(2, 3)),
        lambda x: x[::2, 1::3],
        each(*FILLED),
        MOVED,
    ),
    Row(
        "pad",
        partial(shape.pad, config=((1, 2, 0), (-1, 1, 2))),
        padded,
        together(*([size, ()] for size in MATRICES)),
        MOVED,
    ),
    Row(
        "concatenate",
        partial(shape.concatenate, axis=1),
        lambda *xs: np.concatenate(xs, 1),
        together([(0, 2), (0, 1)], [(1, 1)], [(5, 19), (5, 0), (5, 3)], [(2, 1), (2, 67)]),
        MOVED,
    ),
    Row(
        "iota",
        lambda x: add(x, shape.iota(dtype=x.dtype, size=x.size)),
        lambda x: x + np.arange(x.size).astype(x.dtype),
        each((0,), (1,), (67,)),
        INTEGERS + INEXACT,
    ),
    Row(
        "dimension_value",
        lambda x: add(x, dimension_value(size=x.size, dtype=x.dtype, weak=False)),
        lambda x: x + x.dtype.type(x.size),
        each((0,), (1,), (67,)),
        ("int32", "float32"),
    ),
]


def reduction(operation, axes):
    shapes = FILLED if operation in ("maximum", "minimum") else MATRICES
    return Row(
        f"reduce {operation} {axes}",
        partial(reduce, axes=axes, operation=operation),
        lambda x: UFUNCS[operation].reduce(x, axes, x.dtype),
        each(*shapes[0 in axes and shapes is FILLED :], **RANGES[operation]),
        ACCEPTED[operation],
        slack=8,
    )


def running(operation, axis, reverse):
    flip = partial(np.flip, axis=axis if reverse else ())
    return Row(
        f"cumulative {operation} {axis} {reverse}",
        partial(cumulative, axis=axis, operation=operation, reverse=reverse),
        lambda x: flip(UFUNCS[operation].accumulate(flip(x), axis, x.dtype)),
        each(*MATRICES, **RANGES[operation]),
        ACCEPTED[operation],
        slack=16,
    )


def sorted_by_two_keys(first, second, values):
    order = np.lexsort((second, first), 0)
    return [np.take_along_axis(x, order, 0) for x in (first, second, values)]


def largest_three(x):
    order = np.argsort(-x.astype(object), -1, stable=True)[..., :3]
    return [np.take_along_axis(x, order, -1), order]


FOLDS = [
    *(reduction(operation, (1,)) for operation in UFUNCS),
    *(reduction(operation, axes) for operation in ("add", "maximum") for axes in [(0,), (0, 1)]),
    *(running(operation, 1, False) for operation in ("add", "maximum")),
    *(running(operation, 0, True) for operation in ("add", "multiply", "minimum")),
    *(
        Row(
            f"arg_reduce {operation}",
            partial(arg_reduce, axis=1, operation=operation, dtype=dtypes.I32),
            partial(reference, axis=1),
            each(*FILLED),
            (*REALS, "bool"),
        )
        for operation, reference in (("maximum", np.argmax), ("minimum", np.argmin))
    ),
    Row("sort", partial(sort, axis=1, key_count=1), np.sort, each(*MATRICES, (2, 301)), REALS),
    Row(
        "sort by two keys",
        partial(sort, axis=0, key_count=2),
        sorted_by_two_keys,
        [[Operand(size, dtype="int8")] * 2 + [Operand(size)] for size in MATRICES],
        REALS,
    ),
    Row("top_k", partial(top_k, k=3), largest_three, each((0, 3), (3,), (5, 19), (301,)), REALS),
]


def window_at(start, size, operand, mode):
    """The rows of a window, or None if it is left out."""
    clipped = min(max(int(start), 0), len(operand) - size)
    return slice(clipped, clipped + size) if mode == "clip" or clipped == start else None


def gathered(operand, starts, mode):
    result = np.zeros((*starts.shape, 2, operand.shape[1]), operand.dtype)
    for position in np.ndindex(starts.shape):
        if rows := window_at(starts[position], 2, operand, mode):
            result[position] = operand[rows]
    return result


def scattered(operand, updates, starts, combine, mode):
    result = operand.copy()
    for position in np.ndindex(starts.shape):
        if rows := window_at(starts[position], 2, operand, mode):
            new = updates[position]
            result[rows] = new if combine == "set" else UFUNCS[combine](result[rows], new)
    return result


def gathering(mode):
    return Row(
        f"gather {mode}",
        lambda x, i: gather(x, i, axes=(0,), sizes=(2, x.shape[1]), mode=mode),
        partial(gathered, mode=mode),
        [[Operand((7, n)), Operand(size, -2, 8, "int32")] for size in SHAPES for n in (1, 19)],
        MOVED if mode == "clip" else ANY,
    )


def scattering(combine, mode):
    return Row(
        f"scatter {combine} {mode}",
        partial(scatter, axes=(0,), combine=combine, mode=mode, unique=False),
        partial(scattered, combine=combine, mode=mode),
        [
            [
                Operand((7, width)),
                Operand((*size, 2, width), **RANGES.get(combine, {})),
                Operand(size, -2, 8, "int32"),
            ]
            for size, width in [((), 19), ((0,), 3), ((1,), 1), ((19,), 1), ((2, 3), 19)]
        ],
        ACCEPTED.get(combine, MOVED),
        wrt=[0] if combine == "multiply" else None,  # Its factors would need unique indices.
        slack=8,
    )


INDEXING = [
    gathering("clip"),
    gathering("drop"),
    Row(
        "gather elements",
        partial(gather, axes=(1, 0), sizes=(1, 1), mode="promise"),
        lambda x, columns, rows: x[rows, columns][..., None, None],
        [[Operand((5, 7)), Operand((19,), 0, 6, "uint8"), Operand((3, 1), 0, 4, "int32")]],
        MOVED,
    ),
    *(scattering(each, "drop") for each in ("set", "add", "multiply", "minimum", "maximum")),
    *(scattering(each, "clip") for each in ("set", "add")),
]

STEPS = {"strides": (1, 2), "dilations": (2, 1)}


def window_indices(size):
    """Where the 2 x 3 windows with those `STEPS` lie in a matrix."""
    counts = max(size[0] - 2, 0), max((size[1] - 1) // 2, 0)
    row, column, down, across = np.indices((*counts, 2, 3))
    return row + 2 * down, 2 * column + across


def overlapped(x):
    result = np.zeros((x.shape[0] + 2, 2 * x.shape[1] + 1), x.dtype)
    np.add.at(result, window_indices(result.shape), x)
    return result


def convolved(x, kernel):
    """The reference for one spatial axis and the geometry in the row below."""
    spread = np.zeros((len(x), 2 * x.shape[1] + 2, x.shape[2]), x.dtype)
    spread[:, 1:-2:2] = x
    starts = np.arange(0, spread.shape[1] - 2 * (len(kernel) - 1), 3)
    patches = spread[:, starts[:, None] + 2 * np.arange(len(kernel))]
    halves = zip(np.split(patches, 2, -1), np.split(kernel, 2, -1))
    return np.concatenate([np.einsum("npki,kio->npo", *half) for half in halves], -1)


def convolving(rank, strides, padding, dilations, groups):
    geometry = {"strides": (strides,) * rank, "padding": (padding,) * rank, "groups": groups}
    geometry |= dict.fromkeys(("input_dilations", "kernel_dilations"), (dilations,) * rank)
    return lambda x, kernel: convolve(x, kernel, dtype=x.dtype, **geometry)


def convolved_image(x, kernel):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("nhwiyx,yxio->nhwo", patches, kernel)


IMAGES = each((2, 9), (3, 3), (7, 39))
PRODUCTS = [
    Row(
        "windows",
        partial(windows.windows, sizes=(2, 3), **STEPS),
        lambda x: x[window_indices(x.shape)],
        IMAGES,
        ANY,
    ),
    Row(
        "overlap_add",
        lambda x: windows.overlap_add(x, shape=(x.shape[0] + 2, 2 * x.shape[1] + 1), **STEPS),
        overlapped,
        each((0, 4, 2, 3), (1, 1, 2, 3), (5, 19, 2, 3)),
        NUMBERS,
        slack=4,
    ),
    *(
        Row(
            f"reduce_windows {name}",
            partial(windows.reduce_windows, operation=name, sizes=(2, 3), **STEPS),
            lambda x, name=name: UFUNCS[name].reduce(x[window_indices(x.shape)], (2, 3), x.dtype),
            IMAGES,
            ACCEPTED[name],
            slack=4,
        )
        for name in ("add", "maximum", "minimum")
    ),
    Row(
        "dot",
        lambda a, b: dot(a, b, contracting=((1,), (0,)), batch=((), ()), dtype=a.dtype),
        np.dot,
        together(
            [(0, 3), (3, 2)],
            [(2, 0), (0, 3)],
            [(1, 1), (1, 1)],
            [(5, 19), (19,)],
            [(13, 35), (35, 67)],
        ),
        NUMBERS,
        slack=16,
    ),
    Row(
        "dot batched",
        lambda a, b: dot(a, b, contracting=((0, 3), (3, 1)), batch=((1,), (2,)), dtype=a.dtype),
        partial(np.einsum, "pbiq,jqbp->bij"),
        together([(2, 3, 7, 5), (19, 5, 3, 2)], [(1, 0, 1, 1), (1, 1, 0, 1)]),
        NUMBERS,
        slack=16,
    ),
    Row(
        "convolve",
        convolving(2, 1, (1, 1), 1, 1),
        convolved_image,
        together([(1, 1, 1, 1), (3, 3, 1, 1)], [(2, 5, 7, 3), (3, 3, 3, 19)]),
        NUMBERS,
        slack=16,
    ),
    Row(
        "convolve strided, dilated and grouped",
        convolving(1, 3, (1, 2), 2, 2),
        convolved,
        together([(0, 5, 2), (2, 1, 2)], [(1, 1, 2), (1, 1, 2)], [(3, 19, 6), (3, 3, 10)]),
        NUMBERS,
        slack=16,
    ),
]


def transform(kind, accepted, length=lambda size: size):
    return Row(
        f"fft {kind}",
        lambda x: fft(x, kind=kind, lengths=(length(x.shape[-1]),)),
        lambda x: getattr(np.fft, kind)(x, length(x.shape[-1])),
        each(*FILLED, (2, 8)),
        accepted,
        slack=16,
    )


FOURIER = [
    transform("fft", COMPLEX),
    transform("ifft", COMPLEX),
    transform("rfft", FLOATS[:2]),
    transform("irfft", COMPLEX, lambda size: 2 * size - 1),
]

ROWS = LAYOUT + FOLDS + INDEXING + PRODUCTS + FOURIER
