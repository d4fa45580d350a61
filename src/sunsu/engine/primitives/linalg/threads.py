"""Keeps BLAS on one thread, for eager and compiled calls alike, since more give other bits.

MKL, and OpenBLAS built on OpenMP, have a limit for each calling thread. The others have one for the
whole process, which stays at 1 for as long as any thread needs that.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from sunsu.engine.base.forks import in_child
from sunsu.engine.primitives.linalg import fortran

if TYPE_CHECKING:
    from threadpoolctl import LibController

# The C functions `void (int)` that set the limit of the thread that calls them.
_MKL_SETTER, _OPENMP_SETTER = "MKL_Set_Num_Threads_Local", "omp_set_num_threads"
PER_THREAD_SETTERS = _MKL_SETTER, _OPENMP_SETTER


@functools.cache
def _libraries(with_scipy: bool) -> list[tuple["LibController", str | None]]:
    """Each loaded BLAS, and its per-thread setter if it has one. NumPy and SciPy each bring one."""
    import threadpoolctl  # Like SciPy, it would slow the start of programs that never call BLAS.

    if with_scipy:
        fortran.exports("lapack")

    found = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [(each, _per_thread_setter(each)) for each in found]


def _per_thread_setter(library: "LibController") -> str | None:
    on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    name = _OPENMP_SETTER if on_openmp else _MKL_SETTER
    return name if hasattr(library.dynlib, name) else None


def setter_address(name: str) -> int:
    """The address of one of `PER_THREAD_SETTERS`, or zero if no library needs it."""
    found = [getattr(each.dynlib, name) for each, setter in _libraries(True) if setter == name]
    return int.from_bytes(bytes(found[-1]), sys.byteorder) if found else 0


def _limit_this_thread(library: "LibController", setter: str) -> Callable[[], object]:
    """Set the calling thread's limit to 1, and give a function that undoes it."""
    change = getattr(library.dynlib, setter)
    if setter == _MKL_SETTER:
        return functools.partial(change, change(1))
    before = library.dynlib.omp_get_max_threads()
    change(1)
    return functools.partial(change, before)


def _limit_process(library: "LibController", count: int) -> None:
    # From version 3.8, threadpoolctl ignores all threads but one until it is told to forget it.
    forget = getattr(library, "clear_controlling_thread", lambda force: None)
    forget(force=True)
    library.set_num_threads(count)
    forget(force=True)


class _Undoing(threading.local):
    """For each `with` that this thread is inside, what restores its own limits."""

    def __init__(self) -> None:
        self.stack: list[list[Callable[[], object]]] = []


class _OneBlasThread:
    """Holds BLAS to one thread in a block. Every thread that calls BLAS must enter for itself."""

    # Shared by all instances, as the libraries' thread counts are.
    lock = threading.RLock()
    users = 0
    before: ClassVar[dict[str, tuple["LibController", int]]] = {}
    undoing = _Undoing()

    def __init__(self, with_scipy: bool) -> None:
        self.with_scipy = with_scipy

    @classmethod
    def forget_other_threads(cls) -> None:
        cls.lock, cls.users = threading.RLock(), len(cls.undoing.stack)

    def __enter__(self) -> None:
        libraries, undo = _libraries(self.with_scipy), []
        with self.lock:
            for library, setter in libraries:
                if setter:
                    undo.append(_limit_this_thread(library, setter))
                elif library.filepath not in self.before and (count := library.num_threads) != 1:
                    self.before[library.filepath] = library, count
                    _limit_process(library, 1)
            _OneBlasThread.users += 1
        self.undoing.stack.append(undo)

    def __exit__(self, *exception: object) -> None:
        for undo in reversed(self.undoing.stack.pop()):
            undo()
        with self.lock:
            _OneBlasThread.users -= 1
            while self.before and not self.users:
                _limit_process(*self.before.popitem()[1])


one_blas_thread = _OneBlasThread(with_scipy=True)
one_numpy_blas_thread = _OneBlasThread(with_scipy=False)
in_child(_OneBlasThread.forget_other_threads)
