"""`Ref`: a cell that holds an array, and the views that `ref.at[index]` gives of it.

A reference belongs to the traces that were running when it was made, and may hold their tracers.
From inside a function that is staged later, it is reached only by the primitives `load` and
`store`, which wait in that function's program until it is applied.
"""

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import errors
from sunsu.engine.base.placement.shardings import Sharding
from sunsu.engine.base.sizes import surely_at_least
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, DType, Params, Primitive
from sunsu.engine.core.array import library
from sunsu.engine.core.concrete import with_placement
from sunsu.engine.core.references import AbstractRef, Reference, misplaced
from sunsu.engine.core.source import user_source
from sunsu.engine.core.staging import StagingTrace
from sunsu.engine.core.trace import EAGER, QUIET, Trace, Tracer, current, running_traces
from sunsu.engine.core.types import Placeholder, Shape
from sunsu.engine.primitives.elementwise import cast, stop_gradient
from sunsu.engine.primitives.indexing import scatter, scatter_into
from sunsu.engine.primitives.varying import varying_over
from sunsu.engine.runtime.memory import writable_buffer
from sunsu.engine.transforms.abstract import FoldingTrace
from sunsu.engine.transforms.batch import BatchTrace
from sunsu.engine.transforms.split import SplitTrace

NO_GRADIENT = "no_grad_no_remat"  # JAX's name for the kind of reference that has no derivative.
# New contents of up to this size are copied over the old ones. That costs less than donating those,
# and a call that fails leaves them as they were.
COPIED_BYTES = 16 << 10


class _LateRule(threading.local):
    trace: Trace | None = None  # That under which a staged function's custom rule is running.


late_rule = _LateRule()


def stages(trace: Trace) -> bool:
    """Whether `trace` records every primitive for later."""
    return isinstance(trace, StagingTrace) and not isinstance(trace, SplitTrace)


def _alias(array: Array) -> Array:
    """Another array on the same buffer, which then counts as shared and is not written to."""
    if isinstance(array, ConcreteArray):
        return with_placement(array.type, array.local.buffer, array.placement)
    return array


class Indexed(Reference):
    """What a reference and a view of one share."""

    __slots__ = ()

    @property
    def root(self) -> "Ref":
        """The reference that holds these elements."""
        raise NotImplementedError

    def load(self) -> Array:
        """All of the contents. The array never changes afterwards."""
        raise NotImplementedError

    def store(self, value: Array) -> None:
        """Replace all of the contents by an array of the same shape and dtype."""
        raise NotImplementedError

    def update(self, index: object, value: ArrayLike, combine: str) -> None:
        """Combine `value` into the elements at `index`, as `scatter` does."""
        self.store(library.parts.updated_part(self.load(), index, value, combine))

    def traced_indices(self) -> list[Tracer]:
        """The tracers that say which elements of `root` these are."""
        return []

    def with_indices(self, indices: Iterator[object]) -> "Indexed":
        """The same view, with the next of `indices` for each of its `traced_indices`."""
        return self

    def __getitem__(self, index: object) -> Array:
        return library.parts.part(self.load(), index)

    def __setitem__(self, index: object, value: ArrayLike) -> None:
        self.update(index, value, "set")

    def get(self, idx: object = None) -> Array:
        """Read the elements at `idx`, by default all."""
        return self[idx]

    def set(self, value: ArrayLike, idx: object = None) -> None:
        """Write the elements at `idx`, by default all."""
        self[idx] = value

    def swap(self, value: ArrayLike, idx: object = None) -> Array:
        """Write the elements at `idx`, and return what they were."""
        old, self[idx] = self[idx], value
        return old

    def addupdate(self, x: ArrayLike, idx: object = None) -> None:
        """Add to the elements at `idx`, once for each time that they appear."""
        self.update(idx, x, "add")

    @property
    def at(self) -> "_Viewer":
        """`ref.at[index]` is a reference to those elements of `ref`."""
        return _Viewer(self)

    @property
    def aval(self) -> AbstractRef:
        return self.type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def size(self) -> int:
        return self.type.size

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object: this reference has no axes.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        raise misplaced(self, "an operand")


class Ref(Indexed):
    """A mutable array, made by `new_ref`. Index it to read it, and assign to an index to write.

    Attributes:
        surroundings: the traces that were running when it was made.
        scope: the innermost of those that stages, or None.
        refusal: why it cannot be used now, or None.
        successor: what answers for it in spite of a refusal, once its `vmap` has returned.
        lender: for an argument of a transformed function, what the caller passed. For one of a
            staged function, which serves any caller, itself.
        is_small: whether it has at most `COPIED_BYTES`.
        has_backward_use: whether a backward rule may still use it after its function has returned.
    """

    __slots__ = (
        "contents", "has_backward_use", "is_small", "lender", "refusal", "scope", "successor",
        "surroundings",
    )  # fmt: skip

    def __init__(self, value: Array, kind: str | None = None) -> None:
        value = cast(value, value.dtype) if value.type.weak else value
        self.type = AbstractRef(value.type, kind=kind)
        self.refusal: str | None = None
        self.lender: Indexed | None = None
        self.successor: Indexed | None = None
        self.has_backward_use = False
        self.is_small = surely_at_least(COPIED_BYTES, value.type.nbytes)
        self._settle(self._fitted(value))

    def _settle(self, value: Array) -> None:
        is_folded = isinstance(current.trace, FoldingTrace) and isinstance(value, ConcreteArray)
        traces = [] if is_folded else list(running_traces())
        self.surroundings = frozenset([EAGER, *traces])
        self.scope = next(filter(stages, traces), None)
        self.contents = _alias(value)  # No other code keeps this object, so it can be donated.

    @property
    def root(self) -> "Ref":
        return self

    @contextlib.contextmanager
    def holding(self, value: Array) -> Iterator[None]:
        """Inside this block, it is as if the reference had just been made from `value`."""
        before = self.contents, self.surroundings, self.scope, self.refusal
        self._settle(value)
        self.refusal = None
        try:
            yield
        finally:
            self.contents, self.surroundings, self.scope, self.refusal = before

    def check(self) -> None:
        """Raise unless the reference can be used."""
        contents = self.contents
        if self.refusal is not None:
            raise ValueError(f"{user_source()}: this {self.type} {self.refusal}")
        owner = contents.owner if isinstance(contents, Tracer) else self.scope
        for trace in (self.scope, owner):
            if trace is not None and trace.ended:
                raise errors.UnexpectedTracerError(
                    f"{user_source()}: a {self.type} is used after it leaked out of {trace.name}. "
                    "Make the reference outside and pass it in, or return what it holds."
                )

    def recorder(self, value: Array | None = None) -> Trace | None:
        """The trace that must record an access, if any. A `value` to store must be valid there."""
        trace = current.trace
        while trace not in self.surroundings:
            if trace is late_rule.trace:
                raise NotImplementedError(
                    f"{user_source()}: a custom rule closes over a {self.type} that its function "
                    "does not use. Pass the reference as an argument of that function."
                )
            if stages(trace):
                return trace
            if isinstance(value, Tracer) and value.owner is trace:
                raise self._unfit(trace)
            trace = trace.parent
        return None

    def _unfit(self, trace: Trace) -> ValueError:
        what, fix = "is being differentiated", "Write lax.stop_gradient(value), or make"
        if isinstance(trace, BatchTrace):
            what, fix = "differs between examples", "Map over the reference as an argument, or make"
        return ValueError(
            f"{user_source()}: a value that {what} cannot be written to a {self.type} from "
            f"outside {trace.name}. {fix} the reference inside the function."
        )

    def _fitted(self, value: Array) -> Array:
        varying = self.type.inner_aval.varying
        if not value.type.varying <= varying:
            raise ValueError(
                f"{user_source()}: a {value.type} differs between devices, and cannot be written "
                f"to a {self.type}. Make the reference from a value that varies, with lax.pcast."
            )
        value = varying_over(cast(value, value.dtype) if value.type.weak else value, varying)
        return stop_gradient(value) if self.type.kind == NO_GRADIENT else value

    def load(self) -> Array:
        if self.refusal and self.successor is not None:
            return self.successor.load()
        self.check()
        [value] = load.apply((), {"ref": self})
        return value

    def store(self, value: Array) -> None:
        if self.refusal and self.successor is not None:
            return self.successor.store(self._fitted(value))
        self.check()
        store.apply([self._fitted(value)], {"ref": self})

    def replace(self, value: Array) -> None:
        """Put `value` in the cell itself. Where that is cheap, the address stays the same."""
        old = self.contents
        if self.is_small and type(old) is ConcreteArray is type(value) and self.scope is None:
            buffer = writable_buffer(old, old.type)
            buffer[...] = value.buffer
            self.contents = with_placement(value.type, buffer, value.placement)
        else:
            self.contents = _alias(value)

    def update(self, index: object, value: ArrayLike, combine: str) -> None:
        if self.scope or type(self.contents) is not ConcreteArray or self.recorder():
            return super().update(index, value, combine)
        self.check()
        with _InPlace(self.contents) as trace:
            updated = library.parts.updated_part(self.contents, index, value, combine)
        if trace.has_written:
            self.contents = updated
        else:
            self.store(updated)

    def close(self, verb: str) -> Array:
        """The last contents. Any later use is an error, which says that it was `verb`."""
        if self.lender is not None or self.recorder() is not None:
            raise ValueError(
                f"{user_source()}: a reference can be {verb} only by the function that made it, "
                f"and this {self.type} comes from outside. Read it with ref[...]."
            )
        value = self.load()
        self.refusal = f"was {verb} at {user_source()}, and cannot be used any more."
        self.contents = core.as_array(False)
        return value

    @property
    def placement(self) -> Sharding | None:
        return getattr(self.contents, "placement", None)

    @property
    def sharding(self) -> Sharding:
        return self.load().sharding

    def unsafe_buffer_pointer(self) -> int:
        """The address of the contents."""
        return np.asarray(self.load()).ctypes.data

    def __reduce__(self) -> tuple[object, ...]:
        return Ref, (self.load(), self.type.kind)

    def __repr__(self) -> str:
        if self.refusal is not None or not isinstance(self.contents, ConcreteArray):
            return repr(self.type)
        return "Ref" + repr(self.contents).removeprefix("Array")


Ref.__module__ = "sunsu"  # Pickles hold this name.


class View(Indexed):
    """The elements of a reference at an index."""

    __slots__ = ("base", "index")

    def __init__(self, base: Indexed, index: object) -> None:
        self.base, self.index = base, index
        shape = library.parts.shape_of_part(base.shape, index)
        self.type = AbstractRef(base.type.inner_aval.with_shape(shape), kind=base.type.kind)

    @property
    def root(self) -> Ref:
        return self.base.root

    def _items(self) -> tuple[object, ...]:
        return self.index if isinstance(self.index, tuple) else (self.index,)

    def traced_indices(self) -> list[Tracer]:
        return self.base.traced_indices() + [x for x in self._items() if isinstance(x, Tracer)]

    def with_indices(self, indices: Iterator[object]) -> "View":
        view = copy.copy(self)
        view.base = self.base.with_indices(indices)
        view.index = tuple(next(indices) if isinstance(x, Tracer) else x for x in self._items())
        return view

    def load(self) -> Array:
        return self.base[self.index]

    def store(self, value: Array) -> None:
        self.base[self.index] = value

    def update(self, index: object, value: ArrayLike, combine: str) -> None:
        if library.parts.is_whole(index):
            return self.base.update(self.index, value, combine)
        super().update(index, value, combine)

    def __repr__(self) -> str:
        return f"{self.base!r}.at[{self.index!r}]"


@dataclass(frozen=True)
class _Viewer:
    base: Indexed

    def __getitem__(self, index: object) -> Indexed:
        return self.base if library.parts.is_whole(index) else View(self.base, index)


class _InPlace(Trace):
    """Lets a scatter into `target` write to its buffer, which is copied first if it is shared."""

    def __init__(self, target: ConcreteArray) -> None:
        super().__init__()
        self.target, self.has_written = target, False

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> object:
        target, known = self.target, [arg for arg in args if type(arg) is ConcreteArray]
        if primitive is not scatter or args[0] is not target or len(known) < len(args):
            return super().process(primitive, args, params)
        scatter.result_types(args, params)
        buffer, self.has_written = writable_buffer(target, target.type), True
        QUIET.copy().run(scatter_into, buffer, *(arg.buffer for arg in known[1:]), **params)
        return with_placement(target.type, buffer, target.placement)


def unreachable(*values: object, ref: Ref) -> NoReturn:
    """Refuse an access that no one could discharge."""
    raise NotImplementedError(
        f"A backward rule inside shard_map, pmap or a solver cannot use a {ref.type} from outside."
    )


class _Access(Primitive):
    """Goes straight to the cell or to the trace that stages, past the transformations between."""

    def apply(self, args: Sequence[Array], params: Params) -> list[Array]:
        ref: Ref = params["ref"]
        if (trace := ref.recorder(*args)) is not None:
            with core.use_trace(trace):
                return self.listed(trace.process(self, args, params))
        ref.check()
        if self is load:
            return [_alias(ref.contents)]
        ref.replace(*args)
        return []

    def result_types(self, args: Sequence[Array | Placeholder], params: Params) -> object:
        return self.infer(**params)  # Remembering the answer would keep the reference alive.


def _access(name: str, count: int) -> Primitive:
    def infer(ref: Ref) -> list[ArrayType]:
        return [ref.type.inner_aval] * count

    return _Access(name, infer, unreachable, effects=lambda ref: [ref], multiple_results=True)


load, store = _access("load", 1), _access("store", 0)
