"""Spares a launched program the two ends at which Python looks for garbage and finds little.

Libraries make some 100,000 objects as they are imported, and those live to the end. The collector
scans each several times while they load, and at exit takes them apart one by one. Together that is
a sixth of a short program's time. The collector's settings are never changed.
"""

import atexit
import contextlib
import gc
import io
import itertools
import os
import sys
from types import GeneratorType

_FROZEN_BY_PYTHON = 2000  # At most. Release 3.12 keeps a few hundred of its own objects there.
_DESCRIPTORS = "/dev/fd"


def _user_has_frozen() -> bool:
    return gc.get_freeze_count() > _FROZEN_BY_PYTHON


class _Ageing:
    """A finder that finds nothing. As each new module loads, it counts all objects as old.

    That takes no time, and garbage among them waits for the next full collection.
    """

    def __init__(self) -> None:
        self.seen: set[str] = set()  # A loop that tries an import again must still be collected.
        self.is_welcome = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.is_welcome and name not in self.seen:
            self.seen.add(name)
            self.is_welcome = not _user_has_frozen()
            if self.is_welcome:
                gc.freeze()
                gc.unfreeze()  # Into the oldest generation.


def _open_for_writing() -> set[int]:
    """This process's descriptors to which a library in any language could still owe data."""
    import fcntl  # Windows has none, and no folder of descriptors either.

    found = set()
    for descriptor in map(int, os.listdir(_DESCRIPTORS)):
        with contextlib.suppress(OSError):  # The listing's own is closed by now.
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                found.add(descriptor)
    return found


def _standard_streams() -> set[int]:
    """The addresses of all layers of the streams that Python flushes by itself."""
    texts = [sys.__stdin__, sys.__stdout__, sys.__stderr__]
    buffers = [getattr(each, "buffer", None) for each in texts]
    return {*map(id, texts + buffers), *(id(getattr(each, "raw", None)) for each in buffers)}


def _ends_unseen(value: object) -> bool:
    """Whether the finaliser of `value` would do nothing that outlasts the process."""
    if isinstance(value, GeneratorType):
        return not value.gi_suspended
    if type(value).__module__ == "_io" and isinstance(value, io.IOBase):
        return isinstance(value, io.BytesIO | io.StringIO) or value.closed
    return type(value).__module__.startswith("sunsu.")


def _has_finalisers() -> bool:
    """Whether any object has something left to do when it is freed."""
    objects, streams = gc.get_objects(), _standard_streams()
    kinds = list(map(type, objects))
    mortal = {kind for kind in set(kinds) if any("__del__" in vars(base) for base in kind.__mro__)}
    found = itertools.compress(objects, map(mortal.__contains__, kinds))
    return not all(id(each) in streams or _ends_unseen(each) for each in found)


def _leave_memory_to_the_system(inherited: set[int]) -> None:
    """Let the interpreter end without freeing the modules, if nothing could tell the difference."""
    try:
        if _user_has_frozen() or _open_for_writing() - inherited or _has_finalisers():
            return
    except Exception:  # Classes and streams can refuse any question.
        return
    # Python takes apart the modules in the table that it started with. Imports use the copy.
    table, sys.modules = sys.modules, dict(sys.modules)
    cycle: list[object] = [sys.modules]
    cycle.append(cycle)
    table.clear()
    gc.freeze()


def economise() -> None:
    """Arrange both savings for a process that is about to run its one program."""
    sys.meta_path.insert(0, _Ageing())
    # Exit handlers run in reverse order, and ours must be the last.
    if os.path.isdir(_DESCRIPTORS) and not atexit._ncallbacks():
        atexit.register(_leave_memory_to_the_system, _open_for_writing())
