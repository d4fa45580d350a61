"""Walks a program's equations, and applies the lowering rule of each."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sunsu.engine.compiler.cpu import maths, routines
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Buffer, Load
from sunsu.engine.compiler.ir.statements import Copy, HostCall, HostFunction, Procedure
from sunsu.engine.compiler.lowering.arithmetic import lower_elementwise
from sunsu.engine.compiler.lowering.lanes import lanes_last
from sunsu.engine.compiler.lowering.state import (
    CHEAP,
    CONDITIONS,
    RULES,
    SCALARS,
    Lazy,
    Lowering,
    is_free,
    loaded_buffers,
    stored,
)
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import ArrayType, Atom, Equation, Literal, Params, Primitive, Program, Source

LARGEST_FORMULA = 96  # Nodes. The cap keeps rewriting, and so all of lowering, linear in time.
_FEW_MASKS = 12  # For each element. More cost more than writing a padded array out.
_WITH_EDGES = 1.1  # The demand for an array that is read once, and its edges again, as by a pad.
_NO_LINES: frozenset[Source] = frozenset()


def can_lower(primitive: Primitive, types: Sequence[ArrayType], params: Params) -> bool:
    """Whether a rule turns this application of `primitive` into native code."""
    routines.load_rule(primitive.name)
    if primitive.name in RULES:
        condition = CONDITIONS.get(primitive.name)
        return condition is None or condition(*types, **params)
    return bool(types) and maths.supports(primitive.name, ex.source_dtype(primitive.name, types))


def nothing(type: ArrayType) -> Lazy:
    """Stands for an array with no bytes, which is never read."""
    return Lazy(type.shape, ex.const(0, type.dtype))


def _is_empty(atom: Atom) -> bool:
    return not (atom.type.size and atom.type.dtype.itemsize)


class Scope:
    """The values of one program's variables, and how they are going to be used."""

    def __init__(self, lowering: Lowering, program: Program) -> None:
        self.lowering, self.program = lowering, program
        lowering.layouts.plan(program)
        self.values: dict[Atom, Lazy] = {}
        self.products: set[Atom] = set()  # Results of `multiply` that have a single use.
        self.users: dict[Atom, list[Equation]] = defaultdict(list)
        self.demand: dict[Atom, float] = defaultdict(float)  # How often each element is read.
        self.results = set(program.outputs)
        self.finished: set[Equation] = set()
        self.unfiled: list[Atom] = []  # The variables that `readers` does not know of yet.
        self.readers: dict[Buffer, list[Atom]] = defaultdict(list)
        self.lines: dict[Atom, frozenset[Source]] = {}  # That each unstored formula comes from.
        for atom in program.outputs:
            self.demand[atom] += 1
        for equation in program.equations:
            is_slice = equation.primitive.name == "slice"
            for atom in dict.fromkeys(equation.inputs):
                self.users[atom].append(equation)
                partial = is_slice and atom.type.size
                share = equation.outputs[0].type.size / atom.type.size if partial else 1
                self.demand[atom] += share

    def read(self, atom: Atom) -> Lazy:
        if _is_empty(atom):
            return nothing(atom.type)
        if isinstance(atom, Literal):
            return Lazy((), ex.const(atom.value.buffer.item(), atom.dtype))
        return self.values[atom]

    def replace(self, atom: Atom, value: Lazy) -> None:
        """Give later readers another form of the same array."""
        self.values[atom] = value
        self.unfiled.append(atom)

    def sole_user(self, atom: Atom) -> Equation | None:
        users = self.users[atom]
        return users[0] if len(users) == 1 and atom not in self.results else None

    def run(self, equations: Sequence[Equation], stores_results: bool = True) -> None:
        lowering = self.lowering
        for equation in equations:
            lowering.scope, lowering.source = self, equation.source
            fused = lowering.fused = self._lines_of(equation.inputs) if self.lines else _NO_LINES
            lowering.turning = lowering.layouts.turns(equation)
            if equation.primitive.holds_programs:
                self._release_carried(equation)
            self.finished.add(equation)
            if all(map(_is_empty, equation.outputs)) and not equation.effects:
                continue
            for var, value in zip(equation.outputs, self._apply(equation), strict=True):
                if stores_results and var in self.results and value.size > SMALL:
                    value = self._result(value)
                elif value.expr.size > LARGEST_FORMULA or self._is_cut_up(var, value):
                    value = lowering.settle(value)
                elif self.demand[var] > (_WITH_EDGES if value.expr.cost <= 2 * CHEAP else 1.001):
                    value = lowering.share(value)
                self.values[var] = value
                self.unfiled.append(var)
                if lowering.notes_lines and not is_free(value.expr):
                    self.lines[var] = fused | {equation.source}

    def _is_cut_up(self, var: Atom, value: Lazy) -> bool:
        """Whether many slices would each repeat the code of a formula that one loop could run."""
        users, expr = len(self.users[var]), value.expr
        is_padded = isinstance(expr, Load) and expr.mask is not None
        return users > SCALARS and expr.cost > CHEAP or is_padded and self.demand[var] > _FEW_MASKS

    def _lines_of(self, atoms: Sequence[Atom]) -> frozenset[Source]:
        return _NO_LINES.union(*[self.lines[atom] for atom in atoms if atom in self.lines])

    def _result(self, value: Lazy) -> Lazy:
        """Store a result as soon as it can be, while its operands are in the cache."""
        if self.lowering.is_nested or is_free(value.expr):
            return self.lowering.settle(value)
        return stored(self.lowering.dense(value), value.shape)

    def _turn(self, atom: Atom) -> None:
        """Copy an array that enters a turned class in rows, and is then read many times."""
        value, order = self.read(atom), lanes_last(atom.type.shape)
        expr = value.expr  # Neither a broadcast nor overlapping windows, which a copy would swell.
        whole = isinstance(expr, Load) and ex.extent_of(expr.axes) == value.size <= expr.buffer.size
        if whole and value.size > SMALL and value.memory_order()[-1] > order[-1]:
            self.replace(atom, stored(self.lowering.dense(value, order), value.shape, order))

    def _apply(self, equation: Equation) -> Sequence[Lazy]:
        for atom in filter(self.lowering.layouts.repays_turning, equation.inputs):
            self._turn(atom)
        operands = [self.read(atom) for atom in equation.inputs]
        primitive, types = equation.primitive, [atom.type for atom in equation.inputs]
        if not can_lower(primitive, types, equation.params):
            return _call_host(self.lowering, equation, operands)
        results = RULES.get(primitive.name, lower_elementwise)(self.lowering, equation, *operands)
        return [results] if isinstance(results, Lazy) else results

    def finish_reading(self, buffer: Buffer) -> None:
        """Compute the pending values that read a part of `buffer`, so it can change in place."""
        for var in filter(self._is_pending, self.unfiled):
            for source in loaded_buffers(self.values[var].expr):
                if var.type.size < source.size:
                    self.readers[source].append(var)
        self.unfiled = []
        for var in filter(self._is_pending, self.readers.pop(buffer, ())):
            if buffer in loaded_buffers((value := self.values[var]).expr):
                self.values[var] = stored(self.lowering.copy(value), value.shape)

    def _release_carried(self, equation: Equation) -> None:
        """Let a loop or a branch update in place the operands that it is the last to use."""
        returned = {var.type for var in equation.outputs}
        for atom in equation.inputs:
            if atom.type.size > SMALL and atom.type in returned and atom not in self.results:
                expr = self.read(atom).expr
                if isinstance(expr, Load) and self.users[atom][-1] is equation:
                    self.finish_reading(expr.buffer)

    def _is_pending(self, var: Atom) -> bool:
        return var in self.results or not self.finished.issuperset(self.users[var])

    def outputs(self) -> list[Lazy]:
        self.lowering.fused = self._lines_of(self.program.outputs)
        return [self.read(atom) for atom in self.program.outputs]


def _call_host(lowering: Lowering, equation: Equation, operands: Sequence[Lazy]) -> list[Lazy]:
    equation.primitive.rule("evaluate")
    input_types = [atom.type for atom in equation.inputs]
    output_types = [var.type for var in equation.outputs]
    function = HostFunction(equation.primitive, equation.params, input_types, output_types)
    outputs = [lowering.allocate(each) for each in output_types]
    lowering.append(HostCall(function, [lowering.dense(each) for each in operands], outputs))
    return [stored(buffer, each.shape) for buffer, each in zip(outputs, output_types)]


def lower_call(lowering: Lowering, program: Program, operands: Collection[Lazy]) -> list[Lazy]:
    """Lower `program` into the current block."""
    scope = Scope(lowering, program)
    scope.values.update(zip(program.inputs, operands, strict=True))
    scope.run(program.equations)
    return scope.outputs()


def lower(program: Program, target: Target, notes_lines: bool = False) -> Procedure:
    """Turn a simplified program into statements, whose kernels may note all the user's lines."""
    lowering = Lowering(target, notes_lines)
    inputs = [Buffer(each.dtype, each.size, "input") for each in program.input_types]
    outputs = [Buffer(each.dtype, each.size, "output") for each in program.output_types]
    operands = [stored(buffer, var.shape) for buffer, var in zip(inputs, program.inputs)]
    results = [lowering.dense(each) for each in lower_call(lowering, program, operands)]
    lowering.block += [Copy(*pair) for pair in zip(outputs, results) if pair[0].nbytes]
    return Procedure(inputs, outputs, lowering.block)
