"""What an editor sees of Sunsu, as mypy reports it for a user's script."""

import re
from pathlib import Path

from processes import python

ARRAY = "sunsu.engine.core.array.Array"
SCRIPT = """\
import sunsu
import sunsu.numpy as jnp
from sunsu import lax, nn, random

x = jnp.ones(3)
reveal_type(x + 1)
reveal_type(2.0 * x @ x.T > 0)
reveal_type(x.sum())
reveal_type(x[0].astype(int))
reveal_type(x.at[0].set(1))
reveal_type(jnp.tanh(x))
reveal_type(lax.exp(x))
reveal_type(nn.softmax(x))
reveal_type(random.normal(random.key(0), (2,)))
reveal_type(sunsu.jit)
float(x.mean()) + x.block_until_ready().shape[0]
jnp.tanhh(x)
sunsu.jitt
x.summ()
x.at[0].sett(1)
jnp.exp("text")
"""


def test_a_users_script_has_types_and_its_typos_are_flagged():
    done = python("-m", "mypy", "-c", SCRIPT, "--config-file=", cwd=Path(__file__).parents[1])
    ours = [line for line in done.stdout.splitlines() if line.startswith("<string>")]
    *arrays, jit = re.findall(r'Revealed type is "(.*)"', "\n".join(ours))
    assert arrays == [ARRAY] * 9
    assert "static_argnums" in jit
    flagged = {int(line.split(":")[1]) for line in ours if ": error: " in line}
    assert flagged == set(range(17, 22)), done.stdout
