"""Products of int8 and bfloat16, by the instructions that multiply several terms at once."""

import re

import numpy as np
import pytest
import simulation

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import ArrayType, stage
from sunsu.engine.runtime import machine

SHAPES = {
    "odd sum": ("mk,kn->mn", (37, 203), (203, 50)),
    "transposed": ("km,nk->mn", (70, 33), (41, 70)),
    "two sums": ("bjmk,bknj->bmn", (2, 3, 20, 30), (2, 30, 19, 3)),
    "few rows": ("mk,nk->mn", (3, 203), (301, 203)),
}


def one_of(mask, bits):
    """A pattern for a byte that has these bits under a mask."""
    return b"[%s]" % re.escape(bytes(byte for byte in range(256) if byte & mask == bits))


# From Intel's and Arm's manuals: a prefix, its opcode map and its kind, and then the opcode.
ENCODINGS = {
    "vpdpwssd": b"\x62" + one_of(0x0F, 2) + one_of(0x87, 5) + b".\x52",
    "vdpbf16ps": b"\x62" + one_of(0x0F, 2) + one_of(0x87, 6) + b".\x52",
    "sdot": one_of(0xFC, 0x94) + one_of(0xE0, 0x80) + b"\x4e",
    "udot": one_of(0xFC, 0x94) + one_of(0xE0, 0x80) + b"\x6e",
}


def product(name, result):
    return lambda x, y: jnp.einsum(SHAPES[name][0], x, y, preferred_element_type=result)


def count(instruction, name, dtype, cpu):
    target = named_target(cpu, machine.host_target())
    function = product(name, "float32" if dtype == "bfloat16" else "int32")
    types = [ArrayType(shape, np.dtype(jnp.dtype(dtype))) for shape in SHAPES[name][1:]]
    text = generate(stage(lambda *pair: [function(*pair)], types).program, target).text
    return len(
        re.findall(ENCODINGS[instruction], b"".join(machine.object_code(text, target)), re.S)
    )


@pytest.mark.parametrize(
    ("name", "dtype", "cpu", "instruction"),
    [
        ("odd sum", "int8", "znver4", "vpdpwssd"),
        ("few rows", "int8", "sapphirerapids", "vpdpwssd"),
        ("odd sum", "int8", "neoverse-n1", "sdot"),
        ("transposed", "uint8", "apple-m1", "udot"),
        ("odd sum", "bfloat16", "znver5", "vdpbf16ps"),
    ],
)
def test_the_instruction_is_used(name, dtype, cpu, instruction):
    if simulation.can_simulate(machine.chosen_target()):
        pytest.skip("All code is being compiled for this processor, which stands in for another.")
    assert count(instruction, name, dtype, cpu) >= 8


def test_intel_widens_bfloat16():
    assert not count("vdpbf16ps", "odd sum", "bfloat16", "sapphirerapids")


def extremes(shape, dtype, seed):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.random.default_rng(seed).choice([least, least, most, 1, 100], shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name", SHAPES)
def test_integers_wrap_as_int32_does(name, dtype):
    subscripts, *shapes = SHAPES[name]
    operands = [extremes(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    want = np.einsum(subscripts, *(each.astype(np.int32) for each in operands))
    np.testing.assert_array_equal(sunsu.jit(product(name, "int32"))(*operands), want)


def test_a_last_word_takes_nothing_from_beyond_a_slice():
    def run(x, y):
        return jnp.matmul(x[:30, :35], y[:35], preferred_element_type="int32")

    operands = extremes((32, 40), "int8", 0), extremes((40, 20), "int8", 1)
    np.testing.assert_array_equal(sunsu.jit(run)(*operands), run(*operands))


def test_a_stack_that_would_fill_the_lanes_once_packed_is_left_alone():
    def run(x, y):
        return jnp.einsum("mkb,knb->mnb", x[..., ::2], y[..., ::2], preferred_element_type="int32")

    operands = extremes((20, 10, 8), "int8", 0), extremes((10, 20, 8), "int8", 1)
    np.testing.assert_array_equal(sunsu.jit(run)(*operands), run(*operands))


@pytest.mark.parametrize("channels", [8, 5])
def test_windows_share_their_words_or_are_not_packed(channels):
    def convolve(x, kernel):
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(
            x, kernel, (1, 2), "SAME", dimension_numbers=layout, preferred_element_type="int32"
        )

    operands = extremes((2, 9, 12, channels), "int8", 0), extremes((3, 3, channels, 20), "int8", 1)
    np.testing.assert_array_equal(sunsu.jit(convolve)(*operands), convolve(*operands))


@pytest.mark.parametrize("name", SHAPES)
def test_bfloat16_in_pairs_keeps_the_error_bound_of_float32(name, monkeypatch):
    if not (machine.host_target().is_x86 and machine.host_target().has_fma):
        pytest.skip("This processor cannot stand in for one with AVX-512.")
    monkeypatch.setenv("SUNSU_CPU", "znver5")
    subscripts, *shapes = SHAPES[name]
    rng = np.random.default_rng(0)
    operands = [rng.normal(size=shape).astype(jnp.bfloat16) for shape in shapes]
    operands[0].flat[-1] = np.inf  # Beside the empty half of a last word.
    wide = [each.astype(np.float64) for each in operands]
    with simulation.begin():
        got = np.asarray(sunsu.jit(product(name, "float32"))(*operands))
    want, scale = np.einsum(subscripts, *wide), np.einsum(subscripts, *map(abs, wide))
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (abs(got[finite] - want[finite]) <= 8 * 2**-24 * scale[finite]).all()
