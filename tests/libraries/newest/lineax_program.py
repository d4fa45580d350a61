"""Lineax: each kind of operator with its solver, and derivatives of a solution."""

import cases
import jax
import jax.numpy as jnp
import lineax as lx

jax.config.update("jax_enable_x64", True)

A = jax.random.normal(jax.random.key(0), (5, 5)) + 4 * jnp.eye(5)
B = jnp.arange(5.0)
POSITIVE = lx.MatrixLinearOperator(A @ A.T, lx.positive_semidefinite_tag)


def case_solvers():
    general, tolerances = lx.MatrixLinearOperator(A), {"rtol": 1e-5, "atol": 1e-5}
    pairs = [
        (general, lx.LU()),
        (general, lx.GMRES(**tolerances)),
        (general, lx.BiCGStab(**tolerances)),
        (POSITIVE, lx.Cholesky()),
        (POSITIVE, lx.CG(**tolerances)),
        (lx.MatrixLinearOperator(A[:, :3]), lx.SVD()),
        (lx.TridiagonalLinearOperator(B + 4, B[1:], -B[1:]), lx.Tridiagonal()),
    ]
    return [lx.linear_solve(operator, B, solver).value for operator, solver in pairs]


def case_functions_as_operators():
    jacobian = lx.JacobianLinearOperator(lambda y, args: A @ jnp.tanh(y), B / 5)
    structure = jax.eval_shape(lambda: {"x": B})
    function = lx.FunctionLinearOperator(lambda y: A @ y["x"], structure)
    return lx.linear_solve(jacobian, B).value, function.T.mv(B), (function @ function.T).as_matrix()


def case_derivatives():
    def norm(matrix, vector):
        return jnp.sum(lx.linear_solve(lx.MatrixLinearOperator(matrix), vector, lx.QR()).value ** 2)

    return jax.vmap(jax.grad(norm, (0, 1)), (None, 0))(A[:, :3], A[:2])


def case_complex_and_singular():
    singular = lx.linear_solve(lx.MatrixLinearOperator(0 * A), B, throw=False)
    solution = lx.linear_solve(lx.MatrixLinearOperator(A + 1j * A.T), B + 0j)
    return solution.value, singular.result == lx.RESULTS.successful


cases.run(globals())
