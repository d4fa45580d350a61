"""The axes along which one equation treats each position by itself.

A `Tie` names such an axis in each operand and result. Cutting all of them alike cuts the equation.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.ir.expr import source_dtype
from sunsu.engine.core import Atom, Equation, Literal, Program, Shape
from sunsu.engine.primitives.products import free_axes

# Where a value has its members: on an axis, nowhere (None) if they all share it, or SUMMED.
Place: TypeAlias = int | None
SUMMED = -1  # Each member holds a term of the value, as for the gradient of a shared parameter.


class Tie(NamedTuple):
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    # An operand whose contents follow from positions alone, and which is therefore made anew.
    numbering: int | None = None


class Zeros(NamedTuple):
    """Every element is zero."""


class Counting(NamedTuple):
    """Each element is its own position along `axis`."""

    axis: int


Fact: TypeAlias = Zeros | Counting
Facts: TypeAlias = Mapping[Atom, Fact]


def fact_of(atom: Atom, facts: Facts) -> Fact | None:
    if isinstance(atom, Literal):
        return None if atom.value.buffer.any() else Zeros()
    return facts.get(atom)


def note_facts(program: Program, facts: dict[Atom, Fact]) -> None:
    """Add to what is known of a program's inputs that which follows for its other variables."""
    for equation in program.equations:
        name = equation.primitive.name
        if name == "iota" and equation.params["dtype"].name in ("int32", "uint32", "int64"):
            facts[equation.outputs[0]] = Counting(0)
        elif name == "less" and isinstance(facts.get(equation.inputs[0]), Counting):
            if isinstance(fact_of(equation.inputs[1], facts), Zeros):
                facts[equation.outputs[0]] = Zeros()
        elif name == "select" and isinstance(facts.get(equation.inputs[0]), Zeros):
            kept, result = equation.inputs[2], equation.outputs[0]  # As in wrapping an index.
            if kept in facts and kept.type.shape == result.shape:
                facts[result] = facts[kept]
        elif name in ("broadcast", "reshape"):
            (source,), (result,) = equation.inputs, equation.outputs
            if isinstance(fact := fact_of(source, facts), Zeros):
                facts[result] = fact
            elif fact is not None and name == "broadcast" and source.type.shape[fact.axis] > 1:
                facts[result] = Counting(fact.axis + result.type.ndim - source.type.ndim)
            elif fact and source.type.shape[fact.axis] == source.type.size in result.shape:
                facts[result] = Counting(result.shape.index(source.type.size))


def _aligned(shape: Shape, whole: Shape, axis: int) -> Place:
    """The axis of `shape` that becomes this one of `whole` in broadcasting, unless it repeats."""
    own = axis - len(whole) + len(shape)
    return own if own >= 0 and shape[own] == whole[axis] else None


def _elementwise(equation: Equation, facts: Facts) -> Iterator[Tie]:
    whole = equation.outputs[0].shape
    for axis in range(len(whole)):
        yield Tie(tuple(_aligned(x.type.shape, whole, axis) for x in equation.inputs), (axis,))


def _everywhere(equation: Equation, axis: int) -> Tie:
    return Tie((axis,) * len(equation.inputs), (axis,) * len(equation.outputs))


def _except(busy: Callable[[Equation, int], object]) -> "Rule":
    """The rule of a primitive that keeps its axes in place, and works along the `busy` ones."""

    def rule(equation: Equation, facts: Facts) -> Iterator[Tie]:
        axes = range(equation.outputs[0].type.ndim)
        return (_everywhere(equation, axis) for axis in axes if not busy(equation, axis))

    return rule


def _stacked(core_rank: int) -> "Rule":
    """The rule of a primitive on stacks, whose first operand's last axes are one item."""
    return _except(lambda equation, axis: axis >= equation.inputs[0].type.ndim - core_rank)


def _reshape(equation: Equation, facts: Facts) -> Iterator[Tie]:
    old, new = equation.inputs[0].type.shape, equation.outputs[0].shape
    is_iota = len(old) == 1 and isinstance(facts.get(equation.inputs[0]), Counting)
    before = {(math.prod(old[:axis]), extent): axis for axis, extent in enumerate(old)}
    for axis, extent in enumerate(new):
        if is_iota:
            yield Tie((None,), (axis,), numbering=0)
        elif (source := before.get((math.prod(new[:axis]), extent))) is not None:
            yield Tie((source,), (axis,))


def _transpose(equation: Equation, facts: Facts) -> Iterator[Tie]:
    return (Tie((old,), (new,)) for new, old in enumerate(equation.params["permutation"]))


def _pad(equation: Equation, facts: Facts) -> Iterator[Tie]:
    amounts = enumerate(equation.params["config"])
    return (Tie((axis, None), (axis,)) for axis, each in amounts if not any(each))


def _reduce(equation: Equation, facts: Facts) -> Iterator[Tie]:
    axes = equation.params["axes"]
    for axis in range(equation.inputs[0].type.ndim):
        if axis not in axes:
            yield Tie((axis,), (axis - sum(each < axis for each in axes),))
        elif equation.params["operation"] == "add" and _sums_well(equation):
            yield Tie((axis,), (SUMMED,))


def _sums_well(equation: Equation) -> bool:
    """Terms in half precision would be rounded one by one, where the whole sum is rounded once."""
    return equation.outputs[0].dtype.itemsize >= 4


def _dot(equation: Equation, facts: Facts) -> Iterator[Tie]:
    batch, summed = equation.params["batch"], equation.params["contracting"]
    left, right = map(free_axes, (x.type.ndim for x in equation.inputs), summed, batch)
    kept = [*zip(*batch), *((axis, None) for axis in left), *((None, axis) for axis in right)]
    yield from (Tie(pair, (axis,)) for axis, pair in enumerate(kept))
    yield from (Tie(pair, (SUMMED,)) for pair in zip(*summed) if _sums_well(equation))


def _indexing(equation: Equation, facts: Facts) -> Iterator[Tie]:
    """`vmap` indexes each member's own part of an operand by an iota, which is recognised here."""
    is_gather, axes = equation.primitive.name == "gather", equation.params["axes"]
    operand, first = equation.inputs[0].type.shape, len(equation.inputs) - len(axes)
    windows = (equation.outputs[0] if is_gather else equation.inputs[1]).type.shape
    rank, indices = len(windows) - len(operand), equation.inputs[first:]

    def tie(own: Place, window: int, places: list[Place], numbering: int | None = None) -> Tie:
        if is_gather:
            return Tie((own, *places), (window,), numbering)
        return Tie((own, window, *places), (own,), numbering)

    for axis, extent in enumerate(operand):
        if axis not in axes and windows[rank + axis] == extent:
            yield tie(axis, rank + axis, [None] * len(axes))
    for axis, extent in enumerate(windows[:rank]):
        places = [_aligned(index.type.shape, windows[:rank], axis) for index in indices]
        for number, (index, place, own) in enumerate(zip(indices, places, axes)):
            counts = place is not None and facts.get(index) == Counting(place)
            if counts and operand[own] == extent and windows[rank + own] == 1:
                yield tie(
                    own, axis, [*places[:number], None, *places[number + 1 :]], first + number
                )
                break
        else:
            if is_gather:
                yield tie(None, axis, places)
            elif equation.params["combine"] == "add" and _sums_well(equation):
                yield tie(SUMMED, axis, places)


def _is_cut(equation: Equation, axis: int) -> bool:
    return equation.inputs[0].type.shape[axis] != equation.outputs[0].shape[axis]


def _is_windowed(equation: Equation, axis: int) -> bool:
    sides = sorted((equation.inputs[0].type.shape, equation.outputs[0].shape), key=len)
    rank = len(sides[0])
    return axis >= rank or sides[0][axis] != sides[1][axis] or sides[1][rank + axis] != 1


Rule: TypeAlias = Callable[[Equation, Facts], Iterator[Tie]]

_RULES: dict[str, Rule] = {
    **dict.fromkeys(["broadcast", "stop_gradient", "iota"], _elementwise),
    "reshape": _reshape,
    "transpose": _transpose,
    "pad": _pad,
    "reduce": _reduce,
    "dot": _dot,
    **dict.fromkeys(["gather", "scatter"], _indexing),
    "slice": _except(_is_cut),
    "reverse": _except(lambda equation, axis: axis in equation.params["axes"]),
    **dict.fromkeys(["windows", "overlap_add"], _except(_is_windowed)),
    **dict.fromkeys(
        ["concatenate", "cumulative", "sort"],
        _except(lambda equation, axis: axis == equation.params["axis"]),
    ),
    "fft": _except(lambda e, axis: axis >= e.outputs[0].type.ndim - len(e.params["lengths"])),
    **dict.fromkeys(["top_k", "pivots_to_permutation"], _stacked(1)),
    **dict.fromkeys(["cholesky", "triangular_solve", "lu", "tridiagonal_solve"], _stacked(2)),
    **dict.fromkeys(["reflectors", "householder_product", "hessenberg"], _stacked(2)),
    **dict.fromkeys(["tridiagonal", "eigh", "svd", "eig", "schur", "lower_product"], _stacked(2)),
}


def is_elementwise(equation: Equation) -> bool:
    name, types = equation.primitive.name, [atom.type for atom in equation.inputs]
    return bool(types) and maths.supports(name, source_dtype(name, types))


def ties_of(equation: Equation, facts: Facts) -> Iterator[Tie]:
    """Every tie of an equation that holds no program. An unknown primitive has none."""
    rule = _RULES.get(equation.primitive.name)
    if rule is None and is_elementwise(equation):
        rule = _elementwise
    return iter(()) if rule is None else rule(equation, facts)


_LINEAR = {"add", "subtract", "negate", "stop_gradient"}
_LINEAR |= {"broadcast", "reshape", "transpose", "reverse", "slice", "pad", "concatenate"}


def summing_tie(equation: Equation, total: Atom) -> Tie | None:
    """For an equation that can be applied to each member's terms in place of their `total`."""
    name, inputs = equation.primitive.name, equation.inputs
    is_scaled = name == "divide" and total is inputs[0] and total.type.kind in "fc"
    if is_scaled or name in ("multiply", "dot") and total in inputs:
        return Tie((SUMMED, None) if total is inputs[0] else (None, SUMMED), (SUMMED,))
    if name in _LINEAR or name == "reduce" and equation.params["operation"] == "add":
        return _everywhere(equation, SUMMED)
    return None
