"""The workloads that eager PyTorch does well, on the arguments that JAX left in this folder.

Each function takes the leaves of its workload's arguments, and returns the call to time.
"""

import timing
import torch
from torch.nn import functional


def _training(loss, params):
    """A step of Adam. It returns the loss and the parameters, but not the optimizer's state."""
    optimizer = torch.optim.Adam([each.requires_grad_() for each in params], 1e-3, fused=True)

    def step():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return [value, *params]

    return step


def fused_stream(x, y):
    return lambda: [torch.add(y, x, alpha=2.5)]


def fused_softmax(x):
    return lambda: [torch.softmax(x, -1)]


def index_sort(x):
    return lambda: [torch.sort(x).values]


def index_top_k(x):
    return lambda: torch.topk(x, 10)


def index_cumsum(x):
    return lambda: [torch.cumsum(x, 0)]


def dense_matmul(a, b):
    return lambda: [a @ b]


def dense_mlp(*leaves):
    params, x, labels = leaves[:6], leaves[-2], leaves[-1].long()

    def loss():
        hidden = x
        for weights, bias in (params[:2], params[2:4]):
            hidden = torch.tanh(torch.addmm(bias, hidden, weights))
        return functional.cross_entropy(torch.addmm(params[5], hidden, params[4]), labels)

    return _training(loss, params)


def dense_attention_gradient(*arrays):
    def gradients():
        inputs = [each.requires_grad_().transpose(1, 2) for each in arrays]
        mixed = functional.scaled_dot_product_attention(*inputs, scale=1 / 6)
        return torch.autograd.grad(mixed.square().sum(), arrays)

    return gradients


def dense_convnet(weights, bias, first, second, *rest):
    x, labels = rest[-2], rest[-1].long()

    def loss():
        hidden = functional.conv2d(x, first, padding=2).relu()
        hidden = functional.conv2d(functional.pad(hidden, (0, 1, 0, 1)), second, stride=2).relu()
        return functional.cross_entropy(torch.addmm(bias, hidden.mean((2, 3)), weights), labels)

    return _training(loss, (weights, bias, first, second))


def workload(name):
    call = globals()[name](*map(torch.from_numpy, timing.load("arguments.npz")))
    results = [each.detach().numpy() for each in call()]
    verdict = timing.compare(results, timing.load("results.npz")[: len(results)])
    return timing.steady(call) | verdict


if __name__ == "__main__":
    timing.serve(workload)
