"""How a data-parallel step scales over devices and MPI ranks, and `pmap` against JAX's.

Run it as `python benchmarks/devices.py`. It prints a Markdown table. Every figure comes from a
process of its own, which runs this file with the name of a measurement.
"""

import json
import os
import subprocess
import sys
import sysconfig
import time

ROUNDS, SECONDS = 2, 0.5
# The batch over all devices, and the width of the three layers.
SIZES = {"small": (32, 16), "medium": (256, 128), "large": (2048, 256)}
GRADIENT_FLOATS = (1, 1 << 22)


def fastest(step, agree):
    """Seconds for each call of `step`, in the best of several batches of calls."""

    def timed(calls):
        start = time.perf_counter()
        for _ in range(calls):
            step().block_until_ready()  # JAX's devices can deadlock if many steps are queued.
        return (time.perf_counter() - start) / calls

    timed(3)
    calls = agree(max(int(SECONDS / 10 / timed(3)), 1))  # All ranks must make as many calls.
    return min(timed(calls) for _ in range(10))


def training_step(jax, np, batch, width):
    """One step of gradient descent under `pmap`, on a network with three hidden layers."""

    def loss(layers, x):
        for weights, bias in layers:
            x = jax.numpy.tanh(x @ weights + bias)
        return (x**2).mean()

    def update(layers, x):
        value, gradients = jax.value_and_grad(loss)(layers, x)
        value, gradients = jax.lax.pmean((value, gradients), "i")
        return jax.tree.map(lambda p, g: p - 1e-3 * g, layers, gradients), value

    generator, local = np.random.default_rng(0), jax.local_device_count()
    layers = [(generator.normal(0, width**-0.5, (width, width)), np.zeros(width)) for _ in range(3)]
    layers = jax.tree.map(lambda leaf: np.stack([leaf] * local), layers)
    x = generator.normal(size=(local, batch // jax.device_count(), width))
    layers, x = jax.pmap(lambda *args: args)(layers, x)
    update = jax.pmap(update, "i")

    def step():
        nonlocal layers
        layers, value = update(layers, x)
        return value

    return step


def reduction(jax, np, floats):
    total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
    x = total(np.zeros((jax.local_device_count(), floats), np.float32))
    return lambda: total(x)


def measure(names):
    import jax  # Sunsu, if `sunsu run` started this process.
    import numpy as np
    from jax.experimental.multihost_utils import broadcast_one_to_all

    if "--ranks" in names:
        jax.distributed.initialize()

    def agree(calls):
        return int(broadcast_one_to_all(calls)) if jax.process_count() > 1 else calls

    steps = {name: training_step(jax, np, *SIZES[name]) for name in names if name in SIZES}
    if "psum" in names:
        steps |= {f"psum {floats}": reduction(jax, np, floats) for floats in GRADIENT_FLOATS}
    seconds = {name: fastest(step, agree) for name, step in steps.items()}
    if jax.process_index() == 0:
        print(json.dumps(seconds))


def run(system, devices, ranks, *names):
    command = [sys.executable, *(["-m", "sunsu", "run"] * (system == "sunsu")), __file__, *names]
    if ranks > 1:
        command = ["mpiexec", "-n", str(ranks), *command, "--ranks"]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "SUNSU_THREADS": str(devices), "PATH": path}
    return json.loads(subprocess.check_output(command, env=os.environ | settings, timeout=300))


def shown(seconds):
    return f"{seconds * 1e6:,.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def main():
    runs = {
        "one": ("sunsu", 1, 1, "large"),
        "threads": ("sunsu", 2, 1, *SIZES, "psum"),
        "ranks": ("sunsu", 1, 2, "large", "psum"),
        "jax": ("jax", 2, 1, *SIZES),
    }
    best = {key: {} for key in runs}
    for _ in range(ROUNDS):
        for key, arguments in runs.items():
            for name, seconds in run(*arguments).items():
                best[key][name] = min(seconds, best[key].get(name, seconds))

    print("A `pmap` training step on three dense layers, at one thread for each device.\n")
    print("| Measurement | Sunsu | Compared with | Time | Speed-up |")
    print("|---|---|---|---|---|")
    rows = [
        ("large", "threads", "2 devices", "one", "1 device"),
        ("large", "ranks", "2 MPI ranks", "one", "1 device"),
        *((name, "threads", "2 devices", "jax", "JAX, 2 devices") for name in SIZES),
    ]
    for name, ours, layout, theirs, rival in rows:
        time, other = best[ours][name], best[theirs][name]
        title = "Batch {}, width {}".format(*SIZES[name])
        cells = f"{title}, {layout}", shown(time), rival, shown(other), f"{other / time:.2f}x"
        print(f"| {' | '.join(cells)} |")
    for key, layout in (("threads", "2 devices"), ("ranks", "2 MPI ranks")):
        for floats in GRADIENT_FLOATS:
            time = shown(best[key][f"psum {floats}"])
            print(f"| A call of `psum` on {4 * floats:,} bytes, {layout} | {time} | | | |")


if __name__ == "__main__":
    measure(sys.argv[1:]) if sys.argv[1:] else main()
