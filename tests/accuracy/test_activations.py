"""The functions of `nn`. Those that work along an axis are given two elements."""

import functools
from math import inf, nan

import mpmath as mp
from accuracy.sweep import COMPLEX, POSITIVE, Row, assert_covered, cases, check, grid, signed
from accuracy.tables import FINITE_GROWTH, limits, rows_of

import sunsu.numpy as jnp
from sunsu import nn

row = rows_of(nn)
AWAY_FROM_ZERO = FINITE_GROWTH[1:]
RAMP = {inf: (inf, 1, 0), 3e38: (3e38, 1, 0), -inf: (0, 0, 0), -3e38: (0, 0, 0)}
LOGITS = signed([1e-9, 0.3, 2.9, 19.1, 83.1])


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def elu(x, alpha=1):
    return x if x > 0 else alpha * mp.expm1(x)


def hard_sigmoid(x):
    return min(max(x + 3, 0), 6) / mp.mpf(6)


def gelu(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def squareplus(x, b):
    root = mp.sqrt(x * x + b)
    return (x + root) / 2 if x > 0 else b / (root - x) / 2


def log_sum(x, y):
    return max(x, y) + softplus(-abs(x - y))


def of_two(name, reference, edges=(), pick=lambda result: result, **options):
    def function(x, y):
        return pick(getattr(nn, name)(jnp.stack([x, y]), axis=0))

    return row(name, reference, (LOGITS, LOGITS), edges, function, **options)


def first(result):
    return result[0]


def weighted(x, b):
    return nn.logsumexp(jnp.stack([x, jnp.zeros_like(x)]), 0, jnp.stack([b, jnp.full_like(b, 2)]))


SELU = mp.mpf("1.0507009873554804934"), mp.mpf("1.6732632423543772848")
ROWS = [
    row("identity", lambda x: x, FINITE_GROWTH),
    row("relu", lambda x: max(x, 0), AWAY_FROM_ZERO, RAMP | {0: (0, 0, 0)}),
    row("relu6", lambda x: min(max(x, 0), 6), AWAY_FROM_ZERO, limits(6, 0) | {6: (6, 0, 0)}),
    row("leaky_relu", lambda x: max(x, x / 100), AWAY_FROM_ZERO, {0: (0, 1), -inf: (-inf, 0.01)}),
    row("sigmoid", sigmoid, FINITE_GROWTH, limits(1, 0)),
    row("tanh", mp.tanh, FINITE_GROWTH, limits(1)),
    row("softplus", softplus, FINITE_GROWTH, RAMP),
    row("log_sigmoid", lambda x: -softplus(-x), FINITE_GROWTH, {inf: (0, 0, 0), -inf: (-inf, 1)}),
    *(row(name, lambda x: x * sigmoid(x), FINITE_GROWTH, RAMP, backward=1)
      for name in ("silu", "swish")),
    row("mish", lambda x: x * mp.tanh(softplus(x)), FINITE_GROWTH, RAMP, backward=1),
    row("gelu", gelu, FINITE_GROWTH, RAMP, backward=2),
    row("gelu exact", lambda x: x * mp.ncdf(x), FINITE_GROWTH, RAMP,
        functools.partial(nn.gelu, approximate=False), backward=2),
    row("soft_sign", lambda x: x / (abs(x) + 1), signed(POSITIVE), limits(1) | {0: (0, 1)}),
    row("squareplus", squareplus, ([0.0, *signed(POSITIVE)], [1e-6, 4.0]),
        {(inf, 4): (inf, 1, 0), (-inf, 4): (0, 0, 0), (0, 0): 0, (-2, 0): (0, 0), (2, 0): (2, 1)}),
    row("sparse_plus", lambda x: x if x >= 1 else max(x + 1, 0) ** 2 / 4, FINITE_GROWTH, RAMP),
    row("sparse_sigmoid", lambda x: min(max(x + 1, 0), 2) / 2, FINITE_GROWTH, limits(1, 0)),
    row("elu", elu, (AWAY_FROM_ZERO, [0.3, 1.0]), {(inf, 1): (inf, 1, 0), (-inf, 2): (-2, 0, -1)}),
    row("celu", lambda x, alpha: alpha * elu(x / alpha), (AWAY_FROM_ZERO, [0.3, 1.0]),
        {(inf, 1): (inf, 1), (-inf, 2): (-2, 0), (0, 1): (0, 1)}, wrt=[0], backward=1),
    row("selu", lambda x: SELU[0] * elu(x, SELU[1]), AWAY_FROM_ZERO, {inf: (inf, float(SELU[0]))}),
    row("hard_tanh", lambda x: min(max(x, -1), 1), FINITE_GROWTH, limits(1) | {1: (1, 1)}),
    row("hard_sigmoid", hard_sigmoid, FINITE_GROWTH, limits(1, 0)),
    *(row(name, lambda x: x * hard_sigmoid(x), FINITE_GROWTH, RAMP | {3: (3, 1), -3: (0, 0)})
      for name in ("hard_silu", "hard_swish")),
    row("log1mexp", lambda x: mp.log(-mp.expm1(-x)) if x < 1 else mp.log1p(-mp.exp(-x)),
        POSITIVE[:-6], {0: (-inf, inf), inf: (0, 0, 0), -1: nan}),
    of_two("glu", lambda x, y: x * sigmoid(y), pick=first),
    # Beside the peak's 1, a small term rounds away, so these have absolute errors.
    of_two("softmax", lambda x, y: sigmoid(x - y), {(-inf, 0): (0,) * 6}, first, absolute=2),
    of_two("log_softmax", lambda x, y: -softplus(y - x), {(-inf, 0): -inf}, first, absolute=2),
    of_two("logsumexp", log_sum, {(-inf, -inf): -inf, (inf, 1): inf, (-inf, 2): (2, 0, 1)},
           absolute=2),
    of_two("logmeanexp", lambda x, y: log_sum(x, y) - mp.ln2, absolute=2),
    row("logsumexp weighted", lambda x, b: mp.log(b * mp.exp(x) + 2), (LOGITS[:-2], [0.0, 0.7]),
        {(inf, 0): (float(mp.ln2), 0), (nan, 0): float(mp.ln2), (1, -1): nan}, weighted,
        absolute=2, backward=1),
    Row("silu complex", nn.silu, lambda z: z * sigmoid(z), grid([1 + 2j, -120 + 1j, 90 - 3j]),
        dtypes=COMPLEX, backward=1),
]  # fmt: skip


@cases(ROWS, 3)
def test_values_and_derivatives(row, dtype, compiled):
    check(row, dtype, compiled)


def test_every_function_has_a_row():
    # These are sums and products, or no function of real numbers. `nn/test_nn.py` has them.
    others = {"dot_product_attention", "initializers", "one_hot", "standardize"}
    assert_covered(nn.__all__, ROWS, others | {"scaled_dot_general", "scaled_matmul"})
