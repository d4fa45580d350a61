"""Activations, softmax, attention and initializers for neural networks."""

from sunsu.nn import initializers
from sunsu.nn.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
)
from sunsu.nn.activations import hard_silu as hard_swish
from sunsu.nn.activations import silu as swish
from sunsu.nn.attention import dot_product_attention
from sunsu.nn.normalization import log_softmax, logmeanexp, logsumexp, one_hot, softmax, standardize
from sunsu.nn.scaled import scaled_dot_general, scaled_matmul
from sunsu.numpy import tanh

__all__ = [
    "celu", "dot_product_attention", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu",
    "hard_swish", "hard_tanh", "identity", "initializers", "leaky_relu", "log1mexp", "log_sigmoid",
    "log_softmax", "logmeanexp", "logsumexp", "mish", "one_hot", "relu", "relu6",
    "scaled_dot_general", "scaled_matmul", "selu", "sigmoid", "silu", "soft_sign", "softmax",
    "softplus", "sparse_plus", "sparse_sigmoid", "squareplus", "standardize", "swish", "tanh",
]  # fmt: skip
