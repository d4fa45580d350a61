"""`jax_debug_nans` and `jax_debug_infs` outside compiled code, and the error that both raise.

A library function may make a NaN and mask it again, as `nanmean` does, so the primitive that makes
one cannot raise. It marks its result with an `Origin`, which later results inherit, and the error
comes if the function that the user called returns such a value. A profile hook, set only for the
rest of that one call, sees the return. So no public function needs a wrapper.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from sunsu.engine.base.settings import active
from sunsu.engine.base.trees import tree_leaves
from sunsu.engine.core.array import Array
from sunsu.engine.core.concrete import ConcreteArray
from sunsu.engine.core.rules import Params
from sunsu.engine.core.source import Source, author_of, user_source
from sunsu.engine.core.types import Placeholder

if TYPE_CHECKING:
    from sunsu.engine.core.primitive import Primitive

T = TypeVar("T")


class Origin(NamedTuple):
    """Where an invalid value came from."""

    kind: str  # "nan" or "inf".
    source: Source
    operation: str
    explanation: str = ""
    is_input: bool = False  # It was made before the checks could see it.

    def error(self) -> FloatingPointError:
        found = f"invalid value ({self.kind}) encountered in {self.operation}"
        return FloatingPointError(f"{self.source}: {found}{self.explanation}.")


class _State(threading.local):
    def __init__(self) -> None:
        self.watched: dict[FrameType, Origin] = {}
        self.reported: list[Origin] | None = None  # By compiled code that a primitive runs.


_state = _State()


def invalid_kind(array: object) -> str | None:
    """Which kind of value, among those that the settings forbid, a concrete array holds."""
    if not isinstance(array, ConcreteArray) or array.type.kind not in "fc" or array.is_deleted():
        return None
    if active.settings.jax_debug_nans and np.isnan(array.buffer).any():
        return "nan"
    return "inf" if active.settings.jax_debug_infs and np.isinf(array.buffer).any() else None


def describe_operands(operands: Iterable[Array | Placeholder]) -> str:
    return f"({', '.join(str(each.type) for each in operands)})"


def report(origin: Origin) -> None:
    """Compiled code is returning an invalid value. If a primitive ran it, that may be masked."""
    if _state.reported is None:
        raise origin.error()
    _state.reported.append(origin)


def checked(
    apply: Callable[..., T], primitive: "Primitive", args: Sequence[Array], params: Params
) -> T:
    """Apply a primitive eagerly, and follow any invalid values in its results."""
    outer, reported = _state.reported, list[Origin]()
    _state.reported = reported
    try:
        results = apply(primitive, args, params)
    finally:
        _state.reported = outer
    for result in primitive.listed(results):
        if kind := invalid_kind(result):
            origin = vars(result).get("origin") or _origin(kind, primitive.name, args, reported)
            if not (origin.is_input and primitive.name == "convert"):  # As in `jnp.asarray`.
                vars(result)["origin"] = origin
                _watch(sys._getframe(), origin)
    return results


def _origin(kind: str, name: str, args: Sequence[Array], reported: Sequence[Origin]) -> Origin:
    if reported and not reported[0].is_input:
        return reported[0]
    invalid = [arg for arg in args if invalid_kind(arg)]
    inherited = [vars(arg)["origin"] for arg in invalid if "origin" in vars(arg)]
    if inherited or reported:
        return [*inherited, *reported][0]
    explanation = ", whose operand held it already" if invalid else ""
    return Origin(kind, user_source(), name + describe_operands(args), explanation, bool(invalid))


def _is_ours(frame: FrameType) -> bool:
    return author_of(frame.f_code.co_filename) == "sunsu"


def _watch(frame: FrameType | None, origin: Origin) -> None:
    """Look at the result of the nearest call into Sunsu, at or above `frame`, when it returns."""
    if sys.getprofile() not in (None, _on_event):  # A profiler has the hook.
        raise origin.error()
    while frame is not None and not _is_ours(frame):
        frame = frame.f_back
    if frame is not None:
        while frame.f_back is not None and _is_ours(frame.f_back):
            frame = frame.f_back
        _state.watched.setdefault(frame, origin)
        sys.setprofile(_on_event)


def _on_event(frame: FrameType, event: str, result: object) -> None:
    if event != "return" or frame not in _state.watched:
        return
    origin = _state.watched.pop(frame)
    for leaf in tree_leaves(result):
        if isinstance(leaf, Array):
            known = leaf.known_value()
            if invalid_kind(known):
                _state.watched.clear()  # Python removes a hook that raises.
                raise vars(known).get("origin", origin).error()
            if known is not leaf:  # What a tracer hides shows when its transformation returns.
                _watch(frame.f_back, origin)
    if not _state.watched:
        sys.setprofile(None)
