"""The vocabulary of every other layer: types, arrays, primitives, traces and programs."""

from sunsu.engine.base.dtypes import DType, DTypeLike
from sunsu.engine.base.trees.keys import PyTree
from sunsu.engine.core.array import Array, ArrayLike
from sunsu.engine.core.concrete import ConcreteArray, as_array, constant, from_buffer, type_of
from sunsu.engine.core.dependence import dependents, reachable
from sunsu.engine.core.primitive import MultiPrimitive, Primitive
from sunsu.engine.core.program import (
    Atom,
    Equation,
    Literal,
    Program,
    Var,
    map_programs,
    memoised,
    programs_in,
)
from sunsu.engine.core.prune import keep_inputs, prune, trim
from sunsu.engine.core.records import Cond, LoopInputs, LoopOutputs, Scan, While, cut
from sunsu.engine.core.rules import (
    BatchAxis,
    Batched,
    Derived,
    Flags,
    Operand,
    Params,
    Rule,
    Splitter,
    Tangent,
)
from sunsu.engine.core.source import Source, user_source
from sunsu.engine.core.staging import Staged, StagingTrace, stage
from sunsu.engine.core.trace import (
    EAGER,
    Trace,
    Tracer,
    concrete_value,
    current,
    escaped,
    use_trace,
)
from sunsu.engine.core.types import ArrayType, Axis, Linear, Placeholder, Shape, Zero

__all__ = [
    "EAGER", "Array", "ArrayLike", "ArrayType", "Atom", "Axis", "BatchAxis", "Batched",
    "ConcreteArray", "Cond", "DType", "DTypeLike", "Derived", "Equation", "Flags", "Linear",
    "Literal", "LoopInputs", "LoopOutputs", "MultiPrimitive", "Operand", "Params", "Placeholder",
    "Primitive", "Program", "PyTree", "Rule", "Scan", "Shape", "Source", "Splitter", "Staged",
    "StagingTrace", "Tangent", "Trace", "Tracer", "Var", "While", "Zero", "as_array",
    "concrete_value", "constant", "current", "cut", "dependents", "escaped", "from_buffer",
    "keep_inputs", "map_programs", "memoised", "programs_in", "prune", "reachable", "stage", "trim",
    "type_of", "use_trace", "user_source",
]  # fmt: skip
