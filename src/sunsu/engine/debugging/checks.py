"""Run-time checks as values: the `check` primitive, and the trace that collects its failures.

A check is an effect until a `CheckTrace` meets it. That trace replaces it by data: a code that
says which check failed first, and the values that each message needs. A loop or a branch with
checks inside becomes one that returns such data too.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import PyTreeDef, tree_structure
from sunsu.engine.control.bodies import stage_groups
from sunsu.engine.control.cond import cond_primitive
from sunsu.engine.control.scan_rules import apply_scan
from sunsu.engine.control.while_loop import apply_while
from sunsu.engine.core import (
    Array,
    ArrayType,
    Cond,
    Equation,
    LoopInputs,
    Primitive,
    Program,
    Trace,
    While,
    Zero,
    constant,
    cut,
    memoised,
    use_trace,
)
from sunsu.engine.custom.rules import Lazy
from sunsu.engine.primitives import elementwise, indexing, reductions, shape
from sunsu.engine.primitives.elementwise import like, select, stop_gradient, zeros
from sunsu.engine.transforms.batch import stack_all
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.flags import Flags

PASSED = -1  # The code of a run in which no check failed.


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
        code = select(failed, constant(0, dtypes.I32), constant(PASSED, dtypes.I32))
        return Outcome((site,), code, list(map(stop_gradient, values)))

    @staticmethod
    def clean(sites: tuple[Site, ...] = (), types: Sequence[ArrayType] = ()) -> "Outcome":
        """An outcome with no failure, and zeros for values of these types."""
        return Outcome(sites, constant(PASSED, dtypes.I32), list(map(zeros, types)))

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


def _earliest(earlier: Sequence[Array], later: Sequence[Array]) -> list[Array]:
    """Of the arrays of two outcomes of the same sites, the earlier unless it passed."""
    failed = _failed(earlier[0])
    return [select(failed, *pair) for pair in zip(earlier, later, strict=True)]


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


def _batch(size: int, batched: Flags, *args: Array, sites: tuple[Site, ...], debug: bool) -> Any:
    code, *values = stack_all(size, batched, args)
    return check(
        *Outcome(sites, code, values).first_example().arrays(), sites=sites, debug=debug
    ), ()


check: Primitive = Primitive(
    "check",
    lambda *types, sites, debug: [],
    execute=_raise,
    expand=_refuse_to_compile,
    batch=_batch,
    effects=lambda sites, debug: {"debug_check" if debug else "check"},
    multiple_results=True,
)

# The primitives that can make a NaN out of numbers, as opposed to only moving or choosing one.
_ARITHMETIC = frozenset(
    """
    add subtract multiply divide remainder power integer_power exp exp2 expm1 log log1p sqrt rsqrt
    sin cos tan asin acos atan2 acosh atanh erf_inv lgamma digamma polygamma zeta igamma igammac
    betainc reduce cumulative reduce_windows dot convolve fft cholesky triangular_solve
    """.split()  # noqa: SIM905
)


class CheckTrace(Trace):
    """Hands primitives on to its parent, and gathers the checks of these `kinds` in `outcome`."""

    name = "checkify"

    def __init__(self, kinds: Kinds) -> None:
        super().__init__()
        self.kinds = kinds
        self.outcome = Outcome.clean()

    def process(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        with use_trace(self.parent):
            if primitive is check:
                if FailedCheckError in self.kinds:
                    self._note(Outcome(params["sites"], args[0], args[1:]).first_example())
                return []
            if primitive.holds_programs and self._looks_inside(primitive, params):
                results, outcome = _RULES[primitive.name](self.kinds, primitive, args, params)
                self._note(outcome)
                return results
            result = self.parent.process(primitive, args, params)
            self._watch(primitive, args, result)
            return result

    def _note(self, outcome: Outcome) -> None:
        self.outcome = self.outcome.then(outcome)

    def _looks_inside(self, primitive: Primitive, params: dict[str, Any]) -> bool:
        programs = list(Equation(primitive, (), (), params).programs())
        has_checks = any(each.effects & {"check", "debug_check"} for each in programs)
        if primitive.name in _RULES:
            return has_checks or bool(self.kinds - {FailedCheckError})
        if has_checks:
            raise NotImplementedError(
                f"checkify cannot collect the checks inside {primitive.name}. Apply checkify to "
                "the function inside it, and return the error from there."
            )
        return False

    def _watch(self, primitive: Primitive, args: Sequence[Array], result: Any) -> None:
        def note(site: Site, wrong: Array) -> None:
            axes = tuple(range(wrong.ndim))
            anywhere = reductions.reduce(wrong, axes=axes, operation="bit_or") if axes else wrong
            self._note(Outcome.of(site, anywhere))

        if DivisionByZeroError in self.kinds and primitive is elementwise.divide:
            site = Site(DivisionByZeroError, "division by zero")
            note(site, elementwise.equal(args[1], like(args[1], 0)))
        if NaNError in self.kinds and primitive.name in _ARITHMETIC and result.type.kind in "fc":
            site = Site(NaNError, f"nan generated by primitive: {primitive.name}.")
            note(site, elementwise.not_equal(result, result))


class _Checked(NamedTuple):
    """A program that returns its `count` results, and then the arrays of an outcome."""

    program: Program
    count: int  # type: ignore[assignment]
    sites: tuple[Site, ...]

    def unpack(self, outputs: Sequence[Array]) -> tuple[list[Array], Outcome]:
        results, (code, *values) = cut(outputs, self.count)
        return list(results), Outcome(self.sites, code, values)

    def clean(self) -> Outcome:
        return Outcome.clean(self.sites, self.program.output_types[self.count + 1 :])


@memoised
def _checked(program: Program, kinds: Kinds) -> _Checked:
    sites: list[Site] = []

    def run(*args: Array) -> list[Array]:
        with CheckTrace(kinds) as trace:
            results = program(*args)
        sites.extend(trace.outcome.sites)
        return results + trace.outcome.arrays()

    return _Checked(stage_closed(run, program.input_types), len(program.outputs), tuple(sites))


# Each rule is `(kinds, primitive, operands, params) -> (results, outcome)`.


def _call(kinds: Kinds, primitive: Primitive, args: Any, params: dict[str, Any]) -> Any:
    checked = _checked(params["program"], kinds)
    return checked.unpack(primitive(*args, **params | {"program": checked.program}))


def _custom_call(kinds: Kinds, primitive: Primitive, args: Any, params: dict[str, Any]) -> Any:
    """The derivative stays the user's, and the checks stay those of the function itself."""
    checked = _checked(params["program"], kinds)

    def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        with CheckTrace(frozenset()):
            outputs, tangents = params["rule"].function(primals, tangents)
        arrays = checked.program(*map(stop_gradient, primals))[checked.count :]
        return [*outputs, *arrays], [*tangents, *(Zero(x.type.tangent()) for x in arrays)]

    return checked.unpack(primitive(*args, program=checked.program, rule=Lazy(rule)))


def _scan(kinds: Kinds, primitive: Primitive, args: Any, params: dict[str, Any]) -> Any:
    scan = params["loop"]
    checked, types = _checked(scan.body, kinds), scan.types

    def step(constants: Any, carry: Any, so_far: Any, x: Any) -> list[Array]:
        results, outcome = checked.unpack(checked.program(*constants, *carry, *x))
        carry, y = scan.outputs(results)
        return [*carry, *_earliest(so_far, outcome.arrays()), *y]

    constants, carry, xs = scan.inputs(args)
    clean = checked.clean().arrays()
    body = stage_groups(step, types.constants, types.carry, [x.type for x in clean], types.xs)
    carry = [*carry, *clean]
    carry, ys = apply_scan(scan.with_body(body, constants, carry), LoopInputs(constants, carry, xs))
    carry, (code, *values) = cut(carry, scan.carry_count)
    return [*carry, *ys], Outcome(checked.sites, code, values)


def _while(kinds: Kinds, primitive: Primitive, args: Any, params: dict[str, Any]) -> Any:
    """The condition moves to the end of the body, where its checks can join the carry."""
    loop = params["loop"]
    condition, body = _checked(loop.condition, kinds), _checked(loop.body, kinds)
    constants, carry, _ = loop.inputs(args)

    def step(constants: Any, going: Any, carry: Any, so_far: Any) -> list[Array]:
        carry, stepped = body.unpack(body.program(*constants, *carry))
        going, tested = condition.unpack(condition.program(*constants, *carry))
        return [*going, *carry, *_earliest(so_far, stepped.then(tested).arrays())]

    going, tested = condition.unpack(condition.program(*args))
    start = body.clean().then(tested)
    constant_types, carry_types, _ = loop.types
    groups = constant_types, [going[0].type], carry_types, [x.type for x in start.arrays()]
    test = stage_groups(lambda constants, going, carry, so_far: going, *groups)
    wider = While(test, stage_groups(step, *groups), loop.constant_count)
    results = apply_while(wider, constants, [*going, *carry, *start.arrays()])
    _, carry, (code, *values) = cut(results, 1, len(carry))
    return carry, Outcome(start.sites, code, values)


def _cond(kinds: Kinds, primitive: Primitive, args: Any, params: dict[str, Any]) -> Any:
    """Every branch returns the outcome of all of them, in which the others pass."""
    branches = [_checked(branch, kinds) for branch in params["choice"].branches]

    def widened(chosen: int) -> Program:
        def run(*operands: Array) -> list[Array]:
            results, own = branches[chosen].unpack(branches[chosen].program(*operands))
            outcome = Outcome.clean()
            for position, branch in enumerate(branches):
                outcome = outcome.then(own if position == chosen else branch.clean())
            return results + outcome.arrays()

        return stage_closed(run, branches[chosen].program.input_types)

    outputs = cond_primitive(*args, choice=Cond(tuple(map(widened, range(len(branches))))))
    sites = tuple(site for branch in branches for site in branch.sites)
    return branches[0]._replace(sites=sites).unpack(outputs)


_RULES: dict[str, Callable[..., tuple[list[Array], Outcome]]] = {
    "call": _call,
    "checkpoint": _call,
    "custom_jvp_call": _custom_call,
    "custom_vjp_call": _custom_call,
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}
