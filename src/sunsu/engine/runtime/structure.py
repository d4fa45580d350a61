"""Describes a program as text that is the same, in any process, only if its code would be."""

import enum
from typing import Any

import numpy as np

from sunsu.engine.base.dtypes import ExtendedDType
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.base.placement.shardings import Sharding
from sunsu.engine.core import ArrayType, Atom, Equation, Literal, Primitive, Program
from sunsu.engine.runtime.disk import SOURCE_PACKAGES

_PLAIN = (int, float, complex, str, bytes, type(None), np.dtype, ExtendedDType, enum.Enum)
_OWN_MODULES = tuple(f"sunsu.engine.{name}." for name in SOURCE_PACKAGES)


class _Opaque(Exception):
    """The program holds something that text cannot identify, such as a Python function."""


def _is_built_in(primitive: Primitive) -> bool:
    """Whether the primitive's name settles its meaning, given the version of Sunsu."""
    rule = primitive.expand or primitive.infer
    while hasattr(rule, "func"):
        rule = rule.func
    module = getattr(rule, "__module__", None) or ""
    return type(primitive) is Primitive and module.startswith(_OWN_MODULES)


class _Describer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Any, str] = {}  # Of the types, primitives and programs met so far.

    def define(self, thing: Any, text: str) -> str:
        self.lines.append(text)
        name = self.names[thing] = f"#{len(self.lines)}"
        return name

    def type(self, type: ArrayType) -> str:
        return self.names.get(type) or self.define(type, repr(type))

    def primitive(self, primitive: Primitive) -> str:
        if not _is_built_in(primitive):
            raise _Opaque
        return self.define(primitive, primitive.name)

    def param(self, value: Any) -> str:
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
        if isinstance(value, np.generic):
            return f"{value.dtype}:{value.tobytes().hex()}"
        raise _Opaque

    def operation(self, equation: Equation) -> str:
        primitive, params = equation.primitive, equation.params
        name = self.names.get(primitive) or self.primitive(primitive)
        if "program" in params and primitive.expand is None and primitive.effects is None:
            # The compiler inlines the program, so the derivative rules beside it do not matter.
            params = {k: v for k, v in params.items() if isinstance(v, (Program, *_PLAIN))}
        return name + "".join([f" {key}={self.param(value)}" for key, value in params.items()])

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
