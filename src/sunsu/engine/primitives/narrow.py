"""Operations on the dtypes that only store numbers: floats of up to 8 bits, integers of up to 4.

Every primitive that is called on one comes here. If it computes, its operands are widened and its
results rounded back. So transformations and the compiler see such arrays only moved or converted.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sunsu.engine.base.dtypes import NARROW, WIDER, DType, iinfo, itemsize_bits
from sunsu.engine.core import Array, Params, Primitive
from sunsu.engine.core.trace import current
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.elementwise import ELEMENTWISE, bitcast, cast, like

# The next float depends on the dtype, so NumPy finds it.
_AS_THEY_ARE = {"bitcast", "convert", "next_after", "select", "stop_gradient"}
_COMPUTING = {
    "all_reduce", "arg_reduce", "convolve", "cumulative", "dot", "lower_product", "overlap_add",
    "reduce", "reduce_scatter", "reduce_windows", "sort", "top_k",
}  # fmt: skip
# These must not see the copies of the sign that widening adds, or must see them always.
_ON_BITS = {"leading_zeros": "u", "population_count": "u", "shift_right_logical": "u"}
_ON_BITS |= {"shift_right_arithmetic": "i"}


def _widened(x: Array) -> Array:
    return cast(x, WIDER[x.dtype], x.type.weak) if x.type.narrow else x


def _with_kind(x: Array, kind: str) -> Array:
    dtype = np.dtype(f"{'uint' if kind == 'u' else 'int'}{iinfo(x.dtype).bits}")
    return x if x.dtype == dtype else bitcast(x, dtype=dtype)


def _operands_kept(primitive: Primitive, count: int, params: Params) -> int:
    """How many of the first operands are only moved. Those that follow may be indices."""
    if primitive.name == "gather":
        return 1
    if primitive.name == "scatter":
        return 2 if params["combine"] == "set" else 0
    if primitive in ELEMENTWISE:
        return count if primitive.name in _AS_THEY_ARE else 0
    return 0 if primitive.name in _COMPUTING else count


def _apply_foreign(primitive: Primitive, args: Sequence[Array], dtype: DType) -> Array:
    if primitive is not elementwise.add or not hasattr(dtype._rules, "add"):
        raise TypeError(
            f"{primitive.name} does not accept dtype {dtype}. Convert it to the one that it stores."
        )
    total: Array = dtype._rules.add(dtype, *args)
    return total


def apply_narrow(primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
    """`primitive(*args, **params)`, where some operand is narrow."""
    kept = _operands_kept(primitive, len(args), params)
    if not (dtypes := [x.dtype for x in args[kept:] if x.type.narrow]):
        return current.trace.process(primitive, args, params)
    types = primitive.listed(primitive.result_types(args, params))
    if dtypes[0] not in NARROW:
        return _apply_foreign(primitive, args, dtypes[0])
    if primitive.name in _ON_BITS:
        args = [_with_kind(x, _ON_BITS[primitive.name]) for x in args]
    if params.get("dtype") in NARROW:
        params = params | {"dtype": WIDER[params["dtype"]]}
    results = primitive.apply([*args[:kept], *map(_widened, args[kept:])], params)
    if primitive is elementwise.leading_zeros:
        results = [each - like(each, 8 - itemsize_bits(dtypes[0])) for each in results]
    return primitive.unlisted([cast(x, type.dtype, type.weak) for x, type in zip(results, types)])
