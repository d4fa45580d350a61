"""Fourier and cosine transforms, convolution and spectra against JAX."""

import functools

import numpy as np
import pytest
import scipy.signal
from library_checks import check_coverage, check_transformed, lines, normal
from oracle import check, check_error, sample

import sunsu
from sunsu.scipy import signal

VARIED = {
    "v": normal(7),
    "k": normal(4),
    "m": normal(5, 6),
    "n": normal(2, 3),
    "cube": normal(3, 4, 5),
    "z": normal(4, 5, complex=True),
    "wave": normal(2, 61),
}
INPUTS = VARIED | {"ints": np.arange(6)}

DIFFERENTIABLE = lines("""
    jnp.fft.fft(v), jnp.fft.fft(z, 8, 0), jnp.fft.ifft(z, 3, norm='ortho')
    jnp.fft.rfft(v), jnp.fft.rfft(m, 8, 0, 'forward'), jnp.fft.irfft(z), jnp.fft.irfft(z, 5, 0)
    jnp.fft.fft2(cube), jnp.fft.ifft2(z, (3, 7)), jnp.fft.rfft2(cube, axes=(2, 0))
    jnp.fft.irfft2(z), jnp.fft.irfft2(z, (5, 5), norm='ortho')
    jnp.fft.fftn(cube), jnp.fft.ifftn(cube, (2, 6), (1, 0), 'forward')
    jnp.fft.rfftn(cube, (4, 3)), jnp.fft.irfftn(cube), jnp.fft.irfftn(z, (6,), (0,))
    jnp.fft.hfft(z), jnp.fft.hfft(z, 7, 0), jnp.fft.ihfft(v), jnp.fft.ihfft(m, 4, 0)
    jnp.fft.fftshift(m), jnp.fft.ifftshift(m), jnp.fft.fftshift(cube, (0, -1))
    jsp.fft.dct(v), jsp.fft.dct(m, n=8, axis=0, norm='ortho'), jsp.fft.dct(m, n=3)
    jsp.fft.idct(v), jsp.fft.idct(m, n=8, axis=0, norm='ortho'), jsp.fft.idct(m, norm='backward')
    jsp.fft.dctn(cube), jsp.fft.dctn(cube, s=(3, 5), axes=(2, 0), norm='ortho')
    jsp.fft.idctn(cube), jsp.fft.idctn(cube, s=(3, 5), axes=(2, 0), norm='ortho')
    [jsp.signal.convolve(v, k, mode) for mode in ('full', 'same', 'valid')]
    [jsp.signal.convolve(k, v, mode) for mode in ('full', 'same', 'valid')]
    [jsp.signal.correlate(z, n + 1j, mode) for mode in ('full', 'same', 'valid')]
    [jsp.signal.correlate(k, v, mode, 'fft') for mode in ('full', 'same', 'valid')]
    [jsp.signal.convolve2d(m, n, mode) for mode in ('full', 'same', 'valid')]
    [jsp.signal.correlate2d(m, n, mode) for mode in ('full', 'same', 'valid')]
    [jsp.signal.correlate2d(n, m, mode) for mode in ('full', 'same', 'valid')]
    jsp.signal.correlate2d(z, n + 1j, 'same'), jsp.signal.convolve(cube, cube[:2, :2, :3], 'same')
    [jsp.signal.fftconvolve(m, z, mode) for mode in ('full', 'same', 'valid')]
    jsp.signal.fftconvolve(wave, n, 'same', axes=(1,))
    jsp.signal.detrend(wave), jsp.signal.detrend(m, 0, 'constant'), jsp.signal.detrend(v, bp=[3])
    jsp.signal.stft(wave, nperseg=16)
    jsp.signal.stft(wave.T, 8.0, 'hamming', 15, 5, 18, 'linear', boundary='even', axis=0)
    jsp.signal.stft(wave * 1j, window=v, nperseg=7, boundary=None, padded=False)
    [jsp.signal.stft(wave, nperseg=9, boundary=edge)[2] for edge in ('odd', 'constant')]
    jsp.signal.istft(jsp.signal.stft(wave, nperseg=16)[2])[1]
    jsp.signal.istft(z, 2.0, ('tukey', 0.5), 7, 4, 7), jsp.signal.istft(z, boundary=False)
    jsp.signal.istft(cube + 0j, input_onesided=False, time_axis=0, freq_axis=2)[1]
    jsp.signal.welch(wave, 3.0, nperseg=16), jsp.signal.welch(wave[0] * 1j, nperseg=9)
    jsp.signal.welch(wave.T, nperseg=9, scaling='spectrum', axis=0, average='median')
    jsp.signal.csd(wave, wave[:1, :50], nperseg=12, nfft=15, detrend='linear')
    jsp.signal.csd(wave[0], wave[1], nperseg=8, return_onesided=False, average='median')
""")
VALUES = lines("""
    jnp.fft.fftfreq(5), jnp.fft.fftfreq(6, 0.25), jnp.fft.rfftfreq(5, v[0]), jnp.fft.rfftfreq(6)
    jnp.fft.fft(ints), jnp.fft.rfft(ints), jnp.fft.fftshift(ints), jnp.fft.fftn(v, axes=())
    jsp.fft.dct(ints), jsp.signal.convolve(ints, ints[:2]), jsp.signal.welch(ints)
""")
ERRORS = lines("""
    jnp.fft.rfft(z)
    jnp.fft.fft(v, axis=1)
    jnp.fft.fft(v, norm='none')
    jnp.fft.fft2(v)
    jnp.fft.fftn(m, axes=(0, 0))
    jnp.fft.fftn(m, (2, 3), (0,))
    jnp.fft.fft(m, axis=(0, 1))
    jsp.fft.dct(v, 3)
    jsp.signal.convolve(m, v)
    jsp.signal.convolve(m, m.T, 'valid')
    jsp.signal.convolve2d(m, n, boundary='wrap')
    jsp.signal.stft(wave, nperseg=8, noverlap=8)
    jsp.signal.detrend(v, type='cubic')
""")


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE + VALUES, 2, seed=4))
def test_values_match(case):
    check(case, tolerance=5e-5, **INPUTS)


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE, 1, seed=2))
def test_derivatives_and_batches_match(case):
    check_transformed(case, VARIED, **INPUTS)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("first", "second", "is_complex"),
    [((1700, 2), (30, 1), False), ((1, 3), (1600, 3), False), ((70, 1), (3100, 2), True)],
)
def test_a_short_kernel_is_applied_in_blocks(first, second, is_complex, mode):
    x, y = normal(*first, complex=is_complex), normal(*second, complex=is_complex)
    whole = [np.broadcast_to(each, (len(each), max(first[1], second[1]))) for each in (x, y)]
    want = np.stack([scipy.signal.convolve(a, b, mode) for a, b in zip(*(w.T for w in whole))], 1)
    convolve = functools.partial(signal.fftconvolve, mode=mode, axes=0)
    for function in (convolve, sunsu.jit(convolve)):
        np.testing.assert_allclose(function(x, y), want, atol=2e-6 * np.abs(want).max())


def test_the_gradient_through_blocks_is_that_of_the_direct_convolution():
    def slopes(method):
        loss = sunsu.grad(lambda *xs: (signal.convolve(*xs, "same", method) ** 2).mean(), (0, 1))
        return sunsu.jit(loss)(normal(1600), normal(9))

    for got, want in zip(slopes("fft"), slopes("direct")):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("overlap", [0, 5, 8, 15])
def test_istft_adds_up_segments_at_any_hop(overlap):
    z, options = normal(2, 9, 11, complex=True), {"window": "hamming", "noverlap": overlap}
    got = sunsu.jit(lambda z: signal.istft(z, **options)[1])(z)
    np.testing.assert_allclose(got, scipy.signal.istft(z, **options)[1], atol=1e-4)


@pytest.mark.parametrize("case", ERRORS)
def test_bad_arguments_raise_what_jax_raises(case):
    check_error(case, **INPUTS)


@pytest.mark.parametrize("module", ["numpy.fft", "scipy.fft", "scipy.signal"])
def test_every_function_has_a_case(module):
    alias = module.replace("numpy", "jnp").replace("scipy", "jsp")
    check_coverage(module, alias, DIFFERENTIABLE + VALUES)
