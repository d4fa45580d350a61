"""Special functions, element by element, on real floating-point arrays of one dtype."""

from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.lax import incomplete
from sunsu.lax.operators import same_rank, unary
from sunsu.numpy import bessel
from sunsu.numpy.slopes import widened

erf = unary("erf", transcendental.erf, "The error function.")
erfc = unary("erfc", transcendental.erfc, "`1 - erf(x)`, accurate for large `x`.")
erf_inv = unary("erf_inv", transcendental.erf_inv, "The inverse of `erf`.")
lgamma = unary("lgamma", transcendental.lgamma, "The logarithm of the gamma function's magnitude.")
digamma = unary("digamma", transcendental.digamma, "The derivative of `lgamma`.")
bessel_i0e = unary("bessel_i0e", bessel.i0e, "The Bessel function I0, times `exp(-|x|)`.")
bessel_i1e = unary("bessel_i1e", bessel.i1e, "The Bessel function I1, times `exp(-|x|)`.")


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`-th derivative of `digamma`."""
    return transcendental.polygamma(*same_rank("polygamma", m, x))


def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """Hurwitz's zeta function: the sum of `(q + n) ** -x` over n = 0, 1, 2, ..."""
    return transcendental.zeta(*same_rank("zeta", x, q))


def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return incomplete.igamma(*same_rank("igamma", a, x))


def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate in the upper tail."""
    return incomplete.igammac(*same_rank("igammac", a, x))


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` with respect to `a`."""
    return incomplete.igamma_grad_a(*same_rank("igamma_grad_a", a, x))


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a gamma sample `x` moves with its shape parameter `a`, at a fixed quantile."""

    def slope(a: Array, x: Array) -> Array:
        safe = elementwise.replace_zero(x)
        moved = -incomplete.igamma_grad_a(a, safe) / incomplete.gamma_density(a, safe)
        return elementwise.select(x == 0, elementwise.like(moved, 0), moved)

    operands = same_rank("random_gamma_grad", a, x)
    elementwise.common_type("random_gamma_grad", "f", [each.type for each in operands])
    return widened(slope, *operands, double=True)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return incomplete.betainc(*same_rank("betainc", a, b, x))
