"""Products with a sparse matrix, in each way that they are divided, against the eager rule."""

import functools

import numpy as np
import pytest
from engine.compiler.test_scatters import patterns
from engine.compiler.test_structure import generated
from processes import output_of

import sunsu
from sunsu.engine.compiler.ir.statements import Tasks, flattened
from sunsu.engine.compiler.target import named_target
from sunsu.engine.runtime.machine import host_target, object_code
from sunsu.experimental.sparse.primitives import sparse_product

RNG = np.random.default_rng(0)


def products(data, rows, columns, x, y, pointers):
    """A product, its transpose, and the sampled product that is its derivative by the data."""
    result, pull_back = sunsu.vjp(
        lambda data, x: sparse_product(data, rows, columns, x, size=len(y), pointers=pointers),
        data,
        x,
    )
    return result, *pull_back(y)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return RNG.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("pointers", [None, "rows"])
@pytest.mark.parametrize(
    ("height", "count", "width"),
    [(5, 40, 1), (3001, 60_000, 1), (70_000, 50_000, 1), (300, 6000, 139), (900, 700, 3)],
)
def test_against_the_eager_rule(height, count, width, pointers):
    eager = functools.partial(products, pointers=pointers)
    compiled, columns = sunsu.jit(eager), patterns(77, count)[0]
    data, x, y = whole_numbers(count), whole_numbers(77, width), whole_numbers(height, width)
    for rows in patterns(height, count)[:: 2 if width > 100 else 1]:
        if pointers:
            rows = np.sort(rows).searchsorted(np.arange(height + 1)).astype(np.int32)
        for pair in zip(compiled(data, rows, columns, x, y), eager(data, rows, columns, x, y)):
            np.testing.assert_array_equal(*pair)


def test_no_pointers_lead_outside_and_no_element_counts_twice_in_a_task():
    count, height = 200_000, 3001
    compiled, ones = (
        sunsu.jit(functools.partial(products, pointers="rows")),
        np.ones((height, 1), "f4"),
    )
    for reach in (count, 2**31 - 1):
        pointers, columns = (RNG.integers(-reach, reach, n, np.int32) for n in (height + 1, count))
        result, by_data, by_x = compiled(np.ones(count, "f4"), pointers, columns, ones, ones)
        assert 0 <= result.min() <= result.sum() == by_x.sum() <= 64 * count
        assert set(np.unique(by_data)) <= {0, 1}


@pytest.mark.parametrize(("pointers", "width"), [(None, 1), ("rows", 21)])
@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512", "aarch64"])
def test_many_tasks_on_any_processor(cpu, pointers, width):
    count, height, target = 10**6, 10**4, named_target(cpu, host_target())
    lengths = height + 1 if pointers else count, count
    indices = [sunsu.ShapeDtypeStruct((length,), "int32") for length in lengths]
    data, x = (sunsu.ShapeDtypeStruct(shape, "float32") for shape in ((count,), (height, width)))
    function = functools.partial(products, pointers=pointers)
    result = generated(function, data, *indices, x, x, target=target)
    counts = [each.count for each in flattened(result.report.body) if isinstance(each, Tasks)]
    assert sum(each >= 16 for each in counts) >= 3
    assert object_code(result.text, target)


@pytest.mark.exhaustive
def test_bits_do_not_depend_on_the_threads():
    code = """
        from sunsu.experimental.sparse import BCOO, BCSR
        rng = np.random.default_rng(0)
        parts = rng.normal(size=300_000), rng.integers(0, 9000, (300_000, 2))
        a, x = BCOO(parts, shape=(9000, 9000)), rng.normal(size=9000)
        for each in (a, a.sort_indices(), BCSR.from_bcoo(a)):
            print([np.asarray(y).view("u4").sum() for y in (each @ x, x @ each)])
    """
    assert output_of(code, SUNSU_THREADS=1) == output_of(code, SUNSU_THREADS=3)
