"""Mutable references: arrays that are read and written in place, also inside transformations."""

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, user_source
from sunsu.engine.core.concrete import with_placement
from sunsu.engine.core.references import AbstractRef, Reference, misplaced
from sunsu.engine.primitives.elementwise import zeros
from sunsu.engine.references.cells import NO_GRADIENT, Indexed, Ref

__all__ = [
    "AbstractRef", "Ref", "addupdate", "empty_ref", "free_ref", "freeze", "get", "new_ref", "set",
    "swap",
]  # fmt: skip


def new_ref(
    init_val: ArrayLike,
    *,
    memory_space: object = None,
    grad: bool | None = None,
    reread: bool | None = None,
    pin: bool = False,
    kind: str | None = None,
) -> Ref:
    """A reference that holds a copy of `init_val`. Its shape and dtype never change.

    Args:
        grad: with False, no derivative goes through the reference.
        kind: "no_grad_no_remat" is the older way to say `grad=False`.
        memory_space, reread, pin: hints for placing and keeping memory, which change no value.
    """
    if kind not in (None, NO_GRADIENT) or (kind and (grad, reread) != (None, None)):
        raise ValueError(f"kind must be None, or {NO_GRADIENT!r} without grad and reread.")
    if isinstance(init_val, Reference):
        raise misplaced(init_val, "the argument of new_ref")
    value = core.as_array(init_val)
    if value is init_val and type(value) is ConcreteArray and core.current.trace is core.EAGER:
        value = with_placement(value.type, value.buffer.copy(), value.placement)
    return Ref(value, kind if grad is None or grad else NO_GRADIENT)


def empty_ref(ty: object, memory_space: object = None, pin: bool = False) -> Ref:
    """A reference with the shape and dtype of `ty`, to be written before it is read."""
    return Ref(zeros(core.type_of(ty)))


def _checked(ref: object, caller: str) -> Indexed:
    if not isinstance(ref, Indexed):
        raise TypeError(f"{user_source()}: {caller} takes a reference, not {ref!r:.80}.")
    return ref


def _whole(ref: object, caller: str) -> Ref:
    if not isinstance(checked := _checked(ref, caller), Ref):
        raise TypeError(f"{user_source()}: {caller} takes a whole reference, not a view of one.")
    return checked


def freeze(ref: Ref) -> Array:
    """What `ref` holds, without a copy. Any later use of the reference is an error."""
    return _whole(ref, "freeze").close("frozen")


def free_ref(ref: Ref) -> tuple[()]:
    """Release the memory of `ref`. Any later use of it is an error."""
    _whole(ref, "free_ref").close("freed")
    return ()


def get(ref: Indexed, idx: object = None) -> Array:
    """`ref[idx]`, by default all of it. The array never changes afterwards."""
    return _checked(ref, "get")[idx]


def set(ref: Indexed, idx: object, value: ArrayLike) -> None:
    """`ref[idx] = value`."""
    _checked(ref, "set")[idx] = value


def swap(ref: Indexed, idx: object, value: ArrayLike) -> Array:
    """`ref[idx] = value`, which returns what `ref[idx]` was."""
    return _checked(ref, "swap").swap(value, idx)


def addupdate(ref: Indexed, idx: object, x: ArrayLike) -> None:
    """Add `x` to `ref[idx]`. Unlike `+=`, it adds once for each time that an element appears."""
    _checked(ref, "addupdate").addupdate(x, idx)
