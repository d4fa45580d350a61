"""Derivatives with respect to the stored values, which come back in the argument's own format."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

import sunsu
from sunsu.engine.base.trees import tree_map
from sunsu.engine.core import Array, PyTree
from sunsu.engine.transforms.functions import wraps
from sunsu.experimental.sparse.base import JAXSparse
from sunsu.numpy.operands import many_axes
from sunsu.tree_util import register_dataclass

Function: TypeAlias = Callable[..., PyTree]


@register_dataclass
@dataclasses.dataclass
class _Values:
    """Stands for a sparse argument, with only the leaf that has a derivative."""

    data: Array
    number: int = dataclasses.field(metadata={"static": True})


class _Patterns(list[JAXSparse]):
    """The sparse arrays that were taken out of a pytree, and can be put back with other values."""

    def taken_from(self, tree: PyTree) -> PyTree:
        def take(leaf: object) -> object:
            if not isinstance(leaf, JAXSparse):
                return leaf
            self.append(leaf)
            return _Values(leaf.data, len(self) - 1)

        return tree_map(take, tree, is_leaf=lambda node: isinstance(node, JAXSparse))

    def put_into(self, tree: PyTree) -> PyTree:
        def put(leaf: object) -> object:
            if not isinstance(leaf, _Values):
                return leaf
            pattern = self[leaf.number]
            if leaf.data.ndim == pattern.data.ndim:
                return pattern._with(data=leaf.data)
            return sunsu.vmap(put)(leaf)  # A Jacobian's leading axes become batch axes.

        return tree_map(put, tree, is_leaf=lambda node: isinstance(node, _Values))


def _on_values(
    transformation: Callable[..., Function], fun: Function, argnums: int | Sequence[int],
    **options: object,
) -> Function:  # fmt: skip
    transformation(fun, argnums, **options)  # It checks the arguments.

    def derivative(*args: PyTree, **keywords: PyTree) -> PyTree:
        # As in JAX, derivatives come in the order of the arguments, and a single one is not packed.
        chosen, patterns = sorted(many_axes(argnums, len(args))), _Patterns()
        values = [patterns.taken_from(x) if at in chosen else x for at, x in enumerate(args)]

        def on_values(*values: PyTree) -> PyTree:
            restored = [patterns.put_into(x) if at in chosen else x for at, x in enumerate(values)]
            return fun(*restored, **keywords)

        positions = tuple(chosen) if len(chosen) > 1 else chosen[0]
        return patterns.put_into(transformation(on_values, positions, **options)(*values))

    return wraps(fun, derivative)


def grad(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: object
) -> Function:
    """As `sunsu.grad`. The gradient for a sparse argument is sparse, with the same indices."""
    return _on_values(sunsu.grad, fun, argnums, has_aux=has_aux, **options)


def value_and_grad(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: object
) -> Function:
    """As `sunsu.value_and_grad`, with the gradients of `sparse.grad`."""
    return _on_values(sunsu.value_and_grad, fun, argnums, has_aux=has_aux, **options)


def jacfwd(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: object
) -> Function:
    """As `sunsu.jacfwd`. For a sparse argument, the result's axes become batch axes."""
    return _on_values(sunsu.jacfwd, fun, argnums, has_aux=has_aux, **options)


def jacrev(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: object
) -> Function:
    """As `sunsu.jacrev`. For a sparse argument, the result's axes become batch axes."""
    return _on_values(sunsu.jacrev, fun, argnums, has_aux=has_aux, **options)


jacobian = jacrev
