"""Equinox: every layer and transformation, serialisation, errors and the debugging tools."""

import io

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import optax
from equinox import nn
from pytest import mark


def key(seed=0):
    return jax.random.key(seed)


def data(*shape):
    return np.random.RandomState(len(shape)).normal(size=shape).astype("float32")


def network(**options):
    return nn.MLP(3, 2, 4, 2, jnp.tanh, key=key(), **options)


def total(tree):
    return sum(jnp.sum(jnp.sin(leaf)) for leaf in jax.tree.leaves(tree))


def loss(model, x):
    return total(model(x))


def arrays(tree):
    return eqx.filter(tree, eqx.is_array)


# How to make each layer, and the shape of its input.
LAYERS = {
    "Linear": (lambda: nn.Linear(3, "scalar", key=key()), (3,)),
    "MLP": (network, (3,)),
    "scanned MLP": (lambda: network(scan=True), (3,)),
    "Conv1d": (lambda: nn.Conv1d(4, 6, 3, 2, "SAME", groups=2, key=key()), (4, 9)),
    "Conv2d": (
        lambda: nn.Conv2d(2, 3, (3, 2), 1, 1, 2, padding_mode="REFLECT", key=key()),
        (2, 6, 5),
    ),
    "Conv3d": (lambda: nn.Conv3d(1, 2, 2, 1, 1, padding_mode="CIRCULAR", key=key()), (1, 3, 4, 3)),
    "ConvTranspose1d": (lambda: nn.ConvTranspose1d(4, 2, 3, 2, 1, groups=2, key=key()), (4, 5)),
    "ConvTranspose2d": (
        lambda: nn.ConvTranspose2d(2, 3, 3, 2, 0, "SAME", padding_mode="CIRCULAR", key=key()),
        (2, 4, 3),
    ),
    "ConvTranspose3d": (lambda: nn.ConvTranspose3d(2, 1, 2, dilation=2, key=key()), (2, 3, 2, 3)),
    "AvgPool1d": (lambda: nn.AvgPool1d(3, 2, 1), (2, 8)),
    "AvgPool2d": (lambda: nn.AvgPool2d(2, 2, use_ceil=True), (2, 5, 4)),
    "AvgPool3d": (lambda: nn.AvgPool3d(2), (1, 3, 3, 4)),
    "MaxPool1d": (lambda: nn.MaxPool1d(3, 2, use_ceil=True), (2, 8)),
    "MaxPool2d": (lambda: nn.MaxPool2d(3, 2, 1), (2, 5, 6)),
    "MaxPool3d": (lambda: nn.MaxPool3d(2, (1, 2, 1)), (1, 3, 4, 3)),
    "AdaptiveAvgPool2d": (lambda: nn.AdaptiveAvgPool2d((2, 3)), (2, 5, 7)),
    "AdaptiveMaxPool3d": (lambda: nn.AdaptiveMaxPool3d(2), (1, 3, 4, 5)),
    "LayerNorm": (lambda: nn.LayerNorm((2, 3)), (2, 3)),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), (4, 3, 2)),
    "RMSNorm": (lambda: nn.RMSNorm(5), (5,)),
    "WeightNorm": (lambda: nn.WeightNorm(nn.Linear(3, 2, key=key())), (3,)),
    "PReLU": (lambda: nn.PReLU(jnp.array([0.1, 0.2, 0.3])), (4, 3)),
    "RotaryPositionalEmbedding": (lambda: nn.RotaryPositionalEmbedding(4), (5, 4)),
    "Dropout": (lambda: eqx.Partial(nn.Dropout(0.4), key=key()), (4, 5)),
    "GRUCell": (lambda: eqx.Partial(nn.GRUCell(4, 3, key=key()), data(4)), (3,)),
    "LSTMCell": (lambda: eqx.Partial(nn.LSTMCell(3, 2, key=key()), hidden=(*data(2, 2),)), (3,)),
    "Sequential": (lambda: nn.Sequential([nn.Identity(), nn.Lambda(jax.nn.gelu)]), (3,)),
}


@mark.parametrize("name", LAYERS)
def case_layer_and_its_gradient_on_a_batch(name):
    make, shape = LAYERS[name]

    @eqx.filter_value_and_grad
    def batch_loss(pair):
        return total(jax.vmap(pair[0])(pair[1]))

    return eqx.filter_jit(lambda x: batch_loss((make(), x)))(data(2, *shape))


def case_attention_with_a_mask_and_dropout():
    def attend(layer, x):
        return total(layer(x, x[:4], x[1:], mask=np.tri(5, 4, dtype=bool), key=key(1)))

    def run(x):
        layer = nn.MultiheadAttention(2, 6, vo_size=2, use_key_bias=True, dropout_p=0.2, key=key())
        return eqx.filter_value_and_grad(attend)(layer, x)

    return jax.jit(run)(data(5, 6))


def case_embedding_shares_its_weights():
    pair = nn.Embedding(5, 3, key=key()), nn.Linear(3, 5, key=key(1))
    tied = nn.Shared(pair, lambda pair: pair[1].weight, lambda pair: pair[0].weight)

    def score(tied, tokens):
        embedding, head = tied()
        return total(jax.vmap(lambda token: head(embedding(token)))(tokens))

    return eqx.filter_jit(eqx.filter_grad(score))(tied, np.array([1, 4, 1]))


@mark.parametrize("mode", ["ema", "batch"])
def case_batch_norm(mode):
    layer, state = nn.make_with_state(nn.BatchNorm)(3, "batch", mode=mode)

    @eqx.filter_jit
    def apply(layer, x, state):
        return jax.vmap(layer, (0, None), (0, None), axis_name="batch")(x, state)

    trained, state = apply(layer, data(4, 3, 2), state)
    return trained, apply(nn.inference_mode(layer), data(2, 3), state)


def case_spectral_norm():
    inner = nn.Linear(3, 4, key=key(1))
    layer, state = nn.make_with_state(nn.SpectralNorm)(inner, "weight", key=key())
    return eqx.filter_jit(layer)(data(3), state)


def case_layers_in_bfloat16():
    layers = [nn.Linear(3, 4, dtype="bfloat16", key=key()), nn.LayerNorm(4, dtype="bfloat16")]
    return eqx.filter_jit(nn.Sequential(layers))(jnp.asarray(data(3), "bfloat16"))


def case_state_of_an_ensemble():
    class Counter(eqx.Module):
        index: nn.StateIndex

        def __call__(self, x, state):
            return state.set(self.index, state.get(self.index) + x)

    make = nn.make_with_state(lambda start: Counter(nn.StateIndex(start)))
    counters, state = eqx.filter_vmap(make)(data(3))
    return eqx.filter_vmap(Counter.__call__)(counters, data(3), state)


TRANSFORMATIONS = {
    "jacfwd": lambda model, x: eqx.filter_jacfwd(model)(x),
    "jacrev": lambda model, x: eqx.filter_jacrev(lambda model: model(x))(model),
    "hessian": lambda model, x: eqx.filter_hessian(model)(x),
    "jvp": lambda model, x: eqx.filter_jvp(loss, (model, x), (arrays(model), None)),
    "vjp": lambda model, x: eqx.filter_vjp(loss, model, x)[1](1.0),
    "checkpoint": lambda model, x: eqx.filter_grad(eqx.filter_checkpoint(loss))(model, x),
    "vmap": lambda model, x: eqx.filter_vmap(loss, in_axes=(None, 1))(model, jnp.outer(x, x)),
    "pmap": lambda model, x: eqx.filter_pmap(loss, in_axes=(None, 0))(model, jnp.stack([x, -x])),
    "closure_convert": lambda model, x: eqx.filter_closure_convert(lambda y: model(x * y), x)(x),
    "noinline": lambda model, x: eqx.filter_grad(eqxi.noinline(loss))(model, x),
    "finalise_fn": lambda model, x: eqxi.finalise_fn(lambda x: model(eqxi.nonbatchable(x)))(x),
}


@mark.parametrize("name", TRANSFORMATIONS)
def case_transformation(name):
    return eqx.filter_jit(TRANSFORMATIONS[name])(network(), data(3))


def case_training_with_frozen_layers_and_donation():
    model, optimizer = network(), optax.adam(0.1)
    trained = eqx.tree_at(lambda m: m.layers[0], jax.tree.map(eqx.is_array, model), False)
    state = optimizer.init(eqx.filter(model, trained))

    @eqx.filter_jit(donate="all-except-first")
    def step(x, model, state):
        free, frozen = eqx.partition(model, trained)
        gradient = eqx.filter_grad(lambda free: loss(eqx.combine(free, frozen), x))(free)
        updates, state = optimizer.update(gradient, state)
        return eqx.apply_updates(model, updates), state

    for x in data(3, 3):
        model, state = step(x, model, state)
    return arrays(model)


def case_scan_over_stacked_layers():
    def run(x):
        layers = eqx.filter_vmap(lambda each: nn.Linear(3, 3, key=each))(jax.random.split(key(), 4))
        return jax.lax.scan(lambda x, layer: (jnp.tanh(layer(x)), x), x, layers)

    return jax.jit(run)(data(3))


def case_sharded_batch():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), "batch")
    rows = jax.NamedSharding(mesh, jax.P("batch"))
    model = eqx.filter_shard(network(), jax.NamedSharding(mesh, jax.P()))
    result = eqx.filter_jit(lambda x: eqx.filter_shard(jax.vmap(model)(x), rows))(data(4, 3))
    return result, result.sharding.is_equivalent_to(rows, 2)


def case_custom_jvp():
    @eqx.filter_custom_jvp
    def apply(x, y, *, function):
        return function(x) * y

    @apply.def_jvp
    def _(primals, tangents, *, function):
        assert tangents[1] is None
        return apply(*primals, function=function), 2 * tangents[0]

    return jax.vmap(jax.value_and_grad(lambda x: apply(x, 3.0, function=jnp.sin)))(data(3))


def case_custom_vjp():
    @eqx.filter_custom_vjp
    def clipped(pair, limit):
        return pair[0] * pair[1]

    @clipped.def_fwd
    def _(perturbed, pair, limit):
        assert perturbed == (True, False)
        return pair[0] * pair[1], pair[1]

    @clipped.def_bwd
    def _(other, cotangent, perturbed, pair, limit):
        return jnp.clip(cotangent * other, -limit, limit), None

    return jax.jit(jax.grad(lambda x: clipped((x, jnp.arange(3.0)), 1.5).sum()))(data(3))


def case_pure_callback():
    def run(x):
        shapes = jax.ShapeDtypeStruct(x.shape, x.dtype), "label"
        host = lambda x, name: (np.sort(x), name)  # noqa: E731
        return eqx.filter_pure_callback(host, x, "label", result_shape_dtypes=shapes)

    return eqx.filter_jit(run)(data(4))


def case_shapes_and_jaxprs():
    shapes = eqx.filter_eval_shape(network)
    jaxpr, outputs, _ = eqx.filter_make_jaxpr(loss)(network(), data(3))
    return str(shapes.layers[0].weight.shape), len(jaxpr.in_avals), str(outputs.dtype)


def case_compiling_ahead():
    return eqx.filter_jit(loss).lower(network(), data(3)).compile()(network(), data(3))


def case_printing():
    model = nn.MLP(2, 2, 3, 1, abs, key=key())
    return repr(model), eqx.tree_pformat([key(), jnp.ones(2), np.ones(3), 1.0])


def case_trees_are_compared():
    model = network()
    other = eqx.tree_at(lambda m: m.layers[1].bias, model, replace_fn=jnp.negative)
    eqx.tree_check(other)
    return eqx.tree_equal(model, network()), eqx.filter_jit(eqx.tree_equal)(model, other)


def case_fields_are_converted_and_checked(failure):
    class Positive(eqx.Module):
        value: jax.Array = eqx.field(converter=jnp.asarray)
        name: str = eqx.field(static=True, default="x")

        def __check_init__(self):
            if self.value <= 0:
                raise ValueError("not positive")

    return jax.grad(lambda p: p.value**2)(Positive(3.0)), failure("not pos", lambda: Positive(-1))


def case_serialisation():
    tree = network(), jnp.ones(2, "bfloat16"), np.arange(3), 4, True, jax.random.PRNGKey(3)
    file = io.BytesIO()
    eqx.tree_serialise_leaves(file, tree)
    file.seek(0)
    like = jax.tree.map(lambda x: x * 0 if eqx.is_array(x) else x, tree)
    return eqx.filter(eqx.tree_deserialise_leaves(file, like), eqx.is_array_like), file.tell()


def case_serialisation_onto_shapes(tmp_path):
    eqx.tree_serialise_leaves(tmp_path / "model", network())
    return eqx.tree_deserialise_leaves(tmp_path / "model", eqx.filter_eval_shape(network))(data(3))


def checked(x):
    return jnp.log(eqx.error_if(x, x <= 0, "not positive"))


@mark.parametrize("name", ["jit", "grad", "vmap", "scan"])
def case_error_if(name, failure):
    function = {
        "jit": checked,
        "grad": jax.grad(lambda x: checked(x).sum()),
        "vmap": jax.vmap(checked),
        "scan": lambda x: jax.lax.map(checked, x),
    }[name]
    run = eqx.filter_jit(function)
    return run(jnp.array([1.0, 2])), failure("not positive", lambda: run(jnp.array([1.0, -2])))


def case_error_in_a_branch_that_is_not_taken():
    return eqx.filter_jit(lambda x: jax.lax.cond(x > 0, checked, jnp.abs, x))(jnp.float32(-1))


def case_one_of_several_errors(failure):
    run = eqx.filter_jit(lambda x: eqx.branched_error_if(x, x > 0, x, ["zero", "one", "two"]))
    return failure("two", lambda: run(jnp.array(2)))


def case_enumeration():
    class Outcome(eqx.Enumeration):
        good = "It worked."
        bad = "It failed."

    return Outcome[jax.jit(lambda x: Outcome.where(x > 0, Outcome.good, Outcome.bad))(-1)]


def case_traces_are_limited(failure):
    counted = eqx.debug.assert_max_traces(lambda x: x + 1, max_traces=1)
    run = eqx.filter_jit(counted)
    run(data(2)), run(-data(2))
    return eqx.debug.get_num_traces(counted), failure("traced", lambda: run(data(3)))


def case_transformations_are_announced():
    said = []
    announce = eqx.Partial(eqx.debug.announce_transform, name="x", announce=said.append)
    gradient = jax.jit(jax.vmap(jax.grad(lambda x: announce(x) ** 2)))(data(2))
    return gradient, sorted(set(said))


def case_cotangent_that_is_nan(failure):
    run = eqx.filter_jit(jax.grad(lambda x: jnp.sqrt(eqx.debug.backward_nan(x))))
    return run(jnp.float32(4)), failure("NaN", lambda: run(jnp.float32(-1)))


def case_dead_code_is_shown(capsys):
    jax.jit(lambda x: eqx.debug.store_dce((x + 1, x + 2), name="pair")[0])(1.0)
    eqx.debug.inspect_dce("pair")
    return capsys.readouterr().out


def case_breakpoint_that_is_not_reached():
    @jax.jit
    def run(x):
        eqx.debug.breakpoint_if(x < 0)
        return x + 1

    return run(1.0)


@mark.parametrize("kind", ["checkpointed", "bounded"])
def case_while_loop_with_a_buffer(kind):
    def step(carry):
        count, x, kept = carry
        return count + 1, 1.5 * x + jnp.sin(x), kept.at[count].set(x)

    def run(x):
        options = {"max_steps": 8, "kind": kind, "buffers": lambda carry: carry[2]}
        _, x, kept = eqxi.while_loop(lambda c: c[1] < 5, step, (0, x, jnp.zeros(8)), **options)
        return x + total(kept)

    return jax.jit(jax.vmap(jax.value_and_grad(run)))(jnp.array([0.1, 2, 9]))


def case_checkpointed_scan():
    def run(xs):
        options = {"kind": "checkpointed", "checkpoints": 2}
        return total(eqxi.scan(lambda c, x: (jnp.sin(c) * x, c), 1.0, xs, **options))

    return jax.jit(jax.value_and_grad(run))(data(6))


def case_nondifferentiable(failure):
    return failure("tangent", lambda: jax.grad(eqxi.nondifferentiable)(1.0))
