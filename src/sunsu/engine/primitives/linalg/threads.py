"""Keeps BLAS on one thread, for eager and compiled calls alike."""

import functools
import importlib
import os
import threading
from typing import Any, ClassVar


@functools.cache
def _libraries(with_scipy: bool) -> list[Any]:
    """NumPy and SciPy each bring a BLAS. A product can do without SciPy's slow import."""
    if with_scipy:
        importlib.import_module("scipy.linalg.cython_blas")
    controller = importlib.import_module("threadpoolctl").ThreadpoolController()
    return list(controller.select(user_api="blas").lib_controllers)


def _set_threads(library: Any, count: int) -> None:
    """Since version 3.8, threadpoolctl's own method ignores all but the first thread to use it."""
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


class _OneBlasThread:
    """Holds BLAS to one thread while anyone is inside, since more threads give other bits."""

    # Shared by all instances, as the libraries' thread counts are.
    lock = threading.RLock()
    users = 0
    before: ClassVar[dict[str, tuple[Any, int]]] = {}

    def __init__(self, with_scipy: bool) -> None:
        self.with_scipy = with_scipy

    @classmethod
    def forget_other_threads(cls) -> None:
        cls.lock, cls.users = threading.RLock(), 0

    def __enter__(self) -> None:
        libraries = _libraries(self.with_scipy)
        with self.lock:
            for library in libraries:
                if library.filepath not in self.before:
                    self.before[library.filepath] = library, library.get_num_threads()
                    _set_threads(library, 1)
            _OneBlasThread.users += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            _OneBlasThread.users -= 1
            while self.before and not self.users:
                _, (library, threads) = self.before.popitem()
                _set_threads(library, threads)


one_blas_thread = _OneBlasThread(with_scipy=True)
one_numpy_blas_thread = _OneBlasThread(with_scipy=False)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_OneBlasThread.forget_other_threads)
