"""Keras: a functional model with free dimensions is built, fitted, saved and loaded."""

import json
import os
import tempfile

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(0)
generator = np.random.default_rng(0)
tokens = generator.integers(1, 12, (24, 7))
tokens[::3, 5:] = 0
labels = tokens[:, 0] % 3


class Halves(layers.Layer):
    """It states no output shape, so Keras traces it with symbolic dimensions."""

    def call(self, x):
        batch, length, _ = keras.ops.shape(x)
        return keras.ops.reshape(x, (batch, 2 * length, -1))[:, 1:] / length


inputs = keras.Input((None,), dtype="int32")
x = layers.GRU(6, return_sequences=True)(layers.Embedding(12, 4, mask_zero=True)(inputs))
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x))
halves = Halves()(layers.Conv1D(4, 3, padding="same")(x))
x = layers.Dropout(0.2)(layers.BatchNormalization()(layers.GlobalAveragePooling1D()(halves)))
model = keras.Model(inputs, layers.Dense(3, activation="softmax")(x))
model.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
history = model.fit(tokens, labels, batch_size=8, epochs=2, shuffle=False, verbose=0)

with tempfile.TemporaryDirectory() as folder:
    model.save(os.path.join(folder, "model.keras"))
    loaded = keras.saving.load_model(os.path.join(folder, "model.keras"), {"Halves": Halves})
results = {
    "shape": [size or 0 for size in halves.shape],
    "loss": history.history["loss"],
    "evaluation": [loaded.evaluate(tokens, labels, verbose=0)],
    "shorter": loaded.predict(tokens[:2, :4], verbose=0).ravel().tolist(),
}
print(json.dumps(results))
