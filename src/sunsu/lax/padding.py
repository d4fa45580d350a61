"""The arguments that describe sliding windows, shared by convolutions and windowed reductions."""

from collections.abc import Sequence
from typing import TypeAlias

from sunsu.engine.base.sizes import max_dim
from sunsu.engine.core import Shape
from sunsu.numpy.operands import static_ints

Padding: TypeAlias = str | Sequence[tuple[int, int]]
PerAxis: TypeAlias = Sequence[int] | None  # None means ones.


def per_axis(role: str, values: PerAxis, count: int, error: type[Exception] = TypeError) -> Shape:
    """One positive integer for each of `count` axes."""
    found = (1,) * count if values is None else static_ints(values, f"The {role} of a window")
    if len(found) != count or any(each < 1 for each in found):
        raise error(f"{role} must have a positive integer for each of {count} axes, not {found}.")
    return found


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The (low, high) amounts that a named padding means.

    "VALID" pads nothing. "SAME" pads until `ceil(size / stride)` windows fit, and puts an odd
    element at the end, where "SAME_LOWER" puts it at the start.
    """
    name = padding.upper()
    if name not in ("VALID", "SAME", "SAME_LOWER"):
        raise RuntimeError(f'Unknown padding {padding!r}: use "VALID", "SAME" or "SAME_LOWER".')
    sizes = [static_ints(each, "A size") for each in (in_shape, window_shape, window_strides)]
    pairs = []
    for size, window, stride in zip(*sizes):
        total = 0 if name == "VALID" else max_dim(0, (size - 1) // stride * stride + window - size)
        low = (total + (name == "SAME_LOWER")) // 2
        pairs.append((low, total - low))
    return pairs


def padding_pairs(
    padding: Padding, extents: Shape, spans: Shape, strides: Shape
) -> tuple[tuple[int, int], ...]:
    """Named or explicit padding, as a (low, high) pair for each axis."""
    if isinstance(padding, str):
        return tuple(padtype_to_pads(extents, spans, strides, padding))
    pairs = [static_ints(pair, "An amount of padding") for pair in padding]
    if len(pairs) != len(extents) or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"padding must be a name, or a (low, high) pair for each of {len(extents)} axes, "
            f"not {padding!r}."
        )
    return tuple((low, high) for low, high in pairs)
