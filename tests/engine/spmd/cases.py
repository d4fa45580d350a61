"""Programs for four devices, written for JAX. `cases.py FILE NAME...` pickles their results.

The tests run this file on JAX, on Sunsu's threads and on MPI ranks, and compare.
"""

import os
import pickle
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

if "PMI_SIZE" in os.environ:
    jax.distributed.initialize()
LINE = Mesh(np.array(jax.devices()), ("i",))
GRID = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
X = np.sin(np.arange(16 * 4, dtype=np.float32)).reshape(16, 4)
W = np.cos(np.arange(16, dtype=np.float32)).reshape(4, 4)
GROUPS = [[0, 3], [2, 1]]


def on_line(function, in_specs=None, out_specs=None, **options):
    specs = {
        "in_specs": in_specs or P("i"),
        "out_specs": P("i") if out_specs is None else out_specs,
    }
    return jax.shard_map(function, mesh=LINE, **specs, **options)


def everywhere(function):
    """`function` of blocks that a mesh of two axes cuts both ways."""
    return jax.shard_map(function, mesh=GRID, in_specs=P("a", "b"), out_specs=P("a", "b"))


def replicated(x):
    return lax.with_sharding_constraint(x, NamedSharding(LINE, P()))


def with_gradient(function, *args):
    def loss(*args):
        result = replicated(function(*args))
        return jnp.sum(jnp.sin(result) * jnp.arange(result.size).reshape(result.shape)), result

    return jax.jit(jax.grad(loss, range(len(args)), has_aux=True))(*args)


COLLECTIVES = {
    "psum": lambda x: x * lax.psum(x, "i"),
    "pmean": lambda x: x - lax.pmean(x, "i"),
    "all_gather": lambda x: lax.all_gather(x, "i", axis=1),
    "all_gather_tiled": lambda x: lax.all_gather(x, "i", axis=1, tiled=True),
    "psum_scatter": lambda x: lax.psum_scatter(x, "i", scatter_dimension=1),
    "psum_scatter_tiled": lambda x: lax.psum_scatter(x, "i", tiled=True),
    "all_to_all": lambda x: lax.all_to_all(x, "i", 0, 0),
    "all_to_all_tiled": lambda x: lax.all_to_all(x, "i", 0, 1, tiled=True),
    "ppermute": lambda x: lax.ppermute(x, "i", [(0, 1), (1, 3), (3, 0)]),
    "axis_index": lambda x: x * lax.axis_index("i") + lax.axis_size("i") + lax.psum(2, "i"),
    "extremes": lambda x: x * (lax.pmax(lax.stop_gradient(x), "i") - lax.pmin(1.5, "i")),
    "ring": lambda x: lax.scan(
        lambda c, _: (jnp.tanh(lax.ppermute(c, "i", [(0, 1), (1, 2), (2, 3), (3, 0)]) + x), None),
        x,
        length=5,
    )[0],
    "gather_groups": lambda x: lax.all_gather(x, "i", axis_index_groups=GROUPS),
    "exchange_groups": lambda x: lax.all_to_all(x, "i", 0, 1, axis_index_groups=GROUPS, tiled=True),
}
ON_GRID = {
    "psum": lambda x: x * lax.psum(x, "a") + lax.psum(x * x, ("b", "a")),
    "all_gather": lambda x: lax.all_gather(x, ("b", "a"), tiled=True),
    "all_to_all": lambda x: lax.all_to_all(x, ("a", "b"), 0, 1, tiled=True),
    "ppermute": lambda x: lax.ppermute(x, "b", [(0, 1)]) * lax.axis_index(("b", "a")),
}

CASES = {}
for name, body in COLLECTIVES.items():
    CASES[name] = partial(with_gradient, on_line(body), X)
    CASES[f"{name}_unchecked"] = partial(with_gradient, on_line(body, check_vma=False), X)
    if name != "exchange_groups":  # JAX cannot batch it.
        batched = jax.jit(jax.vmap(on_line(body), 1))
        CASES[f"{name}_batched"] = partial(batched, np.stack([X, X * X], 1))
for name, body in ON_GRID.items():
    CASES[f"grid_{name}"] = partial(with_gradient, everywhere(body), X)


def case(function):
    CASES[function.__name__] = function


def local_loss(w, x):
    return jnp.sum(jnp.tanh(x @ w) ** 2)


@case
def gradient_inside():
    specs = P(), P("i")
    cast = on_line(lambda w, x: jax.grad(local_loss)(lax.pcast(w, "i", to="varying"), x), specs)
    return [
        jax.jit(on_line(jax.grad(local_loss), specs, P()))(W, X),
        jax.jit(on_line(jax.grad(local_loss), specs, check_vma=False))(W, X),
        jax.jit(cast)(W, X),
    ]


@case
def replicated_results():
    def body(w, x):
        return lax.psum(local_loss(w, x), "i") + lax.psum(w, "i").sum() + (w * w).sum()

    specs = P(), P("i")
    return [with_gradient(on_line(body, specs, P(), check_vma=c), W, X) for c in (True, False)]


@case
def replicated_value_as_blocks():
    return with_gradient(on_line(lambda w, x: w + 0 * x, (P(), P("i"))), W, X)


@case
def captured_value():
    return with_gradient(lambda w: on_line(lambda x: jnp.tanh(x @ w))(X), W)


@case
def weights_in_a_loop():
    def body(w, x):
        start = lax.pcast(jnp.ones(4), "i", to="varying")
        return lax.scan(lambda h, row: (jnp.tanh(h @ w + row), h + w[0]), start, x)[1]

    return with_gradient(on_line(body, (P(), P("i"))), W, X)


@case
def branches_that_differ():
    def body(w, x):
        w = lax.pcast(w, "i", to="varying")
        return lax.cond(lax.axis_index("i") % 2 == 0, lambda: x @ w, lambda: jnp.sin(w))

    return with_gradient(on_line(body, (P(), P("i"))), W, X)


@case
def loop_until_all_agree():
    def body(x):
        return lax.while_loop(lambda x: lax.psum(jnp.abs(x).sum(), "i") < 500, lambda x: 2 * x, x)

    return jax.jit(on_line(body))(X)


@case
def group_meets_while_others_do_not():
    def body(x):
        return lax.cond(lax.axis_index("a") == 0, lambda: x * lax.psum(x, "b"), lambda: x)

    return jax.jit(everywhere(body))(X)


@case
def custom_rule_and_checkpoint():
    @jax.custom_vjp
    def averaged_gradient(x):
        return x

    averaged_gradient.defvjp(lambda x: (x, None), lambda _, g: (g + lax.pmean(g, "i"),))
    layer = jax.checkpoint(lambda w, x: jax.nn.relu(averaged_gradient(x) @ w) * lax.psum(x, "i"))
    return with_gradient(on_line(layer, (P(), P("i"))), W, X)


@case
def second_derivative():
    loss = on_line(lambda w, x: lax.pmean(local_loss(w, x), "i"), (P(), P("i")), P())
    return jax.jit(jax.hessian(loss))(W, X)


@case
def map_in_a_loop():
    loss = on_line(lambda w, x: lax.pmean(local_loss(w, x), "i"), (P(), P("i")), P())

    def train(w, batches):
        return lax.scan(lambda w, x: (w - 0.1 * jax.grad(loss)(w, x), loss(w, x)), w, batches)

    batches = jax.device_put(np.stack([X, X * X, -X]), NamedSharding(LINE, P(None, "i")))
    return jax.jit(train)(W, batches), jax.jit(jax.grad(lambda *a: train(*a)[1].sum()))(W, batches)


@case
def long_and_mixed_operands():
    def body(x):
        long = jnp.sin(x[0, 0] * jnp.arange(30_001.0) / 30_000)
        whole = (x * 100).astype(jnp.int32)
        tree = [long, whole, x > 0, x + 1j * x * x, whole.astype(jnp.bfloat16) // 8, x[:0]]
        return lax.psum(tree, "i"), lax.pmax([long, whole.astype(jnp.int8)], "i")

    return jax.jit(on_line(body, out_specs=P()))(X)


@case
def axes_in_another_order():
    def body(x):
        return x + 10 * lax.axis_index("a") + lax.axis_index("b")

    specs = {"in_specs": P(("b", "a")), "out_specs": P("b", "a")}
    return with_gradient(jax.shard_map(body, mesh=GRID, **specs), X)


@case
def nested_maps():
    def outer(x):
        specs = {"in_specs": P(None, "b"), "out_specs": P(None, "b"), "axis_names": {"b"}}
        return jax.shard_map(lambda x: x * lax.psum(x, "b"), **specs)(x * lax.psum(x, "a"))

    specs = {"in_specs": P("a"), "out_specs": P("a"), "axis_names": {"a"}}
    return jax.jit(jax.shard_map(outer, mesh=GRID, **specs))(X)


@case
def vmap_axis_beside_the_mesh():
    def body(x):
        both = lax.psum(x, ("i", "v")) + lax.all_gather(x, "v").sum(0)
        return x * both + lax.axis_index("v")

    return with_gradient(on_line(jax.vmap(body, axis_name="v"), check_vma=False), X)


@case
def keys():
    def body(key, keys):
        folded = jax.random.fold_in(key, lax.axis_index("i"))
        return jax.random.bits(folded, (2,)), jax.random.bits(keys[0], (2,))

    keys = jax.random.split(jax.random.key(2), 4)
    return jax.jit(on_line(body, (P(), P("i"))))(jax.random.key(1), keys)


def mine(x):
    """This process's slices of an argument of pmap."""
    return np.split(x, jax.process_count())[jax.process_index()]


def all_slices(tree):
    return process_allgather(jax.device_get(tree), tiled=True)


@case
def pmap_options():
    def body(scale, w, x, *, shift):
        gradient = jax.grad(local_loss)(w, x)
        groups = lax.psum(gradient, "i", axis_index_groups=GROUPS)
        return scale * gradient + shift, groups, lax.psum(gradient, "i")

    options = {"in_axes": (None, None, 1), "out_axes": (0, 2, None)}
    mapped = jax.pmap(body, "i", static_broadcasted_argnums=0, **options)
    first, second, third = mapped(3, W, mine(X.reshape(4, 4, 4)).swapaxes(0, 1), shift=mine(W))
    return all_slices([first, np.moveaxis(np.asarray(second), 2, 0)]), np.asarray(third)


@case
def gradient_of_pmap():
    mapped = jax.pmap(lambda x: jnp.sin(x) * lax.pmean(x * x, "i"), "i")
    return all_slices(jax.grad(lambda x: (mapped(x) ** 2).sum())(mine(W)))


def whole(x):
    spans = isinstance(x, jax.Array) and not x.is_fully_addressable
    return np.asarray(process_allgather(x, tiled=True) if spans else x)


if __name__ == "__main__":
    names = sys.argv[2:] or CASES
    results = {name: jax.tree.leaves(jax.tree.map(whole, CASES[name]())) for name in names}
    if jax.process_index() == 0:
        with open(sys.argv[1], "wb") as file:
            pickle.dump(results, file)
