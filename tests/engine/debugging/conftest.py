"""Finds the line that a test expects an error to name."""

import inspect
import re

import pytest


@pytest.fixture
def culprit():
    """A pattern for the file and line in a function that end with `# culprit`."""

    def pattern(function):
        lines, first = inspect.getsourcelines(function)
        (offset,) = (n for n, line in enumerate(lines) if line.rstrip().endswith("# culprit"))
        return re.escape(f"{function.__code__.co_filename}:{first + offset}: ")

    return pattern
