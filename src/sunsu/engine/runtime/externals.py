"""What compiled code takes from the process: LAPACK and BLAS, and the communicators of devices."""

from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine.primitives.linalg import fortran, threads
from sunsu.engine.runtime import services

_REFUSAL = "refusal:"  # Before a routine's name: the word where its negative `info` is left.


def address(name: str) -> int:
    """The address of a routine named like "lapack:dpotrf", "blas:sgemm" or "devices:launch"."""
    library, _, routine = name.partition(":")
    if library in services.loaders:
        return services.loaders[library]().address(routine)
    if library == "threads":
        return threads.setter_address(routine)
    if fortran.has_wide_integers():
        raise NotImplementedError(
            f"Compiled code cannot call {routine}, as this SciPy was built for 64-bit integers "
            "(ILP64). Install an ordinary build, such as PyPI's or conda-forge's."
        )
    return fortran.address(library, routine)


def linked(
    names: Sequence[str], bind: Callable[[list[int]], Callable[..., object]]
) -> Callable[..., object]:
    """`bind(addresses)`. If it calls BLAS, that is held to one thread, and its refusals raise."""
    infos = np.zeros(len(names), np.int64)
    places = [
        infos[number:].ctypes.data if name.startswith(_REFUSAL) else address(name)
        for number, name in enumerate(names)
    ]
    run, untouched = bind(places), infos.tobytes()
    if all(name.startswith("devices:") for name in names):
        return run

    def guarded(*buffers: object) -> None:
        with threads.one_blas_thread:
            run(*buffers)
        if infos.tobytes() != untouched:
            number, info = int(infos.argmin()), int(infos.min())
            infos.fill(0)
            raise fortran.refusal(names[number].removeprefix(_REFUSAL), info)

    return guarded
