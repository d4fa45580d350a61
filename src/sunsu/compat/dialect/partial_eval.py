"""`jax.interpreters.partial_eval`: recording a function, and dividing or trimming a jaxpr."""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayLike, ArrayType, PyTree, Rule
from sunsu.engine.core.staging import JitTracer as DynamicJaxprTracer
from sunsu.engine.transforms.abstract import stage_on_types
from sunsu.engine.transforms.flags import either, partition, pick
from sunsu.engine.transforms.split import SplitTrace, split_program
from sunsu.lax.primitives.groups import FlatTree, flatten, pack
from sunsu.lax.primitives.jaxprs import Jaxpr, flags_for
from sunsu.lax.primitives.wrapped import WrappedFun

__all__ = ["DynamicJaxprTracer"]

Val = PyTree


class PartialVal(NamedTuple):
    """Either the type of an unknown value, or a known value."""

    aval: ArrayType | None
    const: ArrayLike | None

    @classmethod
    def known(cls, const: ArrayLike) -> "PartialVal":
        return cls(None, const)

    @classmethod
    def unknown(cls, aval: ArrayType) -> "PartialVal":
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> ArrayLike | None:
        return self.const

    def get_aval(self) -> ArrayType:
        return self.aval or core.type_of(self.const)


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
    late = either(flags_for(instantiate, results), map(trace.is_unknown, results))
    program, residuals = trace.finish([each for flag, each in zip(late, results) if flag])
    types = iter(program.output_types)
    described = [
        PartialVal.unknown(next(types)) if flag else PartialVal.known(each)
        for flag, each in zip(late, results)
    ]
    return Jaxpr(Jaxpr.of(program, residuals), ()), described, residuals


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ArrayType]
) -> tuple[Jaxpr, list[ArrayType], list[Array]]:
    """Record a flat function. Returns its program, its results' types, and its constants."""
    program, captured = core.stage(fun.call_wrapped, in_avals, fun.__name__)
    return Jaxpr(Jaxpr.of(program, captured), ()), program.output_types, captured


def abstract_eval_fun(
    fun: Rule, *avals: ArrayType, debug_info: object = None, **params: PyTree
) -> list[ArrayType]:
    """The types of the results of a flat function."""
    traced = stage_on_types(lambda *args: fun(*args, **params), avals, {}, "abstract evaluation")
    return traced.program.output_types


def lower_jaxpr2(hi_jaxpr: Jaxpr) -> Jaxpr:
    """The program on plain arrays. A value of a `HiType` was lowered as it was traced."""
    return hi_jaxpr


def lower_jaxpr(hi_jaxpr: Jaxpr, lo_avals: FlatTree) -> tuple[Jaxpr, FlatTree]:
    """`lower_jaxpr2`, and a group of types for each result."""
    return hi_jaxpr, pack(flatten(each) for each in hi_jaxpr.out_avals)


def close_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
    """A program that has no constants, as a closed one."""
    return Jaxpr(jaxpr, ())


def convert_constvars_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
    """The program with its constants as leading arguments."""
    return jaxpr.with_consts(())


def dce_jaxpr_consts(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool], list[bool]]:
    """Keep what some results need. The flags say which constants and arguments are left."""
    count = jaxpr.num_consts
    program, read = core.prune(jaxpr.program, flags_for(used_outputs, jaxpr.out_avals))
    forced = (isinstance(instantiate, bool) and instantiate,) * count
    kept = either(read, forced + flags_for(instantiate, jaxpr.invars))
    trimmed = Jaxpr.of(core.keep_inputs(program, kept), pick(kept, jaxpr.consts))
    trimmed.constvars, trimmed.invars = core.cut(trimmed.all_invars, sum(kept[:count]))
    return trimmed, list(kept[:count]), list(kept[count:])


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """Keep what some results need, and every constant. The flags say which arguments are left."""
    forced = (True,) * jaxpr.num_consts + flags_for(instantiate, jaxpr.invars)
    trimmed, _, kept = dce_jaxpr_consts(convert_constvars_jaxpr(jaxpr), used_outputs, forced)
    trimmed.constvars, trimmed.invars = core.cut(trimmed.invars, jaxpr.num_consts)
    return Jaxpr(trimmed, jaxpr.consts), kept[jaxpr.num_consts :]


def prune_closed_jaxpr_outputs(jaxpr: Jaxpr, used_outputs: Sequence[bool]) -> Jaxpr:
    """The program with fewer results, and the same arguments."""
    return dce_jaxpr(jaxpr, used_outputs, instantiate=True)[0]


def partial_eval_jaxpr_nounits(
    jaxpr: Jaxpr, unknowns: Sequence[bool], instantiate: bool | Sequence[bool]
) -> tuple[Jaxpr, Jaxpr, list[bool], list[ArrayType]]:
    """The known part and the other, which results are unknown, and the types of the residuals."""
    unknown = (False,) * jaxpr.num_consts + tuple(unknowns)
    parts = split_program(jaxpr.program, unknown, flags_for(instantiate, jaxpr.out_avals))
    residuals = parts.known.output_types[parts.unknown_outputs.count(False) :]
    known, rest = Jaxpr.of(parts.known, jaxpr.consts), Jaxpr.of(parts.unknown)
    return known, rest, list(parts.unknown_outputs), residuals


def move_binders_to_back(closed_jaxpr: Jaxpr, to_move: Sequence[bool]) -> Jaxpr:
    """The program with the flagged arguments last."""
    staying, moving = partition(to_move, closed_jaxpr.invars)
    return closed_jaxpr.replace(invars=staying + moving)
