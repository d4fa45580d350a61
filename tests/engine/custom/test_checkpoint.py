"""`checkpoint` changes what reverse mode keeps, and no result."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import checkpoint, grad, jit, lax, vmap
from sunsu import checkpoint_policies as policies
from sunsu.ad_checkpoint import checkpoint_name, print_saved_residuals
from sunsu.engine.runtime import compile_program
from sunsu.experimental import io_callback

W = np.linspace(-1, 1, 15, dtype=np.float32).reshape(5, 3)
X = np.array([0.5, -1.0, 2.0], np.float32)


def block(w, x):
    hidden = checkpoint_name(jnp.sin(w @ x), "hidden")
    return jnp.sin(jnp.sin(hidden)).sum()


def residual_shapes(function, *args):
    pullback = sunsu.eval_shape(lambda *args: sunsu.vjp(function, *args)[1], *args)
    return sorted(leaf.shape for leaf in sunsu.tree.leaves(pullback))


@pytest.mark.parametrize(
    ("policy", "saved"),
    [
        (None, 0),
        (policies.nothing_saveable, 0),
        (policies.dots_saveable, 1),
        (policies.dots_with_no_batch_dims_saveable, 1),
        (policies.save_only_these_names("hidden"), 1),
        (policies.save_any_names_but_these("hidden"), 0),
        (policies.save_from_both_policies(policies.dots_saveable, policies.nothing_saveable), 1),
        (policies.everything_saveable, 3),
    ],
)
def test_a_policy_chooses_the_residuals(policy, saved):
    function = checkpoint(block, policy=policy)
    assert residual_shapes(function, W, X) == sorted([W.shape, X.shape] + [(5,)] * saved)
    np.testing.assert_allclose(grad(function)(W, X), grad(block)(W, X), rtol=1e-6)


@pytest.mark.parametrize(
    "use",
    [
        lambda f: f(W, X),
        lambda f: jit(grad(f, 1))(W, X),
        lambda f: grad(jit(f), 1)(W, X),
        lambda f: sunsu.jvp(f, (W, X), (W, X))[1],
        lambda f: sunsu.linearize(f, W, X)[1](W, X),
        lambda f: sunsu.hessian(f, 1)(W, X),
        lambda f: sunsu.jacrev(grad(f, 1), 1)(W, X),
        lambda f: grad(lambda w: vmap(f, (None, 0))(w, W).sum())(W),
        lambda f: grad(checkpoint(lambda x: f(W, x * f(W, x))))(X),
        lambda f: grad(lambda w: lax.scan(lambda c, x: (f(w, c * x), c), 1.0, W)[1].sum())(W),
    ],
)
def test_results_do_not_change(use):
    np.testing.assert_allclose(use(checkpoint(block)), use(block), rtol=1e-4, atol=1e-5)


def test_a_scan_keeps_only_its_carry():
    def rollout(wrap):
        step = wrap(lambda x, w: x * block(w, x))
        return lambda w, x: lax.scan(lambda x, _: (step(x, w), None), x, length=100)[0]

    assert residual_shapes(rollout(checkpoint), W, X) == [W.shape, (100, 3)]
    assert (100, 5) in residual_shapes(rollout(lambda f: f), W, X)


def unrolled(step, x):
    for _ in range(6):
        x = step(x)
    return x


def scanned(step, x):
    return lax.scan(lambda x, _: (step(x), None), x, length=20)[0]


@pytest.mark.parametrize("repeat", [unrolled, scanned])
def test_compiled_code_needs_less_memory(repeat):
    def scratch_bytes(wrap):
        def loss(w, x):
            # Rows that never met would go a block at a time, and need little memory either way.
            return repeat(wrap(lambda x: jnp.sin(jnp.sin(jnp.sin(x[::-1] @ w) @ w) @ w)), x).sum()

        closed = sunsu.make_jaxpr(grad(loss))(jnp.ones((16, 16)), jnp.ones((2048, 16)))
        return compile_program(closed.jaxpr.program).arena_bytes

    assert scratch_bytes(checkpoint) < 0.6 * scratch_bytes(lambda f: f)


def test_static_arguments_stay_python_values():
    def power(x, count, *, name):
        return x**count if name == "power" and count > 1 else x

    function = checkpoint(power, static_argnums=1, static_argnames="name")
    assert grad(function)(2.0, 3, name="power") == 12
    with pytest.raises(ValueError, match="static_argnums"):
        checkpoint(power, static_argnums=4)(1.0)


@pytest.mark.parametrize("wrapper", [lambda f: f, jit])
def test_only_debug_effects_run_again(wrapper):
    log = []

    @checkpoint
    def noisy(x):
        sunsu.debug.callback(lambda x: log.append("debug"), x)
        io_callback(lambda: log.append("io"), None)
        return jnp.sin(x)

    wrapper(grad(noisy))(1.0)
    assert log == ["debug", "io", "debug"]


def test_print_saved_residuals_names_their_origins(capsys):
    print_saved_residuals(checkpoint(block, policy=policies.dots_saveable), W, X)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["float32[5,3] from the argument w", "float32[3] from the argument x"]
    assert lines[2].startswith("float32[5] output of dot from") and len(lines) == 3
