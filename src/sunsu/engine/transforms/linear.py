"""Linear maps: the derivative of a function at one point, to be applied forwards or backwards."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import is_symbolic_dim
from sunsu.engine.base.trees import PyTreeDef, leaf_names, register_dataclass, tree_flatten
from sunsu.engine.core import Array, ArrayType, Linear, Program, PyTree, Zero, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.rules import Flags, Operand, Tangent
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.primitives.varying import all_varying
from sunsu.engine.transforms.flags import arrays_among, nonzero, pick, with_zeros
from sunsu.engine.transforms.functions import as_arrays
from sunsu.engine.transforms.jvp import JVPTrace, JVPTracer
from sunsu.engine.transforms.split import SplitTrace
from sunsu.engine.transforms.transpose import backward


class LinearMap(NamedTuple):
    """A linear program, which takes some residuals and then one tangent for each input.

    It returns tangents only for the outputs flagged in `produced`. The others are zero.
    """

    program: Program
    input_types: tuple[ArrayType, ...]
    output_types: tuple[ArrayType, ...]
    produced: Flags

    def push(self, residuals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Tangent]:
        """The tangents of the outputs, some of which may be `Zero`."""
        program, pairs = self.program, zip(tangents, self.input_types)
        if axes := frozenset().union(*(x.type.varying - each.varying for x, each in pairs)):
            program = all_varying(program, axes)  # Each device has its own tangent at one point.
        found = program(*residuals, *map(instantiate, tangents))
        return with_zeros(self.produced, found, self.output_types)

    def pull(self, residuals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
        """The cotangents of the inputs, some of which may be `Zero`."""
        operands: list[Operand] = [*residuals, *map(Linear, self.input_types)]
        found = backward(self.program, operands, pick(self.produced, cotangents))
        return [each for each in found if each is not None]


class _LinearizingTrace(JVPTrace):
    """Differentiates under a `SplitTrace` whose unknowns are the tangents of the inputs."""

    parent: SplitTrace

    def pack(self, primal: Array, tangent: Tangent) -> Array:
        # Tangents are linear in the unknowns, so one that does not depend on them is zero.
        if (
            isinstance(tangent, Array)
            and self.parent.is_unknown(tangent)
            and primal.type.kind in "fc"
        ):
            return JVPTracer(self, primal, tangent)
        return primal


def linearize_flat(
    function: Callable[[JVPTrace, list[Array]], Sequence[Array]],
    primals: Sequence[Array],
    name: str,
) -> tuple[list[Array], LinearMap, list[Array]]:
    """Run `function` with unknown tangents. Returns its results, its derivative and residuals."""
    types = tuple(primal.type.tangent() for primal in primals)
    with SplitTrace(name) as recorder:
        unknowns = [recorder.new_input(each) for each in types]
        with _LinearizingTrace(name) as trace:
            results = function(trace, list(map(trace.pack, primals, unknowns)))
    outputs, tangents = trace.unpack(results)
    if any(map(recorder.is_unknown, outputs)):
        raise ValueError(
            f"{user_source()}: {name} found a result that depends on a tangent. In a custom_jvp "
            "rule, compute the first result from the primals alone."
        )
    produced = nonzero(tangents)
    program, residuals = recorder.finish(arrays_among(tangents))
    return outputs, LinearMap(program, types, tuple(x.type for x in outputs), produced), residuals


def dense(tangent: Tangent) -> Array | np.ndarray:
    """A tangent as users see it: an array, which for the empty dtype float0 is a NumPy one."""
    if tangent.type.kind == "0" and not is_symbolic_dim(tangent.type.size):
        return np.zeros(tangent.type.shape, dtypes.float0)
    return instantiate(tangent)


def checked_tangents(
    given: PyTree, tree: PyTreeDef, types: Sequence[ArrayType], name: str, error: type[Exception]
) -> list[Tangent]:
    """The leaves of `given`, which must match `tree` and `types`. Those of integers are `Zero`.

    A cotangent of an integer may have any dtype, as it is never read. A tangent that seems to
    move an integer is a mistake.
    """
    leaves, found = tree_flatten(given)
    if found != tree:
        raise error(
            f"{user_source()}: the {name} must have the tree structure {tree}, not {found}."
        )
    arrays = as_arrays(leaves, lambda position: leaf_names(tree, name)[position])
    for position, (array, expected) in enumerate(zip(arrays, types, strict=True)):
        any_dtype = expected.kind == "0" and name == "cotangent"
        if array.shape != expected.shape or not (any_dtype or array.dtype == expected.dtype):
            reason = "the shape and dtype of the value that it belongs to"
            if expected.kind == "0":
                reason = "an integer's tangent has dtype float0. To differentiate, pass floats"
            is_value_error = array.shape != expected.shape and name == "tangents"
            raise (ValueError if is_value_error else error)(
                f"{user_source()}: the {leaf_names(tree, name)[position]} is {array.type}, but "
                f"must be {expected}: {reason}."
            )
    return [Zero(each) if each.kind == "0" else array for array, each in zip(arrays, types)]


class Derivative:
    """A linear map between pytrees. It is a pytree itself, and its leaves are the residuals."""

    def __init__(
        self,
        linear: LinearMap,
        in_tree: PyTreeDef,
        out_tree: PyTreeDef,
        residuals: Sequence[PyTree],
    ) -> None:
        self.linear, self.in_tree, self.out_tree = linear, in_tree, out_tree
        self.residuals = residuals

    def __init_subclass__(cls) -> None:
        register_dataclass(cls, ["residuals"], ["linear", "in_tree", "out_tree"])

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({len(self.residuals)} residuals)"

    def _residuals(self) -> list[Array]:
        return as_arrays(self.residuals, lambda position: f"residual {position} of a derivative")


class Pushforward(Derivative):
    """What `linearize` returns: maps one tangent for each argument to that of the result."""

    @short_tracebacks
    def __call__(self, *tangents: PyTree) -> PyTree:
        types = self.linear.input_types
        given = checked_tangents(tangents, self.in_tree, types, "tangents", ValueError)
        return self.out_tree.unflatten(map(dense, self.linear.push(self._residuals(), given)))


class Pullback(Derivative):
    """What `vjp` returns: maps a cotangent of the result to a tuple, one for each argument."""

    @short_tracebacks
    def __call__(self, *cotangents: PyTree) -> PyTree:
        if len(cotangents) != 1:
            raise TypeError(
                f"{user_source()}: a pullback takes one argument, shaped like the function's "
                f"result, but got {len(cotangents)}. For several results, pass them as one tuple."
            )
        types = [each.tangent() for each in self.linear.output_types]
        given = checked_tangents(cotangents[0], self.out_tree, types, "cotangent", ValueError)
        return self.in_tree.unflatten(map(dense, self.linear.pull(self._residuals(), given)))

    def with_refs(self, *targets: PyTree) -> Callable[[PyTree], PyTree]:
        """This pullback, made to add gradients to references.

        `targets` are like the arguments. Each leaf is a reference, `ad.GradValue()` to have that
        gradient returned, or `ad.DontWant()`.
        """
        return library.references.accumulating(self, targets)


class Transposed(Derivative):
    """What `linear_transpose` returns. Unlike a pullback, it can map integers to integers."""

    @short_tracebacks
    def __call__(self, cotangent: PyTree) -> PyTree:
        types = self.linear.output_types
        given = checked_tangents(cotangent, self.out_tree, types, "cotangent", TypeError)
        pairs = zip(self.linear.pull(self._residuals(), given), self.linear.input_types)
        return self.in_tree.unflatten(
            dense(Zero(t) if isinstance(x, Zero) else x) for x, t in pairs
        )
