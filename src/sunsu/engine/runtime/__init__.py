"""From a `Program` to a Python call: linking, caches, memory, threads and calls back to Python."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sunsu.engine.base.collector import collector_paused
from sunsu.engine.base.settings import active
from sunsu.engine.core import Program

if TYPE_CHECKING:
    from sunsu.engine.runtime.executable import Executable


def compile_program(program: Program, donated: Sequence[int] = ()) -> "Executable":
    """Native code for a program, remembered for as long as the program lives.

    `donated` lists the inputs whose memory the code may reuse. LLVM loads on the first call.
    """
    key = (compile_program, active.settings, *donated)
    executable: Executable | None = program.derived.get(key)
    if executable is None:
        with collector_paused():
            executable = program.derived[key] = _compile(program, tuple(donated))
    return executable


def _compile(program: Program, donated: tuple[int, ...]) -> "Executable":
    runtime = importlib.import_module("sunsu.engine.runtime.executable")
    if active.settings.jax_debug_nans or active.settings.jax_debug_infs:
        program = importlib.import_module("sunsu.engine.runtime.invalid_values").with_checks(
            program
        )
    return runtime.Executable(program, donated)
