"""Silences bounds checks in code that `vmap` runs for examples that do not want it.

A mapped `cond` runs every branch, and a mapped `while_loop` runs until its last example finishes.
An index that is out of range only there is no fault of the program's.
"""

from sunsu.engine.base.dtypes import BOOL
from sunsu.engine.core import Array, ArrayType, Equation, Program, Var, map_programs, memoised
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.checks import call_if

_FLAG = ArrayType((), BOOL)


@memoised
def has_checks(program: Program) -> bool:
    """Whether a program holds a `call_if`, at any depth."""
    return any(map(_holds_checks, program.equations))


def _holds_checks(equation: Equation) -> bool:
    return equation.primitive is call_if or any(map(has_checks, equation.programs()))


def run_checking_if(wanted: Array, program: Program, *args: Array) -> list[Array]:
    """`program(*args)`, whose checks count only if the scalar `wanted` holds."""
    return _switched(program)(wanted, *args) if has_checks(program) else program(*args)


@memoised
def _switched(program: Program) -> Program:
    """`program` with a further first input, which switches its checks on."""
    wanted, equations = Var(_FLAG), []
    for each in program.equations:
        name, inputs, params = each.primitive.name, list(each.inputs), dict(each.params)
        if each.primitive is call_if:
            both = Var(inputs[0].type)
            equations.append(Equation(elementwise.bit_and, [wanted, inputs[0]], [both], {}))
            inputs[0] = both
        elif name in ("scan", "while", "cond", "checkpoint") and _holds_checks(each):
            inputs.insert(name == "cond", wanted)
            params = map_programs(_switched, params)
            if loop := params.get("loop"):
                params["loop"] = loop._replace(constant_count=loop.constant_count + 1)
        equations.append(Equation(each.primitive, inputs, each.outputs, params, each.source))
    return Program([wanted, *program.inputs], equations, program.outputs)
