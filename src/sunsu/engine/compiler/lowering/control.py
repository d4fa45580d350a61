"""Lowering of scan, while and cond to native loops and branches."""

import math
from collections.abc import Sequence

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Branch, Copy, Declare, Loop, While
from sunsu.engine.compiler.lowering import state
from sunsu.engine.compiler.lowering.program import Scope, lower_call, nothing
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import Equation, Program, Scan, Shape, dependents, memoised
from sunsu.engine.core.dependence import must_stay_in_loop


class _Body:
    """A loop's program. What depends on its constants alone is lowered at once, before the loop."""

    def __init__(self, lowering: Lowering, program: Program, constants: Sequence[Lazy]) -> None:
        self.scope = scope = Scope(lowering, program)
        self.changing = program.inputs[len(constants) :]
        invariant = list(program.inputs[: len(constants)])
        scope.values.update(zip(invariant, map(lowering.share, constants)))
        changing = dependents(program, self.changing, must_stay_in_loop)
        self.equations = [each for each in program.equations if each in changing]
        hoisted = [each for each in program.equations if each not in changing]
        scope.run(hoisted, stores_results=False)
        invariant += [var for equation in hoisted for var in equation.outputs]
        for var in invariant:
            inside = var in scope.results or not scope.finished.issuperset(scope.users[var])
            if inside and var.type.nbytes:
                scope.values[var] = lowering.share(scope.values[var])

    def run(self, operands: Sequence[Lazy]) -> list[Lazy]:
        self.scope.values.update(zip(self.changing, operands, strict=True))
        self.scope.run(self.equations)
        return self.scope.outputs()


@memoised
def _shapes_in_rows(program: Program) -> set[Shape]:
    """The shapes of arrays that may be used in a way that wants them in row-major order."""
    shapes: set[Shape] = set()
    for equation in program.equations:
        if equation.primitive.name in ("scatter", "gather", "cond"):
            shapes.update(x.shape for x in equation.inputs)
        shapes.update(*map(_shapes_in_rows, equation.programs()))
    return shapes


def _state_order(body: Program, shape: Shape) -> Sequence[int]:
    order = state.lanes_last(shape)
    return sorted(order) if order != sorted(order) and shape in _shapes_in_rows(body) else order


class _Carry:
    """The buffers that hold a loop's state between iterations."""

    def __init__(self, lowering: Lowering, initial: Sequence[Lazy], body: Program) -> None:
        self.lowering = lowering
        self.orders = [_state_order(body, value.shape) for value in initial]
        self.buffers = [lowering.allocate(value) for value in initial]
        self.values = list(map(state.stored, self.buffers, (x.shape for x in initial), self.orders))
        self.update(initial)

    def update(self, values: Sequence[Lazy]) -> None:
        assign(self.lowering, self.buffers, list(map(Lazy.permuted, values, self.orders)))


def _sequence(lowering: Lowering, x: Lazy) -> Lazy:
    """A scan's input, with the elements of each step together if they fill vectors."""
    x = lowering.settle(x)
    order = [0, *(axis + 1 for axis in state.lanes_last(x.shape[1:]))]
    if math.prod(x.shape[1:]) < 16 or x.memory_order()[-1] == order[-1] or len(x.expr.axes) < 2:
        return x
    return state.stored(lowering.dense(x.permuted(order)), x.shape, order)


def assign(lowering: Lowering, buffers: Sequence[Buffer], values: Sequence[Lazy]) -> None:
    """Set all the buffers at once, although the values may read them."""
    copies, overwritten = [], set(buffers)
    for buffer, value in zip(buffers, values, strict=True):
        source = lowering.dense(value) if buffer.nbytes else buffer
        if source is not buffer:
            copies.append(Copy(buffer, lowering.copy(value) if source in overwritten else source))
    lowering.block.extend(copies)


@state.lowers("scan")
def _scan(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    loop: Scan = equation.params["loop"]
    (constants, initial, sequences), length = loop.inputs(operands), loop.length
    stacked_types = [var.type for var in loop.outputs(equation.outputs).ys]
    if not length:
        return [*initial, *map(nothing, stacked_types)]
    sequences = tuple(_sequence(lowering, x) for x in sequences)
    body = _Body(lowering, loop.body, constants)
    carry = _Carry(lowering, initial, loop.body)
    stacks = [lowering.allocate(each) for each in stacked_types]
    lowering.block.extend(map(Declare, stacks))

    counter = Buffer(dtypes.I64, 1)
    counter.bounds = 0, length - 1
    count = ex.load(counter, ex.index(()))
    step = ex.index([(count, -1)], length - 1) if loop.reverse else ex.index([(count, 1)])
    with lowering.nested() as block:
        slices = [Lazy(x.shape[1:], x.at([step, *state.positions(x.shape[1:])])) for x in sequences]
        results = loop.outputs(body.run([*carry.values, *slices]))
        stacked = []
        for stack, value in zip(stacks, results.ys):
            shape, inner = (length, *value.shape), value.memory_order()
            order = [0, *(axis + 1 for axis in inner)]
            place = state.ordered_index(shape, order, [step, *state.positions(value.shape)])
            lowering.write(stack, place, value, inner)
            stacked.append(state.stored(stack, shape, order))
        carry.update(results.carry)
    lowering.append(Loop(block, counter, length))
    return [*carry.values, *stacked]


@state.lowers("while")
def _while(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    loop: core.While = equation.params["loop"]
    inputs = loop.inputs(operands)
    constants = [lowering.share(each) for each in inputs.constants]
    condition = _Body(lowering, loop.condition, constants)
    body = _Body(lowering, loop.body, constants)
    carry = _Carry(lowering, inputs.carry, loop.body)
    with lowering.nested() as test:
        proceed = lowering.copy(condition.run(carry.values)[0])
    with lowering.nested() as block:
        carry.update(body.run(carry.values))
    lowering.append(While(block, test, proceed))
    return carry.values


@state.lowers("cond")
def _cond(lowering: Lowering, equation: Equation, which: Lazy, *operands: Lazy) -> list[Lazy]:
    branches = equation.params["choice"].branches
    number = ex.converted(ex.clamped(which.expr, len(branches) - 1), dtypes.I32)
    shared = [lowering.share(each) for each in operands]
    if isinstance(number, ex.Const):
        return lower_call(lowering, branches[number.value], shared)
    selector = lowering.dense(Lazy((), number))
    results, options = [lowering.allocate(var.type) for var in equation.outputs], []
    for branch in branches:
        with lowering.nested() as block:
            assign(lowering, results, lower_call(lowering, branch, shared))
        options.append(block)
    lowering.append(Branch(selector, options))
    return [state.stored(buffer, var.shape) for buffer, var in zip(results, equation.outputs)]
