"""Narrow arrays, rolls, pads and ragged rows: right results, from whole vectors."""

import numpy as np
import pytest
from engine.compiler.test_structure import floats, generated, kernels, loops

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.statements import Tasks
from sunsu.engine.compiler.lowering.lanes import lanes_last
from sunsu.engine.compiler.target import named_target
from sunsu.engine.runtime.machine import host_target, object_code


def digits(shape, dtype="float32"):
    values = np.random.default_rng(0).integers(-3, 4, (2, *shape))
    return (values[0] + 1j * values[1] if dtype == "complex64" else values[0]).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((1000, 3), (1, 0)),
        ((1000, 2, 2), (1, 2, 0)),
        ((200, 150, 9), (0, 2, 1)),
        ((60, 60, 60, 19), (0, 3, 1, 2)),
        ((3, 1000), (0, 1)),
        ((1000, 64), (0, 1)),
        ((8, 3), (0, 1)),
    ],
)
def test_a_cell_moves_just_outside_the_lanes(shape, order):
    assert lanes_last(shape) == order


def curl(field):
    def slope(component, axis):
        return field[..., component] - jnp.roll(field[..., component], 1, axis)

    return jnp.stack([slope(2, 1), slope(0, 0) - slope(2, 0), slope(1, 0) - slope(0, 1)], -1)


def collide_and_stream(f):
    f = f - f.max(-1, keepdims=True) + 3
    return jnp.stack([jnp.roll(f[..., i], (i // 3 - 1, i % 3 - 1), (0, 1)) for i in range(9)], -1)


STEPS = {
    "field with a source": (lambda x: (x + curl(x)).at[3, 4, 1].add(1), (9, 70, 3)),
    "lattice": (collide_and_stream, (7, 70, 9)),
    "matrices": (lambda x: jnp.clip(x @ x.mT - x, -3, 3), (100, 2, 2)),
    "branch": (lambda x: lax.cond(x[0, 0] > 0, jnp.negative, lambda x: x[:, ::-1], x), (100, 4)),
    "regrouped": (lambda x: x - x.reshape(-1, 5).max(1).reshape(4, 70, 1), (4, 70, 5)),
}


def repeated(step):
    return lambda x: lax.fori_loop(0, 3, lambda _, x: step(x), x)


@pytest.mark.parametrize(("step", "shape"), STEPS.values(), ids=STEPS)
def test_a_loop_over_narrow_arrays_reads_and_writes_whole_vectors(step, shape):
    (loop,) = loops(generated(repeated(step), floats(*shape)))
    for kernel in (kernel for kernel in kernels(loop.body) if kernel.size > 64):
        (axis,) = kernel.schedule.vector
        assert axis.extent >= 70
        assert {ex.step_of(each.index, axis) for each in kernel.memory_accesses} <= {0, 1}
    x = digits(shape)
    np.testing.assert_array_equal(sunsu.jit(repeated(step))(x), step(step(step(jnp.array(x)))))


def test_work_that_treats_all_elements_alike_stays_in_rows():
    result = generated(repeated(jnp.sin), floats(1000, 3))
    assert all(len(kernel.axes) == 1 for kernel in kernels(result.report.body))


def laplacian(mode):
    def apply(numpy, x, shift):
        wide = numpy.pad(x, 1, mode)
        return wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2] - 4 * x

    return apply


def box_sum(numpy, x, shift):
    wide, (rows, columns) = numpy.pad(x, 2), x.shape
    return sum(wide[i : i + rows, j : j + columns] for i in range(5) for j in range(5))


SHIFTS = {
    "box": box_sum,
    "roll": lambda numpy, x, shift: numpy.roll(x * 2, (1, -3), (0, 1)) - x,
    "mirrored roll": lambda numpy, x, shift: numpy.roll(numpy.roll(x, 40, 1), 2, 1)[:, ::-1] + x,
    "traced roll": lambda numpy, x, shift: numpy.roll(x, shift, 1)[:, ::2].sum(0),
    "rolled and joined": lambda numpy, x, shift: numpy.concatenate([x[:, 5:], x[::-1, :5]], 1),
    "stacked": lambda numpy, x, shift: numpy.stack([x, x * 2, numpy.roll(x, shift, 1)], -1),
    **{f"{mode} edges": laplacian(mode) for mode in ("constant", "wrap", "edge", "reflect")},
}
SIZES = [((9, 7), "int8"), ((5, 64), "complex64"), ((3, 30_001), "float32"), ((20, 77), "float16")]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((11, 101), "float32"),
        ((5, 203), "int8"),
        *(pytest.param(*each, marks=pytest.mark.exhaustive) for each in SIZES),
    ],
)
@pytest.mark.parametrize("function", SHIFTS.values(), ids=SHIFTS)
def test_edges_and_interior_agree_with_numpy(function, shape, dtype):
    x, compiled = digits(shape, dtype), sunsu.jit(lambda x, shift: function(jnp, x, shift))
    for shift in (-1, 0, 5, 64, 1000):
        np.testing.assert_array_equal(compiled(x, shift), function(np, x, shift))


def relaxed(x):
    x = x.at[1:-1, 1:-1].add(x[2:, 1:-1] - x[1:-1, :-2])
    return x.at[0].set(x[1]).at[-1].set(x[0]).at[:, 0].set(x[:, 1]).at[:, -1].set(x[:, -2])


@pytest.mark.parametrize(
    "step", [relaxed, lambda x: laplacian("edge")(jnp, x, 0)], ids=["boundaries", "padded"]
)
def test_a_step_passes_over_its_grid_no_more_than_it_must(step):
    x = digits((60, 70))
    (loop,) = loops(generated(repeated(step), x))
    passes = sum(kernel.size > x.size // 2 for kernel in kernels(loop.body))
    assert passes == (1 if step is relaxed else 2)
    np.testing.assert_array_equal(sunsu.jit(step)(x), step(jnp.asarray(x)))


PULLED_BACK = {
    "rolls": lambda x: jnp.roll(x, 1, 0) + jnp.roll(x, -3, 1) - 2 * x,
    "halves": lambda x: x[:, :35] - 2 * x[:, 35:],
    "overlapping": lambda x: x[:, :36] - 2 * x[:, 34:],
    "apart": lambda x: x[:, :34] - 2 * x[:, 36:],
    "crosswise": lambda x: x[:30].ravel() - 2 * x[:, 35:].ravel(),
}


@pytest.mark.parametrize("name", PULLED_BACK)
def test_pads_are_joined_only_if_they_complete_each_other(name):
    result, pull = sunsu.vjp(PULLED_BACK[name], jnp.asarray(digits((60, 70))))
    np.testing.assert_array_equal(sunsu.jit(lambda x: pull(x))(result), pull(result))
    if name == "rolls":
        (kernel,) = kernels(generated(lambda x: pull(x), result).report.body)
        assert not any(load.mask for load in kernel.loads)


def test_a_roll_at_a_traced_offset_is_one_kernel_with_no_gather():
    result = generated(lambda x, shift: jnp.roll(x, shift, 1) + x, floats(300, 500), 3)
    assert sum(kernel.size > 1 for kernel in kernels(result.report.body)) == 1
    assert "gather" not in result.text


@pytest.mark.exhaustive
@pytest.mark.parametrize("cpu", ["x86-64", "haswell", "skylake-avx512", "aarch64"])
def test_every_target_gets_code_for_a_stencil(cpu):
    target = named_target(cpu, host_target())
    result = generated(repeated(lambda x: x + curl(x)), floats(9, 101, 3), target=target)
    assert object_code(result.text, target)


@pytest.mark.parametrize("size", [37, 600])
@pytest.mark.parametrize(
    "before",
    [
        lambda xp, x, shift: xp.concatenate([x, x]),
        lambda xp, x, shift: xp.pad(x, 3, "wrap"),
        lambda xp, x, shift: xp.roll(x, 2 * shift + 1),
    ],
    ids=["repeated", "padded", "rolled"],
)
def test_a_roll_of_what_already_wraps_round(before, size):
    def rolled(xp, x, shift):
        return xp.roll(before(xp, x, shift), shift)

    x, compiled = np.arange(size, dtype=np.float32), sunsu.jit(lambda *args: rolled(jnp, *args))
    for shift in (-9, 0, 5):
        np.testing.assert_array_equal(compiled(x, shift), rolled(np, x, shift))


def test_gates_on_a_state_share_tasks_but_leave_enough_of_them():
    def gates(gate, state):
        for wire in range(1, 12):
            state = jnp.einsum("ab,ibj->iaj", gate, state.reshape(2**wire, 2, -1))
        return state

    gate, state = jnp.array([[1, 1j], [1, -1]]), jnp.asarray(digits((2**16,), "complex64"))
    np.testing.assert_array_equal(sunsu.jit(gates)(gate, state), gates(gate, state))
    body = generated(gates, gate, state, target=named_target("haswell", host_target())).report.body
    groups = [each for each in body if isinstance(each, Tasks)]
    assert len(groups) <= 3
    assert max(groups, key=lambda each: len(each.members)).count >= 16
