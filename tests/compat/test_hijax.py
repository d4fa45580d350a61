"""A type and an operation of the user's own, through each transformation."""

import dataclasses

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, typeof
from sunsu.compat import hijax


@dataclasses.dataclass
class Interval:
    low: object
    high: object


@dataclasses.dataclass(frozen=True)
class IntervalType(hijax.HiType):
    def lower_val(self, value):
        return [value.low, value.high]

    def raise_val(self, low, high):
        return Interval(low, high)


hijax.register_hitype(Interval, lambda value: IntervalType())


class Width(hijax.HiPrim):
    """It has no rules, so its derivatives are those of `expand`."""

    def __init__(self, interval, scale=1.0):
        self.in_avals, self.out_aval = (typeof(interval),), typeof(interval.low)
        self.params = {"scale": scale}
        super().__init__()

    def expand(self, interval):
        return self.scale * (interval.high - interval.low)


class ForwardWidth(Width):
    def jvp(self, primals, tangents):
        return self(*primals), 5 * tangents[0].high


class ReverseWidth(Width):
    def vjp_fwd(self, nonzero, interval):
        return self(interval), interval.low

    def vjp_bwd_retval(self, low, cotangent):
        return (Interval(low * cotangent, 7 * cotangent),)


class BothWidth(ForwardWidth, ReverseWidth):
    pass


UNIT = Interval(jnp.float32(1), jnp.float32(4))


@pytest.mark.parametrize("wrap", [lambda f: f, sunsu.jit])
@pytest.mark.parametrize(
    ("operation", "gradient"),
    [(Width, (-2, 2)), (ForwardWidth, (0, 5)), (ReverseWidth, (1, 7)), (BothWidth, (1, 7))],
)
def test_gradients_follow_the_rules(operation, gradient, wrap):
    value, found = sunsu.value_and_grad(wrap(lambda x: operation(x, 2.0)(x)))(UNIT)
    assert value == 6 and found == Interval(*gradient)


@pytest.mark.parametrize(("operation", "slope"), [(Width, 3), (ForwardWidth, 20), (BothWidth, 20)])
def test_tangents_follow_the_rules(operation, slope):
    assert sunsu.jvp(lambda x: operation(x)(x), (UNIT,), (UNIT,)) == (3, slope)


def test_values_are_mapped_and_carried():
    def widen(x, _):
        return Interval(x.low, x.high + BothWidth(x)(x)), None

    many = Interval(jnp.zeros(3), jnp.arange(3.0))
    result = sunsu.vmap(lambda x: lax.scan(widen, x, length=2)[0])(many)
    assert typeof(result) == IntervalType()
    np.testing.assert_array_equal(result.high, [0, 4, 8])


def test_an_operation_that_mutates_does_so_or_refuses():
    class Close(Width):
        def expand(self, interval):
            interval.high = interval.low

        def staging(self, trace, source, interval):
            raise TypeError("It cannot be traced.")

    def close(x):
        Close(x)(x)

    outside = Interval(1.0, 2.0)
    sunsu.vmap(lambda _: close(outside))(jnp.ones(2))
    assert outside.high == 1
    for transform in (sunsu.jit, sunsu.vmap):
        with pytest.raises(TypeError, match="cannot be traced"):
            transform(close)(Interval(jnp.zeros(2), jnp.ones(2)))


def test_a_tangent_of_another_structure_is_refused():
    class Narrowing(ReverseWidth):
        def vjp_bwd_retval(self, low, cotangent):
            return (cotangent,)

    with pytest.raises(NotImplementedError, match="as many arrays"):
        sunsu.grad(lambda x: Narrowing(x)(x))(UNIT)
