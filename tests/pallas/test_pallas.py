"""Pallas kernels, against JAX's interpreter and against formulas."""

import jax
import numpy as np
import pytest
from jax.experimental import pallas as their_pallas
from pallas.kernels import PROGRAMS, A

import sunsu
import sunsu.numpy as jnp
from sunsu.experimental import checkify
from sunsu.experimental import pallas as pl
from sunsu.experimental.jet import jet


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


def _row_sums(restart):
    def kernel(x, out, total):
        pl.when(restart())(lambda: total.set(0.0))
        total[...] += x[...].sum(1)
        out[...] = total[...]

    blocks, rows = pl.BlockSpec((4, 6), lambda i, j: (i, j)), pl.BlockSpec((4,), lambda i, j: i)
    options = {"in_specs": [blocks], "out_specs": rows, "scratch_shapes": [A[0, :4]]}
    return pl.pallas_call(kernel, A[:8, 0], grid=(2, 2), **options)


def _adding_to_its_input(x, out):
    x[0] += 1
    out[...] = x[:4]


SUMS = A[:8].sum(1)
# A call, its result, and how many arrays go from one step of its outermost loop to the next.
WALKS = {
    "scratch restarts": (_row_sums(lambda: pl.program_id(1) == 0), SUMS, 0),
    "scratch lasts": (
        _row_sums(lambda: pl.program_id(0) + pl.program_id(1) == 0),
        SUMS.reshape(2, 4).cumsum(0).ravel(),
        1,
    ),
    "tiles by columns": (
        pl.pallas_call(
            sine,
            A[:8],
            grid=(3, 1, 3),
            in_specs=[TILES := pl.BlockSpec((3, 5), lambda j, _, i: (i, j))],
            out_specs=TILES,
        ),
        np.sin(A[:8]),
        0,
    ),
    "input is written": (
        pl.pallas_call(_adding_to_its_input, A[:8], grid=2, out_specs=ROWS),
        np.tile(A[:4], (2, 1)) + np.array([1, 0, 0, 0, 2, 0, 0, 0])[:, None],
        1,
    ),
}


@pytest.mark.parametrize("name", WALKS)
def test_only_independent_points_make_a_map(name):
    call, expected, carried = WALKS[name]
    np.testing.assert_allclose(call(A[:8]), expected, atol=1e-5)
    [grid] = sunsu.make_jaxpr(call)(A[:8]).eqns
    [loop] = [each for each in grid.params["jaxpr"].eqns if each.primitive.name == "scan"]
    assert grid.primitive is pl.pallas_call_p and loop.params["num_carry"] == carried


def test_a_call_is_bound_again_exported_and_expanded_in_series():
    call = pl.pallas_call(sine, A, grid=3, in_specs=[ROWS], out_specs=ROWS)
    jaxpr = sunsu.make_jaxpr(call)(A)
    assert [each.primitive.name for each in jaxpr.eqns] == ["pallas_call"]
    found = jaxpr.evaluate(*jaxpr.consts, A)[0], sunsu.export.export(call)(A).call(A)
    np.testing.assert_allclose(found, [np.sin(A)] * 2, atol=1e-6)
    np.testing.assert_allclose(jet(call, [A], [[1.0, 0.0]])[1][1], -np.sin(A), atol=1e-6)


def test_a_symbolic_number_of_rows_with_a_key_for_each():
    def noisy(key, x, out):
        out[...] = x[...] + sunsu.random.normal(sunsu.random.fold_in(key[...], pl.program_id(0)))

    @sunsu.jit
    def call(key, x):
        row = pl.BlockSpec((1, 12), lambda i: (i, 0))
        specs = {"in_specs": [pl.no_block_spec, row], "out_specs": row}
        return pl.pallas_call(noisy, x, grid=x.shape[0], **specs)(key, x)

    rows = sunsu.ShapeDtypeStruct(sunsu.export.symbolic_shape("b, 12"), A.dtype)
    exported = sunsu.export.export(call)(sunsu.random.key(0), rows)
    np.testing.assert_allclose(exported.call(sunsu.random.key(0), A), call(sunsu.random.key(0), A))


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


def test_a_padded_view_and_a_check():
    def kernel(x, out):
        pl.debug_check(x[0] > 5, "too small")
        pl.pad_ref(out, (5,))[...] = pl.pad_ref(x, (5,))[...] + 1

    call = pl.pallas_call(kernel, jnp.zeros(3))
    assert call(jnp.ones(2)).tolist() == [2, 2, 1]
    assert "too small" in checkify.checkify(call)(jnp.ones(2))[0].get()
