"""Workloads modelled on what people run with JAX on CPUs. The headline figures come from these.

Each function returns `(callable, arguments)`, and its name starts with its group. Those whose name
ends in `_f64` run in double precision.
"""

import jax
import jax.numpy as jnp
import numpy as np
from inputs import doubles, integers, normals, uniforms, weights
from jax import lax, random
from jax.scipy import linalg, ndimage


def _unit(vectors):
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)


def _neighbours(field):
    return sum(jnp.roll(field, shift, axis) for shift in (1, -1) for axis in (0, 1))


def loop_ising_replicas():
    """Checkerboard sweeps of small lattices, each at its own temperature."""
    colours = np.indices((12, 12)).sum(0) % 2

    def replica(key, coldness):
        def sweep(spins, inputs):
            key, colour = inputs
            chance = jnp.exp(-2 * coldness * spins * _neighbours(spins))
            flips = (random.uniform(key, spins.shape) < chance) & (colours == colour)
            spins = jnp.where(flips, -spins, spins)
            return spins, jnp.mean(spins * _neighbours(spins))

        sweeps = random.split(key, 60), jnp.arange(60) % 2
        return lax.scan(sweep, jnp.ones((12, 12)), sweeps)[1]

    run = jax.jit(lambda keys, coldness: jax.vmap(replica)(keys, coldness).mean(0))
    return run, (random.split(random.key(0), 200), 0.1 + 0.3 * uniforms(0, 200))


def loop_kepler_orbits_f64():
    """Radial velocities of many planets, with Kepler's equation solved to a tolerance."""

    def velocities(eccentricity, rate, times):
        def velocity(time):
            def error(anomaly):
                return anomaly - eccentricity * jnp.sin(anomaly) - rate * time

            def improve(anomaly):
                return anomaly - error(anomaly) / (1 - eccentricity * jnp.cos(anomaly))

            anomaly = lax.while_loop(lambda each: abs(error(each)) > 1e-12, improve, rate * time)
            return jnp.sin(anomaly) / (1 - eccentricity * jnp.cos(anomaly))

        return lax.map(velocity, times)

    arguments = 0.7 * jnp.tanh(doubles(0, 1500)) ** 2, doubles(1, 1500), 5 * doubles(2, 40)
    return jax.jit(jax.vmap(velocities, (0, 0, None))), arguments


def loop_bandit_agents():
    """Independent agents, each of which learns the values of five arms and picks one at random."""

    def agent(key, payouts):
        def play(values, key):
            pick, noise = random.split(key)
            arm = random.categorical(pick, 3 * values)
            reward = payouts[arm] + random.normal(noise)
            return values.at[arm].add(0.1 * (reward - values[arm])), reward

        return lax.scan(play, jnp.zeros(5), random.split(key, 150))[1]

    run = jax.jit(lambda keys, payouts: jax.vmap(agent)(keys, payouts).mean(0))
    return run, (random.split(random.key(0), 1000), normals(0, 1000, 5))


def loop_lander_control_gradient():
    """The gradient of a linear controller's cost, through the flights of many landers."""

    def cost(gains, start):
        def advance(state, _):
            position, velocity, tilt, spin = state[:2], state[2:4], state[4], state[5]
            thrust, torque = jnp.tanh(gains @ state)
            push = (1 + thrust) * jnp.array([-jnp.sin(tilt), jnp.cos(tilt)]) - jnp.array([0, 1])
            rates = jnp.concatenate([velocity, push, jnp.array([spin, torque])])
            return state + 0.02 * rates, position @ position + tilt**2

        return lax.scan(advance, start, length=100)[1].mean()

    mean_cost = lambda gains, starts: jax.vmap(cost, (None, 0))(gains, starts).mean()  # noqa: E731
    return jax.jit(jax.grad(mean_cost)), (0.2 * normals(0, 2, 6), 0.3 * normals(1, 700, 6))


def fused_ray_tracer():
    """Soft shading of a few spheres, with every vector's three components on the last axis."""

    def render(directions, centres, colours):
        rays = _unit(directions)[:, :, None]
        along = jnp.sum(rays * centres, -1)
        depth = jnp.maximum(1 - jnp.sum(centres**2, -1) + along**2, 1e-3)
        facing = _unit((along - jnp.sqrt(depth))[..., None] * rays - centres)
        mirrored = rays - 2 * jnp.sum(rays * facing, -1, keepdims=True) * facing
        light = jnp.maximum(facing[..., 1], 0) + jnp.maximum(mirrored[..., 1], 0) ** 8
        return jnp.sum((depth * light)[..., None] * colours, 2)

    ahead = jnp.array([0.0, 0.0, 5.0])
    scene = normals(0, 240, 320, 3) + ahead, normals(1, 7, 3) + ahead, uniforms(2, 7, 3)
    return jax.jit(render), scene


def fused_gray_scott():
    """Reaction and diffusion of two species, stored side by side."""

    def step(_, field):
        food, cells = field[..., 0], field[..., 1]
        growth = food * cells**2
        reaction = jnp.stack([0.04 * (1 - food) - growth, growth - 0.1 * cells], -1)
        return field + jnp.array([0.16, 0.08]) * (_neighbours(field) - 4 * field) + reaction

    return jax.jit(lambda field: lax.fori_loop(0, 50, step, field)), (uniforms(0, 250, 250, 2) / 2,)


def fused_thin_film_spectra():
    """The reflectance of a stack of absorbing films, at every angle and wavelength."""

    def reflectance(indices, thicknesses, angles, wavelengths):
        normal = jnp.sqrt(indices[:, None] ** 2 - jnp.sin(angles) ** 2)[..., None]
        admittance = normal[-1]
        for film, thickness in zip(normal[-2::-1], thicknesses):
            turn = 1j * jnp.tan(2 * jnp.pi * film * thickness / wavelengths)
            admittance = film * (admittance - film * turn) / (film - admittance * turn)
        outside = jnp.cos(angles)[:, None]
        return abs((outside - admittance) / (outside + admittance)) ** 2

    indices = 1.3 + uniforms(0, 6) + 0.05j
    grid = jnp.linspace(0, 1.4, 90), jnp.linspace(0.4, 0.8, 500)
    return jax.jit(reflectance), (indices, 0.2 * uniforms(1, 5), *grid)


def index_clustering():
    """Ten rounds of k-means on points in three dimensions."""

    def cluster(points, centres):
        def improve(_, centres):
            nearest = jnp.argmin(jnp.sum((points[:, None] - centres) ** 2, -1), 1)
            sizes = jnp.bincount(nearest, length=len(centres))
            return jax.ops.segment_sum(points, nearest, len(centres)) / sizes[:, None]

        return lax.fori_loop(0, 10, improve, centres)

    points = normals(0, 30_000, 3)
    return jax.jit(cluster), (points, points[:12])


def index_spring_network():
    """A network of springs relaxes down the gradient of its energy."""

    def relax(positions, ends, lengths):
        def energy(positions):
            spans = positions[ends[:, 0]] - positions[ends[:, 1]]
            return jnp.sum((jnp.sqrt(jnp.sum(spans**2, 1) + 0.1) - lengths) ** 2)

        return lax.fori_loop(0, 10, lambda _, x: x - 0.01 * jax.grad(energy)(x), positions)

    return jax.jit(relax), (normals(0, 8000, 3), integers(1, 8000, 40_000, 2), uniforms(2, 40_000))


def index_image_registration():
    """The gradient of the mismatch between an image and an affine warp of another."""

    def mismatch(matrix, shift, moving, fixed):
        grid = jnp.indices(fixed.shape, dtype=matrix.dtype)
        places = jnp.einsum("ij,jhw->ihw", matrix, grid) + shift[:, None, None]
        return jnp.mean((ndimage.map_coordinates(moving, list(places), order=1) - fixed) ** 2)

    rows, columns = np.indices((400, 500), np.float32)
    image = jnp.asarray(np.sin(rows / 17) * np.cos(columns / 23))
    warp = jnp.eye(2) + 0.01 * normals(0, 2, 2), normals(1, 2)
    return jax.jit(jax.value_and_grad(mismatch, (0, 1))), (*warp, image, image)


def dense_topic_model():
    """Non-negative matrix factorisation, by multiplicative updates."""

    def factorise(counts, left, right):
        def improve(_, factors):
            left, right = factors
            right *= (left.T @ counts) / (left.T @ left @ right)
            return left * (counts @ right.T) / (left @ (right @ right.T)), right

        return lax.fori_loop(0, 8, improve, (left, right))

    return jax.jit(factorise), (uniforms(0, 1100, 900), uniforms(1, 1100, 20), uniforms(2, 20, 900))


def dense_autoencoder_gradient():
    """Strided convolutions down, and transposed ones up."""
    layout = "NHWC", "HWIO", "NHWC"

    def loss(kernels, images):
        x = images
        for kernel in kernels[:2]:
            x = lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=layout)
            x = jax.nn.silu(x)
        x = jax.nn.silu(lax.conv_transpose(x, kernels[2], (2, 2), "SAME"))
        return jnp.mean((lax.conv_transpose(x, kernels[3], (2, 2), "SAME") - images) ** 2)

    channels = [(3, 20), (20, 40), (40, 20), (20, 3)]
    kernels = [weights(seed, 4, 4, *pair) for seed, pair in enumerate(channels)]
    return jax.jit(jax.grad(loss)), (kernels, normals(9, 12, 36, 36, 3))


def dense_causal_language_model():
    """The logits of a prompt, through three layers with causal attention and gated units."""
    length, width, heads = 420, 96, 3

    def normalise(x):
        return x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-6)

    def logits(embedding, layers, tokens):
        x = embedding[tokens]
        for mix, out, gate, up, down in layers:
            parts = (normalise(x) @ mix).reshape(1, length, 3 * heads, -1)
            read = jax.nn.dot_product_attention(*jnp.split(parts, 3, 2), is_causal=True)
            x += read.reshape(x.shape) @ out
            x += (jax.nn.silu(normalise(x) @ gate) * (normalise(x) @ up)) @ down
        return normalise(x) @ embedding.T

    shapes = [(width, 3 * width), (width, width), (width, 250), (width, 250), (250, width)]
    layers = [[weights(5 * n + k, *shape) for k, shape in enumerate(shapes)] for n in range(3)]
    return jax.jit(logits), (normals(20, 700, width), layers, integers(21, 700, length))


def linalg_local_regression():
    """A weighted cubic fit by QR around each of many points."""

    def smooth(offsets, values):
        closeness = jnp.exp(-(offsets**2) / 4)
        q, r = jnp.linalg.qr(closeness[:, None] * jnp.vander(offsets, 4))
        return linalg.solve_triangular(r, q.T @ (closeness * values))

    return jax.jit(jax.vmap(smooth)), (normals(0, 3000, 25), normals(1, 3000, 25))


def linalg_diffusion_tensors():
    """The logarithms of many symmetric 3 by 3 matrices, through their eigenvectors."""

    def logarithm(root):
        values, vectors = jnp.linalg.eigh(root @ root.T + 0.5 * jnp.eye(3))
        return (vectors * jnp.log(values)) @ vectors.T

    return jax.jit(jax.vmap(logarithm)), (normals(0, 10_000, 3, 3),)


def linalg_kriging_f64():
    """The mean and variance of a Gaussian process at new places."""

    def predict(known, values, wanted):
        def covariance(a, b):
            return jnp.exp(-jnp.sqrt(jnp.sum((a[:, None] - b) ** 2, -1)))

        factor = jnp.linalg.cholesky(covariance(known, known) + 0.1 * jnp.eye(len(known)))
        whitened = linalg.solve_triangular(factor, covariance(known, wanted), lower=True)
        mean = whitened.T @ linalg.solve_triangular(factor, values, lower=True)
        return mean, 1 - jnp.sum(whitened**2, 0)

    return jax.jit(predict), (doubles(0, 850, 2), doubles(1, 850), doubles(2, 300, 2))


def spectral_phase_separation():
    """The Cahn-Hilliard equation, with semi-implicit steps."""

    def solve(mixture):
        rows, columns = mixture.shape
        squares = 40 * (jnp.fft.fftfreq(rows)[:, None] ** 2 + jnp.fft.rfftfreq(columns) ** 2)

        def step(_, mixture):
            explicit = jnp.fft.rfft2(mixture) - 0.1 * squares * jnp.fft.rfft2(mixture**3 - mixture)
            return jnp.fft.irfft2(explicit / (1 + 0.1 * squares**2), mixture.shape)

        return lax.fori_loop(0, 20, step, mixture)

    return jax.jit(solve), (0.2 * normals(0, 180, 200),)


def spectral_audio_loss_gradient():
    """The gradient of a loss on spectrograms at three resolutions."""

    def loss(sound, target):
        def spectrogram(x, size):
            frames = x[:, np.arange(0, x.shape[1] - size, size // 4)[:, None] + np.arange(size)]
            spectrum = jnp.fft.rfft(frames * np.hanning(size).astype(np.float32))
            return jnp.log(spectrum.real**2 + spectrum.imag**2 + 1)

        gaps = (spectrogram(sound, n) - spectrogram(target, n) for n in (256, 400, 1024))
        return sum(jnp.mean(gap**2) for gap in gaps)

    return jax.jit(jax.grad(loss)), (normals(0, 4, 16_000), normals(1, 4, 16_000))
