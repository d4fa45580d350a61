"""From a recipe to a random program, as the text of a plain test.

The modules of steps register them as they are imported.
"""

import textwrap
from typing import NamedTuple

from fuzz import array_steps, library_steps, nested_steps, stored_steps  # noqa: F401
from fuzz.scopes import Context, Draft, Scope, names_in, random_shape

import sunsu

IMPORTS = """\
import numpy as np

import sunsu
import sunsu.experimental.sparse
import sunsu.numpy as jnp
import sunsu.scipy
from fuzz.harness import check
from fuzz.vocabulary import *
from sunsu import lax
"""
SIZE_CLASSES = [16, 64, 64, 600, 600, 600, 5000, 5000, 70_000, 400_000]
_ACCURACY = 2e-5  # Of an inexact value, relative to its bound.
_DERIVATIVE_ACCURACY = {"float32": 1e-5, "float64": 1e-7}  # Relative to its largest element.
_INPUTS, _RESULTS, _DONATIONS = range(100, 103)  # The paths of the choices that are not steps.


class Recipe(NamedTuple):
    """A seed, and what to leave out. Whatever is left out, the program's answer is determined."""

    seed: int
    omitted: frozenset[tuple[int, ...]] = frozenset()
    largest: int | None = None


class Written(NamedTuple):
    test: str  # Defines `test_program`.
    paths: list[tuple[int, ...]]  # What could still be left out.
    largest: int


def _namespace():
    exec(IMPORTS, namespace := {})
    return namespace


def _tolerance(value):
    return 0 if value.exact else _ACCURACY * value.bound


def _results(scope, made):
    """The values that nothing reads, and some others, with the error allowed in each."""
    read = set().union(*(names_in(text) - targets for targets, text in scope.lines))
    results = [x for x in made if x.name not in read][-5:] + [scope.pick()]
    allowed = [(x, _tolerance(x)) for x in results]
    allowed += [(x, -_DERIVATIVE_ACCURACY[x.dtype]) for x in scope.derivatives]
    return [pair for pair in allowed if scope.draft.takes((_RESULTS, *pair[0].key))]


def _write(recipe):
    draft = Draft(recipe.seed, recipe.omitted, _namespace())
    scope = Scope(draft, (), Context(0))
    scope.begin((_INPUTS,))
    largest, count = scope.rng.choice(SIZE_CLASSES), scope.rng.randint(2, 5)
    scope.context = Context(largest := recipe.largest or largest)
    memory = scope.one_of("ending", "ending", "ending", "starting", "ordinary")
    kinds = [(scope.one_of(0, 0, 1), scope.dtype()) for _ in range(scope.rng.randint(1, 3))]
    gifts = [number for number in range(len(kinds)) if scope.chance(0.4)]
    shapes = [random_shape(scope.rng, largest) for _ in range(2)]
    scope.keep(*(inputs := [scope.declare(shapes[which], dtype) for which, dtype in kinds]))
    scope.grow(count)
    results = _results(scope, scope.pool[len(inputs) :])
    program = scope.text("program", inputs, f"[{', '.join(x.name for x, _ in results)}]")
    given = [f"given({x.shape}, {x.dtype!r}, {recipe.seed + n})" for n, x in enumerate(inputs)]
    options = {
        "tolerances": [tolerance for _, tolerance in results],
        "donated": tuple(number for number in gifts if draft.takes((_DONATIONS, number))),
        "memory": "ordinary" if "on_devices" in program else memory,
    }
    keywords = ", ".join(f"{name}={value!r}" for name, value in options.items())
    body = f"{program}\n\ninputs = [{', '.join(given)}]\ncheck(program, inputs, {keywords})"
    return Written(f"def test_program():\n{textwrap.indent(body, '    ')}\n", draft.paths, largest)


def write(recipe):
    written = []
    with sunsu.enable_x64(True):
        sunsu.eval_shape(lambda: written.append(_write(recipe)))  # Steps only need types.
    return written[0]


def run(test):
    exec(test, namespace := _namespace())
    namespace["test_program"]()
