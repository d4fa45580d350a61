"""`Program`: a traced function, as a list of equations. It is all that a back end is given."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from sunsu.engine.core.array import Array, ArrayLike
from sunsu.engine.core.concrete import ConcreteArray, as_array
from sunsu.engine.core.forking import cached_property
from sunsu.engine.core.primitive import Primitive
from sunsu.engine.core.rules import Params
from sunsu.engine.core.source import UNKNOWN, Source, replay
from sunsu.engine.core.types import ArrayType, Placeholder

NO_EFFECTS: frozenset[Hashable] = frozenset()
Value = TypeVar("Value")


class Var(Placeholder):
    """A value that is assigned once: an input of a program, or a result of an equation."""

    __slots__ = ()


class Literal(Placeholder):
    """A scalar constant. Larger constants are inputs, so that code does not depend on them."""

    __slots__ = ("value",)

    def __init__(self, value: ConcreteArray) -> None:
        self.type, self.value = value.type, value
        if value.epoch < math.inf and not value.type.ndim:
            # A copy that stays a literal wherever the program is traced again.
            self.value = ConcreteArray(value.type, value.local.buffer)
            self.value.epoch = math.inf

    @property
    def val(self) -> ConcreteArray:
        return self.value


Atom: TypeAlias = Var | Literal


class Equation:
    """`outputs = primitive(*inputs, **params)`, written by the user at `source`."""

    # No dataclass: the guards would take its generated `__init__` for the user's code.
    __slots__ = ("inputs", "outputs", "params", "primitive", "source")

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Atom],
        outputs: Sequence[Var],
        params: Params,
        source: Source = UNKNOWN,
    ) -> None:
        self.primitive, self.params, self.source = primitive, params, source
        self.inputs, self.outputs = inputs, outputs

    def apply(self, operands: Sequence[Array]) -> list[Array]:
        """The results of the same operation on these arrays, under the current trace."""
        return self.primitive.apply(operands, self.params)

    def programs(self) -> Iterator["Program"]:
        """The programs among the parameters."""
        return programs_in(self.params.values() if self.primitive.holds_programs else ())

    @property
    def effects(self) -> frozenset[Hashable]:
        if self.primitive.effects is not None:
            return frozenset(self.primitive.effects(**self.params))
        if self.primitive.holds_programs:
            return NO_EFFECTS.union(*(program.effects for program in self.programs()))
        return NO_EFFECTS


class Program:
    """A function from `inputs` to `outputs` with no free variables. It never changes."""

    def __init__(
        self, inputs: Sequence[Var], equations: Sequence[Equation], outputs: Sequence[Atom]
    ) -> None:
        self.inputs, self.equations, self.outputs = inputs, equations, outputs
        self.derived: dict[Hashable, Any] = {}  # What `memoised` functions made of this program.

    @property
    def input_types(self) -> list[ArrayType]:
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [atom.type for atom in self.outputs]

    def forwarded(self) -> list[int | None]:
        """For each output that is just an input, its position among those."""
        positions: dict[Atom, int] = {var: position for position, var in enumerate(self.inputs)}
        return list(map(positions.get, self.outputs))

    @cached_property
    def effects(self) -> frozenset[Hashable]:
        return NO_EFFECTS.union(*(equation.effects for equation in self.equations))

    def interpret(
        self,
        args: Iterable[Value],
        apply: Callable[[Equation, list[Value]], Iterable[Value]],
        literal: Callable[[ConcreteArray], Value],
    ) -> list[Value]:
        """Run the program on values of any kind: arrays, flags, atoms of another program.

        `apply` gives an equation's results from its operands, and `literal` the value of a
        constant. What they record inherits the user's line from the equation.
        """
        values: dict[Atom, Value] = dict(zip(self.inputs, args, strict=True))

        outer_source = replay.source
        try:
            for equation in self.equations:
                replay.source, operands = equation.source, []
                for atom in equation.inputs:
                    operands.append(
                        literal(atom.value) if isinstance(atom, Literal) else values[atom]
                    )
                results = apply(equation, operands)
                if len(equation.outputs) == 1:
                    (values[equation.outputs[0]],) = results
                else:
                    values.update(zip(equation.outputs, results, strict=True))
        finally:
            replay.source = outer_source
        return [literal(a.value) if isinstance(a, Literal) else values[a] for a in self.outputs]

    def __call__(self, *args: ArrayLike) -> list[Array]:
        """Apply the equations, one by one, under the current trace."""
        return self.interpret(map(as_array, args), Equation.apply, as_array)

    def verify(self) -> None:
        """Raise AssertionError unless variables are defined once, before use, with right types."""
        defined: set[Atom] = set(self.inputs)
        for equation in self.equations:
            name = equation.primitive.name
            assert all(a in defined or isinstance(a, Literal) for a in equation.inputs), name
            assert defined.isdisjoint(equation.outputs), f"{name} assigns a variable again"
            types = equation.primitive.result_types(equation.inputs, equation.params)
            pairs = zip(equation.outputs, equation.primitive.listed(types), strict=True)
            assert all(var.type.matches(each) for var, each in pairs), f"{name} gives {types}"
            defined.update(equation.outputs)
            for program in equation.programs():
                program.verify()
        assert all(a in defined or isinstance(a, Literal) for a in self.outputs), "unbound output"

    def __repr__(self) -> str:
        return Printer().program(self, "")


def programs_in(params: Iterable[object]) -> Iterator[Program]:
    """The programs among these parameters: alone, or at any depth in tuples and records."""
    for param in params:
        if isinstance(param, Program):
            yield param
        elif isinstance(param, tuple):
            yield from programs_in(param)


def map_programs(function: Callable[[Program], Program], params: Params) -> Params:
    """`params`, with `function` applied to each of the programs that `programs_in` finds."""

    def mapped(param: object) -> object:
        if isinstance(param, Program):
            return function(param)
        if isinstance(param, tuple) and any(programs_in(param)):
            return getattr(param, "_make", tuple)(map(mapped, param))
        return param

    return {name: mapped(param) for name, param in params.items()}


class Printer:
    """Writes a program as text, with the names a, b, ..., z, aa, ab, ... for its variables."""

    def __init__(self) -> None:
        self.names: dict[Atom, str] = {}
        letters = "abcdefghijklmnopqrstuvwxyz"
        words = (itertools.product(letters, repeat=n) for n in itertools.count(1))
        self.fresh = map("".join, itertools.chain.from_iterable(words))

    def type(self, atom: Atom) -> str:
        return str(atom.type)

    def binders(self, variables: Sequence[Var]) -> str:
        self.names.update(zip(variables, self.fresh, strict=False))
        return " ".join(f"{self.names[var]}:{self.type(var)}" for var in variables)

    def atom(self, atom: Atom) -> str:
        return str(atom.value) if isinstance(atom, Literal) else self.names.get(atom, "?")

    def param(self, param: object, indent: str) -> str:
        if isinstance(param, Program):
            return self.program(param, indent)
        if isinstance(param, tuple) and any(programs_in(param)):
            return "(" + ", ".join(self.param(each, indent) for each in param) + ")"
        return str(param)

    def named(self, name: str, param: Any, indent: str) -> str:
        """A record that holds programs is shown as its fields."""
        if hasattr(param, "_fields") and any(programs_in(param)):
            return " ".join(self.named(*field, indent) for field in zip(param._fields, param))
        return f"{name}={self.param(param, indent)}"

    def line(self, outputs: Sequence[Var], name: str, params: str, inputs: Sequence[Atom]) -> str:
        head = f"{name}[{params}]" if params else name
        return f"{self.binders(outputs)} = {head} {' '.join(map(self.atom, inputs))}".rstrip()

    def program(self, program: Program, indent: str) -> str:
        lines = [f"{{ lambda ; {self.binders(program.inputs)}. let"]
        inner = indent + "    "
        for equation in program.equations:
            params = " ".join(self.named(*each, inner) for each in equation.params.items())
            line = self.line(equation.outputs, equation.primitive.name, params, equation.inputs)
            lines.append(inner + line)
        lines.append(f"{indent}  in ({', '.join(map(self.atom, program.outputs))}) }}")
        return "\n".join(lines)


F = TypeVar("F", bound=Callable[..., object])


def memoised(function: F) -> F:
    """Remember `function(program, *hashable)` for as long as the program lives."""

    @functools.wraps(function)
    def lookup(program: Program, *args: Hashable) -> object:
        key = (function, *args)
        if key not in program.derived:
            program.derived[key] = function(program, *args)
        return program.derived[key]

    return cast(F, lookup)
