"""`jax.interpreters.partial_eval`: run what does not depend on the unknown arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sunsu.compat.adapters.wrapped import WrappedFun
from sunsu.engine.core import Array, ArrayType
from sunsu.engine.transforms.jaxpr import Jaxpr
from sunsu.engine.transforms.split import SplitTrace


class PartialVal(NamedTuple):
    """Either the type of an unknown value, or a known value."""

    aval: ArrayType | None
    const: Any

    @classmethod
    def known(cls, const: Any) -> "PartialVal":
        return cls(None, const)

    @classmethod
    def unknown(cls, aval: ArrayType) -> "PartialVal":
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> Any:
        return self.const


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Array]]:
    """Apply a flat function to arguments of which some are unknown.

    Returns the program for the unknown results, every result, and the known values that the
    program reads. Results flagged in `instantiate` count as unknown.
    """
    with SplitTrace(fun.debug_info.traced_for if fun.debug_info else "partial evaluation") as trace:
        args = [const if aval is None else trace.new_input(aval) for aval, const in pvals]
        results = fun.call_wrapped(*args)
    forced = [instantiate] * len(results) if isinstance(instantiate, bool) else instantiate
    late = [force or trace.is_unknown(each) for force, each in zip(forced, results, strict=True)]
    program, residuals = trace.finish([each for flag, each in zip(late, results) if flag])
    types = iter(program.output_types)
    described = [
        PartialVal.unknown(next(types)) if flag else PartialVal.known(each)
        for flag, each in zip(late, results)
    ]
    return Jaxpr(program, len(residuals)), described, residuals
