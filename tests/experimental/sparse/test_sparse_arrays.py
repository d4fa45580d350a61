"""Operations on sparse arrays, against the same on dense ones, and their layouts against JAX's."""

import importlib
import itertools
import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.experimental import sparse
from sunsu.experimental.sparse import BCOO, BCSR

SHAPE = 3, 4, 5
LAYOUTS = [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (2, 1)]


def messy(seed, shape=SHAPE, n_batch=0, n_dense=0, nse=9, shared=None):
    """An array with duplicates, negative indices and padding that holds values, and its value."""
    rng, end = np.random.default_rng(seed), len(shape) - n_dense
    batch, sizes = shape[:n_batch], np.array(shape[n_batch:end], int)
    data = rng.integers(-3, 4, (*batch, nse, *shape[end:])).astype(np.float32)
    indices = rng.integers(-2, sizes + 1, (*batch, nse, len(sizes))).astype(np.int32)
    data, indices = (x[:1] if shared == at else x for at, x in enumerate((data, indices)))
    dense = np.zeros(shape, np.float32)
    for *member, number in np.ndindex(*batch, nse):
        value, index = (
            np.broadcast_to(x, batch + x.shape[n_batch:])[*member, number] for x in (data, indices)
        )
        if ((-sizes <= index) & (index < sizes)).all():
            dense[*member, *index] += value
    return BCOO((data, indices), shape=shape), jnp.asarray(dense)


def assert_stands_for(found, expected):
    found = sparse.todense(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


def function_of(expression, library=sunsu):
    modules = {"jnp": "numpy", "lax": "lax", "sparse": "experimental.sparse"}
    scope = {k: importlib.import_module(f"{library.__name__}.{v}") for k, v in modules.items()}
    return eval(f"lambda a, b, x: {expression}", scope | {"jax": library, "np": np})


OPERATIONS = """
a + b; a - b; a + x; x - a; -a; 2 * a + a; a * b; a * a; a * x; x[0] * a; a * x[:, :1]
a / (1 + x * x); a / 2; a ** 2; abs(a); jnp.sin(a); a.astype('int32'); a * 1j; lax.complex(a, b)
a.sum(); a.sum(0); a.sum((0, 2)); a.sum(1, keepdims=True); a.mean(-1); jnp.exp(sparse.todense(a))
a[1]; a[-1, 2]; a[1, 2, 3]; a[:, 1:3]; a[..., ::2]; a[::-1, :, 3:0:-2]; a[None]; a[:, None]
a[..., None]; a[np.array([2, 0, 2])]; a[:, np.array([[1], [3]])]
a[np.array([0, 1]), :, np.array([4, 2])]
a[jnp.argmax(x[:, 0, 0])]; lax.dynamic_slice(a, (jnp.argmax(x), -1, 1), (2, 2, 3)); a[:, 2:2]
a.transpose(2, 0, 1); jnp.flip(a, (0, 2)); a.reshape(1, 3, 2, 2, 5)
jnp.broadcast_to(a, (2, 3, 4, 5))
jnp.concatenate([a, b]); jnp.concatenate([a, b], 1); jnp.concatenate([a, b], 2); jnp.stack([a, b])
a @ x[0, 0]; a @ x[0].T; a @ x.mT; x.mT @ a; x[0, :, 0] @ a; a @ b.mT
jnp.einsum('ijk,ijl->lk', a, b)
jnp.einsum('ijk,ljk->il', a, x); jnp.einsum('ijk,ijk->j', x, a); jnp.vdot(a[0, 0], b[1, 1])
lax.fori_loop(0, 3, lambda i, c: c * 2, a); lax.cond(x.sum() > 0, lambda: a, lambda: -b)
lax.scan(lambda c, row: (c + a @ row, c), x[..., 0], x[0])[1]; jax.checkpoint(jnp.tanh)(a)
lax.while_loop(lambda c: abs(c).sum() > 1, lambda c: c / 4, a); jax.jit(jnp.multiply)(a, x)
""".replace("\n", ";")
OPERATIONS = [each.strip() for each in OPERATIONS.split(";") if each.strip()]
X = np.random.default_rng(0).integers(-3, 4, SHAPE).astype(np.float32)


@pytest.mark.parametrize("expression", OPERATIONS)
def test_operations_in_every_layout(expression):
    function = function_of(expression)
    for (n_batch, n_dense), shared in [
        *itertools.product(LAYOUTS, [None]),
        ((1, 0), 0),
        ((1, 1), 1),
    ]:
        (a, first), (b, second) = (messy(n, SHAPE, n_batch, n_dense, 9, shared) for n in (1, 2))
        assert_stands_for(
            sparse.sparsify(function)(a, b, X), function(first, second, jnp.asarray(X))
        )


@pytest.mark.parametrize("expression", sample(OPERATIONS[::2], 6))
def test_compiled_derivatives(expression):
    function, (a, _), (b, second) = (
        function_of(expression),
        messy(1, n_batch=1),
        messy(2, n_batch=1),
    )

    def loss(data, x, is_sparse):
        own = BCOO((data, a.indices), shape=SHAPE)
        result = (
            sparse.sparsify(function)(own, b, x)
            if is_sparse
            else function(own.todense(), second, x)
        )
        return jnp.sin(sparse.todense(result).real / 8).sum()

    def derivative(data, x, is_sparse):
        return (
            sunsu.jacfwd(loss)(data, x, is_sparse)
            if "while" in expression
            else sunsu.grad(loss, (0, 1))(data, x, is_sparse)
        )

    found = sunsu.jit(derivative, static_argnums=2)(a.data, X, True)
    for pair in zip(found, derivative(a.data, jnp.asarray(X), False)):
        assert_stands_for(*pair)


@pytest.mark.parametrize("expression", [e for e in OPERATIONS if "loop" not in e][::3])
def test_compressed_rows(expression):
    function, (a, first), (b, second) = (
        function_of(expression),
        messy(1, n_batch=1),
        messy(2, n_batch=1),
    )
    found = sparse.sparsify(function)(BCSR.from_bcoo(a), BCSR.from_bcoo(b), X)
    assert_stands_for(found, function(first, second, jnp.asarray(X)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_conversions(layout):
    (a, dense), options = messy(3, SHAPE, *layout), dict(zip(("n_batch", "n_dense"), layout))
    merged = a.sum_duplicates()
    for each in (a.sort_indices(), merged, a.sum_duplicates(12), pickle.loads(pickle.dumps(a))):
        assert_stands_for(each, dense)
    assert_stands_for(sunsu.jit(lambda x: BCOO.fromdense(x, nse=11, **options))(dense), dense)
    assert_stands_for(sparse.bcoo_extract(a, dense), dense)
    assert BCOO.fromdense(dense, **options).nse <= merged.nse <= a.nse
    for n_batch, n_dense in LAYOUTS:
        moved = a.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
        assert (moved.n_batch, moved.n_dense) == (n_batch, n_dense)
        assert_stands_for(moved, dense)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3)])
@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_nothing_stored(shape, kind):
    a, zeros = kind.fromdense(np.zeros(shape, np.float32)), jnp.zeros(shape)
    for each in (
        "a + b",
        "a * b",
        "a * x",
        "a @ b.T",
        "a @ x.T",
        "x.T @ a",
        "a.sum(0)",
        "a[1:] ** 2",
    ):
        assert_stands_for(function_of(each)(a, a, zeros), function_of(each)(zeros, zeros, zeros))


@pytest.mark.parametrize("index_dtype", ["int8", "uint8", "uint32"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "complex64"])
def test_dtypes(dtype, index_dtype):
    dense = jnp.asarray(X[0] > 0, dtype)
    for kind, each in itertools.product(
        (BCOO, BCSR), ("a @ x.T", "a @ (x.T * 0.5)", "2 * a", "a[1:].sum(0)")
    ):
        a = kind.fromdense(dense, nse=12, index_dtype=index_dtype)
        found, expected = function_of(each)(a, a, dense), function_of(each)(dense, dense, dense)
        assert found.dtype == expected.dtype
        assert_stands_for(found.astype("complex64"), expected.astype("complex64"))


def test_scipy_and_the_older_formats():
    matrix, x = scipy.sparse.coo_array(X[0] * (X[1] > 0)), X[0].T
    formats = [kind.from_scipy_sparse(matrix) for kind in (BCOO, BCSR)]
    formats += [
        kind.fromdense(matrix.toarray(), nse=15) for kind in (sparse.COO, sparse.CSR, sparse.CSC)
    ]
    for each in formats:
        assert_stands_for(each, matrix.toarray())
        assert_stands_for(sunsu.jit(lambda a: a @ x)(each), matrix @ x)
        assert_stands_for(each.T @ x[0], matrix.T @ x[0])
    for name, k in itertools.product(("bcoo", "bcsr", "coo", "csr", "csc"), (-5, -1, 2)):
        assert_stands_for(sparse.eye(3, 4, k, sparse_format=name), jnp.eye(3, 4, k))


def test_vmap_over_members_and_over_parts():
    (a, dense), x = messy(4, n_batch=1), X[:, 0]
    assert_stands_for(sunsu.vmap(lambda a: 2 * a.T)(a), 2 * dense.mT)
    assert_stands_for(sunsu.vmap(lambda a, x: a @ x)(BCSR.from_bcoo(a), x), jnp.matvec(dense, x))

    def product(data, indices, x):
        return BCOO((data, indices), shape=SHAPE[1:]) @ x

    for axes in list(itertools.product((0, None), repeat=3))[:-1]:
        operands = [z if axis == 0 else z[0] for z, axis in zip((a.data, a.indices, x), axes)]
        members = [[z[n] if axis == 0 else z for z, axis in zip(operands, axes)] for n in range(3)]
        assert_stands_for(
            sunsu.vmap(product, axes)(*operands), jnp.stack([product(*m) for m in members])
        )


def test_sparse_derivatives():
    a, x = BCOO.fromdense(X[0]), jnp.asarray(X[1, 0])
    (value, _), (by_a, by_x) = sparse.value_and_grad(
        lambda p, x: ((p["a"] @ x).sum(), 0), (0, 1), has_aux=True
    )({"a": a}, x)
    assert_stands_for(by_a["a"], (X[0] != 0) * x)
    assert_stands_for(by_x, X[0].sum(0))
    assert value == (X[0] @ x).sum()
    for jacobian in (sparse.jacfwd, sparse.jacrev):
        found = jacobian(lambda a: a @ x)(BCSR.from_bcoo(a))
        assert found.n_batch == 1
        assert_stands_for(found, jnp.eye(4)[..., None] * (X[0] != 0) * x)


def test_sampled_products_and_convolutions():
    numbers, (a, _) = (((2,), (2,)), ((0,), (0,))), messy(5, (3, 4, 4), 1)
    data = sparse.bcoo_dot_general_sampled(X, X[::-1], a.indices, dimension_numbers=numbers)
    product = lax.dot_general(X, X[::-1], numbers)
    assert_stands_for(data, sparse.bcoo_extract(a, product, assume_unique=True).data)
    (signal, dense), kernel = messy(6, (1, 1, 20), 2), X[:1, :1, :3]
    options = {"window_strides": (2,), "padding": "SAME", "rhs_dilation": (2,)}
    found = sparse.bcoo_conv_general_dilated(signal, kernel, **options)
    assert_stands_for(found, lax.conv_general_dilated(dense, kernel, **options))


def test_cost_follows_the_stored_elements():
    size, rng = 10**6, np.random.default_rng(0)
    coordinates = rng.integers(0, 3000, (2, 5000)) * 333
    matrix = scipy.sparse.csr_array((rng.normal(size=5000).astype("f4"), coordinates), (size, size))
    a, picks = BCOO.from_scipy_sparse(matrix), np.tile(coordinates[0], 2)
    known = jnp.asarray(picks)
    pairs = [
        (a @ a, matrix @ matrix),
        (
            sunsu.jit(lambda data: BCOO((data, a.indices), shape=a.shape) @ a)(a.data),
            matrix @ matrix,
        ),
        (a * (a + a.T), matrix * (matrix + matrix.T)),
        (a[5:, ::3], matrix[5:, ::3]),
        (a.reshape(size * 1000, 1000).reshape(size, size), matrix),
        (a[picks].update_layout(n_batch=0), matrix[picks]),
        (sunsu.jit(lambda: a[known])().update_layout(n_batch=0), matrix[picks]),
    ]
    for found, expected in pairs:
        found = found.sum_duplicates()
        found = scipy.sparse.csr_array((found.data, np.asarray(found.indices).T), found.shape)
        assert abs(found - expected).max() < 1e-5 < abs(expected).max()


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("a + 1", NotImplementedError, "dense"),
        ("a > 0", NotImplementedError, "dense"),
        ("a ** 0", NotImplementedError, "power 0"),
        ("x / a", NotImplementedError, "dividing"),
        ("sparse.sparsify(jnp.exp)(a)", NotImplementedError, "exp"),
        ("jnp.asarray(a)", TypeError, "todense"),
        ("a @ x", TypeError, "contracting"),
        ("a.T", NotImplementedError, "update_layout"),
        ("a.reshape(2, 30)", ValueError, "cannot mix"),
        ("a.update_layout(n_batch=2)", sparse.SparseEfficiencyError, "4 times"),
        ("jax.vmap(abs, 1)(a)", ValueError, "batch axes"),
        ("jax.jit(sparse.BCOO.fromdense)(x)", sunsu.errors.ConcretizationTypeError, "nse="),
        ("sparse.BCOO((a.data[:, 1:], a.indices), shape=a.shape)", ValueError, "data has shape"),
        ("sparse.BCOO((a.data, a.indices * 1.0), shape=a.shape)", ValueError, "integers"),
        (
            "sparse.BCSR((x[0, 0], jnp.arange(5), jnp.arange(3)), shape=(3, 3))",
            ValueError,
            "indptr",
        ),
        ("sparse.eye(300, index_dtype='int8')", ValueError, "wider index_dtype"),
    ],
)
def test_errors(expression, error, words):
    with pytest.raises(error, match=words):
        function_of(expression)(messy(1, n_batch=1)[0], None, jnp.asarray(X))


AS_IN_JAX = """
a; a + b; (a * b).sum_duplicates((a * b).nse)
2 * a; a.T; a @ b.T; a[1]; a[:2, :2]; a[None]; a[np.array([2, 0])]; a.sum(0); a ** 2
(a + b).sum_duplicates(); (a + b).sort_indices(); a.reshape(2, 10); sparse.BCSR.from_bcoo(a + b)
sparse.BCOO.fromdense(x, n_batch=1, n_dense=1); sparse.CSC.fromdense(x[0], nse=19)
sparse.random_bcoo(jax.random.key(1), (2, 5, 4, 3), n_batch=1, n_dense=1)
sparse.eye(3, 4, -1, n_batch=1)
sparse.empty((2, 3), nse=2, sparse_format='bcsr'); sparse.sparsify(lambda a: a + 2 * a)(a)
""".replace("\n", ";")


def described(library, expression):
    x = library.numpy.asarray(X)
    kind = importlib.import_module(f"{library.__name__}.experimental.sparse").BCOO
    result = function_of(expression, library)(*(kind.fromdense(z * (z > 1)) for z in x[:2]), x)
    flags = [getattr(result, name, None) for name in ("indices_sorted", "unique_indices")]
    leaves = library.tree.leaves(result)
    return repr(result), flags, [(str(each.dtype), each.tolist()) for each in leaves]


@pytest.mark.exhaustive
@pytest.mark.parametrize("expression", [each.strip() for each in AS_IN_JAX.split(";") if each])
def test_what_is_stored_is_as_in_jax(expression):
    assert described(sunsu, expression) == described(jax, expression)
