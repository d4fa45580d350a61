"""Pallas programs, each a function of the modules `jax`, `jnp` and `pl`, or their stand-ins."""

import functools

import numpy as np

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.standard_normal(shape).astype(np.float32) for shape in [(10, 12), (12, 7)])


def ragged_product(jax, jnp, pl):
    def kernel(a, b, out):
        @pl.when(pl.program_id(2) == 0)
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] += a[...] @ b[...]

    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((10, 7), jnp.float32),
        grid=(pl.cdiv(10, 4), pl.cdiv(7, 5), 3),
        in_specs=[
            pl.BlockSpec((4, 4), lambda i, j, k: (i, k)),
            pl.BlockSpec((4, 5), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((4, 5), lambda i, j, k: (i, j)),
        interpret=True,
    )(A, B)


def masked_softmax(jax, jnp, pl):
    def kernel(x, out, total):
        row = jnp.where(jnp.arange(16) < 12, x[...], -jnp.inf)
        weights = jnp.exp(row - row.max())
        out[...], total[...] = weights / weights.sum(), weights.sum() * pl.num_programs(0)

    rows = pl.BlockSpec((None, 16), lambda i: (i, 0))
    shapes = [A, jax.ShapeDtypeStruct((10,), jnp.float32)]
    specs = {"in_specs": [rows], "out_specs": [rows, pl.BlockSpec((pl.squeezed,), lambda i: i)]}
    return jax.vmap(pl.pallas_call(kernel, shapes, grid=10, interpret=True, **specs))(
        np.stack([A, -A])
    )


def causal_attention(jax, jnp, pl):
    def kernel(q, k, v, out, *, block):
        rows = pl.program_id(0) * block + jnp.arange(block)

        def step(start, state):
            total, top, weight = state
            keys = pl.ds(pl.multiple_of(start * block, block), block)
            scores = q[...] @ k[keys, :].T
            scores = jnp.where(rows[:, None] >= start * block + jnp.arange(block), scores, -1e30)
            new_top = jnp.maximum(top, scores.max(1))
            shares, fade = jnp.exp(scores - new_top[:, None]), jnp.exp(top - new_top)
            return total * fade[:, None] + shares @ v[keys], new_top, weight * fade + shares.sum(1)

        start = jnp.zeros(out.shape), jnp.full(block, -1e30), jnp.zeros(block)
        total, _, weight = jax.lax.fori_loop(0, pl.program_id(0) + 1, step, start)
        out[...] = total / weight[:, None]

    part, whole = pl.BlockSpec((4, 7), lambda i: (i, 0)), pl.BlockSpec()
    spec = pl.GridSpec((3,), [part, whole, whole], part)
    call = pl.pallas_call(functools.partial(kernel, block=4), B, grid_spec=spec, interpret=True)
    return jax.jit(call)(B, B[::-1], 2 * B)


def running_total(jax, jnp, pl):
    def kernel(x, out, total):
        @pl.when(pl.program_id(0) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        @pl.loop(0, 12, step=3)
        def _(at):
            total[pl.ds(at, 3)] += x["rows"][pl.ds(at, 3)]

        row = out.at[pl.program_id(0)]

        def doubled(scratch):
            scratch[...] = 2 * total[...]
            row[...] = scratch[...]

        pl.run_scoped(doubled, pl.ANY((12,), jnp.float32))

    def run(count):  # The last rows are never written.
        specs = [{"rows": pl.BlockSpec((None, 12), lambda i: (i, 0))}]
        options = {"in_specs": specs, "scratch_shapes": [pl.ANY((12,), jnp.float32)]}
        return pl.pallas_call(kernel, A, grid=(count,), interpret=True, **options)({"rows": A})

    return jax.jit(run)(8)


def padded_windows(jax, jnp, pl):
    def kernel(x, out):
        out[...] = x[:2] + x[2:]

    window = pl.BlockSpec((pl.Element(4, (1, 1)), 12), lambda i: (2 * i, 0))
    specs = {"in_specs": [window], "out_specs": pl.BlockSpec((2, 12), lambda i: (i, 0))}
    return pl.pallas_call(kernel, A, grid=5, interpret=True, **specs)(A)


def aliased_integers(jax, jnp, pl):
    def kernel(x, out, unwritten):
        out[pl.ds(0, 2, 2)] = x[pl.ds(1, 2, 2)] * 10

    x, spec = jnp.arange(11), pl.BlockSpec((4,), lambda i: (2 * i,))
    options = {"in_specs": [spec], "out_specs": (spec, spec), "input_output_aliases": {0: 0}}
    return x, pl.pallas_call(kernel, (x, x), grid=1, interpret=True, **options)(x)


PROGRAMS = [
    ragged_product, masked_softmax, causal_attention, running_total, padded_windows,
    aliased_integers,
]  # fmt: skip
