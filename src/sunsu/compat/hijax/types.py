"""Types whose values lower to arrays, and how `vmap` and `shard_map` divide those values."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sunsu.engine.base.placement.shardings import PartitionSpec
from sunsu.engine.base.trees import register_pytree_node
from sunsu.engine.core import ArrayType, PyTree
from sunsu.engine.dispatch.arrays import OTHER_TYPES
from sunsu.engine.transforms.functions import Function
from sunsu.engine.transforms.mappable import Leafwise

_MARKED_SIZE = 2**31 - 1  # No axis of an example is this long, so it shows where the mapped one is.


class HiType:
    """A hashable type whose values lower to arrays. Their tangents must lower in the same way."""

    def _undefined(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} must define {method}.")

    def lo_ty(self) -> list[ArrayType]:
        """The types of the arrays."""
        raise self._undefined("lo_ty")

    def lower_val(self, value: PyTree) -> list[PyTree]:
        """The arrays of a value."""
        raise self._undefined("lower_val")

    def raise_val(self, *arrays: PyTree) -> PyTree:
        """The value of these arrays."""
        raise self._undefined("raise_val")

    def dec_rank(self, size: int | None, spec: object) -> "HiType":
        """The type of one of the `size` examples that a value holds."""
        raise self._undefined("dec_rank")

    def inc_rank(self, size: int | None, spec: object) -> "HiType":
        """The type of a value that holds `size` such examples."""
        raise self._undefined("inc_rank")


class MappingSpec(Leafwise):
    """An entry of `in_axes` or `out_axes`, to which `inc_rank` and `dec_rank` give a meaning."""

    def entries(self, value: PyTree, is_result: bool) -> list[int | None]:
        if type(value) not in OTHER_TYPES:
            raise TypeError(f"{self!r} is for a value that has a HiType, not for {value!r:.80}.")
        found: HiType = OTHER_TYPES[type(value)](value)
        example = found if is_result else found.dec_rank(None, self)
        shapes = (each.shape for each in example.inc_rank(_MARKED_SIZE, self).lo_ty())
        return [shape.index(_MARKED_SIZE) if _MARKED_SIZE in shape else None for shape in shapes]


class HiPspec(Leafwise):
    """An entry of the `in_specs` or `out_specs` of `shard_map`."""

    def to_lo(self) -> Sequence[PartitionSpec]:
        """The spec of each array."""
        raise NotImplementedError(f"{type(self).__name__} must define to_lo.")

    def entries(self, value: PyTree, is_result: bool) -> Sequence[PartitionSpec]:
        return self.to_lo()


class aval_property(NamedTuple):  # noqa: N801
    """A property of a type's tracers. None is made, so the value's own property serves."""

    fget: Function


class aval_method(NamedTuple):  # noqa: N801
    """A method of a type's tracers. None is made, so the value's own method serves."""

    fun: Function


def register_hitype(val_cls: type, typeof_fn: Callable[[PyTree], HiType]) -> None:
    """Let instances of a class enter transformations. `typeof_fn` gives the type of one."""

    def lowered(value: PyTree) -> tuple[list[PyTree], HiType]:
        found = typeof_fn(value)
        return found.lower_val(value), found

    register_pytree_node(val_cls, lowered, lambda found, arrays: found.raise_val(*arrays))
    OTHER_TYPES[val_cls] = typeof_fn
