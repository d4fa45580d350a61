"""Optax's private modules, when `sunsu.optim` stands in: pickled optimizer states name them."""

from sunsu.optim import base, clipping, hyperparameters, scaling, wrappers

_STATES = {
    name: value
    for module in (base, clipping, hyperparameters, scaling, wrappers)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, tuple)
}


def __getattr__(name: str) -> type:
    if name not in _STATES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _STATES[name]
