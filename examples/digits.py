"""Train a classifier on scikit-learn's 8x8 digits, with explicit keys and optimizer state.

Nothing here has hidden state. Every random choice comes from a key that is passed in, so a second
run prints the same figures. Run it with `make demo`.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, nn, optim, random

LAYER_SIZES = (64, 128, 64, 10)
HELD_OUT = 397
BATCH_SIZE = 50
EPOCHS = 60
KEEP_PROBABILITY = 0.8
PLOT = Path("out/digits.png")

optimizer = optim.adam(2e-3)


def load_data(key):
    """The training and held-out sets, each as (images, labels)."""
    digits = load_digits()
    order = random.permutation(key, len(digits.target))
    images, labels = jnp.asarray(digits.data / 16)[order], jnp.asarray(digits.target)[order]
    return (images[HELD_OUT:], labels[HELD_OUT:]), (images[:HELD_OUT], labels[:HELD_OUT])


def initial_params(key):
    shapes = list(zip(LAYER_SIZES, LAYER_SIZES[1:]))
    return [
        {"w": random.normal(layer_key, (m, n)) * (2 / m) ** 0.5, "b": jnp.zeros(n)}
        for layer_key, (m, n) in zip(random.split(key, len(shapes)), shapes)
    ]


def logits(params, x, dropout_key=None):
    for depth, layer in enumerate(params[:-1]):
        x = nn.relu(x @ layer["w"] + layer["b"])
        if dropout_key is not None:
            kept = random.bernoulli(random.fold_in(dropout_key, depth), KEEP_PROBABILITY, x.shape)
            x = jnp.where(kept, x / KEEP_PROBABILITY, 0)
    return x @ params[-1]["w"] + params[-1]["b"]


def loss(params, images, labels, key):
    log_probabilities = nn.log_softmax(logits(params, images, key))
    return -jnp.mean(jnp.sum(nn.one_hot(labels, 10) * log_probabilities, axis=1))


@sunsu.jit
def train_epoch(params, opt_state, images, labels, key):
    """One pass over the data in a random order, as a single call of machine code."""

    def step(state, batch):
        params, opt_state = state
        rows, dropout_key = batch
        value, grads = sunsu.value_and_grad(loss)(params, images[rows], labels[rows], dropout_key)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return (optim.apply_updates(params, updates), opt_state), value

    order_key, dropout_key = random.split(key)
    rows = random.permutation(order_key, len(labels)).reshape(-1, BATCH_SIZE)
    batches = rows, random.split(dropout_key, len(rows))
    (params, opt_state), losses = lax.scan(step, (params, opt_state), batches)
    return params, opt_state, losses.mean()


@sunsu.jit
def predict(params, images):
    return jnp.argmax(logits(params, images), axis=1)


def save_plot(losses, accuracies, images, labels, guesses):
    figure = Figure(figsize=(9, 5), layout="constrained")
    curves, examples = figure.subfigures(2, 1, height_ratios=(3, 1.2))
    left, right = curves.subplots(1, 2)
    epochs = np.arange(1, len(losses) + 1)
    left.plot(epochs, losses)
    left.set(title="Training loss", xlabel="epoch", yscale="log")
    right.plot(epochs, 100 * np.array(accuracies))
    right.set(title="Held-out accuracy", xlabel="epoch", ylabel="%")
    examples.suptitle("Predictions on held-out digits, mistakes first")
    for axes, i in zip(examples.subplots(1, 12), np.argsort(guesses == labels, kind="stable")):
        wrong = guesses[i] != labels[i]
        axes.imshow(images[i].reshape(8, 8), cmap="gray_r")
        axes.set(xticks=[], yticks=[])
        title = f"{guesses[i]}, not {labels[i]}" if wrong else str(guesses[i])
        axes.set_title(title, fontsize=9, color="firebrick" if wrong else "black")
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=120)


def main():
    data_key, params_key, training_key = random.split(random.key(0), 3)
    training, (images, labels) = load_data(data_key)
    params = initial_params(params_key)
    opt_state = optimizer.init(params)
    losses, accuracies = [], []
    for epoch in (bar := trange(EPOCHS, desc="Training", unit="epoch")):
        key = random.fold_in(training_key, epoch)
        params, opt_state, epoch_loss = train_epoch(params, opt_state, *training, key)
        guesses = predict(params, images)
        losses.append(float(epoch_loss))
        accuracies.append(float(jnp.mean(guesses == labels)))
        bar.set_postfix(loss=f"{losses[-1]:.4f}", accuracy=f"{accuracies[-1]:.1%}", refresh=False)
    save_plot(losses, accuracies, *sunsu.device_get((images, labels, guesses)))
    print(f"Final training loss: {losses[-1]:.6f}")
    print(f"Accuracy on {HELD_OUT} held-out digits: {accuracies[-1]:.1%}")
    print(f"Saved {PLOT}")


if __name__ == "__main__":
    main()
