"""Calls from compiled code back into Python, for callbacks and primitives with no lowering."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sunsu.engine.base.dtypes import storage_dtype
from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.compiler.cpu.context import Request
from sunsu.engine.core import EAGER, ArrayType, use_trace
from sunsu.engine.runtime import services, signals

if TYPE_CHECKING:
    from sunsu.engine.compiler.ir.statements import HostFunction
    from sunsu.engine.runtime.pool import Pool


def _view(address: int | None, type: ArrayType) -> np.ndarray:
    dtype = storage_dtype(type.dtype)
    if not type.nbytes:
        return np.empty(type.shape, dtype)
    memory = (ctypes.c_char * type.nbytes).from_address(address or 0)
    return np.ndarray(type.shape, dtype, memoryview(memory))


def _run(call: "HostFunction", pointers: int) -> None:
    count = len(call.input_types)
    addresses = (ctypes.c_void_p * (count + len(call.output_types))).from_address(pointers)[:]
    # The rule gets copies: it may keep them, and the program reuses its memory.
    operands = [_view(*pair).copy() for pair in zip(addresses, call.input_types, strict=False)]
    with use_trace(EAGER), np.errstate(all="ignore"):
        results = call.primitive.rule("evaluate")(*operands, **call.params)
        places = zip(addresses[count:], call.output_types)
        for (address, type), result in zip(places, call.primitive.listed(results), strict=True):
            if np.shape(result) != type.shape:
                raise ValueError(f"a result has shape {np.shape(result)} in place of {type.shape}")
            _view(address, type)[...] = result


class Server:
    """Answers the requests of one program. An exception from here stops the program."""

    def __init__(self, calls: Sequence["HostFunction"], pool: "Pool | None") -> None:
        self.calls, self.pool = calls, pool

    def __call__(self, request: int, pointers: int) -> None:
        if request == Request.CHECK_SIGNALS:
            signals.wind_timer()
        elif request == Request.START_WORKERS and self.pool:
            self.pool.start_workers()
        elif request < 0:
            services.loaders["devices"]().serve(request, pointers)
        else:
            call = self.calls[request]
            try:
                _run(call, pointers)
            except Exception as error:
                if call.primitive.name == "call_if":  # A check, which words its own error.
                    raise
                raise JaxRuntimeError(
                    f"{call.primitive.name} failed inside a compiled function with "
                    f"{type(error).__name__}: {error}"
                ) from error
