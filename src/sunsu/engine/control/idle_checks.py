"""Silences bounds checks in code that `vmap` runs for examples that do not want it.

A mapped `cond` runs every branch, and a mapped `while_loop` runs until its last example finishes.
An index that is out of range only there is no fault of the program's.
"""

from collections.abc import Sequence

from sunsu.engine import core
from sunsu.engine.base.settings import active
from sunsu.engine.control.bodies import silent
from sunsu.engine.core import Array, Equation, Params, Primitive, Program, Trace
from sunsu.engine.primitives.checks import call_if
from sunsu.engine.primitives.elementwise import bit_and
from sunsu.engine.transforms.state import Keeper, State, Threaded


def run_checking_if(wanted: Array, program: Program, *args: Array) -> list[Array]:
    """`program(*args)`, whose checks count only if the scalar `wanted` holds."""
    if not active.settings.sunsu_check_bounds:
        return program(*args)
    return list(_SWITCH.run(program, args, [wanted])[0])


def _is_check(equation: Equation) -> bool:
    return equation.primitive is call_if


class _Switching(Trace):
    def __init__(self, wanted: Array) -> None:
        super().__init__()
        self.wanted = wanted

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> object:
        with core.use_trace(self.parent):
            if primitive.thread is not None:
                return list(State(_SWITCH, [self.wanted]).apply(primitive, args, params)[0])
            if primitive is call_if:
                args = [bit_and(self.wanted, x) if x.type.kind == "b" else x for x in args]
            elif primitive.holds_programs:  # The flag cannot get inside, so nothing is checked.
                params = core.map_programs(lambda program: silent(program, _is_check), params)
            return self.parent.process(primitive, args, params)


class _Switch(Keeper):
    """The state is one flag, which nothing changes."""

    def run(self, program: Program, args: Sequence[Array], state: Sequence[Array]) -> Threaded:
        with self.reading(state):
            return program(*args), state

    def reading(self, state: Sequence[Array]) -> Trace:
        return _Switching(*state)


_SWITCH = _Switch()
