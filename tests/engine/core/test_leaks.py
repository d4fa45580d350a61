"""`checking_leaks` raises for a tracer that the user can still reach, and for no other."""

import types

import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.errors import UnexpectedTracerError

RUNS = {
    "jit": lambda f: sunsu.jit(f)(1.0),
    "grad": lambda f: sunsu.grad(f)(1.0),
    "vmap": lambda f: sunsu.vmap(f)(jnp.ones(2)),
    "scan": lambda f: lax.scan(lambda x, _: (f(x), None), 1.0, length=2),
}


@pytest.mark.filterwarnings("ignore::sunsu.SideEffectWarning")
@pytest.mark.parametrize("name", RUNS)
def test_a_leak_raises(name):
    state = types.SimpleNamespace(seen={})

    def leaking(x):
        state.seen["x"] = [2 * x]
        return x

    RUNS[name](lambda x: leaking(x))
    with (
        sunsu.checking_leaks(),
        pytest.raises(UnexpectedTracerError, match="Leaked trace.*`state`"),
    ):
        RUNS[name](leaking)


@pytest.mark.parametrize("name", RUNS)
def test_rules_and_caches_are_no_leaks(name):
    def careful(x):
        still = lax.stop_gradient(x)
        scaled = sunsu.custom_jvp(lambda y: y * still)
        scaled.defjvps(lambda tangent, result, y: tangent * still)
        return sunsu.jit(lambda: scaled(x) + sunsu.random.normal(sunsu.random.key(0)))()

    with sunsu.checking_leaks():
        found = RUNS[name](careful)
    assert str(found) == str(RUNS[name](careful))
