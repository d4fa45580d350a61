"""Moving pytrees of arrays between NumPy and the one place where Sunsu computes."""

from typing import Any

from sunsu.core import ArrayType, ConcreteArray, as_array, type_of
from sunsu.tree_util import tree_leaves, tree_map


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """Turn every leaf into an array. NumPy data is copied, so later changes to it are not seen."""
    if isinstance(device, str | int):
        raise ValueError(f"device_put needs a device or a sharding, not {device!r}.")

    def put(leaf: Any) -> Any:
        array = as_array(leaf)
        # A new array on the same buffer survives the donation of the old one, and the reverse.
        return (
            ConcreteArray(array.type, array.buffer) if isinstance(array, ConcreteArray) else array
        )

    return tree_map(put, x)


def device_get(x: Any) -> Any:
    """Turn every array into a read-only NumPy array. Typed keys and other leaves stay."""

    def get(leaf: Any) -> Any:
        is_key = isinstance(leaf, ConcreteArray) and leaf.type.kind == "k"
        return leaf.__array__() if hasattr(leaf, "__array__") and not is_key else leaf

    return tree_map(get, x)


def block_until_ready(x: Any) -> Any:
    """Return `x`. Every computation has finished by the time that its call returns."""
    for leaf in tree_leaves(x):
        if not isinstance(leaf, ConcreteArray) and hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x


def copy_to_host_async(x: Any) -> Any:
    """Return `x`, whose values are on the host already."""
    return x


def typeof(x: Any) -> ArrayType:
    """The shape, dtype and weakness that tracing would see."""
    return type_of(x)
