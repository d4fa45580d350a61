"""Strict dtype promotion and forbidden rank promotion judge the caller's operands only.

What a library function does with its own counts, indices and weights is no concern of theirs.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import ParamSpec, TypeVar

import numpy as np

from sunsu.engine.base.settings import active, override
from sunsu.engine.core import Array, as_array
from sunsu.numpy.operands import check_ranks, common_type

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def standard_modes(
    *broadcast: str, promoted: Iterable[str] = (), callbacks: Iterable[str] = ()
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Check a function's operands under the caller's modes, then run it under the standard ones.

    Args:
        broadcast: the parameters that are promoted to one dtype and broadcast together.
        promoted: more parameters that share that dtype, but whose ranks are free.
        callbacks: parameters that may hold the caller's functions, which keep the caller's modes.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def checked(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            settings = active.settings
            modes = settings.jax_numpy_dtype_promotion, settings.jax_numpy_rank_promotion
            if modes == ("standard", "allow"):
                return function(*args, **keywords)
            call = inspect.signature(function).bind(*args, **keywords)
            given = call.arguments
            if operands := _arrays(given, (*broadcast, *promoted)):
                common_type(function.__name__, operands)
            check_ranks(function.__name__, _arrays(given, broadcast))
            for name in callbacks:
                if callable(given.get(name)):
                    given[name] = _under(*modes, given[name])
            return _under("standard", "allow", function)(*call.args, **call.kwargs)

        return checked

    return decorate


def _under(dtypes: str, ranks: str, function: Callable[..., Result]) -> Callable[..., Result]:
    @functools.wraps(function)
    def run(*args: object, **keywords: object) -> Result:
        with (
            override("jax_numpy_dtype_promotion", dtypes),
            override("jax_numpy_rank_promotion", ranks),
        ):
            return function(*args, **keywords)

    return run


def _arrays(given: Mapping[str, object], names: Iterable[str]) -> list[Array]:
    """The arrays and scalars among these arguments, or in sequences of them."""
    values = [given.get(name) for name in names]
    flat = [x for each in values for x in (each if isinstance(each, list | tuple) else [each])]
    kinds = Array | np.ndarray | np.generic | int | float | complex
    return [as_array(each) for each in flat if isinstance(each, kinds)]
