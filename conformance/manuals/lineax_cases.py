"""Lineax: every solver and operator, with derivatives, batches and complex numbers."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from pytest import mark

TIGHT = {"rtol": 1e-12, "atol": 1e-12}
_random = np.random.RandomState(0)
SQUARE, IMAGINARY = _random.normal(size=(2, 4, 4)) + 3 * np.eye(4)
VECTOR = _random.normal(size=4)


def positive(matrix):
    return lx.MatrixLinearOperator(matrix @ matrix.conj().T, lx.positive_semidefinite_tag)


def bands(matrix):
    return lx.TridiagonalLinearOperator(*(jnp.diag(matrix, offset) for offset in (0, -1, 1)))


def singular(matrix):
    return lx.MatrixLinearOperator(matrix[:, :2] @ matrix[:2])


def tall(matrix):
    return lx.MatrixLinearOperator(matrix[:, :3])


def unit_lower(matrix):
    tags = lx.lower_triangular_tag, lx.unit_diagonal_tag
    return lx.MatrixLinearOperator(jnp.tril(matrix, -1) + np.eye(4), tags)


# Each solver, and how to make an operator that it takes from a square matrix.
SOLVERS = {
    "LU": (lx.LU(), lx.MatrixLinearOperator),
    "QR": (lx.QR(), tall),
    "SVD": (lx.SVD(), singular),
    "Cholesky": (lx.Cholesky(), positive),
    "Triangular": (lx.Triangular(), unit_lower),
    "Tridiagonal": (lx.Tridiagonal(), bands),
    "Diagonal": (lx.Diagonal(), lambda matrix: lx.DiagonalLinearOperator(matrix[0])),
    "Normal": (lx.Normal(lx.Cholesky()), tall),
    "CG": (lx.CG(**TIGHT), positive),
    "BiCGStab": (lx.BiCGStab(**TIGHT), lx.MatrixLinearOperator),
    "GMRES": (lx.GMRES(**TIGHT), lx.MatrixLinearOperator),
    "LSMR": (lx.LSMR(**TIGHT), tall),
}


def solving(name):
    solver, make = SOLVERS[name]
    return lambda matrix, vector: lx.linear_solve(make(jnp.asarray(matrix)), vector, solver).value


@mark.parametrize("name", SOLVERS)
def case_solver_and_its_gradient(name):
    loss = jax.value_and_grad(lambda *inputs: jnp.sum(jnp.sin(solving(name)(*inputs))), (0, 1))
    return jax.jit(loss)(SQUARE, VECTOR)


@mark.parametrize("name", SOLVERS)
def case_solver_on_a_complex_batch(name):
    matrices = np.stack([SQUARE + 1j * IMAGINARY, IMAGINARY - 0.5j * SQUARE])
    return jax.jit(jax.vmap(solving(name), (0, None)))(matrices, VECTOR + 1j)


@mark.parametrize("name", ["LU", "QR", "Cholesky", "Tridiagonal"])
def case_forward_derivative_in_float32(name):
    inputs = SQUARE.astype("float32"), VECTOR.astype("float32")
    return jax.jit(jax.jacfwd(solving(name), (0, 1)))(*inputs)


def curve(x, args):
    return SQUARE @ jnp.tanh(x)


def dense():
    return lx.MatrixLinearOperator(jnp.asarray(SQUARE))


STRUCTURE = jax.ShapeDtypeStruct((4,), float)
OPERATORS = {
    "function": lambda: lx.FunctionLinearOperator(lambda x: jnp.cumsum(x[::-1]), STRUCTURE),
    "Jacobian": lambda: lx.JacobianLinearOperator(curve, jnp.asarray(VECTOR)),
    "Jacobian by reverse mode": lambda: lx.JacobianLinearOperator(curve, VECTOR / 2, jac="bwd"),
    "linearised": lambda: lx.linearise(OPERATORS["Jacobian"]()),
    "materialised": lambda: lx.materialise(OPERATORS["function"]()),
    "identity": lambda: lx.IdentityLinearOperator(STRUCTURE),
    "diagonal": lambda: lx.DiagonalLinearOperator(jnp.asarray(VECTOR)),
    "tridiagonal": lambda: bands(SQUARE),
    "tagged": lambda: lx.TaggedLinearOperator(dense() + dense().T, lx.symmetric_tag),
    "negative definite": lambda: -positive(jnp.asarray(SQUARE)),
    "scaled": lambda: 3 * dense() - bands(IMAGINARY) / 2,
    "composed": lambda: dense() @ unit_lower(IMAGINARY),
    "conjugate": lambda: lx.conj(dense()),
    "inverse": lambda: lx.invert(dense()),
}
PROPERTIES = (
    lx.is_symmetric,
    lx.is_diagonal,
    lx.is_tridiagonal,
    lx.is_lower_triangular,
    lx.is_upper_triangular,
    lx.is_positive_semidefinite,
    lx.is_negative_semidefinite,
)


@mark.parametrize("name", OPERATORS)
def case_operator(name):
    def use(vector):
        operator = OPERATORS[name]()
        products = operator.mv(vector), operator.T.mv(vector), operator.as_matrix()
        properties = jnp.array([holds(operator) for holds in PROPERTIES])
        return products, properties, lx.diagonal(operator), lx.linear_solve(operator, vector).value

    return jax.jit(use)(VECTOR)


def case_operator_between_pytrees():
    blocks = {"x": [SQUARE[:3, :2], SQUARE[:3, 2:]], "y": [SQUARE[3, :2], SQUARE[3, 2:]]}
    vector = {"x": jnp.asarray(VECTOR[:3]), "y": jnp.asarray(VECTOR[3])}
    operator = lx.PyTreeLinearOperator(blocks, jax.eval_shape(lambda: vector))
    return lx.linear_solve(operator, vector).value, operator.T.as_matrix()


def case_bands_of_a_function():
    operator = lx.FunctionLinearOperator(bands(SQUARE).mv, STRUCTURE, lx.tridiagonal_tag)
    return jax.jit(lambda: lx.tridiagonal(operator))()


@mark.parametrize("well_posed", [None, False])
def case_shortest_solution_of_too_few_equations(well_posed):
    solver = lx.AutoLinearSolver(well_posed=well_posed)
    return lx.linear_solve(tall(jnp.asarray(SQUARE)).T, VECTOR[:3], solver).value


def case_a_factorisation_is_reused():
    state = lx.LU().init(dense(), options={})
    return jax.vmap(lambda b: lx.linear_solve(dense(), b, lx.LU(), state=state).value)(IMAGINARY)


def case_preconditioner_and_first_guess():
    operator = positive(jnp.asarray(SQUARE))
    scaling = lx.DiagonalLinearOperator(1 / lx.diagonal(operator))
    preconditioner = lx.TaggedLinearOperator(scaling, lx.positive_semidefinite_tag)
    options = {"preconditioner": preconditioner, "y0": jnp.ones(4)}
    solution = lx.linear_solve(operator, VECTOR, lx.CG(1e-9, 1e-9), options=options)
    return solution.value, solution.stats["num_steps"]


def case_second_derivative():
    return jax.jit(jax.hessian(lambda a: solving("LU")(a, VECTOR).sum()))(SQUARE)


def case_singular_matrix_raises(failure):
    return failure("non-finite", lambda: solving("LU")(np.zeros((4, 4)), VECTOR))


def case_singular_matrix_is_reported():
    operator = lx.MatrixLinearOperator(jnp.zeros((4, 4)))
    return lx.RESULTS[lx.linear_solve(operator, VECTOR, throw=False).result]
