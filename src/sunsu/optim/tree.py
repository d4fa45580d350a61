"""Arithmetic on pytrees of arrays, and look-up by name in an optimizer's state.

Several names here hide Python's own (`sum`, `max`, `min`, `set`), as they do in `optax.tree`.
"""

import builtins
import functools
import math
import operator
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass

import sunsu.numpy as jnp
from sunsu import random
from sunsu.engine.base.trees import (
    PyTreeDef,
    register_pytree_node,
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_map,
)
from sunsu.engine.base.trees.keys import KeyEntry, KeyPath
from sunsu.engine.core import Array, ArrayLike, DTypeLike, PyTree
from sunsu.optim.base import OptState, Scalar, Transformation, TransformInitFn, map_present

__all__ = [
    "add", "add_scale", "bias_correction", "cast", "cast_like", "clip", "conj", "div", "full_like",
    "get", "get_all_with_path", "map_params", "max", "min", "mul", "norm", "ones_like",
    "random_like", "real", "scale", "set", "size", "split_key_like", "sub", "sum", "update_moment",
    "update_moment_per_elem_norm", "vdot", "where", "zeros_like",
]  # fmt: skip


def add(tree_x: PyTree, tree_y: PyTree, *other_trees: PyTree) -> PyTree:
    """The sum of the trees, leaf by leaf."""
    trees = (tree_x, tree_y, *other_trees)
    return tree_map(lambda *leaves: functools.reduce(operator.add, leaves), *trees)


def sub(tree_x: PyTree, tree_y: PyTree) -> PyTree:
    """x - y, leaf by leaf."""
    return tree_map(operator.sub, tree_x, tree_y)


def mul(tree_x: PyTree, tree_y: PyTree) -> PyTree:
    """x * y, leaf by leaf."""
    return tree_map(operator.mul, tree_x, tree_y)


def div(tree_x: PyTree, tree_y: PyTree) -> PyTree:
    """x / y, leaf by leaf."""
    return tree_map(operator.truediv, tree_x, tree_y)


def scale(scalar: Scalar, tree: PyTree) -> PyTree:
    """Each leaf times `scalar`."""
    return tree_map(lambda leaf: scalar * leaf, tree)


def add_scale(tree_x: PyTree, scalar: Scalar, tree_y: PyTree) -> PyTree:
    """x + scalar * y, leaf by leaf."""
    return map_present(lambda x, y: x + scalar * y, tree_x, tree_y)


def conj(tree: PyTree) -> PyTree:
    """The complex conjugate of each leaf."""
    return tree_map(jnp.conj, tree)


def real(tree: PyTree) -> PyTree:
    """The real part of each leaf."""
    return tree_map(jnp.real, tree)


def clip(
    tree: PyTree, min_value: ArrayLike | None = None, max_value: ArrayLike | None = None
) -> PyTree:
    """Each leaf held within the bounds."""
    return tree_map(lambda leaf: jnp.clip(leaf, min_value, max_value), tree)


def where(condition: ArrayLike, tree_x: PyTree, tree_y: PyTree) -> PyTree:
    """The first tree if `condition` holds, otherwise the second."""
    return tree_map(lambda x, y: jnp.where(condition, x, y), tree_x, tree_y)


def full_like(tree: PyTree, fill_value: ArrayLike, dtype: DTypeLike | None = None) -> PyTree:
    """A tree of the same shapes, filled with one value."""
    return tree_map(lambda leaf: jnp.full_like(leaf, fill_value, dtype), tree)


def zeros_like(tree: PyTree, dtype: DTypeLike | None = None) -> PyTree:
    """A tree of zeros of the same shapes."""
    return tree_map(lambda leaf: jnp.zeros_like(leaf, dtype), tree)


def ones_like(tree: PyTree, dtype: DTypeLike | None = None) -> PyTree:
    """A tree of ones of the same shapes."""
    return tree_map(lambda leaf: jnp.ones_like(leaf, dtype), tree)


def cast(tree: PyTree, dtype: DTypeLike | None) -> PyTree:
    """Each leaf converted to `dtype`, unless that is None."""
    return tree if dtype is None else tree_map(lambda leaf: jnp.astype(leaf, dtype), tree)


def cast_like(tree: PyTree, other_tree: PyTree) -> PyTree:
    """Each leaf converted to the dtype of its counterpart, if that has one."""
    return tree_map(lambda x, other: cast(x, getattr(other, "dtype", None)), tree, other_tree)


def size(tree: PyTree) -> int:
    """The number of elements in all leaves."""
    return builtins.sum(map(jnp.size, tree_leaves(tree)))


def sum(tree: PyTree, associative_reduction: bool = False) -> Scalar:
    """The sum of all elements. The leaves' sums are added in order, or else pairwise."""
    sums: list[Scalar] = [jnp.sum(leaf) for leaf in tree_leaves(tree)]
    while associative_reduction and len(sums) > 2:
        sums = [builtins.sum(sums[i : i + 2]) for i in range(0, len(sums), 2)]
    return functools.reduce(operator.add, sums) if sums else 0


def max(tree: PyTree) -> Scalar:
    """The largest element."""
    peaks = [jnp.max(leaf) for leaf in tree_leaves(tree) if jnp.size(leaf)]
    return functools.reduce(jnp.maximum, peaks, -math.inf)


def min(tree: PyTree) -> Scalar:
    """The smallest element."""
    troughs = [jnp.min(leaf) for leaf in tree_leaves(tree) if jnp.size(leaf)]
    return functools.reduce(jnp.minimum, troughs, math.inf)


def vdot(tree_x: PyTree, tree_y: PyTree) -> Scalar:
    """The inner product of two trees."""
    return sum(tree_map(jnp.vdot, tree_x, tree_y))


def squared_magnitude(x: ArrayLike) -> Array:
    """|x|**2, as real numbers."""
    x = jnp.asarray(x)
    return (x.conj() * x).real if x.type.kind == "c" else x * x


def norm(tree: PyTree, ord: float | str | None = None, squared: bool = False) -> Array:
    """The norm of all elements as one vector. `ord` is 2 (the default), 1 or infinity."""
    if ord in (None, 2):
        total = sum(tree_map(squared_magnitude, tree))
        return jnp.asarray(total) if squared else jnp.sqrt(total)
    if ord not in (1, math.inf, "inf", "infinity"):
        raise ValueError(f"The order of a tree's norm is 1, 2 or infinity, not {ord!r}.")
    result = jnp.asarray((sum if ord == 1 else max)(tree_map(jnp.abs, tree)))
    return result * result if squared else result


def update_moment(updates: PyTree, moments: PyTree, decay: Scalar, order: int) -> PyTree:
    """One step of the exponential moving average of `updates ** order`."""
    return map_present(
        lambda update, moment: (1 - decay) * update**order + decay * moment, updates, moments
    )


def update_moment_per_elem_norm(
    updates: PyTree, moments: PyTree, decay: Scalar, order: int
) -> PyTree:
    """`update_moment` of the magnitudes, which differs for complex numbers."""
    magnitudes = tree_map(lambda x: jnp.abs(x) if jnp.iscomplexobj(x) else x, updates)
    return update_moment(magnitudes, moments, decay, order)


def bias_correction(moment: PyTree, decay: Scalar, count: Scalar) -> PyTree:
    """Undo the pull towards zero of a moving average that started there `count` steps ago."""
    weight = 1 - jnp.power(decay, count)
    return tree_map(lambda leaf: leaf / weight.astype(leaf.dtype), moment)


def split_key_like(rng_key: Array, target_tree: PyTree) -> PyTree:
    """A tree with a new key for each leaf."""
    leaves, structure = tree_flatten(target_tree)
    return structure.unflatten(list(random.split(rng_key, len(leaves))))


def random_like(
    rng_key: Array,
    target_tree: PyTree,
    sampler: Callable[..., Array] = random.normal,
    dtype: DTypeLike | None = None,
) -> PyTree:
    """A tree of the same shapes, drawn by `sampler(key, shape, dtype)`."""
    return tree_map(
        lambda leaf, key: sampler(key, leaf.shape, leaf.dtype if dtype is None else dtype),
        target_tree,
        split_key_like(rng_key, target_tree),
    )


def map_params(
    initable: Transformation | TransformInitFn,
    f: Callable[..., PyTree],
    state: OptState,
    /,
    *rest: PyTree,
    transform_non_params: Callable[[PyTree], PyTree] | None = None,
    is_leaf: Callable[[PyTree], bool] | None = None,
) -> PyTree:
    """Map `f` over those parts of an optimizer's state that are shaped like the parameters."""
    marker = ParameterMarker()
    outline = (initable.init if hasattr(initable, "init") else initable)(marker)

    def visit(place: PyTree, part: PyTree) -> PyTree:
        if isinstance(place, ParameterMarker):
            return tree_map(f, part, *rest, is_leaf=is_leaf)
        return part if transform_non_params is None else transform_non_params(part)

    return tree_map(visit, outline, state, is_leaf=lambda node: isinstance(node, ParameterMarker))


class ParameterMarker:
    """A pytree with no leaves, which `init` copies to wherever it would put the parameters."""


register_pytree_node(
    ParameterMarker, lambda node: ((), None), lambda data, children: ParameterMarker()
)


@dataclass(frozen=True)
class NamedTupleKey:
    """A step of a path: the field `name` of a named tuple of the class `tuple_name`."""

    tuple_name: str
    name: str

    def __str__(self) -> str:
        return f"{self.tuple_name}.{self.name}"


Filter = Callable[[KeyPath, PyTree], bool] | None


def _children(node: PyTree) -> tuple[list[tuple[KeyEntry, PyTree]], PyTreeDef]:
    """The (path step, child) pairs one level below `node`, and how to put them together."""
    pairs, structure = tree_flatten_with_path(node, is_leaf=lambda each: each is not node)
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        steps = [NamedTupleKey(type(node).__name__, name) for name in node._fields]
        return list(zip(steps, node)), structure
    return [(path[0], child) for path, child in pairs if path], structure


def _names(node: PyTree) -> Collection[Hashable]:
    """The names that `node` itself answers to. Only dicts and named tuples have any."""
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return type(node).__name__, *node._fields
    return node.keys() if isinstance(node, dict) else ()


def _name_of(step: KeyEntry) -> str:
    return step.name if isinstance(step, NamedTupleKey) else step.key


def _holders(node: PyTree, key: Hashable, path: KeyPath) -> list[tuple[KeyPath, PyTree]]:
    """The outermost nodes that answer to `key`."""
    if key in _names(node):
        return [(path, node)]
    below = _children(node)[0]
    return [found for step, child in below for found in _holders(child, key, (*path, step))]


def _search(node: PyTree, key: Hashable, start: KeyPath) -> list[tuple[KeyPath, PyTree]]:
    """In Optax's order: what the outermost nodes hold comes before anything inside them."""
    outer, inner = [], []
    for path, holder in _holders(node, key, start):
        below = [((*path, step), child) for step, child in _children(holder)[0]]
        if isinstance(holder, tuple) and type(holder).__name__ == key:
            outer.append((path, holder))
        else:
            outer += [pair for pair in below if _name_of(pair[0][-1]) == key]
        inner += [found for place, child in below for found in _search(child, key, place)]
    return outer + inner


def get_all_with_path(
    tree: PyTree, key: Hashable, filtering: Filter = None
) -> list[tuple[KeyPath, PyTree]]:
    """Every (path, value) whose field, dict key or named tuple class is called `key`."""
    return [found for found in _search(tree, key, ()) if filtering is None or filtering(*found)]


def get(tree: PyTree, key: Hashable, default: object = None, filtering: Filter = None) -> PyTree:
    """The one value called `key`, such as "count" or "learning_rate", or else `default`."""
    found = get_all_with_path(tree, key, filtering)
    if len(found) > 1:
        paths = ["/".join(map(str, path)) for path, _ in found]
        raise KeyError(f"{key!r} names several values: {paths}. Pick one with `filtering`.")
    return found[0][1] if found else default


def set(tree: PyTree, filtering: Filter = None, /, **kwargs: PyTree) -> PyTree:
    """A copy of `tree` in which the values that the keywords name are replaced.

    As in Optax, below a node that has one of the names the search goes on only through nodes that
    have one too. So `count=0` resets a wrapper's count, and not those of the chain inside it.
    """
    for key in kwargs:
        if not get_all_with_path(tree, key, filtering):
            raise KeyError(f"The tree has no value called {key!r}.")

    def is_chosen(name: Hashable, path: KeyPath, node: PyTree) -> bool:
        return name in kwargs and (filtering is None or filtering(path, node))

    def rebuild(node: PyTree, path: KeyPath, is_inside: bool) -> PyTree:
        holds = any(key in _names(node) for key in kwargs)
        if holds and isinstance(node, tuple) and is_chosen(type(node).__name__, path, node):
            return kwargs[type(node).__name__]
        children, structure = _children(node)
        if not children or (is_inside and not holds):
            return node
        return structure.unflatten(
            kwargs[_name_of(step)]
            if holds and is_chosen(_name_of(step), (*path, step), child)
            else rebuild(child, (*path, step), holds)
            for step, child in children
        )

    return rebuild(tree, (), False)
