"""Pallas kernels, against JAX's interpreter and against formulas."""

import jax
import numpy as np
import pytest
from jax.experimental import pallas as their_pallas
from pallas.kernels import PROGRAMS, A

import sunsu
import sunsu.numpy as jnp
from sunsu.experimental import pallas as pl


@pytest.mark.parametrize("program", PROGRAMS)
def test_against_the_interpreter(program):
    found, expected = program(sunsu, jnp, pl), program(jax, jax.numpy, their_pallas)
    for ours, theirs in zip(sunsu.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)


ROWS = pl.BlockSpec((4, 12), lambda i: (i, 0))


def sine(x, out):
    out[...] = jnp.sin(x[...])


def test_derivatives_and_eager_runs():
    call = pl.pallas_call(sine, A, grid=3, in_specs=[ROWS], out_specs=ROWS)
    np.testing.assert_allclose(sunsu.grad(lambda x: call(x).sum())(A), np.cos(A), atol=1e-6)
    with sunsu.disable_jit():
        np.testing.assert_allclose(call(A), np.sin(A), atol=1e-6)


def test_a_cached_helper_sees_each_grid(capsys):
    size = sunsu.jit(lambda: pl.num_programs(0))
    for grid in (1, 2):
        pl.pallas_call(
            lambda: pl.debug_print("{} of {}", pl.program_id(0), size()), (), grid=grid
        )()
    assert capsys.readouterr().out.splitlines() == ["0 of 1", "0 of 2", "1 of 2"]


def test_helpers():
    assert [pl.next_power_of_2(n) for n in (0, 1, 5, 8)] == [1, 1, 8, 8]
    assert (pl.align_to(9, 4), pl.strides_from_shape((2, 3, 4))) == (12, (12, 4, 1))
    assert pl.loop(5, 0, step=-2, init_carry=0)(lambda i, total: total + i) == 9
    assert pl.run_state(lambda refs: refs[0].set(refs[1][...]))((1.0, 2.0)) == (2, 2)
    assert np.isnan(pl.with_scoped(pl.empty((), "float32"))(lambda x, ref: x + ref[...])(1))
    assert pl.dot(*[jnp.full((1, 2), 100, "int8")] * 2, trans_b=True) == 20000


MISTAKES = {
    "pytree structure": {"in_specs": [ROWS, ROWS]},
    "positive size for each": {"in_specs": [pl.BlockSpec((4,))]},
    "must return 2 integer": {"out_specs": pl.BlockSpec((4, 12), lambda i: i)},
    "tuple of integers": {"grid": (1.5,)},
    "1 inputs": {"input_output_aliases": {1: 0}},
    "one type": {"input_output_aliases": {0: 0}, "out_shape": A[1:]},
    "return None": {"kernel": lambda x, out: x[0]},
    "the grid lacks": {"kernel": lambda x, out: pl.program_id(1)},
    "leave out grid": {"grid_spec": pl.GridSpec(3)},
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes(words):
    with pytest.raises(ValueError, match=words):
        pl.pallas_call(**{"kernel": sine, "out_shape": A, "grid": 3} | MISTAKES[words])(A)
