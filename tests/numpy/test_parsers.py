"""The einsum and vectorize parsers answer any text with a result or a ValueError."""

import random

import numpy as np
import pytest

import sunsu.numpy as jnp


def test_random_subscripts_give_numpys_result_or_a_value_error():
    generator, square = random.Random(0), np.arange(4.0).reshape(2, 2)
    pieces = [*"iijjk", "ij", "jk", ",", ",", "->", "...", ".", "-", ">", " ", "("]
    accepted = 0
    for _ in range(5000):
        text = "".join(generator.choices(pieces, k=generator.randrange(7)))
        operands = [square] * generator.randint(1, 2)
        try:
            want = np.einsum(text, *operands)
        except ValueError:
            want = None
        try:
            got = jnp.einsum(text, *operands)
        except ValueError as error:
            assert want is None and "einsum" in str(error), text
        else:
            accepted += 1
            if want is not None:  # Unlike NumPy, JAX sums an ellipsis that the output lacks.
                np.testing.assert_array_equal(got, want, err_msg=text)
    assert accepted > 100


@pytest.mark.parametrize("text", ["ij->->", "i.j", "......", "ij-", "i>j", "i(", "ij->i,j", "i\0"])
def test_malformed_subscripts_are_quoted(text):
    with pytest.raises(ValueError, match="einsum cannot read"):
        jnp.einsum(text, jnp.eye(2))


@pytest.mark.parametrize(
    "text",
    ["", "(n)", "->", "(n)->", "n->()", "(n,)->()", "(n m)->()", "(n)(m)->()", "((n))->()",
     "(n)->()->()", "(n)->(),", "(" + "a" * 10_000],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_malformed_signatures_are_refused(text):
    with pytest.raises(ValueError, match="not a valid gufunc signature"):
        jnp.vectorize(jnp.sum, signature=text)


def test_vectorize_checks_core_axes():
    with pytest.raises(ValueError, match="core axis 'n' is both 2 and 3"):
        jnp.vectorize(jnp.dot, signature="(n),(n)->()")(jnp.ones(2), jnp.ones(3))
    with pytest.raises(ValueError, match="should have axes"):
        jnp.vectorize(jnp.sum, signature="(n)->(n)")(jnp.ones(2))
