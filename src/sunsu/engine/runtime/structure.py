"""Describes a program as text that is the same, in any process, only if its code would be."""

import enum
import itertools
import sys
from collections.abc import Sequence

import numpy as np

from sunsu.engine.base.dtypes import ExtendedDType
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.base.placement.shardings import Sharding
from sunsu.engine.core import (
    ArrayType,
    Atom,
    Equation,
    Literal,
    MultiPrimitive,
    Primitive,
    Program,
    Var,
)

_PLAIN = (int, str, bytes, type(None), ExtendedDType, enum.Enum)
_NUMBERS = (float, complex, np.generic)
_PRIMITIVE_CLASSES = {Primitive, MultiPrimitive}
_WITHOUT_PRIMITIVES = ("sunsu.engine.base.", "sunsu.engine.compiler.", "sunsu.engine.guards.")

# The engine's own primitives, as far as their modules are loaded.
_built_in: set[Primitive] = set()


class _Opaque(Exception):
    """The program holds something that text cannot identify, such as a Python function."""


def _is_built_in(primitive: Primitive) -> bool:
    """Whether the primitive's name settles its meaning, given the version of Sunsu."""
    if primitive not in _built_in:
        # Its rules cannot tell, since a user may build a primitive out of the engine's.
        for name, module in sys.modules.copy().items():
            if name.startswith("sunsu.engine.") and not name.startswith(_WITHOUT_PRIMITIVES):
                found = list(vars(module).values())
                is_primitive = map(_PRIMITIVE_CLASSES.__contains__, map(type, found))
                _built_in.update(itertools.compress(found, is_primitive))
                if primitive in _built_in:
                    break
    return primitive in _built_in


class _Describer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[object, str] = {}  # Of the dtypes, types, primitives and programs so far.

    def define(self, thing: object, text: str) -> str:
        self.lines.append(text)
        name = self.names[thing] = f"#{len(self.lines)}"
        return name

    def type(self, type: ArrayType) -> str:
        if name := self.names.get(type):
            return name
        if type.kind == "k" and type.dtype.generator:
            raise _Opaque
        return self.define(type, repr(type))

    def literal(self, literal: Literal) -> str:
        return f"{self.type(literal.type)}:{literal.value.buffer.tobytes().hex()}"

    def primitive(self, primitive: Primitive) -> str:
        if not _is_built_in(primitive):
            raise _Opaque
        return self.define(primitive, primitive.name)

    def param(self, value: object) -> str:
        if isinstance(value, (tuple, list)):
            return f"({','.join(map(self.param, value))})"
        if isinstance(value, _NUMBERS):  # By its bits: a NaN has a sign.
            return f"{type(value).__name__}:{np.array(value).tobytes().hex()}"
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, np.dtype):  # Whose `repr` is slow.
            return self.names.get(value) or self.define(value, repr(value))
        if isinstance(value, frozenset):
            return f"{{{','.join(sorted(map(self.param, value)))}}}"
        if isinstance(value, Program):
            return self.names.get(value) or self.program(value)
        if isinstance(value, ArrayType):
            return self.type(value)
        if isinstance(value, Mesh):
            devices = [(each.id, each.process_index) for each in value.device_list]
            return self.param((value.shape_tuple, devices, job.process_index))
        if isinstance(value, Sharding):
            return "sharding"  # It changes nothing that is computed.
        raise _Opaque

    def operation(self, equation: Equation) -> str:
        primitive, params = equation.primitive, equation.params
        name = self.names.get(primitive) or self.primitive(primitive)
        is_inlined = "program" in params and primitive.expand is None and primitive.effects is None
        for key, value in params.items():
            try:
                name += f" {key}={self.param(value)}"
            except _Opaque:
                # Where the compiler inlines the program, derivative rules beside it do not matter.
                if key == "program" or not is_inlined:
                    raise
        return name

    def program(self, program: Program) -> str:
        numbers: dict[Atom, str] = {}

        def bound(variables: Sequence[Var]) -> str:
            types = []
            for var in variables:
                numbers[var] = str(len(numbers))
                types.append(self.type(var.type))
            return " ".join(types)

        def used(atoms: Sequence[Atom]) -> str:
            return " ".join(
                [self.literal(a) if isinstance(a, Literal) else numbers[a] for a in atoms]
            )

        lines = [bound(program.inputs)]
        for each in program.equations:
            lines.append(f"{self.operation(each)}({used(each.inputs)}){bound(each.outputs)}")
        lines.append(used(program.outputs))
        return self.define(program, ";".join(lines))


def describe(program: Program) -> str | None:
    """The structure of a program, without its source lines. None if text cannot capture it."""
    describer = _Describer()
    try:
        describer.program(program)
    except _Opaque:
        return None
    return "\n".join(describer.lines)
