"""Lowering of the primitives that move elements. Most only substitute one index for another."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Axis, Buffer, Expr
from sunsu.engine.compiler.lowering.arithmetic import repeated
from sunsu.engine.compiler.lowering.lanes import cell_size, lanes_last
from sunsu.engine.compiler.lowering.state import (
    CHEAP,
    SCALARS,
    Lazy,
    Lowering,
    axes_of,
    flat_index,
    is_free,
    lowers,
    ordered_index,
    positions,
    result_type,
    stored,
)
from sunsu.engine.core import Equation, Shape
from sunsu.engine.primitives.shape import kept_by_padding

_FEW_VIEWS = 3  # The parts of a pad.
_LARGEST_VIEW = 32  # Nodes.


def sliced(x: Lazy, ranges: Sequence[range]) -> Lazy:
    shape = tuple(map(len, ranges))
    return Lazy(shape, x.at(_along(positions(shape), ranges)))


def _along(axes: Sequence[Expr], ranges: Sequence[range]) -> list[Expr]:
    return [ex.index([(axis, each.step)], each.start) for axis, each in zip(axes, ranges)]


def _matching_runs(old: list[Axis], new: list[Axis]) -> Iterator[tuple[list[Axis], list[Axis]]]:
    """Cut two lists of axes into the shortest runs that hold equally many elements."""
    while old:
        runs, sizes = ([old.pop()], [new.pop()]), [0, 1]
        while sizes[0] != sizes[1]:
            sizes = list(map(ex.extent_of, runs))
            if sizes[0] != sizes[1]:
                shorter = sizes[1] < sizes[0]
                runs[shorter].insert(0, (old, new)[shorter].pop())
        yield runs


@ex.remembered
def _reshaping(old: Shape, new: Shape) -> tuple[dict[Axis, Expr], list[tuple[Axis, Axis]]]:
    """What each old axis becomes, provided that these pairs of them can be joined."""
    replacements: dict[Axis, Expr] = {}
    joined: list[tuple[Axis, Axis]] = []
    for sources, targets in _matching_runs(axes_of(old), axes_of(new)):
        joined += itertools.pairwise(sources)
        replacements |= dict.fromkeys(sources, ex.index(()))
        replacements[sources[-1]] = flat_index([axis.extent for axis in targets], targets)
    return replacements, joined


def reshaped(lowering: Lowering, x: Lazy, shape: Shape) -> Lazy:
    """Splitting an axis is free. So is joining axes that `x` only ever steps through together."""
    replacements, joined = _reshaping(x.shape, shape)
    nodes = ex.walk([x.expr]) if joined else []
    if not all(ex.can_fuse(nodes, *pair) for pair in joined):
        return _reshaped_in_memory(lowering, x, shape)
    return Lazy(shape, ex.substitute(x.expr, replacements))


def _reshaped_in_memory(lowering: Lowering, x: Lazy, shape: Shape) -> Lazy:
    if lowering.turning and cell_size(x.shape) == cell_size(shape):
        old, new = (lanes_last(each, run=math.inf) for each in (x.shape, shape))
        return stored(lowering.dense(x, old), shape, new)
    return stored(lowering.dense(x), shape)


def placed(x: Lazy, starts: Sequence[int], shape: Shape, background: Expr | None = None) -> Lazy:
    """An array that holds `x` from `starts` on, and elsewhere `background` or else anything."""
    coordinates = [ex.index([(axis, 1)], -start) for axis, start in zip(positions(shape), starts)]
    inside = ex.all_of(map(ex.within, coordinates, x.shape))
    element = x.at(coordinates, inside)
    masked = isinstance(element, ex.Load) and element.mask is inside
    if background is None or (masked and background is ex.const(0, x.dtype)):
        return Lazy(shape, element)
    return Lazy(shape, ex.op("select", x.dtype, inside, element, background))


def _plane(x: Lazy, axis: int, position: int, shape: Shape) -> Expr:
    """One cross-section of `x`, over the axes of `shape`, which differs from x's only at `axis`."""
    coordinates = positions(shape)
    coordinates[axis] = ex.index((), position)
    return x.at(coordinates)


def _order_of_result(lowering: Lowering, equation: Equation) -> Sequence[int]:
    """As planned, unless the array only leaves the whole program, which it does in rows."""
    (result,), scope = equation.outputs, lowering.scope
    leaves = not lowering.is_nested and result in scope.results and not scope.users[result]
    return range(result.type.ndim) if leaves else lowering.order(result)


@lowers("broadcast")
def _broadcast(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    return repeated(lowering, x, equation.params["shape"])


@lowers("reshape")
def _reshape(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    return reshaped(lowering, x, result_type(equation).shape)


@lowers("transpose")
def _transpose(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    return x.permuted(equation.params["permutation"])


@lowers("slice")
def _slice(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    bounds = (equation.params[name] for name in ("starts", "limits", "strides"))
    return sliced(x, list(map(range, *bounds)))


@lowers("reverse")
def _reverse(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    axes = equation.params["axes"]
    return sliced(x, [range(n)[:: -1 if i in axes else 1] for i, n in enumerate(x.shape)])


@lowers("windows")
def _windows(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    shape, rank = result_type(equation).shape, len(x.shape)
    if math.prod(shape) > x.size:
        x = lowering.settle(x)
    axes, params = positions(shape), equation.params
    steps = zip(axes[:rank], params["strides"], axes[rank:], params["dilations"])
    return Lazy(shape, x.at([ex.index([(p, stride), (w, gap)]) for p, stride, w, gap in steps]))


@lowers("iota")
def _iota(lowering: Lowering, equation: Equation) -> Lazy:
    result = result_type(equation)
    counter = dtypes.I32 if result.size <= 2**31 else dtypes.I64
    position = ex.index([(flat_index(result.shape), 1)], dtype=counter)
    return Lazy(result.shape, ex.converted(position, result.dtype))


@lowers("table")
def _table(lowering: Lowering, equation: Equation) -> Lazy:
    result = result_type(equation)
    buffer = Buffer(result.dtype, result.size, "constant")
    buffer.data = equation.params["data"]
    return stored(buffer, result.shape)


@lowers("pad")
def _pad(lowering: Lowering, equation: Equation, x: Lazy, value: Lazy) -> Lazy:
    result, config = result_type(equation), equation.params["config"]
    background = Lazy(result.shape, lowering.settle(value).expr)
    kept = [kept_by_padding(size, *amounts) for size, amounts in zip(x.shape, config)]
    if not all(sources for sources, _ in kept):
        return background
    x, places = sliced(x, [sources for sources, _ in kept]), [places for _, places in kept]
    grown = [axis for axis, size in enumerate(result.shape) if size != x.shape[axis]]
    if all(result.shape[axis] <= SCALARS for axis in grown):
        for axis in grown:
            shape = (*x.shape[:axis], result.shape[axis], *x.shape[axis + 1 :])
            planes = {at: _plane(x, axis, i, shape) for i, at in enumerate(places[axis])}
            options = [planes.get(at, background.expr) for at in range(shape[axis])]
            x = Lazy(shape, ex.choice(ex.index([(positions(shape)[axis], 1)]), options))
        return x
    if result.size > SMALL and all(each.step == 1 or len(each) == 1 for each in places):
        if x.expr.cost > CHEAP and 2 * x.size < result.size:
            x = lowering.settle(x)
        return placed(x, [each.start for each in places], *background)
    order = _order_of_result(lowering, equation)
    buffer, coordinates = lowering.copy(background, order), _along(positions(x.shape), places)
    lowering.write(buffer, ordered_index(result.shape, order, coordinates), x, order)
    return stored(buffer, result.shape, order)


def _along_one(x: Lazy, axis: int, extent: int, place: Callable[[Expr], Expr]) -> Lazy:
    """`x` with another `extent` along one axis, whose element i is the old one at `place(i)`."""
    shape = (*x.shape[:axis], extent, *x.shape[axis + 1 :])
    coordinates = positions(shape)
    coordinates[axis] = place(coordinates[axis])
    return Lazy(shape, x.at(coordinates))


def _cyclic(x: Lazy, axis: int, start: int, extent: int) -> Lazy:
    """`extent` elements along an axis from `start` on, where the first follows the last."""
    period = x.shape[axis]
    return _along_one(x, axis, extent, lambda i: ex.wrapped(ex.index([(i, 1)], start), period))


def _stays_inside(x: Lazy) -> bool:
    loads = (node for node in ex.walk([x.expr]) if isinstance(node, ex.Load) and node.mask is None)
    return all(ex.within(each.index, each.buffer.size) is ex.all_of([]) for each in loads)


def _as_cycle(lowering: Lowering, parts: Sequence[Lazy], axis: int) -> Lazy | None:
    """Parts that go round one array, as those of a roll or a periodic pad do, as a wrapped index.

    The array is guessed from the longest part, and the guess is then checked against every part.
    """
    sizes = [part.shape[axis] for part in parts]
    *starts, total = itertools.accumulate(sizes, initial=0)
    longest = sizes.index(max(sizes))
    guesses = [(parts[longest], -starts[longest])] if len(parts) <= _FEW_VIEWS else []
    if len(parts) == 2:
        lead = 0 if longest else sizes[1]
        whole = _along_one(parts[longest], axis, total, lambda i: ex.index([(i, 1)], -lead))
        guesses.append((whole, sizes[1]))
    for source, shift in guesses if total > SCALARS and max(sizes) > 1 else ():
        pieces = (_cyclic(source, axis, shift + start, n) for start, n in zip(starts, sizes))
        if all(map(operator.eq, pieces, parts)) and _stays_inside(source):
            repeats = 4 * total > 5 * source.shape[axis]
            return _cyclic(lowering.share(source) if repeats else source, axis, shift, total)
    return None


def _is_view(expr: Expr) -> bool:
    """Whether `expr` only picks one of a few stored elements by its position."""
    if isinstance(expr, ex.Op) and expr.name == "select" and expr.size <= _LARGEST_VIEW:
        condition, *options = expr.operands
        by_position = isinstance(condition, ex.Op) and condition.name == "within"
        return by_position and all(map(_is_view, options))
    return is_free(ex.load(expr.buffer, expr.index) if isinstance(expr, ex.Load) else expr)


def _chosen_views(parts: Sequence[Lazy], axis: int, shape: Shape) -> Lazy:
    """A few views are cheap to choose between wherever they are needed."""
    starts, background = [0] * len(shape), None
    for part in parts:
        background = placed(part, starts, shape, background).expr
        starts[axis] += part.shape[axis]
    assert background is not None
    return Lazy(shape, background)


@lowers("concatenate")
def _concatenate(lowering: Lowering, equation: Equation, *parts: Lazy) -> Lazy:
    result, axis = result_type(equation), equation.params["axis"]
    shape = result.shape
    if shape[axis] <= SCALARS and (result.size <= SMALL or axis == len(shape) - 1):
        options = [_plane(x, axis, i, shape) for x in parts for i in range(x.shape[axis])]
        return Lazy(shape, ex.choice(ex.index([(positions(shape)[axis], 1)]), options))
    filled = [part for part in parts if part.size]
    if len(filled) == 1:
        return filled[0]
    if result.size > SMALL and (cycle := _as_cycle(lowering, filled, axis)):
        return cycle
    if result.size > SMALL and len(filled) <= _FEW_VIEWS and all(_is_view(x.expr) for x in filled):
        return _chosen_views(filled, axis, shape)
    buffer, start = lowering.allocate(result), 0
    order = _order_of_result(lowering, equation)
    for part in filled:
        coordinates = positions(part.shape)
        coordinates[axis] = ex.index([(coordinates[axis], 1)], start)
        lowering.write(buffer, ordered_index(shape, order, coordinates), part, order)
        start += part.shape[axis]
    return stored(buffer, shape, order)
