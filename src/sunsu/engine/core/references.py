"""How the engine recognises a mutable reference. All that it does with one is in `references/`.

That folder loads with the first reference. Until then, each test here reads one flag.
"""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.trees import tree_leaves
from sunsu.engine.base.trees.keys import PyTree
from sunsu.engine.core.array import Array, library
from sunsu.engine.core.concrete import type_of
from sunsu.engine.core.primitive import Primitive
from sunsu.engine.core.program import Program, programs_in
from sunsu.engine.core.rules import Params
from sunsu.engine.core.source import user_source
from sunsu.engine.core.types import ArrayType, LowType, Shape


class Memory:
    """Describes the memory for an array of type `inner_aval`."""

    # No dataclass: every program imports this one, and making it would take half a millisecond.
    __slots__ = ("inner_aval", "memory_space")

    def __init__(self, inner_aval: ArrayType, memory_space: object = None) -> None:
        self.inner_aval, self.memory_space = inner_aval, memory_space

    @property
    def shape(self) -> Shape:
        return self.inner_aval.shape

    @property
    def dtype(self) -> DType:
        return self.inner_aval.dtype

    @property
    def ndim(self) -> int:
        return self.inner_aval.ndim

    @property
    def size(self) -> int:
        return self.inner_aval.size


class AbstractRef(Memory, LowType):
    """The type of a reference."""

    __slots__ = ("kind",)

    def __init__(
        self, inner_aval: ArrayType, memory_space: object = None, kind: str | None = None
    ) -> None:
        super().__init__(inner_aval, memory_space)
        self.kind = kind
        Reference.in_use = True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AbstractRef):
            return NotImplemented
        return (self.inner_aval, self.kind) == (other.inner_aval, other.kind)

    def __hash__(self) -> int:
        return hash(self.inner_aval)

    def __repr__(self) -> str:
        return f"Ref{{{self.inner_aval}}}"


class Reference:
    """A `Ref`, or a view of part of one. A program that reads or writes it has it as an effect."""

    __slots__ = ("__weakref__", "type")
    in_use: ClassVar[bool] = False  # Whether this process has made one.
    type: AbstractRef


class MisplacedReferenceError(TypeError, ValueError):
    """A reference stands where only an array can."""


def misplaced(reference: Reference, place: str) -> MisplacedReferenceError:
    """The error for a reference that is `place`, such as "the result of f"."""
    return MisplacedReferenceError(
        f"{user_source()}: {place} is a mutable array reference, {reference.type}, where only an "
        "array can be. Read it with ref[...]. A reference can be passed in or closed over, but "
        "not returned or carried by a loop, and its gradient takes vjp(...) and with_refs."
    )


def holds_references(tree: PyTree) -> bool:
    """Whether any leaf of a pytree is a reference."""
    return Reference.in_use and any(isinstance(leaf, Reference) for leaf in tree_leaves(tree))


def touches_references(programs: Iterable[Program]) -> bool:
    """Whether any of these programs reads or writes a reference from outside it."""
    return Reference.in_use and any(
        isinstance(effect, Reference) for program in programs for effect in program.effects
    )


def apply_discharging(primitive: Primitive, args: Sequence[Array], params: Params) -> list[Array]:
    """Apply a primitive whose programs may touch references, as those of a user's function may."""
    if touches_references(programs_in(params.values())):
        return library.references.discharge(primitive, args, params)
    return primitive.apply(args, params)


def argument_type(value: object) -> ArrayType | AbstractRef:
    """`type_of`, for a value that may also be a reference or describe one."""
    if isinstance(value, Reference):
        return value.type
    if isinstance(value, AbstractRef):
        return value
    return AbstractRef(type_of(value)) if getattr(value, "is_ref", None) is True else type_of(value)
