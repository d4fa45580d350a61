"""Calling a jitted function that uses references. It patches the large ones in place."""

import functools
from collections.abc import Callable, Mapping, Sequence

from sunsu.engine import core
from sunsu.engine.base.sizes import surely_at_least
from sunsu.engine.base.trees import PyTreeDef, tree_flatten
from sunsu.engine.control.call import call
from sunsu.engine.core import EAGER, Array, PyTree, current, user_source
from sunsu.engine.core.references import AbstractRef, touches_references
from sunsu.engine.dispatch.cache import Entry
from sunsu.engine.dispatch.jitted import Dispatcher
from sunsu.engine.dispatch.plan import Plan
from sunsu.engine.dispatch.retracing import Signature
from sunsu.engine.dispatch.stages import Traced as Stage
from sunsu.engine.references.cells import COPIED_BYTES, Indexed, Ref
from sunsu.engine.references.discharge import Contents, accessed, arguments_of
from sunsu.engine.references.fast_path import ReferenceWriter
from sunsu.engine.references.lending import check_distinct, pinned
from sunsu.engine.references.patches import patched_inputs
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.functions import Function, Traced, argument_names, as_arrays


class StatefulEntry(Entry):
    """A trace that takes references, or closes over them.

    Attributes:
        arguments: the references that it was traced with, and their positions among the leaves.
        closed_over: the references that count as further leaves, after those of the arguments.
        written: the positions, among all those leaves, of the references that it writes.
        pure: the same trace on their contents. After its results, it gives the new contents.
    """

    has_references = True

    def __init__(self, traced: Traced, name: str) -> None:
        super().__init__(traced, name)
        program, count = traced.program, len(traced.program.inputs) - len(traced.captured)
        written = accessed([program])
        arguments = self.arguments = arguments_of(program)
        own = {ref: arguments[ref] for ref in written if ref in arguments}
        self.has_backward_use = any(ref.has_backward_use for ref in arguments)
        self.closed_over = [ref for ref in written if ref not in own]
        positions = own | {ref: count + number for number, ref in enumerate(self.closed_over)}
        positions = dict(sorted(positions.items(), key=lambda pair: pair[1]))
        self.written = tuple(positions[ref] for ref in positions if written[ref])

        def on_contents(*inputs: Array) -> list[Array]:
            leaves = inputs[len(traced.captured) :]
            state = [leaves[position] for position in positions.values()]
            keeper = Contents(tuple(positions))
            results, after = keeper.run(program, inputs[: len(program.inputs)], state)
            return [*results, *(value for ref, value in zip(positions, after) if written[ref])]

        types = program.input_types + [ref.type.inner_aval for ref in self.closed_over]
        leaves = types[len(traced.captured) :]
        self.pure = Entry(traced._replace(program=stage_closed(on_contents, types)), name)
        origins = patched_inputs(self.pure.traced.program)
        for result, at in enumerate(self.written, len(program.outputs)):
            is_large = not surely_at_least(COPIED_BYTES, leaves[at].nbytes)
            if is_large and len(traced.captured) + at in origins[result]:
                self.pure.patched[at] = result

    def plan(self, donated_leaves: tuple[int, ...], leaves: Sequence[object]) -> Plan:
        donated = tuple(at for at in donated_leaves if at not in self.arguments.values())
        return self.pure.plan(donated, [*leaves, *self.closed_over])

    def run(
        self, function: Function, tree: PyTreeDef, leaves: list[PyTree], plan: Callable[[], Plan]
    ) -> PyTree:
        """The result of a call. The leaves are arrays and references."""
        every = [*leaves, *self.closed_over]

        def describe(position: int) -> str:
            if position >= len(leaves):
                return "a reference that it closes over"
            return f"its argument {argument_names(function, tree)[position]}"

        check_distinct(every, describe)

        def apply(arguments: list[Array]) -> list[Array]:
            if current.trace is EAGER:
                contents = list(map(_own_contents, every))
                outputs: Sequence[Array] = plan()(contents)
            else:
                params = {"program": self.pure.traced.program, "name": "jit"}
                outputs = call.apply([*self.traced.captured, *_loaded(every)], params)
            results, contents = core.cut(outputs, len(self.traced.program.outputs))
            for position, value in zip(self.written, contents, strict=True):
                ref = every[position]
                if type(ref) is Ref and current.trace is EAGER:
                    ref.replace(value)
                else:
                    ref.store(value)
            return results

        return self.call(apply, leaves)


def entry_for(traced: Traced, name: str) -> Entry:
    """What `jit` keeps of a trace."""
    is_stateful = arguments_of(traced.program) or touches_references([traced.program])
    return (StatefulEntry if is_stateful else Entry)(traced, name)


def _loaded(leaves: Sequence[Array | Indexed]) -> list[Array]:
    return [leaf.load() if isinstance(leaf, Indexed) else leaf for leaf in leaves]


def _own_contents(leaf: Array | Indexed) -> Array:
    """What to pass for a leaf. A reference gives the one array that has its buffer."""
    if type(leaf) is Ref:
        leaf.check()
        return leaf.contents
    return leaf.load() if isinstance(leaf, Indexed) else leaf


def _flatten(function: Function, args: PyTree, kwargs: PyTree) -> tuple[list[PyTree], PyTreeDef]:
    """`flatten_arguments`, which leaves the references as they are."""
    leaves, tree = tree_flatten((tuple(args), kwargs))
    others = [at for at, leaf in enumerate(leaves) if not isinstance(leaf, Indexed)]

    def describe(number: int) -> str:
        return f"the argument {argument_names(function, tree)[others[number]]} of jit"

    for position, array in zip(others, as_arrays([leaves[at] for at in others], describe)):
        leaves[position] = array
    return leaves, tree


def call_jitted(
    dispatcher: Dispatcher, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]
) -> PyTree:
    """A call with references among its arguments."""
    traced_args, traced_kwargs, static = dispatcher.split(args, kwargs)
    leaves, tree = _flatten(dispatcher.function, traced_args, traced_kwargs)
    signature, entry = dispatcher.find(tree, [leaf.type for leaf in leaves], static)
    assert isinstance(entry, StatefulEntry)
    if current.trace is not EAGER and entry.has_backward_use:
        # The backward rule runs after the call, and must then know which references were passed.
        check_distinct(leaves, lambda at: argument_names(dispatcher.function, tree)[at])
        args, kwargs = pinned((args, kwargs))
        return dispatcher(*args, **kwargs)
    return run(entry, dispatcher, signature, leaves, args, kwargs)


def run(
    entry: StatefulEntry,
    dispatcher: Dispatcher,
    signature: Signature,
    leaves: list[PyTree],
    args: PyTree,
    kwargs: PyTree,
) -> PyTree:
    """A call whose trace has been found."""
    plan = functools.partial(dispatcher.plan, entry, signature, leaves, args, kwargs)
    return entry.run(dispatcher.function, signature.tree, leaves, plan)


def writer_for(entry: StatefulEntry) -> Callable[[Signature, Plan], ReferenceWriter]:
    """What writes the fast paths of an entry."""
    return functools.partial(ReferenceWriter, closed_over=entry.closed_over, written=entry.written)


def on_arrays(
    entry: StatefulEntry, function: Function, args: PyTree, kwargs: PyTree
) -> tuple[Traced, list[Array]]:
    """The trace without references, and the leaves that it takes for this call."""
    return entry.pure.traced, _loaded([*_flatten(function, args, kwargs)[0], *entry.closed_over])


def call_compiled(stage: Stage, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> PyTree:
    """A call of what `lower().compile()` gave for a function that uses references."""
    leaves, tree = _flatten(stage.function, args, kwargs)
    found, expected = [leaf.type for leaf in leaves], stage.signature.types
    if tree != stage.in_tree or list(map(_outline, found)) != list(map(_outline, expected)):
        raise TypeError(
            f"{user_source()}: {stage.fun_name} was compiled for {stage.in_tree} of {expected}, "
            f"and called with {tree} of {found}."
        )
    assert isinstance(stage.entry, StatefulEntry)
    plan = functools.partial(stage.entry.plan, stage.used_up, leaves)
    return stage.entry.run(stage.function, stage.signature.tree, leaves, plan)


def _outline(type: core.ArrayType | AbstractRef) -> tuple[object, ...]:
    return type.__class__, type.shape, type.dtype
