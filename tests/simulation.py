"""Runs code that was generated for AVX-512 on an x86 processor that lacks it.

Every choice of Sunsu's is the real one: lanes, masks, tiles and formulas. LLVM then splits the wide
vectors, and the few instructions that Sunsu names are replaced by what Intel's manual says of them.
So this finds Sunsu's faults, but not those of LLVM's own code generator for AVX-512.
"""

import contextlib
import math
from unittest import mock

from sunsu.engine.base.dtypes import I32
from sunsu.engine.compiler.cpu.codegen.builder import Function, type_suffix
from sunsu.engine.runtime import machine


def _fraction_and_exponent(x):
    """As `frexp` gives them, of the magnitude. A subnormal counts as zero."""
    f, exponents = x.function, f"<{x.lanes} x i32>"
    name = f"llvm.frexp.{type_suffix(x.dtype, x.lanes)}.{type_suffix(I32, x.lanes)}"
    pair = f"{{{x.type}, {exponents}}}"
    f.module.declarations[name] = f"declare {pair} @{name}({x.type})"
    both = f.assign(f"call {pair} @{name}({f.intrinsic('fabs', x)})")
    parts = enumerate((x.dtype, I32))
    return [f.value(f"extractvalue {pair} {both}, {n}", dtype, x.lanes) for n, dtype in parts]


def _is_infinite(x):
    return x.function.intrinsic("fabs", x).eq(math.inf)


def _getexp(x, *_):
    select, exponent = x.function.select, (_fraction_and_exponent(x)[1] - 1).cast(x.dtype)
    exponent = select(_is_infinite(x), math.inf, select(x.eq(0), -math.inf, exponent))
    return select(x.eq(x), exponent, x)


def _getmant(x, immediate, *_):
    assert immediate.number == 0b1111  # In [0.75, 1.5), and NaN for a negative number.
    select, fraction = x.function.select, _fraction_and_exponent(x)[0]
    mantissa = select(fraction < 0.75, fraction * 2, fraction)
    return select(x >= 0, select(x.eq(0) | _is_infinite(x), 1, mantissa), math.nan)


def _scalef(x, exponent, *_):
    f = x.function
    whole = f.intrinsic("floor", exponent)
    bounded = f.intrinsic("maxnum", f.intrinsic("minnum", whole, 5000), -5000).cast(I32)
    name = f"llvm.ldexp.{type_suffix(x.dtype, x.lanes)}.{type_suffix(I32, x.lanes)}"
    scaled = f.select(whole.eq(whole), f.call_external(name, x.dtype, x.lanes, x, bounded), whole)
    limit = f.intrinsic("maxnum", whole, 0) * f.select(x.eq(x), x, 1)
    return f.select(_is_infinite(whole), limit, scaled)


def _rsqrt14(x, *_):
    return (1 + 0.99 * 2**-14) / x.function.intrinsic("sqrt", x)  # Nearly the worst estimate.


def _compress(vector, rest, mask):
    name = f"llvm.experimental.vector.compress.{type_suffix(vector.dtype, vector.lanes)}"
    return vector.function.call_external(name, vector.dtype, vector.lanes, vector, mask, rest)


def _dpbf16ps(total, left, right):
    """The odd term first, and each addition rounded."""
    for half in (lambda words: words & -0x10000), (lambda words: words << 16):
        factors = (half(each).bitcast(total.dtype) for each in (left, right))
        total = total.function.intrinsic("fma", *factors, total)
    return total


_INSTRUCTIONS = {
    "llvm.x86.avx512bf16.dpbf16ps": _dpbf16ps,
    "llvm.x86.avx512.mask.getexp": _getexp,
    "llvm.x86.avx512.mask.getmant": _getmant,
    "llvm.x86.avx512.mask.scalef": _scalef,
    "llvm.x86.avx512.mask.compress": _compress,
    "llvm.x86.avx512.rsqrt14": _rsqrt14,
}


def can_simulate(target):
    host = machine.host_target()
    is_alike = host.is_x86 and host.has_fma and target.triple == host.triple
    return is_alike and not target.features <= host.features


def begin():
    """From now on, simulate the processor that `SUNSU_CPU` names, if this one cannot be it.

    Closing the result ends that.
    """
    patches = contextlib.ExitStack()
    if not can_simulate(machine.chosen_target()):
        return patches
    call_external, can_run = Function.call_external, machine.can_run
    object_code = machine.object_code

    def call(function, name, dtype, lanes, *args):
        for start, meaning in _INSTRUCTIONS.items():
            if name.startswith(start) and lanes == 2:  # LLVM cannot widen two exponents itself.
                doubled = (each.shuffle([0, 1] * 2) if each.lanes == 2 else each for each in args)
                return meaning(*doubled).shuffle([0, 1])
            if name.startswith(start):
                return meaning(*args)
        return call_external(function, name, dtype, lanes, *args)

    def compile_for_host(text, target, *args, **keywords):
        target = machine.host_target() if can_simulate(target) else target
        return object_code(text, target, *args, **keywords)

    for patch in (
        mock.patch.object(Function, "call_external", call),
        mock.patch.object(machine, "object_code", compile_for_host),
        mock.patch.object(machine, "can_run", lambda each: can_run(each) or can_simulate(each)),
    ):
        patch.start()
        patches.callback(patch.stop)
    return patches
