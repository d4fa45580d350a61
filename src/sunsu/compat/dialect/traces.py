"""`Trace` and `Tracer` as base classes, for libraries that are transformations themselves."""

import contextlib
import functools
import operator
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from sunsu.engine import core
from sunsu.engine.core import EAGER, Array, ArrayType, current, use_trace
from sunsu.engine.core.staging import is_staging
from sunsu.engine.core.trace import running_traces
from sunsu.engine.primitives.varying import named_axes
from sunsu.engine.transforms.batch import BatchTrace
from sunsu.lax.primitives.vocabulary import Interpreter


class StandsFor(type):
    """The metaclass of a class that counts every subclass of its `engine_class` as its own."""

    def __init__(cls, *definition: object, **keywords: object) -> None:
        cls._has_instance = functools.partial(
            type.__instancecheck__, vars(cls).get("engine_class", cls)
        )

    # Libraries ask this of every leaf, so it runs no code in Python.
    __instancecheck__: Any = property(operator.attrgetter("_has_instance"))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(vars(cls).get("engine_class", cls), subclass)


class Trace(Interpreter, metaclass=StandsFor):
    """An interpreter of JAX's primitives. A subclass defines `process_primitive`."""

    engine_class = core.Trace

    def __class_getitem__(cls, tracer_class: object) -> type:
        return cls


class Tracer(core.Tracer, metaclass=StandsFor):
    """A value that belongs to a trace. A subclass has a `_trace` and an `aval`."""

    __slots__ = ("_trace", "aval")
    engine_class = core.Tracer

    def __init__(self, trace: Trace, aval: ArrayType | None = None) -> None:
        self._trace = trace
        if aval is not None:
            object.__setattr__(self, "aval", aval)  # The slot hides the property of `Array`.

    def __class_getitem__(cls, trace_class: object) -> type:
        return cls

    def to_concrete_value(self) -> Array | None:
        """The value, if Python may look at it. A subclass may say that it can."""
        return None

    def known_value(self) -> Array | None:
        value = self.to_concrete_value()
        return None if value is None else core.as_array(value).known_value()

    def full_lower(self) -> Array:
        """The same value, outside the trace if it does not need it."""
        return self

    owner = property(lambda self: self._trace)
    type = property(lambda self: self.aval)


class TraceTag:
    """What the traces of one transformation have in common."""


def full_lower(value: object) -> object:
    """`value`, outside any trace that it does not need."""
    return value.full_lower() if hasattr(value, "full_lower") else value


@contextlib.contextmanager
def take_current_trace() -> Iterator[core.Trace]:
    """Give the current trace, to be the parent of a new one. It is current again afterwards."""
    with use_trace(current.trace):
        yield current.trace


def set_current_trace(trace: core.Trace, check_leaks: bool = False) -> use_trace:
    """Inside this `with` block, every primitive goes to `trace`."""
    return use_trace(trace)


def eval_context() -> use_trace:
    """Inside this `with` block, operations are computed at once, whatever is being traced."""
    return use_trace(EAGER)


class TraceHandle(NamedTuple):
    """Two handles have the same `main` if they are of the same trace."""

    main: core.Trace


def find_top_trace(values: object) -> TraceHandle:
    """The trace that would interpret a primitive on `values`, which is always the current one."""
    return TraceHandle(current.trace)


class _TraceIdentity:
    def __init__(self, trace: core.Trace) -> None:
        self.name = "eager" if trace is EAGER else trace.name

    def __deepcopy__(self, memo: object) -> "_TraceIdentity":
        return self

    def __repr__(self) -> str:
        return f"OpaqueTraceState({self.name})"


def get_opaque_trace_state(convention: object = None) -> object:
    """A value that equals another only if both were taken under the same trace."""
    trace = current.trace
    # A library may keep it for ever, so it must not hold on to the trace and its equations.
    return vars(trace).get("identity") or vars(trace).setdefault("identity", _TraceIdentity(trace))


def trace_state_clean() -> bool:
    """Whether no transformation is running on this thread."""
    return current.trace is EAGER


def unsafe_am_i_under_a_jit_DO_NOT_USE() -> bool:  # noqa: N802
    """Whether a program is being recorded."""
    return is_staging()


def unsafe_am_i_under_a_vmap_DO_NOT_USE() -> bool:  # noqa: N802
    """Whether a function is being mapped."""
    return any(isinstance(trace, BatchTrace) for trace in running_traces())


def unsafe_get_axis_names_DO_NOT_USE() -> list[Hashable]:  # noqa: N802
    """The names of the axes that `vmap`, `pmap` and `shard_map` are mapping over."""
    return [axis.name for axis in reversed(named_axes())]


def nonempty_axis_env_DO_NOT_USE() -> bool:  # noqa: N802
    """Whether any named axis is being mapped over."""
    return bool(unsafe_get_axis_names_DO_NOT_USE())
