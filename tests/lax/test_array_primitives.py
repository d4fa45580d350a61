"""The primitives under `lax` on random geometries, against plain loops and their algebra."""

import itertools

import numpy as np
import pytest
import threadpoolctl
from oracle import sample

import sunsu
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import as_array
from sunsu.engine.primitives import convolution, indexing, windows

COMBINERS = {
    "set": lambda old, new: new,
    "add": np.add,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
}


def whole_numbers(random, shape):
    """Small integers as floats, so that sums are exact in any order."""
    return random.integers(-3, 4, shape).astype(np.float32)


def some(random, low, high, count):
    return tuple(map(int, random.integers(low, high, count)))


def assert_adjoint(random, function, x):
    """The transpose of a linear function satisfies <f(x), y> = <x, f'(y)>."""
    result = function(x)
    y = whole_numbers(random, result.shape)
    (back,) = sunsu.linear_transpose(function, x)(as_array(y))
    assert np.vdot(result, y) == np.vdot(x, back)


def indexing_problem(random):
    shape = some(random, 1, 6, random.integers(1, 4))
    axes = tuple(map(int, random.permutation(len(shape))[: random.integers(1, len(shape) + 1)]))
    sizes = tuple(int(random.integers(1, size + 1)) for size in shape)
    batch = some(random, 1, 4, random.integers(0, 3))
    indices = [
        random.integers(-1, 5, [size if random.random() < 0.7 else 1 for size in batch], np.int8)
        for _ in axes
    ]
    return whole_numbers(random, shape), indices, axes, sizes


def each_window(x, indices, axes, sizes):
    """Each batch position in order, with its clipped window and whether that fitted."""
    indices = np.broadcast_arrays(*indices)
    for position in np.ndindex(indices[0].shape):
        asked = np.zeros(x.ndim, int)
        asked[list(axes)] = [index[position] for index in indices]
        starts = np.clip(asked, 0, np.subtract(x.shape, sizes))
        yield position, tuple(map(slice, starts, starts + sizes)), (starts == asked).all()


def check_indexing(seed, transform):
    random = np.random.default_rng(seed)
    x, indices, axes, sizes = indexing_problem(random)
    updates = whole_numbers(random, indexing.batch_shape(indices) + sizes)
    for mode in indexing.MODES:
        want = np.zeros_like(updates)
        for position, window, fits in each_window(x, indices, axes, sizes):
            want[position] = x[window] if fits or mode != "drop" else 0
        got = transform(indexing.gather, axes=axes, sizes=sizes, mode=mode)(x, *indices)
        np.testing.assert_array_equal(got, want)
    for mode, (combine, combiner) in itertools.product(("clip", "drop"), COMBINERS.items()):
        want = x.copy()
        for position, window, fits in each_window(x, indices, axes, sizes):
            if fits or mode == "clip":
                want[window] = combiner(want[window], updates[position])
        scatter = transform(indexing.scatter, axes=axes, combine=combine, mode=mode, unique=False)
        np.testing.assert_array_equal(scatter(x, updates, *indices), want)


def eagerly(primitive, **params):
    return lambda *arrays: primitive(*arrays, **params)


def compiled(primitive, **params):
    return sunsu.jit(eagerly(primitive, **params))


@pytest.mark.parametrize("seed", range(40))
def test_gather_and_scatter_match_a_loop(seed):
    check_indexing(seed, eagerly)


@pytest.mark.parametrize("seed", sample(range(30), 3))
def test_compiled_gather_and_scatter_match_a_loop(seed):
    check_indexing(seed, compiled)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("mode", ["clip", "drop"])
def test_overwritten_updates_get_no_cotangent(seed, mode):
    random = np.random.default_rng(seed)
    x, indices, axes, sizes = indexing_problem(random)
    updates = whole_numbers(random, indexing.batch_shape(indices) + sizes)
    scatter = eagerly(indexing.scatter, axes=axes, combine="set", mode=mode, unique=False)
    assert_adjoint(random, lambda new: scatter(0 * x, new, *indices), updates)
    assert_adjoint(random, lambda old: scatter(old, 0 * updates, *indices), x)


@pytest.mark.parametrize("seed", range(40))
def test_window_rules_agree(seed):
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 4))
    longest = 25 if rank == 1 else 4
    x = as_array(whole_numbers(random, some(random, longest, 3 * longest, rank)))
    steps = {"strides": some(random, 1, 5, rank), "dilations": some(random, 1, 3, rank)}
    params = {"sizes": some(random, 1, longest, rank), **steps}
    assert_adjoint(random, eagerly(windows.windows, **params), x)
    view = windows.windows(x, **params)
    np.testing.assert_array_equal(
        windows.overlap_add.expand(view, shape=x.shape, **steps),
        windows.overlap_add(view, shape=x.shape, **steps),
    )
    for operation in ("add", "maximum"):
        np.testing.assert_array_equal(
            windows.reduce_windows.expand(x, operation=operation, **params),
            windows.reduce_windows(x, operation=operation, **params),
        )


def convolution_problem(random):
    rank, (groups, inputs, outputs) = int(random.integers(0, 4)), some(random, 1, 4, 3)
    geometry = convolution.Geometry(
        strides=some(random, 1, 4, rank),
        padding=tuple(some(random, -1, 4, 2) for _ in range(rank)),
        input_dilations=some(random, 1, 3, rank),
        kernel_dilations=some(random, 1, 3, rank),
        groups=groups,
        dtype=dtypes.F32,
    )
    x = whole_numbers(random, (2, *some(random, 2, 7, rank), groups * inputs))
    kernel = whole_numbers(random, (*some(random, 1, 4, rank), inputs, groups * outputs))
    return geometry, as_array(x), as_array(kernel)


@pytest.mark.parametrize("seed", range(40))
def test_convolution_rules_agree(seed):
    random = np.random.default_rng(seed)
    geometry, x, kernel = convolution_problem(random)
    expanded = convolution.convolve.expand(x, kernel, **geometry._asdict())
    np.testing.assert_array_equal(expanded, geometry(x, kernel))
    assert_adjoint(random, lambda x: geometry(x, kernel), x)
    assert_adjoint(random, lambda kernel: geometry(x, kernel), kernel)


@pytest.mark.parametrize("seed", sample(range(40), 4))
def test_compiled_convolution_matches_eager(seed):
    geometry, x, kernel = convolution_problem(np.random.default_rng(seed))

    def forward_and_back(x, kernel):
        result, pull_back = sunsu.vjp(geometry, x, kernel)
        return result, *pull_back(result % 3)

    for got, want in zip(sunsu.jit(forward_and_back)(x, kernel), forward_and_back(x, kernel)):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("transform", [eagerly, compiled])
def test_a_long_cumulative_sum_keeps_its_digits(transform):
    x = np.full(10_000_000, 0.1, np.float32)
    got = np.asarray(transform(lax.cumsum)(x))[::1000]
    want = np.arange(1, x.size + 1, 1000) * np.float64(x[0])
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("transform", [eagerly, compiled])
@pytest.mark.parametrize("dtype", [dtypes.F16, dtypes.BF16])
def test_halves_accumulate_in_single_precision(transform, dtype):
    def totals(x):
        return (
            lax.cumsum(x)[-1],
            lax.dot(x, x),
            lax.reduce_window(x, 0.0, lax.add, x.shape)[0],
            lax.conv(x[None, None], x[None, None], (1,), "VALID")[0, 0, 0],
        )

    assert list(map(float, transform(totals)(np.ones(4096, dtype)))) == [4096] * 4


def test_an_eager_product_does_not_depend_on_the_threads_of_blas():
    random = np.random.default_rng(0)
    lhs, rhs = random.normal(size=(333, 1001)), random.normal(size=(1001, 257))
    results = []
    for threads in (1, 2):
        with threadpoolctl.threadpool_limits(threads):
            results.append(lax.dot(lhs, rhs))
    np.testing.assert_array_equal(*results)


def test_keys_move_like_any_other_element():
    keys = sunsu.random.split(sunsu.random.key(0), 4)
    moved = lax.dynamic_update_slice(keys, lax.dynamic_slice(keys, (2,), (2,)), (0,))
    _, moved = lax.sort_key_val(np.array([1, 0, 3, 2]), moved)
    words = np.asarray(sunsu.random.key_data(keys))
    np.testing.assert_array_equal(sunsu.random.key_data(moved), words[[3, 2, 3, 2]])
