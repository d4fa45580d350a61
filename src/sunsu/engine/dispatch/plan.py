"""How to run a traced function on concrete arrays: what is computed, passed on and donated."""

import collections
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sunsu.engine import core
from sunsu.engine.base.dtypes import storage_dtype
from sunsu.engine.base.settings import active, config
from sunsu.engine.core import Array, ConcreteArray, Flags, Literal, Program, Tracer, user_source
from sunsu.engine.core.concrete import DeletedArray
from sunsu.engine.runtime import compile_program
from sunsu.engine.transforms.functions import Traced

if TYPE_CHECKING:
    from sunsu.engine.runtime.executable import Executable


def inputs_read(program: Program) -> Flags:
    """Which inputs a result or an effect depends on."""
    return core.prune(program, (True,) * len(program.outputs))[1]


def _stand_in(array: ConcreteArray) -> ConcreteArray:
    return ConcreteArray(array.type, np.empty(array.shape, storage_dtype(array.dtype)))


def _usable(program: Program, donated: Sequence[int]) -> list[int]:
    """The donated inputs that find a result with as many elements, which is JAX's rule.

    Those with as many bytes too choose first, since their memory can hold that result.
    """
    unusable = {position: program.inputs[position].type for position in donated}
    exact = collections.Counter((each.size, each.nbytes) for each in program.output_types)
    wanted = collections.Counter(each.size for each in program.output_types)
    for any_bytes in (False, True):
        for position, each in list(unusable.items()):
            if wanted[each.size] and (any_bytes or exact[each.size, each.nbytes]):
                wanted[each.size] -= 1
                exact[each.size, each.nbytes] -= 1
                del unusable[position]
    if unusable:
        types = ", ".join(map(str, unusable.values()))
        message = f"Some donated buffers were not usable, as no result has their size: {types}."
        warnings.warn_explicit(message, UserWarning, *user_source())
    return [position for position in donated if position not in unusable]


def _check_captured_size(name: str, constants: Sequence[ConcreteArray]) -> None:
    total = sum(each.type.nbytes for each in constants)
    if 0 <= config.jax_captured_constants_warn_bytes < total:
        message = (
            f"{name} closes over {total:,} bytes of constants, which is more than "
            "jax_captured_constants_warn_bytes, and keeps them alive. Pass them as arguments."
        )
        warnings.warn_explicit(message, UserWarning, *user_source())


def concrete(array: Array) -> ConcreteArray:
    """An array that a traced function closed over, or was given, for an eager call."""
    if isinstance(array, Tracer):
        raise core.escaped(array)
    assert isinstance(array, ConcreteArray)
    return array


def _snapshot(array: Array) -> ConcreteArray:
    """The same values, in an array that stays valid if the original is donated."""
    return ConcreteArray(array.type, concrete(array).buffer)


class Plan:
    """A result that is just an input or a constant shares its buffer, and costs no copy.

    Attributes:
        constants: the leading inputs. The leaves of the arguments follow.
        executable: takes all the inputs and gives the computed results. None if there is no work.
        sources: for each result, the position of an input, a constant, or None if it is computed.
        deleted: the positions of the inputs that a call uses up.
        lent: those of the inputs that it may update in place, and that stay valid if it fails.
            `patched` names them: it maps a leaf to the one result that may have its memory.
    """

    def __init__(
        self, traced: Traced, name: str, donated_leaves: Sequence[int], patched: Mapping[int, int]
    ) -> None:
        program = self.program = traced.program
        self.constants = [_snapshot(array) for array in traced.captured]
        _check_captured_size(name, self.constants)
        self.output_types = program.output_types
        self.sources: list[int | ConcreteArray | None] = [
            _snapshot(atom.value) if isinstance(atom, Literal) else position
            for atom, position in zip(program.outputs, program.forwarded())
        ]
        self.deleted = _usable(program, [len(self.constants) + i for i in donated_leaves])
        self.passed_on = {source for source in self.sources if isinstance(source, int)}
        computed = [atom for atom, source in zip(program.outputs, self.sources) if source is None]
        self.computes_all = len(computed) == len(self.sources)
        self.lent = {len(self.constants) + i: program.outputs[at] for i, at in patched.items()}
        if not self.computes_all:
            program = Program(program.inputs, program.equations, computed)
        self.executable = self._compiled(program, name) if computed or program.effects else None

    def _compiled(self, program: Program, name: str) -> "Executable":
        reusable = sorted({*self.deleted, *self.lent} - self.passed_on)
        executable = compile_program(program, reusable, name)
        taken = {donor: program.outputs[result] for result, donor in executable.aliases.items()}
        kept = {at: result for at, result in self.lent.items() if taken.get(at, result) is result}
        if len(kept) == len(self.lent):
            return executable
        self.lent = {at: result for at, result in kept.items() if at in taken}
        return self._compiled(program, name)

    def __call__(self, leaves: Sequence[Any]) -> list[ConcreteArray]:
        if active.settings.jax_no_execution:
            raise RuntimeError(f"{user_source()}: 'no_execution' forbids a jitted call.")
        inputs = [*self.constants, *leaves]
        if DeletedArray in map(type, inputs):  # As in JAX, that matters only if it is read.
            pairs = zip(inputs_read(self.program), inputs)
            inputs = [_stand_in(x) if not read and x.is_deleted() else x for read, x in pairs]
        if self.computes_all and self.executable and not self.deleted:
            return self.executable(*inputs)
        for array in inputs:
            _snapshot(array)  # An array that was deleted earlier must not cost the others.
        given = (inputs[each] if isinstance(each, int) else each for each in self.sources)
        results = [None if each is None else _snapshot(each) for each in given]
        try:
            computed = iter(self.executable(*inputs) if self.executable else ())
        finally:
            for position in self.deleted:
                inputs[position].delete()
        return [next(computed) if result is None else result for result in results]
