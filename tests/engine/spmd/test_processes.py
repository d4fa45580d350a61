"""Real MPI jobs on this machine: the same training on any layout, and jobs that go wrong."""

import re
import runpy
import textwrap
from pathlib import Path

import pytest
from processes import python

import sunsu

EXAMPLE = Path(__file__).parents[3] / "examples" / "data_parallel.py"
STEPS = 10
START = """
import os, signal, sys, time
import jax, jax.numpy as jnp, numpy as np, pytest
from jax.experimental import multihost_utils
jax.distributed.initialize()
rank, P = jax.process_index(), jax.P
mesh = jax.make_mesh((jax.device_count(),), ("i",))
total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
"""


@pytest.fixture(scope="module")
def train():
    return runpy.run_path(str(EXAMPLE))["train"]


def assert_same_run(found, expected):
    assert [words for _, words in found] == [words for _, words in expected]
    assert [loss for loss, _ in found] == pytest.approx([loss for loss, _ in expected], rel=1e-5)


@pytest.mark.parametrize("count", [2, 4, 8])
def test_training_is_the_same_on_any_number_of_devices(train, count):
    alone = train(STEPS, sunsu.devices()[:1])
    assert alone[-1][0] < alone[0][0] and len({words for _, words in alone}) == STEPS
    assert_same_run(train(STEPS, sunsu.devices()[:count]), alone)


@pytest.mark.parametrize("ranks", [2, 4])
def test_training_is_the_same_on_any_number_of_ranks(train, ranks, mpiexec):
    done = mpiexec(ranks, EXAMPLE, "--steps", STEPS)
    assert done.returncode == 0 and f"processes: {ranks}" in done.stdout, done.stderr
    lines = re.findall(r"loss (\S+)  draws (\S+)", done.stdout)
    found = [(float(loss), int(words, 16)) for loss, words in lines]
    assert_same_run(found, train(STEPS, sunsu.devices()[:1]))


def test_arrays_across_processes(mpiexec):
    checks = """
        assert (jax.process_count(), jax.device_count(), jax.local_device_count()) == (2, 4, 2)
        sharding, whole = jax.NamedSharding(mesh, P("i")), np.arange(16.0).reshape(8, 2)
        mine = whole[4 * rank : 4 * rank + 4]
        x = jax.make_array_from_process_local_data(sharding, mine)
        assert x.shape == (8, 2) and not x.is_fully_addressable
        assert (np.concatenate([shard.data for shard in x.addressable_shards]) == mine).all()
        assert (multihost_utils.process_allgather(x, tiled=True) == whole).all()
        assert multihost_utils.process_allgather(rank).tolist() == [0, 1]
        assert multihost_utils.broadcast_one_to_all({"n": rank + 5}, rank == 1) == {"n": 6}
        back = multihost_utils.global_array_to_host_local_array(x, mesh, P("i"))
        assert (np.asarray(back) == mine).all()
        with pytest.raises(AssertionError, match="ranks differ"):
            multihost_utils.assert_equal(rank, "ranks differ")
        with pytest.raises(ValueError, match="no automatic partitioner"):
            jax.jit(jnp.sum)(x)
        with pytest.raises(RuntimeError, match="no automatic partitioner"):
            np.asarray(x)

        double = jax.shard_map(lambda x: 2 * x, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
        x, donating = double(x), jax.jit(double, donate_argnums=0)
        for _ in range(4):
            x, before = donating(x), x
            assert before.is_deleted() and x.sharding.is_equivalent_to(sharding, 2)
        assert (multihost_utils.process_allgather(x, tiled=True) == 32 * whole).all()
        multihost_utils.sync_global_devices("end")
        print("finished")
    """
    done = mpiexec(2, "-c", START + textwrap.dedent(checks), devices=2)
    assert done.returncode == 0 and done.stdout.count("finished") == 2, done.stderr


FAULTS = {
    "raise ValueError('bad batch')": "process 1 raised ValueError: bad batch",
    "os.kill(os.getpid(), signal.SIGKILL)": "signal 9",
    "sys.exit(3)": "process 1 exited while process 0 waits",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_rank_ends_the_job(fault, mpiexec):
    steps = f"""
        total(np.ones(1))
        if rank == 1:
            {fault}
        total(np.ones(1))
        print("went", "on")
    """
    done = mpiexec(2, "-c", START + textwrap.dedent(steps))
    assert done.returncode != 0 and "went on" not in done.stdout
    assert FAULTS[fault] in done.stderr + done.stdout


def test_initialize_without_a_launcher():
    code = "import sunsu; sunsu.distributed.initialize({}); print(sunsu.process_count())"
    assert python("-c", code.format("")).stdout == "1\n"
    assert "mpiexec -n N" in python("-c", code.format("num_processes=2, process_id=0")).stderr
