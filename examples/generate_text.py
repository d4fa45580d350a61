"""Continues a prompt with the published weights of DistilGPT2, or of another GPT-2.

The keys and values of earlier tokens are kept in a cache of fixed size, which a `scan` carries.
Reading the prompt and drawing every new token is then a single call of machine code.
It needs the `text` extra, and its first run downloads 350 MB from Hugging Face.
"""

import argparse
import functools
import json
import time
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, nn, random

MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


class Config(NamedTuple):
    """What the shapes of the weights do not tell."""

    layers: int
    heads: int
    epsilon: float


def load(model=MODEL):
    """The config, weights and tokenizer from a folder, or from a repository on Hugging Face."""
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))
    given = json.loads((folder / "config.json").read_text())
    if (given.get("model_type"), given.get("activation_function")) != ("gpt2", "gelu_new"):
        raise ValueError(f"{model} does not have the architecture of GPT-2.")
    weights = {
        name.removeprefix("transformer."): jnp.asarray(array)
        for name, array in load_file(folder / "model.safetensors").items()
        if not name.endswith(".attn.bias")  # A stored causal mask, which is no parameter.
    }
    config = Config(given["n_layer"], given["n_head"], given["layer_norm_epsilon"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # Since version 1.0 of `tokenizers`, only a compiled one can encode.
    return config, weights, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def normalize(config, weights, name, x):
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + config.epsilon)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def empty_cache(config, weights, length):
    """The keys and values of each layer, both of shape (length, heads, width of a head)."""
    shape = length, config.heads, weights["wte.weight"].shape[1] // config.heads
    return [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config.layers)]


def attend(config, projections, cache, start):
    """Store the new tokens' keys and values at `start`, and let each token read its past."""
    count = len(projections)
    queries, *new = (x.reshape(count, config.heads, -1) for x in jnp.split(projections, 3, -1))
    keys, values = (lax.dynamic_update_slice(old, x, (start, 0, 0)) for old, x in zip(cache, new))
    scores = jnp.einsum("qhd,khd->hqk", queries, keys) / queries.shape[-1] ** 0.5
    visible = jnp.arange(len(keys)) <= start + jnp.arange(count)[:, None]
    shares = nn.softmax(jnp.where(visible, scores, -jnp.inf))
    return jnp.einsum("hqk,khd->qhd", shares, values).reshape(count, -1), (keys, values)


def transform(config, weights, tokens, cache, start):
    """The final states of `tokens`, which stand at `start` onwards, and the cache with them."""
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][start + jnp.arange(len(tokens))]
    updated = []
    for depth, layer_cache in enumerate(cache):
        layer = f"h.{depth}"
        y = linear(weights, f"{layer}.attn.c_attn", normalize(config, weights, f"{layer}.ln_1", x))
        y, layer_cache = attend(config, y, layer_cache, start)
        x = x + linear(weights, f"{layer}.attn.c_proj", y)
        y = linear(weights, f"{layer}.mlp.c_fc", normalize(config, weights, f"{layer}.ln_2", x))
        x = x + linear(weights, f"{layer}.mlp.c_proj", nn.gelu(y))
        updated.append(layer_cache)
    return normalize(config, weights, "ln_f", x), updated


def logits_of(weights, states):
    return jnp.einsum("...d,vd->...v", states, weights["wte.weight"])


@functools.partial(sunsu.jit, static_argnames=("config", "top_k"))
def generate(config, weights, prompt, keys, temperature=1.0, top_k=40):
    """One new token for each key, drawn from the `top_k` likeliest, and the logits behind each."""
    length, longest = len(prompt) + len(keys), len(weights["wpe.weight"])
    if not len(prompt):
        raise ValueError("The prompt is empty.")
    if length > longest:
        raise ValueError(f"The prompt and the new tokens number {length}; the limit is {longest}.")

    def step(carry, key):
        state, cache, position = carry
        logits = logits_of(weights, state)
        best, candidates = lax.top_k(logits, top_k)
        token = candidates[random.categorical(key, best / temperature)]
        states, cache = transform(config, weights, token[None], cache, position)
        return (states[0], cache, position + 1), (token, logits)

    states, cache = transform(config, weights, prompt, empty_cache(config, weights, length), 0)
    return lax.scan(step, (states[-1], cache, len(prompt)), keys)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The oldest map in the library shows")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=60, help="how many to add")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--top-k", type=int, default=40, help="1 always takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.tokens, options.temperature, options.top_k) <= 0:
        parser.error("--tokens, --temperature and --top-k must be positive")

    config, weights, tokenizer = load(options.model)
    prompt = jnp.array(tokenizer.encode(options.prompt).ids, int)
    keys = random.split(random.key(options.seed), options.tokens)
    started = time.perf_counter()
    tokens, _ = generate(config, weights, prompt, keys, options.temperature, options.top_k)
    print(tokenizer.decode(prompt.tolist() + tokens.tolist()))
    print(f"\n{len(tokens)} tokens in {time.perf_counter() - started:.1f} s, compilation included")


if __name__ == "__main__":
    main()
