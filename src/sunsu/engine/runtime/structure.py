"""Describes a program as text that is the same, in any process, only if its code would be."""

import enum
import itertools
import sys

import numpy as np

from sunsu.engine.base.dtypes import ExtendedDType
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.base.placement.shardings import Sharding
from sunsu.engine.core import ArrayType, Atom, Equation, Literal, MultiPrimitive, Primitive, Program

_PLAIN = (int, str, bytes, type(None), np.dtype, ExtendedDType, enum.Enum)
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
    return primitive in _built_in


class _Describer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[object, str] = {}  # Of the types, primitives and programs met so far.

    def define(self, thing: object, text: str) -> str:
        self.lines.append(text)
        name = self.names[thing] = f"#{len(self.lines)}"
        return name

    def type(self, type: ArrayType) -> str:
        return self.names.get(type) or self.new_type(type)

    def new_type(self, type: ArrayType) -> str:
        if type.kind == "k" and type.dtype.generator:
            raise _Opaque
        return self.define(type, repr(type))

    def primitive(self, primitive: Primitive) -> str:
        if not _is_built_in(primitive):
            raise _Opaque
        return self.define(primitive, primitive.name)

    def param(self, value: object) -> str:
        if isinstance(value, float | complex | np.generic):  # By its bits: a NaN has a sign.
            return f"{type(value).__name__}:{np.array(value).tobytes().hex()}"
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.param, value))})"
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

        def bind(var: Atom) -> str:
            numbers[var] = str(len(numbers))
            return self.type(var.type)

        def use(atom: Atom) -> str:
            if isinstance(atom, Literal):
                return f"{self.type(atom.type)}:{atom.value.buffer.tobytes().hex()}"
            return numbers[atom]

        lines = [" ".join(map(bind, program.inputs))]
        for equation in program.equations:
            operands = " ".join(map(use, equation.inputs))
            results = " ".join(map(bind, equation.outputs))
            lines.append(f"{self.operation(equation)}({operands}){results}")
        lines.append(" ".join(map(use, program.outputs)))
        return self.define(program, ";".join(lines))


def describe(program: Program) -> str | None:
    """The structure of a program, without its source lines. None if text cannot capture it."""
    describer = _Describer()
    try:
        describer.program(program)
    except _Opaque:
        return None
    return "\n".join(describer.lines)
