"""`sunsu run`: what `python` does with its arguments, in this process, with the alias installed."""

import builtins
import importlib.machinery
import os
import runpy
import sys
from types import ModuleType

from sunsu.compat.alias import install
from sunsu.compat.housekeeping import economise


class UsageError(Exception):
    """The command line names no program that can be run."""


def _search_first(path: str, always: bool = False) -> None:
    """Replace the entry that Python put on `sys.path` for the `sunsu` command itself."""
    if not sys.flags.safe_path:
        sys.path[0] = path
    elif always:
        sys.path.insert(0, path)


def _run_module(name: str, sets_argv: bool) -> None:
    # This is the function that `python -m` calls. The public one discards `__main__` afterwards.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def _run_path(script: str, namespace: dict[str, object]) -> None:
    path = os.path.abspath(script)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        if not os.path.isdir(path):
            raise UsageError(f"can't open file {path!r}: {error.strerror}") from None
        source = None
    if source is None or b"PK\x05\x06" in source:  # A folder or a zip file, with a `__main__.py`.
        _search_first(path, always=True)
        return _run_module("__main__", False)
    _search_first(os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec"), namespace)


def _run(arguments: list[str], namespace: dict[str, object]) -> None:
    if arguments and arguments[0][:2] in ("-m", "-c") and arguments[0][2:]:
        arguments = [arguments[0][:2], arguments[0][2:], *arguments[1:]]
    match arguments:
        case ["-m", module, *rest]:
            sys.argv[:] = ["-m", *rest]
            _search_first(os.getcwd())
            _run_module(module, True)
        case ["-c", code, *rest]:
            sys.argv[:] = ["-c", *rest]
            _search_first("")
            exec(compile(code, "<string>", "exec"), namespace)
        case ["-m" | "-c" as option]:
            raise UsageError(f"the option {option} needs an argument")
        case [] | ["-", *_]:
            sys.argv[:] = arguments or [""]
            _search_first("")
            if sys.stdin.isatty():
                from code import interact  # Only a prompt needs it, and it is slow to import.

                interact("Sunsu is `jax` here.", None, namespace, "")
            else:
                namespace["__file__"] = "<stdin>"
                exec(compile(sys.stdin.buffer.read(), "<stdin>", "exec"), namespace)
        case [option, *_] if option.startswith("-"):
            raise UsageError(f"give Python's options to Python: python {option} -m sunsu run ...")
        case [script, *_]:
            sys.argv[:] = arguments
            _run_path(script, namespace)


def _report(error: BaseException) -> None:
    """Print an exception as Python would, had this file not been on the stack."""
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    sys.excepthook = lambda *exception: None


def run(arguments: list[str]) -> int:
    """Run a program as `python *arguments` would. An exception that ends it is raised again."""
    install()
    economise()
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        _run(arguments, vars(main))
    except UsageError as error:
        print(f"sunsu run: {error}", file=sys.stderr)
        return 2
    except SystemExit:
        raise
    except BaseException as error:
        _report(error)
        raise  # Python chooses the exit status, and after Ctrl-C dies by that signal.
    return 0
