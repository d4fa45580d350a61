"""Lowering of scan, while and cond to native loops and branches."""

import math
from collections.abc import Sequence

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, Expr
from sunsu.engine.compiler.ir.statements import Branch, Copy, Declare, Loop, While
from sunsu.engine.compiler.lowering import state
from sunsu.engine.compiler.lowering.program import Scope, lower_call, nothing
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.compiler.rewrite.counters import Counter, limited_counter
from sunsu.engine.core import Atom, Equation, Program, Scan, dependents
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


class _Carry:
    """The buffers that hold a loop's state between iterations."""

    def __init__(self, lowering: Lowering, initial: Sequence[Lazy], held: Sequence[Atom]) -> None:
        self.lowering = lowering
        self.orders = list(map(lowering.order, held))
        self.buffers = [lowering.allocate(value) for value in initial]
        self.values = list(map(state.stored, self.buffers, (x.shape for x in initial), self.orders))
        self.update(initial)

    def update(self, values: Sequence[Lazy]) -> None:
        assign(self.lowering, self.buffers, list(map(Lazy.permuted, values, self.orders)))


def _sequence(lowering: Lowering, x: Lazy, step: Atom) -> Lazy:
    """A scan's input, with the elements of each step together if they fill vectors."""
    x = lowering.settle(x)
    order = [0, *(axis + 1 for axis in lowering.order(step))]
    if math.prod(x.shape[1:]) < 16 or x.memory_order()[-1] == order[-1] or len(x.expr.axes) < 2:
        return x
    return state.stored(lowering.dense(x, order), x.shape, order)


def _order_in_stack(lowering: Lowering, value: Lazy, atom: Atom) -> Sequence[int]:
    """A value that lies in memory is stacked as it lies."""
    planned = lowering.order(atom)
    is_settled = isinstance(value.expr, ex.Load) or list(planned) == sorted(planned)
    return value.memory_order() if is_settled else planned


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
    inner = loop.inputs(loop.body.inputs)
    sequences = tuple(_sequence(lowering, *pair) for pair in zip(sequences, inner.xs))
    body = _Body(lowering, loop.body, constants)
    carry = _Carry(lowering, initial, inner.carry)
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
        for stack, value, atom in zip(stacks, results.ys, loop.outputs(loop.body.outputs).ys):
            shape, within = (length, *value.shape), _order_in_stack(lowering, value, atom)
            order = [0, *(axis + 1 for axis in within)]
            place = state.ordered_index(shape, order, [step, *state.positions(value.shape)])
            lowering.write(stack, place, value, within)
            stacked.append(state.stored(stack, shape, order))
        carry.update(results.carry)
    lowering.append(Loop(block, counter, length))
    return [*carry.values, *stacked]


def _counting(
    lowering: Lowering, value: Lazy, start: Expr, limit: Expr, counter: Counter
) -> tuple[Lazy, float]:
    """A counter as its loop's body sees it, and the most steps that it allows.

    It runs from its start up to its limit, if it cannot wrap.
    """
    low, high = start.bounds[0], limit.bounds[1] - counter.is_strict
    if low > high or not ex.fits((low, high + counter.stride), value.dtype):
        return value, math.inf
    buffer = lowering.copy(value)
    buffer.bounds, buffer.limits = (low, high), (start, ex.index([(limit, 1)], -counter.is_strict))
    return state.stored(buffer, ()), high - low + 1


@state.lowers("while")
def _while(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    loop: core.While = equation.params["loop"]
    inputs = loop.inputs(operands)
    constants = [lowering.share(each) for each in inputs.constants]
    condition = _Body(lowering, loop.condition, constants)
    body = _Body(lowering, loop.body, constants)
    carry = _Carry(lowering, inputs.carry, loop.inputs(loop.body.inputs).carry)
    with lowering.nested() as test:
        proceed = lowering.copy(condition.run(carry.values)[0])
    with lowering.nested() as block:
        values, steps = list(carry.values), math.inf
        if counter := limited_counter(loop):
            number, limit = counter.number, condition.scope.read(counter.limit).expr
            start = inputs.carry[number].expr
            values[number], steps = _counting(lowering, values[number], start, limit, counter)
        carry.update(body.run(values))
    lowering.append(While(block, test, proceed, steps))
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
    orders = list(map(lowering.order, equation.outputs))
    for branch in branches:
        with lowering.nested() as block:
            values = lower_call(lowering, branch, shared)
            assign(lowering, results, list(map(Lazy.permuted, values, orders)))
        options.append(block)
    lowering.append(Branch(selector, options))
    return list(map(state.stored, results, (var.shape for var in equation.outputs), orders))
