"""What compiled code takes from the process: SciPy's C functions, and devices' communicators."""

import importlib
import re
from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine.core.capsules import address_in, name_of
from sunsu.engine.primitives.linalg import fortran, threads
from sunsu.engine.runtime import services

_REFUSAL = "refusal:"  # Before a routine's name: the word where its negative `info` is left.


def _special_function(routine: str) -> int:
    """The double-precision form of a function like "jv" or "complex jv".

    Cython numbers the forms of a function, and names each capsule after its C signature.
    """
    kind, _, name = routine.rpartition(" ")
    result = "__pyx_t_double_complex" if kind else "double"
    signature = rf"{result} \((double, )+{result}, int __pyx_skip_dispatch\)"
    exports = importlib.import_module("scipy.special.cython_special").__pyx_capi__
    for key, capsule in exports.items():
        is_named = re.sub(r"__pyx_fuse_\d", "", key) == name
        if is_named and re.fullmatch(signature, name_of(capsule)):
            return address_in(capsule)
    raise NotImplementedError(
        f"Compiled code cannot call scipy.special.{name}, as this SciPy does not export it with "
        "the signature that it had in versions 1.14 to 1.18. Please report it."
    )


def address(name: str) -> int:
    """The address of a routine named like "lapack:dpotrf", "special:jv" or "devices:launch"."""
    library, _, routine = name.partition(":")
    if library in services.loaders:
        return services.loaders[library]().address(routine)
    if library == "special":
        return _special_function(routine)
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
    if all(name.startswith(("devices:", "special:")) for name in names):
        return run

    def guarded(*buffers: object) -> None:
        with threads.one_blas_thread:
            run(*buffers)
        if infos.tobytes() != untouched:
            number, info = int(infos.argmin()), int(infos.min())
            infos.fill(0)
            raise fortran.refusal(names[number].removeprefix(_REFUSAL), info)

    return guarded
