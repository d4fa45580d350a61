"""The traces of each jitted function, by signature.

The cache belongs to the Python function, so `jit(f)` made twice traces once. It goes when the
function does.
"""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol

from sunsu.engine.base.activity import Kind, Span, profilers
from sunsu.engine.base.collector import collector_paused
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.settings import config
from sunsu.engine.control.bodies import forget_bodies
from sunsu.engine.core import Array, PyTree, Tracer, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.logs import is_logged, log
from sunsu.engine.core.references import Reference
from sunsu.engine.dispatch.options import Place
from sunsu.engine.dispatch.placed import PlacedPlan
from sunsu.engine.dispatch.plan import Plan
from sunsu.engine.dispatch.retracing import (
    TRACES_BEFORE_WARNING,
    Signature,
    reason_to_trace,
    warn_of_recompilation,
)
from sunsu.engine.guards.record import record_of
from sunsu.engine.runtime import release_unused
from sunsu.engine.transforms.functions import (
    Function,
    Traced,
    function_name,
    stage_function,
)
from sunsu.engine.transforms.labels import label_of
from sunsu.engine.transforms.linear import dense

MOST_TRACES = 1024  # For one function. The oldest goes first.


class Entry:
    """One trace of a function.

    Attributes:
        name: what logs and profiles call it.
        record: what the guards check on every call, before anything runs or is donated, or None.
        patched: the leaves that are updated in place, as `Plan` takes them.
        has_references: whether it is a `references.StatefulEntry`, whose `run` makes the calls.
    """

    has_references = False

    def __init__(self, traced: Traced, name: str) -> None:
        self.traced, self.name = traced, name
        self.record = record_of(traced.program)
        self.tracers = [each for each in traced.captured if isinstance(each, Tracer)]
        self.patched: dict[int, int] = {}
        self._plans: dict[Hashable, Plan] = {}

    def call(self, run: Callable[[list[Array]], Sequence[Array]], leaves: list[Array]) -> PyTree:
        """The result of `run(leaves)` as a pytree, under the guards."""
        if self.record is not None:
            self.record.before_call(leaves)
        results = run(leaves)
        if self.record is not None:
            self.record.after_call(leaves, results)
        return self.traced.out_tree.unflatten(map(dense, results))

    def plan(self, donated_leaves: tuple[int, ...], leaves: Sequence[object]) -> Plan:
        """How to run the trace eagerly on arguments like these. The first request compiles it."""
        if job.places_arrays:
            key = donated_leaves, tuple(getattr(leaf, "placement", None) for leaf in leaves)
            if key not in self._plans:
                self._plans[key] = PlacedPlan(self.traced, self.name, *key, self.patched)
            return self._plans[key]
        if donated_leaves not in self._plans:
            self._plans[donated_leaves] = Plan(self.traced, self.name, donated_leaves, self.patched)
        return self._plans[donated_leaves]


class Dependant(Protocol):
    def forget_fast_paths(self) -> None: ...


class TraceCache:
    def __init__(self) -> None:
        self.entries: dict[Signature, Entry] = {}
        self.dependants: weakref.WeakSet[Dependant] = weakref.WeakSet()
        self.has_warned = False

    def entry(
        self, function: Function, signature: Signature, static: Mapping[Place, object]
    ) -> Entry:
        """The trace for a signature, made now if there is none that can still be used."""
        try:
            found = self.entries.get(signature)
        except Exception as error:
            if not static:
                raise
            raise ValueError(
                f"{user_source()}: static arguments should be comparable using __eq__, but "
                f"comparing those of jit({function_name(function)}) with an earlier call's raised "
                f"{error!r:.200}."
            ) from error
        if found is not None and not (found.tracers and any(t.owner.ended for t in found.tracers)):
            if found.record is None or not found.record.is_outdated():
                return found
            self.forget_fast_paths()
        if config.jax_no_tracing:
            raise RuntimeError(
                f"{user_source()}: jit({function_name(function)}) is re-tracing, or tracing for "
                "the first time, which 'no_tracing' forbids."
            )
        if len(self.entries) >= TRACES_BEFORE_WARNING and not self.has_warned and found is None:
            self.has_warned = True
            warn_of_recompilation(function, list(self.entries)[-1], signature)
        entry = self._new_entry(function, signature, static)
        if len(self.entries) >= MOST_TRACES:
            self.entries.pop(list(self.entries)[0], None)
        self.entries[signature] = entry
        return entry

    def _new_entry(
        self, function: Function, signature: Signature, static: Mapping[Place, object]
    ) -> Entry:
        name = label_of(function, "jit")
        span, is_explained = Span(Kind.TRACE, name), is_logged("jax_explain_cache_misses")
        if is_explained or profilers:
            if reason := reason_to_trace(function, self.entries, signature):
                span.details["reason"] = reason
            if is_explained:
                log(f"Tracing {name}, because {reason or 'this is its first call'}.")
        with collector_paused(), span:
            traced = stage_function(function, signature.tree, signature.types, "jit", static)
            entry = (library.references.entry_for if Reference.in_use else Entry)(traced, name)
        if is_logged("jax_log_compiles"):
            log(f"Finished tracing {name} in {span.seconds:.3f} s")
        return entry

    def clear(self) -> None:
        self.entries.clear()
        self.forget_fast_paths()

    def forget_fast_paths(self) -> None:
        for dependant in list(self.dependants):
            dependant.forget_fast_paths()


_shared: "weakref.WeakKeyDictionary[Function, TraceCache]" = weakref.WeakKeyDictionary()
_all: "weakref.WeakSet[TraceCache]" = weakref.WeakSet()


def cache_of(function: Function) -> TraceCache:
    """The function's cache. One that is unhashable gets a new cache every time."""
    cache = TraceCache()
    with contextlib.suppress(TypeError):
        cache = _shared.setdefault(function, cache)
    _all.add(cache)
    return cache


def forget_fast_paths() -> None:
    """Send the next calls of every jitted function along the general path."""
    for cache in list(_all):
        cache.forget_fast_paths()


def clear_caches() -> None:
    """Forget every trace, and free the machine code and idle memory that nothing else uses."""
    for cache in list(_all):
        cache.clear()
    forget_bodies()
    release_unused()
