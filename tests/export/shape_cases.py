"""Everyday functions of an image batch `x` of shape (b, h, 4), written for any b and any h >= 4."""

import numpy as np

import sunsu
import sunsu.numpy as jnp
from sunsu import image, lax, nn, random

KERNEL = np.linspace(-1, 1, 3 * 4 * 5, dtype=np.float32).reshape(3, 4, 5)
LAYOUT = "NWC", "WIO", "NWC"


def convolve(x, stride=1, padding="SAME", **options):
    return lax.conv_general_dilated(
        x, KERNEL, (stride,), padding, dimension_numbers=LAYOUT, **options
    )


def pool(x, start, combine, padding):
    return lax.reduce_window(x, start, combine, (1, 3, 1), (1, 2, 1), padding)


def positive_definite(x):
    return x.mT @ x + jnp.eye(x.shape[-1])


def recurrent(x):
    step = lambda state, row: (jnp.tanh(state + row), state * row)  # noqa: E731
    return lax.scan(step, jnp.zeros((x.shape[0], 4)), x.swapaxes(0, 1))[1]


CASES = {
    "mean": lambda x: x.mean((0, 1)) + x.var(1).sum() + x.std(ddof=1),
    "as a value": lambda x: x / x.shape[0] * x.shape[1] ** -0.5 + 2.0 * x.size - x.shape[1] // 2,
    "array of sizes": lambda x: (
        jnp.array(x.shape) + jnp.asarray(x.shape[0], float) + jnp.sqrt(x.size)
    ),
    "shape_as_value": lambda x: lax.shape_as_value(x.shape),
    "arange": lambda x: (jnp.arange(x.shape[0]), jnp.arange(1, x.shape[1], 2, dtype=float)),
    "linspace": lambda x: jnp.linspace(0, 1, x.shape[1]),
    "full": lambda x: (
        jnp.full(x.shape[:2], x.shape[0]) + jnp.ones(x.shape[1]) + jnp.zeros_like(x)[..., 0]
    ),
    "eye": lambda x: (
        jnp.eye(x.shape[1], k=1) + jnp.tril(jnp.ones((x.shape[1],) * 2)) + jnp.tri(x.shape[1])
    ),
    "diagonals": lambda x: (jnp.diag(x[0, :, 0]), jnp.trace(x @ x.mT, axis1=1, axis2=2)),
    "reshape": lambda x: (
        x.reshape(-1, 2),
        x.reshape(x.shape[0], -1),
        x.ravel(),
        x[:, None].squeeze(1),
    ),
    "slices": lambda x: (
        x[1:],
        x[:, 2:-1],
        x[-1],
        x[:, ::2],
        x[:, ::-1],
        x[0, -3:],
        x[:2],
        x[::-2],
    ),
    "differences": lambda x: (x[2:] - x[:-2], jnp.diff(x, axis=1)),
    "symbolic bounds": lambda x: (
        x[:, : x.shape[1] // 2],
        x[x.shape[0] - 1],
        x[:, x.shape[1] // 2 :],
    ),
    "index arrays": lambda x: (
        x[:, jnp.array([0, -1])],
        x[jnp.arange(x.shape[0]), x[..., 0].argmax(1)],
    ),
    "take": lambda x: (
        jnp.take(x, jnp.array([1, 9]), 1, fill_value=0),
        jnp.take_along_axis(x, x.argsort(1), 1),
    ),
    "embedding": lambda x: jnp.take(KERNEL[0], (x > 0).astype(int), axis=0),
    "updates": lambda x: x.at[0].set(1).at[:, 1:].add(x[:, :-1]).at[:, -1, 2].mul(x[:, 0, 0]),
    "dynamic slices": lambda x: lax.dynamic_update_slice_in_dim(
        x, lax.dynamic_slice_in_dim(x, x.shape[0], 2, 1), 1, 1
    ),
    "joining": lambda x: (jnp.concatenate([x, x[:, 1:]], 1), jnp.stack([x, x]), jnp.vstack([x, x])),
    "split": lambda x: (
        jnp.split(x, 2, -1),
        jnp.split(jnp.tile(x, (2, 1, 1)), 2),
        jnp.split(x, [1], 1),
    ),
    "repeat": lambda x: (
        jnp.repeat(x, 2, 0),
        jnp.repeat(x, x.shape[0], 2),
        jnp.roll(x, 2, 0),
        jnp.flip(x),
    ),
    "pad": lambda x: [
        jnp.pad(x, ((0, 1), (2, x.shape[0]), (0, 0))),
        jnp.pad(x, ((0, 0), (1, 2), (0, 0)), "reflect"),
        jnp.pad(x, 1, "edge"),
    ],
    "broadcast": lambda x: jnp.where(x[:, :1] > 0, x, jnp.broadcast_to(x[0], x.shape)),
    "einsum": lambda x: (jnp.einsum("bqd,bkd->bqk", x, x), jnp.einsum("bqd,bkd,bke->qe", x, x, x)),
    "products": lambda x: (
        x @ KERNEL[0],
        jnp.tensordot(x, x, (1, 1)),
        jnp.outer(x[:, 0, 0], x[0, :, 0]),
    ),
    "reductions": lambda x: (
        x.max(1),
        x.prod(2),
        x.argmin(),
        (x > 0).any(1),
        x.cumsum(1),
        jnp.linalg.norm(x),
    ),
    "masked mean": lambda x: (x.mean(1, where=x > -9), jnp.nanmean(x, 0), jnp.average(x, 0)),
    "sort": lambda x: (jnp.sort(x, 1), lax.top_k(x.mT, 2), jnp.median(x, -1)),
    "softmax": lambda x: (
        nn.softmax(x, 1),
        nn.log_softmax(x),
        nn.logsumexp(x, 0),
        nn.standardize(x, 1),
    ),
    "activations": lambda x: (
        nn.gelu(x) + nn.relu(x) + nn.silu(x) + nn.softplus(x) + nn.glu(x).sum()
    ),
    "one_hot": lambda x: nn.one_hot(x.argmax(1), x.shape[1]),
    "attention": lambda x: nn.dot_product_attention(*[x[:, :, None]] * 3, is_causal=True),
    "convolution": lambda x: (
        convolve(x),
        convolve(x, 2),
        convolve(x, 2, "VALID"),
        convolve(x, rhs_dilation=(2,)),
    ),
    "transposed convolution": lambda x: lax.conv_transpose(x, KERNEL, (2,), "SAME"),
    "pooling": lambda x: (pool(x, -np.inf, lax.max, "VALID"), pool(x, 0.0, lax.add, "SAME")),
    "resize": lambda x: [
        image.resize(x, (x.shape[0], 2 * x.shape[1], 3), m) for m in ("nearest", "linear")
    ],
    "random": lambda x: (
        x * random.bernoulli(random.key(3), 0.5, x.shape) + random.normal(random.key(4), x.shape)
    ),
    "keys": lambda x: sunsu.vmap(random.uniform)(
        random.split(random.fold_in(random.key(3), x.shape[1]), x.shape[0])
    ),
    "choices": lambda x: (
        random.categorical(random.key(3), x),
        random.randint(random.key(5), x.shape, 0, x.shape[1]),
        random.truncated_normal(random.key(6), -1, 1, x.shape),
    ),
    "scan": recurrent,
    "scan by length": lambda x: lax.scan(lambda c, _: (jnp.sin(c), c), x, length=x.shape[0])[1],
    "associative_scan": lambda x: (lax.associative_scan(jnp.multiply, x), lax.cumlogsumexp(x, 1)),
    "searchsorted": lambda x: jnp.searchsorted(jnp.sort(x[:, 0, 0]), x[0]),
    "custom rules": lambda x: random.gamma(random.key(3), abs(x) + 1),
    "matrices of any size": lambda x: jnp.linalg.inv(positive_definite(x.mT)),
    "map": lambda x: lax.map(jnp.sin, x),
    "fori_loop": lambda x: lax.fori_loop(
        0, x.shape[0], lambda i, total: total + lax.stop_gradient(x)[i], jnp.zeros(x.shape[1:])
    ),
    "cond": lambda x: lax.cond(x.sum() > 0, lambda: x * x.shape[0], lambda: -x),
    "vmap": lambda x: sunsu.vmap(lambda row: row[row[:, 0].argmax()] * sunsu.jit(jnp.sum)(row))(x),
    "grad": sunsu.grad(lambda x: sunsu.checkpoint(lambda x: jnp.tanh(x).mean())(x)),
    "segments": lambda x: sunsu.ops.segment_sum(x, jnp.arange(x.shape[0]) % 2, x.shape[1]),
    "fft": lambda x: (
        jnp.fft.irfft(jnp.fft.rfft(x, axis=1) * 2, axis=1),
        jnp.fft.fft(x, axis=1).real,
    ),
    "solve": lambda x: (
        jnp.linalg.solve(positive_definite(x), x.mT),
        jnp.linalg.cholesky(positive_definite(x)),
    ),
    "spectra": lambda x: (
        jnp.linalg.eigvalsh(positive_definite(x)),
        jnp.linalg.slogdet(positive_definite(x))[1],
        jnp.linalg.svd(x, compute_uv=False),
    ),
}
