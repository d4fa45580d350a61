"""Spares a launched program the two ends at which Python looks for garbage and finds little.

Libraries make some 100,000 objects as they are imported, and those live to the end. The collector
scans each several times while they load, and at exit takes them apart one by one. Together that is
a sixth of a short program's time. The collector's settings are never changed.
"""

import atexit
import contextlib
import gc
import io
import os
import sys
from itertools import compress, count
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


def _is_spent(value: object) -> bool:
    """Whether the finaliser of `value` would do nothing that outlasts the process."""
    if isinstance(value, GeneratorType):
        return not value.gi_suspended
    if type(value).__module__ == "_io" and isinstance(value, io.IOBase):
        return isinstance(value, io.BytesIO | io.StringIO) or value.closed
    return type(value).__module__.startswith("sunsu.")


def _notices_its_end(kind: type) -> bool:
    # Extensions that are built with nanobind print a list of whatever was not freed.
    return kind.__module__ == "nanobind" or any("__del__" in vars(base) for base in kind.__mro__)


def _with_finalisers(objects: list[object]) -> list[object]:
    """Those that have something left to do when they are freed."""
    kinds, streams = list(map(type, objects)), _standard_streams()
    mortal = set(filter(_notices_its_end, set(kinds)))
    found = [objects[at] for at in compress(count(), map(mortal.__contains__, kinds))]
    return [each for each in found if id(each) not in streams and not _is_spent(each)]


def _may_end_in_any_order(value: object) -> bool:
    """A library's finaliser must allow that, as the collector promises none. Streams do not."""
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
    is_installed = file.startswith(os.path.dirname(contextlib.__file__)) or "-packages" in file
    return is_installed and hasattr(type(value), "__del__") and not isinstance(value, io.IOBase)


def _finalise_libraries(objects: list[object]) -> bool:
    """Run the finalisers as the collector would, unless any needs Python's whole procedure."""
    if pending := _with_finalisers(objects):
        import ctypes  # Like `threading`, the launcher itself has no use for it.
        import threading

        if threading.active_count() > 1 or not all(map(_may_end_in_any_order, pending)):
            return False
        finalise = ctypes.PYFUNCTYPE(None, ctypes.py_object)
        for each in pending:  # This marks the object, so its finaliser never runs twice.
            finalise(("PyObject_CallFinalizer", ctypes.pythonapi))(each)
    return True


def _leave_memory_to_the_system(inherited: set[int]) -> None:
    """Let the interpreter end without freeing the modules, if nothing could tell the difference."""
    try:
        if _user_has_frozen() or _open_for_writing() - inherited:
            return
        objects = gc.get_objects()
        if not _finalise_libraries(objects) or _open_for_writing() - inherited:
            return
    except Exception:  # Classes and streams can refuse any question.
        return
    # Python takes apart the modules in the table that it started with. Imports use the copy.
    table, sys.modules = sys.modules, dict(sys.modules)
    objects += [sys.modules, objects]  # A cycle, which keeps everything.
    table.clear()
    gc.freeze()


def economise() -> None:
    """Arrange both savings for a process that is about to run its one program."""
    sys.meta_path.insert(0, _Ageing())
    # Exit handlers run in reverse order, and ours must be the last.
    if os.path.isdir(_DESCRIPTORS) and not atexit._ncallbacks():
        atexit.register(_leave_memory_to_the_system, _open_for_writing())
