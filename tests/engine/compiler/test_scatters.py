"""Scatters of many updates, in each way that they are divided, against the eager rule."""

import numpy as np
import pytest
from engine.compiler.test_structure import generated
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.compiler.ir.statements import Routine, Tasks, flattened, leaves
from sunsu.engine.compiler.target import named_target
from sunsu.engine.runtime.machine import host_target, object_code


def patterns(size, count):
    """Indices for every path that is chosen at run time, some of them out of bounds."""
    rng = np.random.default_rng(count)
    scattered = rng.integers(-size - 3, size + 3, count)
    ordered = np.sort(rng.integers(0, size, count))
    padded = np.where(np.arange(count) < 0.9 * count, ordered, size)
    gaps = np.where(rng.random(count) < 0.1, size + 1, ordered)
    runs = np.repeat(scattered, rng.integers(1, 40, count))[:count]
    nearly = ordered + rng.integers(0, 4, count)
    found = scattered, scattered % size, ordered, ordered[::-1], padded, gaps, runs, nearly
    return [each.astype(np.int32) for each in (*found, np.full(count, size - 1))]


@pytest.mark.parametrize(
    ("method", "dtype", "target", "count"),
    [
        ("add", "float32", (50,), 9001),  # One task.
        ("add", "float32", (300,), 200_003),  # Copies.
        ("add", "float32", (9000,), 100_000),  # Copies, or keys.
        ("max", "float32", (70_001,), 60_000),  # A part for each thread, or keys.
        ("set", "int32", (3000,), 50_001),
        ("min", "int8", (100,), 40_000),
        ("add", "bool", (9000,), 30_000),
        ("add", "bfloat16", (4000,), 30_000),
        ("add", "complex64", (40,), 30_000),
        ("add", "float32", (7, 45), 12_000),  # Rows into copies.
        ("add", "float32", (3001, 23), 9001),  # Rows, in a part for each thread.
        ("add", "float32", (3001, 400), 1500),  # Rows by keys.
        ("set", "float32", (5000, 3), 30_000),
        ("multiply", "int32", (300, 2, 5), 5000),
    ],
)
def test_a_large_scatter_is_right_for_any_indices_and_any_promise(method, dtype, target, count):
    def update(x, index, values):
        return getattr(x.at[index], method)(values, indices_are_sorted=True, unique_indices=True)

    rng, compiled = np.random.default_rng(0), sunsu.jit(update)
    x, values = (
        jnp.asarray(rng.integers(-3, 4, (length, *target[1:]))).astype(dtype)
        for length in (target[0], count)
    )
    for index in patterns(target[0], count):
        np.testing.assert_array_equal(compiled(x, index, values), update(x, index, values))


def product(values, rows, columns, x):
    return sunsu.ops.segment_sum(values * x[columns], rows, len(x))


def in_a_loop(x, index, values):
    return sunsu.lax.fori_loop(0, 3, lambda i, x: x.at[index].add(x[index[::-1]] % 3 + i), x)


FORMS = {
    "product": lambda x, i, v: product(v, i, i[::-1], x),
    "shared indices": lambda x, i, v: jnp.outer(x[:37], x).at[:, i].add(x[:37, None] * v),
    "own indices": lambda x, i, v: sunsu.vmap(lambda i, v: x.at[i].add(v))(
        i.reshape(50, -1), v.reshape(50, -1)
    ),
    "two indices": lambda x, i, v: x.reshape(40, 50).at[i // 50, i % 50].add(v, mode="clip"),
    "part of a row": lambda x, i, v: x.reshape(200, 10).at[i // 10, 2:7].add(v[:, None]),
    "corners": lambda x, i, v: x.at[i[:, None] + jnp.arange(3)].add(v[:, None] * x[:3]),
    "loop": in_a_loop,
    "few in a loop": lambda x, i, v: in_a_loop(x, i[:919], v),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_updates_of_other_forms(form):
    x, values = (jnp.asarray(np.arange(n) * 7 % 5 - 2, "float32") for n in (2000, 30_000))
    compiled = sunsu.jit(form)
    for index in patterns(2000, 30_000)[::2]:
        np.testing.assert_array_equal(compiled(x, index, values), form(x, index, values))


def test_special_values_stay_in_their_segments():
    labels, values = np.arange(20_000) // 10, np.full(20_000, -0.0, np.float32)
    values[[9, 25, 512, 19_999]] = np.nan, np.inf, -np.inf, np.nan
    found = sunsu.jit(lambda v: jnp.full(2000, -0.0).at[labels].add(v))(values)
    expected = values.reshape(-1, 10).sum(1, initial=-0.0)
    np.testing.assert_array_equal(found, expected)
    assert np.signbit(found[expected == 0]).all()


@pytest.mark.parametrize("row", [(), (20,)])
@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512", "znver5", "aarch64"])
def test_a_sparse_product_is_one_routine_in_many_tasks(row, cpu):
    index = sunsu.ShapeDtypeStruct((10**6,), jnp.int32)
    values, x = (sunsu.ShapeDtypeStruct(s, jnp.float32) for s in ((10**6, *row), (10**5, *row)))
    target = named_target(cpu, host_target())
    result = generated(product, values, index, index, x, target=target)
    routines = (each for each in leaves(result.report.body) if isinstance(each, Routine))
    (routine,) = (each for each in routines if each.name != "count threads")
    tasks = (each for each in flattened(result.report.body) if isinstance(each, Tasks))
    assert next(each for each in tasks if routine in each.members).count >= 16
    assert result.arena_bytes <= 4.1 * 10**6
    assert object_code(result.text, target)


@pytest.mark.exhaustive
def test_bits_do_not_depend_on_the_threads():
    code = """
        rng = np.random.default_rng(0)
        index, values = rng.integers(0, 9000, 300_000), rng.normal(size=300_000)
        add = sunsu.jit(lambda i, v: [jnp.zeros(n).at[i].add(v) for n in (900, 9000, 90_000)])
        runs = np.repeat(index[:50_000] * 10, 6)  # They span the large target, in no order.
        for each in (index, np.sort(index), runs):
            print([np.asarray(x).view("u4").sum() for x in add(each, values)])
    """
    assert output_of(code, SUNSU_THREADS=1) == output_of(code, SUNSU_THREADS=3)
