"""What a checkpoint's policy is shown, and what it keeps inside loops and branches."""

import numpy as np
import pytest
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu import checkpoint, grad, lax
from sunsu import checkpoint_policies as policies
from sunsu.ad_checkpoint import checkpoint_name

W = np.linspace(-1, 1, 15, dtype=np.float32).reshape(5, 3)
X = np.array([0.5, -1.0, 2.0], np.float32)


def layer(w, x):
    return x * jnp.sin(checkpoint_name(jnp.tanh(w @ x), "hidden")).sum()


def looped(step):
    return lambda w, x: lax.scan(lambda x, _: (step(w, x), None), x, length=4)[0]


def branched(step):
    return lambda w, x: lax.cond(x[0] > 0, step, lambda w, x: -x, w, x)


def kept(function):
    pullback = sunsu.eval_shape(lambda *args: sunsu.vjp(function, *args)[1], W, X)
    return sorted({leaf.shape for leaf in sunsu.tree.leaves(pullback)} - {W.shape, X.shape})


NESTS = [
    (looped(layer), (4, 5)),
    (branched(layer), (5,)),
    (looped(branched(layer)), (4, 5)),
    (branched(looped(looped(layer))), (4, 4, 5)),
]
POLICIES = [
    policies.dots_saveable,
    policies.save_only_these_names("hidden"),
    lambda primitive, *types, **params: primitive is lax.tanh_p,
]


@pytest.mark.parametrize("case", sample([(*n, policy) for n in NESTS for policy in POLICIES], 4))
def test_a_policy_looks_inside_loops_and_branches(case, run):
    function, shape, policy = case
    saving = checkpoint(function, policy=policy)
    assert (kept(checkpoint(function)), kept(saving)) == ([], [shape])
    with sunsu.disable_jit():
        expected = grad(lambda w: function(w, X).sum())(W)
    found = run(grad(lambda w: saving(w, X).sum()))(W)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_what_is_the_same_at_every_step_is_not_stacked():
    function = looped(lambda w, x: x * jnp.sin((w @ w.T).sum() * x))
    assert all(4 not in shape for shape in kept(checkpoint(function, policy=POLICIES[0])))


def test_a_policy_gets_the_parameters_of_jax():
    seen = {}

    def policy(primitive, *types, **params):
        seen[primitive] = [each.shape for each in types], params

    grad(checkpoint(lambda w: jnp.sin(w @ X).sum(), policy=policy))(W)
    shapes, params = seen[lax.dot_general_p]
    assert (shapes, params["dimension_numbers"]) == ([(5, 3), (3,)], (((1,), (0,)), ((), ())))


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda x: sunsu.vmap(f)(x[None])[0]])
def test_optimize_remat_calls_the_function_in_the_first_pass(wrap):
    marked = sunsu.custom_vjp(lambda x: 2 * x)
    marked.defvjp(lambda x: (3 * x, x * x), lambda saved, g: (saved * g,), optimize_remat=True)
    assert sunsu.value_and_grad(wrap(marked))(jnp.float32(5)) == (15, 25)
    assert sunsu.value_and_grad(checkpoint(wrap(marked)))(jnp.float32(5)) == (10, 25)
