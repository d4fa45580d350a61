"""Discharging: turning the loads and stores of a program into its inputs and outputs.

A loop, a branch or a call is discharged when it is applied, so a program has loads and stores only
among its own equations, never in the programs that those hold.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sunsu.engine import core
from sunsu.engine.base.settings import active
from sunsu.engine.core import Array, ArrayType, Equation, Params, Primitive, Program, user_source
from sunsu.engine.core.references import AbstractRef, Reference, touches_references
from sunsu.engine.core.trace import EAGER, current
from sunsu.engine.dispatch import jit
from sunsu.engine.guards.record import share_record
from sunsu.engine.references.cells import Ref, load, store, unreachable
from sunsu.engine.transforms.functions import Traced
from sunsu.engine.transforms.state import Keeper, State, Threaded

# Outside jit, a loop copies its carry. From this size on, it is cheaper to jit it and donate.
_DONATED_BYTES = 1 << 20

# These discharge their programs, or never run them. Any other can only read from a reference.
_DISCHARGING = frozenset({
    "jit", "scan", "while_loop", "fori_loop", "map", "cond", "switch", "checkpoint", "eval_shape",
    "make_jaxpr", "closure_convert", "print_saved_residuals", "abstract evaluation",
})  # fmt: skip


def accessed(programs: Iterable[Program]) -> dict[Ref, bool]:
    """The references that these programs use, in order, and whether they write to each."""
    found: dict[Ref, bool] = {}
    for equation in (each for program in programs for each in program.equations):
        if equation.primitive is load or equation.primitive is store:
            ref = equation.params["ref"]
            found[ref] = found.get(ref, False) or equation.primitive is store
        elif touches_references(equation.programs()):
            unreachable(ref=next(each for each in equation.effects if isinstance(each, Ref)))
    return found


@dataclass(frozen=True)
class Contents(Keeper):
    """The state that consists of what these references hold."""

    references: tuple[Ref, ...]

    def run(self, program: Program, args: Sequence[Array], state: Sequence[Array]) -> Threaded:
        held = dict(zip(self.references, state, strict=True))

        def apply(equation: Equation, operands: list[Array]) -> list[Array]:
            if equation.primitive is load:
                return [held[equation.params["ref"]]]
            if equation.primitive is store:
                [held[equation.params["ref"]]] = operands
                return []
            return equation.apply(operands)

        return program.interpret(args, apply, core.as_array), list(held.values())


def discharge(primitive: Primitive, args: Sequence[Array], params: Params) -> list[Array]:
    """Apply a primitive whose programs use references, and leave the new contents in those."""
    written = accessed(core.programs_in(params.values()))
    sizes = (ref.type.inner_aval.nbytes for ref in written if written[ref])
    may_compile = current.trace is EAGER and not active.settings.jax_disable_jit
    if may_compile and max(sizes, default=0) >= _DONATED_BYTES:
        return list(jit(lambda *operands: discharge(primitive, operands, params))(*args))
    state = State(Contents(tuple(written)), [ref.load() for ref in written])
    results, values = state.apply(primitive, args, params)
    for ref, old, new in zip(written, state.values, values, strict=True):
        if written[ref] and new is not old:
            ref.store(new)
    return list(results)


class Staging:
    """What `stage_function` does about references.

    One among the arguments is an input that holds its contents, and the program ends with a `store`
    of each that was written.
    """

    def __init__(self, transformation: str, types: Sequence[ArrayType | AbstractRef]) -> None:
        self.transformation, self.types = transformation, types
        self.positions: dict[Ref, int] = {}
        self.initial: dict[Ref, Array] = {}

    def arguments(self, inputs: Sequence[Array]) -> list[Array | Reference]:
        """The leaves that the function gets."""
        leaves = list[Array | Reference](inputs)
        for position, type in enumerate(self.types):
            if isinstance(type, AbstractRef):
                ref = leaves[position] = Ref(inputs[position], type.kind)
                ref.lender, self.positions[ref], self.initial[ref] = ref, position, ref.contents
        return leaves

    def store_arguments(self) -> None:
        """Record the writes to arguments, once the function has returned."""
        for ref, initial in self.initial.items():
            if ref.contents is not initial:
                current.trace.process(store, [ref.contents], {"ref": ref})

    def finish(self, traced: Traced) -> Traced:
        """For a transformation that does not discharge, make each load a captured value."""
        program = traced.program
        program.derived[Staging] = self.positions
        if self.transformation in _DISCHARGING or not touches_references([program]):
            return traced
        for ref, is_written in accessed([program]).items():
            if is_written or self.transformation in ("custom_vmap", "linear_call"):
                raise NotImplementedError(
                    f"{user_source()}: a function under {self.transformation} cannot "
                    f"{'write to' if is_written else 'read'} a {ref.type} that it closes over. "
                    "Pass it as an argument, or return the value and write it outside."
                )
        loads = [each for each in program.equations if each.primitive is load]
        equations = [each for each in program.equations if each.primitive is not load]
        inputs = [*(each.outputs[0] for each in loads), *program.inputs]
        captured = [*(each.params["ref"].load() for each in loads), *traced.captured]
        pure = share_record(program, Program(inputs, equations, program.outputs))
        return Traced(pure, captured, traced.out_tree)


def arguments_of(program: Program) -> dict[Ref, int]:
    """The references that a staged function got, each with its position among the leaves."""
    return program.derived.get(Staging, {})
