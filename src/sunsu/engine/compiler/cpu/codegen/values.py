"""Values of generated code, whose operators write LLVM instructions.

The operators are the machine's: integers wrap, nothing is fused or reassociated, and division by
zero or a long shift is undefined. `maths` builds the array semantics on top of them. Where
a scalar meets a vector it is broadcast, and a Python number takes the other operand's dtype.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import BOOL, F32, F64, I32, DType

if TYPE_CHECKING:
    from sunsu.engine.compiler.cpu.codegen.builder import Function

POINTER = np.dtype(object)  # Stands for LLVM's `ptr`.

_NAMES = {np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}
_NAMES |= {BOOL: "i1", F32: "float", F64: "double", POINTER: "ptr"}
_SUFFIXES = _NAMES | {F32: "f32", F64: "f64", POINTER: "p0"}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    return _NAMES[dtype] if lanes == 1 else f"<{lanes} x {_NAMES[dtype]}>"


@functools.cache
def type_suffix(dtype: DType, lanes: int = 1) -> str:
    """The type as it is spelled in the name of an intrinsic."""
    return _SUFFIXES[dtype] if lanes == 1 else f"v{lanes}{_SUFFIXES[dtype]}"


def literal(number: float, dtype: DType) -> str:
    is_negative_zero = not number and math.copysign(1, number) < 0  # Which equals the other zero.
    return _literal(number, dtype, is_negative_zero)


@functools.lru_cache(1024)
def _literal(number: float, dtype: DType, is_negative_zero: bool) -> str:
    if dtype.kind == "f":
        rounded = float(np.float32(number)) if dtype == F32 else float(number)
        return "0x" + struct.pack(">d", rounded).hex()
    if dtype.kind == "b":
        return "true" if number else "false"
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


@functools.lru_cache(1024)
def _shuffle_mask(picks: tuple[int, ...]) -> str:
    lanes = ", ".join(f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks)
    return f"<{len(picks)} x i32> " + (f"<{lanes}>" if any(picks) else "zeroinitializer")


def _instruction(
    floating: str, signed: str, unsigned: str, neutral: int | None = None
) -> tuple[Any, Any]:
    """An operator and its reflection, given the instruction for each kind of dtype.

    It emits nothing for integers whose right operand is `neutral`.
    """
    opcodes = {"f": floating, "i": signed, "u": unsigned, "b": unsigned, "O": unsigned}
    compares = "cmp" in signed

    def emit(left: "Value", right: "Value | float") -> "Value":
        function, kind = left.function, left.dtype.kind
        if not isinstance(right, Value):
            right = function.constant(right, left.dtype, left.lanes)
        elif right.lanes != left.lanes:
            left, right = function.unify(left, right)
        if neutral is not None and right.number == neutral and kind != "f":
            return left
        name = function.named(f"{opcodes[kind]} {left.type} {left.text}, {right.text}")
        return Value(function, name, BOOL if compares else left.dtype, left.lanes)

    return emit, lambda right, left: emit(*right.function.unify(left, right))


class Value:
    """A scalar (`lanes` is 1) or a vector. Formatting one gives its type and its name."""

    __slots__ = ("dtype", "function", "lanes", "number", "text", "type")

    def __init__(
        self, function: "Function", text: str, dtype: DType, lanes: int = 1, number: Any = None
    ) -> None:
        self.function, self.text, self.dtype, self.lanes = function, text, dtype, lanes
        self.number = number  # The value of every lane, if this is such a constant.
        self.type = type_name(dtype, lanes)

    def __format__(self, specification: str = "") -> str:
        return f"{self.type} {self.text}"

    __str__ = __format__

    __add__, __radd__ = _instruction("fadd", "add", "add", neutral=0)
    __sub__, __rsub__ = _instruction("fsub", "sub", "sub", neutral=0)
    __mul__, __rmul__ = _instruction("fmul", "mul", "mul", neutral=1)
    __truediv__, __rtruediv__ = _instruction(
        "fdiv", "sdiv", "udiv", neutral=1
    )  # Integers truncate.
    __mod__, __rmod__ = _instruction("frem", "srem", "urem")
    _and, __rand__ = _instruction("", "and", "and")
    __or__, __ror__ = _instruction("", "or", "or", neutral=0)
    __xor__, __rxor__ = _instruction("", "xor", "xor", neutral=0)
    __lshift__, __rlshift__ = _instruction("", "shl", "shl", neutral=0)
    __rshift__, __rrshift__ = _instruction("", "ashr", "lshr", neutral=0)
    __lt__, __gt__ = _instruction("fcmp olt", "icmp slt", "icmp ult")
    __le__, __ge__ = _instruction("fcmp ole", "icmp sle", "icmp ule")
    eq = _instruction("fcmp oeq", "icmp eq", "icmp eq")[0]
    ne = _instruction("fcmp une", "icmp ne", "icmp ne")[0]

    def __and__(self, other: "Value | float") -> Any:
        """Known truth values are folded, so that LLVM never finds a mask to be constant."""
        if isinstance(other, Value) and self.dtype == BOOL:
            for known, rest in ((self, other), (other, self)):
                if known.number is not None:
                    return (rest if known.number else known).splat(max(self.lanes, other.lanes))
        return self._and(other)

    def __neg__(self) -> "Value":
        opcode = "fneg {}" if self.dtype.kind == "f" else "sub {} zeroinitializer,"
        return self.function.formula(
            f"{opcode.format(self.type)} {self.text}", self.dtype, self.lanes
        )

    def __invert__(self) -> "Value":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("A generated value has no truth value yet; use Function.when or select.")

    def bitcast(self, dtype: DType) -> "Value":
        """The same bits as another dtype. The number of lanes follows from the widths."""
        if _NAMES[dtype] == _NAMES[self.dtype]:
            return Value(self.function, self.text, dtype, self.lanes)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.function.formula(f"bitcast {self} to {type_name(dtype, lanes)}", dtype, lanes)

    def cast(self, dtype: DType) -> "Value":
        """C's conversion, which is undefined for a float that the integer cannot hold."""
        source, target = self.dtype.kind, dtype.kind
        if _NAMES[dtype] == _NAMES[self.dtype]:
            return self.bitcast(dtype)
        if target == "b":
            return self.ne(0)
        grows = source == "b" or dtype.itemsize > self.dtype.itemsize
        if source == "f" and target == "f":
            opcode = "fpext" if grows else "fptrunc"
        elif source == "f":
            opcode = "fptosi" if target == "i" else "fptoui"
        elif target == "f":
            opcode = "sitofp" if source == "i" else "uitofp"
        else:
            opcode = "trunc" if not grows else "sext" if source == "i" else "zext"
        text = f"{opcode} {self} to {type_name(dtype, self.lanes)}"
        return self.function.formula(text, dtype, self.lanes)

    def splat(self, lanes: int) -> "Value":
        """This scalar in every lane. A vector of that many lanes is returned as it is."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"cannot broadcast {self.lanes} lanes to {lanes}"
        if self.number is not None:
            return self.function.constant(self.number, self.dtype, lanes)
        target = self.function.target
        if self.dtype == BOOL and target.is_x86 and not target.has_cheap_masks:
            # LLVM would broadcast a byte, and widen that again wherever the mask is used.
            return (-self.cast(I32)).splat(lanes) < 0
        return self.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Value | None" = None) -> "Value":
        """The lanes numbered in `picks`, counting on into `other`. -1 picks an undefined lane."""
        function = self.function
        if len(picks) == self.lanes and all(pick in (-1, lane) for lane, pick in enumerate(picks)):
            return self
        if len(picks) == 1:
            source = other if other is not None and picks[0] >= self.lanes else self
            return source.lane(picks[0] % self.lanes)
        second = f"<{self.lanes} x {_NAMES[self.dtype]}> poison"
        second = second if other is None else other._as_vector()
        text = f"shufflevector {self._as_vector()}, {second}, {_shuffle_mask(tuple(picks))}"
        return function.formula(text, self.dtype, len(picks))

    def _as_vector(self) -> str:
        if self.lanes > 1:
            return str(self)
        vector = f"<1 x {self.type}>"
        return f"{vector} {self.function.named(f'insertelement {vector} poison, {self}, i32 0')}"

    def lane(self, number: "int | Value") -> "Value":
        if self.lanes == 1:
            return self
        position = number if isinstance(number, Value) else f"i32 {number}"
        return self.function.formula(f"extractelement {self}, {position}", self.dtype)

    def with_lane(self, number: "int | Value", scalar: "Value") -> "Value":
        if self.lanes == 1:
            return scalar
        position = number if isinstance(number, Value) else f"i32 {number}"
        text = f"insertelement {self}, {scalar}, {position}"
        return self.function.formula(text, self.dtype, self.lanes)

    def any(self) -> "Value":
        """Whether any lane of this mask is set."""
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.{type_suffix(BOOL, self.lanes)}"
        return self.function.call_external(name, BOOL, 1, self)

    def offset(self, count: "int | Value", dtype: DType) -> "Value":
        """This pointer, moved by `count` elements of `dtype`; a vector gives many pointers."""
        known = count.number if isinstance(count, Value) and count.lanes == 1 else count
        if known == 0:
            return self
        step, lanes = (count, count.lanes) if isinstance(count, Value) else (f"i64 {count}", 1)
        text = f"getelementptr [{dtype.itemsize} x i8], {self.type} {self.text}, {step}"
        return Value(self.function, self.function.named(text), POINTER, max(lanes, self.lanes))


class Pair(NamedTuple):
    """An element in two parts: a complex number, or the two words of a random key."""

    first: Value
    second: Value


class Variable:
    """A mutable local. It is a stack slot, which LLVM promotes to a register."""

    def __init__(self, initial: Value) -> None:
        self.function, self.dtype, self.lanes = initial.function, initial.dtype, initial.lanes
        self.slot = self.function.reserve(initial.type)
        self.set(initial)

    def get(self) -> Value:
        text = f"load {type_name(self.dtype, self.lanes)}, ptr {self.slot.text}"
        return self.function.value(text, self.dtype, self.lanes)

    def set(self, value: Value) -> None:
        self.function.line(f"store {value.splat(self.lanes)}, {self.slot}")
