"""Orbax: asynchronous saves, a manager, typed keys and other shardings.

With ORBAX_FOLDER set, a checkpoint that is found there is read, and otherwise one is left there.
"""

import os
import tempfile
from pathlib import Path

import cases
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from flax.training import checkpoints

MESH = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
ROWS, COLUMNS = (jax.NamedSharding(MESH, jax.P(*spec)) for spec in (["x"], [None, "x"]))
SCRATCH = tempfile.TemporaryDirectory()


def state():
    weights = jax.device_put(jnp.arange(24.0).reshape(4, 6), ROWS)
    return {
        "weights": weights,
        "optimizer": optax.adam(0.1).init(weights),
        "narrow": jnp.linspace(0, 1, 3, dtype=jnp.bfloat16),
        "keys": jax.random.split(jax.random.key(3)),
        "step": 7,
    }


def case_a_checkpoint_is_restored_onto_other_shardings():
    path = Path(os.environ.get("ORBAX_FOLDER", SCRATCH.name), "state")
    with ocp.StandardCheckpointer() as checkpointer:
        if not path.exists():
            checkpointer.save(path, state())
            checkpointer.wait_until_finished()
        target = state() | {"weights": jax.ShapeDtypeStruct((4, 6), "float16", sharding=COLUMNS)}
        restored, as_saved = checkpointer.restore(path, target), checkpointer.restore(path)
        shape = checkpointer.metadata(path).item_metadata["weights"].shape
    assert restored["weights"].sharding == COLUMNS and as_saved["weights"].sharding == ROWS
    assert (restored["weights"].dtype, restored["narrow"].dtype) == (jnp.float16, jnp.bfloat16)
    draw = jax.random.normal(restored["keys"][1])
    return restored, restored["weights"].addressable_data(1), draw, shape


def case_a_manager_saves_while_training_donates():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    options = ocp.CheckpointManagerOptions(max_to_keep=2, best_fn=lambda m: -abs(m["index"] - 1.2))
    x = jnp.zeros(100_000)
    with ocp.CheckpointManager(Path(SCRATCH.name, "run"), options=options) as manager:
        for index in range(4):
            x = step(x)
            manager.save(index, args=ocp.args.StandardSave({"x": x}), metrics={"index": index})
        manager.wait_until_finished()
        steps = manager.all_steps()
        kept = [manager.restore(each, args=ocp.args.StandardRestore({"x": x})) for each in steps]
        return steps, manager.best_step(), [jnp.unique(each["x"]) for each in kept]


def case_flax_and_the_newer_interface():
    from orbax.checkpoint import v1

    model = nnx.state(nnx.Linear(2, 2, rngs=nnx.Rngs(0)))
    v1.save(Path(SCRATCH.name, "model"), model)
    loaded = v1.load(Path(SCRATCH.name, "model"), jax.eval_shape(lambda: model))
    folder = Path(SCRATCH.name, "legacy")
    checkpoints.save_checkpoint(folder, {"x": jnp.arange(3)}, step=1)
    return loaded, checkpoints.restore_checkpoint(folder, None)


cases.run(globals())
