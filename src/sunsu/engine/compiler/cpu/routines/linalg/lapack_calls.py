"""Calling Fortran from generated code, once for each matrix of a stack.

LAPACK reads matrices by columns and overwrites them. So each operand is copied in transposed, which
fuses with whatever computes it, and each result is read transposed, which is free.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import I32, I64, U8, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.context import emit_external, null
from sunsu.engine.compiler.cpu.routines.linalg.stacks import transposed
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall, View
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, stored
from sunsu.engine.core import Shape
from sunsu.engine.primitives.linalg.fortran import checked_size, routine_name
from sunsu.engine.primitives.linalg.threads import PER_THREAD_SETTERS

Argument: TypeAlias = Value | str | int

_LARGEST_ON_STACK = 1 << 16  # Bytes of one workspace.


def by_columns(buffer: Buffer, shape: Shape) -> Lazy:
    return transposed(stored(buffer, (*shape[:-2], shape[-1], shape[-2])))


class Fortran:
    """Emits calls to the routines for one dtype, and small loops over their matrices."""

    def __init__(self, f: Function, context: Value, dtype: DType) -> None:
        self.f, self.context, self.dtype = f, context, dtype
        self.real = dtypes.real_dtype(dtype)
        self.parts = dtype.itemsize // self.real.itemsize

    def _limit_threads(self) -> None:
        """Where BLAS has a limit for each thread, Python has set it only for the caller's."""
        for name in PER_THREAD_SETTERS:
            setter = emit_external(self.f, self.context, f"threads:{name}")
            with self.f.when(setter.ne(null(self.f))):
                self.f.call(setter, None, 1, self.f.constant(1, I32))

    def _reference(self, argument: Argument) -> Value:
        """Fortran takes everything by address: letters and integers too."""
        if isinstance(argument, Value) and argument.dtype != I32:
            return argument
        slot, f = self.f.scratch(16), self.f
        if isinstance(argument, str):
            f.store(slot, f.constant(ord(argument), U8))
        elif isinstance(argument, int):
            f.store(slot, f.constant(checked_size(argument), I32))
        else:
            f.store(slot, argument)
        return slot

    def _call(self, name: str, arguments: Sequence[Argument]) -> None:
        self._limit_threads()
        address = emit_external(self.f, self.context, f"lapack:{routine_name(name, self.dtype)}")
        self.f.call(address, None, 1, *map(self._reference, arguments))

    def lapack(self, name: str, *arguments: Argument, finite: Value | None = None) -> Value:
        """Call a routine, and say whether it failed.

        A refusal raises when the program ends, unless `finite` is false: some report a NaN so.
        """
        f, slot = self.f, self._reference(0)
        self._call(name, [*arguments, slot])
        info = f.load(slot, I32)
        with f.when(info < 0 if finite is None else (info < 0) & finite, rare=True):
            f.store(emit_external(f, self.context, f"refusal:{name}"), info.cast(I64))
        return info.ne(0)

    def fill(self, pointer: Value, count: int | Value, number: float, real: bool = False) -> None:
        """Set both parts of `count` elements; or with `real`, that many real numbers."""
        with self.f.loop(0, count if real else count * self.parts) as i:
            self.f.store(pointer.offset(i, self.real), self.f.constant(number, self.real))

    def clear_triangle(self, matrix: Value, size: int, lower: bool) -> None:
        """Set all that lies below the diagonal to zero, or all that lies above it."""
        with self.f.loop(0, size) as column:
            start, count = (column + 1, size - 1 - column) if lower else (0, column)
            self.fill(matrix.offset(column * size + start, self.dtype), count, 0)

    def largest(self, pointer: Value, count: int) -> Value:
        """The largest size of a part of these elements. It is NaN if any is."""
        f, bits = self.f, I32 if self.real.itemsize == 4 else I64
        most = Variable(f.constant(0, bits))
        with f.loop(0, count * self.parts) as i:
            size = f.intrinsic("fabs", f.load(pointer.offset(i, self.real), self.real))
            most.set(f.intrinsic("smax", size.bitcast(bits), most.get()))
        return most.get().bitcast(self.real)


def for_each_matrix(
    lowering: Lowering,
    name: str,
    shape: Sequence[int],
    outputs: Sequence[Buffer],
    body: Callable[..., None],
    workspaces: Sequence[tuple[DType, int]] = (),
    inputs: Sequence[View] = (),
) -> None:
    """Emit `body(fortran, *inputs, *outputs, *workspaces)` on pointers to one matrix's share.

    `shape` is that of the stack. The matrices are spread over the pool, one call to a thread.
    """
    count = math.prod(shape[:-2])
    fits = [dtype.itemsize * size <= _LARGEST_ON_STACK for dtype, size in workspaces]
    spilled = [
        Buffer(dtype, count * size) for (dtype, size), fit in zip(workspaces, fits) if not fit
    ]
    shares = [(view.buffer.dtype, math.prod(view.shape) // count) for view in inputs]
    shares += [(buffer.dtype, buffer.size // count) for buffer in (*outputs, *spilled)]

    def emit(f: Function, call: RoutineCall) -> None:
        with f.loop(call.begin, call.end) as number:
            pointers = [
                p.offset(number * size, dtype) for p, (dtype, size) in zip(call.pointers, shares)
            ]
            operands = len(pointers) - len(spilled)
            large = iter(pointers[operands:])
            rooms = [
                f.scratch(dtype.itemsize * size) if fit else next(large)
                for (dtype, size), fit in zip(workspaces, fits)
            ]
            body(Fortran(f, call.context, outputs[0].dtype), *pointers[:operands], *rooms)

    cycles = count * (500 + shape[-1] * shape[-2] * (20 + min(shape[-2:]) // 8))
    written = [*outputs, *spilled]
    lowering.append(Routine(name, inputs, written, emit, count, cycles, sources=(lowering.source,)))
