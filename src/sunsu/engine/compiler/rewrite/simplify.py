"""Rewrites a program into primitives that can be lowered, and removes repeated and dead work.

It is one more trace: the program runs under it once, so the time taken is linear.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import permutations

from sunsu.engine.base.dtypes import I64
from sunsu.engine.compiler.lowering import can_lower
from sunsu.engine.compiler.rewrite.counters import counted_scan
from sunsu.engine.compiler.rewrite.guarded_updates import guarded
from sunsu.engine.compiler.rewrite.joined_pads import Padded, along_one_axis, side_by_side
from sunsu.engine.compiler.rewrite.precompute import precomputed_scan
from sunsu.engine.compiler.rewrite.sparse_sums import Sparse, Update
from sunsu.engine.core import (
    Array,
    Atom,
    ConcreteArray,
    Equation,
    Literal,
    Params,
    Primitive,
    Program,
    Shape,
    StagingTrace,
    constant,
    map_programs,
    memoised,
    prune,
)
from sunsu.engine.core.rules import Results
from sunsu.engine.core.staging import JitTracer
from sunsu.engine.primitives import elementwise

# An array constant that a rule made, as opposed to one of the user's, which is an input.
table = Primitive("table", infer=lambda type, data: type)

_FEW = 64  # Elements below which updating an array in place saves nothing.


def _identity(value: Array) -> Hashable:
    if isinstance(value, JitTracer):
        return value.variable
    assert isinstance(value, ConcreteArray)
    return value.type, value.buffer.tobytes()


class _Simplifier(StagingTrace):
    def __init__(self) -> None:
        super().__init__("the compiler")
        self.known: dict[Hashable, Results] = {}
        self.producers: dict[Atom, tuple[str, Sequence[Array], Params]] = {}
        self.sparse: dict[Atom, Sparse] = {}
        self.terms: dict[Hashable, Sequence[Array]] = {}  # Of each sum, however it was rewritten.

    def atom(self, value: Array) -> Atom:
        if isinstance(value, ConcreteArray):
            if not value.type.ndim or not value.type.nbytes:
                return Literal(value)
            value = table(type=value.type, data=value.buffer.tobytes())
        return super().atom(value)

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Results:
        if primitive.holds_programs or primitive.effects or primitive.name == "barrier":
            return self._rewrite(primitive, args, params)
        key = (primitive, *map(_identity, args), *params.items())
        if key not in self.known:
            self.known[key] = result = self._rewrite(primitive, args, params)
            if primitive is elementwise.add and isinstance(result, JitTracer):
                self.terms[_identity(result)] = args
        return self.known[key]

    def _rewrite(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Results:
        if not can_lower(primitive, [arg.type for arg in args], params):
            if primitive.expand is not None:
                expanded = primitive.expand(*args, **params)
                if expanded is not NotImplemented:
                    return expanded
            elif isinstance(params.get("program"), Program):
                return params["program"](*args)
        elif primitive.name == "scan" and (counted := counted_scan(primitive, args, **params)):
            return counted
        elif primitive.holds_programs:
            params = map_programs(simplify, params)
            if primitive.name == "scan" and (split := precomputed_scan(primitive, args, **params)):
                return split
        elif primitive is elementwise.add and (total := self._sum(*args)) is not None:
            return total
        elif primitive.name in ("negate", "absolute") and self._producer(*args)[0] == "negate":
            (x,) = self._producer(*args)[1]  # So `f(x)` and `f(-x)` may share their work.
            return x if primitive.name == "negate" else primitive(x)
        elif primitive is elementwise.multiply and (masked := self._masked(*args)) is not None:
            return masked
        elif (
            primitive is elementwise.select and (kept := guarded(self._producer, *args)) is not None
        ):
            return kept
        results = super().process(primitive, args, params)
        if not primitive.multiple_results:
            self.producers[results.variable] = primitive.name, args, params
            self._note_sparse(results, self._as_updates(primitive.name, args, params, results))
        return results

    def _producer(self, value: Array) -> tuple[str, Sequence[Array], Params]:
        if not isinstance(value, JitTracer) or value.variable not in self.producers:
            return "", (), {}
        return self.producers[value.variable]

    def _masked(self, left: Array, right: Array) -> Array | None:
        """`x * mask.astype(float)` as a select. Programs rely on XLA's doing so, to hide NaNs."""
        for mask, x in ((left, right), (right, left)):
            name, args, _ = self._producer(mask)
            if name != "convert" or args[0].type.kind != "b" or x.type.kind != "f":
                continue
            if mask.shape == elementwise.broadcast_shape("multiply", [left.type, right.type]):
                return elementwise.select(args[0], x, elementwise.like(mask, 0))
        return None

    def _is_zero(self, value: Array) -> bool:
        name, args, _ = self._producer(value)
        if name == "broadcast":
            return self._is_zero(args[0])
        return (
            isinstance(value, ConcreteArray) and value.type.kind != "k" and not value.buffer.any()
        )

    def _sparse(self, value: Array) -> Sparse | None:
        if isinstance(value, JitTracer) and value.variable in self.sparse:
            return self.sparse[value.variable]
        return Sparse() if self._is_zero(value) else None

    def _note_sparse(self, value: Array, form: Sparse | None) -> None:
        if form is not None and form.is_short and isinstance(value, JitTracer):
            self.sparse[value.variable] = form

    def _as_updates(
        self, name: str, args: Sequence[Array], params: Params, result: Array
    ) -> Sparse | None:
        """A result as zeros with a few updates, if it is that."""
        if name == "scatter" and params["combine"] == "add" and (base := self._sparse(args[0])):
            options = params["axes"], params["mode"], params["unique"]
            return base.then(Update(args[1], tuple(args[2:]), *options))
        if name != "pad" or not self._is_zero(args[1]) or not 0 < 8 * args[0].size <= result.size:
            return None
        if any(min(low, high) < 0 or gap for low, high, gap in params["config"]):
            return None
        starts = tuple(constant(low, I64) for low, _, _ in params["config"])
        return Sparse().then(Update(args[0], starts, tuple(range(result.ndim)), "clip", True))

    def _padded(self, value: Array, shape: Shape) -> Padded | None:
        name, args, params = self._producer(value)
        is_pad = name == "pad" and value.shape == shape and self._is_zero(args[1])
        return along_one_axis(args[0], params["config"]) if is_pad else None

    def _sum(self, left: Array, right: Array) -> Array | None:
        """A quicker way to a sum of which a term is mostly zeros."""
        if left.size <= _FEW or left.shape != right.shape:
            return None
        joined = self._joined_sum(left, right)
        return self._sparse_sum(left, right) if joined is None else joined

    def _joined_sum(self, left: Array, right: Array) -> Array | None:
        """A sum whose last two terms are pads that complete each other, with those joined."""
        for total, term in ((left, right), (right, left)):
            if (last := self._padded(term, term.shape)) is None:
                continue
            if (whole := side_by_side(self._padded(total, term.shape), last)) is not None:
                return whole
            for rest, earlier in permutations(self.terms.get(_identity(total), ()), 2):
                if (whole := side_by_side(self._padded(earlier, term.shape), last)) is not None:
                    return elementwise.add(rest, whole)
        return None

    def _sparse_sum(self, left: Array, right: Array) -> Array | None:
        """A sum of which one term is sparse, as updates of the other."""
        for total, term in ((left, right), (right, left)):
            if (form := self._sparse(term)) and form.is_worth_adding_to(total):
                result, base = form.added_to(total), self._sparse(total)
                self._note_sparse(result, base and base.plus(form))
                return result
        return None


def _updates_last(equations: Sequence[Equation]) -> list[Equation]:
    """Delay each scatter until its result is needed, so that readers of the old array go first.

    So do thin slices that come later, as the edges do in `x.at[0].set(x[1]).at[-1].set(x[-2])`.
    """
    ordered: list[Equation] = []
    waiting: dict[Atom, Equation] = {}
    slices: dict[Atom, list[Equation]] = defaultdict(list)
    for equation in equations:
        if equation.primitive.name == "slice":
            slices[equation.inputs[0]].append(equation)
    for equation in equations:
        if waiting:
            ordered.extend(waiting.pop(atom) for atom in equation.inputs if atom in waiting)
        if equation.primitive.name == "scatter":
            waiting[equation.outputs[0]] = equation
            ordered += _thin(slices.pop(equation.inputs[0], []), equation.outputs[0].type.size)
        else:
            ordered.append(equation)
    return list(dict.fromkeys([*ordered, *waiting.values()]))


def _thin(slices: Sequence[Equation], size: int) -> list[Equation]:
    """The slices that are much cheaper to copy, all together, than the array of that `size`."""
    return [each for each in slices if 8 * len(slices) * each.outputs[0].type.size <= size]


@memoised
def simplify(program: Program) -> Program:
    """An equivalent program with calls inlined, and only primitives that the back end knows."""
    every_output = (True,) * len(program.outputs)
    with _Simplifier() as trace:
        inputs = [trace.new_input(each) for each in program.input_types]
        staged = trace.finish(prune(program, every_output)[0](*inputs))
    assert not staged.captured, "an expand rule closed over a traced value"
    pruned, _ = prune(staged.program, every_output)
    return Program(pruned.inputs, _updates_last(pruned.equations), pruned.outputs)
