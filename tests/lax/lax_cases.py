"""The cases that `lax`, `ops` and `image` are tested on: expressions over the inputs below."""

import itertools

import ml_dtypes
import numpy as np

_random = np.random.default_rng(0)


def _normal(*shape):
    return _random.normal(size=shape).astype(np.float32)


INPUTS = {
    "x": _normal(3, 5),
    "y": _normal(3, 5),
    "v": _normal(5),
    "s": np.float32(0.3),
    "cube": _normal(2, 3, 5),
    "unit": _random.uniform(0.1, 0.9, (3, 5)).astype(np.float32),
    "big": _random.uniform(1.5, 4, (3, 5)).astype(np.float32),
    "ties": _random.integers(0, 3, (4, 6)).astype(np.float32),
    "long": _random.integers(-20, 20, (2, 301)).astype(np.float32),
    "none": _normal(0, 5),
    "z": _normal(3, 5) + 1j * _normal(3, 5),
    "odd": np.array([0.0, -0.0, np.nan, np.inf, -2.5, -np.nan, 2.5, -np.inf, 0.5, -0.0], "f4"),
    "half": _normal(3, 5).astype(np.float16),
    "brain": _normal(3, 5).astype(ml_dtypes.bfloat16),
    "i": _random.integers(-9, 10, (3, 5), np.int32),
    "j": _random.integers(0, 40, (3, 5), np.int32),
    "u": _random.integers(0, 2**32, (3, 5), np.uint32),
    "b": _random.integers(-128, 128, (3, 4), np.int8),
    "p": _random.random((3, 5)) < 0.5,
    "n": np.int32(1),
    "far": np.int32(-7),
    "at": np.array([[2], [0], [2], [1]], np.int32),
    "wild": np.array([[0, 3], [-1, 1], [1, 2], [2, 9], [1, 3]], np.int32),
    "labels": np.array([1, -1, 1, 4, 0], np.int32),
    "groups": np.array([1, 1], np.int32),
    "nhwc": _normal(2, 7, 6, 4),
    "hwio": _normal(3, 2, 4, 6),
}


def _each(template, names):
    return [template.format(name) for name in names.split()]


ELEMENTWISE = [
    *_each("lax.{}(x)", "abs neg sign floor ceil round is_finite square reciprocal exp exp2 expm1"),
    *_each("lax.{}(x)", "sin cos tan atan sinh cosh tanh asinh logistic cbrt erf erfc conj"),
    *_each("lax.{}(x)", "bessel_i0e bessel_i1e stop_gradient stage"),
    *_each("lax.{}(unit)", "log log1p sqrt rsqrt asin acos atanh erf_inv"),
    *_each("lax.{}(big)", "acosh lgamma digamma"),
    *_each("lax.{}(z)", "abs real imag conj exp square"),
    *_each("lax.{}(x, y)", "add sub mul div rem max min atan2 complex eq ne lt le gt ge"),
    *_each("lax.{}(i, j)", "add mul div rem max lt bitwise_and bitwise_or bitwise_xor shift_left"),
    *_each("lax.{}(i, j)", "shift_right_logical shift_right_arithmetic"),
    *_each("lax.{}(i)", "abs bitwise_not clz population_count"),
    *_each("lax.{}(big, unit)", "igamma igammac igamma_grad_a random_gamma_grad zeta"),
    "lax.add(1.0, 2.0), lax.add(x, 1.0), lax.mul(x[:1], y[:, :1])",
    "lax.mul(b, b, out_dtype=np.int32)",
    "lax.mulhi(u, u), lax.mulhi(b, b), lax.mulhi(i << 27, j << 24)",
    "lax.nextafter(lax.stop_gradient(x), 0.0)",
    "lax.with_sharding_constraint(x, jax.sharding.SingleDeviceSharding(jax.devices()[0]))",
    "lax.round(odd), lax.round(odd, lax.RoundingMethod.TO_NEAREST_EVEN)",
    "lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST)",
    "lax.pow(big, x), lax.pow(ties[:3, :5], j % 3)",
    "lax.pow(x, 3)",
    "lax.integer_pow(x, 5), lax.integer_pow(big, -2), lax.integer_pow(i, 0)",
    "lax.polygamma(2.0, big)",
    "lax.betainc(2.0, 3.5, unit)",
    "lax.clamp(-s, x, s)",
    "lax.clamp(x, y, 0.5), lax.clamp(0, i, 3)",
    "lax.clamp(1.0, ties, 2.0)",
    "lax.select(p, x, y), lax.select(True, 1.0, 2.0)",
    "lax.select_n(j % 3, x, y, big), lax.select_n(p, i, j), lax.select_n(n - 1, x)",
    "lax.select_n(i // 3, i, j, -j)",
]

CONVERSIONS = [
    *_each("lax.convert_element_type(odd * 1e9, np.{})", "int32 uint8 bool_ float16 complex64"),
    "lax.convert_element_type(x, float), lax.convert_element_type(2**40, np.float32)",
    "lax.convert_element_type(300, np.uint8)",
    *_each("lax.bitcast_convert_type(x, np.{})", "int32 uint8 int16"),
    "lax.bitcast_convert_type(b, np.uint32), lax.bitcast_convert_type(1.0, np.float32)",
    "lax.reduce_precision(x, 8, 3), lax.reduce_precision(x * 9, 3, 0)",
    "lax.reduce_precision(odd * 3e4, 5, 10), lax.reduce_precision(half, 4, 2)",
    "lax.full((2, 3), s), lax.full((), 1), lax.full((2,), 1.5, np.int8)",
    "lax.full_like(i, 2.5), lax.full_like(1.0, 2), lax.full_like(x, s, np.float16, (2,))",
    "lax.empty((2, 0), np.int32), lax.iota(np.float32, 4), lax.broadcasted_iota(int, (2, 3), 0)",
]

LAYOUT = [
    "lax.broadcast(x, (2, 1)), lax.broadcast_to_rank(v, 3), lax.broadcast_like(v, x)",
    "lax.broadcast_in_dim(x[:, :1], (3, 2, 4), (0, 2)), lax.broadcast_in_dim(s, (2,), ())",
    "lax.reshape(cube, (5, 6)), lax.reshape(cube, (30,), (2, 0, 1))",
    "lax.collapse(cube, 1), lax.collapse(cube, 0, -1)",
    "lax.expand_dims(x, (0, -1)), lax.squeeze(x[:1], (-2,))",
    "lax.transpose(cube, (2, 0, 1)), lax.rev(cube, (0, 2))",
    "lax.pad(x, s, [(1, -1, 1), (-2, 3, 2)])",
    "lax.concatenate([x, none, y], 0), lax.stack([x, y], -1), lax.tile(x, (2, 3))",
    "lax.split(x, (2, 0, 3), 1), lax.unstack(cube, 1)",
    "lax.slice(cube, (0, 1, 1), (2, 3, 5), (1, 1, 3)), lax.slice(x, (1, 1), (1, 4))",
    "lax.slice_in_dim(x, -4, None, 2, -1), lax.index_in_dim(x, -1, 1, False)",
    "lax.dynamic_slice(x, (n, far), (2, 2)), lax.dynamic_slice(x, (-1, 9), (1, 3))",
    "lax.dynamic_slice(x, wild[1], (2, 2))",
    "lax.dynamic_slice(x, (-n, n), (1, 2), allow_negative_indices=False)",
    "lax.dynamic_slice_in_dim(cube, -n, 2, 2), lax.dynamic_index_in_dim(cube, n, 1, False)",
    "lax.dynamic_update_slice(x, y[:2, :2], (n, far)), lax.dynamic_update_slice(x, y, (n, n))",
    "lax.dynamic_update_slice_in_dim(x, y[:, :2], 4 * n, 1)",
    "lax.dynamic_update_index_in_dim(x, v, -n, 0)",
    "lax.optimization_barrier((x, {'a': i}))",
    "lax.platform_dependent(x, cpu=lax.sin, default=lax.cos)",
    "lax.composite(lax.sin, 'my.sine')(x)",
]

_ROWS, _BLOCKS, _POINTS = "(1,), (0,), (0,)", "(0, 2), (), (0, 1)", "(), (0, 1), (0, 1)"
_PAIRED = "(), (1,), (1,), (0,), (0,)"
_MODES = ("None", "'clip'", "'fill'")
_GATHER = "lax.gather({}, lax.GatherDimensionNumbers({}), {})"
_SCATTER = "lax.{}({}, lax.ScatterDimensionNumbers({}), {})"

INDEXING = [
    _GATHER.format("x, at", _ROWS, "(1, 4)"),
    _GATHER.format("x, at[:0]", _ROWS, "(1, 5)"),
    _GATHER.format("x, j[..., None] % 5", _PAIRED, "(1, 1)"),
    _GATHER.format("x, at[:, :0]", "(1, 2), (), ()", "(2, 3)"),
    _GATHER.format("cube, wild[0]", "(0, 1), (1,), (1, 0)", "(1, 1, 3)"),
    _GATHER.format("x, wild", _POINTS, "(1, 1), mode='fill', fill_value=7"),
    *(
        _GATHER.format(f"{x}, wild", _POINTS, "(1, 1), mode='fill'")
        for x in ("i", "u", "p", "brain")
    ),
    *(_GATHER.format("x, wild", _BLOCKS, f"(2, 2), mode={mode}") for mode in _MODES),
    "lax.index_take(cube, (labels, labels + 1), (0, 2))",
    *(
        _SCATTER.format(name, "x, wild, cube.transpose(0, 2, 1)[..., :2]", _BLOCKS, f"mode={mode}")
        for name in ("scatter", "scatter_add", "scatter_sub", "scatter_min", "scatter_max")
        for mode in _MODES[:2]
    ),
    _SCATTER.format("scatter", "x, at, ties[:, :4] + s", _ROWS, ""),
    _SCATTER.format("scatter", "x, at[1:], y", _ROWS, "unique_indices=True"),
    _SCATTER.format("scatter_max", "ties[:3], at, ties[::-1]", _ROWS, ""),
    _SCATTER.format("scatter_mul", "x, at[1:], y", _ROWS, "unique_indices=True"),
    _SCATTER.format("scatter_mul", "x, wild, np.arange(5.0)", _POINTS, ""),
    _SCATTER.format("scatter_add", "x, j[..., None] % 5, y", _PAIRED, ""),
    _SCATTER.format("scatter_add", "v, at[:3, :0], x", "(1,), (), ()", ""),
    _SCATTER.format("scatter_add", "brain, at[1:], brain", _ROWS, ""),
    _SCATTER.format("scatter_apply", "i, at, lambda a: a * 2 + 1", _ROWS, "update_shape=(4, 3)"),
    *_each("jax.ops.segment_{}(x.T, labels, 3)", "sum max min"),
    "jax.ops.segment_prod(i.T, labels, 3), jax.ops.segment_max(p.T, labels, 3)",
    "jax.ops.segment_sum(v, labels, 3, mode='clip'), jax.ops.segment_sum(none, labels[:0], 2)",
    "jax.ops.segment_sum(x.T, labels + 1, 4, bucket_size=2)",
]

PRODUCTS = [
    "lax.dot(x, y.T), lax.dot(x, v), lax.dot(v, v, precision='highest')",
    "lax.dot(z, z.T), lax.dot(i, j.T), lax.dot(p, p.T)",
    "lax.dot(brain, brain.T), lax.dot(half, half.T)",
    "lax.dot(brain, brain.T, preferred_element_type=np.float32)",
    "lax.dot(b, b.T, preferred_element_type=np.int32), lax.dot(i, v)",
    "lax.dot(none, x.T), lax.dot(none.T, none)",
    "lax.dot(x, y, dimension_numbers=(((), ()), ((1,), (1,))))",
    "lax.dot_general(cube, x, (((2, 1), (1, 0)), ((), ())), lax.Precision.HIGH)",
    "lax.dot_general(cube, cube.T, (((0,), (2,)), ((2,), (0,))))",
    "lax.dot_general(nhwc, hwio, (((3, 2), (2, 3)), ((0,), (1,))))",
    "lax.dot_general(s, x, (((), ()), ((), ())))",
    "lax.batch_matmul(cube, cube.mT)",
    "lax.ragged_dot(x, cube.mT, groups)",
    "lax.ragged_dot_general(x, y, groups, "
    "lax.RaggedDotDimensionNumbers((((0,), (0,)), ((), ())), [0], []))",
]

_LAYOUTS = "dimension_numbers=('NHWC', 'HWIO', 'NHWC')"
_CONVOLVE = "lax.conv_general_dilated({}, " + _LAYOUTS + ", {})"

CONVOLUTIONS = [
    *(
        _CONVOLVE.format(f"nhwc, hwio, {strides}, {padding}", "")
        for strides in ((1, 1), (2, 3))
        for padding in ("'SAME'", "'SAME_LOWER'", "'VALID'", [(2, 0), (-1, 3)])
    ),
    _CONVOLVE.format("nhwc, hwio, (2, 1), [(1, 2), (0, -1)], (2, 3), (2, 2)", ""),
    _CONVOLVE.format("nhwc, hwio, (1, 2), 'SAME', None, (3, 2)", ""),
    _CONVOLVE.format("nhwc, hwio[:, :, :2], (2, 1), 'SAME'", "feature_group_count=2"),
    _CONVOLVE.format("nhwc, hwio[:, :, :1, :4], (1, 1), 'VALID'", "feature_group_count=4"),
    _CONVOLVE.format("nhwc, hwio, (1, 2), 'VALID'", "batch_group_count=2"),
    _CONVOLVE.format("nhwc[:, :2], hwio, (1, 1), 'VALID'", ""),
    "lax.conv_general_dilated(nhwc, hwio, (1, 2), 'SAME', None, None, ('CHWN', 'OIWH', 'WNHC'))",
    "lax.conv_general_dilated(x, y, (), 'VALID')",
    "lax.conv(cube, cube[..., :2], (2,), 'SAME'), lax.conv(z[None], z[None, :, :2], (1,), 'VALID')",
    "lax.conv(b[None], b[None], (1,), 'SAME', preferred_element_type=np.int32)",
    "lax.conv(brain[None], brain[None], (1,), 'SAME')",
    "lax.conv_with_general_padding(cube, cube[..., :3], (1,), [(2, 2)], (2,), (1,))",
    *(
        f"lax.conv_transpose(nhwc, hwio, {strides}, {padding!r})"
        for strides, padding in itertools.product(((1, 2), (2, 3)), ("SAME", "VALID"))
    ),
    "lax.conv_transpose(nhwc, hwio.mT, (2, 2), 'SAME', (2, 1), transpose_kernel=True)",
    "lax.conv_transpose(nhwc, hwio, (2, 2), [(1, 0), (0, 1)])",
    "lax.conv_transpose(nhwc, hwio, (2, 2), [(1, 0), (0, 1)], use_consistent_padding=True)",
    "lax.conv_general_dilated_patches(nhwc, (2, 3), (2, 1), 'SAME')",
    f"lax.conv_general_dilated_patches(nhwc, (2, 3), (1, 1), 'VALID', None, (2, 1), {_LAYOUTS})",
    "lax.conv_general_dilated_local(cube, nhwc[0], (1,), 'VALID', (2,))",
]

_LARGEST = "lambda a, b: (lax.max(a[0], b[0]), lax.select(a[0] >= b[0], a[1], b[1]))"

REDUCTIONS = [
    *_each("lax.reduce_{}(cube, (0, 2))", "sum prod max min"),
    *_each("lax.reduce_{}(i, (1,))", "and or xor sum"),
    "lax.argmax(ties, 1, np.int32), lax.argmin(ties, 0, np.uint8)",
    "lax.reduce(x, 0.0, lax.add, (1,)), lax.reduce(x, s, lax.max, (0,))",
    "lax.reduce(i, 0.0, lax.add, (0, 1)), lax.reduce(p, True, lax.bitwise_and, (0,))",
    "lax.reduce(cube, 1.0, lambda a, b: a * b, (0, 2))",
    "lax.reduce(long, 0.0, lambda a, b: a + b, (1,))",
    "lax.reduce(j % 10, 0, lambda a, b: 10 * a + b, (1,))",
    "lax.reduce(none, 2.0, lambda a, b: a + b, (0,))",
    f"lax.reduce((x, y), (-np.inf, 0.0), {_LARGEST}, (1,))",
    *_each("lax.cum{0}(x, 1), lax.cum{0}(cube, 1, True)", "sum prod max min logsumexp"),
    *_each("lax.cum{}(ties, 1)", "prod max"),
    "lax.cumsum(i), lax.cumsum(brain, 1), lax.cumsum(none), lax.cumsum(long, 1)",
    "lax.cummax(odd), lax.cummin(odd, 0, True)",
]

WINDOWS = [
    "lax.reduce_window(nhwc, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), 'VALID')",
    "lax.reduce_window(nhwc, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 1, 1), 'SAME')",
    "lax.reduce_window(nhwc, -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 3, 1), 'SAME')",
    "lax.reduce_window(ties, -np.inf, lax.max, (2, 2), (2, 2), 'VALID')",
    "lax.reduce_window(ties, np.inf, lax.min, (2, 3), (1, 1), 'SAME')",
    "lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 2), [(1, 0), (2, 1)], (2, 1), (1, 3))",
    "lax.reduce_window(long, 0.0, lax.add, (1, 40), (1, 7))",
    "lax.reduce_window(x, 0.0, lax.add, (4, 2))",
    "lax.reduce_window(i, -np.inf, lax.max, (2, 2)), lax.reduce_window(i, 5, lax.add, (2, 2))",
    "lax.reduce_window(brain, -np.inf, lax.max, (2, 2), (1, 1), 'SAME')",
    "lax.reduce_window(p, False, lax.bitwise_or, (1, 2))",
    "lax.reduce_window(x, 1.0, lax.mul, (2, 2))",
    "lax.reduce_window(x, 5.0, lambda a, b: a + b, (2, 2), (1, 1), 'SAME', (1, 2))",
    f"lax.reduce_window((x, y), (-np.inf, 0.0), {_LARGEST}, (2, 2), (1, 2), 'SAME')",
]

ORDERING = [
    *_each("lax.sort({})", "x i p brain z none long"),
    "lax.sort(cube, 1)",
    "lax.bitcast_convert_type(lax.sort(lax.stop_gradient(jnp.tile(odd, 20))), np.int32)",
    "lax.sort((jnp.tile(odd, 20), jnp.arange(200)))[1]",
    "lax.sort((ties, ties[::-1], ties * 2), 0, num_keys=2)",
    "lax.sort_key_val(long, jnp.cos(long + s)), lax.sort_key_val(i, x, 0)",
    *_each("lax.top_k({}, 3)", "x ties long i u half"),
    "lax.top_k(cube, 2, axis=1), lax.top_k(x, 0)",
    "lax.top_k(odd, 10)[1], lax.top_k(jnp.tile(odd, 20), 150)[1]",
    "lax.approx_max_k(x, 2), lax.approx_min_k(x, 2, 0)",
]

SIGNALS = [
    "lax.fft(z, 'fft', (5,)), lax.fft(z, lax.FftType.IFFT, (3, 5)), lax.fft(x, 'fft', (5,))",
    "lax.fft(x, 'rfft', (5,)), lax.fft(ties, 'RFFT', (4, 6))",
    "lax.fft(z, 'irfft', (9,)), lax.fft(z, 'irfft', (3, 8))",
    *(
        f"jax.image.resize(nhwc, (2, 3, 11, 4), {method!r}, {antialias})"
        for method in ("linear", "cubic", "lanczos3", "lanczos5", "cubic-pytorch", "area")
        for antialias in (True, False)
    ),
    "jax.image.resize(x, (7, 3), 'nearest'), jax.image.resize(i, (2, 9), 'nearest')",
    "jax.image.resize(i, (4, 4), jax.image.ResizeMethod.LINEAR)",
    *(
        f"jax.image.scale_and_translate(nhwc, (2, 9, 5, 4), (1, 2), big[0, :2] / 2, v[:2], {rest})"
        for rest in ("'linear'", "'lanczos3'", "'area'", "'cubic-pytorch', False")
    ),
]

ARRAY_CASES = [
    *ELEMENTWISE, *CONVERSIONS, *LAYOUT, *INDEXING, *PRODUCTS, *CONVOLUTIONS, *REDUCTIONS,
    *WINDOWS, *ORDERING, *SIGNALS,
]  # fmt: skip

# These give no arrays, or need concrete ones.
EAGER_CASES = [
    "lax.broadcast_shapes((2, 1), (3,), ())",
    "str(lax.dtype(1.0)), str(lax.dtype(half)), np.asarray(lax.shape_as_value((2, 3)))",
    "lax.padtype_to_pads((7, 6), (4, 2), (2, 3), 'SAME')",
    "lax.reduce_window_shape_tuple((7, 6), (2, 3), (2, 1), [(0, 1), (2, 2)], (2, 1), (1, 2))",
    "lax.conv_general_permutations(('NWHC', 'HWIO', 'CNHW'))",
    "lax.conv_dimension_numbers((1, 2, 3), (1, 2, 3), ('NHC', 'HIO', 'NCH'))",
    "lax.conv_shape_tuple((4, 3, 9, 8), (6, 3, 2, 3), (2, 1), 'SAME', 2)",
    "lax.conv_general_shape_tuple((4, 9, 3), (2, 3, 6), (2,), [(1, 3)], ('NHC', 'HIO', 'NHC'))",
    "lax.conv_transpose_shape_tuple((4, 9, 3), (2, 3, 6), (3,), 'VALID', ('NHC', 'HIO', 'NHC'))",
    "repr(lax.Precision('float32')), lax.GatherScatterMode.from_any('drop').name",
    "jax.ops.segment_sum(v, labels)",
    "lax.rng_bit_generator(u[0, :4], (2, 3))",
    "lax.rng_uniform(4, 5, (2,))",
    "lax.after_all(lax.create_token()) is not None, lax.dce_sink(x) is None",
    "lax.scaled_dot(cube[..., :4], cube.mT[:, :4], lhs_scale=cube[..., 3:])",
    "lax.scaled_dot(b, ties, rhs_scale=ties[:2] + 1, preferred_element_type='float32')",
]

WIDE_CASES = [
    "lax.mulhi(u.astype(np.uint64) * 0xFFFFFFF1, u.astype(np.uint64) << 31 | 77)",
    "lax.mulhi(i.astype(np.int64) * 0x7FFFFFFFFFFFFF1, u.astype(np.int64) * -0x7FFFFFF1)",
    "lax.bitcast_convert_type(x.astype(float), np.uint16)",
    "lax.reduce_precision(x.astype(float) / 3, 8, 23)",
    "lax.top_k(long.astype(float), 40), lax.top_k(long.astype(int), 1)",
    "lax.sort_key_val(long.astype(float), long[::-1])",
    "lax.dynamic_slice(x, (u.astype(np.uint64)[0, 0] << 32, np.uint64(1)), (1, 2))",
    "lax.conv(cube.astype(float), cube.astype(float), (1,), 'SAME')",
    "jax.image.resize(x.astype(float), (5, 3), 'cubic')",
]

REFUSED = [
    "lax.add(x, v)",
    "lax.add(x, 1)",
    "lax.abs(u)",
    "lax.pow(i, 2)",
    "lax.round(i)",
    "lax.select(p, 1.0, 2.0)",
    "lax.select(p, x, i)",
    "lax.select_n(p, x, x, x)",
    "lax.clamp(v, s, v)",
    "lax.convert_element_type(x, None)",
    "lax.bitcast_convert_type(p, np.uint8)",
    "lax.bitcast_convert_type(half, np.uint32)",
    "lax.reduce_precision(x, 0, 3)",
    "lax.full((2,), v)",
    "lax.iota(bool, 2)",
    "lax.broadcast_shapes((2,), (3,))",
    "lax.broadcast_in_dim(x, (3, 4), (0, 1))",
    "lax.squeeze(x, (0,))",
    "lax.concatenate([x, i], 0)",
    "lax.split(x, (1, 1))",
    "lax.tile(x, (2,))",
    "lax.slice(x, (0, 0), (4, 5))",
    "lax.index_in_dim(x, 3)",
    "lax.dynamic_slice(x, (0, 0), (4, 5))",
    "lax.dynamic_slice(x, (0,), (1, 1))",
    "lax.dynamic_slice(x, (s, s), (1, 1))",
    "lax.dynamic_slice(v, (-1,), (1,), allow_negative_indices=False)",
    "lax.dynamic_update_slice(x, i, (0, 0))",
    _GATHER.format("x, at", _ROWS, "(2, 5)"),
    _GATHER.format("x, at", _ROWS, "(1, 6)"),
    _GATHER.format("x, wild", _ROWS, "(1, 5)"),
    _GATHER.format("x, at", _ROWS, "(1, 5), mode='wrap'"),
    _SCATTER.format("scatter", "x, at, y", _ROWS, ""),
    "lax.dot(x, y)",
    "lax.dot(x, v, precision='best')",
    "lax.dot(i, j.T, preferred_element_type=np.int8)",
    "lax.dot_general(x, y, (((0,), (1,)), ((), ())))",
    "lax.conv(nhwc, hwio, (1, 1), 'SAME')",
    "lax.conv(x[None], half[None], (1,), 'SAME')",
    _CONVOLVE.format("nhwc, hwio, (1, 1), 'SAME', (2, 2)", ""),
    "lax.conv_general_dilated(nhwc, hwio, (1, 1), 'SAME', None, None, ('NHWC', 'HDIO', 'NHWC'))",
    "lax.cumsum(x, -1)",
    "lax.cumsum(p)",
    "lax.reduce(x, v, lax.add, (0,))",
    "lax.reduce_window(x, 0.0, lax.add, (2,), (1,))",
    "lax.reduce_window(brain, 1.0, lax.max, (2, 2))",
    "lax.sort((x, v))",
    "lax.sort((x, y), num_keys=3)",
    "lax.top_k(x, 6)",
    "lax.fft(z, 'rfft', (5,))",
    "lax.fft(z, 'fft', (4,))",
    "jax.ops.segment_sum(v, labels, -1)",
    "jax.jit(jax.ops.segment_sum)(v, labels)",
    "jax.image.resize(x, (3,), 'linear')",
    "jax.image.resize(x, (3, 3), 'smooth')",
]
