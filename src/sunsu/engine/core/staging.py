"""Staging: running a Python function on tracers, to record it as a `Program`."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sunsu.engine.core.array import Array, ArrayLike
from sunsu.engine.core.concrete import ConcreteArray, as_array, epochs
from sunsu.engine.core.primitive import Primitive
from sunsu.engine.core.program import Atom, Equation, Literal, Program, Var
from sunsu.engine.core.rules import Params
from sunsu.engine.core.source import user_source
from sunsu.engine.core.trace import Trace, Tracer, escaped, running_traces
from sunsu.engine.core.types import ArrayType


class Staged(NamedTuple):
    """A program, and the values that it closed over. They are its leading inputs."""

    program: Program
    captured: list[Array]


class JitTracer(Tracer):
    """A value of the program that is being recorded."""

    __slots__ = ("variable",)
    owner: "StagingTrace"

    def __init__(self, owner: "StagingTrace", var: Var) -> None:
        self.owner, self.variable, self.type = owner, var, var.type

    def provenance(self) -> str:
        return self.owner.describe(self.variable)


class StagingTrace(Trace):
    """Records every primitive, even one whose operands are all known."""

    is_abstract = False  # Whether only the types of the program are wanted, so that it never runs.

    def __init__(self, name: str, input_names: Callable[[], Sequence[str]] | None = None) -> None:
        super().__init__()
        self.name, self.input_names = name, input_names
        self.inputs: list[Var] = []
        self.equations: list[Equation] = []
        self.captures: dict[int, tuple[Var, Array]] = {}

    def new_input(self, type: ArrayType) -> JitTracer:
        self.inputs.append(Var(type))
        return JitTracer(self, self.inputs[-1])

    def atom(self, value: Array) -> Atom:
        """How the program refers to `value`. Anything from outside becomes an input."""
        if isinstance(value, JitTracer) and value.owner is self:
            return value.variable
        if isinstance(value, ConcreteArray):
            is_number = not value.local.buffer.ndim and value.type.kind != "k"
            if is_number and value.epoch >= epochs.current:
                return Literal(value.known_value())  # Which tells the guards that it was read.
        elif isinstance(value, Tracer) and value.owner.ended:
            raise escaped(value)
        if id(value) not in self.captures:
            self.captures[id(value)] = Var(value.type), value
        return self.captures[id(value)][0]

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        if primitive.inlined:
            return self.inline(params["program"], args)
        return self.record(primitive, args, params)

    def inline(self, program: Program, args: Sequence[Array]) -> list[Array]:
        """Copy the equations of `program`. Their types are known, so no rule runs again."""

        def copy(equation: Equation, inputs: list[Atom]) -> list[Var]:
            outputs = [Var(var.type) for var in equation.outputs]
            self.equations.append(
                Equation(equation.primitive, inputs, outputs, equation.params, equation.source)
            )
            return outputs

        results = program.interpret(map(self.atom, args), copy, self.atom)
        return [a.value if isinstance(a, Literal) else JitTracer(self, a) for a in results]

    def record(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        """Append one equation, and return tracers for its results."""
        inputs = [self.atom(arg) for arg in args]
        types = primitive.result_types(args, params)
        outputs = [Var(each) for each in types] if primitive.multiple_results else [Var(types)]
        self.equations.append(Equation(primitive, inputs, outputs, params, user_source()))
        if primitive.multiple_results:
            return [JitTracer(self, var) for var in outputs]
        return JitTracer(self, outputs[0])

    def finish(self, results: Sequence[ArrayLike]) -> Staged:
        outputs = [self.atom(as_array(result)) for result in results]
        inputs = [var for var, _ in self.captures.values()] + self.inputs
        captured = [value for _, value in self.captures.values()]
        return Staged(Program(inputs, self.equations, outputs), captured)

    def describe(self, var: Var) -> str:
        """Say which line made `var`, and which arguments it depends on."""
        needed: set[Atom] = {var}
        made = ""
        for equation in reversed(self.equations):
            if not needed.isdisjoint(equation.outputs):
                made = made or f" It was made at {equation.source}."
                needed.update(equation.inputs)
        names = self.input_names() if self.input_names else ()
        used = [name for name, each in zip(names, self.inputs, strict=False) if each in needed]
        if used:
            return f"It depends on the argument {', '.join(used[:5])} of {self.name}.{made}"
        return f"Inside {self.name} every array operation is traced, even on constants.{made}"


_epoch_numbers = itertools.count(1)


def is_staging() -> bool:
    """Whether this thread is recording a program, under whatever other transformations."""
    return any(type(trace) is StagingTrace for trace in running_traces())


@contextlib.contextmanager
def scalars_captured() -> Iterator[None]:
    """Inside this block, scalar arrays that were made before it are captured like larger ones.

    As literals they would give better code, but whoever is handed a program with its constants
    may replace those, or differentiate by them.
    """
    outer, epochs.current = epochs.current, next(_epoch_numbers)
    try:
        yield
    finally:
        epochs.current = outer


def stage(
    function: Callable[..., Sequence[ArrayLike]],
    types: Sequence[ArrayType],
    name: str = "a traced function",
    input_names: Callable[[], Sequence[str]] | None = None,
) -> Staged:
    """Record `function`, which takes one array for each of `types` and returns a list of arrays.

    `name` and `input_names` serve error messages, so the latter is only called for one.
    """
    with StagingTrace(name, input_names) as trace:
        results = function(*[trace.new_input(each) for each in types])
        return trace.finish(results)
