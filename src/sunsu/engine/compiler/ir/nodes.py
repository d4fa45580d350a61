"""Expressions: one element of an array, as a function of its position.

    Expr  = Const | Load(buffer, index, mask) | Op(name, operands) | Choice(index, options) | Index
    Index = offset + sum(stride * (Axis | Expr))

An `Axis` only ever appears as a term of an `Index`; any other term makes a load a gather. Build
expressions with the functions of `expr`.
"""

import itertools
from typing import Any, TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import KINDS, DType
from sunsu.engine.core import Params

Terms: TypeAlias = tuple[tuple["Expr", int], ...]
SMALL = 64  # An array of up to this many elements can stay in vector registers.
RANGES = {d: (int(np.iinfo(d).min), int(np.iinfo(d).max)) for d in KINDS if d.kind in "iu"}
_NOTHING: frozenset["Axis"] = frozenset()
_serials = itertools.count()


class Buffer:
    """Flat memory for `size` elements.

    `role` is "input", "output", "constant" (with `data`) or "temporary". Buffers that come to
    share their memory have the same `home`.
    """

    def __init__(self, dtype: DType, size: int, role: str = "temporary") -> None:
        self.dtype, self.size, self.role = dtype, size, role
        self.nbytes: int = size * dtype.itemsize
        self.home = self
        self.bounds: tuple[int, int] | None = None  # Of its values, if they are positions.
        self.limits: tuple[Expr, Expr] | None = None  # A counter's bounds, in outer counters.
        self.data = b""

    @property
    def capacity(self) -> int:
        """The elements that it has room for: a whole vector, if it is to be held in one."""
        padded = self.home.role == "temporary" and 0 < self.size <= SMALL
        return power_of_two_above(self.size) if padded else self.size


def power_of_two_above(number: int) -> int:
    return 1 << (number - 1).bit_length()


class Expr:
    """The base of all expressions.

    `own_cost` counts the instructions of this node. `cost` adds those of its operands, and `size`
    counts nodes, both as in a tree.
    """

    __slots__ = (
        "axes",
        "bounds",
        "cost",
        "dtype",
        "limits",
        "operands",
        "own_cost",
        "serial",
        "size",
    )

    def __init__(self, dtype: DType, operands: tuple["Expr", ...] = (), own_cost: int = 0) -> None:
        axes, cost, size = _NOTHING, own_cost, 1
        for operand in operands:
            if operand.axes is not axes and not operand.axes <= axes:
                axes = axes | operand.axes if axes else operand.axes
            cost += operand.cost
            size += operand.size
        self.dtype, self.operands, self.own_cost = dtype, operands, own_cost
        self.axes: frozenset[Axis] = axes
        self.cost: int = cost
        self.size: int = size
        self.bounds = RANGES.get(dtype, (0, 0))  # Inclusive, and only meaningful for integers.
        self.limits: tuple[Expr, Expr] | None = None  # Those of the counter that it loads.
        self.serial = next(_serials)  # Its age, by which the terms of an index are ordered.

    @property
    def affine(self) -> tuple[Terms, int]:
        """This integer as terms and an offset."""
        return ((self, 1),), 0


class Const(Expr):
    __slots__ = ("value",)
    value: Any

    @property
    def affine(self) -> tuple[Terms, int]:
        return (), int(self.value)


class Axis(Expr):
    """A position that runs from 0 to `extent`. Axes are numbered from the right, from zero."""

    __slots__ = ("extent", "number")
    number: int
    extent: int


class Index(Expr):
    __slots__ = ("affine", "offset", "terms")
    terms: Terms
    offset: int
    affine: tuple[Terms, int]


class Load(Expr):
    """An element of a buffer. Where `mask` is false nothing is read, and the value is zero."""

    __slots__ = ("buffer", "index", "mask")
    buffer: Buffer
    index: Expr
    mask: Expr | None


class Op(Expr):
    """An elementwise primitive, or one of the compiler's own: `within` or `wrapped`."""

    __slots__ = ("name", "params")
    name: str
    params: Params


class Choice(Expr):
    """`options[index]`: a short axis whose elements have unrelated formulas, as after `stack`."""

    __slots__ = ()
