"""From a `Program` to a Python call: linking, caches, memory, threads and calls back to Python."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sunsu.engine.base.activity import Kind, Span
from sunsu.engine.base.collector import collector_paused
from sunsu.engine.base.settings import active, config
from sunsu.engine.core import Program, user_source
from sunsu.engine.core.logs import is_logged, listed_types, log

if TYPE_CHECKING:
    from sunsu.engine.runtime.executable import Executable


def compile_program(program: Program, donated: Sequence[int] = (), name: str = "") -> "Executable":
    """Native code for a program, remembered for as long as the program lives.

    `donated` lists the inputs whose memory the code may reuse. LLVM loads on the first call.
    `name` is for logs and profiles, which otherwise name the last operation and the user's line.
    """
    key = (compile_program, active.settings, *donated)
    executable: Executable | None = program.derived.get(key)
    if executable is None:
        name = name or _default_name(program)
        if is_shown := is_logged("jax_log_compiles"):
            log(f"Compiling {name} for {listed_types(program.input_types)}")
        with collector_paused(), Span(Kind.COMPILE, name) as span:
            executable = program.derived[key] = _compile(program, tuple(donated), name)
            span.details["code"] = executable.origin
        if is_shown:
            log(f"Finished compiling {name} in {span.seconds:.3f} s: {executable.origin}")
    return executable


def _default_name(program: Program) -> str:
    operation = program.equations[-1].primitive.name if program.equations else "copy"
    return f"{operation} at {user_source().brief}"


def _compile(program: Program, donated: tuple[int, ...], name: str) -> "Executable":
    from sunsu.engine.runtime import llvm  # noqa: F401  It loads while the next import runs.
    from sunsu.engine.runtime.executable import Executable

    if active.settings.jax_debug_nans or active.settings.jax_debug_infs:
        from sunsu.engine.runtime.invalid_values import with_checks  # Few processes need it.

        program = with_checks(program)
    if config.jax_enable_checks:
        program.verify()
    return Executable(program, donated, name)


def release_unused() -> None:
    """Free the cached code that no executable uses, and idle memory."""
    if f"{__name__}.executable" in sys.modules:  # Or there is none, and LLVM need not load.
        from sunsu.engine.runtime import code, memory

        code.forget_unused()
        memory.release_idle()
