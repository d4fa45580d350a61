"""Takes out of a scan the work that does not wait for the carry, and does it for all steps at once.

A loop over tiny arrays leaves most vector lanes idle. But much of a step, above all its random
draws, depends only on that step's inputs, or on a key or counter that evolves by itself. Batched
over the steps, such work fills the lanes and the threads, and the loop just reads the results.

Larger draws fill the lanes where they are, but in a particle filter or an evolution strategy, whose
members meet at each step, they are too brief to share among threads. So they are taken out too.

Work that the carry does not wait for, such as the terms of a likelihood, is put off in the same way
until the loop is over.
"""

from collections.abc import Collection, Iterator, Sequence

from sunsu.engine import core
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.core import (
    Array,
    Atom,
    Equation,
    LoopInputs,
    LoopOutputs,
    Primitive,
    Program,
    Scan,
    Var,
)
from sunsu.engine.core.dependence import must_stay_in_loop
from sunsu.engine.primitives.shape import reshape_to

_FEWEST_STEPS = 16
_LARGEST_STEP = 32  # Elements. A larger array fills the lanes where it is.
_LARGEST_DRAW = 1 << 13  # Elements. A larger one makes tasks where it is.
_MIXING = frozenset({"reduce", "cumulative", "sort", "top_k", "dot"})
_WORTHWHILE = 30  # Instructions saved in each step.
_MANY_STEPS = 1024  # Fewer do not repay compiling what is put off.
_FEW_ELEMENTS = 2
_LONG = 4  # Instructions. A shorter operation takes no longer than storing its operands.
_MOST_BYTES = 2 << 20  # Precomputed at a time.


class _Analysis:
    """Divides a body's equations into the `early` ones, which can be batched, and the rest."""

    def __init__(self, loop: Scan, draws: Collection[Atom | Equation] = ()) -> None:
        body = loop.body
        inputs, outputs = loop.inputs(body.inputs), loop.outputs(body.outputs)
        changing = core.dependents(body, [*inputs.carry, *inputs.xs], must_stay_in_loop)
        waiting = core.dependents(
            body,
            [var for var in inputs.carry if var.type.kind not in "kiu" or var.type.size > 2],
            lambda each: (
                must_stay_in_loop(each) or each in changing and not _can_batch(each, draws)
            ),
            zip(outputs.carry, inputs.carry),
        )
        # The closed parts of the carry are the keys and counters that depend on no other part.
        self.closed = [n for n, var in enumerate(inputs.carry) if var not in waiting]
        self.open = [n for n, var in enumerate(inputs.carry) if var in waiting]
        self.results = [*(outputs.carry[n] for n in self.open), *outputs.ys]

        early = changing - waiting
        self.late = [each for each in body.equations if each not in early]
        read = {*self.results, *(atom for equation in self.late for atom in equation.inputs)}
        self.frontier = [v for e in body.equations if e in early for v in e.outputs if v in read]
        known = [*inputs.constants, *inputs.xs, *(inputs.carry[n] for n in self.closed)]
        self.early = _pruned(
            Program(known, [e for e in body.equations if not e.effects], self.frontier)
        )
        work = (e for e in self.early.equations if e.outputs[0] in early)
        self.saving = sum(cost for cost in map(_cost, work) if cost > _LONG)
        kept = (*self.frontier, *(inputs.carry[number] for number in self.closed))
        self.room = _MOST_BYTES // max(sum(var.type.nbytes for var in kept), 1)  # In steps.

    def steps_at_a_time(self, length: int) -> int | None:
        """None if too little is saved, or if the loop cannot be cut into pieces that fit."""
        if self.saving < _WORTHWHILE:
            return None
        fewest = min(max(self.room // 8, _FEWEST_STEPS), 4 * _FEWEST_STEPS)
        divisors = (n for n in range(min(self.room, 4096), fewest, -1) if not length % n)
        return length if length <= self.room else next(divisors, None)


def _can_batch(equation: Equation, draws: Collection[Atom | Equation]) -> bool:
    simple = equation.primitive.batch is not None and not equation.primitive.multiple_results
    largest = _LARGEST_DRAW if equation in draws else _LARGEST_STEP
    return simple and equation.outputs[0].type.size <= largest


def _is_large_draw(equation: Equation) -> bool:
    is_cipher = equation.primitive.name == "cipher"
    return is_cipher and _LARGEST_STEP < equation.outputs[0].type.size <= _LARGEST_DRAW


def _members_meet(loop: Scan) -> bool:
    """Whether the carry depends on all of a long vector at once. If not, blocks may do better."""
    carry, body = loop.outputs(loop.body.outputs).carry, loop.body
    advancing = _pruned(Program(body.inputs, body.equations, carry)).equations
    mixed = (x.type for each in advancing if each.primitive.name in _MIXING for x in each.inputs)
    return any(each.ndim == 1 and each.size > _LARGEST_STEP for each in mixed)


def _analyses(loop: Scan) -> Iterator[_Analysis]:
    """The ways to divide a body, the one that takes out most first."""
    if any(map(_is_large_draw, loop.body.equations)) and _members_meet(loop):
        yield _Analysis(loop, core.dependents(loop.body, (), _is_large_draw))
    yield _Analysis(loop)


def _pruned(program: Program) -> Program:
    return core.prune(program, (True,) * len(program.outputs))[0]


def _cost(equation: Equation) -> int:
    return maths.cost(equation.primitive.name, equation.inputs[0].dtype) if equation.inputs else 0


def _postponed(loop: Scan) -> list[Equation]:
    """The long operations on scalars that only lead to the stacked results, and all after them."""
    body, inputs = loop.body, loop.inputs(loop.body.inputs)
    changing = core.dependents(body, [*inputs.carry, *inputs.xs], must_stay_in_loop)
    needed, free = set(loop.outputs(body.outputs).carry), set()
    for each in reversed(body.equations):
        may_wait = not must_stay_in_loop(each) and each in changing and _can_batch(each, ())
        if may_wait and needed.isdisjoint(each.outputs):
            free.add(each)
        else:
            needed.update(each.inputs)
    long = {e for e in free if _cost(e) > _LONG and e.outputs[0].type.size <= _FEW_ELEMENTS}
    if 3 * sum(map(_cost, long)) < sum(map(_cost, body.equations)) or not long:
        return []
    later = core.dependents(body, (), long.__contains__)
    return [each for each in body.equations if each in later]


def _batched(
    program: Program, fixed: Sequence[Array], stacked: Sequence[Array], size: int
) -> list[Array]:
    def apply(equation: Equation, operands: list[tuple[Array, bool]]) -> list[tuple[Array, bool]]:
        args, flags = [x for x, _ in operands], tuple(flag for _, flag in operands)
        if not any(flags):
            return [(x, False) for x in equation.apply(args)]
        return [(equation.primitive.rule("batch")(size, flags, *args, **equation.params), True)]

    args = [*((x, False) for x in fixed), *((x, True) for x in stacked)]
    return [x for x, _ in program.interpret(args, apply, lambda value: (value, False))]


def _run(
    scan: Primitive, loop: Scan, body: Program, operands: LoopInputs[Array]
) -> LoopOutputs[Array]:
    loop = loop.with_body(body, operands.constants, operands.carry)
    return loop.outputs(scan.apply(operands.flat(), {"loop": loop}))


def _in_blocks(scan: Primitive, loop: Scan, operands: LoopInputs[Array], steps: int) -> list[Array]:
    """The same scan as a scan of scans, each of `steps` steps."""
    inner, outer = loop._replace(length=steps), loop._replace(length=loop.length // steps)
    xs = [reshape_to(x, (outer.length, steps, *x.shape[1:])) for x in operands.xs]
    types = [x.type for x in (*operands.constants, *operands.carry)]
    types += [x.type.with_shape(x.shape[1:]) for x in xs]
    block = core.stage(lambda *args: scan.apply(args, {"loop": inner}), types).program
    carry, ys = _run(scan, outer, block, operands._replace(xs=xs))
    return [*carry, *(reshape_to(y, (loop.length, *y.shape[2:])) for y in ys)]


def _stacking_each_once(scan: Primitive, loop: Scan, operands: LoopInputs[Array]) -> list[Array]:
    """Residuals often turn out to be the same value, once their body has been simplified."""
    body, outputs = loop.body, loop.outputs(loop.body.outputs)
    distinct = list(dict.fromkeys(outputs.ys))
    shorter = Program(body.inputs, body.equations, [*outputs.carry, *distinct])
    carry, ys = _run(scan, loop, shorter, operands)
    stacks = dict(zip(distinct, ys))
    return [*carry, *(stacks[y] for y in outputs.ys)]


def precomputed_scan(scan: Primitive, args: Sequence[Array], loop: Scan) -> list[Array] | None:
    """The results of a scan with a simplified body, or None if rearranging it would not pay."""
    if len(set(ys := loop.outputs(loop.body.outputs).ys)) < len(ys):
        return _stacking_each_once(scan, loop, loop.inputs(args))
    for parts in _analyses(loop) if loop.length >= _FEWEST_STEPS else ():
        if (steps := parts.steps_at_a_time(loop.length)) == loop.length:
            return _in_two_parts(scan, loop, loop.inputs(args), parts)
        if steps is not None:
            return _in_blocks(scan, loop, loop.inputs(args), steps)
    if loop.length >= _MANY_STEPS and (postponed := _postponed(loop)):
        return _with_epilogue(scan, loop, loop.inputs(args), postponed)
    return None


def _in_two_parts(
    scan: Primitive, loop: Scan, operands: LoopInputs[Array], parts: _Analysis
) -> list[Array]:
    body, length, inputs = loop.body, loop.length, loop.inputs(loop.body.inputs)
    clocks = [inputs.carry[number] for number in parts.closed]
    # First the keys and counters alone, noting their values at each step.
    ticked = LoopOutputs[Array]([])
    if clocks:
        advanced = [body.outputs[number] for number in parts.closed]
        pure = [equation for equation in body.equations if not equation.effects]
        ticking = _pruned(Program(inputs._replace(carry=clocks).flat(), pure, [*advanced, *clocks]))
        starts = [operands.carry[number] for number in parts.closed]
        ticked = _run(scan, loop, ticking, operands._replace(carry=starts))
    known = [*operands.xs, *ticked.ys]
    known += _batched(parts.early, operands.constants, known, length)

    carry = [inputs.carry[number] for number in parts.open]
    rest = LoopInputs(inputs.constants, carry, [*inputs.xs, *clocks, *parts.frontier])
    starts = [operands.carry[number] for number in parts.open]
    remaining = LoopInputs(operands.constants, starts, known)
    results = _run(scan, loop, Program(rest.flat(), parts.late, parts.results), remaining)
    finals = dict(zip([*parts.closed, *parts.open], [*ticked.carry, *results.carry]))
    return [*(finals[number] for number in sorted(finals)), *results.ys]


def _with_epilogue(
    scan: Primitive, loop: Scan, operands: LoopInputs[Array], postponed: Sequence[Equation]
) -> list[Array] | None:
    """The loop stacks what the postponed equations read, unless that takes too much memory."""
    body = loop.body
    inputs, outputs = loop.inputs(body.inputs), loop.outputs(body.outputs)
    made = {var for each in postponed for var in each.outputs}
    changing = core.dependents(body, [*inputs.carry, *inputs.xs], must_stay_in_loop)
    read = dict.fromkeys(atom for each in postponed for atom in each.inputs)
    known = made.union(inputs.xs)
    noted = [x for x in read if isinstance(x, Var) and x in changing and x not in known]
    if loop.length * sum(var.type.nbytes for var in noted) > _MOST_BYTES:
        return None
    kept, late = ([y for y in outputs.ys if (y in made) == flag] for flag in (False, True))
    rest = _pruned(Program(body.inputs, body.equations, [*outputs.carry, *kept, *noted]))
    carry, ys = _run(scan, loop, rest, operands)
    invariant = [each for each in body.equations if each not in changing]
    epilogue = Program([*inputs.constants, *inputs.xs, *noted], [*invariant, *postponed], late)
    stacked = [*operands.xs, *ys[len(kept) :]]
    results = dict(zip(kept, ys))
    results.update(zip(late, _batched(_pruned(epilogue), operands.constants, stacked, loop.length)))
    return [*carry, *(results[y] for y in outputs.ys)]
