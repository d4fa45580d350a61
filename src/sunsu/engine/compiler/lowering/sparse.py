"""Divides a product with a sparse matrix among tasks, in one of the ways of `routines/sparse.py`.

The choice depends on shapes and on the order of the indices, and never on the number of threads.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import F32, F64, I32, I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function
from sunsu.engine.compiler.cpu.routines.sparse import Task, Vector
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Branch, Routine, RoutineCall, View
from sunsu.engine.compiler.lowering.reductions import reduced
from sunsu.engine.compiler.lowering.scatters import power_of_two_within, spaced
from sunsu.engine.compiler.lowering.state import (
    Lazy,
    Lowering,
    flat_index,
    lowers,
    positions,
    stored,
)
from sunsu.engine.core import ArrayType, Equation

_ELEMENT_CYCLES = 4
_TASK_CYCLES = 100_000
_MOST_TASKS = 64
_MOST_COPIES = 16


class _Product(NamedTuple):
    """The operands in memory, the rows and columns first, and the sizes that `Task` describes."""

    lowering: Lowering
    operands: Sequence[View]
    dtype: DType
    elements: int
    height: int
    length: int
    width: int

    @property
    def cycles(self) -> int:
        vectors = self.width * self.dtype.itemsize // self.lowering.target.vector_bytes
        return (self.elements + self.height) * (_ELEMENT_CYCLES + 4 * vectors)

    @property
    def tasks(self) -> int:
        return power_of_two_within(self.cycles // _TASK_CYCLES, _MOST_TASKS)

    @property
    def copies(self) -> int:
        """As many as cost a small part of the product to clear and to add up."""
        in_a_row = self.elements // self.height
        affordable = max(in_a_row // (2 if self.width == 1 else 4), min(in_a_row, 2))
        return power_of_two_within(affordable, min(self.tasks, _MOST_COPIES))

    def run(self, work: Callable[..., None], tasks: int, *outputs: Buffer) -> None:
        """`work` gets a `Task`, the other operands, and the outputs."""
        views = self.operands
        sizes = self.elements, self.height, self.length, self.width

        def emit(function: Function, call: RoutineCall) -> None:
            rows, columns, *others = (
                Vector(pointer, view.buffer.dtype, view.strides[0])
                for pointer, view in zip(call.pointers, views)
            )
            operands = [x if len(v.shape) == 1 else x.pointer for x, v in zip(others, views[2:])]
            with function.loop(call.begin, call.end) as number:
                task = Task(rows, columns, self.dtype, *sizes, number, tasks)
                work(task, *operands, *call.pointers[len(views) :])

        routine = Routine("sparse_product", views, outputs, emit, tasks, self.cycles)
        routine.sources = tuple(self.lowering.fused | {self.lowering.source})
        self.lowering.append(routine)

    def by_copies(self, work: Callable[..., None], result: Buffer) -> None:
        spacing = spaced(result.size)
        copies = Buffer(self.dtype, self.copies * spacing) if self.copies > 1 else result
        self.run(functools.partial(work, spacing=spacing), self.copies, copies)
        if self.copies > 1:
            shape = self.copies, result.size
            terms = Lazy(shape, ex.load(copies, ex.index(zip(positions(shape), (spacing, 1)))))
            total = reduced(self.lowering, terms, [0], "add")
            self.lowering.write(result, flat_index(total.shape), total)

    def by_rows_if_sorted(self, result: Buffer) -> None:
        lowering, failures = self.lowering, Buffer(I32, self.tasks)
        self.run(Task.sorted_list, self.tasks, result, failures)
        failed = lowering.dense(reduced(lowering, stored(failures, (self.tasks,)), [0], "maximum"))
        with lowering.nested() as block:
            self.by_copies(Task.listed, result)
        lowering.append(Branch(failed, [[], block]))


def _in_memory(lowering: Lowering, *operands: Lazy) -> list[View]:
    return [lowering.view(x, contiguous=len(x.shape) > 1) for x in operands]


def _is_native(
    left: ArrayType, right: ArrayType, rows: ArrayType, columns: ArrayType, **params: object
) -> bool:
    has_types = left.dtype in (F32, F64) and {rows.dtype, columns.dtype} <= {I32, I64}
    return has_types and all(each.size for each in (left, right, rows, columns))


def _suits_product(
    data: ArrayType, rows: ArrayType, columns: ArrayType, x: ArrayType, size: int,
    pointers: str | None,
) -> bool:  # fmt: skip
    """Where copies cannot be afforded, `scatter` can still divide wide rows among tasks."""
    has_tasks = x.shape[1] == 1 or pointers == "rows" or data.size >= 2 * size
    return has_tasks and _is_native(data, x, rows, columns)


@lowers("sparse_product", when=_suits_product)
def _sparse_product(
    lowering: Lowering, equation: Equation, data: Lazy, rows: Lazy, columns: Lazy, x: Lazy
) -> Lazy:
    height, (length, width) = equation.params["size"], x.shape
    operands, result = _in_memory(lowering, rows, columns, data, x), Buffer(x.dtype, height * width)
    product = _Product(lowering, operands, x.dtype, data.size, height, length, width)
    if equation.params["pointers"] == "rows":
        product.run(Task.compressed_rows, product.tasks, result)
    elif equation.params["pointers"] == "columns":
        product.by_copies(Task.compressed_columns, result)
    elif product.tasks == 1:
        product.by_copies(Task.listed, result)
    else:
        product.by_rows_if_sorted(result)
    return stored(result, (height, width))


@lowers("sampled_product", when=_is_native)
def _sampled_product(
    lowering: Lowering, equation: Equation, left: Lazy, right: Lazy, rows: Lazy, columns: Lazy
) -> Lazy:
    (height, width), result = left.shape, Buffer(left.dtype, columns.size)
    operands = _in_memory(lowering, rows, columns, left, right)
    product = _Product(lowering, operands, left.dtype, columns.size, height, right.shape[0], width)
    work = functools.partial(Task.sampled, is_compressed=equation.params["is_compressed"])
    product.run(work, product.tasks, result)
    return stored(result, columns.shape)
