"""The signature of each kind of rule that a primitive can have.

In each, `...` stands for the operands, by position, and then the primitive's parameters, by
keyword. Where a rule has two signatures, the second is for a primitive with several results.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, TypeAlias

from sunsu.engine.base.placement.shardings import Sharding
from sunsu.engine.core.array import Array
from sunsu.engine.core.types import ArrayType, Linear, Zero

if TYPE_CHECKING:
    from sunsu.engine.core.primitive import Primitive
    from sunsu.engine.core.program import Equation

Params: TypeAlias = dict[str, Any]
Flags: TypeAlias = tuple[bool, ...]  # Which items of a list are nonzero, unknown or batched.
Tangent: TypeAlias = Array | Zero
Operand: TypeAlias = Array | Linear  # What a transpose rule gets.
Results: TypeAlias = Array | Sequence[Array]
Derived: TypeAlias = tuple[list[Array], list[Tangent]]  # Results, and their tangents.
Batched: TypeAlias = tuple[list[Array], Sequence[bool]]  # Results, and which have the batch axis.
Rule: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class BatchAxis:
    """The axis of one `vmap`.

    Traces with one `tag` accept each other's tracers. That lets a custom derivative rule, which
    may run after its `vmap` has returned, read the batched values that it closed over.
    """

    size: int
    name: Hashable = None
    tag: object = field(default_factory=object, compare=False, repr=False)


class Splitter(Protocol):
    """What a split rule may ask of the trace that calls it."""

    def is_unknown(self, value: Array, /) -> bool:
        """Whether `value` will only exist when the recorded program runs."""

    def defer(self, primitive: "Primitive", args: Sequence[Array], params: Params) -> list[Array]:
        """Record one equation, whatever its operands are."""


# From the operands' types. It also rejects bad operands.
InferRule: TypeAlias = Callable[..., ArrayType | Sequence[ArrayType]]

# From NumPy arrays to what NumPy can make one of. It may return a view, and must not write.
EvaluateRule: TypeAlias = Callable[..., object]

# From arrays, by way of other primitives or compiled code. It may decline with NotImplemented.
ApplyRule: TypeAlias = Callable[..., Results]

# `(primals, tangents) -> (result, tangent)`. Some of the tangents may be `Zero`, but never all.
JVPRule: TypeAlias = Callable[
    Concatenate[list[Array], list[Tangent], ...],
    tuple[Array, Tangent] | tuple[Sequence[Array], Sequence[Tangent]],
]

# `(cotangent, *operands) -> cotangents`: one for each operand given as `Linear`, and else None.
TransposeRule: TypeAlias = (
    Callable[Concatenate[Array, ...], Sequence[Tangent | None]]
    | Callable[Concatenate[list[Tangent], ...], Sequence[Tangent | None]]
)

# `(size, batched, *operands)`. The flagged operands have a further leading axis, and so has the
# result. Several results come with their own flags. Collectives, and primitives that hold
# programs, get the whole `BatchAxis` in place of its size.
BatchRule: TypeAlias = (
    Callable[Concatenate[int, Flags, ...], Array | Batched]
    | Callable[Concatenate[BatchAxis, Flags, ...], Array | Batched]
)

# `(trace, unknown, *operands)`. It applies primitives to the known operands, and defers the rest.
SplitRule: TypeAlias = Callable[Concatenate[Splitter, Flags, ...], Sequence[Array]]

# `(equation, used)`. The new equation binds at least the used outputs, and may read fewer inputs.
PruneRule: TypeAlias = Callable[["Equation", Flags], "Equation"]

# `(state, *operands) -> (results, values of the state)`. See `transforms/state.py`.
ThreadRule: TypeAlias = Callable[..., tuple[Sequence[Array], Sequence[Array]]]

# These two get only the parameters.
EffectsRule: TypeAlias = Callable[..., Iterable[Hashable]]
PlacesRule: TypeAlias = Callable[..., Sequence[Sharding | None]]
