"""Rotations against JAX."""

import jax.scipy.spatial.transform  # noqa: F401
import numpy as np
import pytest
from library_checks import check_coverage, check_transformed, lines, normal
from oracle import check, check_error, sample

import sunsu
from sunsu.scipy.spatial.transform import Rotation
from sunsu.test_util import check_grads

VARIED = {"q": normal(6, 4), "v": normal(6, 3)}
INPUTS = VARIED | {"locked": np.array([[0.3, 0.0, 0.5], [0.3, np.pi, 0.5]])}

DIFFERENTIABLE = lines("""
    R.from_quat(q).as_matrix(), R.from_quat(q).as_mrp(), R.from_quat(q[0]).as_rotvec(True)
    R.from_quat(q).as_quat(True, True), R.from_quat(q).magnitude(), R.from_quat(q).inv().quat
    R.from_rotvec(v).as_rotvec(), R.from_rotvec(v[0], True).quat, R.from_mrp(v).quat
    R.from_matrix(R.from_quat(q).as_matrix()).quat
    R.from_euler('xyz', v).quat, R.from_euler('ZXZ', v, True).quat, R.from_euler('y', v[0, 0]).quat
    (R.from_quat(q) * R.from_rotvec(v[0])).apply(v), R.from_quat(q[0]).apply(v, inverse=True)
    R.from_quat(q).mean(v[:, 0] ** 2).as_matrix(), R.from_quat(q)[1:3].quat
    jsp.spatial.transform.Slerp.init(jnp.arange(6), R.from_quat(q))(abs(v[:, 0])).quat
""")
VALUES = lines("""
    [R.from_quat(q).as_euler(seq) for seq in ('xyz', 'zyx', 'YXZ', 'zxz', 'XYX')]
    R.identity().as_rotvec(), R.concatenate([R.from_quat(q), R.from_mrp(v)]).quat
    [R.from_euler(seq, locked).as_euler(seq) for seq in ('zxz', 'ZXZ')]
    jax.jit(lambda r: r.inv())(R.from_quat(q)).quat, jax.vmap(R.from_rotvec)(v).quat
""")
ERRORS = ["R.from_euler('xXz', v)", "R.from_euler('xxz', v)", "len(R.identity())"]


def spelled(case):
    return case.replace("R.", "jsp.spatial.transform.Rotation.")


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE + VALUES, 1, seed=2))
def test_values_match(case):
    check(spelled(case), x64=True, **INPUTS)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_derivatives_and_batches_match(case):
    check_transformed(spelled(case), VARIED, **INPUTS)


@pytest.mark.parametrize("seq", ["xyz", "zyx", "YXZ", "zxz", "XYX"])
def test_the_derivatives_of_euler_angles_match_differences(seq):
    """Compiled JAX gets one of them wrong by its whole size."""

    def angles(quaternions):
        return Rotation.from_quat(quaternions).as_euler(seq)

    with sunsu.enable_x64(True):
        check_grads(angles, (VARIED["q"],), order=1, eps=1e-6, atol=1e-8, rtol=1e-8)
        check_grads(sunsu.jit(sunsu.vmap(angles)), (VARIED["q"],), 1, ["fwd"], 1e-8, 1e-8, 1e-6)


@pytest.mark.parametrize("case", ERRORS)
def test_bad_arguments_raise_what_jax_raises(case):
    check_error(spelled(case), **INPUTS)


def test_every_class_has_a_case():
    check_coverage("scipy.spatial.transform", "transform", map(spelled, DIFFERENTIABLE))
