"""The phases of a convolution whose input is dilated, along one spatial axis.

Dilating by `d` puts `d - 1` zeros between the elements. Which taps of the kernel meet an element,
and not a zero, repeats from result to result with a period. The results at one place in that period
are a phase, and each phase is a dense convolution of the undilated input with a few of the taps.
Signal processing calls this the polyphase form.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Run(NamedTuple):
    """Neighbouring phases that read the same elements, so that one product serves them all."""

    start: int  # The element that the first tap meets, in the first period.
    taps: range  # Of the last phase. Those of each phase before it lie one stride further on.
    phases: int = 1


class Polyphase(NamedTuple):
    """One axis of a convolution, with a kernel of `size` and `low` zeros before the input."""

    size: int
    low: int
    stride: int
    input_dilation: int
    kernel_dilation: int

    @property
    def period(self) -> int:
        return self.input_dilation // math.gcd(self.stride, self.input_dilation)

    @property
    def step(self) -> int:
        """How many elements the kernel moves on in a period."""
        return self.stride // math.gcd(self.stride, self.input_dilation)

    @property
    def gap(self) -> int:
        """How many elements apart the taps of a phase fall."""
        return self.kernel_dilation // math.gcd(self.kernel_dilation, self.input_dilation)

    def phase(self, result: int) -> Run:
        """The phase that begins with this result."""
        common = math.gcd(self.kernel_dilation, self.input_dilation)
        place, apart = result * self.stride - self.low, self.input_dilation // common
        first = -(place // common) * pow(self.gap, -1, apart) % apart
        if place % common or first >= self.size:
            return Run(0, range(0))
        start = (place + first * self.kernel_dilation) // self.input_dilation
        return Run(start, range(first, self.size, apart))

    def runs(self) -> tuple[int, list[Run]]:
        """How many results early the first period begins, so that its runs are few, and those."""
        choices = dict.fromkeys([0, (-1 - self.low) % self.period])
        return min(((early, self._runs(early)) for early in choices), key=lambda x: len(x[1]))

    def _runs(self, early: int) -> list[Run]:
        runs: list[Run] = []
        for phase in map(self.phase, range(-early, self.period - early)):
            if runs and self._continues(runs[-1], phase):
                runs[-1] = phase._replace(phases=runs[-1].phases + 1)
            else:
                runs.append(phase)
        return runs

    def _continues(self, run: Run, phase: Run) -> bool:
        moved = [tap - self.stride for tap in run.taps]
        return run.start == phase.start and moved == list(phase.taps)

    def span(self, runs: Iterable[Run]) -> range:
        """The elements from the first that these runs read to the last, in the first period."""
        live = [run for run in runs if run.taps]
        lasts = (run.start + (len(run.taps) - 1) * self.gap for run in live)
        return range(min((run.start for run in live), default=0), max(lasts, default=0) + 1)

    def padding(self, runs: Iterable[Run], periods: int, extent: int) -> tuple[int, int]:
        """What leaves an input of `extent` with just the elements that so many periods span."""
        span = self.span(runs)
        return -span.start, span.stop + (periods - 1) * self.step - extent
