"""The one way into every function that takes a key.

A sampler always runs as compiled code: NumPy has no fused multiply-add, so it would give other
bits eagerly than under `jit`, and its Threefry is slow. Only new keys are made of integers alone,
so a program's first few come from NumPy.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import as_size, surely_at_least
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Shape, StagingTrace, user_source
from sunsu.engine.core.trace import EAGER, Tracer, current
from sunsu.engine.dispatch import jit
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.guards import keys as key_guard
from sunsu.engine.primitives.random import random_unwrap, random_wrap
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import warn
from sunsu.random.prefixes import Compiled, Draws

Sampler = TypeVar("Sampler", bound=Callable[..., Array])

_SHAPE_NAMES = ("shape", "num")
_REMEMBERED_DRAWS = 512
# How many more calls NumPy serves. Together they take as long as compiling does.
_uncompiled_calls = {"split": 64, "fold_in": 64}
_MOST_UNCOMPILED_KEYS = 4096


def typed_keys(name: str, keys: ArrayLike) -> Array:
    """Typed keys as they are; raw uint32 data wrapped as keys of the default generator."""
    if not (hasattr(keys, "shape") and hasattr(keys, "dtype")):
        raise TypeError(f"{name} takes a key, not {keys!r:.60}. Make one with random.key(seed).")
    keys = core.as_array(keys)
    if keys.type.kind == "k":
        return keys
    dtype = dtypes.key_dtype(active.settings.jax_default_prng_impl)
    if keys.dtype != dtypes.U32 or keys.shape[-1:] != (dtype.words,):
        raise TypeError(
            f"{user_source()}: {name} takes a key, or its data as uint32[{dtype.words}], but was "
            f"given {keys.type}. Make one with random.key(seed)."
        )
    if (policy := active.settings.jax_legacy_prng_key) in ("warn", "error"):
        message = f"{name} was given a legacy uint32 key, and jax_legacy_prng_key is {policy!r}."
        if policy == "error":
            raise ValueError(f"{message} Make keys with random.key(seed).")
        warn(message)
    return random_wrap(keys, dtype=dtype)


def static_shape(name: str, shape: Any) -> Shape:
    """`shape` as a tuple of Python integers."""
    sizes = shape if getattr(shape, "ndim", 1) and hasattr(shape, "__iter__") else (shape,)
    try:
        result = tuple(map(as_size, sizes))
    except TypeError:
        traced = any(isinstance(size, Tracer) for size in sizes)
        fix = " It depends on a traced value: list that argument in static_argnums." * traced
        raise TypeError(
            f"{user_source()}: the shape given to {name} must be a sequence of known integers, "
            f"not {shape!r}.{fix}"
        ) from None
    if any(size < 0 for size in result):
        raise TypeError(f"The shape given to {name} has a negative size: {result}.")
    return result


class _Draw:
    """A sampler with its static arguments fixed: a function of a key and of array operands."""

    def __init__(
        self,
        sampler: Callable[..., Array],
        options: tuple[tuple[str, Any], ...],
        operand_names: tuple[str, ...],
        has_prefixes: bool,
    ) -> None:
        name, static = sampler.__name__, dict(options)

        @standard_modes()
        def draw(key: ArrayLike, *operands: Array) -> Array:
            typed = typed_keys(name, key)
            if typed.ndim:
                raise ValueError(
                    f"{user_source()}: {name} takes a single key, but was given an array of "
                    f"{typed.shape} keys. Pick one, or map over them with vmap."
                )
            result = sampler(typed, **static, **dict(zip(operand_names, operands)))
            is_legacy = typed is not key and not active.settings.jax_enable_custom_prng
            return random_unwrap(result) if is_legacy and name in ("split", "fold_in") else result

        draw.__name__ = draw.__qualname__ = name
        self.name, self.function, self.compiled = name, draw, jit(draw)
        self.from_longer: Callable[..., Array] | None = None
        shape_name = "num" if name == "split" else "shape"
        shape = static.get(shape_name)
        # Other modes and methods take more numbers for each element from beyond the end.
        is_plain = static.get("mode") in (None, "low") and static.get("method") != "approximate"
        if has_prefixes and shape is not None and is_plain and not static.get("num_streams"):
            others = tuple(each for each in options if each[0] != shape_name)
            self.from_longer = _draws(sampler, others, operand_names, shape_name).cut_to(shape)
        self.may_wait = name in _uncompiled_calls and surely_at_least(
            _MOST_UNCOMPILED_KEYS, math.prod(shape or ())
        )

    def run(self, key: ArrayLike, *operands: Array) -> Array:
        trace = current.trace
        if trace is EAGER:
            if self.may_wait and _uncompiled_calls[self.name] > 0:
                _uncompiled_calls[self.name] -= 1
                return self.function(key, *operands)
            is_plain = not (operands and any(x.type.ndim for x in operands))
            # In Threefry's original layout every number depends on the size of the draw, as it
            # may with a generator of the user's.
            if self.from_longer and is_plain and active.settings.jax_threefry_partitionable:
                is_users = getattr(getattr(key, "dtype", None), "generator", None)
                return (self.compiled if is_users else self.from_longer)(key, *operands)
        elif isinstance(trace, StagingTrace):
            # Not through the cache of traces, whose equations carry the first caller's line.
            return self.function(key, *operands)
        result: Array = self.compiled(key, *operands)
        return result


_draw = functools.lru_cache(_REMEMBERED_DRAWS)(_Draw)


@functools.lru_cache(_REMEMBERED_DRAWS)
def _draws(
    sampler: Callable[..., Array],
    options: tuple[tuple[str, object], ...],
    operand_names: tuple[str, ...],
    shape_name: str,
) -> Draws:
    def make(length: int) -> Compiled:
        return _Draw(sampler, (*options, (shape_name, (length,))), operand_names, False).compiled

    return Draws(make)


def _operand(name: str, parameter: str, value: object) -> Array:
    try:
        return core.as_array(value)
    except TypeError:
        raise TypeError(
            f"{name} takes an array or a scalar as `{parameter}`, not {value!r:.60}. "
            "Convert it with jnp.asarray."
        ) from None


def _option(name: str, parameter: str, value: object) -> object:
    """A static argument, which must be hashable and known."""
    if isinstance(value, Array | np.ndarray):
        return core.concrete_value(value, f"The argument `{parameter}` of {name}").item()
    return value


def keyed(
    *arrays: str,
    prefixes: bool = False,
    extreme: Callable[..., np.ndarray] | None = None,
    **converters: Callable[..., Array | int],
) -> Callable[[Sampler], Sampler]:
    """Make a public sampler out of a function of one typed key.

    Args:
        arrays: the parameters that are traced. All others are static.
        prefixes: whether, given scalar operands, a draw is the start of any longer one.
        extreme: where the values of `arrays` may need a costlier method. If they are known and it
            holds nowhere, the sampler gets `_extreme=False`, and that method is never compiled.
        converters: parameters that are first passed through a function, and are traced if it
            gives an array.
    """

    def decorate(sampler: Sampler) -> Sampler:
        name, code = sampler.__name__, sampler.__code__
        parameters = code.co_varnames[1 : code.co_argcount]
        traced = [i for i, each in enumerate(parameters) if each in arrays or each in converters]
        static_count = min(traced, default=len(parameters))
        defaults = dict(zip(parameters[::-1], (sampler.__defaults__ or ())[::-1]))
        default_shape = {each: defaults[each] for each in _SHAPE_NAMES if each in defaults}

        def prepare(
            args: tuple[object, ...], keywords: dict[str, object]
        ) -> tuple[_Draw, list[Array]]:
            given = dict(zip(parameters, args))
            if len(args) > len(parameters) or not given.keys().isdisjoint(keywords):
                raise TypeError(f"{name} takes the arguments key, {', '.join(parameters)}, once.")
            options: dict[str, Any] = {}
            operands: dict[str, Array] = {}
            for parameter, value in (default_shape | given | keywords).items():
                if value is None:
                    options[parameter] = value
                elif parameter in arrays:
                    operands[parameter] = _operand(name, parameter, value)
                elif parameter in converters:
                    if isinstance(value := converters[parameter](value), Array):
                        operands[parameter] = value
                    else:
                        options[parameter] = value
                elif parameter in _SHAPE_NAMES:
                    options[parameter] = static_shape(name, value)
                else:
                    options[parameter] = _option(name, parameter, value)
            if extreme is not None:
                known = {
                    k: x.buffer[()] for k, x in operands.items() if isinstance(x, ConcreteArray)
                }
                if len(known) == len(arrays) and not np.count_nonzero(extreme(**known)):
                    options["_extreme"] = False
            draw = _draw(sampler, tuple(options.items()), tuple(operands), prefixes)
            return draw, list(operands.values())

        @functools.lru_cache(_REMEMBERED_DRAWS)
        def prepare_static(*args: object) -> _Draw:
            return prepare(args, {})[0]

        @functools.wraps(sampler)
        def call(key: ArrayLike, *args: object, **keywords: object) -> Array:
            if not keywords and len(args) <= static_count:
                try:
                    draw = prepare_static(*args)
                except TypeError:  # An unhashable shape, or an error that `prepare` repeats.
                    pass
                else:
                    return key_guard.draw(name, draw.run, key, ())
            out_sharding = keywords.pop("out_sharding", None)
            draw, operands = prepare(args, keywords)
            return sharded_as(key_guard.draw(name, draw.run, key, operands), out_sharding)

        return cast(Sampler, call)

    return decorate
