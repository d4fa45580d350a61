"""Where one run of a program ends and the next begins, inside one process.

A notebook's cell is run again, and tests share a key. Neither is reuse, so each use of a key is
dated by its era, and only those of the present one count.
"""

from sunsu.engine.core.source import notebook_shell

TIMERS = ("<magic-timeit>", "<timeit-src>")  # The files of the loops that `timeit` writes.


class _Calendar:
    era = 0


calendar = _Calendar()


def forget_uses(*event: object) -> None:
    """Let every key be used once more."""
    calendar.era += 1


if (_shell := notebook_shell()) is not None:
    _shell.events.register("pre_run_cell", forget_uses)
