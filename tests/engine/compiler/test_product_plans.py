"""Each way of tiling, packing and dividing a product, on small integers, whose sums are exact."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.products import Product
from sunsu.engine.compiler.ir.statements import Loop, Routine, Tasks, flattened, leaves
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import ArrayType, stage
from sunsu.engine.runtime.machine import host_target, object_code

# What each case's plan has on a Zen 3, and then its subscripts and shapes. One shape is squared.
CASES = {
    "rows": ("", "mk,kn->mn", (100, 37), (37, 40)),
    "narrow": ("", "mk,kn->mn", (100, 9), (9, 7)),
    "few rows": ("along_sum", "mk,nk->mn", (3, 203), (301, 203)),
    "few columns": ("along_sum", "mk,kn->mn", (150, 1003), (1003, 3)),
    "lanes on rows": ("", "km,kn->mn", (300, 530), (300, 3)),
    "streamed": ("is_numbered", "mk,kn->mn", (3, 70), (70, 2100)),
    "rectangles": ("is_numbered packs_right", "mk,kn->mn", (70, 1301), (1301, 403)),
    "transposed right": ("is_numbered packs_right", "mk,nk->mn", (130, 702), (141, 702)),
    "transposed left": ("packs_left", "km,kn->mn", (250, 277), (250, 105)),
    "shared panels": ("has_panels", "mk,nk->mn", (200, 45), (53, 45)),
    "shared sum": ("", "km,kn->mn", (9000, 11), (9000, 13)),
    "two sums": ("", "jmk,knj->mn", (3, 20, 600), (600, 21, 3)),
    "stack": ("packs_right", "bmk,bnk->bmn", (5, 30, 18), (5, 40, 18)),
    "small matrices": ("is_inline", "bmk,bkn->bmn", (50, 9, 10), (50, 10, 11)),
    "symmetric": ("is_symmetric", "km,kn->mn", (400, 203)),
    "symmetric shared sum": ("is_symmetric", "km,kn->mn", (3001, 70)),
    "few heads": ("outer", "bhmk,bkhn->bmhn", (2, 3, 50, 60), (2, 60, 3, 16)),
    "rows of a short stack": ("outer", "bmk,bkn->bmn", (3, 131, 40), (3, 40, 24)),
    "sum over a short batch": ("outer", "bkm,kbn->mn", (3, 701, 30), (701, 3, 40)),
    "vector": ("", "k,kn->n", (301,), (301, 530)),
    "symmetric stack": ("is_symmetric", "bmk,bnk->bmn", (2, 133, 700)),
}
SUMS = {"bfloat16": "float32", "float16": "float32", "int8": "int32", "uint8": "int32"}


def digits(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).integers(0, 7, (2, *shape), np.int8)
    real = real if dtype == "uint8" else real - 3
    return (real + 1j * imaginary if dtype.startswith("complex") else real).astype(jnp.dtype(dtype))


def product(subscripts, dtype="float32"):
    result = SUMS.get(dtype, dtype)
    return lambda *x: jnp.einsum(subscripts, x[0], x[-1], preferred_element_type=result)


def exact(subscripts, *operands):
    wide = [each.astype(complex if each.dtype.kind == "c" else float) for each in operands]
    return np.einsum(subscripts, wide[0], wide[-1], optimize=True)


def generated(function, shapes, dtype="float32", cpu="znver3"):
    types = [ArrayType(shape, np.dtype(jnp.dtype(dtype))) for shape in shapes]
    program = stage(lambda *operands: [function(*operands)], types).program
    result = generate(program, named_target(cpu, host_target()))
    verify(result.report)
    return result


def products(body):
    return [each for each in leaves(body) if isinstance(each, Product)]


@pytest.mark.parametrize("name", CASES)
def test_plans(name):
    wanted, subscripts, *shapes = CASES[name]
    (found,) = products(generated(product(subscripts), shapes).report.body)
    plan = found.cuts._asdict() | found.form._asdict() | found.form.tile._asdict()
    plan |= found.schedule._asdict()
    assert all(plan[each] for each in wanted.split()), plan


def _dtypes():
    usual = ["float32", "complex64", "int8"]
    others = ["float64", "complex128", "int64", "uint8", "bfloat16", "float16"]
    return [*usual, *(pytest.param(each, marks=pytest.mark.exhaustive) for each in others)]


@pytest.mark.parametrize("dtype", _dtypes())
@pytest.mark.parametrize("name", CASES)
def test_results(name, dtype):
    _, subscripts, *shapes = CASES[name]
    operands = [digits(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    with sunsu.enable_x64(True):
        got = sunsu.jit(product(subscripts, dtype))(*operands)
    np.testing.assert_array_equal(got, exact(subscripts, *operands))


@pytest.mark.parametrize("name", ["rows", "rectangles", "transposed left", "stack"])
def test_bias_activation_and_residual_join_the_product(name):
    _, subscripts, *shapes = CASES[name]
    left, right = (digits(shape, "float32", seed) for seed, shape in enumerate(shapes))
    want = exact(subscripts, left, right)
    operands = left, right, digits(want.shape[-1:], "float32"), digits(want.shape, "float32")

    def layer(left, right, bias, residual):
        return jnp.maximum(product(subscripts)(left, right) + bias, 0) + residual

    (found,) = products(generated(layer, [each.shape for each in operands]).report.body)
    assert [store.kept for store in found.stores] == [False, True]
    got = sunsu.jit(layer)(*operands)
    np.testing.assert_array_equal(got, np.maximum(want + operands[2], 0) + operands[3])


def test_a_loop_packs_its_weights_once_and_updates_its_carry_safely():
    def run(x, weights):
        return lax.fori_loop(0, 3, lambda _, x: jnp.clip(x + x @ weights.T, -3, 3), x)

    x, weights = digits((7, 50), "float32"), digits((50, 50), "float32", 1)
    body = generated(run, [x.shape, weights.shape]).report.body
    (loop,) = (each for each in flattened(body) if isinstance(each, Loop))
    packs = [each for each in leaves(body) if isinstance(each, Routine)]
    assert [each.name for each in packs] == ["pack"] and packs[0] not in leaves(loop.body)
    with sunsu.disable_jit():
        want = run(x, weights)
    np.testing.assert_array_equal(sunsu.jit(run)(x, weights), want)


def test_packed_weights_serve_tasks_that_share_an_inner_sum():
    def run(xs, weights):
        return lax.scan(
            lambda c, x: (c + product("jmk,jnk->mn")(x + c[0, 0] * 0, weights), None),
            jnp.zeros((16, 16)),
            xs,
        )[0]

    xs, weights = digits((2, 3, 16, 800), "float32"), digits((3, 16, 800), "float32", 1)
    np.testing.assert_array_equal(sunsu.jit(run)(xs, weights), exact("sjmk,jnk->mn", xs, weights))


def test_a_product_reads_planes_that_its_task_has_just_made():
    def run(x, weights):
        return product("pmk,pkn->mn")(x * x[:, :1, :1] - x[..., :1], weights)

    x, weights = digits((3, 1000, 40), "float32"), digits((3, 40, 48), "float32", 1)
    assert any(
        each.planes
        for each in generated(run, [x.shape, weights.shape]).report.body
        if isinstance(each, Tasks)
    )
    np.testing.assert_array_equal(sunsu.jit(run)(x, weights), run(x, weights))


def test_each_task_takes_a_head_from_its_scores_to_its_result():
    def attend(queries, keys, valid):
        scores = jnp.where(valid > 0, jnp.einsum("bqhd,bkhd->bhqk", queries, keys), 0)
        return jnp.einsum("bhqk,bkhd->bqhd", scores - scores.max(-1, keepdims=True), keys)

    shapes = (2, 100, 3, 16), (2, 90, 3, 16), (2, 1, 1, 90)
    body = generated(attend, shapes).report.body
    (tasks,) = (each for each in body if isinstance(each, Tasks))
    assert tasks.count > 2 and len(products([tasks])) == 2 and tasks.local
    operands = [digits(shape, "float32", seed) for seed, shape in enumerate(shapes)]
    np.testing.assert_array_equal(sunsu.jit(attend)(*operands), attend(*operands))


# The input, the kernel, the strides, the padding, and whether some terms can be skipped.
CONVOLUTIONS = {
    "small images": ((6, 5, 5, 20), (3, 3, 20, 24), (1, 1), "SAME", True),
    "one image": ((1, 12, 18, 8), (5, 3, 8, 17), (2, 1), ((3, 1), (0, 2)), True),
    "rows of nothing": ((4, 3, 19, 16), (2, 2, 16, 32), (1, 2), ((5, 4), (-1, 3)), True),
    "thin margins": ((1, 70, 70, 4), (3, 3, 4, 8), (1, 1), "SAME", False),
}


@pytest.mark.parametrize("dtype", ["float32", pytest.param("int8", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_skip_their_padding(name, dtype):
    *shapes, strides, padding, skips = CONVOLUTIONS[name]

    def convolve(x, kernel):
        layout, result = ("NHWC", "HWIO", "NHWC"), SUMS.get(dtype, dtype)
        options = {"dimension_numbers": layout, "preferred_element_type": result}
        return lax.conv_general_dilated(x + 1, kernel, strides, padding, **options)

    def run(x, kernel):
        if dtype == "int8":
            return [convolve(x, kernel)]
        y, pull = sunsu.vjp(convolve, x, kernel)
        return y, *pull(y % 3)

    (found,) = products(generated(convolve, shapes).report.body)
    assert bool(found.cuts.clips) == skips
    operands = [digits(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    for got, want in zip(sunsu.jit(run)(*operands), run(*operands), strict=True):
        np.testing.assert_array_equal(got, want)


def test_padding_that_is_not_zero_is_multiplied():
    def run(x, kernel):
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=2)
        return lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, layout)

    layout = "NHWC", "HWIO", "NHWC"
    operands = digits((6, 5, 5, 20), "float32"), digits((3, 3, 20, 24), "float32", 1)
    np.testing.assert_array_equal(sunsu.jit(run)(*operands), run(*operands))


@pytest.mark.parametrize("name", ["few rows", "rectangles"])
def test_an_infinity_reaches_only_its_own_row(name):
    _, subscripts, *shapes = CASES[name]
    left, right = (np.ones(shape, "float32") for shape in shapes)
    left[1, -5] = np.inf  # Where a ragged last vector overlaps the one before.
    np.testing.assert_array_equal(
        sunsu.jit(product(subscripts))(left, right), exact(subscripts, left, right)
    )


@pytest.mark.parametrize("cpu", ["haswell", "znver3", "skylake-avx512", "apple-m1"])
@pytest.mark.parametrize("shapes", [[(512, 4096), (4096, 512)], [(8, 4096), (4096, 4096)]])
def test_large_products_make_many_tasks(shapes, cpu):
    body = generated(jnp.matmul, shapes, cpu=cpu).report.body
    assert min(each.count for each in body if isinstance(each, Tasks)) >= 16


@pytest.mark.exhaustive
@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512", "aarch64"])
@pytest.mark.parametrize("dtype", ["float32", "complex64", "int8"])
def test_other_processors_get_code(cpu, dtype):
    for name in ("narrow", "few rows", "transposed right", "transposed left", "symmetric"):
        _, subscripts, *shapes = CASES[name]
        text = generated(product(subscripts, dtype), shapes, dtype, cpu).text
        assert all(object_code(text, named_target(cpu, host_target())))
