"""Which values a `checkpoint` keeps from its forward pass, and which it computes again."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, TypeAlias

from sunsu.engine.control.bodies import stage_groups
from sunsu.engine.core import Array, Cond, Equation, Params, Program, Scan, Var, cut, dependents
from sunsu.engine.core.array import library
from sunsu.engine.primitives.elementwise import zeros

# `policy(primitive, *operand_types, **params)` says whether to keep the results of an equation.
# It sees JAX's primitives and parameters.
Policy: TypeAlias = Callable[..., object]


class Passes(NamedTuple):
    """The equations of the forward pass, and those that run again, given the `saved` values."""

    forward: list[Equation]
    repeated: list[Equation]
    saved: list[Var]

    def recording(self, program: Program) -> Program:
        """`program`, with the saved values as further outputs."""
        return Program(program.inputs, self.forward, [*program.outputs, *self.saved])

    def replaying(self, program: Program, saved: Sequence[Var]) -> Program:
        """`program`, with further inputs that include the saved values."""
        return Program([*program.inputs, *saved], self.repeated, program.outputs)


def _is_saved(equation: Equation, policy: Policy | None) -> bool:
    if "io" in equation.effects:  # Only debug effects may happen twice.
        return True
    if policy is None:
        return False
    if equation.primitive.name in ("scan", "cond"):
        inner = [each for program in equation.programs() for each in program.equations]
        return bool(inner) and all(_is_saved(each, policy) for each in inner)
    shown = library.translated(equation)
    return bool(policy(shown.primitive, *(atom.type for atom in shown.invars), **shown.params))


def divide(
    program: Program, policy: Policy | None, candidates: Container[object] | None = None
) -> Passes:
    """Apply `policy` to each equation, or only to the `candidates`, in loops and branches too."""
    passes = Passes([], [], [])
    for equation in program.equations:
        name, is_candidate = equation.primitive.name, candidates is None or equation in candidates
        if is_candidate and _is_saved(equation, policy):
            found = Passes([equation], [], list(equation.outputs))
        elif is_candidate and policy is not None and name in ("scan", "cond"):
            found = (_inside_scan if name == "scan" else _inside_cond)(equation, policy)
        else:
            found = Passes([equation], [equation], [])
        passes.forward.extend(found.forward)
        passes.repeated.extend(found.repeated)
        passes.saved.extend(found.saved)
    return passes


def _passing(equation: Equation, first: Params, second: Params, saved: list[Var]) -> Passes:
    """The equation twice: with `saved` as its last results, and then as its last operands."""
    primitive, inputs, outputs = equation.primitive, equation.inputs, equation.outputs
    forward = Equation(primitive, inputs, [*outputs, *saved], first, equation.source)
    repeated = Equation(primitive, [*inputs, *saved], outputs, second, equation.source)
    return Passes([forward], [repeated], saved)


def _inside_scan(equation: Equation, policy: Policy) -> Passes:
    """What the steps keep is stacked, unless it is the same in all of them."""
    loop: Scan = equation.params["loop"]
    body, (_, carry, xs) = loop.body, loop.inputs(loop.body.inputs)
    step = divide(body, policy, dependents(body, [*carry, *xs]))
    first = loop._replace(body=step.recording(body))
    second = loop._replace(body=step.replaying(body, step.saved))
    stacks = [Var(var.type.with_shape((loop.length, *var.shape))) for var in step.saved]
    return _passing(equation, {"loop": first}, {"loop": second}, stacks)


def _inside_cond(equation: Equation, policy: Policy) -> Passes:
    """Every branch gives what any of them keeps, with zeros for the values of the others."""
    branches: Sequence[Program] = equation.params["choice"].branches
    divided = [divide(branch, policy) for branch in branches]
    slots = list(dict.fromkeys(var for passes in divided for var in passes.saved))

    def filling(branch: Program, passes: Passes) -> Program:
        def run(operands: list[Array]) -> list[Array]:
            results, saved = cut(passes.recording(branch)(*operands), len(branch.outputs))
            own = dict(zip(passes.saved, saved))
            return results + [own[var] if var in own else zeros(var.type) for var in slots]

        return stage_groups(run, branch.input_types)

    first = Cond(tuple(map(filling, branches, divided)))
    second = Cond(tuple(passes.replaying(each, slots) for each, passes in zip(branches, divided)))
    return _passing(equation, {"choice": first}, {"choice": second}, [Var(x.type) for x in slots])
