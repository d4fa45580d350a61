"""`jit`, and the general path of a call: flatten, find the trace, then run it or pass it on."""

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from sunsu.engine.base.settings import active, check_platform, check_xla_option
from sunsu.engine.base.trees import PyTreeDef
from sunsu.engine.control.call import call
from sunsu.engine.core import EAGER, Array, ArrayType, PyTree, current
from sunsu.engine.core.array import library
from sunsu.engine.core.references import AbstractRef, holds_references
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.dispatch.cache import Entry, cache_of
from sunsu.engine.dispatch.fast_path import write_fast_path
from sunsu.engine.dispatch.options import (
    NOTHING,
    Keywords,
    Numbers,
    Options,
    Place,
    argument_trees,
    select,
    static_keys,
)
from sunsu.engine.dispatch.placed import constrained
from sunsu.engine.dispatch.plan import Plan, inputs_read
from sunsu.engine.dispatch.retracing import Signature
from sunsu.engine.primitives.varying import named_axes
from sunsu.engine.transforms.functions import (
    Function,
    check_callable,
    flatten_arguments,
    function_name,
)

if TYPE_CHECKING:
    from sunsu.engine.dispatch import stages

_FAST_PATHS = 4  # They are tried in turn, so more would slow down the calls that match none.
_CALLS_BEFORE_FAST_PATH = 2  # Writing one costs as much as a hundred calls save.
_CALLS_BEFORE_REPLACING = 256


class Dispatcher:
    """Serves the calls that no fast path takes, and writes fast paths for those that recur."""

    def __init__(self, function: Function, options: Options, owner: "PjitFunction") -> None:
        self.given, self.options, self.name = function, options, function_name(function)
        if options.in_shardings is not None or options.out_shardings is not None:
            function = constrained(function, options)
        self.function = function
        self.owner = weakref.ref(owner)
        self.cache = cache_of(function)
        self.calls: weakref.WeakKeyDictionary[Plan, int] = weakref.WeakKeyDictionary()
        self.links: list[Callable[[Function], Function]] = []

    def split(
        self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]
    ) -> tuple[Sequence[PyTree], Mapping[str, PyTree], dict[Place, object]]:
        """The arguments with None for each static one, and those by position or keyword."""
        if self.options.static is NOTHING:
            return args, kwargs, {}
        places = self.options.static.among(args, kwargs)
        static = {
            place: args[place] if isinstance(place, int) else kwargs[place] for place in places
        }
        args = [None if position in static else arg for position, arg in enumerate(args)]
        return args, {name: None if name in static else arg for name, arg in kwargs.items()}, static

    def find(
        self,
        tree: PyTreeDef,
        types: Iterable[ArrayType | AbstractRef],
        static: Mapping[Place, object],
    ) -> tuple[Signature, Entry]:
        keys = static_keys(self.function, static) if static else ()
        signature = Signature(tree, tuple(types), keys, active.settings, named_axes())
        return signature, self.cache.entry(self.function, signature, static)

    def donated_leaves(self, tree: PyTreeDef) -> tuple[int, ...]:
        if self.options.donated is NOTHING:
            return ()
        subtrees = dict(argument_trees(tree))
        places = set(self.options.donated.among(tree.children()[0].children(), subtrees))
        owners = [place for place, subtree in subtrees.items() for _ in range(subtree.num_leaves)]
        return tuple(position for position, place in enumerate(owners) if place in places)

    def used_up(self, entry: Entry, tree: PyTreeDef) -> tuple[int, ...]:
        """The donated leaves, less those that the function ignores. JAX leaves them alive."""
        donated = self.donated_leaves(tree)
        if not donated or self.options.keep_unused:
            return donated
        read = inputs_read(entry.traced.program)[len(entry.traced.captured) :]
        return tuple(position for position in donated if read[position])

    @short_tracebacks
    def __call__(self, /, *args: PyTree, **kwargs: PyTree) -> PyTree:
        if active.settings.jax_disable_jit:
            return self.function(*args, **kwargs)
        traced_args, traced_kwargs, static = self.split(args, kwargs)
        if holds_references((traced_args, traced_kwargs)):
            return library.references.call_jitted(self, args, kwargs)
        leaves, tree = flatten_arguments(self.function, traced_args, traced_kwargs, "jit")
        signature, entry = self.find(tree, [leaf.type for leaf in leaves], static)
        if entry.has_references:
            return library.references.run(entry, self, signature, leaves, args, kwargs)
        if current.trace is not EAGER:
            params = {"program": entry.traced.program, "name": self.name}
            return entry.call(lambda xs: call.apply([*entry.traced.captured, *xs], params), leaves)
        return entry.call(lambda xs: self.plan(entry, signature, xs, args, kwargs)(xs), leaves)

    def plan(
        self, entry: Entry, signature: Signature, leaves: list[Array], args: PyTree, kwargs: PyTree
    ) -> Plan:
        """How to run an eager call. One that recurs gets a fast path."""
        plan = entry.plan(self.used_up(entry, signature.tree), leaves)
        calls = self.calls[plan] = self.calls.get(plan, 0) + 1
        has_room = len(self.links) < _FAST_PATHS
        due = (calls == _CALLS_BEFORE_FAST_PATH and has_room) or not calls % _CALLS_BEFORE_REPLACING
        if due and (link := write_fast_path(entry, plan, signature, args, kwargs)):
            self.cache.dependants.add(self)
            self.set_fast_paths([*self.links, link][-_FAST_PATHS:])
        return plan

    def forget_fast_paths(self) -> None:
        self.calls.clear()  # So that new ones are written as soon as the first were.
        self.set_fast_paths([])

    def set_fast_paths(self, links: list[Callable[[Function], Function]]) -> None:
        self.links = links
        first: Function = self
        for link in links:
            first = link(first)
        if (owner := self.owner()) is not None:
            owner.__call__ = first


class PjitFunction:
    """What `jit` returns. Libraries recognise a jitted function by this name."""

    # As a slot, `__call__` differs from one instance to the next. A call then reaches the newest
    # fast path with no Python frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_dispatcher")
    __call__: Function

    def __init__(self, function: Function, options: Options) -> None:
        functools.update_wrapper(self, function)
        vars(self).setdefault("__name__", function_name(function))
        self.__call__ = self._dispatcher = Dispatcher(function, options, self)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<PjitFunction of {self._fun!r}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        # Where `jit` was a decorator, the function's name leads here and not to the function.
        name, found = vars(self).get("__qualname__", ""), sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self and self.__module__ != "__main__":
            return name
        return PjitFunction, (self._fun, self._dispatcher.options)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._fun)

    @property
    def _fun(self) -> Function:
        return self._dispatcher.given

    def _cache_size(self) -> int:
        return len(self._dispatcher.cache.entries)

    def clear_cache(self) -> None:
        """Forget this function's traces."""
        self._dispatcher.cache.clear()

    @short_tracebacks
    def trace(self, /, *args: PyTree, **kwargs: PyTree) -> "stages.Traced":
        """Trace for these arguments, or for their shapes and dtypes, and run nothing."""
        from sunsu.engine.dispatch import stages  # Every start would wait for it.

        return stages.Traced(self._dispatcher, args, kwargs)

    @short_tracebacks
    def lower(self, /, *args: PyTree, **kwargs: PyTree) -> "stages.Lowered":
        """Trace now, so that `compile()` can make the machine code ahead of the first call."""
        return self.trace(*args, **kwargs).lower()

    @short_tracebacks
    def eval_shape(self, /, *args: PyTree, **kwargs: PyTree) -> PyTree:
        """The shapes and dtypes of the result."""
        return self.trace(*args, **kwargs).out_info


_NO_FUNCTION: Any = object()


class JitOptions(TypedDict, total=False):
    """The keywords of `jit`, for its two signatures."""

    in_shardings: PyTree
    out_shardings: PyTree
    static_argnums: Numbers | None
    static_argnames: Keywords | None
    donate_argnums: Numbers | None
    donate_argnames: Keywords | None
    keep_unused: bool
    device: object
    backend: str | None
    inline: bool
    compiler_options: Mapping[str, object] | None


@overload
def jit(fun: Function, /, **options: Unpack[JitOptions]) -> PjitFunction: ...
@overload
def jit(**options: Unpack[JitOptions]) -> Callable[[Function], PjitFunction]: ...
def jit(
    fun: Function = _NO_FUNCTION,
    /,
    *,
    in_shardings: PyTree = None,
    out_shardings: PyTree = None,
    static_argnums: Numbers | None = None,
    static_argnames: Keywords | None = None,
    donate_argnums: Numbers | None = None,
    donate_argnames: Keywords | None = None,
    keep_unused: bool = False,
    device: object = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: Mapping[str, object] | None = None,
) -> PjitFunction | Callable[[Function], PjitFunction]:
    """Compile a function of arrays to machine code. Without `fun`, return a decorator.

    The Python body runs once for each combination of pytree structures, shapes, dtypes and static
    values. Later calls run only the machine code.

    While the body runs, the arguments have types but no values, so `if x > 0` is an error: use
    `jnp.where` or `lax.cond`. Globals are frozen at that moment, and a `print` happens only then.
    The guards warn of both. Make the jitted function once, outside loops, or it is traced again.

    Args:
        in_shardings, out_shardings: where arguments and results are put, as prefix trees.
        static_argnums, static_argnames: hashable arguments that stay Python values, so that they
            can decide shapes and branches. Each new value compiles again.
        donate_argnums, donate_argnames: arguments whose memory may hold the results. Using one
            after the call is an error.
        keep_unused: let a donated argument be used up even if the function ignores it.
        device, inline: accepted, as they change nothing on a CPU.
        backend: None or "cpu".
        compiler_options: XLA's. One that would change results is an error.

    Example:
        >>> @sunsu.jit(static_argnames="count")
        ... def largest(x, count):
        ...     return jnp.sort(x)[-count:]
        >>> print(largest(jnp.array([3, 1, 2]), count=2))
        [2 3]
    """
    check_platform("backend", backend)
    for name, value in (compiler_options or {}).items():
        check_xla_option(name, value)

    def decorate(function: Function) -> PjitFunction:
        check_callable(function, "jit")
        if isinstance(function, staticmethod):
            raise TypeError("jit cannot take a staticmethod. Put @staticmethod above @jit.")
        static = select(function, static_argnums, static_argnames, "static")
        donated = select(function, donate_argnums, donate_argnames, "donate")
        both = {*static.names} & {*donated.names} or {*static.numbers} & {*donated.numbers}
        if both:
            raise ValueError(f"The arguments {both} cannot be both static and donated.")
        options = Options(static, donated, in_shardings, out_shardings, keep_unused)
        return PjitFunction(function, options)

    return decorate if fun is _NO_FUNCTION else decorate(fun)
