"""Applying a user's function across an array. Each of these is `vmap` underneath."""

import functools
import re
from collections.abc import Callable, Collection, Sequence

from sunsu.engine.base.trees import tree_leaves
from sunsu.engine.control.cond import switch
from sunsu.engine.core import Array, ArrayLike, DTypeLike, PyTree, Shape
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives import shape as layout
from sunsu.engine.transforms.vmap import vmap
from sunsu.numpy.aliases import ShapeLike
from sunsu.numpy.creation import asarray, astype
from sunsu.numpy.logic import where
from sunsu.numpy.operands import as_shape, one_axis, operand, static_ints
from sunsu.numpy.ranges import arange
from sunsu.numpy.shapes import broadcast_shapes, expand_dims, with_rank

CoreAxes = list[tuple[str, ...]]
_GROUP = r"\((?:\w+(?:,\w+)*)?\)"


def _parse_signature(signature: str) -> tuple[CoreAxes, CoreAxes]:
    sides = re.sub(r"\s*([(),]|->)\s*", r"\1", signature).split("->")
    if len(sides) != 2 or not all(re.fullmatch(f"{_GROUP}(?:,{_GROUP})*", each) for each in sides):
        raise ValueError(
            f"{signature!r} is not a valid gufunc signature. Write the core axes of the inputs "
            "and then of the outputs, as in '(m,n),(n)->(m)'."
        )
    inputs, outputs = (
        [tuple(re.findall(r"\w+", group)) for group in re.findall(_GROUP, side)] for side in sides
    )
    return inputs, outputs


def _record_sizes(shape: Shape, names: tuple[str, ...], sizes: dict[str, int]) -> None:
    if len(shape) < len(names):
        raise ValueError(f"vectorize: shape {shape} has too few axes for the core axes {names}.")
    for name, size in zip(names, shape[len(shape) - len(names) :]):
        if sizes.setdefault(name, size) != size:
            raise ValueError(f"vectorize: the core axis {name!r} is both {sizes[name]} and {size}.")


def _checked_results(results: PyTree, outputs: CoreAxes | None, sizes: dict[str, int]) -> PyTree:
    listed = results if isinstance(results, tuple) else (results,)
    if outputs is not None and len(listed) != len(outputs):
        raise TypeError(f"vectorize expected {len(outputs)} results, and got {len(listed)}.")
    for result, names in zip(listed, outputs or [()] * len(listed)):
        shape = getattr(result, "shape", ())  # A pytree counts as one scalar, whatever it holds.
        if len(shape) != len(names):
            raise ValueError(f"vectorize: a result of shape {shape} should have axes {names}.")
        _record_sizes(shape, names, sizes)
    return results


def _mapped(
    function: Callable[..., PyTree], args: Sequence[object], inputs: CoreAxes,
    outputs: CoreAxes | None,
) -> PyTree:  # fmt: skip
    """Call `function` over the broadcast leading axes. Arguments are mapped where they vary."""
    if len(args) != len(inputs):
        raise TypeError(f"vectorize's signature has {len(inputs)} inputs, got {len(args)}.")
    arrays, sizes = [asarray(each) for each in args], dict[str, int]()
    for x, names in zip(arrays, inputs):
        _record_sizes(x.shape, names, sizes)
    leading = [x.shape[: x.ndim - len(names)] for x, names in zip(arrays, inputs)]
    batch = broadcast_shapes(*leading)
    leading = [(1,) * (len(batch) - len(each)) + each for each in leading]

    def mapped(*args: Array) -> PyTree:
        return _checked_results(function(*args), outputs, sizes)

    for axis in reversed(range(len(batch))):
        in_axes = tuple(0 if each[axis] == batch[axis] else None for each in leading)
        mapped = vmap(mapped, in_axes)
    kept = [[size for size, full in zip(each, batch) if size == full] for each in leading]
    cores = [x.shape[x.ndim - len(names) :] for x, names in zip(arrays, inputs)]
    return mapped(*(x.reshape(*axes, *core) for x, axes, core in zip(arrays, kept, cores)))


def vectorize(
    pyfunc: Callable[..., PyTree], *, excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
) -> Callable[..., PyTree]:  # fmt: skip
    """A function of scalars, or of the core axes in `signature`, made to broadcast over arrays.

    Arguments named in `excluded`, by position or keyword, are passed through as they are.
    """
    if not all(isinstance(each, int | str) for each in excluded):
        raise TypeError(f"vectorize can exclude positions and keywords only, got {excluded}.")
    if any(isinstance(each, int) and each < 0 for each in excluded):
        raise ValueError(f"vectorize cannot exclude negative positions, got {excluded}.")
    declared, outputs = (None, None) if signature is None else _parse_signature(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: object, **keywords: object) -> PyTree:
        if extra := keywords.keys() - set(excluded):
            raise TypeError(f"A vectorized function takes keywords only if excluded: {extra}.")
        places = [position for position in range(len(args)) if position not in excluded]
        inputs: CoreAxes = [()] * len(places) if declared is None else declared
        if len(inputs) == len(places):
            if any(names and args[place] is None for place, names in zip(places, inputs)):
                raise ValueError("vectorize cannot take None for an argument with core axes.")
            inputs = [names for place, names in zip(places, inputs) if args[place] is not None]
            places = [place for place in places if args[place] is not None]

        def call(*arrays: Array) -> PyTree:
            return pyfunc(*(dict(enumerate(args)) | dict(zip(places, arrays))).values(), **keywords)

        return _mapped(call, [args[place] for place in places], inputs, outputs)

    return vectorized


def apply_along_axis(
    func1d: Callable[..., PyTree], axis: int, arr: ArrayLike, *args: object, **kwargs: object
) -> Array:
    """`func1d` applied to each vector along an axis. Its result's axes take that axis's place."""
    x = operand("apply_along_axis", arr)
    axis = one_axis(axis, x.ndim)

    def mapped(vector: Array) -> PyTree:
        return func1d(vector, *args, **kwargs)

    for trailing in range(1, x.ndim - axis):
        mapped = vmap(mapped, trailing, -1)
    for _ in range(axis):
        mapped = vmap(mapped)
    return mapped(layout.distinct(x))


def apply_over_axes(func: Callable[..., Array], a: ArrayLike, axes: Sequence[int]) -> Array:
    """`func(a, axis)` applied for each axis in turn, keeping the number of axes."""
    x = operand("apply_over_axes", a)
    for axis in static_ints(axes, "The axes of apply_over_axes"):
        result = func(x, axis)
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(f"apply_over_axes: the function turned {x.type} into {result.type}.")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


def fromfunction(
    function: Callable[..., PyTree], shape: ShapeLike, *, dtype: DTypeLike = float, **kwargs: object
) -> PyTree:
    """An array whose elements are a scalar function of their index."""
    sizes, mapped = as_shape("fromfunction", shape), functools.partial(function, **kwargs)
    for axis in reversed(range(len(sizes))):
        mapped = vmap(mapped, tuple(0 if each == axis else None for each in range(len(sizes))))
    return mapped(*[arange(size, dtype=dtype) for size in sizes])


def piecewise(
    x: ArrayLike, condlist: ArrayLike | Sequence[ArrayLike],
    funclist: Sequence[ArrayLike | Callable[..., ArrayLike]], *args: object, **kw: object,
) -> Array:  # fmt: skip
    """For each element, the function or constant of the last condition that holds.

    One more function than conditions gives the default, which is otherwise zero.
    """
    x, conditions = operand("piecewise", x), asarray(condlist, bool)
    conditions = with_rank(conditions, x.ndim + 1)
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(
            f"piecewise got {len(funclist)} functions for {len(conditions)} conditions."
        )
    pieces = [*funclist, 0][: len(conditions) + 1]
    choice = layout.broadcast_to(asarray(len(conditions), int), x.shape)
    for number, condition in enumerate(conditions):
        choice = where(condition, number, choice)

    # As in JAX, a function is traced once for all calls, unless it is given more than numbers.
    numbers = all(isinstance(each, ArrayLike) for each in tree_leaves((args, kw)))

    def branch(piece: ArrayLike | Callable[..., ArrayLike]) -> Callable[[Array], Array]:
        if not callable(piece):
            return lambda value: astype(piece, x.dtype)
        return lambda value: astype((jit(piece) if numbers else piece)(value, *args, **kw), x.dtype)

    # Unlike `where`, `switch` keeps a NaN in an unchosen piece out of the gradient.
    branches = list(map(branch, pieces))
    return vectorize(lambda index, value: switch(index, branches, value))(choice, x)
