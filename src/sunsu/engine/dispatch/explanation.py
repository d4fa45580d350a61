"""`explain`: what a function compiles to, and where its time goes."""

import importlib
from collections.abc import Callable
from typing import Any

from sunsu.engine.core import EAGER, current
from sunsu.engine.dispatch.jitted import PjitFunction, jit
from sunsu.engine.transforms.functions import flatten_arguments


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Run a function compiled, and print its kernels with their source lines and measured times.

    A jitted function keeps its static arguments, and donates nothing. One that prints or has other
    side effects runs once; any other runs for about 0.2 s, and the fastest run is shown.
    """
    if current.trace is not EAGER:
        raise TypeError("explain runs the function, so call it outside jit, grad and vmap.")
    jitted = function if isinstance(function, PjitFunction) else jit(function)
    traced = jitted.trace(*args, **kwargs).entry.traced
    dispatcher = jitted._dispatcher
    args, kwargs, _ = dispatcher.split(args, kwargs)
    leaves, _ = flatten_arguments(function, args, kwargs, "explain")
    profile = importlib.import_module("sunsu.engine.debugging.profile").profile
    print(profile(dispatcher.name, traced.program, [*traced.captured, *leaves]))
