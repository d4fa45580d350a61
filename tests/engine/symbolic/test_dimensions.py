"""Symbolic arithmetic against Python's integers."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from sunsu import export
from sunsu.engine.base.errors import InconclusiveDimensionOperation
from sunsu.engine.base.sizes import max_dim, min_dim
from sunsu.engine.symbolic.polynomials import evaluate

BINARY = operator.add, operator.sub, operator.mul, max_dim, min_dim
DIVISIONS = operator.floordiv, operator.mod


def expression(generator, depth):
    """A random function of two sizes. No divisor in it can be zero."""
    if not depth:
        number = generator.randint(-4, 6)
        return generator.choice([lambda a, b: a, lambda a, b: b, lambda a, b: number])
    left, right = (
        expression(generator, depth - 1),
        expression(generator, generator.randrange(depth)),
    )
    operation, number = generator.choice(BINARY + DIVISIONS), generator.choice([2, 3, 4, -2])
    if operation in DIVISIONS:
        right = generator.choice([lambda a, b: number, lambda a, b: number, lambda a, b: b])
    return lambda a, b: operation(left(a, b), right(a, b))


@pytest.mark.parametrize(
    ("constraints", "holds"),
    [
        ([], lambda a, b: True),
        (["a >= b + 2", "b <= 5"], lambda a, b: a >= b + 2 and b <= 5),
        (["mod(a, 4) == 0"], lambda a, b: a % 4 == 0),
    ],
)
def test_values_and_bounds_of_random_expressions(constraints, holds):
    a, b = export.symbolic_shape("a, b", constraints=constraints)
    points = [each for each in itertools.product([*range(1, 10), 64], repeat=2) if holds(*each)]
    for seed in range(80):
        function = expression(random.Random(seed), 3)
        size = function(a, b)
        low, high = export.symbolic_dim_bounds(size)
        assert a.scope.parse(str(size)) == size
        for point in points:
            value = evaluate(a.scope.terms(size), dict(zip("ab", point)))
            assert low <= value == function(*point) <= high, (seed, size, point)


@pytest.mark.parametrize(
    ("text", "constraints", "bounds"),
    [
        ("2*a + b - 1", [], (2, math.inf)),
        ("a*b - a", [], (0, math.inf)),
        ("mod(a, 3)", [], (0, 2)),
        ("a - 2*floordiv(a, 2)", [], (0, 1)),
        ("min(a, 2) + max(a - 2, 0) - a", [], (0, 0)),
        ("a - c", ["a >= b + 1", "b >= c + 2"], (3, math.inf)),
        ("floordiv(a, 4)", ["a >= 9", "a <= 20"], (2, 5)),
        ("a*b - c", ["a*b == c + 1"], (1, 1)),
        ("floordiv(a*b + a, b + 1) - a", [], (0, 0)),
    ],
)
def test_bounds_are_tight(text, constraints, bounds):
    assert (
        export.symbolic_dim_bounds(*export.symbolic_shape(text, constraints=constraints)) == bounds
    )


def test_sizes_that_are_always_equal_are_one_key():
    a, b = export.symbolic_shape("a, b")
    assert len({-(-a // 2), (a + 1) // 2, a - a // 2}) == 1
    assert a // 2 // 3 == a // 6 and np.prod((a, 2, b)) == 2 * b * a
    assert a != b and a != 1 and a != export.symbolic_shape("a")[0]


def test_the_size_after_many_convolutions_stays_flat():
    (size,) = export.symbolic_shape("h")
    for stride in (1, 2) * 10:
        size = max_dim(0, (size - 3) // stride + 1)
    assert str(size).count("(") == 2


def test_what_cannot_be_decided_raises():
    a, b = export.symbolic_shape("a, b")
    for question in (lambda: a >= b, lambda: a > 1, lambda: int(a), lambda: range(a)):
        with pytest.raises(InconclusiveDimensionOperation, match="'a'"):
            question()
    with pytest.raises(ValueError, match="mixing of symbolic scopes"):
        a + export.symbolic_shape("a")[0]


@pytest.mark.parametrize(
    ("text", "like", "printed"),
    [
        ("(b, 4,)", None, "(b, 4)"),
        ("", None, "()"),
        ("a + b, 5 - a, b*a^2", None, "(b + a, - a + 5, a^2*b)"),
        ("b, _, ...", (None, 2, 3, 4), "(b, 2, 3, 4)"),
        (None, (2, 3), "(2, 3)"),
    ],
)
def test_parsing(text, like, printed):
    assert str(export.symbolic_shape(text, like=like)) == printed


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a b", {}, "Cannot parse"),
        ("a / 2", {}, "Cannot parse"),
        ("print(a, 1)", {}, "Cannot parse"),
        ("a, _", {}, "placeholder"),
        ("..., a", {"like": (1, 2)}, "must come last"),
        ("a", {"like": (1, 2)}, "rank"),
        ("a, 3", {"like": (1, 2)}, "does not match"),
        ("a", {"constraints": ["a > 2"]}, "must have one of"),
        ("a", {"constraints": ["a >= 4", "a <= 3"]}, "Unsatisfiable"),
        ("a", {"constraints": ["a + b == 4"]}, "single term"),
    ],
)
def test_bad_text_is_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        export.symbolic_shape(text, **options)
