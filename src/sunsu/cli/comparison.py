"""`sunsu compare`: one program under JAX and under Sunsu. Is it sooner, with the same numbers?"""

import difflib
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sunsu.cli.errors import CommandError
from sunsu.compat.alias import without_alias

_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?|\.\d+|(?:nan|inf)\b)"
    r"(?:e[-+]?\d+)?",
    re.IGNORECASE,
)
# What a program measures of its own speed is meant to differ.
_AFTER_A_TIME = re.compile(r"\s*([mnuµ]?s|(milli|micro)?sec(ond)?s?|min|\w*\s*(/|per )s(ec\w*)?)\b")
_BEFORE_A_TIME = re.compile(r"(?:time|elapsed|took|seconds|duration)\W*$", re.IGNORECASE)
_CLOCK = re.compile(r"\b\d+:\d\d(?::\d\d)?(?:\.\d+)?\b")
_ASK_VERSION = "import jax; print(jax.__version__, jax.Array.__module__)"


class Run(NamedTuple):
    """A process that ended normally. Windows does not report its memory."""

    seconds: float
    peak_bytes: int | None
    output: str


class Line(NamedTuple):
    """A line of output. `pattern` is what remains without its numbers, times and spacing."""

    position: int
    text: str
    pattern: str
    numbers: list[float]


class Pair(NamedTuple):
    """One number, as the two runs printed it."""

    theirs: float
    ours: float
    lines: tuple[Line, Line]

    @property
    def absolute(self) -> float:
        if self.theirs == self.ours or (math.isnan(self.theirs) and math.isnan(self.ours)):
            return 0.0
        difference = abs(self.theirs - self.ours)
        return math.inf if math.isnan(difference) else difference

    @property
    def relative(self) -> float:
        size = max(abs(self.theirs), abs(self.ours))
        return self.absolute / size if 0 < self.absolute < math.inf else self.absolute


def _run(name: str, command: Sequence[str], environment: Mapping[str, str]) -> Run:
    with tempfile.TemporaryFile() as output:
        start, peak_bytes = time.perf_counter(), None
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, env=environment
        ) as process:
            if sys.platform != "win32":
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
                peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode:
        print(text, end="", flush=True)
        raise CommandError(f"under {name}, the program ended with status {process.returncode}.")
    return Run(seconds, peak_bytes, text)


def _lines(output: str) -> Iterator[Line]:
    for position, text in enumerate(output.splitlines(), 1):
        bare = _CLOCK.sub("", text)
        numbers = [
            float(found[0].replace(",", ""))
            for found in _NUMBER.finditer(bare)
            if not _AFTER_A_TIME.match(bare, found.end())
            and not _BEFORE_A_TIME.search(bare, max(found.start() - 16, 0), found.start())
        ]
        pattern = "".join(_NUMBER.sub("#", bare).split())
        yield Line(position, text.strip(), f"{pattern} {len(numbers)}", numbers)


def _aligned(theirs: list[Line], ours: list[Line]) -> list[tuple[Line, Line]]:
    """The lines of the two runs that differ at most in their numbers."""
    left, right = ([line.pattern for line in lines] for lines in (theirs, ours))
    if left == right:  # Matching takes quadratic time on a long log of like lines.
        return list(zip(theirs, ours))
    blocks = difflib.SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    return [(theirs[i + n], ours[j + n]) for i, j, size in blocks for n in range(size)]


def _shown(kind: str, size: float, pair: Pair) -> Iterator[str]:
    theirs, ours = pair.lines
    yield f"The largest {kind} difference is {size:.2g}, in line {ours.position} of the output:"
    yield f"  JAX    {theirs.text:.200}"
    yield f"  Sunsu  {ours.text:.200}"


def differences(their_output: str, our_output: str) -> Iterator[str]:
    """Lines that say how far apart the numbers in two outputs are, times excepted."""
    theirs, ours = list(_lines(their_output)), list(_lines(our_output))
    aligned = _aligned(theirs, ours)
    pairs = [Pair(*both, (a, b)) for a, b in aligned for both in zip(a.numbers, b.numbers)]
    if unequal := [pair for pair in pairs if pair.absolute]:
        yield f"Of {len(pairs)} printed numbers, {len(pairs) - len(unequal)} are the same."
        relative = max(unequal, key=lambda pair: pair.relative)
        absolute = max(unequal, key=lambda pair: (pair.absolute, pair is relative))
        yield from _shown("relative", relative.relative, relative)
        if absolute.lines != relative.lines:
            yield from _shown("absolute", absolute.absolute, absolute)
    elif pairs:
        yield f"All {len(pairs)} printed numbers are the same."
    else:
        yield "There are no printed numbers to compare."
    for side, (name, lines) in enumerate((("JAX", theirs), ("Sunsu", ours))):
        matched = {pair[side].position for pair in aligned}
        if alone := [line for line in lines if line.position not in matched]:
            yield f"Only {name} printed {len(alone)} of its lines, starting with:"
            yield f"  {alone[0].text:.200}"


def _table(version: str, theirs: Run, ours: Run) -> Iterator[str]:
    row = "{:<12}{:>12}{:>12}{:>8}".format
    yield row("", f"JAX {version}", "Sunsu", "Ratio")
    times = (f"{run.seconds:.1f} s" for run in (theirs, ours))
    yield row("Time", *times, f"{theirs.seconds / ours.seconds:.1f}x")
    if theirs.peak_bytes and ours.peak_bytes:
        sizes = (f"{size >> 20} MB" for size in (theirs.peak_bytes, ours.peak_bytes))
        yield row("Peak memory", *sizes, f"{theirs.peak_bytes / ours.peak_bytes:.1f}x")


def _jax_version(python: str, environment: Mapping[str, str]) -> str:
    try:
        asked = subprocess.run([python, "-c", _ASK_VERSION], capture_output=True, env=environment)
    except OSError as error:
        raise CommandError(f"cannot run {python}: {error.strerror}.") from None
    if asked.returncode or b"sunsu" in asked.stdout:
        raise CommandError(
            f"{python} cannot import JAX itself. Install it in another environment, and name "
            "that one's Python: sunsu compare --jax PYTHON SCRIPT"
        )
    return asked.stdout.split()[-2].decode()


def compare(arguments: Sequence[str], jax_python: str) -> None:
    """Run `python *arguments` under JAX and then under Sunsu, and print how they differ."""
    if not arguments[0].startswith("-") and not os.path.exists(arguments[0]):
        raise CommandError(f"there is no file {arguments[0]!r}.")
    environment = without_alias(os.environ)
    version = _jax_version(jax_python, environment)
    print("The program will run twice: under JAX, then under Sunsu with an empty cache.")
    print("Whatever it writes or sends, it does twice. Ctrl-C stops it.\n", flush=True)
    theirs = _run("JAX", [jax_python, *arguments], environment)
    with tempfile.TemporaryDirectory(prefix="sunsu-compare-") as cache:
        command = [sys.executable, "-m", "sunsu", "run", *arguments]
        ours = _run("Sunsu", command, environment | {"SUNSU_CACHE_DIR": cache})
    print(*_table(version, theirs, ours), "", *differences(theirs.output, ours.output), sep="\n")
