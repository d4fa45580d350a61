"""Hints on where XLA should run a function, and how to fuse it. None changes a value."""

import contextlib
from collections.abc import Callable, Iterator

from sunsu.engine.core import PyTree
from sunsu.engine.transforms.functions import Function


def _unchanged(function: Function) -> Function:
    return function


@contextlib.contextmanager
def fuse_limit() -> Iterator[None]:
    """A block or a decorator for operations that XLA should not fuse with others."""
    yield


def set_xla_metadata(x: PyTree = None, **attributes: object) -> PyTree:
    """`x`, or else a block or a decorator, with attributes that XLA would put on operations."""
    return fuse_limit() if x is None else x


def xla_metadata_call(f: Function | None = None, /, **attributes: object) -> Function:
    """`f`, or else a decorator, with attributes that XLA would put on its call."""
    return _unchanged if f is None else f


def compute_on(f: Function | None = None, *, compute_type: str, **options: object) -> Function:
    """`f`, or else a decorator. The host and the device are the same CPU."""
    return xla_metadata_call(f)


def must_fuse_call(identifier: object, **options: object) -> Callable[[Function], Function]:
    """A decorator for a function that XLA should make into one kernel."""
    return _unchanged
