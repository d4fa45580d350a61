"""Makes a failing program small, by leaving out all that it can fail without."""

import contextlib
import multiprocessing
import os
import signal

from fuzz.programs import SIZE_CLASSES, run, write

_PATIENCE = 60  # Seconds after which a program counts as hung.


def _attempt(test):
    signal.alarm(_PATIENCE)
    try:
        run(test)
    except AssertionError:
        os._exit(1)
    except Exception:
        os._exit(2)
    os._exit(0)


def _outcome(test):
    """Zero for a pass. It tells a mismatch from an error and from each kind of crash."""
    child = multiprocessing.get_context("fork").Process(target=_attempt, args=(test,))
    child.start()
    child.join()
    return child.exitcode


def _simpler(recipe, written):
    """Changes to try: the largest steps first, and then smaller arrays."""
    for path in sorted(written.paths, key=len):
        yield lambda recipe, path=path: recipe._replace(omitted=recipe.omitted | {path})
    for size in sorted(set(SIZE_CLASSES), reverse=True):
        if size < written.largest:
            yield lambda recipe, size=size: recipe._replace(largest=size)


def shrink(recipe):
    """The shortest test that was found to fail as the recipe's does, or None if that passes."""
    written, before = write(recipe), None
    outcomes = {written.test: (failure := _outcome(written.test))}
    while failure and written.test != before:
        before = written.test
        for change in _simpler(recipe, written):
            with contextlib.suppress(Exception):  # What cannot be written is no simpler.
                candidate = write(change(recipe))
                if candidate.test not in outcomes:
                    outcomes[candidate.test] = _outcome(candidate.test)
                if outcomes[candidate.test] == failure:
                    recipe, written = change(recipe), candidate
    return written.test if failure else None
