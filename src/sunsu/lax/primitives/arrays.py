"""The rows of the table for elementwise operations, layout, reductions, keys and collectives."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from sunsu import lax
from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import broadcast_shapes
from sunsu.engine.core import Array, ArrayLike, DType, Params, Rule, Shape, as_array, constant
from sunsu.engine.core.array import library
from sunsu.engine.primitives import (
    cumulative,
    elementwise,
    limits,
    placing,
    random,
    reductions,
    shape,
    sorting,
    special,
    streams,
    transcendental,
    windows,
)
from sunsu.engine.primitives.ciphers import cipher
from sunsu.lax.primitives.vocabulary import BUILT_IN, Shown, as_it_is, calling, down, row, up


def _of_list(function: Rule) -> Rule:
    return lambda *args, **params: function(args, **params)


# Elementwise operations. Ours broadcast as NumPy's do, and JAX's take scalars or one rank.

_OUR_NAMES = {
    "abs": "absolute", "and": "bit_and", "clz": "leading_zeros", "complex": "make_complex",
    "conj": "conjugate", "div": "divide", "eq": "equal", "le": "less_equal", "lt": "less",
    "max": "maximum", "min": "minimum", "mul": "multiply", "ne": "not_equal", "neg": "negate",
    "nextafter": "next_after", "not": "bit_not", "or": "bit_or", "pow": "power",
    "regularized_incomplete_beta": "betainc", "rem": "remainder", "sub": "subtract",
    "xor": "bit_xor",
}  # fmt: skip
_FUNCTIONS = {"regularized_incomplete_beta": "betainc"}
_FUNCTIONS |= {name: f"bitwise_{name}" for name in ("and", "not", "or", "xor")}
_APPROXIMATED = "cbrt cos exp exp2 expm1 log log1p log2 logistic rsqrt sin sqrt tan tanh"
_ELEMENTWISE = f"""
    {" ".join(_OUR_NAMES)} {_APPROXIMATED} acos acosh add asin asinh atan atan2 atanh bessel_i0e
    bessel_i1e ceil cosh digamma erf erf_inv erfc floor ge gt igamma igamma_grad_a igammac imag
    is_finite lgamma mulhi polygamma population_count real shift_left shift_right_arithmetic
    shift_right_logical sign sinh square stop_gradient zeta
    acospi asinpi atan2pi atanpi cospi exp2m1 fma fmuladd log2p1 one_minus_square sinpi stage tanpi
"""
_OURS = {
    each.name: each
    for family in (elementwise, transcendental, special)
    for each in vars(family).values()
    if isinstance(each, core.Primitive)
}


def _same_rank(args: Sequence[Array]) -> list[Array]:
    rank = max(each.ndim for each in args)
    return [shape.expand_dims(x, range(rank - x.ndim)) if x.ndim else x for x in args]


def _same_shape(args: Sequence[Array], may_be_scalar: Sequence[bool]) -> list[Array]:
    full = broadcast_shapes(*(each.shape for each in args))
    pairs = zip(args, may_be_scalar)
    return [x if flag and not x.ndim else shape.broadcast_to(x, full) for x, flag in pairs]


def _elementwise(name: str) -> None:
    primitive = down(name, getattr(lax, _FUNCTIONS.get(name, name)))
    fixed: Params = {"accuracy": None} if name in _APPROXIMATED.split() else {}
    fixed |= {"out_dtype": None} if name == "mul" else {}
    primitive.core = _OURS.get(_OUR_NAMES.get(name, name))
    if primitive.core is not None:  # Otherwise ours is a composition, and is shown as one.
        up(primitive.core)(lambda *args: Shown(primitive, _same_rank(args), dict(fixed)))


for _name in _ELEMENTWISE.split():
    _elementwise(_name)


@up(elementwise.absolute)
def _absolute(x: Array) -> Shown:
    """JAX's takes no unsigned operand."""
    return Shown(BUILT_IN["copy_p" if x.type.kind in "ub" else "abs_p"], [x], {})


def _convert(x: ArrayLike, new_dtype: DType, weak_type: bool, sharding: object = None) -> Array:
    return elementwise.convert(x, dtype=np.dtype(new_dtype), weak=weak_type)


_UNPLACED = {"sharding": None}
_TO_EVEN = {"rounding_method": lax.RoundingMethod.TO_NEAREST_EVEN}
_AWAY = {"rounding_method": lax.RoundingMethod.AWAY_FROM_ZERO}

down("add_any", elementwise.add)
down("copy", as_array)
row("integer_pow", lax.integer_pow, elementwise.integer_power, y="exponent")
row("bitcast_convert_type", lax.bitcast_convert_type, elementwise.bitcast, new_dtype="dtype")
row(
    "convert_element_type",
    _convert,
    elementwise.convert,
    _UNPLACED,
    new_dtype="dtype",
    weak_type="weak",
)
row(
    "reduce_precision",
    lax.reduce_precision,
    limits.reduce_precision,
    exponent_bits="exponent_bits",
    mantissa_bits="mantissa_bits",
)
round_p = row("round", lax.round, elementwise.round_away, _AWAY)
up(elementwise.round_even)(lambda x: Shown(round_p, [x], dict(_TO_EVEN)))
clamp_p, select_n_p = down("clamp", lax.clamp), down("select_n", lax.select_n)
up(limits.clamp)(lambda *args: Shown(clamp_p, _same_shape(args, [True, False, True]), {}))
BUILT_IN["add_jaxvals_p"] = BUILT_IN["add_any_p"]


@up(elementwise.select)
def _select(predicate: Array, on_true: Array, on_false: Array) -> Shown:
    return Shown(select_n_p, _same_shape([predicate, on_false, on_true], [True, False, False]), {})


# Layout.

broadcast_in_dim_p = down(
    "broadcast_in_dim", calling(lax.broadcast_in_dim, sharding="out_sharding")
)
iota_p = down("iota", calling(lax.broadcasted_iota, sharding="out_sharding"))
reshape_p = down("reshape", calling(lax.reshape, sharding="out_sharding"))
squeeze_p = down("squeeze", lax.squeeze)
down("split", lax.split, several=True)
down("stack", _of_list(lax.stack))
down("tile", lax.tile)
down("unstack", lax.unstack, several=True)
row("concatenate", _of_list(lax.concatenate), shape.concatenate, dimension="axis")
row("pad", lax.pad, shape.pad, padding_config="config")
row("rev", lax.rev, shape.reverse, dimensions="axes")
row(
    "slice",
    lax.slice,
    shape.slice_,
    start_indices="starts",
    limit_indices="limits",
    strides="strides",
)
row("transpose", lax.transpose, shape.transpose, permutation="permutation")
row(
    "sharding_constraint",
    lambda x, sharding, **_: lax.with_sharding_constraint(x, sharding),
    placing.constrain,
    sharding="sharding",
)


@up(shape.iota)
def _iota(dtype: DType, size: int) -> Shown:
    return Shown(iota_p, [], {"dtype": dtype, "shape": (size,), "dimension": 0, **_UNPLACED})


def _in_dim(x: Array, target: Shape, axes: Sequence[int]) -> Shown:
    params = {"shape": target, "broadcast_dimensions": tuple(axes), **_UNPLACED}
    return Shown(broadcast_in_dim_p, [x], params)


up(shape.broadcast)(lambda x, shape: _in_dim(x, shape, range(len(shape) - x.ndim, len(shape))))


def _kept_axes(longer: Shape, shorter: Shape) -> list[int] | None:
    """Where `shorter` lies in `longer`, if the two differ only by axes of size one."""
    kept: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[len(kept) : len(kept) + 1] == (size,):
            kept.append(axis)
        elif size != 1:
            return None
    return kept if len(kept) == len(shorter) < len(longer) else None


@up(shape.reshape)
def _reshape(x: Array, shape: Shape) -> Shown:
    if (kept := _kept_axes(shape, x.shape)) is not None:
        return _in_dim(x, shape, kept)
    if (kept := _kept_axes(x.shape, shape)) is not None:
        return Shown(squeeze_p, [x], {"dimensions": tuple(sorted({*range(x.ndim)} - {*kept}))})
    return Shown(reshape_p, [x], {"new_sizes": shape, "dimensions": None, **_UNPLACED})


# Reductions, and orders.

_SUFFIXES = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_BITWISE = {f"bit_{name}": name for name in ("and", "or", "xor")}


def _arg_reduction(operation: str) -> None:
    function = getattr(lax, f"arg{operation[:3]}")
    primitive = down(
        function.__name__, lambda x, axes, index_dtype: function(x, *axes, index_dtype)
    )

    @up(reductions.arg_reduce, operation)
    def shown(x: Array, axis: int, operation: str, dtype: DType) -> Shown:
        return Shown(primitive, [x], {"axes": (axis,), "index_dtype": dtype})


def _window_reduction(operation: str, combine: Rule) -> None:
    def function(x: Array, **params: Any) -> Array:
        start = constant(reductions.identity(operation, x.dtype), x.dtype, x.type.weak)
        return lax.reduce_window(x, start, combine, **params)

    primitive = down(f"reduce_window_{_SUFFIXES[operation]}", function)

    @up(windows.reduce_windows, operation)
    def shown(x: Array, operation: str, sizes: Shape, strides: Shape, dilations: Shape) -> Shown:
        params = {"window_dimensions": sizes, "window_strides": strides}
        unpadded = {"padding": ((0, 0),) * x.ndim, "base_dilation": (1,) * x.ndim}
        return Shown(primitive, [x], {**params, **unpadded, "window_dilation": dilations})


for _operation, _suffix in (_SUFFIXES | _BITWISE).items():
    _name = f"reduce_{_suffix}"
    row(
        _name,
        calling(getattr(lax, _name), "out_sharding"),
        reductions.reduce,
        None,
        _operation,
        axes="axes",
    )
for _operation, _suffix in _SUFFIXES.items():
    _name = f"cum{_suffix}"
    row(
        _name,
        getattr(lax, _name),
        cumulative.cumulative,
        None,
        _operation,
        axis="axis",
        reverse="reverse",
    )
for _operation, _combine in {"add": lax.add, "maximum": lax.max, "minimum": lax.min}.items():
    _window_reduction(_operation, _combine)
_arg_reduction("maximum")
_arg_reduction("minimum")
down("cumlogsumexp", lax.cumlogsumexp)
row(
    "sort",
    _of_list(lax.sort),
    sorting.sort,
    {"is_stable": True},
    dimension="axis",
    num_keys="key_count",
)
top_k_p = down("top_k", calling(lax.top_k, "is_stable"), several=True)
up(sorting.top_k)(lambda x, k: Shown(top_k_p, [x], {"k": k, "axis": x.ndim - 1, "is_stable": True}))


# Random keys. A generator is named by a string.


def _random_bits(key: Array, bit_width: int, shape: Shape, **placement: object) -> Array:
    return random.draw_bits(key, shape, bit_width)


def _random_wrap(x: Array, impl: Any) -> Array:
    dtype = dtypes.key_dtype(impl) if isinstance(impl, str) else impl.dtype
    return random.random_wrap(x, dtype=dtype)


def _threefry(*operands: ArrayLike) -> list[Array]:
    """The two words of a block, from the two of a key and the two of a counter."""
    words = list(map(core.as_array, operands))
    key = streams.joined(words[:2], streams.THREEFRY)
    return streams.words_of(cipher(key, *words[2:], purpose="wide"))


@up(random.random_wrap)
def _shown_wrap(x: Array, dtype: dtypes.KeyDType) -> Shown:
    return Shown(random_wrap_p, [x], {"impl": dtype.generator or dtype.implementation})


random_wrap_p = down("random_wrap", _random_wrap)
down("threefry2x32", _threefry, several=True)
down("random_gamma", lambda key, a, log_space: library.gamma_of_keys(key, a, log_space))
down("rng_uniform", lax.rng_uniform)
row("random_bits", _random_bits, random.random_bits, bit_width="width", shape="shape")
row("random_split", random.split_keys, random.random_split, shape="shape")
for _ours in (random.random_clone, random.random_fold_in, random.random_unwrap):
    BUILT_IN[f"{_ours}_p"] = as_it_is(_ours)


# Collectives are bound with JAX's parameters. Ours are shown as they are.


def _collective(function: Rule) -> Rule:
    return lambda x, axes, axis_index_groups: function(x, axes, axis_index_groups=axis_index_groups)


for _name in ("pmax", "pmin", "psum"):
    down(_name, _collective(getattr(lax, _name)))
down("all_gather", calling(lax.all_gather, "axis_size", all_gather_dimension="axis"))
down("all_to_all", lax.all_to_all)
down("axis_index", lax.axis_index)
down("ppermute", lax.ppermute)


# No program of ours has these. A library may still keep a rule for one.


def _refuse(name: str, *args: object, **params: object) -> NoReturn:
    raise NotImplementedError(f"The primitive '{name}' cannot be bound in Sunsu. Call lax instead.")


_NEVER_RECORDED = """
    after_all approx_top_k create_token custom_lin device_put empty2 eq_to le_to linear_solve lt_to
    ormqr polynomial psum_invariant ragged_all_to_all random_seed reduce reduce_window
    rng_bit_generator select_and_gather_add select_and_scatter select_and_scatter_add
    symmetric_product
"""
for _name in _NEVER_RECORDED.split():
    down(_name, functools.partial(_refuse, _name))
