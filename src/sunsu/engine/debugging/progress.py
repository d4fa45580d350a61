"""`progress`: a tqdm bar for a compiled loop.

The loop counts its steps in native code, and calls Python only at the step that the bar asked for.
The bar aims at ten calls a second, so even a step of a few nanoseconds is hardly slowed.
"""

import functools
import threading
import time
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sunsu.engine import core
from sunsu.engine.base.dtypes import I64
from sunsu.engine.control.bodies import WrappedBody
from sunsu.engine.control.cond import cond
from sunsu.engine.control.loops import fori_loop
from sunsu.engine.control.scan import scan
from sunsu.engine.core import Array, ArrayType, BatchAxis, Batched, Flags, MultiPrimitive, PyTree
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.reductions import reduce
from sunsu.engine.transforms.functions import Function, check_callable, wraps

_INTERVAL_SECONDS = 0.1
_MOST_GROWTH = 8  # Of the gap between updates, as the first steps say little about the rest.
_FEWEST_UPDATES = 20


class _Bar(threading.local):
    """The bar of the loop that this thread is running."""

    def __init__(self, options: dict[str, object]) -> None:
        self.options = options
        self.shown: Any = None
        self.done, self.time = 0, 0.0

    def update(self, done: int, total: int) -> int:
        """Show that `done` steps have finished, and say at which step to call again."""
        if not done:
            self.close()  # That of an interrupted run.
            from tqdm.auto import tqdm  # It takes long to import, and few programs need it.

            self.shown = tqdm(total=total, **self.options)
            self.done = 0
        now, steps = time.perf_counter(), done - self.done
        gap = steps * min(_MOST_GROWTH, _INTERVAL_SECONDS / max(now - self.time, 1e-9))
        self.done, self.time = done, now
        if self.shown is not None:
            self.shown.update(steps)
        if done >= total:
            self.close()
        return min(total, done + max(1, min(int(gap), total // _FEWEST_UPDATES)))

    def close(self) -> None:
        if self.shown is not None:
            self.shown.close()
        self.shown = None


def _batch(axis: BatchAxis, batched: Flags, *counts: Array, bar: _Bar) -> Batched:
    """Loops that vmap runs side by side share a bar, which follows the longest."""
    longest = [reduce(x, axes=tuple(range(x.ndim)), operation="maximum") for x in counts]
    return _update(*longest, bar=bar), (False,)


_update: MultiPrimitive = MultiPrimitive(
    "progress",
    infer=lambda done, total, bar: [ArrayType((), I64)],
    evaluate=lambda done, total, bar: [np.int64(bar.update(int(min(done, total)), int(total)))],
    batch=_batch,
    effects=lambda bar: {"debug"},
    holds_programs=True,
)


class Count(NamedTuple):
    """What a loop carries for its bar."""

    done: Array
    due: Array
    total: Array


class Progress(WrappedBody):
    """A loop's body with a bar."""

    def __init__(self, body: Function, options: dict[str, object]) -> None:
        self._body, self._bar, self.__name__ = body, _Bar(options), "body"
        wraps(body, self)
        # Loops remember the traces of a function for as long as it lives.
        self._scan = wraps(body, lambda state, x: self._scan_step(state[0], state[1], x))
        self._fori = wraps(body, lambda i, state: (body(i, state[0]), self._next(state[1])))

    def scan(self, init: PyTree, xs: PyTree, length: int, reverse: bool) -> tuple[PyTree, PyTree]:
        start = self._start(core.constant(0, I64), core.constant(length, I64))
        (carry, _), ys = scan(self._scan, (init, start), xs, length, reverse)
        return carry, ys

    def fori_loop(self, lower: Array, upper: Array, init: PyTree) -> PyTree:
        start = self._start(elementwise.cast(lower, I64), elementwise.cast(upper, I64))
        return fori_loop(lower, upper, self._fori, (init, start))[0]

    def _start(self, first: Array, last: Array) -> Count:
        """Open the bar, for a loop over `range(first, last)`."""
        zero = core.constant(0, I64)
        total = elementwise.maximum(elementwise.subtract(last, first), zero)
        (due,) = _update(zero, total, bar=self._bar)
        return Count(zero, due, total)

    def _next(self, count: Count) -> Count:
        count = count._replace(done=elementwise.add(count.done, core.constant(1, I64)))
        is_due = elementwise.less_equal(count.due, count.done)
        return count._replace(due=cond(is_due, self._show, lambda count: count.due, count))

    def _show(self, count: Count) -> Array:
        return _update(count.done, count.total, bar=self._bar)[0]

    def _scan_step(self, carry: PyTree, count: Count, x: PyTree) -> PyTree:
        result = self._body(carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("scan body output must be a pair (carry, y).")
        return (result[0], self._next(count)), result[1]

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            f"progress({self.__name__}) must itself be the body of a scan or a fori_loop. "
            "Apply progress last, outside any other decorator."
        )


def progress(body: Function | None = None, /, **options: object) -> Function:
    """Make the body of a `scan` or `fori_loop` show a progress bar while the loop runs.

    Write `lax.scan(progress(step), init, xs)`, or decorate the step. The keywords are tqdm's, such
    as `desc`, `unit` and `file`. With only keywords, this returns a decorator.

    Example:
        >>> body = sunsu.progress(lambda i, total: total + i, desc="adding")
        >>> print(lax.fori_loop(0, 1000, body, 0))
        499500
    """
    if "total" in options:
        raise TypeError("progress takes its total from the loop, so leave `total` out.")
    if body is None:
        return functools.partial(progress, **options)
    check_callable(body, "progress")
    return Progress(body, options)
