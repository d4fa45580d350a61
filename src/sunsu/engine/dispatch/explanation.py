"""`explain`: what a function compiles to, and where its time goes."""

from typing import TYPE_CHECKING

from sunsu.engine.core import EAGER, PyTree, current
from sunsu.engine.core.array import library
from sunsu.engine.dispatch.jitted import PjitFunction, jit
from sunsu.engine.dispatch.plan import concrete
from sunsu.engine.transforms.functions import Function, flatten_arguments

if TYPE_CHECKING:
    from sunsu.engine.debugging.profile import Profile


def explain(function: Function, /, *args: PyTree, **kwargs: PyTree) -> "Profile":
    """Run a function compiled, and print its kernels with their source lines and measured times.

    A jitted function keeps its static arguments, and donates nothing, so references stay as they
    are, and the times include copying those that it writes. One that prints or has other
    side effects runs once; any other runs for about 0.2 s, and the fastest run is shown.
    The result has the figures as numbers: `seconds`, `serial_share` and `modelled_speedup(cores)`.

    Example:
        >>> figures = sunsu.explain(jnp.sort, jnp.ones((100, 1000)))  # doctest: +ELLIPSIS
        sort: ...
        >>> figures.seconds > 0
        True
    """
    from sunsu.engine.debugging.profile import profile  # It loads LLVM and the code generator.

    if current.trace is not EAGER:
        raise TypeError("explain runs the function, so call it outside jit, grad and vmap.")
    jitted = function if isinstance(function, PjitFunction) else jit(function)
    entry, dispatcher = jitted.trace(*args, **kwargs).entry, jitted._dispatcher
    given = dispatcher.split(args, kwargs)[:2]
    if entry.has_references:
        traced, leaves = library.references.on_arrays(entry, function, *given)
    else:
        traced, leaves = entry.traced, flatten_arguments(function, *given, "explain")[0]
    arrays = list(map(concrete, [*traced.captured, *leaves]))
    measured = profile(dispatcher.name, traced.program, arrays)
    print(measured.text)
    return measured
