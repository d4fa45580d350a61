"""A small run of each of Dynamiqs, Jaxley, e3nn, Interpax, gymnax, Pgx, Flashbax and evosax."""

import cases
import jax
import jax.numpy as jnp

KEYS = jax.random.split(jax.random.key(0), 6)


def case_dynamiqs():
    import dynamiqs as dq

    times = jnp.linspace(0, 1, 3)
    return dq.sesolve(
        dq.sigmax(), dq.ground(), times, exp_ops=[dq.sigmaz()], method=dq.method.Expm()
    ).expects


def case_jaxley():
    import jaxley as jx
    from jaxley.channels import HH

    cell = jx.Compartment()
    cell.insert(HH())
    cell.record("v", verbose=False)
    return jx.integrate(cell, t_max=0.2)


def case_e3nn():
    import e3nn_jax as e3nn

    vector = e3nn.IrrepsArray("1o", jnp.array([0.3, -0.5, 0.8]))
    return e3nn.tensor_product(vector, e3nn.spherical_harmonics([1], vector, True)).array


def case_interpax():
    import interpax

    x = jnp.linspace(0, 1, 6)
    return interpax.interp1d(x[1:] - 0.07, x, x**3, method="monotonic", derivative=1)


def case_gymnax():
    import gymnax

    environment, params = gymnax.make("Pendulum-v1")
    _, state = environment.reset(KEYS[0], params)
    return environment.step(KEYS[1], state, jnp.array([0.5]), params)[0]


def case_pgx():
    import pgx

    game = pgx.make("tic_tac_toe")
    return jax.jit(game.step)(jax.jit(game.init)(KEYS[2]), 4).observation


def case_flashbax():
    import flashbax

    buffer = flashbax.make_item_buffer(8, 1, 3, add_batches=True)
    return buffer.sample(buffer.add(buffer.init(jnp.array(0)), jnp.arange(5)), KEYS[3]).experience


def case_evosax():
    from evosax.algorithms import SimpleES

    strategy = SimpleES(population_size=4, solution=jnp.zeros(2))
    state = strategy.init(KEYS[4], jnp.ones(2), strategy.default_params)
    return strategy.ask(KEYS[5], state, strategy.default_params)[0]


cases.run(globals())
