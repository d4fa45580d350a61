"""References as arguments of transformations, which themselves take only arrays.

Where the function should see the very same reference, it is pinned in the pytree's structure.
Where it should see one example or one block, the contents are lent: they go in as an array, a new
reference is made of them inside, and what that holds in the end is written back.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sunsu.engine.base.dtypes import I32
from sunsu.engine.base.trees import register_pytree_node, tree_flatten, tree_leaves, tree_map
from sunsu.engine.control.scan import scan
from sunsu.engine.core import Array, PyTree, Trace, user_source
from sunsu.engine.core.references import misplaced
from sunsu.engine.core.trace import running_traces, use_trace
from sunsu.engine.primitives.shape import iota, move_axis
from sunsu.engine.references.cells import Indexed, Ref, stages
from sunsu.engine.transforms.batch import BatchTrace, BatchTracer, stack_all
from sunsu.engine.transforms.functions import Function, argument_names, wraps


@dataclass(frozen=True)
class _Pinned:
    ref: Indexed


register_pytree_node(
    _Pinned,
    lambda pin: (pin.ref.traced_indices(), pin.ref),
    lambda ref, indices: ref.with_indices(iter(indices)),
)


def pinned(tree: PyTree) -> PyTree:
    """A pytree that unflattens to `tree`. A reference is no leaf, but a traced index is."""
    return tree_map(lambda leaf: _Pinned(leaf) if isinstance(leaf, Indexed) else leaf, tree)


def check_distinct(leaves: Sequence[object], describe: Callable[[int], str]) -> None:
    """Raise if two leaves are one reference, as a write to either would not show in the other."""
    seen: dict[Ref, int] = {}
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Indexed) and seen.setdefault(leaf.root, position) != position:
            raise ValueError(
                f"{user_source()}: a function can get only one reference to a mutable array, but "
                f"{describe(seen[leaf.root])} and {describe(position)} are the same "
                f"{leaf.root.type}. Pass it once, and do not close over it as well."
            )


class Loan:
    """The references among the arguments of one call, or those that `chosen` flags.

    Attributes:
        positions: where they are among the leaves of `(args, kwargs)`.
        args, kwargs: the arguments, with their contents in their places.
    """

    def __init__(
        self, function: Function, args: PyTree, kwargs: PyTree, chosen: Sequence[bool] | None = None
    ) -> None:
        leaves, tree = tree_flatten((tuple(args), kwargs))
        check_distinct(leaves, lambda at: f"its argument {argument_names(function, tree)[at]}")
        self.function = function
        self.positions = [
            position
            for position, leaf in enumerate(leaves)
            if isinstance(leaf, Indexed) and (chosen is None or chosen[position])
        ]
        self.references: list[Indexed] = [leaves[position] for position in self.positions]
        for position in self.positions:
            leaves[position] = leaves[position].load()
        self.args, self.kwargs = tree.unflatten(leaves)
        self.written = [False] * len(self.positions)
        self.inner: list[Ref] = []

    def run(self, args: PyTree, kwargs: PyTree) -> tuple[PyTree, list[Array]]:
        """Call the function on new references. Their last contents come with its result."""
        leaves, tree = tree_flatten((args, kwargs))
        inner = [Ref(leaves[at], ref.type.kind) for at, ref in zip(self.positions, self.references)]
        for position, ref, lender in zip(self.positions, inner, self.references):
            leaves[position], ref.lender = ref, lender
        initial = [ref.contents for ref in inner]
        args, kwargs = tree.unflatten(leaves)
        with self._lent():
            result = self.function(*args, **kwargs)
        self.written = [ref.contents is not old for ref, old in zip(inner, initial)]
        contents = [ref.load() for ref in inner]
        self.inner = inner
        for ref in inner:
            ref.refusal = "was an argument of a transformed function, which has returned."
        return result, contents

    @contextlib.contextmanager
    def _lent(self) -> Iterator[None]:
        for ref in self.references:
            ref.root.refusal = "is both closed over and passed as an argument. Use the argument."
        try:
            yield
        finally:
            for ref in self.references:
                ref.root.refusal = None

    def changing(self) -> Function:
        """The function on arrays. It also gives the new contents, with None for the unchanged."""

        def run(*args: PyTree, **kwargs: PyTree) -> PyTree:
            result, contents = self.run(args, kwargs)
            return result, [x if flag else None for x, flag in zip(contents, self.written)]

        return wraps(self.function, run)

    def repay(self, contents: Sequence[Array | None]) -> None:
        """Write the new contents to the references that were lent."""
        for ref, value, is_written in zip(self.references, contents, self.written, strict=True):
            if is_written and value is not None:
                ref.store(value)
        for ref, inner in zip(self.references, self.inner):
            ref.root.has_backward_use |= inner.has_backward_use


class _Example(Indexed):
    """One example of `lender`, for a backward rule, which runs under the same `vmap` again."""

    __slots__ = ("axis", "lender", "tags")

    def __init__(self, inner: Ref, lender: Indexed, axis: int) -> None:
        self.type, self.lender, self.axis = inner.type, lender, axis
        own = inner.surroundings.difference(running_traces())
        self.tags = [trace.tag for trace in own if isinstance(trace, BatchTrace)]

    def _trace(self) -> BatchTrace:
        for trace in itertools.takewhile(lambda each: not stages(each), running_traces()):
            if isinstance(trace, BatchTrace) and trace.tag in self.tags:
                return trace
        raise ValueError(
            f"{user_source()}: this {self.type} is one example of a vmap that has returned. Only "
            "a backward rule can still use it, unless a loop, a branch or jit lies in between."
        )

    def load(self) -> Array:
        trace = self._trace()
        with use_trace(trace.parent):
            return BatchTracer(trace, move_axis(self.lender.load(), self.axis, 0))

    def store(self, value: Array) -> None:
        trace = self._trace()
        with use_trace(trace.parent):
            arrays, batched = trace.unpack([value])
            [stacked] = stack_all(trace.axis.size, batched, arrays)
            self.lender.store(move_axis(stacked, 0, self.axis))


def vmap_lending(
    transform: Callable[..., Function],
    function: Function,
    arguments: tuple[PyTree, PyTree],
    axes: Sequence[int | None],
    out_axes: PyTree,
) -> PyTree:
    """Map over references, with a `transform` that is a `vmap`. `axes` has each leaf's axis."""
    loan = Loan(function, *arguments, [axis is not None for axis in axes])
    mapped = transform(loan.changing(), out_axes=(out_axes, [axes[at] for at in loan.positions]))
    result, contents = mapped(*loan.args, **loan.kwargs)
    loan.repay(contents)
    for position, lender, ref in zip(loan.positions, loan.references, loan.inner):
        ref.successor = _Example(ref, lender, (axes[position] or 0) % lender.ndim)
    return result


def leaving_vmap(ref: Indexed, trace: Trace, gather: Callable[[Array], Array]) -> Indexed:
    """What `vmap` returns for a reference: one that was made inside now has all the examples."""
    if trace not in ref.root.surroundings:
        return ref
    if not isinstance(ref, Ref):
        raise misplaced(ref, f"a result of {trace.name}")
    return ref.lender if ref.lender is not None else Ref(gather(ref.contents), ref.type.kind)


def shard_map_lending(
    apply: Callable[..., PyTree],
    function: Function,
    args: PyTree,
    specs: Sequence[object],
    out_specs: PyTree,
) -> PyTree:
    """Give each device its blocks of references, with `apply(function, out_specs, args)`."""
    loan = Loan(function, args, {}, [spec is not None for spec in specs])
    own_specs = [specs[position] for position in loan.positions]
    result, contents = apply(loan.changing(), out_specs=(out_specs, own_specs), args=loan.args)
    loan.repay(contents)
    return result


def scan_lending(
    f: Function, init: PyTree, xs: PyTree, length: int | None, reverse: bool
) -> tuple[PyTree, PyTree]:
    """`scan` along references: each step gets a view of their rows."""
    leaves, tree = tree_flatten(xs)
    steps = [iota(dtype=I32, size=len(x)) if isinstance(x, Indexed) else x for x in leaves]

    def step(carry: PyTree, x: PyTree) -> PyTree:
        pairs = zip(leaves, tree_leaves(x), strict=True)
        rows = [whole.at[row] if isinstance(whole, Indexed) else row for whole, row in pairs]
        return f(carry, tree.unflatten(rows))

    return scan(wraps(f, step), init, tree.unflatten(steps), length, reverse)
