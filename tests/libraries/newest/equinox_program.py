"""Equinox: its layers, its custom rules, and the internals that its ecosystem is built on."""

import io

import cases
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp

KEYS = jax.random.split(jax.random.key(0), 6)
X = jnp.linspace(-1, 1, 24).reshape(6, 4)


def case_layers():
    attention = eqx.nn.MultiheadAttention(2, 4, key=KEYS[0])
    image = eqx.nn.ConvTranspose1d(6, 2, 3, stride=2, key=KEYS[1])(X)
    cell = eqx.nn.GRUCell(4, 3, key=KEYS[2])
    return (
        attention(X, eqx.nn.RotaryPositionalEmbedding(4)(X), X),
        eqx.nn.AdaptiveMaxPool1d(2)(eqx.nn.GroupNorm(1, 2)(image)),
        jax.lax.scan(lambda h, x: (cell(x, h), None), jnp.zeros(3), X)[0],
    )


def case_an_ensemble_is_saved_and_loaded():
    models = eqx.filter_vmap(lambda key: eqx.nn.MLP(4, 1, 3, 1, key=key))(KEYS[3:])
    file = io.BytesIO()
    eqx.tree_serialise_leaves(file, models)
    file.seek(0)
    loaded = eqx.tree_deserialise_leaves(file, eqx.filter_eval_shape(lambda: models))
    return eqx.filter_vmap(lambda model: eqx.filter_hessian(model)(X[0]) + model(X[0]))(loaded)


def case_custom_rules_and_closures():
    @eqx.filter_custom_vjp
    def clipped(x, limit):
        return x

    clipped.def_fwd(lambda perturbed, x, limit: (x, None))
    clipped.def_bwd(lambda _, g, perturbed, x, limit: jnp.clip(g, -limit, limit))

    def loss(x):
        converted = eqx.filter_closure_convert(lambda y: jnp.sin(x) * y, x)
        return jnp.sum(eqx.filter_checkpoint(converted)(clipped(x, 0.3)))

    return eqx.filter_jit(jax.grad(loss))(X)


def case_loops():
    def run(x, kind):
        def step(carry):
            count, y, history = carry
            return count + 1, jnp.sin(y) * 1.5, history.at[count].set(y)

        start, options = (0, x, jnp.zeros(8)), {"max_steps": 8, "buffers": lambda carry: carry[2]}
        return eqxi.while_loop(lambda c: c[1] < 1.2, step, start, kind=kind, **options)[2].sum()

    starts = jnp.array([0.1, 0.7])
    return [
        jax.vmap(jax.grad(run), (0, None))(starts, kind) for kind in ("checkpointed", "bounded")
    ]


def case_finalising_removes_its_primitives():
    def function(x):
        y = jax.nn.relu(jax.lax.stop_gradient(x)) + eqxi.unvmap_any(x > 0)
        return jax.lax.scan(lambda c, row: (eqxi.nontraceable(c + row), None), y[0], y)[0]

    jaxpr = eqxi.finalise_make_jaxpr(function)(X)
    left = [name in str(jaxpr) for name in ("unvmap", "custom_jvp", "nontraceable", "scan")]
    return left, jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, X)


def case_noinline():
    function = eqxi.noinline(lambda x: jnp.sin(x) * 2)
    return jax.jit(jax.grad(lambda x: function(function(x)).sum()))(X[0])


cases.run(globals())
