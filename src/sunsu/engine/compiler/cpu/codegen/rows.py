"""The rows of a kernel that one task takes, which may be numbered through several loops.

Attention has few examples and few heads. Numbering its rows through both makes enough tasks, and
gives each a range of memory that the kernels before and after can divide in the same way.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.ir.expr import Axis, extent_of
from sunsu.engine.compiler.ir.statements import Schedule


class Rows(NamedTuple):
    """A range, whose length is a multiple of `grain`."""

    begin: Value
    end: Value
    grain: int


class Run(NamedTuple):
    """Those of a task's rows that lie at one position of the outer loops."""

    places: dict[Axis, Value]
    rows: Rows  # Along the split axis.
    earlier: Value  # How many runs the task has done.


@contextlib.contextmanager
def runs(schedule: Schedule, rows: Rows) -> Iterator[Run]:
    """One loop that stands for all the outer loops of a schedule."""
    f, (*outer, split) = rows.begin.function, schedule.divided
    first = rows.begin / split.extent
    with f.loop(first, (rows.end + (split.extent - 1)) / split.extent, entered=True) as number:
        places = {a: number / extent_of(outer[n + 1 :]) % a.extent for n, a in enumerate(outer)}
        begin = f.intrinsic("smax", rows.begin - number * split.extent, 0)
        end = f.intrinsic("smin", rows.end - number * split.extent, split.extent)
        yield Run(places, Rows(begin, end, math.gcd(rows.grain, split.extent)), number - first)
