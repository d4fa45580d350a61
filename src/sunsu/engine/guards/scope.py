"""Finding the lineage of an array, outside any trace or inside one.

A trace may be run many times or never, so nothing in it touches the keys outside. It has stand-ins
for them, and what it does to those is applied to the real keys at each call.
"""

import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import U32, key_dtype
from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import typical_size
from sunsu.engine.core import Array, ArrayType, ConcreteArray, StagingTrace, Tracer, Var, current
from sunsu.engine.guards.lineage import Index, Kept, Lineage, Noted, Operand, Route, Use
from sunsu.engine.guards.reports import Finding, report

_LARGEST_HASHED_BATCH = 4096


class Condition(NamedTuple):
    """Holds if the operand in `slot` picks one of `taken` among `count` branches (0 for a bool)."""

    slot: int
    count_: int
    taken: frozenset[int]


class Demand(NamedTuple):
    """A use that a trace makes of a key from outside it. `route` is as in `Lineage`."""

    route: Route
    use: Use
    condition: Condition | None = None


class Scope:
    """The keys of one function that is being traced.

    Attributes:
        operands: its arguments, then whatever else it took from outside. A slot indexes this list.
        demands: each with the variables that hold what was drawn, or none if they are not known.
        latest_call: the summary of a call in progress, and the positions of its demands.
    """

    def __init__(self, arguments: Sequence[Array], boundary: FrameType | None) -> None:
        self.trace, self.boundary, self.mark = current.trace, boundary, object()
        self.operands = list(arguments)
        self.slots = {id(array): slot for slot, array in enumerate(arguments)}
        self.stand_ins: dict[int, Lineage] = {}
        self.demands: list[tuple[Demand, Sequence[Var]]] = []
        self.latest_call: tuple[object, range] = None, range(0)
        self.findings: dict[object, Finding] = {}

    def slot(self, array: Array) -> int | None:
        """Where `array` is among the operands, or None if it was computed in this trace."""
        if id(array) not in self.slots:
            if isinstance(array, Tracer):
                trace = array.owner
                while trace is not self.trace and trace.parent is not trace:
                    trace = trace.parent
                if trace is self.trace:
                    return None
            self.slots[id(array)] = len(self.operands)
            self.operands.append(array)
        return self.slots[id(array)]

    def variable(self, array: object) -> Var | None:
        """The variable of the program that holds `array`, under any `vmap` or derivative."""
        while isinstance(array, Tracer):
            if array.owner is self.trace:
                return getattr(array, "variable", None)
            array = getattr(array, "stacked", getattr(array, "primal", None))
        return None


class _State(threading.local):
    scope: Scope | None = None
    sampling = False  # What a sampler does with its key is not the user's doing.


state = _State()


def deliver(finding: Finding) -> None:
    """Report a finding, or inside a trace, keep it for when that trace runs."""
    if state.scope is None:
        report(finding)
    else:
        state.scope.findings.setdefault((finding.guard, finding.place), finding)


def may_hold_keys(type: ArrayType) -> bool:
    """Whether an array of this type could be typed or legacy keys."""
    if type.kind != "u" or type.dtype != U32:
        return type.kind == "k"
    return type.shape[-1:] == (key_dtype(active.settings.jax_default_prng_impl).words,)


def lineage_of(array: Any) -> Lineage:
    """The identity of `array` in the current scope. One that has none yet is a new key."""
    scope, found = state.scope, getattr(array, "lineage", None)
    if isinstance(found, Lineage) and (
        scope is None or found.ledger.scope is scope.mark or type(found) is Kept
    ):
        return found
    if scope is not None and (slot := scope.slot(array)) is not None:
        if slot not in scope.stand_ins:
            scope.stand_ins[slot] = Lineage.new(scope.mark, (slot,))
        return scope.stand_ins[slot]
    if (stacked := getattr(array, "stacked", None)) is not None:
        lineage = lineage_of(stacked).step("row", range(typical_size(stacked.shape[0])))
    else:
        lineage = Lineage.new(scope and scope.mark)
    if type(found) is tuple:  # A fast jitted call left a note, to save making a lineage.
        for demand in found[0]:
            target = lineage
            for step in demand.route[1:]:
                target = target.step(*step)
            target.note(as_use(((demand,), *found[1:])))
    array.lineage = lineage
    return lineage


def as_use(noted: Noted) -> Use:
    """A `Use` as it is, or the one that a fast call noted as `(demands, code, offset, era)`."""
    if isinstance(noted, Use):
        return noted
    (demand,), code, offset, era = noted
    return Use(demand.use.verb, (*demand.use.places, (code, offset)), era=era)


def known_scalar(value: object) -> Any:
    """`value` as a Python number, or None if it is traced or deleted."""
    if not isinstance(value, Array):
        return value.item() if hasattr(value, "item") else value
    return value.buffer.item() if type(value) is ConcreteArray else None


def _counted_by(numbers: np.ndarray) -> range | None:
    """The integers in a vector, if they count upwards evenly."""
    first = int(numbers[0])
    stride = int(numbers[1]) - first if numbers.size > 1 else 1
    is_even = first >= 0 and stride > 0 and bool((np.diff(numbers) == stride).all())
    return range(first, first + stride * numbers.size, stride) if is_even else None


def steps_in(xs: Array) -> Array | range | None:
    """For `index_of`, the integers that the steps of a loop get from `xs`, if that is a vector."""
    if xs.type.kind not in "iu" or xs.type.ndim != 1:
        return None
    trace, variable = getattr(xs, "owner", None), getattr(xs, "variable", None)
    for equation in reversed(trace.equations) if isinstance(trace, StagingTrace) else ():
        if variable in equation.outputs:
            return range(typical_size(xs.shape[0])) if equation.primitive.name == "iota" else None
    return xs


def index_of(value: Any) -> Index:
    """How a step of a lineage names an integer that is folded in, or that picks a row."""
    if type(value) is range:
        return value
    numbers = value.buffer if type(value) is ConcreteArray else value
    if isinstance(numbers, np.ndarray) and numbers.ndim:  # One for each step of a loop.
        return (numbers.size and _counted_by(numbers)) or ("steps", hash(numbers.tobytes()))
    if (known := known_scalar(value)) is not None:
        return int(known)
    if state.scope is not None and (slot := state.scope.slot(value)) is not None:
        return Operand(slot)
    stacked = getattr(value, "stacked", None)
    if type(stacked) is ConcreteArray and stacked.size <= _LARGEST_HASHED_BATCH:
        return ("batch", hash(stacked.buffer.tobytes()))
    return ("traced", lineage_of(value).name)
