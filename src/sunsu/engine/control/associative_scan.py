"""`associative_scan`: all prefixes under an associative function.

A processor has few lanes and cores, so in compiled code a loop beats a tree of logarithmic depth:
it calls the function once for each element instead of twice, and compiles it once instead of at
every level. A long axis is cut into blocks that go side by side. That fills the lanes, and bounds
the chains over which rounding errors add up.
"""

import functools
import math
import operator
from collections.abc import Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import is_symbolic_dim, min_dim, surely_at_least
from sunsu.engine.control.bodies import check_structure, flatten_operand
from sunsu.engine.control.scan import scan
from sunsu.engine.core import Array, PyTree
from sunsu.engine.core.staging import is_staging
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.primitives import elementwise, shape
from sunsu.engine.primitives.cumulative import Combine, prefix_scan
from sunsu.engine.transforms.functions import Function, check_callable

_LONGEST_TREE = 8
_LONGEST_CHAIN = 1024
_LONGEST_BLOCK = 250  # No power of two, as blocks so far apart would share the cache's sets.


def _part(arrays: Sequence[Array], axis: int, start: int, limit: int) -> list[Array]:
    return [shape.slice_axis(x, axis, start, limit) for x in arrays]


def _joined(first: Sequence[Array], second: Sequence[Array], axis: int) -> list[Array]:
    return [shape.concatenate(*pair, axis=axis) for pair in zip(first, second)]


def _as_steps(x: Array, axis: int, blocks: int) -> Array:
    """Cut `axis` into blocks, and lead with the position within a block."""
    cut = (*x.shape[:axis], blocks, x.shape[axis] // blocks, *x.shape[axis + 1 :])
    return shape.move_axis(shape.reshape_to(x, cut), axis + 1, 0)


def _from_steps(x: Array, axis: int) -> Array:
    steps, *each = x.shape
    each[axis] *= steps
    return shape.reshape_to(shape.move_axis(x, 0, axis + 1), each)


def _chain(combine: Combine, arrays: Sequence[Array], axis: int) -> list[Array]:
    """One loop over the whole axis, so that nothing has to be cut off and joined on again.

    Its first step keeps its own element. What that step combines, to no effect, is the first pair:
    no other is sure to be harmless. Derivatives do not pass through there.
    """
    firsts, seconds = (
        list(map(elementwise.stop_gradient, _part(arrays, axis, n, n + 1)))
        for n in (0, min_dim(1, arrays[0].shape[axis] - 1))
    )

    def step(total: list[Array], given: tuple[Array, list[Array]]) -> tuple[PyTree, PyTree]:
        is_first = elementwise.equal(given[0], elementwise.like(given[0], 0))
        choose = functools.partial(elementwise.select, is_first)
        total = list(map(choose, given[1], combine(total, list(map(choose, seconds, given[1])))))
        return total, total

    numbers = shape.iota(dtype=dtypes.I32, size=arrays[0].shape[axis])
    _, stacks = scan(step, firsts, (numbers, [_as_steps(x, axis, 1) for x in arrays]))
    return [_from_steps(x, axis) for x in stacks]


def _in_loops(combine: Combine, arrays: Sequence[Array], axis: int) -> list[Array]:
    """Reduce each block, scan the totals, and go through each block again from its seed."""
    length = arrays[0].shape[axis]
    if is_symbolic_dim(length) or length <= _LONGEST_CHAIN:
        return _chain(combine, arrays, axis)

    def step(total: list[Array], given: list[Array]) -> tuple[PyTree, PyTree]:
        total = list(combine(total, given))
        return total, total

    # There is no neutral element to start from, so a head of at least one precedes the blocks.
    size = min(math.isqrt(length) | 1, _LONGEST_BLOCK)
    blocks = (length - 1) // size
    head = length - blocks * size
    steps = [_as_steps(x, axis, blocks) for x in _part(arrays, axis, head, length)]
    firsts = [shape.squeeze(x, [0]) for x in _part(steps, 0, 0, 1)]
    totals, _ = scan(step, firsts, _part(steps, 0, 1, size))
    summary = _joined(_part(arrays, axis, 0, head), _part(totals, axis, 0, blocks - 1), axis)
    known = _in_loops(combine, summary, axis)
    _, stacks = scan(step, _part(known, axis, head - 1, head - 1 + blocks), steps)
    return _joined(_part(known, axis, 0, head), [_from_steps(x, axis) for x in stacks], axis)


def prefixes(
    combine: Combine, arrays: Sequence[Array], axis: int, reverse: bool
) -> Sequence[Array]:
    """`prefix_scan`, in the form that suits how it will run."""
    # In 16 bits a chain soon stops noticing its elements, where a tree does not.
    is_coarse = any(x.type.kind == "f" and x.dtype not in (dtypes.F32, dtypes.F64) for x in arrays)
    if is_coarse or surely_at_least(_LONGEST_TREE, arrays[0].shape[axis]) or not is_staging():
        return prefix_scan(combine, arrays, axis, reverse)
    if not reverse:
        return _in_loops(combine, arrays, axis)
    found = _in_loops(combine, [shape.reverse(x, axes=(axis,)) for x in arrays], axis)
    return [shape.reverse(x, axes=(axis,)) for x in found]


@short_tracebacks
def associative_scan(fn: Function, elems: PyTree, reverse: bool = False, axis: int = 0) -> PyTree:
    """`[a, fn(a, b), fn(fn(a, b), c), ...]` for the elements along `axis`.

    `fn` must be associative, and must work on many pairs at once, stacked along that axis.

    How the elements are grouped is not promised, so floats can differ from a `scan`'s by rounding.
    With `reverse`, the combining starts at the last element.

    Example:
        >>> print(lax.associative_scan(jnp.maximum, jnp.array([1, 3, 2, 5])))
        [1 3 3 5]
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

    return tree.unflatten(prefixes(combine, arrays, axis, bool(reverse)))
