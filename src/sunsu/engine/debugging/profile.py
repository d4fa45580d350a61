"""Times each kernel of a program, and reports what the compiler made of it.

The program is compiled once more, with routines that read the processor's clock around its
statements. A kernel that stays in registers gets no clock, as that would cost more than it does.
"""

import functools
import heapq
import linecache
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sunsu.engine.base.cores import thread_count
from sunsu.engine.base.dtypes import I64, U8
from sunsu.engine.compiler.cpu.codegen.builder import Function
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir import statements as ir
from sunsu.engine.compiler.ir.expr import Buffer, Op
from sunsu.engine.compiler.ir.statements import Block, Kernel, Statement
from sunsu.engine.core import ArrayType, ConcreteArray, Program, Source
from sunsu.engine.runtime import machine, memory
from sunsu.engine.runtime.code import Code, image_of
from sunsu.engine.runtime.compilation import Compilation
from sunsu.engine.runtime.executable import runner

_MEASURING_SECONDS = 0.2
_MOST_RUNS = 100
_MOST_LINES = 6
_MANY_CORES = 16
_DISPATCH_SECONDS = 2e-6  # To hand tasks to that many spinning threads, and to see them end.
_WORK = (Kernel, ir.Routine, ir.HostCall)
_COLUMNS = "{:>9} {:>6} {:>9} {:>5} {:>7} {:>9}  {}"


def _is_small(statement: Statement) -> bool:
    return isinstance(statement, Kernel) and not (statement.schedule and statement.schedule.loops)


def _read_clock(
    slot: int, step: int, stopping: bool, function: Function, call: ir.RoutineCall
) -> None:
    """A slot holds the ticks that a statement has taken, and the number of its runs.

    Each task, which has `step` rows, has its own slot. They follow each other from `slot` on.
    """
    own = call.begin / step + slot
    ticks, runs = (call.pointers[0].offset(2 * own + word, I64) for word in (0, 1))
    if function.target.is_x86:  # Or the clock is read while earlier work is still under way.
        function.call_external("llvm.x86.sse2.lfence", None, 1)
    now = function.call_external("llvm.readcyclecounter", I64, 1)
    function.store(ticks, function.load(ticks, I64) + (now if stopping else -now))
    function.store(runs, function.load(runs, I64) + int(stopping))


class _Clocks:
    """Slot 0 times the whole procedure."""

    def __init__(self) -> None:
        self.slots: dict[Statement, slice] = {}
        self.used = 1

    def add_to(self, procedure: ir.Procedure) -> None:
        statements = list(ir.flattened(procedure.body))
        in_tasks = sum(s.count * len(s.members) for s in statements if isinstance(s, ir.Tasks))
        self.buffer = Buffer(I64, 2 * (1 + len(statements) + in_tasks), "output")
        procedure.outputs.append(self.buffer)
        procedure.body[:] = [
            self._clock(0, False),
            *self._timed(procedure.body),
            self._clock(0, True),
        ]

    def _timed(self, block: Block) -> Block:
        timed: Block = []
        for statement in block:
            for inner in statement.blocks:
                inner[:] = self._timed(inner)
            is_work = isinstance(statement, (*_WORK, ir.Tasks, ir.Repetition))
            if isinstance(statement, ir.Tasks):
                self._time_members(statement)
            if is_work and not _is_small(statement):
                slot = self._reserve(statement)
                timed += [self._clock(slot, False), statement, self._clock(slot, True)]
            else:
                timed.append(statement)
        return timed

    def _time_members(self, tasks: ir.Tasks) -> None:
        members, tasks.members = tasks.members, []
        for member in members:
            slot = self._reserve(member, tasks.count)
            start, stop = (self._clock(slot, end, tasks.parts, tasks.step) for end in (False, True))
            tasks.members += [start, member, stop]

    def _reserve(self, statement: Statement, count: int = 1) -> int:
        self.used += count
        self.slots[statement] = slice(self.used - count, self.used)
        return self.used - count

    def _clock(self, slot: int, stopping: bool, rows: int = 1, step: int = 1) -> ir.Routine:
        emit = functools.partial(_read_clock, slot, step, stopping)
        return ir.Routine("clock", [], [self.buffer], emit, rows)


@dataclass(frozen=True)
class Profile:
    """What `explain` measured of one call, in seconds.

    Attributes:
        seconds: the whole call.
        serial: the part of that outside tasks, which only one thread can do.
        tasks: for each group of tasks, how often it ran, and the total time of each task.
    """

    text: str
    seconds: float
    serial: float
    tasks: Sequence[tuple[int, Sequence[float]]]

    def __repr__(self) -> str:
        return f"<Profile of {_duration(self.seconds)}>"

    @property
    def serial_share(self) -> float:
        """The share of all the work that is outside tasks."""
        return self.serial / self.modelled_seconds(1)

    def modelled_seconds(self, cores: int) -> float:
        """The time if each task took as long as it did here, and went to the first idle core.

        This is a model. It ignores that cores share their caches and the way to memory.
        """
        total = self.serial
        for runs, times in self.tasks:
            ends = [0.0] * cores
            for each in times:
                heapq.heapreplace(ends, ends[0] + each)
            total += max(ends) + (cores > 1) * runs * _DISPATCH_SECONDS
        return total

    def modelled_speedup(self, cores: int = _MANY_CORES) -> float:
        """How much sooner than one core so many could end, by `modelled_seconds`."""
        return self.modelled_seconds(1) / self.modelled_seconds(cores)


def _duration(seconds: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "us"))
    scale, unit = next((each for each in units if seconds >= each[0]), (1e-9, "ns"))
    return f"{seconds / scale:.1f} {unit}"


def _size(nbytes: float) -> str:
    units = ((1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB"))
    return next((f"{nbytes / n:.1f} {unit}" for n, unit in units if nbytes >= n), f"{nbytes} B")


def _title(statement: Statement) -> str:
    match statement:
        case Kernel():
            extents = " x ".join(str(axis.extent) for axis in statement.axes)
            names = [node.name for node in reversed(statement.nodes) if isinstance(node, Op)]
            verb = "reduce" if statement.reduce_axes else "scatter"
            names += [f"{verb} {store.combine}" for store in statement.stores if store.combine]
            return f"kernel {extents}: {', '.join(dict.fromkeys(names)) or 'copy'}"
        case ir.Blocks():
            return statement.name
        case ir.Routine():
            return f"routine {statement.name}"
        case ir.HostCall():
            return f"call to Python: {statement.function.primitive.name}"
        case ir.Tasks():
            return f"{statement.count} tasks"
        case ir.Loop():
            return f"loop of {statement.length:,} steps"
    return "branch" if isinstance(statement, ir.Branch) else "while loop"


def _lanes(statement: Statement) -> int:
    return statement.schedule.width if isinstance(statement, Kernel) and statement.schedule else 0


def _unwrapped(block: Sequence[Statement]) -> Iterator[Statement]:
    for statement in block:
        if isinstance(statement, ir.Outlined):
            yield from _unwrapped(statement.body)
        elif not (isinstance(statement, ir.Routine) and statement.name == "clock"):
            yield statement


class KernelTime(NamedTuple):
    """All the runs of a statement in one call, as if each began when the one before it ended."""

    title: str
    sources: list[Source]
    start: float
    seconds: float
    runs: int


def _sources(statement: Statement) -> list[Source]:
    inner = ir.flattened(statement.procedure.body) if isinstance(statement, ir.Blocks) else ()
    found = (each for part in (statement, *inner) for each in getattr(part, "sources", ()))
    return sorted({source for source in found if source.line})


class _Table:
    def __init__(self, slots: dict[Statement, slice], readings: np.ndarray, seconds: float) -> None:
        self.seconds, tick = seconds, seconds / max(readings[0, 0], 1)
        self.times = {each: readings[where, 0] * tick for each, where in slots.items()}
        self.runs = {each: int(readings[where, 1][0]) for each, where in slots.items()}
        self.elapsed = {each: float(times.sum()) for each, times in self.times.items()}
        self.tasks: list[tuple[int, list[float]]] = []
        self.serial = seconds
        for tasks in slots:
            if isinstance(tasks, ir.Tasks):
                self._add_tasks(tasks)

    def _add_tasks(self, tasks: ir.Tasks) -> None:
        """Members run at once on several threads. They share out the time that passed meanwhile."""
        members = list(_unwrapped(tasks.members))
        times = np.sum([self.times[each] for each in members], 0)
        self.tasks.append((self.runs[tasks], times.tolist()))
        self.serial = max(self.serial - self.elapsed[tasks], 0)
        for member in members:
            self.elapsed[member] *= self.elapsed[tasks] / (times.sum() or 1)

    def end_to_end(self, block: Sequence[Statement], start: float) -> Iterator[KernelTime]:
        for each in _unwrapped(block):
            inner = each.members if isinstance(each, ir.Tasks) else sum(each.blocks, [])
            parts = list(self.end_to_end(inner, start))
            if self.runs.get(each):
                parts.insert(0, KernelTime(_title(each), _sources(each), start, *self.cost(each)))
            yield from parts
            start = max((part.start + part.seconds for part in parts), default=start)

    def cost(self, statement: Statement) -> tuple[float, int]:
        return self.elapsed[statement], self.runs[statement]

    def measured(self, statement: Statement) -> tuple[str, str, str]:
        if statement not in self.elapsed:
            return "", "", ""
        seconds, runs = self.cost(statement)
        return _duration(seconds), f"{seconds / self.seconds:.0%}", f"{runs:,}"

    def sources(self, sources: Iterable[Source], indent: str) -> Iterator[str]:
        known = sorted({source for source in sources if source.line})
        for source in known[:_MOST_LINES]:
            text = f"{source.brief}  {linecache.getline(*source).strip():.80}"
            yield _COLUMNS.format(*[""] * 6, f"{indent}    {text}")
        if len(known) > _MOST_LINES:
            yield _COLUMNS.format(*[""] * 6, f"{indent}    and {len(known) - _MOST_LINES} more")

    def rows(self, block: Sequence[Statement], indent: str = "", threads: int = 1) -> Iterator[str]:
        statements = list(_unwrapped(block))
        small = [each for each in statements if isinstance(each, Kernel) and _is_small(each)]
        if small:
            title = f"{indent}{len(small)} small kernel{'s' * (len(small) > 1)}, in registers"
            yield _COLUMNS.format("", "", "", max(map(_lanes, small)), threads, "", title)
            yield from self.sources((each for kernel in small for each in kernel.sources), indent)
        for statement in statements:
            if isinstance(statement, _WORK) and not _is_small(statement):
                touched = _size(sum(each.nbytes for each in set.union(*statement.accesses())))
                cells = _lanes(statement) or "", threads, touched, indent + _title(statement)
                yield _COLUMNS.format(*self.measured(statement), *cells)
                yield from self.sources(getattr(statement, "sources", ()), indent)
                if isinstance(statement, ir.Blocks):
                    yield from self.rows(statement.procedure.body, indent + "  ", threads)
            elif isinstance(statement, ir.Tasks) or statement.blocks:
                title = indent + _title(statement)
                yield _COLUMNS.format(*self.measured(statement), "", "", "", title)
                if isinstance(statement, ir.Tasks):
                    used = min(thread_count(), statement.count)
                    yield from self.rows(statement.members, indent + "  ", used)
                for inner in statement.blocks:
                    yield from self.rows(inner, indent + "  ", threads)


class Clocked:
    """A program's machine code, with the clocks."""

    def __init__(self, program: Program, donated: Sequence[int] = ()) -> None:
        self.target, self.clocks = machine.runnable_target(), _Clocks()
        generated = generate(program, self.target, donated, edit=self.clocks.add_to)
        self.body, self.aliases = generated.report.body, generated.aliases
        self.arena_bytes, self.kernel_count = generated.arena_bytes, len(self.clocks.slots)
        with Compilation() as compilation:
            code = Code(image_of(generated, compilation))
        self.native = runner(code, generated.host_calls, brief=False)

    def new_arena(self) -> np.ndarray:
        return memory.empty(ArrayType((max(self.arena_bytes, memory.POOLED_BYTES),), U8))

    def run(self, buffers: Sequence[object], arena: np.ndarray) -> np.ndarray:
        """Run on the buffers of the inputs and outputs, and give what the clocks read."""
        readings = np.zeros((self.clocks.used, 2), np.int64)
        self.native(*buffers, readings, arena)
        return readings

    def kernels(self, readings: np.ndarray, seconds: float) -> Iterator[KernelTime]:
        """Where the time of one call went. A loop or a group of tasks comes before its parts."""
        return _Table(self.clocks.slots, readings, seconds).end_to_end(self.body, 0)


def _fastest(run: Callable[[], np.ndarray], most_runs: int) -> tuple[float, np.ndarray, int]:
    """The time and the clock readings of the fastest run, and how many runs there were."""
    runs: list[tuple[float, np.ndarray]] = []
    while len(runs) < most_runs and sum(seconds for seconds, _ in runs[1:]) < _MEASURING_SECONDS:
        start = time.perf_counter()
        readings = run()
        runs.append((time.perf_counter() - start, readings))
        if runs[0][0] > 10 * _MEASURING_SECONDS:
            break
    return *min(runs, key=lambda each: each[0]), len(runs)


def profile(name: str, program: Program, arrays: Sequence[ConcreteArray]) -> Profile:
    """Compile and run a program, and describe its kernels. One with effects runs only once."""
    start, code = time.perf_counter(), Clocked(program)
    compiling = time.perf_counter() - start
    buffers = [array.buffer for array in arrays] + list(map(memory.empty, program.output_types))
    run = functools.partial(code.run, buffers, code.new_arena())
    seconds, readings, runs = _fastest(run, 1 if program.effects else _MOST_RUNS)
    types = program.input_types, program.output_types
    inputs, results = (_size(sum(each.nbytes for each in group)) for group in types)
    table = _Table(code.clocks.slots, readings, seconds)
    measured = Profile("", seconds, table.serial, table.tasks)
    lines = [
        f"{name}: {_duration(seconds)} (best of {runs}), compiled in {_duration(compiling)}",
        f"CPU {code.target.cpu}, threads {thread_count()}",
        f"Memory: inputs {inputs}, results {results}, scratch {_size(code.arena_bytes)}",
        f"Serial share {measured.serial_share:.0%}. By a model of the tasks' times, "
        f"{_MANY_CORES} cores could be {measured.modelled_speedup():.1f}x as fast as one",
        "",
        _COLUMNS.format("time", "share", "runs", "lanes", "threads", "memory", "work"),
        *table.rows(code.body),
    ]
    return replace(measured, text="\n".join(line.rstrip() for line in lines))
