"""Reading dimensions, shapes and constraints from text. It is parsed, and never evaluated."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.sizes import as_size
from sunsu.engine.base.trees import tree_flatten
from sunsu.engine.core import PyTree, Shape, type_of
from sunsu.engine.symbolic import polynomials
from sunsu.engine.symbolic.bounds import Prover
from sunsu.engine.symbolic.dimensions import Algebra, Dimension
from sunsu.engine.symbolic.polynomials import OPERATIONS, Factor, Polynomial, subtract
from sunsu.engine.transforms.abstract import ShapeDtypeStruct

_HIGHEST_POWER = 32
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class Constraint(NamedTuple):
    """`difference` is zero, or at least zero."""

    text: str
    difference: Polynomial
    is_equality: bool


def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(f"({text.replace('^', '**')}\n)", mode="eval").body
    except SyntaxError:
        raise ValueError(f"Cannot parse the symbolic shape or constraint {text!r}.") from None


class SymbolicScope(Algebra):
    """The constraints that some dimensions share, such as `"a >= b"` and `"mod(a, 8) == 0"`.

    The left side of an equality is one term, which the right side replaces wherever it occurs.
    """

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        if isinstance(constraints_str, str):
            raise ValueError(f"Constraints are a sequence of strings, not {constraints_str!r}.")
        super().__init__()
        self.constraints: list[Constraint] = []
        for text in constraints_str:
            self._constrain(text)

    def _constrain(self, text: str) -> None:
        if len(parts := re.split("(==|>=|<=)", text)) != 3:
            raise ValueError(f"The constraint {text!r} must have one of ==, >= and <=.")
        left, right = map(self.terms, parts[::2])
        difference = subtract(right, left) if parts[1] == "<=" else subtract(left, right)
        self.constraints.append(Constraint(text, difference, parts[1] == "=="))
        facts = [each.difference for each in self.constraints]
        facts += [subtract((), each.difference) for each in self.constraints if each.is_equality]
        self.prover = Prover(facts)
        if any(self.prover.highest(fact) < 0 for fact in facts):
            raise ValueError(f"Unsatisfiable constraint: no sizes meet {text!r}.")
        if parts[1] == "==" and difference:
            if len(left) != 1 or not left[0][0]:
                raise ValueError(f"The left side of the equality {text!r} must be a single term.")
            self.rewrites.append((left[0], right))

    def terms(self, size: int | str) -> Polynomial:
        """The polynomial of a size of this scope, or of the text of one."""
        return self.polynomial(self.parse(size) if isinstance(size, str) else size) or ()

    def parse(self, text: str) -> int:
        """One size."""
        return self.read(_parsed(text))

    def read(self, node: ast.expr) -> int:
        """The size that a node of Python's syntax tree stands for."""
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.Name(name) if name != "_":
                return self.size(polynomials.alone(Factor(name)))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return -self.read(operand) if isinstance(sign, ast.USub) else self.read(operand)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if power <= _HIGHEST_POWER:
                return self.read(base) ** power
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self.read(left), self.read(right))
            case ast.Call(ast.Name(name), [left, right], []) if name in OPERATIONS:
                return OPERATIONS[name](self.read(left), self.read(right))
        raise ValueError(
            f"Cannot parse {ast.unparse(node)!r} as a dimension. It may have integers, variables, "
            f"+, -, *, ^ and the functions {', '.join(OPERATIONS)}."
        )

    def __repr__(self) -> str:
        return f"SymbolicScope({[each.text for each in self.constraints]})"


def _scope_for(constraints: Sequence[str], scope: SymbolicScope | None) -> SymbolicScope:
    if scope is not None and constraints:
        raise ValueError("Pass either constraints or a scope, which has constraints of its own.")
    return scope or SymbolicScope(constraints)


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> Shape:
    """A shape with symbolic dimensions, from text such as `"batch, 2*n, 3"`.

    Args:
        shape_spec: sizes between commas. `_` takes a size from `like`, and a final `...` or None
            all the remaining ones.
        constraints: what may be assumed of the variables, beyond that each is at least 1.
        scope: the `.scope` of dimensions that these are to be combined with.
    """
    if not isinstance(shape_spec, str | None):
        raise ValueError(f"A symbolic shape is a string or None, not {shape_spec!r}.")
    scope, parsed = (
        _scope_for(constraints, scope),
        _parsed("..." if shape_spec is None else shape_spec),
    )
    nodes = parsed.elts if isinstance(parsed, ast.Tuple) else [parsed]
    if like is not None and nodes and ast.unparse(nodes[-1]) == "...":
        nodes[-1:] = [ast.Name("_")] * (len(like) - len(nodes) + 1)
    if like is not None and len(nodes) != len(like):
        raise ValueError(f"The symbolic shape {shape_spec!r} does not have the rank of {like}.")
    sizes = []
    for node, known in zip(nodes, like or [None] * len(nodes)):
        is_placeholder = ast.unparse(node) in ("_", "...")
        if is_placeholder and (known is None or not isinstance(node, ast.Name)):
            raise ValueError(
                f"A placeholder in {shape_spec!r} needs a size from like=, and ... must come last."
            )
        sizes.append(as_size(known) if is_placeholder else scope.read(node))
        if isinstance(sizes[-1], int) and isinstance(known, int) and sizes[-1] != known:
            raise ValueError(f"The symbolic shape {shape_spec!r} does not match {like}.")
    return tuple(sizes)


def symbolic_args_specs(
    args: PyTree,
    shapes_specs: PyTree,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
) -> PyTree:
    """A `ShapeDtypeStruct` for each array in `args`, with the shapes in a prefix tree of texts."""
    scope = _scope_for(constraints, scope)
    if isinstance(args, tuple) and isinstance(shapes_specs, list):
        shapes_specs = tuple(shapes_specs)
    specs, prefix = tree_flatten(shapes_specs, lambda spec: spec is None)
    structs = [
        ShapeDtypeStruct(symbolic_shape(spec, scope=scope, like=each.shape), each.dtype)
        for spec, subtree in zip(specs, prefix.flatten_up_to(args))
        for each in map(type_of, tree_flatten(subtree)[0])
    ]
    return tree_flatten(args)[1].unflatten(structs)


def symbolic_dim_bounds(dimension: Any) -> tuple[float, float]:
    """The least and the greatest value that a size can have, as far as they can be proved."""
    if isinstance(dimension, Dimension):
        return dimension.bounds()
    return operator.index(dimension), operator.index(dimension)
