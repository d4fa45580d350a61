"""`einsum`: parsing subscripts, choosing an order, and contracting operands two at a time."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import min_dim, typical_size
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import shape as layout
from sunsu.engine.primitives.indexing import gather
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import astype
from sunsu.numpy.operands import (
    common_type,
    converted,
    numeric,
    refuse_order,
    refuse_out,
    requested_dtype,
)
from sunsu.numpy.precision import PrecisionLike
from sunsu.numpy.products import Pairing, contract
from sunsu.numpy.reductions import reduce_with

# A label names an axis: a letter or an integer, or (n,) for the nth axis from an ellipsis's end.
Labels = tuple[Hashable, ...]
_TERM = re.compile(r"([^.,>-]*)(\.\.\.)?([^.,>-]*)")


class Term(NamedTuple):
    """An operand, with a label for each of its axes."""

    array: Array
    labels: Labels


def _parse_term(text: str, subscripts: str) -> Labels:
    match = _TERM.fullmatch(text)
    if match is None or not all(each.isalnum() or each > "~" for each in match[1] + match[3]):
        raise ValueError(
            f"einsum cannot read {text!r} in {subscripts!r}. Terms are letters with at most one "
            "'...'; commas separate the inputs, and one '->' introduces the output."
        )
    return (*match[1], *([...] if match[2] else []), *match[3])


@functools.lru_cache(maxsize=512)
def _parse(subscripts: str) -> tuple[tuple[Labels, ...], Labels | None]:
    inputs, arrow, output = "".join(subscripts.split()).partition("->")
    terms = tuple(_parse_term(each, subscripts) for each in inputs.split(","))
    return terms, _parse_term(output, subscripts) if arrow else None


def _sublist(labels: Any) -> Labels:
    try:
        found = tuple(each if each is ... else operator.index(each) for each in labels)
    except TypeError:
        raise TypeError(f"einsum needs a string, or lists of integers; got {labels!r}.") from None
    if found.count(...) > 1:
        raise ValueError(f"einsum allows one ellipsis in a list of axes, got {labels!r}.")
    return found


def _arguments(
    first: object, rest: Sequence[object]
) -> tuple[Sequence[object], tuple[Labels, ...], Labels | None]:
    """The operands, their labels and the output's, from either way of calling einsum."""
    if isinstance(first, str):
        return rest, *_parse(first)
    items = [first, *rest]
    output = _sublist(items.pop()) if len(items) % 2 else None
    return items[::2], tuple(map(_sublist, items[1::2])), output


def _spread(labels: Labels, count: int) -> Labels:
    if ... not in labels:
        return labels
    position = labels.index(...)
    return (*labels[:position], *[(n,) for n in range(count, 0, -1)], *labels[position + 1 :])


@functools.lru_cache(maxsize=1024)
def _resolve(
    terms: tuple[Labels, ...], output: Labels | None, shapes: tuple[Shape, ...]
) -> tuple[list[Labels], Labels, dict[Hashable, int]]:
    """Replace ellipses, find the implicit output, and check every label's size."""
    if len(terms) != len(shapes) or not shapes:
        raise ValueError(f"einsum has subscripts for {len(terms)} operands, and got {len(shapes)}.")
    sizes: dict[Hashable, int] = {}
    inputs, widest = [], 0
    for position, (term, shape) in enumerate(zip(terms, shapes)):
        spare = len(shape) - len(term) + (... in term)
        if spare < 0 or (spare and ... not in term):
            raise ValueError(f"einsum: operand {position}, of shape {shape}, does not fit {term}.")
        widest = max(widest, spare)
        inputs.append(_spread(term, spare))
        for label, size in zip(inputs[-1], shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            if size not in (1, sizes[label]) or size != shape[inputs[-1].index(label)]:
                raise ValueError(f"einsum: the sizes of label {label!r} disagree in {shapes}.")
    if output is None:
        counts: Any = Counter(label for term in terms for label in term if label is not ...)
        output = (..., *sorted(label for label, count in counts.items() if count == 1))
    output = _spread(output, widest)
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise ValueError(f"einsum: the output labels {output} must be distinct, and in the inputs.")
    return inputs, output, sizes


def _simplified(term: Term, needed: set[Hashable], sizes: dict[Hashable, int]) -> Term:
    """Take diagonals, drop axes that only broadcast, and sum those that nothing else needs."""
    x, labels = term
    while len(set(labels)) < len(labels):
        label = next(each for each in labels if labels.count(each) > 1)
        axes = tuple(axis for axis, each in enumerate(labels) if each == label)
        positions = layout.iota(dtype=dtypes.I32, size=x.shape[axes[0]])
        window = tuple(
            min_dim(size, 1) if axis in axes else size for axis, size in enumerate(x.shape)
        )
        x = gather(x, *[positions] * len(axes), axes=axes, sizes=window, mode="promise")
        kept = [axis for axis in range(len(labels)) if axis not in axes]
        x = layout.reshape_to(x, [positions.size, *[window[axis] for axis in kept]])
        labels = (label, *[labels[axis] for axis in kept])
    stretched = [axis for axis, label in enumerate(labels) if x.type.shape[axis] != sizes[label]]
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    if not stretched and not summed:
        return Term(x, labels)
    axes = tuple({*stretched, *summed})
    labels = tuple(label for axis, label in enumerate(labels) if axis not in axes)
    return Term(reduce_with("einsum", "add", x, axes, False), labels)


def _product(
    left: Term, right: Term, needed: set[Hashable], multiply: Callable[..., Array]
) -> Term:
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    pairings = [
        tuple(tuple(map(term.labels.index, labels)) for term in (left, right))
        for labels in (summed, batch)
    ]
    free = [label for label in (*left.labels, *right.labels) if label not in shared]
    return Term(multiply(left.array, right.array, *pairings), (*batch, *free))


def _optimised_path(
    inputs: Sequence[Labels], output: Labels, shapes: Sequence[Shape], optimize: Any
) -> Any:
    import opt_einsum  # Slow to import, and rarely needed.

    symbols = dict.fromkeys(label for labels in inputs for label in labels)
    letters = {label: opt_einsum.get_symbol(number) for number, label in enumerate(symbols)}
    *terms, result = ("".join(map(letters.__getitem__, each)) for each in (*inputs, output))
    if isinstance(optimize, bool):
        optimize = "optimal" if optimize else [tuple(range(len(inputs)))]
    subscripts = f"{','.join(terms)}->{result}"
    shapes = [tuple(map(typical_size, shape)) for shape in shapes]
    return opt_einsum.contract_path(subscripts, *shapes, shapes=True, optimize=optimize)


def einsum_path(
    subscripts: str | ArrayLike, /, *operands: object, optimize: Any = "auto"
) -> tuple[Any, Any]:
    """The order in which `einsum` would contract the operands, and a report on its cost."""
    arrays, terms, output = _arguments(subscripts, operands)
    shapes = tuple(tuple(getattr(each, "shape", ())) for each in arrays)
    return _optimised_path(*_resolve(terms, output, shapes)[:2], shapes, optimize)


def einsum(
    subscripts: str | ArrayLike, /, *operands: object, out: None = None, optimize: Any = "auto",
    precision: PrecisionLike = None, preferred_element_type: DTypeLike | None = None,
    _dot_general: Callable[..., Array] | None = None, out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:  # fmt: skip
    """A sum of products in Einstein's notation, such as `einsum('ij,jk->ik', a, b)`."""
    refuse_out("einsum", out)
    refuse_order("einsum", reduction_order)
    values, labels, output = _arguments(subscripts, operands)
    arrays = [numeric("einsum", each, bools=True) for each in values]
    shapes = tuple(each.type.shape for each in arrays)
    inputs, output, sizes = _resolve(labels, output, shapes)
    dtype, weak = common_type("einsum", arrays)
    if preferred_element_type is not None:
        dtype, weak = requested_dtype("einsum", preferred_element_type), False

    def multiply(a: Array, b: Array, contracting: Pairing, batch: Pairing) -> Array:
        if _dot_general is None:
            return contract(a, b, contracting, batch, precision=precision)
        return _dot_general(a, b, (contracting, batch), precision, preferred_element_type=dtype)

    terms = [Term(astype(x, dtype), each) for x, each in zip(arrays, inputs)]
    path = [range(len(terms))]
    if len(terms) > 2:
        path = _optimised_path(inputs, output, shapes, optimize)[0]
    for step in path:
        group = [terms[position] for position in step]
        terms = [term for position, term in enumerate(terms) if position not in step]
        terms.append(_contract_group(group, terms, output, sizes, multiply))
    result = layout.permute(terms[0].array, list(map(terms[0].labels.index, output)))
    return sharded_as(layout.unshared(converted(result, dtype, weak), arrays[0]), out_sharding)


def _contract_group(
    group: list[Term], others: list[Term], output: Labels, sizes: dict[Hashable, int],
    multiply: Callable[..., Array],
) -> Term:  # fmt: skip
    def needed(*terms: Term) -> set[Hashable]:
        spanned = (zip(term.labels, term.array.shape) for term in (*others, *terms))
        return {*output, *(label for each in spanned for label, n in each if n == sizes[label])}

    result = _simplified(group[0], needed(*group[1:]), sizes)
    for position in range(1, len(group)):
        later = group[position + 1 :]
        term = _simplified(group[position], needed(result, *later), sizes)
        result = _product(result, term, needed(*later), multiply)
    return result
