"""`scan`: a loop of known length that carries a state and stacks a result from each step."""

from collections.abc import Callable, Sequence

from sunsu.engine import core
from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import is_symbolic_dim, surely_at_least
from sunsu.engine.base.trees import PyTreeDef, leaf_names, tree_map
from sunsu.engine.control.bodies import WrappedBody, flatten_operand, settle_carry, trace_body
from sunsu.engine.control.scan_rules import apply_scan, element, stack
from sunsu.engine.core import Array, ArrayType, Program, PyTree, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.records import LoopInputs, LoopOutputs, Scan
from sunsu.engine.core.references import holds_references
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.guards.record import before_loop
from sunsu.engine.transforms.functions import Function, Traced, check_callable


@short_tracebacks
def scan(
    f: Callable[[PyTree, PyTree], PyTree],
    init: PyTree,
    xs: PyTree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[PyTree, PyTree]:
    """Loop `carry, y = f(carry, x)` along the leading axis of `xs`, in native code.

    Keep a random key in the carry and split it at each step, or scan over `random.split(key, n)`: a
    key that `f` closes over gives every step the same numbers. The gradient stores values from each
    step, unless `f` is wrapped in `checkpoint`.

    Args:
        f: the step. It is traced once, and must keep the carry's structure, shapes and dtypes.
        init: the first carry.
        xs: a pytree of arrays that agree on their leading axis, or None.
        length: the number of steps, needed only if `xs` has no leaves.
        reverse: go from the last element to the first. The ys stay in the order of `xs`.
        unroll: accepted as a hint. It never changes a result, and the compiler needs none.

    Returns:
        The last carry, and the ys stacked along a leading axis.

    Example:
        >>> total, running = lax.scan(lambda total, x: (total + x,) * 2, 0, jnp.array([1, 2, 3]))
        >>> print(total, running)
        6 [1 3 6]
    """
    check_callable(f, "scan")
    check_unroll(unroll)
    if holds_references(xs):
        return library.references.scan_lending(f, init, xs, length, reverse)
    arrays, xs_tree = flatten_operand(xs, "xs")
    length = common_length(arrays, xs_tree, length, "scan")
    if isinstance(f, WrappedBody):
        return f.scan(init, xs, length, reverse)
    if active.settings.jax_disable_jit and length:
        return _in_python(f, init, arrays, xs_tree, length, reverse)
    carry, carry_tree = flatten_operand(init, "init")
    x_types = [x.type.row() for x in arrays]

    def trace(types: list[ArrayType]) -> tuple[Traced, PyTreeDef]:
        body = trace_body(f, [carry_tree, xs_tree], types + x_types, "scan")
        if len(parts := body.out_tree.children()) != 2:
            raise TypeError(
                f"{user_source()}: scan body output must be a pair (carry, y), got "
                f"{body.out_tree}. With nothing to stack, return (carry, None)."
            )
        return body, parts[0]

    body, carry = settle_carry(trace, carry, carry_tree, "scan")
    before_loop(body.program, carry, arrays, length)
    found = run_scan(body.program, LoopInputs(body.captured, carry, arrays), length, bool(reverse))
    return carry_tree.unflatten(found.carry), body.out_tree.children()[1].unflatten(found.ys)


def check_unroll(unroll: int | bool) -> None:
    """Reject an `unroll` that JAX would."""
    if core.concrete_value(unroll, "The `unroll` of a loop") < 0:
        raise ValueError(f"`unroll` must be a bool or a non-negative int, not {unroll}.")


def common_length(xs: Sequence[Array], tree: PyTreeDef, length: int | None, name: str) -> int:
    """The size of the leading axis that all of `xs` share, which `length` may state too."""
    sizes = {x.shape[0] if x.ndim else None for x in xs}
    if length is not None:
        stated = core.concrete_value(length, f"The `length` of {name}")
        sizes.add(stated if is_symbolic_dim(stated) else int(stated))
    if not sizes:
        raise ValueError(f"{name} got no values to scan over and `length` not provided.")
    if None in sizes or len(sizes) > 1:
        problem = "no leading axis" if None in sizes else "different leading axis sizes"
        found = [f"{leaf} is {x.type}" for leaf, x in zip(leaf_names(tree, "xs"), xs)]
        found += [] if length is None else [f"length is {length}"]
        raise ValueError(f"{user_source()}: {name} got values with {problem}: {', '.join(found)}.")
    (size,) = (each for each in sizes if each is not None)
    if size < 0:
        raise ValueError(f"The `length` of {name} cannot be negative, got {size}.")
    if surely_at_least(size, 2**63):
        raise OverflowError(f"The `length` of {name} must be below 2**63, got {size}.")
    return size


def run_scan(
    body: Program, operands: LoopInputs[Array], length: int, reverse: bool = False
) -> LoopOutputs[Array]:
    """Scan a staged body."""
    loop = Scan(body, length, reverse, len(operands.constants), len(operands.carry))
    return apply_scan(loop, operands)


def _in_python(
    f: Function, carry: PyTree, xs: Sequence[Array], tree: PyTreeDef, length: int, reverse: bool
) -> tuple[PyTree, PyTree]:
    direction, ys = -1 if reverse else 1, []
    for index in range(length)[::direction]:
        carry, y = f(carry, tree.unflatten([element(x, index) for x in xs]))
        ys.append(y)
    return carry, tree_map(lambda *steps: stack(list(map(core.as_array, steps))), *ys[::direction])
