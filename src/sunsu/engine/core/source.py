"""Finds the line of the user's program that is running, for errors and warnings."""

import functools
import linecache
import os
import re
import sys
import threading
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(linecache.__file__) + os.sep
_INSTALLED = re.compile(r"(?:site|dist)-packages\W(\w*)")


def notebook_shell() -> Any:
    """The IPython that runs this process, or None."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell and get_shell()


def cell_name(file: str) -> str | None:
    """A name such as "Cell In[3]", if `file` is the temporary name of a notebook's cell."""
    label = getattr(getattr(notebook_shell(), "compile", None), "format_code_name", None)
    words = label and label(file)
    return " ".join(words) if words else None


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{cell_name(self.file) or self.file}:{self.line}"

    @property
    def brief(self) -> str:
        """Without the file's folder."""
        return os.path.basename(str(self))


UNKNOWN = Source("<unknown>", 0)


class _Replay(threading.local):
    """While a program is run again, new equations inherit the line of the one they come from."""

    source: Source | None = None


replay = _Replay()


@functools.cache
def author_of(file: str) -> str:
    """Whose code a file holds: "sunsu", "library" (an installed package) or "user"."""
    if file.startswith((_PACKAGE, "<sunsu")):
        return "sunsu"
    if file.startswith("<") and ("generated" in file or file.startswith("<@")):
        return "library"  # The customary labels of methods and wrappers that a library wrote.
    if installed := _INSTALLED.search(file):
        return "user" if _is_the_program(installed[1]) else "library"
    return "library" if file.startswith((_STANDARD_LIBRARY, "<frozen")) else "user"


def _launched_package() -> str | None:
    """The package that was started, with `-m`, by its path or by a script that pip wrote."""
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    file = main.get("__file__") or ""
    if installed := _INSTALLED.search(file):
        return installed[1]
    if not re.search(r"\W(bin|Scripts)\W[^/\\]+(\W__main__\.py)?$", file):
        return None
    script = "".join(linecache.getlines(file, main))
    entry = re.search(r"^from (\w+)\S* import (\w+)$.*sys\.exit\(\2\b", script, re.M | re.S)
    return entry[1] if entry else None


def _is_the_program(package: str) -> bool:
    """Whether an installed package was launched, and is no tool like pytest that runs others."""
    if package != _launched_package():
        return False
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in (package, "__main__"):
            values = list(getattr(module, "__dict__", {}).values())
            imported = (each.__name__ for each in values if issubclass(type(each), ModuleType))
            if any(each.partition(".")[0] in ("sunsu", "jax") for each in imported):
                return True
    return False


def is_generated(code: CodeType) -> bool:
    """Whether `dataclasses` or `namedtuple` wrote this. Its file is also that of `python -c`."""
    if code.co_filename != "<string>":
        return False
    return code.co_qualname.startswith("__create_fn__") or code.co_names == ("_tuple_new",)


def is_users_code(code: CodeType) -> bool:
    return author_of(code.co_filename) == "user" and not is_generated(code)


def user_source() -> Source:
    """The innermost running line that the user wrote, or failing that, one in a library."""
    if replay.source is not None:
        return replay.source
    frame: FrameType | None = sys._getframe(1)
    fallback = None
    while frame is not None:
        author = author_of(frame.f_code.co_filename)
        if author == "user" and not is_generated(frame.f_code):
            return Source(frame.f_code.co_filename, frame.f_lineno)
        if fallback is None and author == "library":
            fallback = frame
        frame = frame.f_back
    return Source(fallback.f_code.co_filename, fallback.f_lineno) if fallback else UNKNOWN
