"""The text example gives the logits of implementations that have no cache and no Sunsu in them."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from processes import python
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import sunsu.numpy as jnp
from sunsu import random

SCRIPT = Path(__file__).parents[2] / "examples" / "generate_text.py"
WORDS, POSITIONS, WIDTH, LAYERS, HEADS = 53, 20, 24, 2, 3

example = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small random model, saved as the published ones are."""
    matrices = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4)}
    matrices["mlp.c_proj"] = 4, 1
    layers = {"ln_f": (WIDTH,)}
    for depth in range(LAYERS):
        layers |= {f"h.{depth}.ln_{number}": (WIDTH,) for number in (1, 2)}
        layers |= {f"h.{depth}.{name}": (m * WIDTH, n * WIDTH) for name, (m, n) in matrices.items()}
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    draw = np.random.default_rng(0).standard_normal
    weights = {f"transformer.{name}": draw(shape, np.float32) / 2 for name, shape in shapes.items()}

    folder = tmp_path_factory.mktemp("model")
    save_file(weights, folder / "model.safetensors")
    config = {"n_layer": LAYERS, "n_head": HEADS, "layer_norm_epsilon": 1e-5}
    config |= {"model_type": "gpt2", "activation_function": "gelu_new"}
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def numpy_logits(config, weights, tokens):
    """The logits after every token, in double precision, one head and one position at a time."""
    weights = {name: np.asarray(array, np.float64) for name, array in weights.items()}

    def layer(name, x):
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if weight.ndim == 2:
            return x @ weight + bias
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * weight + bias

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for name in (f"h.{depth}" for depth in range(config.layers)):
        queries, keys, values = np.hsplit(layer(f"{name}.attn.c_attn", layer(f"{name}.ln_1", x)), 3)
        mixed = np.empty_like(x)
        for head in np.split(np.arange(x.shape[1]), config.heads):
            for at in range(len(tokens)):
                scores = keys[: at + 1, head] @ queries[at, head] / np.sqrt(len(head))
                shares = np.exp(scores - scores.max())
                mixed[at, head] = shares @ values[: at + 1, head] / shares.sum()
        x = x + layer(f"{name}.attn.c_proj", mixed)
        y = layer(f"{name}.mlp.c_fc", layer(f"{name}.ln_2", x))
        y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x = x + layer(f"{name}.mlp.c_proj", y)
    return layer("ln_f", x) @ weights["wte.weight"].T


def generated(config, weights, prompt, count, top_k):
    """The prompt with its continuation, and the logits that each new token was drawn from."""
    keys = random.split(random.key(0), count)
    tokens, logits = example.generate(config, weights, jnp.array(prompt, int), keys, top_k=top_k)
    return prompt + tokens.tolist(), np.asarray(logits)


@pytest.mark.parametrize(("prompt", "top_k"), [([7], 1), ([3, 52, 0, 3, 11], 5)])
def test_logits_match_numpy_up_to_the_last_position(folder, prompt, top_k):
    config, weights, _ = example.load(folder)
    tokens, logits = generated(config, weights, prompt, POSITIONS - len(prompt), top_k)
    expected = numpy_logits(config, weights, tokens)[len(prompt) - 1 : -1]
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    ranks = [(row > row[token]).sum() for row, token in zip(expected, tokens[len(prompt) :])]
    assert max(ranks) < top_k and any(ranks) == (top_k > 1)


@pytest.mark.parametrize(("prompt", "message"), [([], "empty"), ([1] * 18, "limit is 20")])
def test_a_prompt_that_does_not_fit_is_refused(folder, prompt, message):
    config, weights, _ = example.load(folder)
    with pytest.raises(ValueError, match=message):
        generated(config, weights, prompt, 3, 1)


def test_the_script_continues_a_prompt(folder):
    done = python(SCRIPT, "w4 w9", "--model", folder, "--tokens", 6, "--top-k", 1)
    assert done.returncode == 0, done.stderr
    tokens, _ = generated(*example.load(folder)[:2], [4, 9], 6, 1)
    assert done.stdout.splitlines()[0] == " ".join(f"w{token}" for token in tokens)


def transformers_logits(config, weights, tokens):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.GPT2LMHeadModel.from_pretrained(example.MODEL)
    return model(torch.tensor([tokens])).logits[0].detach().numpy()


@pytest.mark.exhaustive
@pytest.mark.parametrize("reference", [numpy_logits, transformers_logits])
def test_logits_of_the_published_weights(reference):
    config, weights, tokenizer = example.load()
    prompt = tokenizer.encode("The oldest map in the library shows").ids
    tokens, logits = generated(config, weights, prompt, 20, 40)
    expected = reference(config, weights, tokens)[len(prompt) - 1 : -1]
    # The logits are near -100, where single precision has steps of 1e-5.
    np.testing.assert_allclose(logits, expected, atol=1e-3)
