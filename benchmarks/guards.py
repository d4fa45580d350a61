"""What the guards cost: `warn` against `off`, on small calls and on a first call.

Run it as `python benchmarks/guards.py`. It prints a Markdown table.
"""

import os
import subprocess
import sys
import time
import warnings

import numpy as np

import sunsu
import sunsu.numpy as jnp
from sunsu import guards, jit, random

CALLS, ROUNDS, PROCESSES = 500, 60, 5
GAIN, OFFSET, LOW, HIGH, POWER = 0.5, 1.0, -3.0, 3.0, 2


def make_noisy():
    """A jitted function that takes a key and reads five globals."""
    return jit(lambda key, x: jnp.clip(GAIN * random.normal(key) + OFFSET, LOW, HIGH) * x**POWER)


def make_lookup(megabytes):
    table = np.ones(megabytes * 250_000, np.float32)
    return jit(lambda key, x: jnp.asarray(table)[x.astype(int)])


def new_keys():
    return [random.key(seed) for seed in range(CALLS)]


def split_keys():
    return list(random.split(random.key(0), CALLS))


def one_key():
    return [random.key(0)] * CALLS


def time_calls(make_function, make_keys):
    """The least microseconds that a call takes with the guards off and on, measured in turns."""
    functions, best, x = {}, {"off": 1e9, "warn": 1e9}, jnp.float32(1)
    for mode in list(best) * ROUNDS:
        with guards.mode(mode):
            function = functions[mode] = functions.get(mode) or make_function()
            keys, start = make_keys(), time.perf_counter()
            for key in keys:
                function(key, x)
            best[mode] = min(best[mode], (time.perf_counter() - start) / CALLS * 1e6)
    return best["off"], best["warn"]


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / jnp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def transformer_loss(blocks, x):
    batch, length, width = x.shape
    for attend, merge, up, down in blocks:
        parts = jnp.split(layer_norm(x) @ attend, 3, -1)
        query, key, value = (part.reshape(batch, length, 4, -1) for part in parts)
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / (width / 4) ** 0.5
        weights = sunsu.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -1e9))
        x = x + jnp.einsum("bhqk,bkhd->bqhd", weights, value).reshape(x.shape) @ merge
        x = x + sunsu.nn.gelu(layer_norm(x) @ up) @ down
    return jnp.mean(x**2)


def first_call():
    """Seconds of CPU to trace a transformer's training step, and for its whole first call."""
    optimiser, numbers = sunsu.optim.adam(1e-3), np.random.default_rng(0)
    shapes = [(128, 384), (128, 128), (128, 512), (512, 128)]
    blocks = [[jnp.asarray(numbers.normal(0, 0.05, shape)) for shape in shapes] for _ in range(2)]
    arguments = blocks, optimiser.init(blocks), jnp.asarray(numbers.normal(size=(8, 64, 128)))

    @jit
    def step(blocks, state, x):
        loss, gradients = sunsu.value_and_grad(transformer_loss)(blocks, x)
        updates, state = optimiser.update(gradients, state)
        return sunsu.optim.apply_updates(blocks, updates), state, loss

    jit(lambda x: sunsu.nn.relu(x))(1.0)  # Loads LLVM, which would only dilute the difference.
    start = time.process_time()
    step.trace(*arguments)
    traced = time.process_time()
    step(*arguments)
    return traced - start, time.process_time() - start


def time_first_calls():
    """The least milliseconds of `first_call` in new processes with no disk cache, by mode."""
    times = {"off": [], "warn": []}
    for mode in list(times) * PROCESSES:
        settings = {"SUNSU_GUARDS": mode, "SUNSU_CACHE_MB": "0", "SUNSU_THREADS": "1"}
        command = [sys.executable, __file__, "first-call"]
        output = subprocess.check_output(command, env=os.environ | settings)
        times[mode].append([float(word) * 1e3 for word in output.split()])
    return [np.min(each, axis=0) for each in times.values()]


def main():
    warnings.simplefilter("ignore", guards.PurityWarning)
    print("Each time is the least of many, with the guards off and in their default mode.\n")
    print("| Call | `off` | `warn` | Added |\n|---|---|---|---|")
    for name, make_function, make_keys in [
        ("Five globals, a new key each time", make_noisy, new_keys),
        ("Five globals, a key from `split` each time", make_noisy, split_keys),
        ("Five globals, one key again after its warning", make_noisy, one_key),
        ("Nothing to check", lambda: jit(lambda key, x: x * 2), one_key),
        ("A captured NumPy array of 10 MB", lambda: make_lookup(10), one_key),
        ("A captured NumPy array of 100 MB", lambda: make_lookup(100), one_key),
    ]:
        off, warn = time_calls(make_function, make_keys)
        print(f"| {name} | {off:.2f} us | {warn:.2f} us | {warn - off:.2f} us |")
    names = ("Tracing a transformer's training step", "Its whole first call")
    for name, off, warn in zip(names, *time_first_calls()):
        print(f"| {name} | {off:.0f} ms | {warn:.0f} ms | {warn / off - 1:.0%} |")


if __name__ == "__main__":
    if sys.argv[1:] == ["first-call"]:
        print(*first_call())
    else:
        main()
