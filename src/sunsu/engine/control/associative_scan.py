"""`associative_scan`: all prefixes under an associative function, without a sequential loop."""

import operator
from collections.abc import Sequence

from sunsu.engine.control.bodies import check_structure, flatten_operand
from sunsu.engine.core import Array, PyTree
from sunsu.engine.primitives.cumulative import prefix_scan
from sunsu.engine.transforms.functions import Function, check_callable


def associative_scan(fn: Function, elems: PyTree, reverse: bool = False, axis: int = 0) -> PyTree:
    """`[a, fn(a, b), fn(fn(a, b), c), ...]` for the elements along `axis`.

    `fn` must be associative, and must work on many pairs at once, stacked along that axis.
    """
    check_callable(fn, "associative_scan")
    arrays, tree = flatten_operand(elems, "elems")
    if not arrays:
        return elems
    axis, rank = operator.index(axis), arrays[0].ndim
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of bounds for array of dimension {rank}")
    axis %= rank
    if len({x.shape[axis : axis + 1] for x in arrays}) > 1:
        raise ValueError(
            f"Array inputs to associative_scan must have the same size along axis {axis}, but "
            f"their shapes are {[x.shape for x in arrays]}."
        )

    def combine(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
        results, out_tree = flatten_operand(fn(*map(tree.unflatten, (first, second))), "result")
        if len(results) != len(arrays):  # As in JAX, a tuple may stand for a namedtuple.
            check_structure(out_tree, tree, "the arguments and the result of associative_scan's fn")
        return results

    return tree.unflatten(prefix_scan(combine, arrays, axis, bool(reverse)))
