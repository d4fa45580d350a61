"""What the formats share: being a pytree of arrays, and for the batched ones, operators.

Methods are the package's own functions, which need these classes. So they are looked up in the
package when they are called.
"""

import abc
import copy
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar, NoReturn, Protocol, Self, TypeAlias

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.core import (
    Array,
    ArrayLike,
    ArrayType,
    Axis,
    DType,
    DTypeLike,
    Primitive,
    PyTree,
    Shape,
    Tracer,
    Var,
    user_source,
)
from sunsu.engine.transforms.mappable import MAPPABLE, Mappable
from sunsu.experimental import sparse
from sunsu.numpy.operands import static_ints
from sunsu.tree_util import register_pytree_node_class


class SparseEfficiencyError(ValueError):
    """An operation would store far more elements than it was given."""


class SparseEfficiencyWarning(UserWarning):
    """The warning that can be had in place of `SparseEfficiencyError`."""


class CuSparseEfficiencyWarning(SparseEfficiencyWarning):
    """Never given, as it concerns GPUs. It exists for programs that filter it."""


class SciPyArray(Protocol):
    """A sparse array or matrix of SciPy's, in any format."""

    shape: Shape

    def tocoo(self) -> PyTree: ...
    def tocsr(self) -> PyTree: ...


class JAXSparse(abc.ABC):
    """A sparse array in any format. `data` holds the stored values."""

    data: Array
    shape: Shape
    _arrays: ClassVar[tuple[str, ...]]  # The attributes that are leaves. The others are static.

    __array_ufunc__ = None  # NumPy's operators defer to ours.

    def __init__(self, args: Sequence[ArrayLike], *, shape: Sequence[int]) -> None:
        self.shape = static_ints(tuple(shape), "The shape of a sparse array")
        if len(args) != len(self._arrays):
            self._refuse(f"it is made of ({', '.join(self._arrays)}), not of {len(args)} arrays")
        for name, value in zip(self._arrays, args):
            array = value if isinstance(value, Array) else jnp.asarray(value)
            if name != "data" and array.type.kind not in "iu":
                self._refuse(f"{name} must hold integers, not {array.dtype}")
            setattr(self, name, array)

    def _refuse(self, reason: str) -> None:
        name = type(self).__name__
        raise ValueError(f"{user_source()}: Invalid {name} of shape {self.shape}: {reason}.")

    def __init_subclass__(cls) -> None:
        if "_arrays" in vars(cls):
            register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[tuple[Array, ...], dict[str, object]]:
        static = dict(vars(self))
        return tuple(static.pop(name) for name in self._arrays), static

    @classmethod
    def tree_unflatten(cls, aux_data: Mapping[str, object], children: Sequence[object]) -> Self:
        """Nothing is checked, as transformations put other things than arrays in the leaves."""
        result = object.__new__(cls)
        vars(result).update(zip(cls._arrays, children, strict=True), **aux_data)
        return result

    def _with(self, **attributes: object) -> Self:
        result = copy.copy(self)
        vars(result).update(attributes)
        return result

    @property
    def nse(self) -> int:
        """The number of stored elements, padding and duplicates included."""
        return self.data.size

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "JAXSparse":
        return self.transpose()

    @abc.abstractmethod
    def transpose(self, axes: Sequence[int] | None = None) -> "JAXSparse":
        """The array with its axes permuted, by default into the reverse order."""

    @abc.abstractmethod
    def todense(self) -> Array:
        """The ordinary array that this one stands for."""

    def block_until_ready(self) -> Self:
        return self

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        """Without this, NumPy would index every position in turn."""
        raise TypeError(f"{user_source()}: {self} is sparse. Call todense(), or use sparsify.")

    def __len__(self) -> int:
        return self.shape[0]

    def _counts(self) -> str:
        return f"nse={self.nse}"

    def __repr__(self) -> str:
        name = type(self).__name__
        try:
            text = f"{name}({self.dtype}{list(self.shape)}, {self._counts()})"
        except (AttributeError, IndexError):
            return f"{name}(<invalid>)"
        return f"{type(self.data).__name__}[{text}]" if isinstance(self.data, Tracer) else text


Factor: TypeAlias = "Batched | ArrayLike"
_Operator: TypeAlias = Callable[["Batched", Factor], PyTree]


def _operators(function: Callable[..., Array]) -> tuple[_Operator, _Operator]:
    """An operator and its reflection."""

    def apply(x: Factor, y: Factor) -> PyTree:
        if not all(isinstance(each, _OPERANDS) for each in (x, y)):
            return NotImplemented
        if function is jnp.matmul:
            return sparse.transform.matmul(x, y)
        return sparse.sparsify(function)(x, y)

    return apply, lambda x, y: apply(y, x)


class Batched(JAXSparse):
    """A format with `n_batch` batch axes, then `n_sparse` sparse ones, then `n_dense` dense ones.

    Each of its arrays starts with the batch axes, on which it may have size 1 and be shared. `data`
    goes on with an axis for the stored elements, and then the dense axes.
    """

    indices: Array

    def __init__(
        self, args: Sequence[ArrayLike], *, shape: Sequence[int], indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(args, shape=shape)
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices
        if self.n_batch < 0 or self.n_batch + self.n_sparse > self.ndim:
            self._refuse(f"indices of shape {self.indices.shape} do not fit that many axes")
        for name in self._arrays:
            found, ends = getattr(self, name).shape, self._after_batch(name)
            fits = all(size in (1, wanted) for size, wanted in zip(found, self.batch_shape))
            if not fits or found[self.n_batch :] != ends:
                self._refuse(f"{name} has shape {found}, and needs {self.batch_shape + ends}")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        MAPPABLE[cls] = Mappable(int, _example, _stack)

    def _after_batch(self, name: str) -> Shape:
        """The shape that one of the arrays must have after its batch axes."""
        if name == "data":
            return (self.nse, *self.dense_shape)
        return getattr(self, name).shape[self.n_batch :]

    @property
    @abc.abstractmethod
    def n_batch(self) -> int: ...

    @property
    @abc.abstractmethod
    def n_sparse(self) -> int: ...

    @property
    def n_dense(self) -> int:
        return self.data.ndim - self.n_batch - 1

    @property
    def nse(self) -> int:
        """The number of stored elements in each member of the batch."""
        return self.indices.shape[self.n_batch]

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: self.n_batch]

    @property
    def sparse_shape(self) -> Shape:
        return self.shape[self.n_batch : self.n_batch + self.n_sparse]

    @property
    def dense_shape(self) -> Shape:
        return self.shape[self.n_batch + self.n_sparse :]

    @abc.abstractmethod
    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> "Batched": ...

    def _counts(self) -> str:
        counts = {"n_batch": self.n_batch, "n_dense": self.n_dense}
        return ", ".join([super()._counts(), *(f"{name}={n}" for name, n in counts.items() if n)])

    def astype(self, dtype: DTypeLike, copy: bool = False) -> Self:
        """The array in another dtype. Duplicates are summed first."""
        return sparse.sparsify(lambda x: x.astype(dtype))(self)

    def sum(self, axis: Axis = None, *args: object, **options: object) -> PyTree:
        """As `jnp.sum`. The result is sparse, unless it is a scalar."""
        return sparse.sparsify(lambda x: x.sum(axis, *args, **options))(self)

    def reshape(self, *shape: int | Sequence[int], order: str = "C") -> Self:
        """The elements in another shape, which must keep batch, sparse and dense axes apart."""
        return sparse.sparsify(lambda x: x.reshape(*shape, order=order))(self)

    def __getitem__(self, index: object) -> PyTree:
        result = sparse.sparsify(operator.itemgetter(index))(self)
        return result if isinstance(result, Batched) else sparse.bcoo_fromdense(result, nse=0)

    def __iter__(self) -> Iterator[PyTree]:
        return map(self.__getitem__, range(len(self)))

    def __neg__(self) -> Self:
        return self._with(data=-self.data)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return sparse.sparsify(jnp.absolute)(self)

    def __pow__(self, exponent: ArrayLike) -> Self:
        return sparse.sparsify(lambda x: x**exponent)(self)

    __add__, __radd__ = _operators(jnp.add)
    __sub__, __rsub__ = _operators(jnp.subtract)
    __mul__, __rmul__ = _operators(jnp.multiply)
    __truediv__, __rtruediv__ = _operators(jnp.true_divide)
    __matmul__, __rmatmul__ = _operators(jnp.matmul)

    # These explain why they cannot be sparse. Left out, `==` would compare identities in silence.
    __lt__, __gt__ = _operators(jnp.less)
    __le__, __ge__ = _operators(jnp.less_equal)

    def __eq__(self, other: object) -> PyTree:
        return isinstance(other, _OPERANDS) and sparse.sparsify(jnp.equal)(self, other)


_OPERANDS = (Batched, Array, np.ndarray, np.generic, int, float, complex)


def dense_type(x: Batched | Array) -> ArrayType:
    """The type of the ordinary array that `x` stands for."""
    return x.type if isinstance(x, Array) else x.data.type.with_shape(x.shape)


def dense_result(primitive: Primitive, *operands: Batched | Array, **params: object) -> ArrayType:
    """The type that a dense operation would give. It raises the errors of that, too."""
    return primitive.result_types([Var(dense_type(x)) for x in operands], params)


def _map_arrays(function: Callable[[Array], Array], x: Batched, shape: Shape) -> Batched:
    return x._with(shape=shape, **{name: function(getattr(x, name)) for name in x._arrays})


def _example(take: Callable[..., Array], index: object, x: Batched, axis: int | None) -> Batched:
    """What `vmap` passes to its function: `x` without one of its batch axes."""
    if axis is None:
        return x
    axis += x.ndim * (axis < 0)
    if not 0 <= axis < x.n_batch:
        raise ValueError(
            f"{user_source()}: Cannot map in_axis={axis} of {x}: vmap takes only batch axes. "
            "Make it one with n_batch= or update_layout."
        )

    def example(array: Array) -> Array:
        return take(array, axis) if array.shape[axis] == x.shape[axis] else array.squeeze(axis)

    return _map_arrays(example, x, x.shape[:axis] + x.shape[axis + 1 :])


def _stack(stack: Callable[..., Array], size: int, x: Batched, axis: int | None) -> Batched:
    """What `vmap` makes of its function's result: `x` with a further batch axis."""
    shape = x.shape
    if axis is not None:
        axis += (x.ndim + 1) * (axis < 0)
        if not 0 <= axis <= x.n_batch:
            raise ValueError(
                f"{user_source()}: vmap cannot add out_axis={axis} to {x}: batch axes come first."
            )
        shape = (*shape[:axis], size, *shape[axis:])
    return _map_arrays(lambda array: stack(size, array, axis), x, shape)
