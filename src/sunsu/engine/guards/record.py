"""Guarding a function while it is traced, and its program each time that it runs."""

import contextlib
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from sunsu.engine.base.settings import active
from sunsu.engine.core import Array, Program, Source, StagingTrace, Tracer
from sunsu.engine.core.inspections import inspections
from sunsu.engine.core.source import author_of
from sunsu.engine.core.trace import running_traces
from sunsu.engine.guards import stepping, summary
from sunsu.engine.guards.captures import Captures
from sunsu.engine.guards.held import Holding, float_fields
from sunsu.engine.guards.paths import Path, is_a, is_plain, own_fields
from sunsu.engine.guards.reads import reads_of
from sunsu.engine.guards.reports import Finding
from sunsu.engine.guards.scope import Scope, deliver, state
from sunsu.engine.guards.summary import Loop, Summary
from sunsu.engine.guards.usage import Usage, computing
from sunsu.engine.guards.watch import Watch

# These keep a trace for later calls, or run it many times.
_REPEATING = frozenset({"jit", "scan", "while_loop", "fori_loop", "map", "cond", "switch"})
_WATCHED_VMAP_CALLS = 2  # For each function. Watching every call would slow down eager code.


class Record:
    """What the guards know of one trace.

    Attributes:
        findings: bugs in the function itself. They are reported when it runs, so a trace that is
            only asked for its shapes stays quiet.
        rules: as in `Watch`.
        witnesses: the watches of the traces around this one, which saw its reads for themselves.
    """

    def __init__(self, keys: Summary | None, findings: list[Finding]) -> None:
        self.keys, self.findings = keys, findings
        self.captures: Captures | None = None
        self.rules: dict[int, list[Captures]] = {}
        self.witnesses = weakref.WeakSet(stepping.observers())

    def is_outdated(self) -> bool:
        """Check the captures of a cached trace. True asks for a new trace."""
        checked = [self.captures] if self.captures else []
        if self.rules and any(trace.differentiates for trace in running_traces()):
            checked += [captures for found in self.rules.values() for captures in found]
        for captures in checked:
            if captures.is_outdated():
                return True
        for watch in stepping.observers():
            if watch not in self.witnesses:
                watch.inherited |= {read.path: read for each in checked for read in each.reads}
                watch.rules |= self.rules
        return False

    def announce(self) -> None:
        for finding in self.findings:
            deliver(finding)

    def before_call(self, arguments: Sequence[object]) -> None:
        """Report the function's own bugs, and use up the keys that it draws from."""
        self.announce()
        if self.keys is not None:
            summary.apply_call(self.keys, arguments)

    def after_call(self, arguments: Sequence[object], results: object) -> None:
        """Mark the keys among the results that are not new, and the results that are random."""
        if self.keys is not None and state.scope is not None:
            summary.locate_draws(self.keys, results)
        if self.keys is not None and self.keys.results:
            summary.label_results(self.keys, arguments, results)

    def fast_steps(self, count: int) -> list[tuple[Callable[..., None], Sequence[int]]]:
        """`before_call` as a list of functions, each with the positions of its arguments."""
        steps = [] if self.keys is None else summary.fast_steps(self.keys, count)
        return [(self.announce, ()), *steps] if self.findings else steps


def record_of(program: Program) -> Record | None:
    """The record of a traced function, or None if there is nothing to check."""
    return program.derived.get(Record)


def share_record(program: Program, variant: Program) -> Program:
    """`variant`, which has the inputs and outputs of `program`, guarded as that is."""
    if Record in program.derived:
        variant.derived[Record] = program.derived[Record]
    return variant


class Session:
    """The guards' view of one function while it is staged."""

    def __init__(self, transformation: str, name: str) -> None:
        self.transformation, self.name, self.count = transformation, name, 0
        self.scope: Scope | None = None
        self.watch: Watch | None = None
        self.results: tuple[summary.Result, ...] = ()
        self.fields: list[Holding] = []  # Of the arguments, before the call.
        self.inspected = set[int]() if inspections.arrays is None else inspections.arrays

    def run(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        leaves: Sequence[Array],
        static: Mapping[Any, Any],
    ) -> Any:
        """Call `function`. `leaves` are the tracers in its arguments, and `static` the rest."""
        modes, outer, outer_inspected = active.guards, state.scope, inspections.arrays
        if state.sampling:
            return function(*args, **kwargs)
        self.scope, self.count = Scope(leaves, sys._getframe()), len(leaves)
        if self.transformation in _REPEATING and not modes.captures == modes.effects == "off":
            self.watch = watch = _new_watch(self.name, function, args, kwargs, static)
            watch.call_site = _call_site() if watch.outside.roots else None
            with stepping.surviving(watch):
                self.fields = float_fields(watch.whole_arguments)
        state.scope, inspections.arrays = self.scope, self.inspected
        try:
            stepping.resume()
            with stepping.observed_by(self.watch) if self.watch else contextlib.nullcontext():
                return function(*args, **kwargs)
        finally:
            state.scope, self.scope.boundary, inspections.arrays = outer, None, outer_inspected

    def note_results(self, results: Sequence[Array]) -> None:
        """Look at the leaves of what the function returned."""
        if self.scope is not None and active.guards.keys != "off":
            outer, state.scope = state.scope, self.scope
            try:
                self.results = summary.key_results(results)
            finally:
                state.scope = outer

    def finish(self, program: Program) -> None:
        """Leave a record with the program, if it needs one."""
        scope, watch = self.scope, self.watch
        if scope is None:
            return
        assert isinstance(scope.trace, StagingTrace)
        usage = Usage(program, scope.trace, self.inspected)
        keys = summary.summarise(scope, self.count, usage, self.results)
        record = Record(keys, list(scope.findings.values()))
        if watch is not None:
            with stepping.surviving(watch):
                record.findings += [*watch.hidden.findings(), *watch.effects.findings()]
                record.findings += self.lost_updates(watch, scope, usage)
                reads, record.rules = reads_of(watch, usage), watch.rules
                record.captures = Captures(self.name, reads) if reads else None
        if keys or record.captures or record.findings or record.rules:
            program.derived[Record] = record
        self.scope, self.watch, self.fields = None, None, []

    def lost_updates(self, watch: Watch, scope: Scope, usage: Usage) -> Iterator[Finding]:
        def is_used(tracer: Tracer) -> bool:
            return (variable := scope.variable(tracer)) is None or variable in usage.live

        def wasted_at(tracer: Tracer) -> Source | None:
            variable = None if is_used(tracer) else scope.variable(tracer)
            equation = variable and computing(usage.program, variable)
            return equation.source if equation else None

        if watch.complete and watch.has_entered:
            yield from watch.effects.lost_updates(is_used)
            yield from watch.effects.lost_in_packages(self.fields, wasted_at)


def _call_site() -> Source | None:
    """The line that called Sunsu, if it is the user's."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and author_of(frame.f_code.co_filename) == "sunsu":
        frame = frame.f_back
    if frame is None or author_of(frame.f_code.co_filename) != "user":
        return None
    return Source(frame.f_code.co_filename, frame.f_lineno)


def _innermost_code(function: Any) -> types.CodeType | None:
    """The code that a callable comes down to, through wrappers and partial applications."""
    for _ in range(8):
        if type(function) is types.MethodType:
            function = function.__func__
        elif "__wrapped__" in own_fields(function):
            function = own_fields(function)["__wrapped__"]
        elif type(function) is types.FunctionType:
            return function.__code__
        elif is_a(function, functools.partial):
            function = function.func
        else:
            function = type(function).__call__
    return None


def _new_watch(name: str, function: Any, args: Any, kwargs: Any, static: Any) -> Watch:
    watch = Watch(name, sys._getframe(1))
    watch.outside.add_root(function, "self")
    code = _innermost_code(function)
    names = code.co_varnames[: code.co_argcount] if code else ()
    names = names[len(names) > len(args) and names[0] == "self" :]
    for place, value in (*enumerate(args), *kwargs.items()):
        label = names[place] if type(place) is int and place < len(names) else str(place)
        if static is None or place in static:
            watch.outside.add_root(value, label)
        elif not is_plain(value):
            watch.whole_arguments.append((Path(None, "lost", None, label), value))
            watch.add_argument(*watch.whole_arguments[-1])
    return watch


_vmap_calls: "weakref.WeakKeyDictionary[types.CodeType, int]" = weakref.WeakKeyDictionary()


def run_mapped(name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function for `vmap`. Hidden randomness would give every example the same numbers."""
    code = None if state.sampling or active.guards.effects == "off" else _innermost_code(function)
    stepping.resume()
    if code is None or _vmap_calls.get(code, 0) >= _WATCHED_VMAP_CALLS:
        return function(*args, **kwargs)
    watch = _new_watch(name, function, args, kwargs, None)
    with stepping.observed_by(watch):
        result = function(*args, **kwargs)
    for finding in watch.hidden.randomness("every example gets the same numbers"):
        deliver(finding)
    _vmap_calls[code] = _vmap_calls.get(code, 0) + 1
    return result


def before_branches(
    programs: Sequence[Program], selector: Array, is_boolean: bool, arguments: Sequence[Array]
) -> None:
    """Guard a `cond` or a `switch`."""
    records = list(map(record_of, programs))
    for record in filter(None, records):
        record.announce()
    summaries = [record.keys if record else None for record in records]
    if any(summaries):
        summary.apply_branches(summaries, selector, 0 if is_boolean else len(records), arguments)


def before_loop(
    body: Program,
    carry: Sequence[Array],
    xs: Sequence[Array] = (),
    length: int | None = None,
    counters: Sequence[range | None] = (),
    condition: Program | None = None,
) -> None:
    """Guard a loop. `body` takes its captures, the `counters`, the carry and a row of `xs`."""
    for record in filter(None, map(record_of, [condition, body] if condition else [body])):
        record.announce()
        if record.keys is not None:
            end = len(body.inputs) - len(xs)
            pairs = zip(body.inputs[end - len(carry) : end], body.outputs)
            unchanged = [before is after for before, after in pairs]
            summary.apply_loop(record.keys, Loop(counters, carry, unchanged, xs, length))
