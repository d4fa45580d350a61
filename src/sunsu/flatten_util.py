"""A pytree as one vector, for optimisers and samplers that want one."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import PyTreeDef, leaf_names, tree_flatten
from sunsu.engine.core import Array, ArrayLike, ArrayType, DType, PyTree, Shape, as_array
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as shapes
from sunsu.engine.transforms.functions import as_arrays


@dataclass(frozen=True)
class _Unravel:
    """Rebuilds a pytree from a vector. Equal ones compare equal, so `jit` can take it as static."""

    tree: PyTreeDef
    leaf_shapes: tuple[Shape, ...]
    leaf_dtypes: tuple[DType, ...]
    joined_dtype: DType

    def __call__(self, flat: ArrayLike) -> PyTree:
        vector = as_array(flat)
        bounds = list(itertools.accumulate(map(math.prod, self.leaf_shapes), initial=0))
        if vector.shape != (bounds[-1],):
            raise ValueError(f"unravel needs a vector of {bounds[-1]} values, not {vector.type}.")
        leaves = [
            shapes.reshape_to(shapes.slice_axis(vector, 0, *span), shape)
            for span, shape in zip(itertools.pairwise(bounds), self.leaf_shapes)
        ]
        if len(set(self.leaf_dtypes)) > 1:
            if vector.dtype != self.joined_dtype:
                raise TypeError(
                    f"unravel function given array of dtype {vector.dtype}, but it needs "
                    f"{self.joined_dtype} to restore leaves of several dtypes."
                )
            leaves = list(map(elementwise.cast, leaves, self.leaf_dtypes))
        return self.tree.unflatten(leaves)


def ravel_pytree(pytree: PyTree) -> tuple[Array, Callable[[ArrayLike], PyTree]]:
    """All leaves, flattened and joined in their common dtype, and a function that undoes that."""
    leaves, tree = tree_flatten(pytree)
    arrays = as_arrays(leaves, lambda position: leaf_names(tree, "pytree")[position])
    leaf_dtypes = tuple(array.dtype for array in arrays)
    dtype = dtypes.result_type(*leaf_dtypes) if arrays else dtypes.F32
    unravel = _Unravel(tree, tuple(array.shape for array in arrays), leaf_dtypes, dtype)
    pieces = [shapes.reshape_to(elementwise.cast(x, dtype), (x.size,)) for x in arrays]
    if not pieces:
        return elementwise.zeros(ArrayType((0,), dtype)), unravel
    return pieces[0] if len(pieces) == 1 else shapes.concatenate(*pieces, axis=0), unravel
