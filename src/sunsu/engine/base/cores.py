"""How many threads to run: the process's cores, its container's quota, and what it was told."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator

from sunsu.engine.base.settings import environment_integer

# JAX obeys the first two. Schedulers and joblib set the last, in which a list gives nested levels.
_LIMIT_VARIABLES = ("PJRT_NPROC", "NPROC", "OMP_NUM_THREADS")

# Where versions 2 and 1 of Linux's control groups keep a quota and its period, by controller.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def _text(*path: str) -> str:
    try:
        with open(os.path.join(*path), "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _quotas(root: str) -> Iterator[float]:
    """The limits, in cores, of this process's control groups and of all those above them."""
    for line in _text(root, "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            # A container may see its own group at the top, and nothing at the group's path.
            steps = [step for step in group.split("/") if step]
            for depth in range(len(steps) + 1):
                folder = os.path.join(root, "sys/fs/cgroup", controller, *steps[:depth])
                words = " ".join(_text(folder, name) for name in _QUOTA_FILES[controller])
                with contextlib.suppress(ValueError):  # No file, or "max".
                    quota, period = map(int, words.split())
                    if quota > 0:
                        yield quota / period


@functools.cache
def core_quota(root: str = "/") -> int | None:
    """How many cores' worth of time the process may use. Python has no function that tells."""
    return min(map(math.ceil, _quotas(root)), default=None)


def usable_cores() -> int:
    """How many threads of this process can run at the same time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (cores, core_quota())), default=1)


def thread_count() -> int:
    """How many threads compiled code runs on, the caller's included."""
    if chosen := environment_integer("SUNSU_THREADS", 0, minimum=1):
        return chosen
    # Other programs read these too, so a value that means nothing here is no error.
    texts = (os.environ.get(name, "").partition(",")[0].strip() for name in _LIMIT_VARIABLES)
    limits = [int(text) for text in texts if text.isdecimal()]
    return min(filter(None, [usable_cores(), *limits]))
