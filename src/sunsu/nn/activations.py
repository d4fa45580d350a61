"""Activation functions. Each says what its derivative is at a kink, where that is a choice."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike, as_array
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.engine.primitives.elementwise import cast, only_where
from sunsu.engine.primitives.gates import gated
from sunsu.numpy.arithmetic import inexact_pair
from sunsu.numpy.operands import inexact
from sunsu.numpy.slopes import is_double, widened, with_slopes


def identity(x: ArrayLike) -> Array:
    """`x` itself, as an array."""
    return as_array(x)


@custom_jvp
def relu(x: ArrayLike) -> Array:
    """max(x, 0), with derivative 0 at 0."""
    return jnp.maximum(x, 0)


relu.defjvp(lambda xs, tangents: (relu(*xs), only_where(xs[0] > 0, *tangents)))


@custom_jvp
def relu6(x: ArrayLike) -> Array:
    """min(max(x, 0), 6), with derivative 0 at both kinks."""
    return jnp.minimum(jnp.maximum(x, 0), 6.0)


relu6.defjvp(lambda xs, tangents: (relu6(*xs), only_where((xs[0] > 0) & (xs[0] < 6), *tangents)))


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x` from 0 upwards, and `negative_slope * x` below."""
    x = as_array(x)
    return jnp.where(x >= 0, x, negative_slope * x)


def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + exp(-x))."""
    return transcendental.logistic(inexact("sigmoid", x))


def softplus(x: ArrayLike) -> Array:
    """log(1 + exp(x)), without overflow."""
    x = inexact("softplus", x)
    if x.type.kind == "c":
        return jnp.logaddexp(x, 0)
    # At zero `abs` takes the side of `x >= 0` too, so the two kinks cancel in every derivative.
    return elementwise.select(x >= 0, x, elementwise.like(x, 0)) + jnp.log1p(jnp.exp(-abs(x)))


def log_sigmoid(x: ArrayLike) -> Array:
    """log(sigmoid(x)), without underflow."""
    return -softplus(-as_array(x))


def silu(x: ArrayLike) -> Array:
    """x * sigmoid(x), also called swish."""
    return gated(inexact("silu", x), gate="sigmoid", slope=False)


def mish(x: ArrayLike) -> Array:
    """x * tanh(softplus(x))."""
    return gated(inexact("mish", x), gate="mish", slope=False)


@with_slopes(lambda _, x: (1 / (abs(x) + 1)) ** 2)
def _soft_sign(x: Array) -> Array:
    return jnp.where(jnp.isinf(x), jnp.sign(x), x / (abs(x) + 1))


def soft_sign(x: ArrayLike) -> Array:
    """x / (|x| + 1)."""
    return _soft_sign(inexact("soft_sign", x))


def _root(x: Array, b: Array) -> Array:
    huge = abs(x) > (2.0**500 if is_double(x) else 2.0**60)
    return jnp.where(huge, abs(x), jnp.sqrt(jnp.where(huge, 1, x) ** 2 + b))


def _excess(x: Array, b: Array) -> Array:
    """What `squareplus` adds to max(x, 0), as a quotient, which cannot cancel."""
    return b / 4 / elementwise.replace_zero(_root(x, b) / 2 + abs(x) / 2)


@with_slopes(
    lambda _, x, b: b / 2 * _root(x, b) ** -3,
    lambda _, x, b: x / _root(x, b) / -4 * _root(x, b) ** -2,
)
def _squareplus_slope(x: Array, b: Array) -> Array:
    share = _excess(x, b) / _root(x, b)
    return jnp.where(x < 0, share, 1 - share)


@with_slopes(lambda _, x, b: _squareplus_slope(x, b), lambda _, x, b: 0.25 / _root(x, b))
def _squareplus(x: Array, b: Array) -> Array:
    return jnp.maximum(x, 0) + _excess(x, b)


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """(x + sqrt(x**2 + b)) / 2: a smooth relu without an exponential."""
    return widened(_squareplus, *inexact_pair("squareplus", as_array(x), as_array(b)))


def sparse_plus(x: ArrayLike) -> Array:
    """0 up to -1, `x` from 1 onwards, and the parabola (x + 1)**2 / 4 between."""
    x = as_array(x)
    return jnp.where(x >= 1.0, x, (jnp.where(abs(x) >= 1.0, -1.0, x) + 1.0) ** 2 / 4)


def sparse_sigmoid(x: ArrayLike) -> Array:
    """The derivative of `sparse_plus`: a ramp from 0 at -1 to 1 at 1."""
    return 0.5 * jnp.clip(as_array(x) + 1.0, 0.0, 2.0)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` above 0, and alpha * (exp(x) - 1) elsewhere."""
    x = as_array(x)
    # The inner `where` keeps an overflow in the unused branch out of the derivative.
    return jnp.where(x > 0, x, alpha * jnp.expm1(jnp.where(x > 0, 0.0, x)))


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` above 0, and alpha * (exp(x / alpha) - 1) elsewhere."""
    x = as_array(x)
    return jnp.where(x > 0, x, alpha * jnp.expm1(jnp.where(x > 0, 0.0, x) / alpha))


def selu(x: ArrayLike) -> Array:
    """The scaled `elu` that preserves mean 0 and variance 1 (Klambauer and others, 2017)."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, by default approximated with tanh."""
    x = inexact("gelu", x)
    return gated(cast(x, x.dtype), gate="cubic" if approximate else "normal", slope=False)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `x` along `axis`, gated by the sigmoid of the second half."""
    values, gates = jnp.split(as_array(x), 2, axis)
    return values * sigmoid(gates)


def hard_tanh(x: ArrayLike) -> Array:
    """`x` held within [-1, 1], with derivative 1 at both kinks."""
    x = as_array(x)
    return jnp.where(x > 1, 1, jnp.where(x < -1, -1, x))


def hard_sigmoid(x: ArrayLike) -> Array:
    """relu6(x + 3) / 6."""
    return relu6(as_array(x) + 3.0) / 6.0


def hard_silu(x: ArrayLike) -> Array:
    """x * hard_sigmoid(x), also called hard swish."""
    x = inexact("hard_silu", x)
    bent = jnp.where(abs(x) >= 3, -3, x)
    return jnp.where(x >= 3, x, bent * ((bent + 3) / 6))


@with_slopes(lambda _, x: jnp.exp(-x) / -jnp.expm1(-x))
def _log1mexp(x: Array) -> Array:
    return jnp.where(x < math.log(2), jnp.log(-jnp.expm1(-x)), jnp.log1p(-jnp.exp(-x)))


def log1mexp(x: ArrayLike) -> Array:
    """log(1 - exp(-x)) for x >= 0, accurate at both ends (Mächler, 2012)."""
    return _log1mexp(inexact("log1mexp", x))
