"""From a `Program` to a Python call: linking, caches, memory, threads and calls back to Python."""

import sys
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
    from sunsu.engine.runtime.executable import Executable  # It loads LLVM.

    if active.settings.jax_debug_nans or active.settings.jax_debug_infs:
        from sunsu.engine.runtime.invalid_values import with_checks  # Few processes need it.

        program = with_checks(program)
    return Executable(program, donated)


def release_unused() -> None:
    """Free the cached code that no executable uses, and idle memory."""
    if f"{__name__}.executable" in sys.modules:  # Or there is none, and LLVM need not load.
        from sunsu.engine.runtime import code, memory

        code.forget_unused()
        memory.release_idle()
