"""`Executable`: a program's machine code, ready to be called on arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sunsu.engine.base.activity import Kind, Span, profilers
from sunsu.engine.base.dtypes import U8
from sunsu.engine.compiler.cpu.context import Slot
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Program, Tracer, escaped
from sunsu.engine.core.background import in_background
from sunsu.engine.runtime import memory, trampoline
from sunsu.engine.runtime.code import Code, code_for
from sunsu.engine.runtime.host import Server
from sunsu.engine.runtime.trampoline import Field

if TYPE_CHECKING:
    from sunsu.engine.compiler.ir.statements import HostFunction

_BRIEF_ELEMENTS = 2048
_LARGEST_BYTES = 1 << 56  # Beyond any address space, and safe from overflow in 64-bit offsets.


def _is_brief(program: Program) -> bool:
    """Whether the program ends sooner than another thread could make use of the GIL."""
    elements = 0
    for equation in program.equations:
        elements += sum(atom.type.size for atom in (*equation.inputs, *equation.outputs))
        if elements > _BRIEF_ELEMENTS or equation.primitive.holds_programs:
            return False
    return True


def _check_sizes(program: Program) -> None:
    for equation in program.equations:
        for var in equation.outputs:
            if var.type.size > _LARGEST_BYTES // 16:
                raise memory.out_of_memory(var.type.nbytes)
        for inner in equation.programs():
            _check_sizes(inner)


def runner(code: Code, host_calls: Sequence["HostFunction"], brief: bool) -> Callable[..., object]:
    """A function that runs the code on bare buffers. If `brief`, it keeps the GIL."""
    image, pool = code.image, None
    if image.parallel:
        from sunsu.engine.runtime.pool import the_pool  # Small programs start sooner without it.

        pool = the_pool()
    fields = pool.slots if pool else {}
    fields[Field.RELEASES_GIL] = image.parallel or not brief
    server = Server(host_calls, pool)
    run = _builtin(code, server, fields)  # Which also loads the libraries that the code calls.
    # Callbacks and collectives must stay on the caller's thread.
    is_tied = host_calls or any(name.startswith("devices:") for name in image.externals)
    if image.has_long_routine and not is_tied:
        return functools.partial(_run_in_background, code, server, fields)
    return run


def _run_in_background(
    code: Code, server: Server, fields: dict[int, int], *buffers: np.ndarray
) -> None:
    """Let Ctrl-C abandon a routine. The program then stops as soon as that routine ends."""
    abandoned = np.zeros(1, np.uint64)

    def serve(request: int, pointers: int) -> None:
        if abandoned[0]:
            raise KeyboardInterrupt
        server(request, pointers)

    try:
        in_background(_builtin(code, serve, fields | {Slot.DUE: abandoned.ctypes.data}), *buffers)
    finally:
        abandoned[0] = 1


def _builtin(code: Code, server: Callable[..., None], fields: dict[int, int]) -> Callable[..., Any]:
    image = code.image
    bind = functools.partial(trampoline.builtin, code.library, server, fields)
    if not image.externals:
        return bind(())
    from sunsu.engine.runtime import externals  # Few programs need linear algebra's modules.

    return externals.linked(image.externals, bind)


class Executable:
    """A compiled program. Call it on concrete arrays to get a list of them.

    The caller must delete the arrays that it donates, as their buffers may now hold results.

    Attributes:
        run: `(*inputs, *allocated)`, on bare buffers, which it does not check.
        allocations: for each output, then for the arena if one is needed, a function
            and the arguments with which it makes the buffer.
        aliases: for an output that must be the memory of a donated input, that input's position.
    """

    # What runs every program while a timeline is recorded.
    substitute: ClassVar[Callable[["Executable", Sequence[object]], None] | None] = None

    def __init__(self, program: Program, donated: tuple[int, ...], name: str) -> None:
        _check_sizes(program)
        # A copy, as the program itself holds this object, and a cycle would delay freeing both.
        self.program = Program(program.inputs, program.equations, program.outputs)
        self.donated, self.name = donated, name
        self.input_types, self.output_types = program.input_types, program.output_types
        self._code, host_calls, is_new = code_for(program, donated)
        self.origin = "new machine code" if is_new else "machine code from the cache"
        self.run = runner(self._code, host_calls, _is_brief(program))
        self.aliases, self.arena_bytes = self._code.image.aliases, self._code.image.arena_bytes
        # Only a pooled buffer is aligned as an arena must be.
        arena = ArrayType((max(self.arena_bytes, memory.POOLED_BYTES),), U8)
        scratch = [arena] if self.arena_bytes else []
        self.allocations = [memory.allocation(t) for t in self.output_types + scratch]

    writable_buffer = staticmethod(memory.writable_buffer)

    def __call__(self, *arrays: ConcreteArray) -> list[ConcreteArray]:
        types, expected = [array.type for array in arrays], self.input_types
        if types != expected and not (
            len(types) == len(expected) and all(map(ArrayType.matches, types, expected))
        ):
            raise TypeError(f"This code was compiled for {expected}, not for {types}.")
        try:
            inputs: list[object] = [array.buffer for array in arrays]
        except AttributeError:
            given: Sequence[Array] = arrays
            raise escaped(next(each for each in given if isinstance(each, Tracer))) from None
        if self.aliases:
            outputs = self._outputs_in_place(arrays, inputs)
        else:
            outputs = [allocate(*args) for allocate, args in self.allocations]
        (self.profiled_run if profilers else self.run)(*inputs, *outputs)
        return list(map(ConcreteArray, self.output_types, outputs))

    def profiled_run(self, *buffers: object) -> None:
        """`run`, as a span that profilers hear of."""
        if Executable.substitute is not None:
            return Executable.substitute(self, buffers)
        with Span(Kind.CALL, self.name):
            self.run(*buffers)

    def _outputs_in_place(
        self, arrays: Sequence[ConcreteArray], inputs: list[object]
    ) -> list[np.ndarray]:
        outputs = []
        for position, (allocate, args) in enumerate(self.allocations):
            donor = self.aliases.get(position)
            if donor is None:
                outputs.append(allocate(*args))
                continue
            # The other inputs stay in the list, so an array passed twice counts as shared.
            inputs[donor] = None
            outputs.append(memory.writable_buffer(arrays[donor], self.output_types[position]))
            inputs[donor] = outputs[-1]
        return outputs
