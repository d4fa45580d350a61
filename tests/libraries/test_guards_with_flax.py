"""The guards see the user's bugs through Flax, and leave correct programs alone."""

import re

from processes import python

# A line that ends in `# expect: Name` must get that warning, and no other line any.
SCRIPT = """
import flax.linen as nn, jax, jax.numpy as jnp, optax
from flax import nnx

x = jnp.ones((2, 4))

class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.Dropout(0.5, deterministic=False)(nn.Dense(4)(x))
        return x

init_key, first, second, third, fourth = jax.random.split(jax.random.key(0), 5)
params = Net().init(dict(zip(["params", "dropout"], jax.random.split(init_key))), x)

@jax.jit
def linen_step(params, key):
    return jax.grad(lambda p: Net().apply(p, x, rngs={"dropout": key}).sum())(params)

for step in range(3):
    linen_step(params, jax.random.fold_in(first, step))
for step in range(3):
    linen_step(params, second)  # expect: KeyReuseWarning
for step in range(3):
    Net().apply(params, x, rngs={"dropout": third})  # expect: KeyReuseWarning

class Model(nnx.Module):
    def __init__(self, rngs):
        self.linear, self.dropout = nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x, rngs=None):
        return self.dropout(self.linear(x), rngs=rngs)

model = Model(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

@nnx.jit
def nnx_step(model, optimizer, key=None):
    loss = lambda model: model(x, None if key is None else nnx.Rngs(dropout=key)).sum()
    optimizer.update(model, nnx.grad(loss)(model))

for step in range(3):
    nnx_step(model, optimizer)
    model(x)
for step in range(3):
    nnx_step(model, optimizer, fourth)  # expect: KeyReuseWarning

scale = 1.0
scaled = nnx.jit(lambda model: model.linear(x) * scale)  # expect: StaleCaptureWarning
scaled(model)
scale = 2.0
scaled(model)

predict = jax.jit(lambda x: model.linear(x))  # expect: StaleCaptureWarning
from_template = jax.jit(lambda state: nnx.merge(nnx.graphdef(model.linear), state)(x))
for step in range(2):
    predict(x), from_template(nnx.state(model.linear))
    nnx_step(model, optimizer)

norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
nnx.jit(lambda norm: norm(x))(norm)
jax.jit(lambda norm: (norm(x), norm))(norm)
jax.jit(lambda model, rngs: model(x, rngs))(model, nnx.Rngs(1))
jax.jit(lambda norm: norm(x))(norm)  # expect: SideEffectWarning

class Cell(nn.Module):
    @nn.compact
    def __call__(self, carry, row):
        return carry, nn.Dropout(0.5, deterministic=False)(row)  # expect: KeyReuseWarning

for is_split in (True, False):
    cell = nn.scan(Cell, split_rngs={"dropout": is_split})()
    cell.apply({}, (), x, rngs={"dropout": jax.random.key(1)})
"""


def test_only_the_users_bugs_are_reported(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    done = python("-m", "sunsu", "run", tmp_path / "train.py")
    assert done.returncode == 0, done.stderr
    reports = re.split(r"^(?=\S+:\d+: \w+Warning)", done.stderr, flags=re.MULTILINE)[1:]
    expected = [
        (number, line.rpartition(" ")[2])
        for number, line in enumerate(SCRIPT.splitlines(), 1)
        if "# expect: " in line
    ]
    assert len(reports) == len(expected), done.stderr
    for report, (number, name) in zip(reports, expected):
        assert name in report and re.search(rf"train\.py:{number}\b", report), done.stderr
