"""The rules of a `HiPrim` on arrays, which give JAX 0.12's values, and the specs of a `HiType`."""

import dataclasses

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import P, typeof
from sunsu.compat import hijax
from sunsu.engine.base import settings

X = np.arange(1.0, 7.0, dtype=np.float32).reshape(2, 3)


class Product(hijax.HiPrim):
    """The subclasses' rules give 3 times the true derivative, which shows that they are used."""

    def __init__(self, x, y):
        self.in_avals, self.out_aval, self.params = (typeof(x), typeof(y)), typeof(x), {}
        super().__init__()

    def expand(self, x, y):
        return x * y


def _slope(x, y, dx, dy):
    terms = [t * other for t, other in ((dx, y), (dy, x)) if not isinstance(t, hijax.Zero)]
    return 3 * sum(terms[1:], terms[0])


class FromJVP(Product):
    def jvp(self, primals, tangents):
        return self(*primals), _slope(*primals, *tangents)

    lin, linearized = hijax.linearize_from_jvp
    vjp_fwd, vjp_bwd_retval = hijax.vjp_from_jvp


class FromLin(Product):
    def lin(self, nonzero, x, y):
        return self(x, y), (x, y)

    def linearized(self, residuals, dx, dy):
        return _slope(*residuals, dx, dy)

    jvp = hijax.jvp_from_lin
    vjp_fwd, vjp_bwd_retval = hijax.vjp_from_lin


class Accumulating(FromJVP):
    def vjp_fwd(self, nonzero, x, y):
        assert tuple(nonzero) == (True, False)
        return self(x, y), y

    def vjp_bwd(self, y, cotangent, dx, dy):
        assert isinstance(dy, hijax.NullAccum)
        for share in (1, 2):
            dx.accum(share * y * cotangent)
        dy.accum(cotangent)


@pytest.mark.parametrize("kind", [FromJVP, FromLin, Accumulating])
def test_derived_rules(kind):
    def apply(x):
        return kind(x, X[1])(x, X[1])

    x, ones = jnp.asarray(X[0]), jnp.ones(3)
    for function in (apply, sunsu.jit(apply)):
        np.testing.assert_array_equal(sunsu.vjp(function, x)[1](ones)[0], 3 * X[1])
        np.testing.assert_array_equal(sunsu.jacfwd(function)(x), np.diag(3 * X[1]))
        np.testing.assert_array_equal(sunsu.linearize(function, x)[1](ones), 3 * X[1])


def test_batch_and_transpose_rules():
    class Flip(hijax.HiPrim):
        def __init__(self, aval):
            self.in_avals, self.out_aval, self.params = (aval,), aval, {}
            super().__init__()

        def expand(self, x):  # A callback has no rules of its own.
            return sunsu.pure_callback(lambda x: np.flip(x, -1), x, x)

        def jvp(self, primals, tangents):
            return self(*primals), self(*tangents)

        lin, linearized = hijax.linearize_from_jvp
        vjp_fwd, vjp_bwd_retval = hijax.vjp_from_jvp

        def transpose(self, cotangent, accumulator):
            accumulator.accum(self(cotangent))

        def batch(self, axis, args, dims):
            [aval] = hijax.unmap_avals(axis, self.in_avals, (0,))
            return Flip(aval)(*hijax.bdims_at_front(axis, args, dims)).T, 1

    def flip(x):
        return Flip(typeof(x))(x)

    np.testing.assert_array_equal(sunsu.jit(sunsu.vmap(flip, 1))(X), X[::-1].T)
    gradient = sunsu.vmap(sunsu.grad(lambda x: flip(x) @ X[0]))(X)
    np.testing.assert_array_equal(gradient, [X[0, ::-1]] * 2)


def test_a_batch_rule_maps_a_function():
    class Mapped(Product):
        def batch(self, axis, args, dims):
            return hijax.vmap_rule(axis, lambda x, y: x * y + 1, dims, 0)(*args), 0

    found = sunsu.vmap(lambda x: Mapped(x, X[0])(x, X[0]))(X)
    np.testing.assert_array_equal(found, X * X[0] + 1)


def test_accumulators():
    x = jnp.asarray(X)
    for total in (hijax.ValAccum(typeof(x)), hijax.RefAccum(typeof(x))):
        assert isinstance(total, hijax.GradAccum) and isinstance(total.freeze(), hijax.Zero)
        for term in (x, None, hijax.Zero(typeof(x)), x):
            total.accum(term)
        np.testing.assert_array_equal(total.freeze(), 2 * X)
    assert isinstance(hijax.RefAccum(typeof(x)).inst().ref.at[0], hijax.TransformedRef)


@dataclasses.dataclass
class Scaled:
    values: object
    scale: object


@dataclasses.dataclass(frozen=True)
class ScaledType(hijax.HiType):
    values: object
    scale: object

    def lo_ty(self):
        return [self.values, self.scale]

    def lower_val(self, value):
        return [value.values, value.scale]

    def raise_val(self, values, scale):
        return Scaled(values, scale)

    def dec_rank(self, size, spec):
        return ScaledType(self.values.update(shape=self.values.shape[:-1]), self.scale)

    def inc_rank(self, size, spec):
        return ScaledType(self.values.update(shape=(*self.values.shape, size)), self.scale)


hijax.register_hitype(Scaled, lambda x: ScaledType(typeof(x.values), typeof(x.scale)))


class ByColumn(hijax.MappingSpec):
    pass


class ByRows(hijax.HiPspec):
    def to_lo(self):
        return P("rows"), P()


def _running(x):
    return Scaled(jnp.cumsum(x.values, 0) * x.scale, x.scale)


def test_a_spec_gives_each_array_its_own_axis():
    found = sunsu.vmap(_running, (ByColumn(),), ByColumn(), axis_size=3)(Scaled(X, 2.0))
    np.testing.assert_array_equal(found.values, 2 * X.cumsum(0))
    assert found.scale == 2


def test_a_spec_gives_each_array_its_own_division():
    with (
        settings.override("jax_num_cpu_devices", 2),
        sunsu.set_mesh(sunsu.make_mesh([2], ["rows"])),
    ):
        values = sunsu.device_put(X, P("rows"))
        found = sunsu.shard_map(_running, in_specs=(ByRows(),), out_specs=ByRows())(
            Scaled(values, 2.0)
        )
    np.testing.assert_array_equal(found.values, 2 * X)
