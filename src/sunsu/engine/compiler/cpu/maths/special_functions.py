"""Zeta, polygamma, the incomplete gamma and beta functions, and two Bessel functions.

All are computed in float64. A series runs until every lane has converged, and a lane that has
converged stands still, so it does not feel its neighbours.
"""

import functools
import math
from collections.abc import Callable, Sequence

from sunsu.engine.base.dtypes import F32, F64
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable
from sunsu.engine.compiler.cpu.maths import (
    arithmetic,
    coefficients,
    floats,
    gamma_functions,
    powers,
)
from sunsu.engine.compiler.cpu.maths.error_functions import erfc
from sunsu.engine.compiler.cpu.maths.exponentials import exp, expm1
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    like,
    outlined,
    patch,
    polynomial,
    select,
)
from sunsu.engine.compiler.cpu.maths.logarithms import log, log1p
from sunsu.engine.primitives import incomplete_gamma
from sunsu.engine.primitives.incomplete_gamma import Sum

_BERNOULLI = (
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798,
    -174611 / 330,
)  # fmt: skip
_MOST_STEPS = 100_000
_Step = Callable[[Value, list[Value]], tuple[Sequence[Value], Value]]


def _in_double_precision(compute: Callable[..., Value]) -> Callable[..., Value]:
    """Widen the operands, and pass on the relative error at which series may stop."""

    def emit(*operands: Value) -> Value:
        first, function = operands[0], operands[0].function
        wide = [
            x.cast(F64) if x.number is None else function.constant(x.number, F64) for x in operands
        ]
        series = functools.partial(compute, tolerance=floats.pick(first, 2.0**-30, 2.0**-55))
        return floats.register_by_register(series, *function.unify(*wide)).cast(first.dtype)

    return emit


def _iterate(active: Value, start: Sequence[Value], step: _Step) -> list[Value]:
    """Apply `step(k, state) -> (state, go on)` for k = 1, 2, .. in the active lanes.

    A lane that has not stopped after very many steps gives NaN.
    """
    function = active.function
    state, running = [Variable(each) for each in start], Variable(active)
    count = Variable(function.constant(1, F64))
    with function.repeat(lambda: running.get().any() & (count.get() < _MOST_STEPS)):
        old = [each.get() for each in state]
        new, goes_on = step(count.get(), old)
        for variable, before, after in zip(state, old, new):
            variable.set(select(running.get(), after, before))
        running.set(running.get() & goes_on)
        count.set(count.get() + 1)
    return [select(running.get(), math.nan, each.get()) for each in state]


def _is_whole(x: Value) -> Value:
    return floats.round_with("trunc", x).eq(x)


def _log_gamma(x: Value) -> Value:
    return outlined("positive lgamma", gamma_functions.positive_lgamma, x)


def _log_kernel(a: Value, x: Value) -> Value:
    """The logarithm of `x^a exp(-x) / Gamma(a)`."""

    def saddle_point(a: Value, x: Value) -> Value:
        """Its peak, at `x = a`, less a deviance, so that nothing large cancels (Loader, 2000)."""
        excess = x - a
        peak = log(a * (0.5 / math.pi)) * 0.5 - gamma_functions.stirling_error(a)
        ratio = select(absolute(excess) < a * 0.5, log1p(excess / a), log(x / a))
        return peak - (excess - a * ratio)

    direct = a * log(x) - x - _log_gamma(a)
    return patch(direct, a >= 20, lambda: outlined("saddle point", saddle_point, a, x))


# Zeta and polygamma


def _positive_zeta(s: Value, q: Value, tolerance: float) -> Value:
    """The first terms one by one, and the rest by the Euler-Maclaurin formula."""

    def term_at(w: Value) -> Value:
        if s.number in range(2, 9):
            return arithmetic.integer_power(w, -int(s.number))
        return outlined("power", powers.power, w, -s)

    def step(_: Value, state: list[Value]) -> tuple[list[Value], Value]:
        w, total = state[0], state[1]
        term = term_at(w)
        return [w + 1, total + term], (w + 1 < start) & (term > total * tolerance)

    start = s + (12 if tolerance < 1e-12 else 4)
    w, total = _iterate((q < start) & (s > 1), [q, like(q, 0)], step)
    inverse_square, series = 1 / (w * w), like(q, 0)
    for j in reversed(range(1, len(_BERNOULLI) + 1)):
        growth = (s + (2 * j - 1)) * (s + 2 * j) * inverse_square
        series = floats.multiply_add(series, growth, _BERNOULLI[j - 1] / math.factorial(2 * j))
    rest = term_at(w) * (w / (s - 1) + (0.5 + series * s / w))
    return select((w >= start) & (w < math.inf), total + rest, total)


def _zeta(s: Value, q: Value, tolerance: float) -> Value:
    def positive(q: Value) -> Value:
        def compute(q: Value, exponent: Value) -> Value:
            return _positive_zeta(exponent if s.number is None else like(q, s.number), q, tolerance)

        return outlined(("zeta", s.number, tolerance), compute, q, s)

    def negative() -> Value:
        # The terms with a negative base are a difference of two more zeta functions.
        fraction, even = q - floats.round_with("floor", q), _is_whole(s * 0.5)
        mirrored = positive(floats.round_with("ceil", q) - q) - positive(1 - q)
        value = positive(fraction) + select(even, mirrored, -mirrored)
        value = select(_is_whole(q), select(even, math.inf, like(q, math.nan)), value)
        return select(_is_whole(s), value, math.nan)

    result = select(floats.is_nan(q), q, patch(positive(q), q <= 0, negative))
    limit = select(q > 1, 0, select(q.eq(1), 1, select(q > 0, math.inf, like(q, math.nan))))
    return select(
        s > 1, select(s < math.inf, result, limit), select(s.eq(1), math.inf, like(q, math.nan))
    )


def _polygamma(n: Value, x: Value, tolerance: float) -> Value:
    if n.number == 0:
        return gamma_functions.digamma(x)
    if n.number in range(1, 100):
        order = int(n.number)
        return _zeta(like(x, order + 1), x, tolerance) * -(
            (-1) ** order * float(math.factorial(order))
        )
    size = floats.round_with("roundeven", exp(_log_gamma(n + 1))) * _zeta(n + 1, x, tolerance)
    result = select(_is_whole(n * 0.5), -size, size)
    result = patch(result, n.eq(0), lambda: gamma_functions.digamma(x), rare=False)
    return select((n >= 0) & (n < math.inf) & _is_whole(n), result, math.nan)


# The incomplete gamma function. `incomplete_gamma` has its expansions.


def _expansions(a: Value, x: Value, tolerance: float, slopes: bool) -> tuple[Value, Value, Sum]:
    """Which lanes have Q and not P, the factor before the expansion, and the expansion."""
    upper = (x > 1) & (x > a)
    factor = exp(_log_kernel(a, x) - select(upper, 0, log(a)))
    wanted = (factor > 0) & (a > 0) & (a < incomplete_gamma.HUGE_SHAPE)

    def stepper(advance: Callable[..., Sum]) -> _Step:
        def step(k: Value, state: list[Value]) -> tuple[Sum, Value]:
            new = advance(a, x, k, Sum(*state))
            goes_on = absolute(new.term) > new.total * tolerance
            if slopes:
                goes_on |= absolute(new.term_slope) > absolute(new.total_slope) * tolerance
            return new, goes_on

        return step

    starts = incomplete_gamma.fraction_start(a, x), incomplete_gamma.series_start(like(a, 1))
    state = [select(upper, *pair) for pair in zip(*starts)]
    state = _iterate(wanted & ~upper, state, stepper(incomplete_gamma.series_step))
    state = _iterate(wanted & upper, state, stepper(incomplete_gamma.fraction_step))
    return upper, factor, Sum(*state)


def _deviance_series(m: Value) -> Value:
    """`(m - log1p(m)) / m^2`, for `|m| <= 0.05`."""
    return polynomial(-m, [1 / (k + 2) for k in range(12)])


def _huge_shape(a: Value, x: Value) -> tuple[Value, Value, Value]:
    """`m = x / a - 1`, its `_deviance_series`, and the Gaussian of Temme's expansion."""
    # Further out than this, the Gaussian is zero.
    excess = floats.at_least(floats.at_most((x - a) / a, 0.05), -0.05)
    series = _deviance_series(excess)
    return excess, series, exp(-(a * excess * excess * series)) / floats.sqrt(a * (2 * math.pi))


def _slight_upper_tail(a: Value, x: Value) -> Value:
    """Q for a small `a` and `x <= 1`, where P rounds to 1, from the logarithm of DLMF 8.7.3."""
    series = like(x, 0)
    for k in range(18, 0, -1):
        series = (series + 1 / (a + k)) * x * (-1 / k)
    log_factorial = (a * a - a) * polynomial(a, coefficients.LGAMMA_AT_1["double"])
    return -expm1(a * log(x) - log_factorial + log1p(a * series))


def _gamma_tail(a: Value, x: Value, tolerance: float, complement: bool) -> Value:
    upper, factor, expansion = _expansions(a, x, tolerance, slopes=False)
    tail = factor * expansion.total

    def temme() -> Value:
        excess, series, gaussian = _huge_shape(a, x)
        eta = excess * floats.sqrt(series + series)
        first = floats.horner(eta, (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835))
        correction = gaussian * (first + floats.horner(eta, (-1 / 540, -1 / 288)) / a)
        leading = erfc(absolute(eta) * floats.sqrt(a * 0.5)) * 0.5
        return leading + select(upper, correction, -correction)

    tail = patch(tail, a >= incomplete_gamma.HUGE_SHAPE, temme)
    tail = select(x.eq(math.inf) | a.eq(math.inf) | a.eq(0), 0, tail)
    upper |= a.eq(0)
    result = select(upper, tail, 1 - tail) if complement else select(upper, 1 - tail, tail)
    if complement:
        slight = (a > 0) & (a < 0.05) & (x > 0) & ~upper
        result = patch(result, slight, lambda: _slight_upper_tail(a, x))
    defined = (a >= 0) & (x >= 0) & ~(a.eq(x) & (a.eq(0) | a.eq(math.inf)))
    return select(defined, result, math.nan)


def _igamma_grad_a(a: Value, x: Value, tolerance: float) -> Value:
    upper, factor, expansion = _expansions(a, x, tolerance, slopes=True)
    factor_slope = log(x) - gamma_functions.positive_digamma(select(upper, a, a + 1))
    slope = factor * (expansion.total * factor_slope + expansion.total_slope)

    def temme() -> Value:
        excess, series, gaussian = _huge_shape(a, x)
        return gaussian * (excess * series - 1 - (1 / 12) / a)

    slope = patch(select(upper, -slope, slope), a >= incomplete_gamma.HUGE_SHAPE, temme)
    slope = select(x.eq(0) | x.eq(math.inf) | a.eq(math.inf), 0, slope)
    return select((a > 0) & (x >= 0), slope, math.nan)


def _huge_beta(a: Value, b: Value, x: Value) -> Value:
    """Two terms of Temme's expansion (DLMF 8.18.9), which err by about `1 / min(a, b)`."""
    lead = floats.exact_multiply_add(x, a + b, -a)
    deviance = like(x, 0)
    for shape, excess in ((a, lead), (b, -lead)):
        share = floats.at_least(floats.at_most(excess / shape, 0.05), -0.05)
        deviance = deviance + shape * share * share * _deviance_series(share)
    skew = (b - a) / (a + b) * floats.sqrt((1 / a + 1 / b) * (1 / (18 * math.pi)))
    return erfc(floats.copy_sign(floats.sqrt(deviance), -lead)) * 0.5 + skew * exp(-deviance)


def _betainc(a: Value, b: Value, x: Value, tolerance: float) -> Value:
    """The continued fraction DLMF 8.17.22, by Steed's method, from the end where it is quick."""
    n = a + b
    factor = exp(_log_kernel(a, n * x) + _log_kernel(b, n * (1 - x)) - _log_kernel(n, n))
    mirrored = x * (a + b + 2) > a + 1
    p, q, y = select(mirrored, b, a), select(mirrored, a, b), select(mirrored, 1 - x, x)

    def step(k: Value, state: list[Value]) -> tuple[list[Value], Value]:
        total, term, ratio = state
        middle = p + k * 2
        odd = (p + (k - 1)) * (p + q + (k - 1)) * -y / ((middle - 2) * (middle - 1))
        even = k * (q - k) * y / ((middle - 1) * middle)
        before = total
        for numerator in (select(k.eq(1), (p + q) * -y / (p + 1), odd), even):
            product = numerator * ratio
            ratio = 1 / (product + 1)
            term = term * -(product * ratio)
            total = total + term
        return [total, term, ratio], absolute(total - before) > absolute(total) * tolerance

    defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    huge = (a >= 1e10) & (b >= 1e10)
    tail = _iterate(defined & ~huge & (factor > 0), [like(x, 1)] * 3, step)[0] * factor / p
    inside = patch(select(mirrored, 1 - tail, tail), huge, lambda: _huge_beta(a, b, x))
    # An extreme parameter puts all of the distribution's mass at one end.
    at_zero, at_one = a.eq(0) | b.eq(math.inf), b.eq(0) | a.eq(math.inf)
    result = select(at_zero | at_one, at_zero.cast(F64), inside)
    result = select(x.eq(0) | x.eq(1), absolute(x), result)
    return select(defined & ~(at_zero & at_one), result, math.nan)


def _scaled_bessel(x: Value, order: int) -> Value:
    short, wide = x.dtype == F32, x.cast(F64)
    size = absolute(wide)
    tables = (coefficients.I0, coefficients.I0_TAIL), (coefficients.I1, coefficients.I1_TAIL)
    near_terms, far_terms = (floats.fitted(table, wide, short) for table in tables[order])

    def far() -> Value:
        return polynomial(1 / size - 1 / 32, far_terms) / floats.sqrt(size)

    near = polynomial(size * size, near_terms) * exp(-size)
    result = patch(near * size if order else near, size > 16, far, rare=False).cast(x.dtype)
    return floats.copy_sign(result, x) if order else result


zeta = _in_double_precision(_zeta)
polygamma = _in_double_precision(_polygamma)
igamma = _in_double_precision(functools.partial(_gamma_tail, complement=False))
igammac = _in_double_precision(functools.partial(_gamma_tail, complement=True))
igamma_grad_a = _in_double_precision(_igamma_grad_a)
betainc = _in_double_precision(_betainc)
bessel_i0e = functools.partial(_scaled_bessel, order=0)
bessel_i1e = functools.partial(_scaled_bessel, order=1)
