"""Finds machine code for a program: in memory, on disk, or by generating and compiling it.

Code is filed under the program's structure, so that a hit skips generation too. A program that
calls back into Python must be generated to learn its host calls, and is filed under its LLVM text.
"""

import collections
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sunsu.engine.base import settings
from sunsu.engine.base.cores import usable_cores
from sunsu.engine.core import Equation, Program
from sunsu.engine.runtime import disk, machine, structure, trampoline
from sunsu.engine.runtime.compilation import Compilation

if TYPE_CHECKING:
    from sunsu.engine.compiler.generate import Generated
    from sunsu.engine.compiler.ir.statements import HostFunction

_KEPT_UNUSED = 128
_LIKELY_PARALLEL = 1 << 14  # Elements in one array.


class Image(NamedTuple):
    """Object code and what its caller must know, in types that `marshal` can store."""

    object_code: tuple[bytes, ...]
    arena_bytes: int
    externals: tuple[str, ...]
    aliases: dict[int, int]
    parallel: bool
    has_long_routine: bool


class Code:
    """An image that is linked into this process."""

    def __init__(self, image: Image) -> None:
        self.library = machine.Library(image.object_code, ("entry",), {})
        self.image = image._replace(object_code=())


# Code lives while an executable uses it, and the newest a little longer, for a program that is
# traced again and again, like the body of a `scan` outside `jit`.
_linked: "weakref.WeakValueDictionary[str, Code]" = weakref.WeakValueDictionary()
_recent: collections.deque[Code] = collections.deque(maxlen=_KEPT_UNUSED)


def forget_unused() -> None:
    """Drop the code that no executable uses."""
    _recent.clear()
    machine.free_abandoned()


def _link(key: str, image: Image) -> Code:
    code = _linked[key] = Code(image)
    _recent.append(code)
    return code


def _find(key: str) -> Code | None:
    if (code := _linked.get(key)) is not None:
        return code
    stored = disk.load(key)
    return None if stored is None else _link(key, Image(*stored))


def image_of(generated: "Generated", compilation: Compilation) -> Image:
    """Compile what the generator wrote, or the rest of it."""
    aliases = {int(output): int(input) for output, input in generated.aliases.items()}
    return Image(
        compilation.object_code(generated.module),
        int(generated.arena_bytes),
        tuple(generated.externals),
        aliases,
        bool(generated.parallel),
        generated.has_long_routine,
    )


def _may_make_tasks(equation: Equation) -> bool:
    is_large = any(var.type.size >= _LIKELY_PARALLEL for var in equation.outputs)
    return is_large or equation.primitive.holds_programs


def _anticipate_support(program: Program) -> None:
    """Have the runtime's own code compiled on another core, while Python generates this."""
    trampoline.anticipate(trampoline.emit_trampoline)
    if usable_cores() > 1 and any(map(_may_make_tasks, program.equations)):
        from sunsu.engine.runtime.pool import emit_pool  # Small programs start sooner without it.

        trampoline.anticipate(emit_pool)


class Found(NamedTuple):
    """Linked code, and the host calls that it makes."""

    code: Code
    host_calls: Sequence["HostFunction"]
    is_new: bool = False


def code_for(program: Program, donated: tuple[int, ...]) -> Found:
    """The code for a program, from the nearest place that has it."""
    settings.check_environment()
    target = machine.runnable_target()
    key = None
    if (description := structure.describe(program)) is not None:
        key = disk.key(description, target, donated, vars(settings.active.settings))
        if (code := _find(key)) is not None:
            return Found(code, ())
    _anticipate_support(program)
    # A process that finds all of its code on disk never loads the generator.
    from sunsu.engine.compiler.generate import generate

    with Compilation() as compilation:
        may_be_found = key is None or bool(program.effects)
        listener = None if may_be_found else compilation.keep_up
        generated = generate(program, target, donated, None, listener)
        if key is None or generated.host_calls:
            layout = generated.arena_bytes, list(generated.externals), generated.aliases
            key = disk.key(generated.text, target, layout)
            if (code := _find(key)) is not None:
                return Found(code, generated.host_calls)
        image = image_of(generated, compilation)
    disk.store(key, tuple(image))
    return Found(_link(key, image), generated.host_calls, is_new=True)
