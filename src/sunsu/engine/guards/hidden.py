"""Hidden state that a traced function reads: random generators, iterators and the clock."""

import datetime
import os
import pickle
import sys
import threading
import time
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from sunsu.engine.core import Source, StagingTrace
from sunsu.engine.core.source import author_of
from sunsu.engine.core.trace import running_traces
from sunsu.engine.guards.paths import is_a
from sunsu.engine.guards.reports import Finding

_CLOCK_NAMES = ("time", "perf_counter", "monotonic", "process_time")
_CLOCKS = {id(getattr(time, name + unit)) for name in _CLOCK_NAMES for unit in ("", "_ns")}
_CLOCKS |= {id(vars(datetime.datetime)[name]) for name in ("now", "utcnow")}
_CLOCKS |= {id(vars(datetime.date)["today"])}
_WORKERS = ("concurrent.futures.thread", "multiprocessing.pool")

_USE_A_KEY = "take a key as an argument and draw with jax.random."
_PASS_IT = "read it outside, and pass the value as an argument."


def _imported(name: str) -> Any:
    """A module, unless it is absent or another thread is still in the middle of importing it."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def _generator_behind(value: object) -> Any:
    """The random generator that `value` is, or is a method of."""
    if type(value) is types.FunctionType:
        return None
    kinds: list[type] = []
    if numpy_random := _imported("numpy.random"):
        kinds += [numpy_random.RandomState, numpy_random.Generator]
    if python_random := _imported("random"):
        kinds.append(python_random.Random)
    if type(value) is types.MethodType or type(value) is types.BuiltinMethodType:
        value = value.__self__
    elif numpy_random and value is numpy_random.seed:
        value = numpy_random.normal.__self__
    return value if is_a(value, tuple(kinds)) else None


def _generator_state(generator: object) -> object:
    try:
        return pickle.dumps(generator)
    except (NotImplementedError, pickle.PicklingError, AttributeError):
        return object()  # The system's generator has no state to compare, and never repeats.


def _asks_the_system(value: object) -> bool:
    return value is os.urandom or (
        type(value) is types.FunctionType and value.__module__ == "secrets"
    )


def is_hidden_source(value: object) -> bool:
    return id(value) in _CLOCKS or _asks_the_system(value) or _generator_behind(value) is not None


def makes_generators(value: object, name: str) -> bool:
    """Whether `value` is the function or class of this name in NumPy's or Python's module."""
    modules = filter(None, map(_imported, ("numpy.random", "random")))
    return any(value is vars(module).get(name) for module in modules)


def _numpy_state(module: Any) -> object:
    state = module.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        return repr(state)
    # Its 624 words are slow to compare, and change together. A normal draw may use a spare number.
    return state["state"]["pos"], state["state"]["key"][0], state["has_gauss"]


class _Globals(NamedTuple):
    """The states of the two global generators, and signs of other work."""

    numpy: object
    python: object
    modules: int
    equations: int

    @classmethod
    def now(cls) -> "_Globals":
        numpy, python = _imported("numpy.random"), _imported("random")
        staged = (len(each.equations) for each in running_traces() if type(each) is StagingTrace)
        return cls(
            numpy and _numpy_state(numpy),
            python and python.getstate(),
            len(sys.modules),
            next(staged, 0),
        )

    def drawn_since(self, before: "_Globals") -> str | None:
        """The module whose generator gave numbers that a call probably handed to its caller."""
        if self.modules != before.modules:  # Some packages draw as they are imported.
            return None
        if self.numpy != before.numpy:
            return "numpy.random"
        # Checkers of annotations pick items at random, around functions that compute on arrays.
        is_drawn = self.python != before.python and self.equations == before.equations
        return "random" if is_drawn else None


def _others_may_draw() -> bool:
    """Whether another thread may be preparing data, with the same global generators."""
    for thread, top in sys._current_frames().items():
        frame = None if thread == threading.get_ident() else top
        while frame is not None:
            module, code = frame.f_globals.get("__name__"), frame.f_code
            is_producer = module in _WORKERS or (module, code.co_name) == ("queue", "put")
            if is_producer or author_of(code.co_filename) == "user":
                return True
            frame = frame.f_back
    return False


class Hidden:
    """The hidden state that one trace reads.

    Attributes:
        random, other: what each line read.
        generators: by address, each one with its state before, and the lines that used it.
        call: the line that is calling a package, and the global generators before it did.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.random: dict[Source, str] = {}
        self.other: dict[Source, str] = {}
        self.generators: dict[int, tuple[object, object, dict[Source, str]]] = {}
        self.call: tuple[Source, _Globals] | None = None

    def consult(self, value: object, text: str, source: Source) -> None:
        """A generator, an iterator or a clock is about to be used."""
        if (generator := _generator_behind(value)) is None:
            (self.random if _asks_the_system(value) else self.other)[source] = text
            return
        if id(generator) not in self.generators:
            self.generators[id(generator)] = generator, _generator_state(generator), {}
        self.generators[id(generator)][2][source] = text

    def before_package(self, source: Source) -> None:
        """A line is about to call a package, which may draw from a global generator for it."""
        if self.call is None or self.call[0] != source:
            self.call = source, _Globals.now()

    def after_call(self, source: Source) -> None:
        """Some call has returned. Until its line ends, it may only have been for an argument."""
        assert self.call is not None
        (line, before), now = self.call, _Globals.now()
        if (module := now.drawn_since(before)) and not _others_may_draw():
            self.random.setdefault(line, module)
        self.call = (line, now) if source == line else None

    def randomness(self, consequence: str) -> Iterator[Finding]:
        """Findings for the generators that were drawn from."""
        drawn = dict(self.random)
        for generator, before, lines in self.generators.values():
            if _generator_state(generator) != before:
                drawn |= lines
        for source, text in drawn.items():
            problem = f"{self.name} uses the hidden random state of `{text}`, so {consequence}."
            yield Finding("effects", source, source, problem, _USE_A_KEY)

    def findings(self) -> Iterator[Finding]:
        yield from self.randomness("every run repeats the numbers drawn while it was traced")
        for source, text in self.other.items():
            problem = f"{self.name} reads `{text}` only while it is traced, not each time it runs."
            yield Finding("effects", source, source, problem, _PASS_IT)
