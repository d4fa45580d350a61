"""The programs in cases.py give JAX's results on threads, and the same bits on MPI ranks."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from processes import python

CASES = Path(__file__).with_name("cases.py")
QUICK = """
    psum_unchecked psum_scatter all_gather_tiled_batched exchange_groups ring grid_all_to_all
    grid_ppermute gradient_inside replicated_results weights_in_a_loop map_in_a_loop
    group_meets_while_others_do_not long_and_mixed_operands axes_in_another_order pmap_options
""".split()  # noqa: SIM905


def results_of(done, path):
    assert done.returncode == 0, done.stderr
    return pickle.loads(path.read_bytes())


@pytest.fixture(
    scope="module",
    params=[QUICK, pytest.param([], marks=pytest.mark.exhaustive)],
    ids=["some", "all"],
)
def on_threads(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("cases") / "results"
    done = python("-m", "sunsu", "run", CASES, path, *request.param, JAX_NUM_CPU_DEVICES=4)
    assert "Warning" not in done.stderr
    return results_of(done, path)


def test_threads_match_jax(on_threads, tmp_path):
    done = python(CASES, tmp_path / "results", *on_threads, JAX_NUM_CPU_DEVICES=4)
    for name, expected in results_of(done, tmp_path / "results").items():
        for ours, theirs in zip(on_threads[name], expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
            if ours.dtype.kind in "fc":
                scale = np.abs(theirs).max(initial=1)
                np.testing.assert_allclose(ours, theirs, 0, 2e-5 * scale, err_msg=name)
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=name)


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_match_threads_bit_for_bit(on_threads, ranks, mpiexec, tmp_path):
    done = mpiexec(ranks, CASES, tmp_path / "results", *on_threads, devices=4 // ranks)
    for name, found in results_of(done, tmp_path / "results").items():
        for ours, expected in zip(found, on_threads[name], strict=True):
            np.testing.assert_array_equal(ours, expected, err_msg=name, strict=True)
