"""`reduce` and `reduce_window`, which combine elements with any associative function.

The functions that a primitive knows (`lax.add`, `lax.max` and so on) go to that primitive. Any
other is vectorised with `vmap`, so that it can be compiled and differentiated like other code.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from sunsu.engine.base import dtypes, trees
from sunsu.engine.base.trees import PyTreeDef
from sunsu.engine.core import Array, ConcreteArray, PyTree, Shape, as_array, constant
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise, reductions, shape, windows
from sunsu.engine.primitives.windows import dilated
from sunsu.engine.transforms.vmap import vmap
from sunsu.lax import operators
from sunsu.lax.padding import Padding, PerAxis, padding_pairs, per_axis
from sunsu.numpy.aliases import Placement
from sunsu.numpy.operands import converted, static_ints

Arrays: TypeAlias = Sequence[Array]
Combine: TypeAlias = Callable[[Arrays, Arrays], Arrays]

_OPERATIONS = (
    (operators.add, "add"),
    (operators.mul, "multiply"),
    (operators.max, "maximum"),
    (operators.min, "minimum"),
    (operators.bitwise_and, "bit_and"),
    (operators.bitwise_or, "bit_or"),
    (operators.bitwise_xor, "bit_xor"),
)
# So few elements are folded from the left, as XLA does, which some programs rely on.
_FOLDED_IN_ORDER = 32


def _known_operation(computation: object, tree: PyTreeDef) -> str | None:
    if not trees.treedef_is_leaf(tree):
        return None
    return next((name for function, name in _OPERATIONS if function is computation), None)


def _is_identity(value: Array, operation: str) -> bool:
    """Whether `value` is known to be the identity in its own dtype, which may be any."""
    if not isinstance(value, ConcreteArray) or (value.type.kind in "fc" and "bit" in operation):
        return False
    return bool(value.buffer == reductions.identity(operation, value.dtype))


def _flatten(
    name: str, operands: PyTree, initial: PyTree
) -> tuple[list[Array], list[Array], PyTreeDef]:
    (leaves, tree), (starts, other) = map(trees.tree_flatten, (operands, initial))
    if tree != other:
        raise ValueError(f"{name} needs initial values shaped as {tree}, not as {other}.")
    leaves, starts = [as_array(each) for each in leaves], [as_array(each) for each in starts]
    if len({each.shape for each in leaves}) != 1:
        raise ValueError(f"{name} needs operands of one shape, not {[x.shape for x in leaves]}.")
    if any(start.ndim for start in starts):
        error = ValueError if name == "lax.reduce" else TypeError
        raise error(f"{name} needs scalar initial values, not {[x.shape for x in starts]}.")
    return leaves, starts, tree


def _check_dtypes(name: str, role: str, found: Arrays, operands: Arrays) -> None:
    if any(each.ndim or each.dtype != operand.dtype for each, operand in zip(found, operands)):
        raise TypeError(
            f"{name} needs {role} to be scalars of the operands' dtypes "
            f"{[str(x.dtype) for x in operands]}, not {[str(x.type) for x in found]}."
        )


def _on_scalars(name: str, computation: Callable[..., PyTree], tree: PyTreeDef) -> Combine:
    def combine(first: Arrays, second: Arrays) -> Arrays:
        result = computation(tree.unflatten(first), tree.unflatten(second))
        leaves = [as_array(leaf) for leaf in trees.tree_leaves(result)]
        reshaped = name == "lax.reduce_window" and trees.tree_flatten(result)[1] != tree
        if len(leaves) != len(first) or reshaped:
            raise ValueError(f"The function of {name} must return {tree}, as it is given.")
        _check_dtypes(name, "its function's results", leaves, first)
        return leaves

    return combine


def _skipping_padding(combine: Combine) -> Combine:
    """`combine` for elements that end with a flag, which is false if they are only padding."""

    def flagged(first: Arrays, second: Arrays) -> Arrays:
        triples = zip(combine(first[:-1], second[:-1]), first, second)
        kept = [
            elementwise.select(second[-1], elementwise.select(first[-1], both, b), a)
            for both, a, b in triples
        ]
        return [*kept, elementwise.bit_or(first[-1], second[-1])]

    return flagged


def _fold(combine: Combine, arrays: Arrays, starts: Arrays, axes: Shape) -> list[Array]:
    """Combine the starts with all the elements along `axes`, keeping them in order."""
    kept = [axis for axis in range(arrays[0].ndim) if axis not in axes]
    outline = [arrays[0].shape[axis] for axis in kept]
    count, width = math.prod(arrays[0].shape[axis] for axis in axes), math.prod(outline)
    rows: Arrays = [
        shape.reshape_to(shape.permute(x, [*sorted(axes), *kept]), (count, width)) for x in arrays
    ]

    def part(start: int, limit: int, stride: int = 1) -> list[Array]:
        return [shape.slice_axis(x, 0, start, limit, stride) for x in rows]

    on_rows, short = vmap(vmap(combine)), count <= _FOLDED_IN_ORDER
    leftovers: list[Arrays] = []
    while count > 1 and not short:
        if count % 2:
            leftovers.insert(0, part(count - 1, count))
        rows, count = on_rows(part(0, count - 1, 2), part(1, count, 2)), count // 2
    first: Arrays = [shape.broadcast_to(start, (1, width)) for start in starts]
    pieces = [*(part(row, row + 1) for row in range(count)), *leftovers]
    return [shape.reshape_to(x, outline) for x in functools.reduce(on_rows, pieces, first)]


def _with_start(name: str, result: Array, start: Array, operation: str) -> Array:
    if _is_identity(start, operation):
        return result
    _check_dtypes(name, "its initial values", [start], [result])
    return getattr(elementwise, operation)(start, result)


def reduce(
    operands: PyTree,
    init_values: PyTree,
    computation: Callable[[PyTree, PyTree], PyTree],
    dimensions: Sequence[int],
    out_sharding: Placement = None,
) -> PyTree:
    """Combine the elements along `dimensions`, for an array or a pytree of arrays of one shape."""
    name, axes = "lax.reduce", static_ints(dimensions, "The dimensions of reduce")
    leaves, starts, tree = _flatten(name, operands, init_values)
    if operation := _known_operation(computation, tree):
        result = reductions.reduce(leaves[0], axes=axes, operation=operation)
        results = [_with_start(name, result, starts[0], operation)]
    else:
        if len(set(axes)) != len(axes) or not all(0 <= axis < leaves[0].ndim for axis in axes):
            raise ValueError(f"{name}: {axes} are not distinct axes of {leaves[0].type}.")
        _check_dtypes(name, "its initial values", starts, leaves)
        results = _fold(_on_scalars(name, computation, tree), leaves, starts, axes)
    weak = [leaf.type.weak and start.type.weak for leaf, start in zip(leaves, starts)]
    results = [converted(x, x.dtype, flag) for x, flag in zip(results, weak)]
    return tree.unflatten([sharded_as(x, out_sharding) for x in results])


def _window_geometry(
    extents: Shape,
    sizes: PerAxis,
    strides: PerAxis,
    padding: Padding,
    spread: PerAxis,
    holes: PerAxis,
) -> tuple[shape.Padding, dict[str, Shape]]:
    """How to pad an operand, and the parameters of the windows over the padded array."""
    sizes = per_axis("window_dimensions", sizes, len(extents))
    strides = per_axis("window_strides", strides, len(extents))
    spread = per_axis("base_dilation", spread, len(extents))
    holes = per_axis("window_dilation", holes, len(extents))
    pairs = padding_pairs(padding, extents, tuple(map(dilated, sizes, holes)), strides)
    config = tuple((low, high, step - 1) for (low, high), step in zip(pairs, spread))
    return config, {"sizes": sizes, "strides": strides, "dilations": holes}


def reduce_window(
    operand: PyTree,
    init_value: PyTree,
    computation: Callable[[PyTree, PyTree], PyTree],
    window_dimensions: Sequence[int],
    window_strides: PerAxis = None,
    padding: Padding = "VALID",
    base_dilation: PerAxis = None,
    window_dilation: PerAxis = None,
) -> PyTree:
    """Combine the elements of each sliding window, as in pooling. Padding contributes nothing.

    With `lax.max` or `lax.min`, a window's whole derivative goes to its first extreme.
    """
    name = "lax.reduce_window"
    leaves, starts, tree = _flatten(name, operand, init_value)
    x = leaves[0]
    config, params = _window_geometry(
        x.shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    padded = any(map(any, config))
    if operation := _known_operation(computation, tree):
        if padded:
            x = shape.pad(
                x, elementwise.like(x, reductions.identity(operation, x.dtype)), config=config
            )
        result = windows.reduce_windows(x, operation=operation, **params)
        weak = x.type.weak and _is_identity(starts[0], operation)
        return converted(_with_start(name, result, starts[0], operation), x.dtype, weak)
    _check_dtypes(name, "its initial values", starts, leaves)
    combine, count = _on_scalars(name, computation, tree), len(leaves)
    if padded:
        present, absent = constant(True, dtypes.BOOL), constant(False, dtypes.BOOL)
        pairs = [*zip(leaves, starts), (shape.broadcast_to(present, x.shape), absent)]
        leaves = [shape.pad(*pair, config=config) for pair in pairs]
        combine, starts = _skipping_padding(combine), [*starts, present]
    views = [windows.windows(leaf, **params) for leaf in leaves]
    results = _fold(combine, views, starts, tuple(range(x.ndim, 2 * x.ndim)))
    return tree.unflatten([converted(result, result.dtype) for result in results[:count]])


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    base_dilation: PerAxis = None,
    window_dilation: PerAxis = None,
) -> Shape:
    """The shape of the result of `reduce_window`."""
    extents = tuple(operand_shape)
    config, params = _window_geometry(
        extents, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    padded = (
        dilated(size, gap + 1) + low + high for size, (low, high, gap) in zip(extents, config)
    )
    return windows.position_counts(tuple(padded), **params)
