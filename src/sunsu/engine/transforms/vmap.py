"""`vmap`: the public interface to batching, with its axes given as pytree prefixes."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence

from sunsu.engine.base import trees
from sunsu.engine.base.dtypes import I32
from sunsu.engine.base.placement.shardings import NamedSharding, restricted, sharding_of
from sunsu.engine.base.sizes import as_size
from sunsu.engine.base.trees import PyTreeDef
from sunsu.engine.core import Array, ArrayLike, BatchAxis, PyTree, as_array, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.leaks import check_leaks
from sunsu.engine.core.references import Reference
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.guards.record import run_mapped
from sunsu.engine.primitives.placing import constrain
from sunsu.engine.primitives.shape import iota, move_axis, with_batch_axis
from sunsu.engine.transforms.batch import BatchTrace, BatchTracer
from sunsu.engine.transforms.functions import (
    F,
    argument_names,
    as_arrays,
    check_callable,
    function_name,
    wraps,
)
from sunsu.engine.transforms.mappable import Boxed, box, boxed_size, entries_of_leaves, is_axis

Axes = list[int | None]


def axes_of_leaves(option: str, axes: PyTree, value: PyTree, tree: PyTreeDef) -> Axes:
    """One axis for each leaf of `value`, from `axes`, which is a prefix of its structure `tree`."""
    if axes is None or isinstance(axes, int):
        return [axes] * tree.num_leaves
    try:
        return entries_of_leaves(axes, value, is_result=option == "out_axes")
    except ValueError as error:
        raise ValueError(
            f"{user_source()}: vmap {option} specification must be a tree prefix of the "
            f"corresponding value, got {axes} for {tree}. {error}"
        ) from None


def _input_axes(in_axes: PyTree, args: tuple[PyTree, ...], kwargs: PyTree, tree: PyTreeDef) -> Axes:
    if isinstance(in_axes, tuple) and len(in_axes) != len(args):
        raise ValueError(
            f"{user_source()}: vmap in_axes must be an int, None, or a tuple with one entry for "
            f"each positional argument, but len(in_axes)={len(in_axes)} and len(args)={len(args)}. "
            "Keyword arguments are always mapped over axis 0."
        )
    axes = axes_of_leaves("in_axes", in_axes, args, tree.children()[0])
    return axes + [0] * (tree.num_leaves - len(axes))


def _is_mapped_reference(leaf: object, axis: int | None) -> bool:
    return axis is not None and isinstance(leaf, Reference)


def _mapped_arrays(
    leaves: list[PyTree], axes: Axes, names: Callable[[], list[str]]
) -> dict[int, Array]:
    """The mapped leaves by position, each with its mapped axis first."""
    pairs = enumerate(zip(leaves, axes))
    mapped = {at: axis for at, (x, axis) in pairs if axis is not None and type(x) is not Boxed}
    for position, axis in mapped.items():
        shape = getattr(leaves[position], "shape", ())
        if not -len(shape) <= axis < len(shape):
            raise ValueError(
                f"{user_source()}: vmap was requested to map its argument {names()[position]} "
                f"along axis {axis}, but its rank is only {len(shape)} (its shape is {shape}). "
                "To pass it whole to every example, give it the entry None in in_axes."
            )
    positions = list(mapped)
    arrays = as_arrays([leaves[each] for each in positions], lambda i: names()[positions[i]])
    return {at: move_axis(x, mapped[at] % x.ndim, 0) for at, x in zip(positions, arrays)}


def _common_size(
    stacked: dict[int, Array], axes: Axes, given: int | None, names: Callable[[], list[str]]
) -> int:
    sizes = {array.shape[0] for array in stacked.values()}
    if given is not None:
        sizes.add(as_size(given))
    if len(sizes) == 1:
        return sizes.pop()
    if not sizes:
        raise ValueError(
            f"{user_source()}: vmap must have at least one non-None value in in_axes, on an "
            "argument that holds an array, or else an axis_size."
        )
    lines = [] if given is None else [f"  axis_size is {given}"]
    first_of_size = {array.shape[0]: position for position, array in reversed(stacked.items())}
    for size, position in sorted(first_of_size.items(), key=operator.itemgetter(1)):
        lines.append(f"  axis {axes[position]} of the argument {names()[position]} has size {size}")
    raise ValueError(
        f"{user_source()}: vmap got inconsistent sizes for array axes to be mapped:\n"
        + "\n".join(lines)
        + "\nGive an argument that all examples share the entry None in in_axes."
    )


def _example_of(trace: BatchTrace, boxed: Boxed, spec: object) -> object:
    def take(x: ArrayLike, axis: int | None) -> ArrayLike:
        if axis is None:
            return x
        array = as_array(x)
        stacked = move_axis(array, axis % array.ndim, 0)
        _common_size({0: stacked}, [axis], trace.axis.size, lambda: [type(boxed.value).__name__])
        return BatchTracer(trace, stacked)

    def index() -> ArrayLike:
        return take(iota(dtype=I32, size=trace.axis.size), 0)

    return boxed.rules.to_elt(take, index, boxed.value, spec)


def _cut_as_examples(x: Array, examples: NamedSharding) -> Array:
    """`x`, with its first axis cut by the Explicit mesh axes that cut the mapped arguments'."""
    first = examples.spec.division(len(examples.spec))[0]
    if x.type.division[0] == first or x.type.kind == "0":
        return x
    rest = restricted(x.type.division[1:], set(examples.mesh.axis_names).difference(first))
    return constrain(x, sharding=sharding_of(examples.mesh, (first, *rest)))


def _gather_results(
    trace: BatchTrace, result: PyTree, out_axes: PyTree, examples: NamedSharding | None = None
) -> PyTree:
    leaves, tree = trees.tree_flatten(result := box(result))
    axes = axes_of_leaves("out_axes", out_axes, result, tree)
    for position, leaf in enumerate(leaves):
        if type(leaf) is Boxed:
            spec, axes[position] = axes[position], None
            leaves[position] = leaf.rules.from_elt(
                lambda _, *part: _gather_results(trace, *part), trace.axis.size, leaf.value, spec
            )
        elif isinstance(leaf, Reference):
            gather = functools.partial(_gather_results, trace, out_axes=axes[position])
            leaves[position] = library.references.leaving_vmap(leaf, trace, gather)
            axes[position] = None
    stacked, batched = trace.unpack(leaves)

    def describe(position: int) -> str:
        return f"the {trees.leaf_names(tree, 'result')[position]} of {trace.name}"

    wanted = [0 if axis is None else leaf for leaf, axis in zip(stacked, axes)]
    for position, (array, axis) in enumerate(zip(as_arrays(wanted, describe), axes)):
        if axis is not None:
            array = with_batch_axis(array, batched[position], trace.axis.size)
            array = _cut_as_examples(array, examples) if examples else array
            if not -array.ndim <= axis < array.ndim:
                raise ValueError(
                    f"{user_source()}: out_axes asks for axis {axis}, but {describe(position)} "
                    f"has only {array.ndim} axes, counting the mapped one."
                )
            stacked[position] = move_axis(array, 0, axis % array.ndim)
        elif batched[position]:
            raise ValueError(
                f"{user_source()}: out_axes is None for {describe(position)}, but that differs "
                "between examples. Give it an axis."
            )
    return tree.unflatten(stacked)


def vmap(
    fun: F,
    in_axes: int | None | Sequence[PyTree] = 0,
    out_axes: PyTree = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable = None,
    sum_match: bool = False,
) -> F:
    """A function that applies `fun` to every slice of its arguments, all at once.

    A key that is not mapped gives every example the same numbers: `split` it, and map over that. A
    `cond` whose predicate is mapped runs both branches, and keeps one result for each example.

    Args:
        in_axes: the axis to map over, None for none, or a tuple with one such entry (or pytree
            of them) for each positional argument. Keyword arguments are mapped over axis 0.
        out_axes: where the mapped axis goes in the result, in the same form.
        axis_name: what collectives call the axis.
        axis_size: the number of examples, needed only if no argument is mapped.
        spmd_axis_name: a hint for placing results on devices, which changes no value.

    Example:
        >>> rows = jnp.array([[1, 2], [3, 4], [5, 6]])
        >>> print(sunsu.vmap(jnp.dot, in_axes=(0, None))(rows, jnp.array([10, 1])))
        [12 34 56]
    """
    check_callable(fun, "vmap")
    if sum_match:
        raise NotImplementedError("vmap's sum_match is not supported. Sum the mapped result.")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    if not (in_axes is None or isinstance(in_axes, int | tuple) or is_axis(in_axes)):
        raise TypeError(
            f"vmap in_axes must be an int, None, or a tuple with one entry for each positional "
            f"argument, not {in_axes!r}. For a single pytree argument, write in_axes=(axes,)."
        )
    for option, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(map(is_axis, trees.tree_leaves(axes))):
            raise TypeError(f"vmap {option} must hold only ints and None, but got {axes!r}.")

    @short_tracebacks
    def mapped(*args: PyTree, **kwargs: PyTree) -> PyTree:
        args, kwargs = box((args, kwargs))
        leaves, tree = trees.tree_flatten((args, kwargs))

        def names() -> list[str]:
            return argument_names(fun, tree)

        axes = _input_axes(in_axes, args, kwargs, tree)
        if Reference.in_use and any(map(_is_mapped_reference, leaves, axes)):
            again = functools.partial(
                vmap, in_axes=in_axes, axis_name=axis_name, axis_size=axis_size
            )
            return library.references.vmap_lending(again, fun, (args, kwargs), axes, out_axes)
        stacked = _mapped_arrays(leaves, axes, names)
        given = axis_size if stacked or axis_size is not None else boxed_size(leaves, axes)
        trace = BatchTrace(BatchAxis(_common_size(stacked, axes, given, names), axis_name))
        trace.name, trace.input_names = f"vmap({function_name(fun)})", names
        for position, leaf in enumerate(leaves):
            if position in stacked:
                leaves[position] = BatchTracer(trace, stacked[position], position)
            elif type(leaf) is Boxed:
                leaves[position] = _example_of(trace, leaf, axes[position])
        with trace:
            args, kwargs = tree.unflatten(leaves)
            result = run_mapped(trace.name, fun, args, kwargs)
        check_leaks(trace, fun)
        cut = [x.type.divided for x in stacked.values() if x.type.divided and x.type.division[0]]
        return _gather_results(trace, result, out_axes, *cut[:1])

    return wraps(fun, mapped)
