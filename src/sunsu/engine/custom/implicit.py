"""Solutions of equations, differentiated by the implicit function theorem.

The derivative comes from the equation that a solution satisfies, not from the steps that found it,
so the solver may be any code at all. Each primitive holds its solver as `program`, which is all
that runs when no derivative is taken. Those in its `system` take the same constants.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from sunsu.engine import core
from sunsu.engine.base.trees import PyTreeDef, tree_structure
from sunsu.engine.control import bodies
from sunsu.engine.core import Array, MultiPrimitive, Program, PyTree, Rule, user_source
from sunsu.engine.core.rules import Batched, Derived, Operand, Tangent
from sunsu.engine.core.types import ArrayType, Linear, Zero
from sunsu.engine.primitives.elementwise import add_tangents, cast, instantiate, negate
from sunsu.engine.primitives.varying import varying_as_results
from sunsu.engine.transforms.batch import BatchAxis, batch_beyond
from sunsu.engine.transforms.derivatives import linear_transpose, linearize
from sunsu.engine.transforms.flags import Flags
from sunsu.engine.transforms.functions import Traced, stage_function
from sunsu.engine.transforms.jvp import jvp_flat

T = TypeVar("T")
Function: TypeAlias = Callable[[PyTree], PyTree]
Solver: TypeAlias = Callable[[Function, PyTree], PyTree]


class System(NamedTuple):
    """The equation that a solution satisfies, and the second solver that derivatives need."""

    function: Program  # The linear operator, or the function whose root is sought.
    solver: Program | None  # For the transposed operator, or for the function's linearisation.
    constant_count: int
    symmetric: bool = False

    def groups(self, items: Sequence[T]) -> list[list[T]]:
        """What belongs to the constants, and what to the right-hand side or the guess."""
        return core.cut(items, self.constant_count)


def custom_linear_solve(
    matvec: Function,
    b: PyTree,
    solve: Solver,
    transpose_solve: Solver | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> PyTree:
    """The `x` for which `matvec(x) == b`, with derivatives that are further solves.

    Args:
        matvec: a linear function. Derivatives reach whatever it closes over.
        b: the right-hand side, a pytree of arrays.
        solve: `solve(matvec, b)` finds `x`. It is never differentiated.
        transpose_solve: the same for the transposed function. Reverse mode needs it.
        symmetric: whether `matvec` is its own transpose, so that `solve` serves for both.
        has_aux: whether the solvers return `(x, aux)`.
    """
    arrays, tree = bodies.flatten_operand(b, "b")
    name = "custom_linear_solve"
    arrays = _varying_as(matvec, tree, arrays, name, "matvec")
    forwards = functools.partial(solve, matvec)
    solver = _stage_solver(forwards, tree, arrays, has_aux, name, "solve")
    found = solver.program.output_types
    if any(x.dtype != each.dtype for x, each in zip(arrays, found)):  # Such as an integer `b`.
        arrays = [cast(x, each.dtype) for x, each in zip(arrays, found)]
        solver = _stage_solver(forwards, tree, arrays, has_aux, name, "solve")
    staged = [solver, _stage_solver(matvec, tree, arrays, False, name, "matvec")]
    if transpose_solve is not None:
        example = tree.unflatten(arrays)
        vecmat = matvec if symmetric else lambda y: linear_transpose(matvec, example)(y)[0]
        backwards = functools.partial(transpose_solve, vecmat)
        staged.append(_stage_solver(backwards, tree, arrays, has_aux, name, "transpose_solve"))
    elif symmetric:
        staged.append(solver)
    (program, operator, *transposed), constants = bodies.share_captures(staged)
    system = System(operator, next(iter(transposed), None), len(constants), bool(symmetric))
    results = linear_solve(*constants, *arrays, program=program, system=system)
    return solver.out_tree.unflatten(results)


def custom_root(
    f: Function,
    initial_guess: PyTree,
    solve: Solver,
    tangent_solve: Solver,
    has_aux: bool = False,
) -> PyTree:
    """An `x` for which `f(x)` is zero, with derivatives with respect to what `f` closes over.

    Args:
        f: a function whose result has the structure and shapes of its argument.
        initial_guess: where `solve` starts.
        solve: `solve(f, initial_guess)` finds `x`. It is never differentiated.
        tangent_solve: `tangent_solve(g, y)` finds the `x` for which the linear `g(x) == y`.
        has_aux: whether `solve` returns `(x, aux)`.
    """
    guess, tree = bodies.flatten_operand(initial_guess, "initial_guess")
    name = "custom_root"
    guess = _varying_as(f, tree, guess, name, "f")
    solver = _stage_solver(functools.partial(solve, f), tree, guess, has_aux, name, "solve")
    residual = _stage_solver(f, tree, guess, False, name, "f")

    def correct(x: PyTree, y: PyTree) -> PyTree:
        return tangent_solve(linearize(f, x)[1], y)

    corrector = _stage_solver(correct, tree, guess, False, name, "tangent_solve", arity=2)
    (program, function, tangent), constants = bodies.share_captures([solver, residual, corrector])
    system = System(function, tangent, len(constants))
    return solver.out_tree.unflatten(root(*constants, *guess, program=program, system=system))


def _varying_as(
    function: Callable[..., PyTree], tree: PyTreeDef, arrays: Sequence[Array], name: str, role: str
) -> list[Array]:
    """Inside `shard_map`, each device has its own unknown if it has its own equation."""
    return varying_as_results(
        arrays, lambda xs: _stage_solver(function, tree, xs, False, name, role).program.output_types
    )


def _stage_solver(
    function: Callable[..., PyTree],
    tree: PyTreeDef,
    arrays: Sequence[Array],
    has_aux: bool,
    name: str,
    role: str,
    arity: int = 1,
) -> Traced:
    """Stage a function whose arguments and result all have the structure and shapes of `arrays`."""
    arguments = tree_structure(((0,) * arity, {})).compose(tree)
    traced = stage_function(function, arguments, bodies.types_of(arrays) * arity, name)
    out_tree = traced.out_tree
    if has_aux:
        if len(out_tree.children()) != 2:
            raise TypeError(f"With has_aux, {role} must return (solution, aux), not {out_tree}.")
        out_tree = out_tree.children()[0]
    bodies.check_structure(out_tree, tree, f"the input and the output of {role}() in {name}")
    shapes = [each.shape for each in traced.program.output_types[: len(arrays)]]
    if shapes != [x.shape for x in arrays]:
        raise ValueError(
            f"{user_source()}: {role}() output shapes in {name} must match its input's, but it "
            f"turned {[x.shape for x in arrays]} into {shapes}."
        )
    return traced


def _infer(*types: ArrayType, program: Program, system: System) -> list[ArrayType]:
    bodies.check_operands("An implicit solve", types, program)
    return program.output_types


def _drift(
    system: System, primals: list[Array], tangents: list[Tangent], results: list[Array]
) -> list[Tangent]:
    """Minus the change in the system's function at the solution that the constants cause."""
    (constants, unknowns), (changes, _) = system.groups(primals), system.groups(tangents)
    solution = results[: len(unknowns)]
    if all(isinstance(each, Zero) for each in changes):
        return [Zero(x.type.tangent()) for x in solution]
    _, changes = jvp_flat(lambda *moving: system.function(*moving, *solution), constants, changes)
    return [each if isinstance(each, Zero) else negate(each) for each in changes]


def _with_aux(results: list[Array], tangents: Sequence[Tangent]) -> Derived:
    """Results and tangents. Results beyond the solution are auxiliary, and have none."""
    return results, [*tangents, *(Zero(aux.type.tangent()) for aux in results[len(tangents) :])]


def _linear_solve_jvp(
    primals: list[Array], tangents: list[Tangent], program: Program, system: System
) -> Derived:
    """From A x = b follows A dx = db - dA x."""
    solve = functools.partial(linear_solve, program=program, system=system)
    (constants, _), (_, db) = system.groups(primals), system.groups(tangents)
    results = solve(*primals)
    drift = _drift(system, primals, tangents, results)
    sides = [instantiate(add_tangents(*pair)) for pair in zip(db, drift)]
    return _with_aux(results, solve(*constants, *sides)[: len(sides)])


@core.memoised
def _transposed_operator(matvec: Program, constant_count: int) -> Program:
    def vecmat(constants: Sequence[Array], y: Sequence[Array]) -> Sequence[Array]:
        return linear_transpose(lambda *x: matvec(*constants, *x), *y)(y)

    return bodies.stage_groups(vecmat, *core.cut(matvec.input_types, constant_count))


def _linear_solve_transpose(
    cotangents: list[Tangent], *args: Operand, program: Program, system: System
) -> list[Array | None]:
    constants, b = system.groups(args)
    if system.solver is None:
        raise TypeError(
            "transpose_solve required for backwards mode automatic differentiation of "
            "custom_linear_solve: pass it, or symmetric=True."
        )
    if any(isinstance(each, Linear) for each in constants):
        raise NotImplementedError("A linear solve is linear in its right-hand side only.")
    swapped, sides = system._replace(solver=program), map(instantiate, cotangents[: len(b)])
    if not system.symmetric:
        swapped = swapped._replace(function=_transposed_operator(system.function, len(constants)))
    results = linear_solve(*constants, *sides, program=system.solver, system=swapped)
    return [*[None] * len(constants), *results[: len(b)]]


def _root_jvp(
    primals: list[Array], tangents: list[Tangent], program: Program, system: System
) -> Derived:
    """From f(c, x) = 0 follows (df/dx) dx = -(df/dc) dc."""
    constants, guess = system.groups(primals)
    results = root(*primals, program=program, system=system)
    drift = _drift(system, primals, tangents, results)
    if system.solver is None or all(isinstance(each, Zero) for each in drift):
        return _with_aux(results, drift)
    changes = system.solver(*constants, *results[: len(guess)], *map(instantiate, drift))
    return _with_aux(results, changes)


def _solving(name: str, jvp: Rule, transpose: Rule | None = None) -> MultiPrimitive:
    def batch(
        axis: BatchAxis, batched: Flags, *args: Array, program: Program, system: System
    ) -> Batched:
        """Whatever is batched, the solution is, and so is everything of its kind."""
        params = {"program": program, "system": system}
        return batch_beyond(system.constant_count, primitive, axis, batched, *args, **params)

    primitive = MultiPrimitive(name, _infer, jvp=jvp, transpose=transpose, batch=batch)
    primitive.expand, primitive.holds_programs = lambda *args, program, system: program(*args), True
    return primitive


linear_solve = _solving("custom_linear_solve", _linear_solve_jvp, _linear_solve_transpose)
root = _solving("custom_root", _root_jvp)
