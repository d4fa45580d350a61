"""`debug.breakpoint`: a prompt at which the variables of traced code have their values."""

import cmd
import linecache
import pprint
import sys
from types import FrameType
from typing import IO, NamedTuple, TypeVar

from sunsu.engine.base.trees import tree_flatten
from sunsu.engine.core import Tracer
from sunsu.engine.core.source import author_of
from sunsu.engine.debugging.callbacks import call_for_debugging
from sunsu.engine.transforms.flags import merge, partition

Token = TypeVar("Token")


class _Frame:
    """One function that was running when the breakpoint was traced, and its traced values."""

    def __init__(self, frame: FrameType) -> None:
        self.file, self.line = frame.f_code.co_filename, frame.f_lineno
        self.globals = frame.f_globals
        leaves, self.tree = tree_flatten(dict(frame.f_locals))
        self.is_traced = [isinstance(x, Tracer) and not x.owner.ended for x in leaves]
        self.others, self.tracers = partition(self.is_traced, leaves)

    def text(self, around: int = 0) -> str:
        numbers = range(max(1, self.line - around), self.line + around + 1)
        lines = (
            ("-> " if n == self.line else "   ") + linecache.getline(self.file, n) for n in numbers
        )
        return f"> {self.file}({self.line})\n{''.join(lines).rstrip()}"


class _Stop(NamedTuple):
    frame: _Frame
    variables: dict[str, object]


class _Prompt(cmd.Cmd):
    prompt = "(sunsu) "

    def __init__(self, stops: list[_Stop], stdin: IO[str] | None, stdout: IO[str] | None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput, self.stops, self.level = stdin is None, stops, 0

    def show(self, text: object) -> None:
        print(text, file=self.stdout)

    def evaluate(self, expression: str) -> object:
        frame, variables = self.stops[self.level]
        try:
            return eval(expression, frame.globals | variables)
        except Exception as error:
            return error

    def default(self, line: str) -> None:
        """Print the value of an expression."""
        self.show(repr(self.evaluate(line)))

    def do_pp(self, line: str) -> None:
        """Print the value of an expression, over several lines."""
        self.show(pprint.pformat(self.evaluate(line)))

    def do_list(self, line: str) -> None:
        """Show the source around this frame's line."""
        self.show(self.stops[self.level].frame.text(around=4))

    def do_up(self, line: str) -> None:
        """Go to the caller."""
        self.level = min(self.level + 1, len(self.stops) - 1)
        self.do_list(line)

    def do_down(self, line: str) -> None:
        """Go back towards the breakpoint."""
        self.level = max(self.level - 1, 0)
        self.do_list(line)

    def do_where(self, line: str) -> None:
        """Show every frame, the innermost last."""
        self.show("\n".join(stop.frame.text() for stop in reversed(self.stops)))

    def do_continue(self, line: str) -> bool:
        """Run on."""
        return True

    def do_quit(self, line: str) -> None:
        """End the program."""
        sys.exit(0)

    do_p, do_l, do_u, do_d, do_w, do_bt = default, do_list, do_up, do_down, do_where, do_where
    do_c = do_cont = do_EOF = do_continue
    do_q = do_exit = do_quit


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Token | None = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> Token | None:
    """Stop here each time the code runs, at a prompt like pdb's, and then give back `token`.

    The prompt sees the innermost `num_frames` callers, by default all. With `filter_frames`,
    Sunsu's own are left out.
    """
    frames: list[_Frame] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(frames) != num_frames:
        if not (filter_frames and author_of(frame.f_code.co_filename) == "sunsu"):
            frames.append(_Frame(frame))
        frame = frame.f_back

    def stop(*values: list[object]) -> None:
        leaves = (merge(each.is_traced, each.others, known) for each, known in zip(frames, values))
        stops = [_Stop(each, each.tree.unflatten(flat)) for each, flat in zip(frames, leaves)]
        _Prompt(stops, stdin, stdout).cmdloop("At a breakpoint. Type help, or c to continue.")

    call_for_debugging(stop, tuple(vars(each).pop("tracers") for each in frames), {})
    return token
