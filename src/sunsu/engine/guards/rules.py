"""What custom derivative rules read.

A rule may first run long after its function was traced, and what it records is kept with that
trace. So its reads are checked too, but only by calls that are being differentiated.
"""

import sys
from collections.abc import Callable
from typing import TypeVar

from sunsu.engine.guards import stepping
from sunsu.engine.guards.captures import Captures
from sunsu.engine.guards.paths import is_users
from sunsu.engine.guards.reads import reads_of
from sunsu.engine.guards.watch import Watch

T = TypeVar("T")


def watched_rule(rule: Callable[..., T], name: str) -> Callable[..., T]:
    """`rule`, made to tell what it reads to the traces that are open now."""
    watches = stepping.observers()
    if not watches:
        return rule
    found: list[Captures] = []
    for watch in watches if is_users(rule) else ():
        watch.rules[id(found)] = found

    def run(*args: object) -> T:
        stepping.resume()
        if found or not is_users(rule):
            return rule(*args)
        watch = Watch(name, sys._getframe())
        watch.outside.add_root(rule, "rule")
        with stepping.observed_by(watch):
            result = rule(*args)
        with stepping.surviving(watch):
            if reads := reads_of(watch, None):
                found.append(Captures(f"the derivative of {name}", reads))
        return result

    run.__name__ = getattr(rule, "__name__", type(rule).__name__)  # For messages.
    return run
