"""Run-time checks as values: the `check` primitive, and the trace that collects its failures.

A check is an effect until a `CheckTrace` meets it. That trace replaces it by data: a code that
says which check failed first, and the values that each message needs. Loops, branches and calls
take that data through their programs as state.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import PyTreeDef, tree_structure
from sunsu.engine.control.bodies import flatten_operand
from sunsu.engine.core import (
    Array,
    ArrayLike,
    ArrayType,
    Batched,
    Flags,
    Params,
    Program,
    PyTree,
    Trace,
)
from sunsu.engine.core.primitive import MultiPrimitive, Primitive
from sunsu.engine.primitives import elementwise, indexing, reductions, shape
from sunsu.engine.primitives.checks import OutOfBounds, any_of, holds_nan
from sunsu.engine.primitives.elementwise import like, select, stop_gradient, zeros
from sunsu.engine.transforms.batch import stack_all
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.state import Keeper, State, Threaded

PASSED = -1  # The code of a run in which no check failed.
_OUT_OF_BOUNDS = "out-of-bounds indexing: index {} is out of bounds for "


class CheckFailure(Exception):
    """What a failed check reports. Its subclasses name the kinds of check."""


class FailedCheckError(CheckFailure):
    """A call of `check` found its predicate false."""


class NaNError(CheckFailure):
    """An arithmetic operation gave NaN."""


class DivisionByZeroError(CheckFailure):
    """A divisor was zero."""


class OOBError(CheckFailure):
    """An index was out of bounds."""


class JaxRuntimeError(ValueError):
    """Raised for a failed check."""


Kinds: TypeAlias = frozenset[type[CheckFailure]]


class Site(NamedTuple):
    """One check. `arguments` is the structure of the `(args, kwargs)` that fill in its message."""

    kind: type[CheckFailure]
    message: str
    arguments: PyTreeDef = tree_structure(((), {}))


class Outcome(NamedTuple):
    """`code` is the position in `sites` of the first check that failed, or `PASSED`.

    `values` has the message arguments of every site in turn. After `vmap`, the code and the
    values all have leading axes.
    """

    sites: tuple[Site, ...]
    code: Array
    values: Sequence[Array]

    @staticmethod
    def of(site: Site, failed: Array, values: Sequence[Array] = ()) -> "Outcome":
        """The outcome of a single check."""
        code = select(failed, core.constant(0, dtypes.I32), core.constant(PASSED, dtypes.I32))
        return Outcome((site,), code, list(map(stop_gradient, values)))

    @staticmethod
    def clean(sites: tuple[Site, ...] = (), types: Sequence[ArrayType] = ()) -> "Outcome":
        """An outcome with no failure, and zeros for values of these types."""
        return Outcome(sites, core.constant(PASSED, dtypes.I32), list(map(zeros, types)))

    @staticmethod
    def from_arrays(sites: tuple[Site, ...], arrays: Sequence[Array]) -> "Outcome":
        return Outcome(sites, arrays[0], arrays[1:])

    def arrays(self) -> list[Array]:
        return [self.code, *self.values]

    def then(self, later: "Outcome") -> "Outcome":
        """The outcome of both sets of checks, in which a failure of this one comes first."""
        if not self.sites or not later.sites:
            return self if self.sites else later
        moved = elementwise.add(later.code, like(later.code, len(self.sites)))
        code = select(_failed(self.code), self.code, select(_failed(later.code), moved, later.code))
        return Outcome(self.sites + later.sites, code, [*self.values, *later.values])

    def first_example(self) -> "Outcome":
        """Reduce a mapped outcome to that of the first example that failed."""
        rank, count = self.code.ndim, self.code.size
        if not rank:
            return self
        if not count:
            return self.clean(self.sites, [x.type.with_shape(x.shape[rank:]) for x in self.values])
        rows = [shape.reshape_to(x, (count, *x.shape[rank:])) for x in self.arrays()]
        failed = elementwise.cast(_failed(rows[0]), dtypes.I32)
        row = reductions.arg_reduce(failed, axis=0, operation="maximum", dtype=dtypes.I32)
        code, *values = (indexing.take(x, row) for x in rows)
        return Outcome(self.sites, code, values)

    def failure(self, index: tuple[int, ...] = ()) -> CheckFailure | None:
        """What went wrong in one example of an outcome whose values are known."""
        code = int(np.asarray(self.code)[index])
        if code == PASSED:
            return None
        kind, message, arguments = self.sites[code]
        start = sum(site.arguments.num_leaves for site in self.sites[:code])
        values = self.values[start : start + arguments.num_leaves]
        args, keywords = arguments.unflatten([x[index] if index else x for x in values])
        return kind(message.format(*args, **keywords))

    def report(self) -> CheckFailure | None:
        """The failure, or after `vmap` one that lists the failure of each example."""
        if not self.code.ndim:
            return self.failure()
        indices = [tuple(row) for row in np.argwhere(np.asarray(self.code) != PASSED).tolist()]
        lines = [f"at mapped index {', '.join(map(str, at))}: {self.failure(at)}" for at in indices]
        return CheckFailure("\n".join(lines)) if lines else None


def _failed(code: Array) -> Array:
    return elementwise.not_equal(code, like(code, PASSED))


def _raise(code: Array, *values: Array, sites: tuple[Site, ...], debug: bool) -> list[Array]:
    if not debug and (failure := Outcome(sites, code, values).report()):
        raise JaxRuntimeError(str(failure)) from failure
    return []


def _refuse_to_compile(*args: Array, sites: tuple[Site, ...], debug: bool) -> list[Array]:
    if debug:
        return []
    raise ValueError(
        f"The check {sites[0].message!r} was not functionalized, so it cannot run in compiled "
        "code. Wrap the jitted function, the loop or a caller of them in checkify.checkify."
    )


def _batch(
    size: int, batched: Flags, *args: Array, sites: tuple[Site, ...], debug: bool
) -> Batched:
    first = Outcome.from_arrays(sites, stack_all(size, batched, args)).first_example()
    return check(*first.arrays(), sites=sites, debug=debug), ()


check: MultiPrimitive = MultiPrimitive(
    "check",
    lambda *types, sites, debug: [],
    execute=_raise,
    expand=_refuse_to_compile,
    batch=_batch,
    effects=lambda sites, debug: {"debug_check" if debug else "check"},
)

# The primitives that compute with their operands, as opposed to only moving or choosing one.
_ARITHMETIC = frozenset(
    """
    add subtract multiply divide remainder power integer_power exp exp2 expm1 log log1p sqrt rsqrt
    cbrt sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh logistic erf erfc erf_inv
    lgamma digamma polygamma zeta igamma igammac betainc bessel_i0e bessel_i1e reduce cumulative
    reduce_windows dot convolve fft cholesky triangular_solve
    """.split()  # noqa: SIM905
)


class CheckTrace(Trace):
    """Hands primitives on to its parent, and gathers the checks of these `kinds` in `outcome`."""

    name = "checkify"

    def __init__(self, kinds: Kinds) -> None:
        super().__init__()
        self.kinds = kinds
        self.outcome = Outcome.clean()

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> object:
        with core.use_trace(self.parent):
            if primitive is check:
                if FailedCheckError in self.kinds:
                    self._note(Outcome.from_arrays(params["sites"], args).first_example())
                return []
            if OOBError in self.kinds and isinstance(report := params.get("function"), OutOfBounds):
                _, index, outside = args
                site = Site(
                    OOBError, _OUT_OF_BOUNDS + report.place + ".", tree_structure(((0,), {}))
                )
                self._note(Outcome.of(site, outside, [index]).first_example())
                return []
            programs = tuple(dict.fromkeys(core.programs_in(params.values())))
            if programs and self._looks_inside(primitive, programs):
                collector = _Collector(self.kinds, programs)
                start = collector.among()
                results, arrays = State(collector, start.arrays()).apply(primitive, args, params)
                self._note(Outcome.from_arrays(start.sites, arrays))
                return list(results)
            result = self.parent.process(primitive, args, params)
            self._watch(primitive, args, result)
            return result

    def _note(self, outcome: Outcome) -> None:
        self.outcome = self.outcome.then(outcome)

    def _looks_inside(self, primitive: Primitive, programs: Sequence[Program]) -> bool:
        has_checks = any(each.effects & {"check", "debug_check"} for each in programs)
        if primitive.thread is not None:
            return has_checks or bool(self.kinds - {FailedCheckError})
        if has_checks:
            raise NotImplementedError(
                f"checkify cannot collect the checks inside {primitive.name}. Apply checkify to "
                "the function inside it, and return the error from there."
            )
        return False

    def _watch(self, primitive: Primitive, args: Sequence[Array], result: Array) -> None:
        if DivisionByZeroError in self.kinds and primitive is elementwise.divide:
            site = Site(DivisionByZeroError, "division by zero")
            self._note(Outcome.of(site, any_of(elementwise.equal(args[1], like(args[1], 0)))))
        if NaNError in self.kinds and primitive.name in _ARITHMETIC and result.type.kind in "fc":
            site = Site(NaNError, f"nan generated by primitive: {primitive.name}.")
            self._note(Outcome.of(site, holds_nan(result)))


@core.memoised
def _checked(program: Program, kinds: Kinds) -> tuple[Program, tuple[Site, ...]]:
    """`program` with the arrays of an outcome after its results, and the sites of that."""
    sites: list[Site] = []

    def run(*args: Array) -> list[Array]:
        with CheckTrace(kinds) as trace:
            results = program(*args)
        sites.extend(trace.outcome.sites)
        return results + trace.outcome.arrays()

    return stage_closed(run, program.input_types), tuple(sites)


@dataclass(frozen=True)
class _Collector(Keeper):
    """The state is an outcome with the sites of all the `programs` of one equation."""

    kinds: Kinds
    programs: tuple[Program, ...]

    def among(self, found: Mapping[Program, Outcome] | None = None) -> Outcome:
        """The outcome in which every program passes, but for what was `found`."""
        total = Outcome.clean()
        for program in self.programs:
            checked, sites = _checked(program, self.kinds)
            _, _, types = core.cut(checked.output_types, len(program.outputs), 1)
            total = total.then((found or {}).get(program) or Outcome.clean(sites, types))
        return total

    def run(self, program: Program, args: Sequence[Array], state: Sequence[Array]) -> Threaded:
        checked, sites = _checked(program, self.kinds)
        results, arrays = core.cut(checked(*args), len(program.outputs))
        if not sites:
            return results, state
        later, failed = self.among({program: Outcome.from_arrays(sites, arrays)}), _failed(state[0])
        return results, [select(failed, *pair) for pair in zip(state, later.arrays(), strict=True)]

    def join(self, stacked: Sequence[Array]) -> Sequence[Array]:
        return Outcome.from_arrays(self.among().sites, stacked).first_example().arrays()

    def reading(self, state: Sequence[Array]) -> Trace:
        return CheckTrace(self.kinds & {OOBError})  # Those would otherwise raise.


def require(pred: ArrayLike, message: str, arguments: PyTree, debug: bool) -> None:
    """A check of the user's. `arguments` are the positional and the named ones of its message."""
    holds = core.as_array(pred)
    if holds.ndim or holds.type.kind != "b":
        raise TypeError(
            f"{core.user_source()}: check takes a scalar pred as argument, a bool, but got "
            f"{holds.type}. Reduce an array with jnp.all."
        )
    values, tree = flatten_operand(arguments, "the format arguments of check")
    site = Site(FailedCheckError, f"{message} (`check` failed)", tree)
    check(
        *Outcome.of(site, elementwise.bit_not(holds), values).arrays(), sites=(site,), debug=debug
    )
