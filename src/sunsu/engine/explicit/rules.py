"""For each primitive, which axis of an operand each axis of a result follows."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from sunsu.engine.core import ArrayType, Shape
from sunsu.engine.explicit.cuts import Cuts


class Rule(NamedTuple):
    """One row of the table.

    Attributes:
        cut: takes the result's `Cuts`, the operands' types and the parameters.
        callers: the public functions, or modules of them, in which a doubt is an error.
        fix: what the error advises.
    """

    cut: Callable[..., None]
    callers: tuple[str, ...] = ()
    fix: str = "Say how the result is to be sharded, with out_sharding=."


def _leading(cuts: Cuts, *operands: ArrayType, **params: object) -> None:
    """The axes that an operand and the result begin with are a batch."""
    for operand in operands:
        for axis, (size, kept) in enumerate(zip(operand.shape, cuts.result.shape)):
            if size == kept:
                cuts.cut(axis, operand.division[axis])
            elif size != 1:
                break


def _broadcasting(cuts: Cuts, *operands: ArrayType, **params: object) -> None:
    """Elementwise operations. What does not broadcast is taken for a stack, as of matrices."""
    result = cuts.result
    for operand in operands:
        pairs = zip(reversed(operand.shape), reversed(result.shape))
        if operand.ndim <= result.ndim and all(size in (1, whole) for size, whole in pairs):
            cuts.follow_trailing(operand, result.ndim)
        else:
            _leading(cuts, operand)


def _in_place(cuts: Cuts, *operands: ArrayType, **params: object) -> None:
    """Each axis stays where it is, whatever becomes of its size."""
    for operand in operands:
        cuts.follow(operand, range(min(operand.ndim, cuts.result.ndim)))


def _transposed(cuts: Cuts, x: ArrayType, *, permutation: Shape) -> None:
    cuts.follow(x, permutation)


def _reduced(cuts: Cuts, x: ArrayType, *, axes: Shape, **params: object) -> None:
    cuts.follow(x, (axis for axis in range(x.ndim) if axis not in axes))


def _searched(cuts: Cuts, x: ArrayType, *, axis: int, **params: object) -> None:
    _reduced(cuts, x, axes=(axis,))


def _reshaped(cuts: Cuts, x: ArrayType, *, shape: Shape) -> None:
    """A mesh axis goes where as many blocks come before it, so that each device keeps its data.

    As in JAX, the cuts of neighbouring axes that are merged also join, though the data moves.
    """
    landed: dict[int, int] = {}  # For a cut axis of `x`, the result's axis that its last cut took.
    division: list[tuple[Hashable, ...]] = [()] * len(shape)
    for source, names in enumerate(x.division if x.size else ()):
        for number, name in enumerate(names):
            before = math.prod(x.shape[:source]) * cuts.count(names[:number])
            places = [
                axis
                for axis in range(len(shape))
                if math.prod(shape[:axis]) * cuts.count(division[axis]) == before
            ]
            places.sort(key=lambda axis: (shape[axis] == 1) != (x.shape[source] == 1))
            earlier = [axis for axis in range(source) if x.shape[axis] > 1][-1:]
            places += [landed[axis] for axis in (source, *earlier) if axis in landed]
            fitting = [at for at in places if not shape[at] % cuts.count((*division[at], name))]
            if fitting:
                landed[source] = fitting[0]
                division[fitting[0]] += (name,)
            elif x.shape[source] > 1:
                cuts.doubt = f"no axis of the shape {shape} holds the blocks that {name!r} cuts"
    for axis, names in enumerate(division):
        cuts.cut(axis, names)


def _multiplied(
    cuts: Cuts,
    *factors: ArrayType,
    contracting: tuple[Shape, Shape],
    batch: tuple[Shape, Shape],
    **params: object,
) -> None:
    first = len(batch[0])
    for factor, summed, shared in zip(factors, contracting, batch):
        free = [axis for axis in range(factor.ndim) if axis not in summed + shared]
        cuts.follow(factor, shared)
        cuts.follow(factor, free, first)
        first += len(free)
    lhs, rhs = factors
    if any(lhs.division[left] and rhs.division[right] for left, right in zip(*contracting)):
        cuts.doubt = "both factors are cut along the axis that is summed"


def _convolved(cuts: Cuts, x: ArrayType, kernel: ArrayType, **params: object) -> None:
    cuts.follow(x, range(x.ndim - 1))
    cuts.follow(kernel, [kernel.ndim - 1], x.ndim - 1)


def _gathered(
    cuts: Cuts, x: ArrayType, *indices: ArrayType, axes: Shape, sizes: Shape, **params: object
) -> None:
    rank = cuts.result.ndim - x.ndim
    for index in indices:
        cuts.follow_trailing(index, rank)
    cuts.follow(x, range(x.ndim), rank)
    if any(x.division[axis] and sizes[axis] != x.shape[axis] for axis in axes):
        cuts.doubt = "an axis that is indexed is cut"


def _scattered(cuts: Cuts, x: ArrayType, *others: ArrayType, **params: object) -> None:
    _in_place(cuts, x)


_RESHARD = "Give the operands one sharding, with jax.reshard."
_ELEMENTWISE = ("numpy.arithmetic", "numpy.logic", "numpy.selection.where", "lax.operators")
_PRODUCTS = (
    "numpy.products.dot", "numpy.products.matmul", "numpy.products.tensordot",
    "numpy.contraction.einsum", "lax.products.dot", "lax.products.dot_general",
)  # fmt: skip

BROADCASTING = Rule(_broadcasting, _ELEMENTWISE, _RESHARD)  # For a primitive that has no row.
RULES: dict[str, Rule] = {
    "transpose": Rule(_transposed),
    "reshape": Rule(
        _reshaped, ("numpy.shapes.reshape", "numpy.shapes.ravel", "lax.layout.reshape")
    ),
    "concatenate": Rule(
        _in_place, ("numpy.joining.concatenate", "lax.layout.concatenate"), _RESHARD
    ),
    "reduce": Rule(_reduced),
    "arg_reduce": Rule(_searched),
    "dot": Rule(_multiplied, _PRODUCTS),
    "convolve": Rule(_convolved),
    "gather": Rule(
        _gathered,
        ("numpy.indexing.getitem", "numpy.updates.get", "numpy.selection.take"),
        "Say how the result is to be sharded, with x.at[index].get(out_sharding=...).",
    ),
    "scatter": Rule(_scattered),
    **dict.fromkeys(
        ("slice", "pad", "windows", "overlap_add", "reduce_windows", "top_k", "fft"),
        Rule(_in_place),
    ),
    **dict.fromkeys(
        ("random_split", "random_bits", "random_wrap", "random_unwrap", "euclidean_norm"),
        Rule(_leading),
    ),
}
