"""Rewrites equations that are independent along an axis, for fewer members along it.

The axis stays where it is, so little changes but types. With one member it has size 1, and lowering
ignores it.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

from sunsu.engine.base.dtypes import I32
from sunsu.engine.compiler.blocks.independence import HOLDERS, Division
from sunsu.engine.compiler.blocks.sizing import Blocking, elements_touched
from sunsu.engine.compiler.blocks.ties import SUMMED, Place, Tie, is_elementwise
from sunsu.engine.compiler.lowering.state import row_major
from sunsu.engine.compiler.rewrite.simplify import simplify
from sunsu.engine.core import (
    Array,
    ArrayType,
    Atom,
    Equation,
    Literal,
    MultiPrimitive,
    Params,
    Primitive,
    Program,
    Shape,
    Var,
    constant,
    map_programs,
    stage,
)
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.shape import concatenate, slice_axis, transpose

# An array of `sum(stride * position) + leap * first`, where the block starts at member `first`.
numbering = Primitive("numbering", infer=lambda type, strides, leap: type)

# In the program of one member, an operation that is done for all the lanes at once. `program` takes
# the members on `axes`, and gives them on the last axis of each result.
across_lanes = MultiPrimitive(
    "across_lanes", infer=lambda *operands, program, axes, types: list(types), holds_programs=True
)

# These become plain kernels, which take the lanes as one more axis.
_PLAIN = {"broadcast", "reshape", "transpose", "reverse", "slice", "pad", "concatenate", "windows"}
_PLAIN |= {"overlap_add", "gather", "scatter", "dot", "reduce", "stop_gradient"}
_SHORT_RUN = 8  # A cumulative operation over so few elements is written out.
_LONG_SUM = 1 << 14  # Terms that must be summed in blocks, to stay accurate.


def with_extent(shape: Sequence[int], place: Place, size: int) -> Shape:
    return tuple(size if axis == place else extent for axis, extent in enumerate(shape))


def _resized_type(type: ArrayType, place: Place, size: int) -> ArrayType:
    return type.with_shape(with_extent(type.shape, place, size))


def _suits_lanes(equation: Equation, tie: Tie) -> bool:
    name = equation.primitive.name
    if name not in _PLAIN:
        return name == "iota" or is_elementwise(equation)
    is_sum = name in ("reduce", "dot") and SUMMED not in tie.outputs
    return not is_sum or elements_touched(equation) <= _LONG_SUM * equation.outputs[0].type.size


class Resizer:
    """Collects the equations of one program for `size` members."""

    def __init__(self, blocking: Blocking, size: int, places: Mapping[Atom, int]) -> None:
        self.blocking, self.size, self.places = blocking, size, places
        self.equations: list[Equation] = []
        self.variables: dict[Atom, Var] = {}

    def variable(self, old: Atom) -> Var:
        if old not in self.variables:
            self.variables[old] = Var(_resized_type(old.type, self.places.get(old), self.size))
        return self.variables[old]

    def atom(self, old: Atom) -> Atom:
        return old if isinstance(old, Literal) else self.variable(old)

    def program(self, inputs: Sequence[Atom], outputs: Sequence[Atom]) -> Program:
        variables = [self.variable(atom) for atom in inputs]
        return Program(variables, self.equations, [self.atom(atom) for atom in outputs])

    def add(self, equation: Equation, division: Division | None) -> None:
        name, primitive, params = equation.primitive.name, equation.primitive, equation.params
        inputs = [self.atom(atom) for atom in equation.inputs]
        outputs = [self.variable(var) for var in equation.outputs]
        if division is None:
            pass
        elif name == "scan" and not division.places:
            params = {"loop": params["loop"]._replace(length=self.size)}
        elif name in HOLDERS:
            params = map_programs(lambda program: self._nested(program, division), params)
            for slot, (old, place) in enumerate(zip(equation.inputs, division.tie.inputs)):
                if place == SUMMED and old not in self.places:
                    inputs[slot] = self._inlined(_for_first_member, inputs[slot])
        elif name == "cumulative" and self._is_one_lane and _is_short_run(equation):
            running = functools.partial(_one_by_one, **params)
            self.variables[equation.outputs[0]] = self._inlined(running, *inputs)
            return
        elif name == "iota" or name == "reshape" and division.tie.numbering is not None:
            strides = row_major(equation.outputs[0].shape)
            leap = strides[division.tie.outputs[0] or 0]
            primitive, inputs = numbering, []
            params = {"type": outputs[0].type, "strides": strides, "leap": leap}
        elif self._is_one_lane and not _suits_lanes(equation, division.tie):
            primitive, params = across_lanes, self._for_all_lanes(equation, division, outputs)
            inputs = [self.atom(atom) for atom in _variables(equation)]
        else:
            params = _resized_params(equation, division.tie, outputs[0].shape, self.size)
            if (index := division.tie.numbering) is not None:
                inputs[index] = self._rows(equation, division.tie, index)
            if SUMMED in division.tie.outputs and self.blocking.members % self.size:
                inputs = list(map(self._counted_once, inputs, division.tie.inputs))
        self.equations.append(Equation(primitive, inputs, outputs, params, equation.source))

    def _inlined(self, function: Callable[[Array], Array], operand: Atom) -> Var:
        """Add the equations of a function, whose result must be a new value."""
        program = stage(lambda x: [function(x)], [operand.type]).program
        for each in program.equations:
            inputs = [operand if atom is program.inputs[0] else atom for atom in each.inputs]
            self.equations.append(Equation(each.primitive, inputs, each.outputs, each.params))
        return program.equations[-1].outputs[0]

    def _counted_once(self, operand: Atom, axis: Place) -> Atom:
        """An operand of a sum, with zeros for the members that the last block reaches back to."""
        if axis is None or axis == SUMMED:
            return operand
        members, size = self.blocking.members, self.size

        def masked(x: Array) -> Array:
            column, strides = (with_extent([n] * x.ndim, axis, m) for n, m in ((1, size), (0, 1)))
            member = numbering(type=ArrayType(column, I32), strides=strides, leap=1)
            is_last = elementwise.equal(_first_member(), constant(members - size, I32))
            is_old = elementwise.less(member, constant(members - members % size, I32))
            is_repeated = elementwise.bit_and(is_last, is_old)
            return elementwise.select(is_repeated, elementwise.like(x, 0), x)

        return self._inlined(masked, operand)

    @property
    def _is_one_lane(self) -> bool:
        return self.size < self.blocking.size

    def _nested(self, program: Program, division: Division) -> Program:
        inner = Resizer(self.blocking, self.size, division.places)
        for equation in program.equations:
            inner.add(equation, division.inner.get(equation))
        return inner.program(program.inputs, program.outputs)

    def _rows(self, equation: Equation, tie: Tie, slot: int) -> Var:
        """The index by which each member of the block picks its own part of an operand."""
        is_gather, old = equation.primitive.name == "gather", equation.inputs[slot].type
        windows = equation.outputs[0] if is_gather else equation.inputs[1]
        batch_rank = windows.type.ndim - equation.inputs[0].type.ndim
        axis = ((tie.outputs[0] if is_gather else tie.inputs[1]) or 0) - batch_rank + old.ndim
        rows = Var(_resized_type(old, axis, self.size))
        params = {"type": rows.type, "strides": with_extent([0] * old.ndim, axis, 1), "leap": 0}
        self.equations.append(Equation(numbering, [], [rows], params, equation.source))
        return rows

    def _for_all_lanes(self, equation: Equation, division: Division, results: list[Var]) -> Params:
        wide, operands = (
            Resizer(self.blocking, self.blocking.size, self.places),
            _variables(equation),
        )
        wide.add(equation, division)
        outputs = []
        for old in equation.outputs:
            var, place = wide.variable(old), self.places[old]
            order = (*(axis for axis in range(var.type.ndim) if axis != place), place)
            outputs.append(Var(var.type.with_shape(tuple(var.shape[axis] for axis in order))))
            turning = Equation(transpose, [var], outputs[-1:], {"permutation": order})
            wide.equations.append(turning)
        program = Program([wide.variable(atom) for atom in operands], wide.equations, outputs)
        axes, types = tuple(map(self.places.get, operands)), tuple(var.type for var in results)
        return {"program": simplify(program), "axes": axes, "types": types}


def _first_member() -> Array:
    return numbering(type=ArrayType((), I32), strides=(), leap=1)


def _for_first_member(total: Array) -> Array:
    """What a sum starts from must be counted once."""
    first = _first_member()
    is_first = elementwise.equal(first, elementwise.like(first, 0))
    return elementwise.select(is_first, total, elementwise.like(total, 0))


def _is_short_run(cumulative: Equation) -> bool:
    x = cumulative.inputs[0].type
    return 1 < x.shape[cumulative.params["axis"]] <= _SHORT_RUN and x.dtype.itemsize >= 4


def _one_by_one(x: Array, axis: int, operation: str, reverse: bool) -> Array:
    order = -1 if reverse else 1
    items = [slice_axis(x, axis, number, number + 1) for number in range(x.shape[axis])]
    totals = list(itertools.accumulate(items[::order], getattr(elementwise, operation)))
    return concatenate(*totals[::order], axis=axis)


def _variables(equation: Equation) -> list[Atom]:
    return [atom for atom in dict.fromkeys(equation.inputs) if not isinstance(atom, Literal)]


def _resized_params(equation: Equation, tie: Tie, result: Shape, size: int) -> Params:
    name, params = equation.primitive.name, dict(equation.params)
    if name in ("broadcast", "reshape", "overlap_add"):
        params["shape"] = result
    elif name == "slice":
        params["limits"] = with_extent(params["limits"], tie.inputs[0], size)
    elif name == "gather":
        params["sizes"] = result[len(result) - len(params["sizes"]) :]
    return params
