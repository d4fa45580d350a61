"""`jax.extend.linear_util`: functions that are wrapped in layers, and then called once.

A layer may leave a by-product of the call, such as the tree of the result, in a `Store`.
"""

import functools
import weakref
from collections.abc import Callable, Generator, Hashable, Mapping
from typing import Any, TypeAlias

from sunsu.engine.base.settings import active
from sunsu.lax.primitives.jaxprs import DebugInfo

_Function: TypeAlias = Callable[..., Any]
_Layer: TypeAlias = Callable[..., Generator[Any, Any, None]]


class StoreException(Exception):
    """A by-product was read before the call that leaves it."""


class Store:
    """A place for one value."""

    def __init__(self) -> None:
        self.values: list[object] = []

    def store(self, value: object) -> None:
        self.values[:] = [value]

    def read(self) -> object:
        if not self.values:
            raise StoreException("This value is known only once the function has run.")
        return self.values[0]

    val = property(read)


class WrappedFun:
    """`call_wrapped` is the function `f` inside its layers. `key` tells it from any other."""

    def __init__(
        self,
        f: _Function,
        call_wrapped: _Function,
        debug_info: DebugInfo | None = None,
        key: Hashable = (),
        stores: tuple[Store, ...] = (),
    ) -> None:
        self.f, self.call_wrapped, self.debug_info = f, call_wrapped, debug_info
        self.key, self.stores = key, stores
        self.__name__ = getattr(f, "__name__", "<unnamed wrapped function>")

    def calling(self, function: _Function, key: Hashable = None, *stores: Store) -> "WrappedFun":
        """One more layer: `function`, which calls this one."""
        keys = self.key, function if key is None else key
        return WrappedFun(self.f, function, self.debug_info, keys, (*self.stores, *stores))

    def with_unknown_names(self) -> "WrappedFun":
        return self

    def __repr__(self) -> str:
        return "<function>"


def wrap_init(
    f: _Function, params: Mapping[str, object] | None = None, *, debug_info: DebugInfo | None = None
) -> WrappedFun:
    """Wrap `f`, fixing the keyword arguments in `params`."""
    fixed = dict(params or {})
    return WrappedFun(f, functools.partial(f, **fixed), debug_info, tuple(sorted(fixed.items())))


def transformation2(layer: _Function) -> Callable[..., WrappedFun]:
    """From `layer(inner, *static, *args)`, a function `(fun, *static)` that wraps `fun` in it."""

    @functools.wraps(layer)
    def wrap(fun: WrappedFun, *static: object) -> WrappedFun:
        return fun.calling(functools.partial(layer, fun.call_wrapped, *static), (layer, static))

    return wrap


def transformation_with_aux2(layer: _Function) -> _Function:
    """Like `transformation2`, for `layer(inner, store, *static, *args)`.

    Wrapping also gives a function that reads the store.
    """

    @functools.wraps(layer)
    def wrap(fun: WrappedFun, *static: object, **options: bool) -> tuple[WrappedFun, _Function]:
        store = Store()
        function = functools.partial(layer, fun.call_wrapped, store, *static)
        return fun.calling(function, (layer, static), store), store.read

    return wrap


def _drive(layer: _Layer, inner: _Function, /, *args: object, **kwargs: object) -> Any:
    steps = layer(*args, **kwargs)
    try:
        inner_args, inner_kwargs = next(steps)
        try:
            result = inner(*inner_args, **inner_kwargs)
        except BaseException as error:
            steps.throw(error)  # So that its `with` blocks end now, and in order.
            raise
        return steps.send(result)
    finally:
        steps.close()


def transformation(layer: _Layer) -> Callable[..., WrappedFun]:
    """Like `transformation2`, for a generator: it yields `(args, kwargs)`, and then the result."""
    return transformation2(functools.partial(_drive, layer))


def transformation_with_aux(layer: _Layer) -> _Function:
    """Like `transformation`, for a generator that ends by yielding `(result, by-product)`."""

    def storing(inner: _Function, store: Store, /, *args: object, **kwargs: object) -> object:
        result, aux = _drive(layer, inner, *args, **kwargs)
        store.store(aux)
        return result

    return transformation_with_aux2(storing)


def merge_linear_aux(
    first: Callable[[], object], second: Callable[[], object]
) -> tuple[bool, object]:
    """Of two functions, one has run. Whether it was the first, and its by-product."""
    try:
        return True, first()
    except StoreException:
        return False, second()


def cache(call: _Function) -> _Function:
    """Remember `call(fun, *args)`, and the by-products of `fun`, for as long as `fun.f` lives."""
    results: weakref.WeakKeyDictionary[_Function, dict[Hashable, Any]] = weakref.WeakKeyDictionary()

    @functools.wraps(call)
    def remembered(fun: WrappedFun, *args: Hashable) -> object:
        known, key = results.setdefault(fun.f, {}), (fun.key, args, active.settings)
        if key not in known:
            known[key] = call(fun, *args), fun.stores
        result, stores = known[key]
        for store, filled in zip(fun.stores, stores):
            store.values[:] = filled.values
        return result

    vars(remembered)["cache_clear"] = results.clear
    return remembered
