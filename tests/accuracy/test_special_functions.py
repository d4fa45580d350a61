"""The functions of `scipy.special`."""

import functools
from math import inf, nan, pi

import mpmath as mp
import scipy.special
from accuracy.sweep import (
    COMPLEX,
    NEAR_ONE,
    POSITIVE,
    SIGNED,
    UNIT,
    Row,
    assert_covered,
    cases,
    check,
    grid,
    signed,
)
from accuracy.tables import FINITE_GROWTH, limits, rows_of

from sunsu.scipy import special

row = rows_of(special)

SIZES = [1e-21, 3e-5, 0.3, 1.3, 5.3, 19.1, 83.1, 12345.6, 3e9]
NEGATIVE = [-1e-9, -0.3, -2.9, -19.1, -83.1]
SHAPES = [1e-7, 0.3, 1.0, 2.0, 9.7, 350.3, 3e9]
GAUSSIAN = [0.0, *signed([1e-21, 3e-5, 0.3, 1.3, 2.9, 5.3, 8.9, 12.3, 26.1])]
PROBABILITIES = [1e-21, 3e-5, 0.3, 0.7, 0.9993]
PLANE = [complex(*parts) for parts in grid(signed([3e-5, 0.7, 5.3]), [-2.9, 0.3])]


def erfcx(x):
    if abs(x) > 1e4 and x.real > 0:
        return mp.hyp2f0(0.5, 1, -1 / (x * x)) / (mp.sqrt(mp.pi) * x)
    return mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x):
    if x > 0:
        return mp.log1p(-mp.ncdf(-x))
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def newton(function, slope, target, guess):
    """Polishes a double-precision root, doubling its bits at each step."""
    x = mp.mpf(guess)
    for _ in range(mp.mp.prec.bit_length() - 4):
        x -= (function(x) - target) / slope(x)
    return x


def ndtri_exp(y):
    guess = scipy.special.ndtri_exp(float(y))
    return newton(log_ndtr, lambda x: mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2)), y, guess)


def ndtri(p):
    return ndtri_exp(mp.log(p))


def erfinv(x):
    slope = 2 / mp.sqrt(mp.pi)
    return newton(mp.erf, lambda y: slope * mp.exp(-y * y), x, scipy.special.erfinv(float(x)))


def gamma_density(a, x):
    return mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))


def lower_gamma(a, x):
    return x / a * gamma_density(a, x) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a, x):
    with mp.extraprec(int(2 * min(x, 400)) + 40):
        return 1 - lower_gamma(a, x)


def beta_density(a, b, x):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)


def betainc(a, b, x):
    if x > 0.9:
        with mp.extraprec(200):
            return 1 - betainc(b, a, 1 - x)
    return (
        x * (1 - x) / a * beta_density(a, b, x) * mp.hyper([a + b, 1], [a + 1], x, maxterms=10**6)
    )


def quantile(name, function, density):
    def reference(*operands):
        *shapes, p = operands
        guess = getattr(scipy.special, name)(*map(float, operands))
        return newton(*(functools.partial(each, *shapes) for each in (function, density)), p, guess)

    return reference


def betaln(a, b):
    return (mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)).real


def relative_entropy(p, q):
    return p * mp.log(p / q)


def boxcox(logarithm, power):
    return mp.expm1(power * logarithm) / power if power else logarithm


def owens_t(h, a):
    """Owen's series (1956), and for a steep `a` his reflection. Both cancel, so bits are added."""
    with mp.extraprec(int(h * h) + 30):
        if abs(a) > 1:
            first, second = mp.ncdf(-abs(h)), mp.ncdf(-abs(a * h))
            return mp.sign(a) * ((first + second) / 2 - first * second) - owens_t(a * h, 1 / a)
        total, term, partial, j = 0, mp.exp(-h * h / 2), 0, 0
        while abs(a) ** (2 * j) > mp.eps:
            partial += term
            total += (-1) ** j * partial * a ** (2 * j + 1) / (2 * j + 1)
            j, term = j + 1, term * h * h / 2 / (j + 1)
        return total / (2 * mp.pi)


def part(name, position):
    return lambda x: getattr(special, name)(x)[position]


def of_order(name, order, reference, operands, edges=(), **options):
    function = functools.partial(getattr(special, name), order)
    reference = functools.partial(reference, order)
    return row(f"{name} {order}", reference, operands, edges, function, **options)


def complex_row(name, reference, function=None, **options):
    function = function or getattr(special, name)
    return Row(f"{name} complex", function, reference, grid(PLANE), dtypes=COMPLEX, **options)


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


GAMMA_POINTS = grid([1e-7, 0.3, 1.0, 2.0, 9.7], [1e-9, 0.7, 2.9, 41.3])
GAMMA_POINTS += [(350.3, 310.0), (350.3, 390.0), (2e4, 2.01e4)]
BETA_POINTS = grid([1e-3, 1.0, 9.7], [0.3, 2.0], [1e-9, 0.3, 0.9993])
BETA_POINTS += [(350.3, 120.5, 0.71), (2e3, 3e3, 0.41)]
GAMMA_EDGES = {(1, 0): (0, 0, 1), (2, 0): (0, 0, 0, 0, 0, 1), (0.5, 0): (0, 0, inf)}
GAMMA_EDGES |= {(2, inf): (1, 0, 0, 0, 0, 0), (2, -1): nan, (-1, 1): nan}
BETA_EDGES = {(1, 3, 0): (0, 0, 0, 3), (2, 1, 1): (1, 0, 0, 2), (2, 3, 0): (0,) * 9 + (12,)}
BETA_EDGES |= {(0.5, 2, 0): (0, 0, 0, inf), (2, 2, 1.5): nan}
POLES = {0: inf, -2: inf, inf: (inf, inf, 0)}
ENTROPY_EDGES = {(0, 0): 0, (1, 0): inf, (-1, 1): inf, (0, -1): inf, (nan, -1): nan}
MASSES = [1e-30, 1e-9, 0.3, 0.30001, 0.35, 2.9, 2e21]
POWERS = [0.0, *signed([1e-9, 0.06, 1.3])]
BESSEL = [1e-9, 0.3, 2.9, 19.1, 83.1]

ERROR_ROWS = [
    row("erf", mp.erf, GAUSSIAN, limits(1) | {3e38: (1, 0, 0)}, backward=1),
    row("erfc", mp.erfc, GAUSSIAN, limits(0, 2), backward=1),
    row("erfcx", erfcx, GAUSSIAN + POSITIVE[-9:], {inf: (0, 0, 0), -inf: inf}, backward=1),
    row("erfinv", erfinv, [0.0, *signed(UNIT[2:])], {1: (inf, inf), -1: -inf, 1.5: nan}, units=16),
    row("erfcinv", lambda y: -ndtri(y / 2) / mp.sqrt(2), PROBABILITIES + [1.7],
        {0: inf, 1: 0, 2: -inf, 3: nan}, units=32),
    row("ndtr", mp.ncdf, GAUSSIAN, limits(1, 0), backward=1),
    row("log_ndtr", log_ndtr, GAUSSIAN + [-41.3, -350.3, -3e9, -1e17],
        {inf: (0, 0, 0), -inf: (-inf, inf, -1)}, backward=1),
    row("ndtri", ndtri, [1e-36, 0.49997, 1 - 2e-7, *PROBABILITIES],
        {0: (-inf, inf), 1: (inf, inf), -1: nan, 0.5: (0, None, 0)}, units=64),
    row("ndtri_exp", ndtri_exp, [-1e-21, -3e-5, -0.3, -2.9, -350.3, -710.1, -3e9, -3e38],
        {0: inf, -inf: -inf, 1: nan}, units=32),
    row("dawsn", lambda x: x * mp.hyp1f1(1, 1.5, -x * x), GAUSSIAN + [12345.6, -2e21], limits(0),
        units=32),
    complex_row("wofz", lambda z: erfcx(-1j * z), units=32),
    row("fresnel sine", mp.fresnels, GAUSSIAN, {inf: 0.5, -inf: -0.5}, part("fresnel", 0),
        backward=1),
    row("fresnel cosine", mp.fresnelc, GAUSSIAN, {inf: 0.5}, part("fresnel", 1), backward=1),
    row("owens_t", owens_t, ([0.0, 3e-5, -1.3, 5.3], [0.0, 3e-5, -0.3, 2.9]),
        {(0, inf): (0.25, None, 0), (inf, 1): (0,) * 6, (0, 1): 0.125}, units=32),
]  # fmt: skip
GAMMA_ROWS = [
    row("gammaln", lambda x: mp.loggamma(x).real, SIZES + NEGATIVE + [0.9993, 2.0007], POLES,
        backward=1),
    row("loggamma", mp.loggamma, SIZES, {-0.5: nan, 0: inf}),
    complex_row("loggamma", mp.loggamma, units=128),
    row("gamma", mp.gamma, SIZES[:-1] + NEGATIVE, {0: inf, -1: nan, inf: inf, -inf: nan}, units=64,
        backward=1),
    complex_row("gamma", mp.gamma, units=128),
    row("gammasgn", lambda x: mp.sign(mp.gamma(x)), SIZES + NEGATIVE, {-1: nan, inf: 1}),
    row("factorial", mp.factorial, [1e-9, 0.3, 5.0, 30.0], {-1: (0, 0, 0), 0: 1}, backward=2),
    row("digamma", mp.digamma, SIZES + NEGATIVE, {inf: (inf, 0, 0), -1: nan, 0: -inf},
        backward=1),
    row("polygamma", mp.polygamma, ([1, 2, 7], SIZES[1:] + [-2.9]), {(1, inf): (0, 0, 0),
        (nan, nan): None}, lambda n, x: special.polygamma(n.astype(int), x), wrt=[1], units=32),
    row("zeta", mp.zeta, ([1.003, 2.5, 19.1], [0.3, 350.3]), {(1, 1): inf, (inf, 1): 1},
        units=64, backward=1),
    row("zeta of Riemann", mp.zeta, [-19.1, -2.0, -0.3, 0.0, 0.7, 2.5], {1: inf, inf: 1},
        units=512),
    row("multigammaln", lambda a: mp.log(mp.pi) / 2 + mp.loggamma(a) + mp.loggamma(a - 0.5),
        SIZES[3:], (), lambda a: special.multigammaln(a, 2)),
    row("betaln", betaln, (SHAPES, SHAPES + [-0.45]),
        {(-5, 2): float(-mp.log(20)), (1, -3): float(-mp.log(3)), (0, 1): inf, (-1, 2): inf,
         (-1, -1): inf, (2, inf): -inf, (inf, inf): -inf, (-0.5, 0.5): -inf},
        units=32, absolute=16),
    row("beta", mp.beta, ([0.06, *SHAPES[1:-1]], [0.3, 2.0, -2.45, 3e9]),
        {(-5, 2): 0.05, (-3, 1): -1 / 3, (-0.5, 0.5): 0, (0, 1): inf, (2, inf): 0,
         (-1, 0.5): inf}, units=1024),
    row("comb", mp.binomial, ([7.0, 41.3, 3e9], [0.3, 2.0, 5.3]),
        {(5, 0): 1, (5, 5): 1, (5, 6): (0,) * 6, (5, -1): (0,) * 6, (inf, 0): 1}, units=128),
    row("poch", mp.rf, ([0.06, 2.9, 350.3, 3e9, -2.9, -350.3], [0.0, 0.06, 0.45, 2.0, -3.3]),
        {(-3, 2): (6, -5), (0, 2): (0, 1), (-1, 3): (0, -1), (0, 0): 1, (1, -1): inf},
        units=256, backward=1),
    Row("gammainc", special.gammainc, lower_gamma, GAMMA_POINTS, GAMMA_EDGES, units=256,
        backward=2),
    Row("gammaincc", special.gammaincc, upper_gamma, GAMMA_POINTS, {(1, 0): (1, 0, -1)}, units=256,
        backward=2),
    Row("betainc", special.betainc, betainc, BETA_POINTS, BETA_EDGES, units=256, backward=2),
    Row("betainc lopsided", special.betainc, betainc, [(0.5, 1e6, 3e-6)], units=1e5,
        dtypes=["float64"]),
    row("gammaincinv", quantile("gammaincinv", lower_gamma, gamma_density),
        ([0.7, 41.3], [1e-9, 0.7]), {(2, 0): (0, 0), (2, 1): inf, (2, 2): nan}, units=1024),
    row("gammainccinv", quantile("gammainccinv", upper_gamma, lambda a, x: -gamma_density(a, x)),
        ([0.7, 41.3], [1e-9, 0.7]), {(2, 1): (0, 0), (2, 0): inf}, units=4096),
    row("betaincinv", quantile("betaincinv", betainc, beta_density),
        ([0.7], [2.9, 41.3], [1e-9, 0.7]), {(2, 3, 0): (0, 0, 0), (2, 3, 1): (1, 0, 0)}, units=256),
]  # fmt: skip
INFORMATION_ROWS = [
    row("expit", lambda x: 1 / (1 + mp.exp(-x)), FINITE_GROWTH, limits(1, 0)),
    row("logit", lambda p: mp.log(p / (1 - p)), UNIT, {0: (-inf, inf), 1: (inf, inf), 2: nan}),
    row("xlogy", lambda x, y: x * mp.log(y), ([0.0, -2.9, 3e9], MASSES + NEAR_ONE),
        {(0, 0): (0, -inf, 0), (0, inf): 0, (0, nan): nan, (1, 0): -inf}),
    row("xlog1py", lambda x, y: x * mp.log1p(y), ([0.0, -2.9, 3e9], MASSES + [-0.9993]),
        {(0, -1): (0, -inf, 0), (1, -2): nan}),
    row("entr", lambda x: -x * mp.log(x), POSITIVE + NEAR_ONE, {0: (0, inf), -1: -inf, inf: -inf}),
    row("rel_entr", relative_entropy, (MASSES, MASSES), ENTROPY_EDGES | {(0, 2): (0, 0, 0)}),
    row("kl_div", lambda p, q: relative_entropy(p, q) - p + q, (MASSES, [1e-21, 0.30002, 0.4, 3e9]),
        ENTROPY_EDGES | {(0, 2): (2, None, 1), (2, 2): (0, 0, 0, 0.5, -0.5, 0.5)}),
    row("boxcox", lambda x, power: boxcox(mp.log(x), power), (MASSES + [1.0007], POWERS),
        {(0, 2): (-0.5, 0, 0.25), (0, 0): -inf, (0, -1): -inf, (inf, 0): inf, (-1, 2): nan},
        backward=2),
    row("boxcox1p", lambda x, power: boxcox(mp.log1p(x), power), (MASSES[1:] + [-0.9993], POWERS),
        {(-1, 2): (-0.5, 0, 0.25)}, backward=2),
    row("cosm1", lambda x: -2 * mp.sin(x / 2) ** 2, [0.0, *SIGNED], {inf: nan}),
]  # fmt: skip
BESSEL_ROWS = [
    row("i0", lambda x: mp.besseli(0, x), FINITE_GROWTH, {inf: (inf, inf, inf), -inf: inf}),
    row("i1", lambda x: mp.besseli(1, x), FINITE_GROWTH, {inf: (inf, inf), -inf: (-inf, inf)}),
    row("i0e", scaled_bessel(0), signed(SIZES + [29.9, 30.1]), limits(0) | {0: (1, 0)}, units=256),
    row("i1e", scaled_bessel(1), signed(SIZES + [29.9, 30.1]), limits(0) | {0: (0, 0.5)},
        units=256),
    of_order("jn", 0, mp.besselj, [0.0, *signed(BESSEL)], limits(0), units=64, backward=1),
    of_order("jn", -3, mp.besselj, [0.0, *signed(BESSEL)], limits(0), units=128, backward=1),
    of_order("iv", 3, mp.besseli, [0.0, *signed(BESSEL)], {inf: inf, -inf: -inf}, units=128),
    of_order("yn", 1, mp.bessely, BESSEL[:3], {0: -inf, inf: 0, -1: nan}, units=64),
    of_order("kn", 2, mp.besselk, BESSEL[:3], {0: inf, inf: 0, -1: nan}, units=64),
    complex_row("jn", functools.partial(mp.besselj, 2), functools.partial(special.jn, 2), units=64),
    row("bessel_jn", functools.partial(mp.besselj, 2), [0.0, *signed(BESSEL + [14.1, 30.3])], (),
        lambda z: special.bessel_jn(z, v=2)[2], units=64, backward=1),
    row("sph_harm_y", lambda theta, phi: mp.spherharm(3, -2, theta, phi).real,
        ([3e-5, 0.7, 2.9], [0.3, -5.3]), (),
        lambda theta, phi: special.sph_harm_y(3, -2, theta, phi, n_max=3).real, backward=2),
    row("lpmn", lambda z: 2.5 * (3 * z - 7 * z**3) * mp.sqrt(1 - z * z), [-0.9993, -0.3, 0.8], (),
        lambda z: special.lpmn(4, 4, z.ravel())[0][1, 4].reshape(z.shape), backward=2),
    row("lpmn_values", lambda z: -105 * z * mp.sqrt(1 - z * z) ** 3, [-0.9993, -0.3, 0.8], (),
        lambda z: special.lpmn_values(4, 4, z.ravel(), False)[3, 4].reshape(z.shape), backward=2),
]  # fmt: skip
INTEGRAL_ROWS = [
    row("exp1", mp.e1, SIZES[:-2], {0: (inf, -inf), inf: (0, 0, 0), -1: nan}, units=16),
    row("expi", mp.ei, signed(SIZES[:-2] + [0.3725, 90.1, 712.3]),
        {0: -inf, inf: (inf, inf), -inf: (0, 0, 0)}, units=16, backward=1),
    row("expn", mp.expint, ([0, 1, 2, 30], SIZES[1:-2]), {(3, 0): (0.5, -1), (2, inf): (0, 0, 0)},
        wrt=[1], units=32),
    row("sici sine", mp.si, [0.0, *signed(SIZES)], limits(pi / 2), part("sici", 0), backward=1),
    row("sici cosine", mp.ci, SIZES, {0: (-inf, inf), inf: (0, 0)}, part("sici", 1), backward=1),
    row("spence", lambda x: mp.polylog(2, 1 - x).real, [0.3, 0.9993, 1.0, 1.0007, 1.3, 19.1, 3e9],
        {0: (pi**2 / 6, -inf), inf: (-inf, 0), -1: nan}),
    row("hyp1f1", mp.hyp1f1, ([-3.0, 0.0, 2.25], [0.75], [-350.3, -5.3, 0.0, 1e-9, 41.3]),
        {(1, -2, 1): inf, (1, 2, inf): inf, (1, 2, -inf): 0, (-1, 1, 1): 0, (-1, -1, -1): 0},
        units=1024, absolute=128),
    row("hyp2f1", mp.hyp2f1, ([-2.0, 0.55], [-2.3, 1.3], [2.9], [-41.3, 0.0, 0.45, 0.97]),
        {(1, 1, -2, 0.5): inf, (1, 1, 3, 1): 2, (1, 1, 2, 1): inf}, order=1, units=1024,
        backward=2),
    row("hyp2f1 curvature", mp.hyp2f1, ([0.55], [-2.0], [2.9], [0.45]), wrt=[0, 3], units=1024),
    row("hyp1f1 cancelling", mp.hyp1f1, ([-41.3, -120.0, 83.1], [0.75], [-41.3, 19.1]), order=1,
        dtypes=["float64"], units=1e5),
    row("hyp2f1 cancelling", mp.hyp2f1, ([19.1, 2.9], [-12.3], [2.9], [-5.3, 0.45, 0.97]), order=1,
        wrt=[1, 3], dtypes=["float64"], units=1e5),
]  # fmt: skip
ROWS = ERROR_ROWS + GAMMA_ROWS + INFORMATION_ROWS + BESSEL_ROWS + INTEGRAL_ROWS


@cases(ROWS, 3)
def test_values_and_derivatives(row, dtype, compiled):
    check(row, dtype, compiled)


def test_every_function_has_a_row():
    # The first is a table of constants, and the others are those of `nn`.
    assert_covered(special.__all__, ROWS, {"bernoulli", "log_softmax", "logsumexp", "softmax"})
