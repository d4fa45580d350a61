"""MJX: balls that fall on a floor, stepped in a batch."""

import cases
import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx

WORLD = """
<mujoco>
  <worldbody>
    <geom type="plane" size="2 2 0.1"/>
    <body pos="0 0 0.12"><freejoint/><geom type="sphere" size="0.1"/></body>
  </worldbody>
</mujoco>
"""


def case_contact():
    model = mjx.put_model(mujoco.MjModel.from_xml_string(WORLD))

    def roll(speed):
        data = mjx.make_data(model).replace(qvel=jnp.zeros(6).at[0].set(speed))
        return jax.lax.fori_loop(0, 60, lambda _, data: mjx.step(model, data), data).qpos

    return jax.jit(jax.vmap(roll))(jnp.array([0.0, 1.0]))


cases.run(globals())
