"""The public derivatives of functions over pytrees: `grad`, `jvp`, `vjp` and their relatives."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext

from sunsu.engine.base.trees import PyTreeDef, leaf_names, tree_flatten
from sunsu.engine.core import Array, PyTree, constant, type_of, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.leaks import check_leaks
from sunsu.engine.core.references import holds_references
from sunsu.engine.core.staging import is_staging, scalars_captured
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.transforms.flags import pick
from sunsu.engine.transforms.functions import (
    Function,
    as_arrays,
    check_callable,
    flatten_result,
    function_name,
    parameter_names,
    positions_of,
    wraps,
)
from sunsu.engine.transforms.jvp import JVPTrace, JVPTracer
from sunsu.engine.transforms.linear import (
    LinearMap,
    Pullback,
    Pushforward,
    Transposed,
    checked_tangents,
    dense,
    linearize_flat,
)
from sunsu.engine.transforms.split import SplitTrace


class Differentiated:
    """One call of a user's function, seen as a flat function of the arguments in `argnums`.

    Attributes:
        primals: the leaves of those arguments, and `in_tree` the structure of their tuple.
        out_tree: the structure of the result, which a call sets.
    """

    out_tree: PyTreeDef

    def __init__(
        self,
        transformation: str,
        function: Function,
        has_aux: bool,
        args: Sequence[PyTree],
        kwargs: dict[str, PyTree] | None = None,
        argnums: int | Sequence[int] | None = None,
    ) -> None:
        check_callable(function, transformation)
        self.name = f"{transformation}({function_name(function)})"
        self.function, self.has_aux, self.args, self.kwargs = function, has_aux, args, kwargs or {}
        self.positions: Sequence[int] = range(len(args))
        if argnums is not None:
            self.positions = positions_of(argnums, len(args), "argnums", TypeError)
            if len(set(self.positions)) != len(self.positions):
                raise ValueError(f"{self.name} got argnums={argnums}, which repeats an argument.")
        self.single = argnums is not None and not isinstance(argnums, Iterable)
        leaves, self.in_tree = tree_flatten(tuple(args[each] for each in self.positions))
        self.primals = as_arrays(leaves, self.describe)

    def describe(self, position: int) -> str:
        """Name one of `primals`."""
        names = parameter_names(self.function, len(self.args))
        pairs = zip(self.positions, self.in_tree.children())
        leaves = [leaf for number, tree in pairs for leaf in leaf_names(tree, names[number])]
        return f"the argument {leaves[position]} of {self.name}"

    def like_arguments(self, leaves: Iterable[PyTree]) -> PyTree:
        """A pytree like the argument that `argnums` names, or like the tuple of several."""
        tree = self.in_tree.unflatten(leaves)
        return tree[0] if self.single else tree

    def require_inputs(self, kinds: str, requirement: str, fix: str) -> None:
        """Raise TypeError unless the dtypes of all `primals` are of these kinds."""
        for position, primal in enumerate(self.primals):
            if primal.type.kind not in kinds:
                raise TypeError(
                    f"{user_source()}: {self.name.partition('(')[0]} requires {requirement}, but "
                    f"{self.describe(position)} is {primal.dtype}. {fix}"
                )

    def require_outputs(
        self, outputs: Sequence[Array], kinds: str, requirement: str, fix: str
    ) -> None:
        """Raise TypeError unless the dtypes of all `outputs` are of these kinds."""
        for output in outputs:
            if output.type.kind not in kinds:
                raise TypeError(
                    f"{user_source()}: {self.name.partition('(')[0]} requires {requirement}, but "
                    f"{function_name(self.function)} returned {output.dtype}. {fix}"
                )

    def __call__(self, trace: JVPTrace, leaves: Sequence[Array]) -> list[Array]:
        args = list(self.args)
        for position, arg in zip(self.positions, self.in_tree.unflatten(leaves)):
            args[position] = arg
        result = self.function(*args, **self.kwargs)
        check_leaks(trace, self.function)
        if self.has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(
                    f"{user_source()}: with has_aux=True, {self.name} expected a two-element "
                    f"tuple (result, aux), but the function returned {result!r:.80}."
                )
            result, aux = result
            extras, self.aux_tree = tree_flatten(aux)
            self.aux_leaves = [
                x.primal if isinstance(x, JVPTracer) and x.owner is trace else x for x in extras
            ]
        outputs, self.out_tree = flatten_result(self.function, result)
        return outputs

    @property
    def aux(self) -> PyTree:
        """The extra result. It is built after the call, as a node may note the current trace."""
        return self.aux_tree.unflatten(self.aux_leaves)

    def with_aux(self, *results: PyTree) -> tuple[PyTree, ...]:
        """`results`, followed by the extra result if there is one."""
        return (*results, self.aux) if self.has_aux else results


def check_reverse_inputs(call: Differentiated, holomorphic: bool, allow_int: bool) -> None:
    """The rules of `grad` and `jacrev` for the dtypes of arguments."""
    if holomorphic:
        call.require_inputs("c", "complex inputs with holomorphic=True", "Cast it with astype.")
    elif not allow_int:
        fix = "Pass a float, such as 1.0 for 1, or set allow_int=True to get a float0 derivative."
        call.require_inputs("fc", "real- or complex-valued inputs", fix)


def check_reverse_outputs(call: Differentiated, outputs: list[Array], holomorphic: bool) -> None:
    """The rules of `grad` and `jacrev` for the dtypes of results."""
    if holomorphic:
        fix = "Leave the option out for a real result."
        call.require_outputs(outputs, "c", "complex outputs with holomorphic=True", fix)
    else:
        fix = "Return floats; for a complex result, pass holomorphic=True or use vjp."
        call.require_outputs(outputs, "f", "real-valued outputs", fix)


def _reject_reduce_axes(reduce_axes: Sequence[object]) -> None:
    if reduce_axes:
        raise NotImplementedError("reduce_axes is not supported. Apply lax.psum to the result.")


def _check_scalar(call: Differentiated, outputs: list[Array]) -> None:
    if call.out_tree.num_nodes != 1 or len(outputs) != 1:
        found, fix = f"a {call.out_tree}", "To return (loss, extras), pass has_aux=True."
    elif outputs[0].ndim:
        found, fix = f"shape {outputs[0].shape}", "Reduce it with sum or mean, or use jacrev."
    else:
        return
    raise TypeError(
        f"{user_source()}: Gradient only defined for scalar-output functions, but the result of "
        f"{function_name(call.function)} has {found}. {fix}"
    )


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[object] = (),
) -> Callable[..., tuple[PyTree, PyTree]]:
    """Like `grad`, but the new function returns `(fun(*args), gradient)`.

    The value costs nothing more, as the gradient needs it anyway. With `has_aux`, the result is
    `((value, aux), gradient)`.

    Example:
        >>> value, slope = sunsu.value_and_grad(lambda x: x**3)(2.0)
        >>> print(value, slope)
        8.0 12.0
    """
    check_callable(fun, "grad")
    _reject_reduce_axes(reduce_axes)

    @short_tracebacks
    def value_and_gradient(*args: PyTree, **kwargs: PyTree) -> tuple[PyTree, PyTree]:
        call = Differentiated("grad", fun, has_aux, args, kwargs, argnums)
        check_reverse_inputs(call, holomorphic, allow_int)
        outputs, linear, residuals = linearize_flat(call, call.primals, call.name)
        _check_scalar(call, outputs)
        check_reverse_outputs(call, outputs, holomorphic)
        [value] = outputs
        cotangents = linear.pull(residuals, [constant(1, value.dtype, value.weak_type)])
        gradient = call.like_arguments(map(dense, cotangents))
        return ((value, call.aux) if has_aux else value), gradient

    return wraps(fun, value_and_gradient)


def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[object] = (),
) -> Function:
    """A function that gives the gradient of `fun`, which must return a scalar.

    The arguments must be floats: write `3.0`, not `3`. Both sides of a `jnp.where` are
    differentiated, so a NaN on the side that is not chosen still spoils the gradient: make that
    side's input safe first. A `while_loop` has no gradient, but a `scan` has.

    Args:
        argnums: the positional argument to differentiate by, or a sequence of them. The gradient
            is a pytree like that argument, or a tuple of such.
        has_aux: `fun` returns `(scalar, aux)`, and the new function `(gradient, aux)`.
        holomorphic: promise that `fun` is a holomorphic function of complex arguments.
        allow_int: accept integer arguments. Their gradients have the empty dtype float0.

    Example:
        >>> loss = lambda params, x: (params["slope"] * x) ** 2
        >>> print(sunsu.grad(loss)({"slope": 3.0}, 2.0)["slope"])
        24.0
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int, reduce_axes)

    @short_tracebacks
    def gradient(*args: PyTree, **kwargs: PyTree) -> PyTree:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return wraps(fun, gradient)


@short_tracebacks
def jvp(
    fun: Function, primals: PyTree, tangents: PyTree, has_aux: bool = False
) -> tuple[PyTree, ...]:
    """`fun(*primals)` and its derivative along `tangents`, then the extra result if `has_aux`.

    This is forward mode. It stores nothing and goes through `while_loop`, but gives one direction
    at a time, and does not go through a `custom_vjp`.

    Args:
        primals: a tuple or list of the arguments, even if there is only one.
        tangents: the same structure, shapes and dtypes. An integer's tangent has dtype float0.

    Example:
        >>> print(*sunsu.jvp(lambda x, y: x * y, (2.0, 5.0), (1.0, 0.0)))
        10.0 5.0
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            f"{user_source()}: primal and tangent arguments to jvp must be tuples or lists, with "
            f"one item for each argument; found {type(primals).__name__} and "
            f"{type(tangents).__name__}. Write jvp(f, (x,), (dx,))."
        )
    if holds_references(primals):
        return library.references.jvp_lending(fun, primals, tangents, has_aux)
    call = Differentiated("jvp", fun, has_aux, primals)
    types = [primal.type.tangent() for primal in call.primals]
    given = checked_tangents(tuple(tangents), call.in_tree, types, "tangents", TypeError)
    with JVPTrace(call.name) as trace:
        results = call(trace, list(map(trace.pack, call.primals, given)))
    outputs, found = trace.unpack(results)
    unflatten = call.out_tree.unflatten
    return call.with_aux(unflatten(outputs), unflatten(map(dense, found)))


@short_tracebacks
def vjp(
    fun: Function, *primals: PyTree, has_aux: bool = False, reduce_axes: Sequence[object] = ()
) -> tuple[PyTree, ...]:
    """`fun(*primals)` and its pullback, then the extra result if `has_aux`.

    The pullback maps a cotangent of the result to a tuple with one for each of `primals`. It is
    a pytree, so it can be returned from `jit` or saved by a `custom_vjp` rule.

    The cotangent must have the result's structure, shapes and dtypes. The pullback keeps the
    intermediate values of `fun` alive: `checkpoint` trades them for time.

    Example:
        >>> squares, pullback = sunsu.vjp(jnp.square, jnp.array([1.0, 2.0]))
        >>> print(*pullback(jnp.array([1.0, 10.0])))
        [ 2. 40.]
    """
    _reject_reduce_axes(reduce_axes)
    if holds_references(primals):
        return library.references.vjp_lending(fun, primals, has_aux)
    call = Differentiated("vjp", fun, has_aux, primals)
    outputs, linear, residuals = linearize_flat(call, call.primals, call.name)
    pullback = Pullback(linear, call.in_tree, call.out_tree, residuals)
    return call.with_aux(call.out_tree.unflatten(outputs), pullback)


@short_tracebacks
def linearize(fun: Function, *primals: PyTree, has_aux: bool = False) -> tuple[PyTree, ...]:
    """`fun(*primals)` and a function that does `jvp` there without running `fun` again.

    Use it for many directions at one point. Unlike `jvp`, it keeps the intermediate values.

    Example:
        >>> value, along = sunsu.linearize(lambda x: x**2, 3.0)
        >>> print(value, along(1.0), along(0.5))
        9.0 6.0 3.0
    """
    call = Differentiated("linearize", fun, has_aux, primals)
    # A scalar residual is no literal when it is traced. Callers rely on one structure for both.
    with nullcontext() if is_staging() else scalars_captured():
        outputs, linear, residuals = linearize_flat(call, call.primals, call.name)
    pushforward = Pushforward(linear, call.in_tree, call.out_tree, residuals)
    return call.with_aux(call.out_tree.unflatten(outputs), pushforward)


@short_tracebacks
def linear_transpose(
    fun: Function, *primals: PyTree, reduce_axes: Sequence[object] = ()
) -> Function:
    """The transpose of `fun`, which must be linear. Only the types of `primals` are read.

    The new function takes a value like the result of `fun`, and gives a tuple with one value for
    each of `primals`. It does not conjugate complex numbers.

    Example:
        >>> transposed = sunsu.linear_transpose(jnp.cumsum, jnp.zeros(3))
        >>> print(*transposed(jnp.ones(3)))
        [3. 2. 1.]
    """
    check_callable(fun, "linear_transpose")
    _reject_reduce_axes(reduce_axes)
    leaves, in_tree = tree_flatten(primals)
    in_types = [type_of(leaf) for leaf in leaves]
    with SplitTrace(f"linear_transpose({function_name(fun)})") as trace:
        args = in_tree.unflatten([trace.new_input(each) for each in in_types])
        outputs, out_tree = flatten_result(fun, fun(*args))
    out_types = [output.type for output in outputs]
    kinds = {each.kind for each in in_types + out_types}
    if not (kinds <= set("fc") or kinds <= set("iu")):
        raise TypeError(
            f"{user_source()}: linear_transpose needs a function from floats to floats, or from "
            f"integers to integers, not from {in_types} to {out_types}."
        )
    varies = tuple(map(trace.is_unknown, outputs))
    program, residuals = trace.finish(pick(varies, outputs))
    linear = LinearMap(program, tuple(in_types), tuple(out_types), varies)
    return Transposed(linear, in_tree, out_tree, residuals)
