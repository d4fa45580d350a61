"""`call_if` as a native branch around a call to Python."""

from sunsu.engine.base import dtypes
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.statements import Branch, HostCall, HostFunction
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, lowers
from sunsu.engine.core import Equation


@lowers("call_if")
def _call_if(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    types = [atom.type for atom in equation.inputs]
    function = HostFunction(equation.primitive, equation.params, types, [])
    taken = lowering.dense(Lazy((), ex.converted(operands[0].expr, dtypes.I32)))
    with lowering.nested() as block:
        lowering.append(HostCall(function, [lowering.dense(each) for each in operands], []))
    lowering.append(Branch(taken, [[], block]))
    return []
