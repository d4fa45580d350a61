"""`sunsu profile`: runs a program, and adds up where its time went."""

import builtins
import collections
import contextlib
import importlib
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType

from sunsu.compat import launcher
from sunsu.engine.base import activity
from sunsu.engine.base.activity import Kind, Span

_MOST_ROWS = 6
_KINDS = Kind.IMPORT, Kind.TRACE, Kind.COMPILE, Kind.CALL, Kind.EAGER
_OF_FUNCTIONS = Kind.TRACE, Kind.COMPILE, Kind.CALL


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


@dataclass
class _Total:
    count: int = 0
    seconds: float = 0.0

    def __str__(self) -> str:
        return f"{self.count:,} in {_duration(self.seconds)}" if self.count else ""


@dataclass
class Summary:
    """The totals of each kind of span, by name. A span counts without those inside it."""

    totals: dict[Kind, dict[str, _Total]] = field(
        default_factory=lambda: {kind: collections.defaultdict(_Total) for kind in Kind}
    )
    reasons: dict[str, list[str]] = field(default_factory=lambda: collections.defaultdict(list))

    def add(self, span: Span) -> None:
        # A jitted function that is traced for another is never compiled, so it belongs to that one.
        owner, outer = span, span.parent
        while outer is not None and span.kind in (Kind.TRACE, Kind.ANNOTATION):
            owner, outer = outer if outer.kind is Kind.TRACE else owner, outer.parent
        total = self.totals[owner.kind][owner.name]
        total.seconds += span.seconds - span.inner_seconds
        if owner is span:
            total.count += 1
            if span.kind is Kind.TRACE and total.count > 1 and "reason" in span.details:
                self.reasons[span.name].append(str(span.details["reason"]))

    def _seconds(self, kind: Kind) -> float:
        return sum(total.seconds for total in self.totals[kind].values())

    def _largest(self, kind: Kind) -> str:
        if kind in _OF_FUNCTIONS:
            return ""  # They have a table.
        ranked = sorted(self.totals[kind].items(), key=lambda pair: -pair[1].seconds)
        return ", ".join(f"{name} {_duration(total.seconds)}" for name, total in ranked[:3])

    def _kinds(self, seconds: float) -> Iterator[str]:
        rest = max(seconds - sum(map(self._seconds, _KINDS)), 0)
        rows = [(f"{kind}", self._seconds(kind), self._largest(kind)) for kind in _KINDS]
        for title, part, remark in [*rows, ("other Python", rest, "")]:
            yield f"  {title:<17}{_duration(part):>9} {part / seconds:4.0%}   {remark}".rstrip()

    def _functions(self) -> Iterator[str]:
        names = dict.fromkeys(name for kind in _OF_FUNCTIONS for name in self.totals[kind])
        rows = {name: [self.totals[kind][name] for kind in _OF_FUNCTIONS] for name in names}
        ranked = sorted(rows, key=lambda name: -sum(total.seconds for total in rows[name]))
        if ranked:
            yield f"\n{'tracing':>17}{'compiling':>17}{'calls':>17}"
        for name in ranked[:_MOST_ROWS]:
            yield "".join(f"{total!s:>17}" for total in rows[name]) + f"   {name}"
        if len(ranked) > _MOST_ROWS:
            yield f"{'':54}and {len(ranked) - _MOST_ROWS} more"

    def _repeats(self) -> Iterator[str]:
        traces, compiles = self.totals[Kind.TRACE], self.totals[Kind.COMPILE]
        ranked = sorted(self.reasons, key=lambda n: -traces[n].seconds - compiles[n].seconds)
        if ranked:
            yield "\nTraced again:"
        for name in ranked[:_MOST_ROWS]:
            [(reason, _)] = collections.Counter(reasons := self.reasons[name]).most_common(1)
            times = "once, because" if len(reasons) == 1 else f"{len(reasons)} times, as when"
            yield f"  {name} {times} {reason}."

    def report(self, seconds: float) -> str:
        lines = *self._kinds(seconds), *self._functions(), *self._repeats()
        return "\n".join([f"The program took {_duration(seconds)}.", *lines])


@contextlib.contextmanager
def _timing_imports() -> Iterator[None]:
    """Time the two ways to import, each by its top-level package."""
    statement, function = builtins.__import__, importlib.import_module

    def timed_statement(
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        package = str(globals.get("__name__")) if level and globals else name
        with Span(Kind.IMPORT, package.partition(".")[0]):
            return statement(name, globals, locals, fromlist, level)

    def timed_function(name: str, package: str | None = None) -> ModuleType:
        with Span(Kind.IMPORT, name.partition(".")[0] or str(package).partition(".")[0]):
            return function(name, package)

    builtins.__import__, importlib.import_module = timed_statement, timed_function
    try:
        yield
    finally:
        builtins.__import__, importlib.import_module = statement, function


def profile(arguments: list[str]) -> int:
    """Do as `sunsu run`, and report on standard error however the program ends."""
    summary, start, process = Summary(), time.perf_counter(), os.getpid()
    activity.profilers.append(summary.add)
    try:
        with _timing_imports():
            return launcher.run(arguments)
    finally:
        activity.profilers.remove(summary.add)
        if os.getpid() == process and summary.totals[Kind.IMPORT]:
            sys.stdout.flush()
            print(f"\n{summary.report(time.perf_counter() - start)}", file=sys.stderr)
