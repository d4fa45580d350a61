"""Measurements written against the JAX API. `sunsu run` makes this same file measure Sunsu."""

import contextlib
import importlib
import runpy
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import timing
from jax import lax, random

PROMPT = "The oldest map in the library shows"
NEW_TOKENS = 50
EQUATIONS_PER_STEP, STEPS_PER_REDUCTION = 5, 20


def _start_compiler():
    """Pay for loading the compiler, which belongs to no workload and is measured with imports."""
    jax.block_until_ready(jax.jit(lambda x: x + 1)(np.float32(0)))


def _finisher(function, arguments):
    """A call that waits for its results. JAX returns before it has computed them."""
    return lambda: [leaf.block_until_ready() for leaf in jax.tree.leaves(function(*arguments))]


def _prepare(script, name):
    return runpy.run_path(str(Path(__file__).with_name(script)))[name]()


def workload(script, name, share_arguments=""):
    """Time one function of a script, and compare its results with those left in this folder."""
    _start_compiler()
    function, arguments = _prepare(script, name)
    call = _finisher(function, jax.block_until_ready(arguments))
    found = {"first": timing.seconds(call), **timing.steady(call), "memory": timing.peak_bytes()}
    if share_arguments:
        np.savez("arguments.npz", *jax.tree.leaves(arguments))
    return found | timing.compare_or_save(call(), "results.npz")


def many_cores(name, cores):
    """What Sunsu's model makes of the measured times of an application's tasks."""
    function, arguments = _prepare("applications.py", name)
    with contextlib.redirect_stdout(sys.stderr):
        found = importlib.import_module("sunsu").explain(function, *arguments)
    return {"serial": found.serial_share, "speedup": found.modelled_speedup(int(cores))}


def growth(equations):
    """The first call of a program with that many equations, in which few steps are alike."""

    def program(x):
        for step in range(1, int(equations) // EQUATIONS_PER_STEP + 1):
            if step % STEPS_PER_REDUCTION:
                pull = lax.tanh(lax.add(x, np.float32(np.cos(step))))
                x = lax.add(lax.mul(x, np.float32(0.5)), lax.mul(pull, np.float32(0.4)))
            else:
                squares = lax.reduce_sum(lax.mul(x, x), (0,))
                x = lax.div(x, lax.sqrt(lax.add(squares, np.float32(1))))
        return x

    _start_compiler()
    call = _finisher(jax.jit(program), [np.linspace(0, 1, 100, dtype=np.float32)])
    return {"first": timing.seconds(call)} | timing.compare_or_save(call(), "results.npz")


def idle():
    """The share of a core that the process uses in the second after a parallel kernel."""
    square = jnp.ones((1000, 1000))
    _finisher(jax.jit(jnp.matmul), (square, square))()
    used = time.process_time()
    time.sleep(1)
    return {"busy": time.process_time() - used}


def text(script):
    """Time greedy generation by the text example, and compare its tokens and logits."""
    _start_compiler()
    example = runpy.run_path(script)
    config, weights, tokenizer = example["load"]()
    prompt = jnp.array(tokenizer.encode(PROMPT).ids)
    keys = random.split(random.key(0), NEW_TOKENS)
    call = _finisher(example["generate"], (config, weights, prompt, keys, 1.0, 1))
    jax.block_until_ready((weights, prompt, keys))
    first, later = timing.seconds(call), sorted(timing.seconds(call) for _ in range(3))
    found = {"first": first, "steady": later[1], "memory": timing.peak_bytes()}
    return found | {"tokens": NEW_TOKENS} | timing.compare_or_save(call(), "results.npz")


if __name__ == "__main__":
    timing.serve(workload, many_cores, growth, idle, text)
