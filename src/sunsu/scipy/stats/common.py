"""What the distributions share: their operands, their supports, and what lies outside those.

A formula sees only finite points of the support. Elsewhere it gets a stand-in and its result is
replaced, so that no infinite or NaN slope reaches a gradient that is summed over many points.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeAlias

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Tracer
from sunsu.numpy.operands import check_ranks, converted, promote_inexact

Arguments = ParamSpec("Arguments")
Formula: TypeAlias = Callable[..., Array]  # Of a standard point, and then the shape parameters.


def found(test: Formula, *operands: Array) -> Array | None:
    """`test(*operands)`, or None if they are known and it holds nowhere, which is most often so.

    The test uses only operators, so it can first be tried cheaply on NumPy's arrays.
    """
    known = [each.buffer for each in operands if isinstance(each, ConcreteArray)]
    if len(known) == len(operands) and not np.count_nonzero(test(*known)):
        return None
    return test(*operands)


def replaced(x: Array, mask: Array | None, value: Array | float) -> Array:
    """`x` with `value` where `mask` holds."""
    return x if mask is None else jnp.where(mask, value, x)


def evaluate(name: str, function: Formula, *values: ArrayLike) -> Array:
    """`function` of the values in their common float dtype, or in float32 if that is narrower."""
    operands = promote_inexact(name, *values)
    check_ranks(name, operands)
    dtype = operands[0].dtype
    if dtype.itemsize >= 4:
        return function(*operands)
    return converted(function(*(converted(each, dtypes.F32) for each in operands)), dtype)


def are_positive(*parameters: Array) -> Array:
    return functools.reduce(operator.and_, (each > 0 for each in parameters))


def log_one_minus_exp(x: Array) -> Array:
    """`log(1 - exp(x))` for `x <= 0`, accurate at both ends (Maechler, 2012)."""
    near = x > -math.log(2)
    small, large = jnp.where(near, x, -1), jnp.where(near, -1, x)
    return jnp.where(near, jnp.log(-jnp.expm1(small)), jnp.log1p(-jnp.exp(large)))


def log_one_plus_square(x: Array) -> Array:
    """`log(1 + x**2)`, also where the square or its derivatives would overflow."""
    is_huge = found(lambda x: abs(x) > 2.0 ** (6 * x.dtype.itemsize + 4), x)
    if is_huge is None:
        return jnp.log1p(x * x)
    logarithm = jnp.log1p(jnp.where(is_huge, abs(x), x * x))
    return jnp.where(is_huge, 2 * logarithm, logarithm)


# Each function of a point: its values below and above the support, and what it is.
_FUNCTIONS = {
    "logpdf": (-math.inf, -math.inf, "The logarithm of the probability density."),
    "pdf": (0, 0, "The probability density."),
    "cdf": (0, 1, "The probability of a value of at most `x`."),
    "logcdf": (-math.inf, 0, "The logarithm of `cdf`."),
    "sf": (1, 0, "The probability of a value above `x`."),
    "logsf": (0, -math.inf, "The logarithm of `sf`."),
}


def placed(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> tuple[ArrayLike, ...]:
    """The signature of a distribution with no shape parameter."""
    return x, loc, scale


@dataclass(frozen=True)
class Continuous:
    """The distributions of `loc + scale * z`, for a standard `z` that may have shape parameters.

    The formula for `pdf`, like that for `logpdf`, is the logarithm of the density of `z`.

    Attributes:
        support: the least `z`, the greatest, and one between them, as a function of the shapes.
        valid: where the shapes are valid. Elsewhere every result is NaN.
        signed: whether a scale may be negative, as JAX allows for some symmetric distributions.
    """

    name: str
    support: Callable[..., tuple[Array | float, ...]] = lambda *_: (-math.inf, math.inf, 0.5)
    valid: Formula = are_positive
    signed: bool = False

    def _checked(self, result: Array, scale: Array, shapes: tuple[Array, ...]) -> Array:
        if not self.signed:
            result = replaced(result, found(lambda scale: scale <= 0, scale), math.nan)
        return _where_valid(result, self.valid, shapes) if shapes else result

    def apply(self, name: str, formula: Formula, *values: ArrayLike) -> Array:
        """The function called `name`, of `x`, `loc`, `scale` and the shapes."""
        first, last, _ = _FUNCTIONS[name]

        def apply(x: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
            offset, (low, high, inner) = x - loc, self.support(*shapes)
            z = offset / scale
            below, above = _beyond(z, low, operator.lt), _beyond(z, high, operator.gt)
            outside = below if above is None else above if below is None else below | above
            if isinstance(scale, Tracer):  # Its slope has the offset as a factor.
                z = replaced(offset, outside, 0) / scale
            result = formula(replaced(z, outside, inner), *shapes)
            if name in ("logpdf", "pdf"):
                result -= jnp.log(abs(scale) if self.signed else scale)
                result = jnp.exp(result) if name == "pdf" else result
            else:
                result, outside = replaced(result, below, first), above
            return self._checked(replaced(result, outside, last), scale, shapes)

        return evaluate(self.name, apply, *values)

    def define(
        self, name: str, formula: Formula, signature: Callable[Arguments, tuple[ArrayLike, ...]]
    ) -> Callable[Arguments, Array]:
        """The public function called `name`. `signature` puts its arguments in `apply`'s order."""

        @functools.wraps(signature)
        def function(*args: Arguments.args, **keywords: Arguments.kwargs) -> Array:
            return self.apply(name, formula, *signature(*args, **keywords))

        function.__name__ = function.__qualname__ = name
        function.__module__, function.__doc__ = f"{__package__}.{self.name}", _FUNCTIONS[name][2]
        return function

    def quantile(self, formula: Formula, *values: ArrayLike) -> Array:
        """The formula gives `z`. The values are a probability, `loc`, `scale` and the shapes."""

        def apply(q: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
            outside = found(lambda q: (q < 0) | (q > 1), q)
            result = loc + scale * formula(replaced(q, outside, 0.5), *shapes)
            return self._checked(replaced(result, outside, math.nan), scale, shapes)

        return evaluate(self.name, apply, *values)


def _beyond(z: Array, end: Array | float, compare: Formula) -> Array | None:
    """Where `z` is past one end of the support, or is infinite on that side."""
    infinity = -math.inf if compare is operator.lt else math.inf
    if isinstance(end, Array):
        return found(lambda z, end: compare(z, end) | (z == infinity), z, end)
    return found(lambda z: z == infinity if end == infinity else compare(z, end), z)


def _where_valid(result: Array, valid: Formula, shapes: tuple[Array, ...]) -> Array:
    return replaced(result, found(lambda *shapes: ~valid(*shapes), *shapes), math.nan)


def positive_half(*shapes: Array) -> tuple[float, float, float]:
    """The support of a distribution of positive numbers."""
    return 0, math.inf, 0.5


@dataclass(frozen=True)
class Discrete:
    """The distributions of `loc + first + count`, for a whole `count` from zero up.

    Each method takes a formula for `count`, and then `k`, `loc` and the shapes.

    Attributes:
        valid: where the shapes are valid. Elsewhere every result is NaN.
        beyond: where a count, given with the shapes, is past the last.
    """

    name: str
    valid: Formula
    beyond: Formula = lambda count, *_: count == math.inf
    first: int = 0

    def _is_outside(self, count: Array, *shapes: Array) -> Array:
        whole = count.round()
        return (count < 0) | (count < whole) | (count > whole) | self.beyond(count, *shapes)

    def _apply(self, formula: Formula, elsewhere: float, *values: ArrayLike) -> Array:
        def apply(k: Array, loc: Array, *shapes: Array) -> Array:
            count = k - (loc + self.first) if self.first else k - loc
            outside = found(self._is_outside, count, *shapes)
            result = formula(replaced(count, outside, 0), *shapes)
            return _where_valid(replaced(result, outside, elsewhere), self.valid, shapes)

        return evaluate(self.name, apply, *values)

    def log_mass(self, formula: Formula, *values: ArrayLike) -> Array:
        return self._apply(formula, -math.inf, *values)

    def mass(self, formula: Formula, *values: ArrayLike) -> Array:
        return self._apply(formula, 0, *values)


def is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def mass_at_any_chance(
    log_mass: Callable[[Array], Array],
    parameter: Array,
    count: Array,
    chance: Array,
    *terms: Array | float,
) -> Array:
    """`exp(log_mass(parameter))`, with its derivatives also where `count` events have no `chance`.

    There the logarithm has none. With the `terms` a, b and c, the mass is to second order
    `a t (1 - b t)` for one event of chance `t`, and `c t**2` for two.
    """
    is_impossible = found(lambda count, chance: (chance == 0) & (count > 0), count, chance)
    mass = jnp.exp(log_mass(replaced(parameter, is_impossible, 0.5)))
    if is_impossible is None:
        return mass
    a, b, c = terms
    rare = jnp.where(count == 1, a * (1 - b * chance), jnp.where(count == 2, c * chance, 0))
    return jnp.where(is_impossible, chance * rare, mass)
