"""Chooses a controller for a pole on a cart, by simulating 64 candidates at once in MuJoCo's MJX.

    pip install mujoco-mjx
    sunsu run examples/mjx_rollout.py

It is an ordinary JAX program: `python examples/mjx_rollout.py` runs it on JAX.
"""

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx

WORLD = """
<mujoco>
  <option timestep="0.01"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <body>
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.2 0.1 0.05" mass="1"/>
      <body>
        <joint type="hinge" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 1" size="0.02" mass="0.1"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="rail" ctrlrange="-30 30"/></actuator>
</mujoco>
"""
CANDIDATES, STEPS, FIRST_TILT = 64, 400, 0.2


def main():
    model = mjx.put_model(mujoco.MjModel.from_xml_string(WORLD))
    start = mjx.make_data(model).replace(qpos=jnp.array([0.0, FIRST_TILT]))

    def tilts(gains):
        def advance(data, _):
            force = gains @ jnp.concatenate([data.qpos, data.qvel])
            data = mjx.step(model, data.replace(ctrl=force[None]))
            return data, data.qpos[1]

        return jax.lax.scan(advance, start, length=STEPS)[1]

    largest = jnp.array([2.0, 60.0, 4.0, 15.0])
    gains = largest * jax.random.uniform(jax.random.key(0), (CANDIDATES, 4))
    errors = jnp.abs(jax.jit(jax.vmap(tilts))(gains))
    print(f"upright throughout: {jnp.sum(errors.max(1) < 0.5)} of {CANDIDATES}")
    print(f"mean tilt of the best: {errors.mean(1).min():.3f} radians")


if __name__ == "__main__":
    main()
