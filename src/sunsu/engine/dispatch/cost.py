"""`cost_analysis`: how much arithmetic a program does, counted before it is optimised."""

import math
from collections import Counter

from sunsu.engine.core import Equation, Primitive, Program
from sunsu.engine.primitives import elementwise, special, transcendental

_FREE = (elementwise.bitcast, elementwise.stop_gradient)
_KINDS = {
    primitive: kind
    for module, kind in (
        (special, "transcendentals"),
        (transcendental, "transcendentals"),
        (elementwise, "flops"),
    )
    for primitive in vars(module).values()
    if isinstance(primitive, Primitive) and primitive not in _FREE
}


def _flops(equation: Equation) -> int:
    """The operations of a product or a reduction. Moving data takes none."""
    name, params = equation.primitive.name, equation.params
    if name not in ("dot", "convolve", "reduce_windows", "reduce", "arg_reduce", "cumulative"):
        return 0
    operand, results = equation.inputs[0].type, equation.outputs[0].type.size
    if name == "dot":
        return 2 * results * math.prod(operand.shape[axis] for axis in params["contracting"][0])
    if name == "convolve":
        return 2 * results * math.prod(equation.inputs[1].shape[:-1])
    if name == "reduce_windows":
        return results * (math.prod(params["sizes"]) - 1)
    return operand.size if name == "cumulative" else max(operand.size - results, 0)


def _count(program: Program) -> Counter[str]:
    total: Counter[str] = Counter()
    for equation in program.equations:
        if equation.primitive in _KINDS:
            total[_KINDS[equation.primitive]] += equation.outputs[0].type.size
        total["flops"] += _flops(equation)
        inner = list(map(_count, equation.programs()))
        if equation.primitive.name == "cond":
            inner = [max(inner, key=Counter.total)]
        for counts in inner:
            total.update(counts)
    return total


def estimate_cost(program: Program) -> dict[str, float]:
    """The operations of elementwise functions, reductions, products and convolutions.

    As in JAX, the body of a loop counts once, and a branch counts as its costliest side.
    """
    counts = _count(program)
    return {kind: float(counts[kind]) for kind in ("flops", "transcendentals")}
