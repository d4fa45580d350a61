"""The compiler: from a `Program` to native code that Python can call."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sunsu.core import Program
from sunsu.settings import active

if TYPE_CHECKING:
    from sunsu.compiler.runtime.executable import Executable


def compile_program(program: Program, donated: Sequence[int] = ()) -> "Executable":
    """Native code for a program, remembered for as long as the program lives.

    `donated` lists the inputs whose memory the code may reuse. LLVM loads on the first call.
    """
    key = (compile_program, active.settings, *donated)
    executable: Executable | None = program.derived.get(key)
    if executable is None:
        runtime = importlib.import_module("sunsu.compiler.runtime.executable")
        checked = program
        if active.settings.jax_debug_nans or active.settings.jax_debug_infs:
            checked = importlib.import_module("sunsu.compiler.invalid_values").with_checks(program)
        executable = program.derived[key] = runtime.Executable(checked, tuple(donated))
    return executable
