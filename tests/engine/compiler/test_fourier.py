"""Compiled Fourier transforms against NumPy in more precision, at shapes that take each path."""

import math

import numpy as np
import pytest
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.statements import Tasks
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
    "odd rows": ((19, 3 * 5 * 7), [1]),
    "odd columns with two large radices": ((17 * 19, 16), [0]),
    "an odd fold": ((3**7,), [0]),
    "colours": ((19, 30, 3), [1]),
    "two channels of an odd length": ((9, 45, 2), [1]),
    "tasks that end within a panel": ((10, 37, 60), [1, 2]),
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


# The operand's shape, its axis, the length of the transform, and how much of the result is kept.
TRIMMED = {
    "rows": ((19, 33), 1, 64, 21),
    "odd columns": ((20, 11), 0, 45, 8),
    "a fold with its own lanes": ((2, 3001), 1, 6000, 2999),
    "a fold with other lanes": ((501, 16), 0, 8400, 777),
    "less than a row of a fold": ((3,), 0, 4096, 5),
    "colours": ((11, 13, 3), 1, 32, 7),
    "a prime": ((9, 40), 1, 167, 50),
}


@pytest.mark.parametrize("name", TRIMMED)
def test_zeros_are_not_read_and_what_is_cut_off_is_not_written(name):
    shape, axis, length, kept = TRIMMED[name]

    def transforms(library, x):
        start = (slice(None),) * axis + (slice(kept),)
        of_reals = [
            each(x.real, length, axis).real for each in (library.fft.fft, library.fft.irfft)
        ]
        return [each[start] for each in (*every_kind(library, x, [axis], [length]), *of_reals)]

    check(transforms, numbers(shape))


def test_a_result_is_cut_only_where_no_user_reads_it():
    def transforms(library, x):
        shared, scaled = library.fft.fft2(x), library.fft.ifft2(x).T * 2
        return [shared[:3, :20].real, shared[5:9, 2:7].imag, scaled[:30, 1:4], scaled.real[2, :9]]

    check(transforms, numbers((16, 40)))


@pytest.mark.filterwarnings("ignore:.*imaginary part")
def test_numbers_that_are_complex_only_in_their_type():
    def there_and_back(x, imaginary):
        z = jnp.fft.fft(lax.complex(x, jnp.full_like(x, imaginary)))
        return z, lax.convert_element_type(jnp.fft.ifft(z), x.dtype)

    x = numbers((9, 24)).real
    for imaginary in (0, 2):
        z, back = sunsu.jit(there_and_back, static_argnums=1)(x, imaginary)
        np.testing.assert_allclose(z, np.fft.fft(x + imaginary * 1j), atol=1e-5)
        np.testing.assert_allclose(back, x, atol=1e-5)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_power_of_a_spectrum(dtype):
    big, parts = np.finfo(dtype).max ** 0.5, [0, 1.5, -3, np.inf, np.nan]
    z = np.array([complex(a, b) for a in (*parts, big / 2, big * 2) for b in parts], dtype)
    with np.errstate(over="ignore"):
        want = np.abs(z) ** 2
    for got in sunsu.jit(lambda z, w: (abs(z) ** 2, abs(w) * abs(w)))(z, z):
        np.testing.assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps)


def test_padding_with_another_value_is_kept():
    def transforms(library, x):
        pads = ((0, 5), 1.0), ((3, 5), 0.0)
        return [library.fft.fft2(library.pad(x, each, constant_values=v)) for each, v in pads]

    check(transforms, numbers((11, 19)))


@pytest.mark.parametrize("shape", [(19, 45), (4, 3**7)])
def test_rows_of_an_odd_length_do_not_share_their_errors(shape):
    x = numbers(shape).real * np.float32(1e12) ** (np.arange(shape[0]) % 2)[:, None].astype("f4")
    got = sunsu.jit(lambda x: jnp.fft.irfft(jnp.fft.rfft(x), shape[1]))(x)
    assert (np.abs(got - x).max(1) < 1e-5 * np.abs(x).max(1)).all()


@pytest.mark.parametrize("length", [2, 45, 167, 64, 194, 3**7, 10_000, 2 * 67**2])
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


def test_equal_transforms_of_several_arrays_share_their_tasks():
    def transforms(library, x):
        u, v, w = (library.fft.irfft2(x * scale) for scale in (2, 3j, 5))
        return [library.fft.rfft2(u * v + w)]

    check(transforms, numbers((128, 65)))
    program = generated(lambda x: transforms(jnp, x), numbers((128, 65)), host_target()).report
    assert max(len(each.members) for each in program.body if isinstance(each, Tasks)) >= 5


def test_a_batch_of_short_lines_in_a_loop():
    def solve(u):
        return lax.fori_loop(0, 20, lambda _, u: jnp.fft.irfft(jnp.fft.rfft(u) * 0.9, 81), u)

    x = numbers((37, 81)).real
    np.testing.assert_allclose(sunsu.jit(sunsu.vmap(solve))(x), x * 0.9**20, atol=1e-5)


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
