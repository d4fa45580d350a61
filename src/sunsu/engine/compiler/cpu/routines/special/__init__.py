"""Special functions that are too long for vector code, so are computed one element at a time."""

import functools
from collections.abc import Callable, Sequence

from sunsu.engine.base.dtypes import C128, F64, I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.context import Slot, emit_external, float_mode, read, set_float_mode
from sunsu.engine.compiler.cpu.routines.special.hypergeometric import hypergeometric
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, lowers, result_type, stored
from sunsu.engine.core import Equation

_CYCLES = 1000  # For one element, typically.


def _for_each_element(
    lowering: Lowering, equation: Equation, operands: Sequence[Lazy], body: Callable[..., None]
) -> Lazy:
    """Emit `body(context, *operands, result)` on pointers to elements in double precision.

    Only the last operand stays complex.
    """
    result = result_type(equation)
    dtypes = [*[F64] * (len(operands) - 1), C128 if result.kind == "c" else F64]
    widened = [Lazy(result.shape, ex.converted(x.expr, each)) for x, each in zip(operands, dtypes)]
    inputs = [lowering.view(each, contiguous=True) for each in widened]
    output = Buffer(dtypes[-1], result.size)

    def emit(f: Function, call: RoutineCall) -> None:
        flushing = float_mode(f)  # SciPy's scalings and stopping rules were written for subnormals.
        set_float_mode(f, read(f, call.context, Slot.FLOAT_MODE, I64))
        with f.loop(call.begin, call.end) as number:
            places = zip(call.pointers, (*dtypes, output.dtype))
            body(call.context, *(pointer.offset(number, dtype) for pointer, dtype in places))
        set_float_mode(f, flushing)

    name, cycles = equation.params.get("function", "hypergeometric"), _CYCLES * result.size
    lowering.append(
        Routine(name, inputs, [output], emit, result.size, cycles, True, (lowering.source,))
    )
    return Lazy(result.shape, ex.converted(stored(output, result.shape).expr, result.dtype))


@lowers("precise_hypergeometric")
def _hypergeometric(lowering: Lowering, equation: Equation, *operands: Lazy) -> Lazy:
    def body(context: Value, *pointers: Value) -> None:
        f, (*sources, target) = context.function, pointers
        numbers = [f.load(each, F64) for each in sources]
        f.store(target, hypergeometric(numbers, equation.params["orders"]))

    return _for_each_element(lowering, equation, operands, body)


@lowers("scipy_special")
def _scipy_special(lowering: Lowering, equation: Equation, *operands: Lazy) -> Lazy:
    """A call to SciPy's C function, which needs no GIL."""
    call = _call_complex if operands[-1].dtype.kind == "c" else _call_real
    body = functools.partial(call, equation.params["function"])
    return _for_each_element(lowering, equation, operands, body)


def _call_real(name: str, context: Value, *pointers: Value) -> None:
    f, (*sources, target) = context.function, pointers
    numbers = [f.load(each, F64) for each in sources]
    function = emit_external(f, context, f"special:{name}")
    f.store(target, f.call(function, F64, 1, *numbers, _cython_flag(f)))


def _call_complex(name: str, context: Value, order: Value, z: Value, target: Value) -> None:
    """C passes a complex number in two registers, except on Windows, where it goes by address."""
    f = context.function
    function, order = emit_external(f, context, f"special:complex {name}"), f.load(order, F64)
    if "windows" in f.target.triple:
        copy = f.scratch(C128.itemsize)
        f.copy(copy, z, C128.itemsize)
        f.call(function, None, 1, target, order, copy, _cython_flag(f))
        return
    parts = [f.load(z.offset(part, F64), F64) for part in range(2)]
    arguments, pair = ", ".join(map(str, (order, *parts, _cython_flag(f)))), "{double, double}"
    result = f.assign(f"call {pair} {function.text}({arguments})")
    f.line(f"store {pair} {result}, {target}, align 8")


def _cython_flag(f: Function) -> Value:
    """Cython's last argument, `skip_dispatch`, which only methods read."""
    return f.constant(0, I32)
