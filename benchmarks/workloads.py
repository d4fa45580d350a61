"""Single operations and small programs, written against the JAX API so that both systems run them.

Each function returns `(callable, arguments)`, and its name starts with its group. Sizes are
mostly no power of two, and those whose name ends in `_f64` run in double precision.
"""

import jax
import jax.numpy as jnp
import optax
from inputs import doubles, integers, normals
from jax import lax, random


def _training(loss, params, *batch):
    optimizer = optax.adam(1e-3)

    @jax.jit
    def step(params, state, *batch):
        value, gradients = jax.value_and_grad(loss)(params, *batch)
        updates, state = optimizer.update(gradients, state, params)
        return value, optax.apply_updates(params, updates), state

    return step, (params, optimizer.init(params), *batch)


def _layers(*sizes):
    return [
        (normals(n, a, b) / a**0.5, jnp.zeros(b)) for n, (a, b) in enumerate(zip(sizes, sizes[1:]))
    ]


def _forward(layers, x):
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def _cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def loop_lorenz_f64():
    def step(state, _):
        x, y, z = state
        slope = jnp.array([10 * (y - x), x * (14 - z) - y, x * y - 8 / 3 * z])
        return state + 1e-3 * slope, z

    return jax.jit(lambda start: lax.scan(step, start, length=30_000)), (doubles(0, 3),)


def loop_hamiltonian_chains():
    features, signs = normals(0, 150, 6), jnp.sign(normals(1, 150))

    def energy(weights):
        return weights @ weights / 2 - jax.nn.log_sigmoid(signs * (features @ weights)).sum()

    def transition(position, key):
        def leapfrog(_, state):
            momentum = state[1] - 0.02 * jax.grad(energy)(state[0])
            return state[0] + 0.02 * momentum, momentum

        start = position, random.normal(key, position.shape)
        position = lax.fori_loop(0, 10, leapfrog, start)[0]
        return position, position

    def chain(key):
        return lax.scan(transition, jnp.zeros(6), random.split(key, 200))[1]

    return jax.jit(jax.vmap(chain)), (random.split(random.key(0), 4),)


def loop_langevin():
    def step(_, state):
        x, key = state
        key, noise = random.split(key)
        return x - 0.01 * (x**3 + x) + 0.1 * random.normal(noise, x.shape), key

    run = jax.jit(lambda x, key: lax.fori_loop(0, 20_000, step, (x, key))[0])
    return run, (normals(0, 5), random.key(0))


def loop_cartpole_policy():
    def episode(layers, key):
        def step(carry, _):
            state, key = carry
            key, draw = random.split(key)
            push = jnp.where(random.categorical(draw, _forward(layers, state)), 1.0, -1.0)
            _, speed, angle, spin = state
            rates = jnp.stack([speed, push - speed, spin, -jnp.sin(angle) - push * jnp.cos(angle)])
            return (state + 0.02 * rates, key), jnp.cos(angle)

        return lax.scan(step, (jnp.full(4, 0.05), key), length=200)[1].sum()

    run = jax.jit(jax.vmap(episode, (None, 0)))
    return run, (_layers(4, 24, 2), random.split(random.key(0), 100))


def loop_hidden_markov():
    def likelihood(transitions, emissions):
        def step(belief, emission):
            return jax.nn.logsumexp(belief[:, None] + transitions, 0) + emission, None

        return jax.nn.logsumexp(lax.scan(step, jnp.zeros(12), emissions)[0])

    return jax.jit(jax.value_and_grad(likelihood)), (normals(0, 12, 12), normals(1, 2000, 12))


def loop_lstm_gradient():
    def loss(weights, inputs):
        def cell(state, x):
            hidden, memory = state
            keep, admit, emit, fresh = jnp.split(jnp.concatenate([x, hidden], 1) @ weights, 4, 1)
            memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(admit) * jnp.tanh(fresh)
            hidden = jax.nn.sigmoid(emit) * jnp.tanh(memory)
            return (hidden, memory), hidden

        return jnp.mean(lax.scan(cell, (jnp.zeros((12, 50)),) * 2, inputs)[1] ** 2)

    return jax.jit(jax.grad(loss)), (normals(0, 70, 200) / 8, normals(1, 150, 12, 20))


def loop_newton_f64():
    def root(target):
        def improve(x):
            residual = lambda x: x**3 + x + 0.1 * jnp.roll(x, 1) - target  # noqa: E731
            return x - jnp.linalg.solve(jax.jacfwd(residual)(x), residual(x))

        return lax.fori_loop(0, 12, lambda _, x: improve(x), jnp.ones(3))

    return jax.jit(jax.vmap(root)), (doubles(0, 300, 3),)


def loop_q_learning():
    def step(table, transition):
        state, action, reward, following = transition
        error = reward + 0.9 * table[following].max() - table[state, action]
        return table.at[state, action].add(0.1 * error), error

    count = 30_000
    log = (
        integers(0, 500, count),
        integers(1, 6, count),
        normals(2, count),
        integers(3, 500, count),
    )
    return jax.jit(lambda log: lax.scan(step, jnp.zeros((500, 6)), log)), (log,)


def random_normal_f64():
    jax.config.update("jax_enable_x64", True)
    return jax.jit(lambda key: random.normal(key, (1500, 1001))), (random.key(0),)


def random_categorical():
    return jax.jit(random.categorical), (random.key(0), normals(0, 3000, 250))


def random_gamma():
    return jax.jit(lambda key: random.gamma(key, 2.5, (50_000,))), (random.key(0),)


def random_bootstrap():
    def means(key, x):
        return x[random.randint(key, (700, x.size), 0, x.size)].mean(1)

    return jax.jit(means), (random.key(0), normals(0, 1500))


def random_paths():
    def highest(key):
        return jnp.cumsum(0.01 * random.normal(key, (250,))).max()

    return jax.jit(jax.vmap(highest)), (random.split(random.key(0), 6000),)


def fused_stream():
    return jax.jit(lambda x, y: 2.5 * x + y), (normals(0, 10_000_019), normals(1, 10_000_019))


def fused_softmax():
    return jax.jit(jax.nn.softmax), (normals(0, 3000, 1000),)


def fused_standardise_columns_f64():
    return jax.jit(lambda x: (x - x.mean(0)) / x.std(0)), (doubles(0, 5000, 300),)


def fused_mixture_gradient():
    def likelihood(centres, points):
        distances = jnp.sum((points[:, None] - centres) ** 2, -1)
        return jax.nn.logsumexp(-distances / 2, 1).mean()

    return jax.jit(jax.grad(likelihood)), (normals(0, 10, 5), normals(1, 20_000, 5))


def fused_transpose():
    return jax.jit(lambda x: x + x.T), (normals(0, 1500, 1500),)


def fused_wave_f64():
    def step(_, state):
        before, now = state
        around = sum(jnp.roll(now, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return now, 2 * now - before + 0.1 * (around - 4 * now)

    return jax.jit(lambda u: lax.fori_loop(0, 40, step, (u, u))[1]), (doubles(0, 300, 300),)


def fused_lennard_jones_f64():
    def energy(x):
        squares = jnp.sum((x[:, None] - x) ** 2, -1) + 1 + jnp.eye(len(x))
        return jnp.sum(squares**-6 - squares**-3)

    return jax.jit(jax.value_and_grad(energy)), (doubles(0, 700, 3),)


def index_sort():
    return jax.jit(jnp.sort), (normals(0, 500_000),)


def index_argsort_rows():
    return jax.jit(jnp.argsort), (normals(0, 300, 1000),)


def index_top_k():
    return jax.jit(lambda x: lax.top_k(x, 10)), (normals(0, 200, 10_000),)


def index_cumsum():
    return jax.jit(jnp.cumsum), (normals(0, 3_000_017),)


def index_message_passing():
    def spread(nodes, senders, receivers):
        return jax.ops.segment_sum(jax.nn.relu(nodes[senders] - nodes[receivers]), receivers, 5000)

    return jax.jit(spread), (
        normals(0, 5000, 48),
        integers(1, 5000, 60_000),
        integers(2, 5000, 60_000),
    )


def index_histogram():
    return jax.jit(lambda ids: jnp.bincount(ids, length=1000)), (integers(0, 1000, 1_000_000),)


def index_interpolation():
    knots = jnp.linspace(-4, 4, 1000)
    return jax.jit(lambda x: jnp.interp(x, knots, jnp.sin(knots))), (normals(0, 200_000),)


def _sparse_matrix():
    """50,000 rows and columns, with 20 stored elements in each row."""
    from jax.experimental import sparse  # It takes JAX a while, and only two workloads need it.

    size, each = 50_000, 20
    columns = jnp.sort(integers(0, size, size, each)).ravel()
    parts = normals(1, size * each), columns, each * jnp.arange(size + 1)
    return sparse.BCSR(parts, shape=(size, size))


def index_sparse_times_vector():
    return jax.jit(lambda matrix, x: matrix @ x), (_sparse_matrix(), normals(2, 50_000))


def index_sparse_times_matrix():
    return jax.jit(lambda matrix, x: matrix @ x), (_sparse_matrix(), normals(2, 50_000, 24))


def index_reference_update():
    """One row of a reference of 200 MB."""
    table = jax.new_ref(jnp.zeros((200_000, 250)))

    @jax.jit
    def write(position, row):
        table[position] = row
        return table[position - 1]

    return write, (jnp.int32(70_000), normals(0, 250))


def dense_matmul():
    return jax.jit(jnp.matmul), (normals(0, 1000, 900), normals(1, 900, 1100))


def dense_gram_f64():
    return jax.jit(lambda x: x.T @ x), (doubles(0, 3000, 450),)


def dense_vector_matrix():
    return jax.jit(lambda v, m: m @ (v @ m)), (normals(0, 1500), normals(1, 1500, 2500))


def dense_mlp():
    loss = lambda layers, x, labels: _cross_entropy(_forward(layers, x), labels)  # noqa: E731
    return _training(loss, _layers(300, 200, 100, 7), normals(9, 250, 300), integers(9, 7, 250))


def dense_attention_gradient():
    def loss(queries, keys, values):
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", queries, keys) / 6)
        return jnp.sum(jnp.einsum("bhqk,bkhd->bqhd", weights, values) ** 2)

    return jax.jit(jax.grad(loss, (0, 1, 2))), tuple(normals(n, 6, 150, 5, 40) for n in range(3))


def dense_convnet():
    def loss(params, x, labels):
        for kernel, stride in zip(params["kernels"], (1, 2)):
            x = jax.nn.relu(lax.conv(x, kernel, (stride, stride), "SAME"))
        return _cross_entropy(_forward(params["head"], x.mean((2, 3))), labels)

    kernels = [normals(0, 24, 3, 5, 5) / 9, normals(1, 40, 24, 3, 3) / 15]
    params = {"kernels": kernels, "head": _layers(40, 10)}
    return _training(loss, params, normals(9, 20, 3, 30, 30), integers(9, 10, 20))


def dense_gaussian_process_f64():
    def evidence(scale, x, y):
        covariance = jnp.exp(-scale * (x[:, None] - x) ** 2) + 0.1 * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(covariance)
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()

    return jax.jit(jax.value_and_grad(evidence)), (1.0, doubles(0, 400), doubles(1, 400))


def call_small_step():
    step = jax.jit(lambda state, rate: {name: value * (1 - rate) for name, value in state.items()})
    return step, ({name: normals(0, 10) for name in "abcde"}, 0.1)


def call_eager_arithmetic():
    return lambda x, y: jnp.tanh(x @ y + 1)[2:].sum(0) * 2, (normals(0, 9, 5), normals(1, 5, 7))


def call_eager_gradient():
    loss = lambda layers, x: jnp.mean(_forward(layers, x) ** 2)  # noqa: E731
    return jax.grad(loss), (_layers(10, 20, 3), normals(9, 15, 10))


def call_eager_vmap():
    return jax.vmap(lambda x: jnp.sin(x).sum() + x[0]), (normals(0, 30, 6),)
