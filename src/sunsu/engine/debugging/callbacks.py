"""Calls to ordinary Python from traced code: the proper home of side effects.

Compiled code makes these calls in program order and waits for each. A pure callback may be
dropped or repeated. The other two kinds carry an effect, "io" or "debug", which every pass keeps.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.base.trees import tree_flatten, tree_leaves
from sunsu.engine.control.bodies import flatten_operand
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, MultiPrimitive, PyTree
from sunsu.engine.core.rules import BatchAxis, Batched, Flags
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.varying import device_axes
from sunsu.engine.transforms.batch import stack_all
from sunsu.engine.transforms.flags import merge, partition
from sunsu.engine.transforms.functions import Function, check_callable, function_name

VMAP_METHODS = (
    "sequential", "sequential_unrolled", "expand_dims", "broadcast_all", "legacy_vectorized"
)  # fmt: skip
_NUMERIC = (Array, np.ndarray, np.number, np.bool_, complex, float, int)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Callback:
    """A Python function on flat lists of arrays, and the types that it has promised to return."""

    name: str
    function: Callable[[list[Array]], Sequence[ArrayLike]]
    input_dtypes: tuple[dtypes.DType, ...]
    result_types: tuple[ArrayType, ...]

    def __call__(self, *buffers: np.ndarray) -> list[np.ndarray]:
        # The buffers may be scratch memory, and the function may keep what it is given.
        pairs = zip(buffers, self.input_dtypes)
        return self.on_arrays([core.from_buffer(ArrayType(x.shape, d), x.copy()) for x, d in pairs])

    def on_arrays(self, args: list[Array]) -> list[np.ndarray]:
        results = list(map(_result_array, self.function(args)))
        if len(results) != len(self.result_types):
            raise ValueError(f"expected {len(self.result_types)} results, got {len(results)}.")
        for position, (result, promised) in enumerate(zip(results, self.result_types)):
            if not result.type.matches(promised):
                problem = "dtype" if result.shape == promised.shape else "shape"
                raise ValueError(
                    f"Incorrect output {problem} for return value #{position} of {self.name}: "
                    f"expected {promised}, got {result.type}."
                )
        return [result.buffer for result in results]

    def stacked(self, size: int, function: Function | None = None) -> "Callback":
        """A callback whose results have a further leading axis."""
        types = tuple(each.with_shape((size, *each.shape)) for each in self.result_types)
        return dataclasses.replace(self, function=function or self.function, result_types=types)

    def for_each(self, size: int, batched: Flags) -> "Callback":
        """A callback that runs this one on each example in turn."""

        def loop(args: list[ConcreteArray]) -> list[Array]:
            pairs = list(zip(args, batched))
            rows = [
                self(*(x.buffer[index, ...] if flag else x.buffer for x, flag in pairs))
                for index in range(size)
            ]
            return [
                core.from_buffer(type, np.reshape([row[position] for row in rows], type.shape))
                for position, type in enumerate(mapped.result_types)
            ]

        mapped = self.stacked(size, loop)
        return mapped

    def __repr__(self) -> str:
        return self.name


def _result_array(value: ArrayLike) -> ConcreteArray:
    array = core.as_array(value if isinstance(value, Array) else np.asarray(value))
    if isinstance(array, ConcreteArray):
        return array
    raise TypeError(f"a callback cannot return the traced {array.type}.")


def _promised_type(description: object) -> ArrayType:
    if not hasattr(description, "shape") or not hasattr(description, "dtype"):
        raise TypeError(
            f"result_shape_dtypes must hold arrays or ShapeDtypeStructs, not {description!r:.80}."
        )
    dtype = dtypes.canonicalize_dtype(description.dtype)
    if dtype != description.dtype:
        raise ValueError(
            f"result_shape_dtypes cannot specify 64-bit types such as {description.dtype} "
            "unless jax_enable_x64 is set."
        )
    return ArrayType(tuple(description.shape), dtype)


def _call_for_results(
    primitive: MultiPrimitive,
    function: Function,
    descriptions: PyTree,
    arguments: PyTree,
    **params: object,
) -> PyTree:
    """Apply a callback primitive to `arguments`, a pair of positional and keyword ones."""
    check_callable(function, primitive.name)
    arrays, tree = flatten_operand(arguments, f"{primitive.name}'s arguments")
    leaves, out_tree = tree_flatten(descriptions)

    def flat(values: list[Array]) -> list[ArrayLike]:
        args, keywords = tree.unflatten(values)
        return tree_leaves(function(*args, **keywords))

    types = tuple(map(_promised_type, leaves))
    callback = Callback(function_name(function), flat, tuple(x.dtype for x in arrays), types)
    return out_tree.unflatten(primitive(*arrays, callback=callback, **params))


def pure_callback(
    callback: Function,
    result_shape_dtypes: PyTree,
    *args: PyTree,
    sharding: object = None,
    vmap_method: str | None = None,
    **kwargs: PyTree,
) -> PyTree:
    """Call a Python function that has no side effects, on concrete arrays.

    It may be skipped if its results are unused, or be called twice. It has no derivative unless
    you give it one with `custom_jvp` or `custom_vjp`.

    Args:
        result_shape_dtypes: a pytree that gives the shape and dtype of each result.
        sharding: accepted. Every device shares the host's memory.
        vmap_method: what `vmap` does. "sequential" calls the function once for each example.
            "expand_dims" and "broadcast_all" call it once with a leading axis on every argument,
            which for an unmapped one has size one or the full size.
    """
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        raise ValueError(f"vmap_method must be one of {VMAP_METHODS}, not {vmap_method!r}.")
    arguments = args, kwargs
    return _call_for_results(pure, callback, result_shape_dtypes, arguments, method=vmap_method)


def io_callback(
    callback: Function,
    result_shape_dtypes: PyTree,
    *args: PyTree,
    sharding: object = None,
    ordered: bool = False,
    **kwargs: PyTree,
) -> PyTree:
    """Call a Python function that has side effects, exactly once each time the code runs.

    Calls happen in program order whatever `ordered` says. As in JAX, `vmap` refuses an ordered one.
    """
    arguments = args, kwargs
    return _call_for_results(io, callback, result_shape_dtypes, arguments, ordered=bool(ordered))


def call_for_debugging(function: Function, args: PyTree, kwargs: PyTree) -> None:
    """Apply the debug primitive. Leaves that are not arrays, such as strings, pass as they are."""
    leaves, tree = tree_flatten((args, kwargs))
    numeric = [isinstance(leaf, _NUMERIC) for leaf in leaves]
    static, arrays = partition(numeric, leaves)
    arrays = list(map(core.as_array, arrays))

    def flat(values: list[Array]) -> list[ArrayLike]:
        args, keywords = tree.unflatten(merge(numeric, static, values))
        function(*args, **keywords)
        return []

    callback = Callback(function_name(function), flat, tuple(x.dtype for x in arrays), ())
    debug(*arrays, callback=callback)


def effects_barrier() -> None:
    """Wait for pending side effects. There are none: a call returns after all of its callbacks."""


def _execute(*args: ConcreteArray, callback: Callback, **params: object) -> list[Array]:
    try:
        results = callback(*(arg.buffer for arg in args))
    except Exception as error:  # Reported as compiled code would.
        message = f"The callback {callback.name} failed with {type(error).__name__}: {error}"
        raise JaxRuntimeError(message) from error
    return list(map(core.from_buffer, callback.result_types, results))


def _result_types(*types: ArrayType, callback: Callback, **params: object) -> list[ArrayType]:
    varying = frozenset().union(*(each.varying for each in types))
    return [each.with_varying(each.varying | varying) for each in callback.result_types]


def _declare(name: str, effect: str | None, **rules: Any) -> MultiPrimitive:
    return MultiPrimitive(
        name,
        infer=_result_types,
        evaluate=lambda *buffers, callback, **params: callback(*buffers),
        effects=(lambda **params: {effect}) if effect else None,
        holds_programs=True,
        **rules,
    )


def _no_derivative(*args: object, callback: Callback, **params: object) -> NoReturn:
    raise ValueError(
        f"Callbacks do not support JVP, so {callback.name} cannot be differentiated. Wrap the "
        "call in custom_jvp or custom_vjp, or pass its arguments through lax.stop_gradient."
    )


def _pure_batch(
    axis: BatchAxis, batched: Flags, *args: Array, callback: Callback, method: str | None
) -> Batched:
    if axis.name in device_axes():  # A map inside another runs as a vmap, which must not show.
        results = pure(*args, callback=callback.for_each(axis.size, batched), method=method)
        return results, (True,) * len(results)
    if method is None:
        raise NotImplementedError(
            f"vmap is only supported for pure_callback when vmap_method is one of {VMAP_METHODS}."
        )
    if method.startswith("sequential"):
        callback = callback.for_each(axis.size, batched)
    else:
        callback = callback.stacked(axis.size)
    if method == "expand_dims":
        args = tuple(x if flag else shape.expand_dims(x, [0]) for x, flag in zip(args, batched))
    elif method == "broadcast_all":
        args = tuple(stack_all(axis.size, batched, args))
    results = pure(*args, callback=callback, method=method)
    return results, (True,) * len(results)


def _io_batch(
    axis: BatchAxis, batched: Flags, *args: Array, callback: Callback, ordered: bool
) -> Batched:
    if ordered and axis.name not in device_axes():
        raise ValueError("Cannot `vmap` ordered IO callback. Use lax.map, or pass ordered=False.")
    results = io(*args, callback=callback.for_each(axis.size, batched), ordered=ordered)
    return results, (True,) * len(results)


def _debug_batch(axis: BatchAxis, batched: Flags, *args: Array, callback: Callback) -> Batched:
    return debug(*args, callback=callback.for_each(axis.size, batched)), ()


pure: MultiPrimitive = _declare(
    "pure_callback", None, execute=_execute, jvp=_no_derivative, batch=_pure_batch
)
io: MultiPrimitive = _declare(
    "io_callback", "io", execute=_execute, jvp=_no_derivative, batch=_io_batch
)
debug: MultiPrimitive = _declare(
    "debug_callback",
    "debug",
    execute=lambda *args, callback: callback.on_arrays(list(args)),
    batch=_debug_batch,
)
