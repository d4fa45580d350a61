"""Solutions of equations, differentiated by the implicit function theorem.

The derivative comes from the equation that a solution satisfies, not from the steps that found it,
so the solver may be any code at all. Each primitive holds its solver as `program`, which is all
that runs when no derivative is taken. Its other programs take the same constants.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from sunsu.engine.base.trees import PyTreeDef, tree_structure
from sunsu.engine.control.bodies import (
    check_operands,
    check_structure,
    flatten_operand,
    share_captures,
    stage_groups,
    types_of,
)
from sunsu.engine.core import (
    Array,
    ArrayType,
    Linear,
    Primitive,
    Program,
    PyTree,
    Zero,
    cut,
    memoised,
    user_source,
)
from sunsu.engine.primitives.elementwise import add_tangents, cast, instantiate, negate
from sunsu.engine.primitives.varying import varying_as_results
from sunsu.engine.transforms.batch import BatchAxis, batch_program, stack_all
from sunsu.engine.transforms.derivatives import linear_transpose, linearize
from sunsu.engine.transforms.flags import Flags
from sunsu.engine.transforms.functions import Traced, stage_function
from sunsu.engine.transforms.jvp import jvp_flat


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[[Any, Any], Any],
    transpose_solve: Callable[[Any, Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The `x` for which `matvec(x) == b`, with derivatives that are further solves.

    Args:
        matvec: a linear function. Derivatives reach whatever it closes over.
        b: the right-hand side, a pytree of arrays.
        solve: `solve(matvec, b)` finds `x`. It is never differentiated.
        transpose_solve: the same for the transposed function. Reverse mode needs it.
        symmetric: whether `matvec` is its own transpose, so that `solve` serves for both.
        has_aux: whether the solvers return `(x, aux)`.
    """
    arrays, tree = flatten_operand(b, "b")
    name = "custom_linear_solve"
    arrays = _varying_as(matvec, tree, arrays, name, "matvec")
    solver = _stage_solver(functools.partial(solve, matvec), tree, arrays, has_aux, name, "solve")
    found = solver.program.output_types
    if any(x.dtype != each.dtype for x, each in zip(arrays, found)):  # Such as an integer `b`.
        arrays = [cast(x, each.dtype) for x, each in zip(arrays, found)]
        solver = _stage_solver(
            functools.partial(solve, matvec), tree, arrays, has_aux, name, "solve"
        )
    staged = [solver, _stage_solver(matvec, tree, arrays, False, name, "matvec")]
    if transpose_solve is not None:
        example = tree.unflatten(arrays)
        vecmat = matvec if symmetric else lambda y: linear_transpose(matvec, example)(y)[0]
        backwards = functools.partial(transpose_solve, vecmat)
        staged.append(_stage_solver(backwards, tree, arrays, has_aux, name, "transpose_solve"))
    elif symmetric:
        staged.append(solver)
    (program, operator, *transposed), constants = share_captures(staged)
    results = linear_solve(
        *constants,
        *arrays,
        program=program,
        matvec=operator,
        transposed=transposed[0] if transposed else None,
        symmetric=bool(symmetric),
        constant_count=len(constants),
    )
    return solver.out_tree.unflatten(results)


def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[[Any, Any], Any],
    tangent_solve: Callable[[Any, Any], Any],
    has_aux: bool = False,
) -> Any:
    """An `x` for which `f(x)` is zero, with derivatives with respect to what `f` closes over.

    Args:
        f: a function whose result has the structure and shapes of its argument.
        initial_guess: where `solve` starts.
        solve: `solve(f, initial_guess)` finds `x`. It is never differentiated.
        tangent_solve: `tangent_solve(g, y)` finds the `x` for which the linear `g(x) == y`.
        has_aux: whether `solve` returns `(x, aux)`.
    """
    guess, tree = flatten_operand(initial_guess, "initial_guess")
    name = "custom_root"
    guess = _varying_as(f, tree, guess, name, "f")
    solver = _stage_solver(functools.partial(solve, f), tree, guess, has_aux, name, "solve")
    residual = _stage_solver(f, tree, guess, False, name, "f")

    def correct(x: Any, y: Any) -> Any:
        return tangent_solve(linearize(f, x)[1], y)

    corrector = _stage_solver(correct, tree, guess, False, name, "tangent_solve", arity=2)
    programs, constants = share_captures([solver, residual, corrector])
    params = dict(zip(("program", "residual", "tangent_solve"), programs))
    return solver.out_tree.unflatten(
        root(*constants, *guess, **params, constant_count=len(constants))
    )


def _varying_as(
    function: Callable[..., PyTree], tree: PyTreeDef, arrays: Sequence[Array], name: str, role: str
) -> list[Array]:
    """Inside `shard_map`, each device has its own unknown if it has its own equation."""
    return varying_as_results(
        arrays, lambda xs: _stage_solver(function, tree, xs, False, name, role).program.output_types
    )


def _stage_solver(
    function: Callable[..., Any],
    tree: PyTreeDef,
    arrays: Sequence[Array],
    has_aux: bool,
    name: str,
    role: str,
    arity: int = 1,
) -> Traced:
    """Stage a function whose arguments and result all have the structure and shapes of `arrays`."""
    arguments = tree_structure(((0,) * arity, {})).compose(tree)
    traced = stage_function(function, arguments, types_of(arrays) * arity, name)
    out_tree = traced.out_tree
    if has_aux:
        if len(out_tree.children()) != 2:
            raise TypeError(f"With has_aux, {role} must return (solution, aux), not {out_tree}.")
        out_tree = out_tree.children()[0]
    check_structure(out_tree, tree, f"the input and the output of {role}() in {name}")
    shapes = [each.shape for each in traced.program.output_types[: len(arrays)]]
    if shapes != [x.shape for x in arrays]:
        raise ValueError(
            f"{user_source()}: {role}() output shapes in {name} must match its input's, but it "
            f"turned {[x.shape for x in arrays]} into {shapes}."
        )
    return traced


def _infer(*types: ArrayType, program: Program, **params: Any) -> list[ArrayType]:
    check_operands("An implicit solve", types, program)
    return program.output_types


def _run_solver(*args: Array, program: Program, **params: Any) -> list[Array]:
    return program(*args)


def _drift(equation: Program, constants: Any, tangents: Any, solution: Any) -> list[Any]:
    """Minus the change in `equation(constants, solution)` that the constants' tangents cause."""
    if all(isinstance(each, Zero) for each in tangents):
        return [Zero(x.type.tangent()) for x in solution]
    _, changes = jvp_flat(lambda *moving: equation(*moving, *solution), constants, tangents)
    return [each if isinstance(each, Zero) else negate(each) for each in changes]


def _with_aux(results: list[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
    """Results and tangents. Results beyond the solution are auxiliary, and have none."""
    return results, [*tangents, *(Zero(aux.type.tangent()) for aux in results[len(tangents) :])]


def _linear_solve_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    """From A x = b follows A dx = db - dA x."""
    count = params["constant_count"]
    (constants, b), (dconstants, db) = cut(primals, count), cut(tangents, count)
    results = linear_solve(*primals, **params)
    drift = _drift(params["matvec"], constants, dconstants, results[: len(b)])
    sides = [instantiate(add_tangents(*pair)) for pair in zip(db, drift)]
    return _with_aux(results, linear_solve(*constants, *sides, **params)[: len(b)])


@memoised
def _transposed_operator(matvec: Program, constant_count: int) -> Program:
    def vecmat(constants: Any, y: Any) -> Any:
        return linear_transpose(lambda *x: matvec(*constants, *x), *y)(y)

    return stage_groups(vecmat, *cut(matvec.input_types, constant_count))


def _linear_solve_transpose(cotangents: Sequence[Any], *args: Any, **params: Any) -> list[Any]:
    constants, b = cut(args, params["constant_count"])
    if params["transposed"] is None:
        raise TypeError(
            "transpose_solve required for backwards mode automatic differentiation of "
            "custom_linear_solve: pass it, or symmetric=True."
        )
    if any(isinstance(each, Linear) for each in constants):
        raise NotImplementedError("A linear solve is linear in its right-hand side only.")
    swapped = params | {"program": params["transposed"], "transposed": params["program"]}
    if not params["symmetric"]:
        swapped["matvec"] = _transposed_operator(params["matvec"], len(constants))
    results = linear_solve(*constants, *map(instantiate, cotangents[: len(b)]), **swapped)
    return [None] * len(constants) + results[: len(b)]


def _root_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    """From f(c, x) = 0 follows (df/dx) dx = -(df/dc) dc."""
    constants, guess = cut(primals, params["constant_count"])
    results = root(*primals, **params)
    solution = results[: len(guess)]
    drift = _drift(params["residual"], constants, tangents[: len(constants)], solution)
    if all(isinstance(each, Zero) for each in drift):
        return _with_aux(results, drift)
    changes = params["tangent_solve"](*constants, *solution, *map(instantiate, drift))
    return _with_aux(results, changes)


def _batch_rule(primitive: Callable[[], Primitive]) -> Any:
    """Whatever is batched, the solution is, and so is everything of its kind."""

    def batch(axis: BatchAxis, batched: Flags, *args: Array, **params: Any) -> Any:
        count = params["constant_count"]
        (fixed, flags), (constants, rest) = cut(batched, count), cut(args, count)
        for name, program in params.items():
            if isinstance(program, Program):
                inputs = (*fixed, *(True,) * (len(program.inputs) - count))
                params[name], _ = batch_program(
                    program, axis, inputs, (True,) * len(program.outputs)
                )
        results = primitive()(*constants, *stack_all(axis.size, flags, rest), **params)
        return results, (True,) * len(results)

    return batch


linear_solve: Primitive = Primitive(
    "custom_linear_solve",
    _infer,
    expand=_run_solver,
    jvp=_linear_solve_jvp,
    transpose=_linear_solve_transpose,
    batch=_batch_rule(lambda: linear_solve),
    multiple_results=True,
    holds_programs=True,
)
root: Primitive = Primitive(
    "custom_root",
    _infer,
    expand=_run_solver,
    jvp=_root_jvp,
    batch=_batch_rule(lambda: root),
    multiple_results=True,
    holds_programs=True,
)
