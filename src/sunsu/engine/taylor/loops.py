"""Power series through whole functions, and so through loops and branches.

A loop carries each series as a list of arrays: the value, and if it moves, its coefficients.
"""

from collections.abc import Callable, Sequence

from sunsu.engine.control.cond import switch
from sunsu.engine.control.scan import scan
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, Params, Program
from sunsu.engine.core.records import Scan, While
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.taylor.series import Series, listed
from sunsu.engine.taylor.trace import Rule, TaylorTrace
from sunsu.engine.transforms.jvp import jvp_program

Terms = list[Array]


def taylor_flat(
    function: Callable[..., Sequence[Array]], args: Sequence[Series], order: int
) -> list[Series]:
    """The series of the results of `function`, to `order`."""
    with TaylorTrace(order, _RULES) as trace:
        results = function(*map(trace.pack, args))
    return list(map(trace.unpack, results))


def _terms(found: Sequence[Series], moving: Sequence[bool], order: int) -> list[Terms]:
    return [[instantiate(x[k]) for k in range(order * flag + 1)] for x, flag in zip(found, moving)]


def _series(carried: Sequence[Terms]) -> list[Series]:
    return [listed(value, rest) for value, *rest in carried]


def _moving(found: Sequence[Series]) -> list[bool]:
    return [not x.is_constant for x in found]


def _reached(program: Program, moving: Sequence[bool]) -> Sequence[bool]:
    return jvp_program(program, tuple(moving), None)[1]


def _moving_carry(loop: Scan | While, operands: Sequence[Series]) -> Sequence[bool]:
    """Which parts of the carry have a series at some step."""
    flags = loop.inputs(_moving(operands))
    while True:
        reached = loop.outputs(_reached(loop.body, flags.flat())).carry
        if (carry := [a or b for a, b in zip(flags.carry, reached)]) == flags.carry:
            return carry
        flags = flags._replace(carry=carry)


def _scan(trace: TaylorTrace, args: Sequence[Array], params: Params) -> list[Array]:
    loop: Scan = params["loop"]
    given, order = loop.inputs(list(map(trace.unpack, args))), trace.order
    moving = _moving_carry(loop, given.flat())

    def step(carry: list[Terms], x: list[Terms]) -> tuple[list[Terms], list[Terms]]:
        operands = [*given.constants, *_series(carry), *_series(x)]
        after, y = loop.outputs(taylor_flat(loop.body, operands, order))
        return _terms(after, moving, order), _terms(y, _moving(y), order)

    start, xs = _terms(given.carry, moving, order), _terms(given.xs, _moving(given.xs), order)
    carry, ys = scan(step, start, xs, loop.length, loop.reverse)
    return list(map(trace.pack, _series(carry + ys)))


def _while(trace: TaylorTrace, args: Sequence[Array], params: Params) -> list[Array]:
    loop: While = params["loop"]
    given, order = loop.inputs(list(map(trace.unpack, args))), trace.order
    moving = _moving_carry(loop, given.flat())

    def goes_on(carry: list[Terms]) -> Array:
        return loop.condition(*(x.value for x in (*given.constants, *_series(carry))))[0]

    def step(carry: list[Terms]) -> list[Terms]:
        after = taylor_flat(loop.body, [*given.constants, *_series(carry)], order)
        return _terms(after, moving, order)

    carry = while_loop(goes_on, step, _terms(given.carry, moving, order))
    return list(map(trace.pack, _series(carry)))


def _cond(trace: TaylorTrace, args: Sequence[Array], params: Params) -> list[Array]:
    choice = params["choice"]
    selector, operands = choice.inputs(list(map(trace.unpack, args)))
    moving = list(map(any, zip(*(_reached(each, _moving(operands)) for each in choice.branches))))

    def branch(program: Program) -> Callable[[], list[Terms]]:
        return lambda: _terms(taylor_flat(program, operands, trace.order), moving, trace.order)

    return list(
        map(trace.pack, _series(switch(selector.value, list(map(branch, choice.branches)))))
    )


_RULES: dict[str, Rule] = {"scan": _scan, "while": _while, "cond": _cond}
