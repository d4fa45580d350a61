"""`spsolve` and `lobpcg_standard`, against dense solvers."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu.experimental import sparse
from sunsu.experimental.sparse.linalg import lobpcg_standard, spsolve

RNG = np.random.default_rng(0)


def test_spsolve_with_padding_derivatives_and_batches():
    dense = RNG.normal(size=(8, 8)) * (RNG.random((8, 8)) < 0.3) + 4 * np.eye(8)
    matrix, sides = sparse.BCSR.fromdense(dense, nse=40), jnp.asarray(RNG.normal(size=(2, 8)))

    def loss(solve):
        each = sunsu.value_and_grad(lambda data, b: jnp.sin(solve(data, b)).sum(), (0, 1))
        return sunsu.vmap(each, (None, 0))

    def densely(data, b):
        own = sparse.BCSR((data, matrix.indices, matrix.indptr), shape=(8, 8))
        return jnp.linalg.solve(own.todense(), b)

    found = sunsu.jit(loss(lambda data, b: spsolve(data, matrix.indices, matrix.indptr, b)))
    results = (each(matrix.data, sides) for each in (found, loss(densely)))
    for pair in zip(*map(sunsu.tree.leaves, results)):
        np.testing.assert_allclose(*pair, 1e-4, 1e-5)
    with pytest.raises(Exception, match="never falls"):
        spsolve(matrix.data, matrix.indices, matrix.indptr[::-1], sides[0])


def test_lobpcg_finds_the_largest_eigenvalues():
    dense = np.diag(np.linspace(0, 1, 40) ** 4) + 0.01 * (np.eye(40, k=1) + np.eye(40, k=-1))
    start = RNG.normal(size=(40, 3))
    values, vectors, steps = lobpcg_standard(sparse.BCOO.fromdense(dense), start)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(dense)[:-4:-1], 1e-4)
    np.testing.assert_allclose(dense @ vectors, values * vectors, atol=1e-3)
    assert 0 < steps < 100
    with pytest.raises(ValueError, match="5 \\* k < n"):
        lobpcg_standard(dense, np.ones((40, 8)))
