"""Fit the polynomials of the compiled maths functions, and write `maths/coefficients.py`.

    python tools/fit_coefficients.py

Each polynomial starts as the Chebyshev interpolant, computed with 60 digits. Lawson's iteration
then corrects it toward the least maximum of the weighted error, which is the relative error that
it causes in the function. The coefficients are rounded one by one, lowest first, and the later
ones are fitted again to make up for each rounding.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 60
OUTPUT = Path(__file__).parents[1] / "src/sunsu/engine/compiler/cpu/maths/coefficients.py"
PRECISIONS = {"single": np.float32, "double": np.float64, "short": np.float64}

HEADER = '''"""Polynomial coefficients, constant term first. Written by `tools/fit_coefficients.py`.

Each table is named after its formula. "single" serves float32, "double" serves float64, and
"short" serves float32 results that are computed in float64. A comment gives the largest relative
error that the polynomial adds, before any rounding in its evaluation.
"""

# fmt: off
'''


class Fit(NamedTuple):
    """`P` should equal `target` on an interval. An error in it costs `weight` times as much."""

    formula: str
    target: Callable
    weight: Callable
    intervals: dict  # For each precision: low, high and the number of coefficients.


def over(low, high, **counts):
    return {precision: (low, high, count) for precision, count in counts.items()}


def odd_tail(function):
    """The target and weight for `function(x) = x + x^3 P(x^2)`."""
    return (
        lambda s: (function(mp.sqrt(s)) / mp.sqrt(s) - 1) / s,
        lambda s: s * mp.sqrt(s) / function(mp.sqrt(s)),
    )


def relative(function):
    return function, lambda x: 1 / function(x)


def scaled_erfc(centre):
    def whole(t):
        x = centre * (t + 0.5) / (0.5 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    return lambda t: (whole(t) - 1) / (t + 0.5), lambda t: (t + 0.5) / whole(t)


def stirling(s):
    x = 1 / mp.sqrt(s)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_tail(s):
    x = 1 / mp.sqrt(s)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / s


def bessel_near(order):
    return relative(lambda s: mp.besseli(order, mp.sqrt(s)) / mp.sqrt(s) ** order)


def bessel_far(order):
    def whole(t):
        x = 1 / (t + mp.mpf(1) / 32)
        return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)

    return relative(whole)


HALF_LN2, QUARTER_PI = 0.3467, 0.792  # With room for a quotient that rounds the wrong way.
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)

FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        over(-HALF_LN2, HALF_LN2, single=5, double=11),
    ),
    "EXP2": Fit(
        "2^r = 1 + r P(r)",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        over(-0.5, 0.5, single=6, double=11, short=7),
    ),
    "EXPM1": Fit(
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        over(-HALF_LN2, HALF_LN2, single=5, double=11),
    ),
    "LOG1P": Fit(
        "log1p(f) = f + f^2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        over(-0.25, 0.5, single=8),
    ),
    "ATANH": Fit(
        "atanh(x) = x + x^3 P(x^2)", *odd_tail(mp.atanh), over(0, 0.04, double=8, short=5)
    ),
    "ATANH_TAIL": Fit(
        "atanh(x) = x + x^3 / 3 + x^5 P(x^2)",
        lambda s: (mp.atanh(mp.sqrt(s)) / mp.sqrt(s) - 1 - s / 3) / s**2,
        lambda s: s**2,
        over(0, 0.04, double=9),
    ),
    "SIN": Fit(
        "sin(x) = x + x^3 P(x^2)", *odd_tail(mp.sin), over(0, QUARTER_PI**2, single=3, double=6)
    ),
    "COS": Fit(
        "cos(x) = 1 + x^2 P(x^2)",
        lambda s: (mp.cos(mp.sqrt(s)) - 1) / s,
        lambda s: s / mp.cos(mp.sqrt(s)),
        over(0, QUARTER_PI**2, single=3, double=7),
    ),
    "TAN": Fit(
        "tan(x) = x + x^3 P(x^2)", *odd_tail(mp.tan), over(0, QUARTER_PI**2, single=6, double=14)
    ),
    "ASIN": Fit("asin(x) = x + x^3 P(x^2)", *odd_tail(mp.asin), over(0, 0.25, single=5, double=12)),
    "ATAN": Fit("atan(x) = x + x^3 P(x^2)", *odd_tail(mp.atan), over(0, 1, single=8, double=20)),
    "ERF": Fit(
        "erf(x) = x + x P(x^2)",
        lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s) - 1,
        lambda s: mp.sqrt(s) / mp.erf(mp.sqrt(s)),
        over(0, 1, single=6, double=12),
    ),
    "ERF_TAIL": Fit(
        "erf(x) = 1 - 2^P(x)",
        lambda x: mp.log(mp.erfc(x), 2),
        lambda x: mp.ln2 * mp.erfc(x) / mp.erf(x),
        over(1, 4, single=7),
    ),
    "ERFC": Fit(
        "(1 + 2x) exp(x^2) erfc(x) = 1 + u P(u - 1/2), where u = x / (x + 3)",
        *scaled_erfc(3),
        {"single": (-0.5, 0.272, 9), "double": (-0.5, 0.402, 22)},
    ),
    "LGAMMA_AT_1": Fit(
        "lgamma(1 + z) = z (z - 1) P(z)",
        *relative(lambda z: mp.loggamma(1 + z) / (z * (z - 1))),
        over(-0.5, 0.5, double=28, short=14),
    ),
    "LGAMMA_AT_2": Fit(
        "lgamma(2 + z) = z P(z)",
        *relative(lambda z: mp.loggamma(2 + z) / z),
        over(-0.5, 1.5, double=25, short=13),
    ),
    "STIRLING": Fit(
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        stirling,
        lambda s: mp.sqrt(s) / mp.loggamma(1 / mp.sqrt(s)),
        over(0, 1 / 3.5**2, double=9, short=4),
    ),
    "DIGAMMA": Fit(
        "digamma(x) = (x - root) P(x - 7/4)",
        *relative(lambda z: mp.digamma(z + 1.75) / (z + 1.75 - DIGAMMA_ROOT)),
        over(-0.75, 0.75, double=26, short=14),
    ),
    "DIGAMMA_TAIL": Fit(
        "digamma(x) = log(x) - 1 / (2x) - P(1 / x^2) / x^2",
        digamma_tail,
        lambda s: s / mp.digamma(1 / mp.sqrt(s)),
        over(0, 1 / 2.5**2, double=12, short=5),
    ),
    "I0": Fit("I0(x) = P(x^2)", *bessel_near(0), over(0, 256, double=22, short=16)),
    "I1": Fit("I1(x) = x P(x^2)", *bessel_near(1), over(0, 256, double=22, short=16)),
    "I0_TAIL": Fit(
        "I0(x) exp(-x) sqrt(x) = P(1/x - 1/32)",
        *bessel_far(0),
        over(-1 / 32, 1 / 32, double=12, short=5),
    ),
    "I1_TAIL": Fit(
        "I1(x) exp(-x) sqrt(x) = P(1/x - 1/32)",
        *bessel_far(1),
        over(-1 / 32, 1 / 32, double=12, short=5),
    ),
}


def nodes(low, high, count):
    """Chebyshev points, nudged so that none falls on a removable singularity."""
    angles = (mp.pi * (at + 0.499) / count for at in range(count))
    return [low + (high - low) * (1 + mp.cos(angle)) / 2 for angle in angles]


def least_maximum(basis, residual):
    """Lawson's iteration: least squares, with more and more weight on the worst points."""
    emphasis, norms = np.ones(len(residual)), np.abs(basis).max(axis=0)
    for _ in range(60):
        root = np.sqrt(emphasis)
        step = np.linalg.lstsq(basis / norms * root[:, None], residual * root, 1e-15)[0] / norms
        emphasis *= np.abs(residual - basis @ step) + 1e-300
        emphasis /= emphasis.max()
    return step


def solve(fit, low, high, count, dtype):
    """The rounded coefficients, and their largest weighted error."""
    points = nodes(low, high, count)
    powers = mp.matrix([[x**power for power in range(count)] for x in points])
    exact = list(mp.lu_solve(powers, [fit.target(x) for x in points]))
    grid = nodes(low, high, 300)
    weights = np.array([float(abs(fit.weight(x))) for x in grid])
    errors = [fit.target(x) - sum(c * x**power for power, c in enumerate(exact)) for x in grid]
    residual = weights * np.array(errors, float)
    basis = weights[:, None] * np.vander(np.array(grid, float), count, increasing=True)
    for at in range(count):
        step = least_maximum(basis[:, at:], residual)
        step[0] = float(float(dtype(float(exact[at] + step[0]))) - exact[at])
        residual -= basis[:, at:] @ step
        exact[at:] = [value + change for value, change in zip(exact[at:], step)]
    return [dtype(float(value)) for value in exact], np.abs(residual).max()


def table(name, fit):
    lines = [f"# {fit.formula}", f"{name} = {{"]
    for precision, (low, high, count) in fit.intervals.items():
        numbers, error = solve(fit, mp.mpf(low), mp.mpf(high), count, PRECISIONS[precision])
        lines.append(f'    "{precision}": (  # {error:.1e} on [{low:.4g}, {high:.4g}]')
        width = 5 if precision == "single" else 3
        for at in range(0, count, width):
            lines.append(" " * 8 + " ".join(f"{each!s}," for each in numbers[at : at + width]))
        lines.append("    ),")
    return "\n".join([*lines, "}\n"])


if __name__ == "__main__":
    OUTPUT.write_text("\n".join([HEADER, *(table(name, fit) for name, fit in FITS.items())]))
