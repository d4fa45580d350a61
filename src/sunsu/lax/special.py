"""Special functions, element by element, on real floating-point arrays of one dtype."""

from sunsu.engine.core import Array
from sunsu.engine.primitives import elementwise, special, transcendental
from sunsu.lax.operators import same_rank, unary
from sunsu.numpy.operands import ArrayLike

erf = unary("erf", transcendental.erf, "The error function.")
erfc = unary("erfc", transcendental.erfc, "`1 - erf(x)`, accurate for large `x`.")
erf_inv = unary("erf_inv", transcendental.erf_inv, "The inverse of `erf`.")
lgamma = unary("lgamma", transcendental.lgamma, "The logarithm of the gamma function's magnitude.")
digamma = unary("digamma", transcendental.digamma, "The derivative of `lgamma`.")
bessel_i0e = unary("bessel_i0e", special.bessel_i0e, "The Bessel function I0, times `exp(-|x|)`.")
bessel_i1e = unary("bessel_i1e", special.bessel_i1e, "The Bessel function I1, times `exp(-|x|)`.")


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`-th derivative of `digamma`."""
    return special.polygamma(*same_rank("polygamma", m, x))


def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """Hurwitz's zeta function: the sum of `(q + n) ** -x` over n = 0, 1, 2, ..."""
    return special.zeta(*same_rank("zeta", x, q))


def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return special.igamma(*same_rank("igamma", a, x))


def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate in the upper tail."""
    return special.igammac(*same_rank("igammac", a, x))


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` with respect to `a`."""
    return special.igamma_grad_a(*same_rank("igamma_grad_a", a, x))


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a gamma sample `x` moves with its shape parameter `a`, at a fixed quantile."""
    a, x = same_rank("random_gamma_grad", a, x)
    log_density = (a - 1) * transcendental.log(x) - x - lgamma(a)
    slope = -special.igamma_grad_a(a, x) * transcendental.exp(-log_density)
    return elementwise.select(x == 0, elementwise.like(slope, 0), slope)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return special.betainc(*same_rank("betainc", a, b, x))
