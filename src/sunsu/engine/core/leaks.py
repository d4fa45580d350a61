"""`checking_leaks`: finding the tracers that a function left where the user can still reach them.

The search goes backwards from the tracers, along the references that the garbage collector knows.
It stops at Sunsu's own objects, as rules and caches rightly keep tracers for later.
"""

import gc
import sys
import types
from collections.abc import Iterator

from sunsu.engine.base.errors import UnexpectedTracerError
from sunsu.engine.base.settings import config
from sunsu.engine.core.source import author_of, user_source
from sunsu.engine.core.trace import Trace, Tracer

_DEPTH = 12  # Each step scans the heap once.


def _is_ours(holder: object) -> bool:
    if isinstance(holder, types.FrameType):
        return True  # The user's frames that still run are searched by name.
    if type(holder) is types.FunctionType:
        return author_of(holder.__code__.co_filename) == "sunsu"
    name = holder.__name__ if type(holder) is types.ModuleType else type(holder).__module__
    return str(name).partition(".")[0] == "sunsu"


def _variables() -> Iterator[tuple[int, str]]:
    """The identity and a description of each local and global of the callers' code."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        if author_of(frame.f_code.co_filename) != "sunsu":
            for name, value in (*frame.f_globals.items(), *frame.f_locals.items()):
                yield id(value), f"the variable `{name}`"
        frame = frame.f_back


def check_leaks(trace: Trace, function: object) -> None:
    """Under `checking_leaks`, raise if the user can reach a tracer after `function` returned."""
    if not config.read("jax_check_tracer_leaks"):
        return
    roots = {id(function): "what the function closes over"} | dict(_variables())
    found = [x for x in gc.get_referrers(trace) if issubclass(type(x), Tracer) and x.owner is trace]
    # Only identities are kept from here on, or the search would find its own tables.
    tracers = {id(x): f"a traced {x.type}. {x.provenance()}" for x in found}
    level: tuple[object, ...] = tuple(found)
    del found
    origins = {identity: identity for identity in tracers}
    for _ in range(_DEPTH):
        for holder in level:
            place = roots.get(id(holder))
            if place or type(holder) is types.ModuleType:
                raise UnexpectedTracerError(
                    f"{user_source()}: Leaked trace of {trace.name}: "
                    f"{place or 'the module ' + vars(holder)['__name__']} holds "
                    f"{tracers[origins[id(holder)]]}\nReturn the value from the function, rather "
                    "than storing it in a global or an object."
                )
        if not (level := _holders(level, origins)):
            return


def _holders(level: tuple[object, ...], origins: dict[int, int]) -> tuple[object, ...]:
    """The new objects that refer to any in `level`. Each inherits the tracer that it leads to."""
    found = []
    # A list would be copied into a tuple of arguments, and every step would find that as a holder.
    for holder in gc.get_referrers(*level):
        if holder is not level and id(holder) not in origins and not _is_ours(holder):
            held = [origins[id(x)] for x in gc.get_referents(holder) if id(x) in origins]
            origins[id(holder)] = held[0]
            found.append(holder)
    return tuple(found)
