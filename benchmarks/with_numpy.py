"""The workloads that are a call or two in NumPy, on the arguments that JAX left in this folder."""

import numpy as np
import timing


def fused_stream(x, y):
    return [2.5 * x + y]


def fused_softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return [weights]


def fused_standardise_columns_f64(x):
    return [(x - x.mean(0)) / x.std(0)]


def fused_transpose(x):
    return [x + x.T]


def index_sort(x):
    return [np.sort(x)]


def index_argsort_rows(x):
    return [np.argsort(x, kind="stable")]


def index_top_k(x):
    places = np.argpartition(x, -10)[:, -10:]
    places = np.take_along_axis(places, np.argsort(-np.take_along_axis(x, places, 1)), 1)
    return [np.take_along_axis(x, places, 1), places]


def index_cumsum(x):
    return [np.cumsum(x)]


def index_histogram(ids):
    return [np.bincount(ids, minlength=1000)]


def dense_matmul(a, b):
    return [a @ b]


def dense_gram_f64(x):
    return [x.T @ x]


def dense_vector_matrix(v, m):
    return [m @ (v @ m)]


def call_eager_arithmetic(x, y):
    return [np.tanh(x @ y + 1)[2:].sum(0) * 2]


def workload(name):
    function, arguments = globals()[name], timing.load("arguments.npz")
    verdict = timing.compare(function(*arguments), timing.load("results.npz"))
    return timing.steady(lambda: function(*arguments)) | verdict


if __name__ == "__main__":
    timing.serve(workload)
