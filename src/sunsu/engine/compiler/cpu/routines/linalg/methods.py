"""The lowering rules of linear algebra, which choose a method by dtype and size.

The tiniest systems are left to their `expand` rules. Other ones, and small spectra, get generated
code, which spares loading SciPy too. All the rest goes to LAPACK.
"""

import math
from collections.abc import Callable, Sequence

from sunsu.engine.base.dtypes import BOOL
from sunsu.engine.compiler.cpu.routines.linalg import (
    banded_systems,
    cofactors,
    lapack,
    lapack_spectra,
    large_qr,
    large_systems,
    small_factors,
    small_systems,
    substitution,
)
from sunsu.engine.compiler.cpu.routines.linalg.blocks import Tiling
from sunsu.engine.compiler.cpu.routines.linalg.stacks import lanes_for, transposed
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.lowering.program import nothing
from sunsu.engine.compiler.lowering.state import (
    Lazy,
    Lowering,
    Rule,
    lowers,
    positions,
    result_type,
)
from sunsu.engine.core import ArrayType, Equation
from sunsu.engine.primitives.linalg.spectral import starts_with_qr
from sunsu.engine.primitives.linalg.unrolled import is_tiny

LARGEST_UNBLOCKED = 12  # Rows or columns of a system.
_LARGEST_SIDE_BY_SIDE = 24  # Of many systems that need no pivots.
_FEW_COLUMNS = 2  # So many right-hand sides are solved one by one, as they would waste a tile.
_WORKING_BYTES = 256 << 10  # Of a matrix with all of its lanes, which is then held in the cache.


def _identity(type: ArrayType, batch_rank: int) -> Lazy:
    """A stack of identities, as matrices or as permutations."""
    *row, column = (ex.index([(each, 1)]) for each in positions(type.shape)[batch_rank:])
    entry = ex.op("equal", BOOL, *row, column) if row else column
    return Lazy(type.shape, ex.converted(entry, type.dtype))


def _factorises(name: str, when: Callable[..., bool] | None = None) -> Callable[[Rule], Rule]:
    """Like `lowers`, but an empty matrix is given identities for its factors."""

    def register(rule: Rule) -> Rule:
        @lowers(name, when)
        def lower(lowering: Lowering, equation: Equation, *operands: Lazy) -> Lazy | Sequence[Lazy]:
            if all(each.size for each in operands):
                return rule(lowering, equation, *operands)
            return [_identity(each, len(operands[0].shape) - 2) for each in _types(equation)]

        return rule

    return register


def _beyond_tiny(a: ArrayType, *others: ArrayType, **params: object) -> bool:
    return not is_tiny(a)


def _types(equation: Equation) -> list[ArrayType]:
    return [var.type for var in equation.outputs]


def _are_read(lowering: Lowering, equation: Equation) -> list[bool]:
    scope = lowering.scope
    return [bool(scope.users[var]) or var in scope.results for var in equation.outputs]


def _is_unblocked(a: Lazy) -> bool:
    return max(a.shape[-2:]) <= LARGEST_UNBLOCKED


def _suits_lanes(lowering: Lowering, a: Lazy) -> bool:
    return a.shape[-1] <= _LARGEST_SIDE_BY_SIDE and lanes_for(lowering, a) >= 4


def _fits_lanes(lowering: Lowering, a: Lazy, *others: ArrayType) -> bool:
    """Whether there is room for a matrix in each lane, and for the largest of its factors."""
    entries = max([a.size, *(each.size for each in others)]) // math.prod(a.shape[:-2])
    nbytes = entries * lanes_for(lowering, a) * a.dtype.itemsize
    return nbytes <= _WORKING_BYTES


@lowers("cholesky", when=_beyond_tiny)
def _cholesky(lowering: Lowering, equation: Equation, a: Lazy) -> Lazy:
    method = small_systems if _is_unblocked(a) or _suits_lanes(lowering, a) else large_systems
    return transposed(method.upper_cholesky(lowering, transposed(a)))


@lowers("triangular_solve", when=_beyond_tiny)
def _triangular_solve(lowering: Lowering, equation: Equation, a: Lazy, b: Lazy) -> Lazy:
    lower, unit = equation.params["lower"], equation.params["unit"]
    a = lowering.in_memory(a)  # Before any transposition, so that both directions share it.
    if equation.params["transposed"]:
        a, lower = transposed(a), not lower
    are_side_by_side = a.memory_order()[-1] < len(a.shape) - 2  # Otherwise they are gathered.
    most_columns = a.shape[-1] if are_side_by_side else _FEW_COLUMNS
    is_small = _is_unblocked(a) or (_suits_lanes(lowering, a) and b.shape[-1] <= most_columns)
    large = substitution if b.shape[-1] <= _FEW_COLUMNS else large_systems
    return (small_systems if is_small else large).triangular_solve(lowering, a, b, lower, unit)


@lowers("lower_product", when=lambda a, b, transposed: a.shape[-1] > 48)
def _lower_product(lowering: Lowering, equation: Equation, a: Lazy, b: Lazy) -> Lazy:
    return large_systems.lower_product(lowering, a, b, equation.params["transposed"])


@_factorises("lu", when=_beyond_tiny)
def _lu(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    types = _types(equation)
    if _is_unblocked(a):
        return small_systems.lu(lowering, a, types)
    method = large_systems if _suits_tiles(lowering, a) else lapack
    factors, pivots = method.lu(lowering, a, types)
    return [factors, pivots, small_systems.permutation(lowering, pivots, types[2])]


def _suits_tiles(lowering: Lowering, a: Lazy) -> bool:
    """Whether a matrix is not so long and thin that padding its rows would cost much."""
    return 2 * a.shape[-1] >= Tiling.of(lowering.target, a.dtype).width or a.shape[-2] <= 4096


@lowers("pivots_to_permutation")
def _permutation(lowering: Lowering, equation: Equation, pivots: Lazy) -> Lazy:
    if not pivots.size:
        return _identity(result_type(equation), len(pivots.shape) - 1)
    return small_systems.permutation(lowering, pivots, result_type(equation))


@lowers("singular_cofactors", when=lambda a: a.kind == "f")
def _cofactors(lowering: Lowering, equation: Equation, a: Lazy) -> Lazy:
    return cofactors.cofactors(lowering, a)


def _reflects_in_lanes(lowering: Lowering, a: Lazy) -> bool:
    """The more matrices share a vector, the larger they can be before tiles are the quicker."""
    short, long = sorted(a.shape[-2:])
    is_small = short <= (32 if lanes_for(lowering, a) >= 4 else 8) and long <= small_factors.LONGEST
    return is_small and _fits_lanes(lowering, a)


@_factorises("reflectors")
def _reflectors(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    if equation.params["pivoting"]:
        return lapack.reflectors(lowering, a, _types(equation))
    if _reflects_in_lanes(lowering, a):
        return small_factors.reflectors(lowering, a, _types(equation))
    method = large_qr if _suits_tiles(lowering, a) else lapack
    return method.reflectors(lowering, a, _types(equation))


@_factorises("householder_product")
def _householder_product(lowering: Lowering, equation: Equation, a: Lazy, scales: Lazy) -> Lazy:
    if _reflects_in_lanes(lowering, a):
        return small_factors.householder_product(lowering, a, scales)
    method = large_qr if _suits_tiles(lowering, a) else lapack
    return method.householder_product(lowering, a, scales)


def _iterates_in_lanes(lowering: Lowering, a: Lazy, types: list[ArrayType]) -> bool:
    """Even in LAPACK one rounding can flip a vector, the more often the larger the matrix.

    So vectors are left to LAPACK itself, as JAX leaves them, unless many small ones gain much.
    """
    (short, long), count = sorted(a.shape[-2:]), math.prod(a.shape[:-2])
    if len(types) > 1:
        pays = short <= 12 and count >= 16
    else:
        pays = short <= (32 if lanes_for(lowering, a) >= 4 else 8)
    return pays and long <= small_factors.LONGEST and _fits_lanes(lowering, a, *types)


@lowers("eigh")
def _eigh(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    types = _types(equation)
    wanted = types if _are_read(lowering, equation)[0] else types[-1:]
    method = small_factors if _iterates_in_lanes(lowering, a, wanted) else lapack_spectra
    results = method.eigh(lowering, a, wanted, equation.params["lower"])
    return [*map(nothing, types[: -len(wanted)]), *results]


@_factorises("svd", when=lambda a, **params: not starts_with_qr(a, **params))
def _svd(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    types = _types(equation)
    wanted = types if any(_are_read(lowering, equation)[1:]) else types[:1]
    in_lanes = a.dtype.kind == "f" and _iterates_in_lanes(lowering, a, wanted)
    method = small_factors if in_lanes else lapack_spectra
    return [*method.svd(lowering, a, wanted), *map(nothing, types[len(wanted) :])]


@lowers("eig")
def _eig(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    are_read = [True, *_are_read(lowering, equation)[1:]]
    sides = [equation.params["left"] and are_read[1], equation.params["right"] and are_read[-1]]
    found = iter(lapack_spectra.eig(lowering, a, sides))
    return [next(found) if flag else nothing(t) for flag, t in zip(are_read, _types(equation))]


@lowers("schur")
def _schur(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    return lapack_spectra.schur(lowering, a, with_vectors=_are_read(lowering, equation)[1])


@lowers("tridiagonal_eigenvalues")
def _tridiagonal_eigenvalues(lowering: Lowering, equation: Equation, bands: Lazy) -> Lazy:
    return lapack_spectra.tridiagonal_eigenvalues(lowering, bands)


@lowers("hessenberg")
def _hessenberg(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    return lapack.hessenberg(lowering, a, _types(equation))


@lowers("tridiagonal")
def _tridiagonal(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    return lapack.tridiagonal(lowering, a, _types(equation), equation.params["lower"])


@lowers("tridiagonal_solve")
def _tridiagonal_solve(lowering: Lowering, equation: Equation, bands: Lazy, b: Lazy) -> Lazy:
    if b.dtype.kind == "f" and not equation.params["perturb"]:
        return banded_systems.tridiagonal_solve(lowering, bands, b)
    return lapack.tridiagonal_solve(lowering, bands, b, equation.params["perturb"])
