"""Compiled Fourier transforms against NumPy in more precision, at shapes that take each path."""

import math

import numpy as np
import pytest
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import stage, type_of
from sunsu.engine.runtime.machine import host_target, object_code

exhaustive = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def _double_precision():
    with sunsu.enable_x64(True):
        yield


def numbers(shape, dtype="complex64"):
    generator = np.random.default_rng(0)
    return (generator.standard_normal(shape) + 1j * generator.standard_normal(shape)).astype(dtype)


def every_kind(library, x, axes, lengths=None):
    fft, lengths = library.fft, lengths or [x.shape[axis] for axis in axes]
    calls = (fft.fftn, x), (fft.ifftn, x), (fft.rfftn, x.real.copy()), (fft.irfftn, x)
    return [function(operand, lengths, axes) for function, operand in calls]


def check(function, x):
    """The error in the 2-norm may grow as the root of the logarithm of the size."""
    results = sunsu.jit(lambda x: function(jnp, x))(x)
    bound = np.finfo(x.dtype).eps * (1 + math.sqrt(math.log2(x.size)))
    for got, want in zip(results, function(np, x.astype(np.clongdouble)), strict=True):
        assert got.shape == want.shape and np.finfo(got.dtype).bits == np.finfo(x.dtype).bits
        assert np.linalg.norm(np.asarray(got) - want) <= bound * np.linalg.norm(want)


SHAPES = {
    "one point": ((3, 1), [1]),
    "two points": ((9, 2), [1]),
    "rows in a ragged panel": ((19, 120), [1]),
    "columns in a ragged panel": ((56, 19), [0]),
    "one short line": ((128,), [0]),
    "a fold into odd rows": ((2, 2 * 3**4 * 11), [1]),
    "a fold with other lanes": ((8400, 16), [0]),
    "large radices": ((17, 2 * 13 * 17), [1]),
    "a prime above a smooth number": ((9, 2 * 97), [1]),
    "a prime above another": ((9, 2 * 167), [1]),
    "a square of a prime": ((2, 2 * 67**2), [1]),
    "a huge prime": ((2, 2053), [1]),
    "an odd image": ((5, 7), [0, 1]),
    "three axes out of order": ((12, 3, 10, 14), [3, 0, 2]),
    "bundles of columns": ((4, 24, 256), [1]),
    "a long line": ((3 << 16,), [0]),
}


@pytest.mark.parametrize("dtype", ["complex64", pytest.param("complex128", marks=exhaustive)])
@pytest.mark.parametrize("name", SHAPES)
def test_every_kind_is_accurate(name, dtype):
    shape, axes = SHAPES[name]
    check(lambda library, x: every_kind(library, x, axes), numbers(shape, dtype))


@exhaustive
@pytest.mark.parametrize("first", range(1, 65, 8))
def test_every_short_length(first):
    def transforms(library, x):
        lengths = range(first, first + 8)
        return [each for n in lengths for each in every_kind(library, x, [1], [n])]

    check(transforms, numbers((9, 40)))


@exhaustive
def test_a_line_that_is_folded_twice():
    check(lambda library, x: [library.fft.ifft(x)], numbers((67**3,)))


VIEWS = {
    "reversed": lambda library, x: x[::-1, ::-1],
    "strided": lambda library, x: x[1::2, 3::3],
    "transposed": lambda library, x: x.T,
    "broadcast": lambda library, x: library.broadcast_to(x[2], (17, 39)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_read_where_it_lies(name):
    x = numbers((32, 39), "complex128")
    check(lambda library, x: every_kind(library, VIEWS[name](library, x), [0, 1])[::2], x)


@pytest.mark.parametrize("lengths", [[6, 100], [20, 16]])
def test_padding_and_cropping(lengths):
    check(lambda library, x: every_kind(library, x, [0, 1], lengths), numbers((9, 37)))


@pytest.mark.parametrize("length", [2, 167, 64, 194, 10_000, 2 * 67**2])
def test_imaginary_parts_that_must_be_zero(length):
    """`rfft` makes them +0, on which `angle` depends, and `irfft` does not read them."""
    ends = [0] if length % 2 else [0, -1]
    spectrum = np.array(sunsu.jit(jnp.fft.rfft)(numbers((8, length)).real))
    assert not spectrum.imag[:, ends].view(np.int32).any()
    inverse = sunsu.jit(lambda z: jnp.fft.irfft(z, length))
    want = inverse(spectrum)
    spectrum.imag[:, ends] = np.nan
    np.testing.assert_array_equal(inverse(spectrum), want)


@pytest.mark.parametrize("shape", [(19, 60), (3, 4096), (5, 67)])
def test_invalid_values_stay_in_their_row(shape):
    transforms, x = sunsu.jit(lambda x: every_kind(jnp, x, [1])), numbers(shape)
    spoiled = x.copy()
    spoiled[0, 1], spoiled[-1, 2] = np.nan, np.inf
    for got, want in zip(transforms(spoiled), transforms(x)):
        np.testing.assert_array_equal(got[1:-1], want[1:-1])
        assert not np.isfinite(got[0]).all() and not np.isfinite(got[-1]).all()


def test_an_empty_batch():
    results = sunsu.jit(lambda x: every_kind(jnp, x, [1]))(numbers((0, 4099)))
    assert [each.shape for each in results] == [(0, 4099), (0, 4099), (0, 2050), (0, 4099)]


def test_transforms_share_tasks_with_their_neighbours_in_a_loop():
    def smoothed(library, x):
        return library.fft.irfft2(library.fft.rfft2(x * 2) / 2) + 1

    x = numbers((40, 24, 64)).real
    _, got = sunsu.jit(lambda x: lax.scan(lambda c, row: (c, smoothed(jnp, row)), 0, x))(x)
    np.testing.assert_allclose(got, x + 1, atol=1e-5)
    np.testing.assert_allclose(sunsu.jit(lambda x: smoothed(jnp, x))(x), x + 1, atol=1e-5)


@exhaustive
def test_the_bits_do_not_depend_on_the_threads():
    code = """
        import zlib
        x = np.random.default_rng(0).standard_normal((70, 1000)).astype("f4")
        both = sunsu.jit(lambda x: (jnp.fft.rfft2(x), jnp.fft.rfft(x.ravel())))(x)
        print([zlib.crc32(np.asarray(each)) for each in both])
    """
    assert output_of(code, SUNSU_THREADS=1) == output_of(code, SUNSU_THREADS=3)


def generated(function, x, target):
    result = generate(stage(function, [type_of(x)]).program, target)
    verify(result.report)
    return result


@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512", "aarch64"])
def test_every_target_gets_native_code(cpu):
    target = named_target(cpu, host_target())
    result = generated(
        lambda x: [jnp.fft.irfft2(x)], sunsu.ShapeDtypeStruct((2039, 5001), jnp.complex64), target
    )
    assert not result.host_calls and object_code(result.text, target)


def test_the_code_is_short_however_many_and_long_the_transforms():
    def text(x, count):
        return generated(lambda x: [jnp.fft.fft(x[n]) for n in range(count)], x, host_target()).text

    assert len(text(sunsu.ShapeDtypeStruct((1, 1 << 24), jnp.complex64), 1)) < 1 << 20
    assert text(numbers((8, 256)), 8).count("\n") < 1.5 * text(numbers((8, 256)), 1).count("\n")
