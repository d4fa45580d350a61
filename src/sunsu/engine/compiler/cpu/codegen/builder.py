"""LLVM assembly, written as text: functions, their memory and control flow, and modules."""

import contextlib
import re
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.dtypes import BOOL, F32, I32, I64, U8, DType
from sunsu.engine.compiler.cpu.codegen import masking
from sunsu.engine.compiler.cpu.codegen.values import (
    POINTER,
    Pair,
    Value,
    Variable,
    literal,
    type_name,
    type_suffix,
)
from sunsu.engine.compiler.target import Target

__all__ = ["POINTER", "Function", "Module", "Pair", "Value", "Variable", "type_name", "type_suffix"]

_STACK_SCRATCH_BYTES = 8 << 10  # In one function. The caller's thread may have a small stack.
_SYMBOL = re.compile(r"@[\w.]+")
_STORES_IN_A_RUN = 33  # More than the largest tile of registers needs.


def _listed(numbers: Sequence[float], dtype: DType) -> str:
    name = type_name(dtype)
    return ", ".join([f"{name} {literal(number, dtype)}" for number in numbers])


def _return(result: Value | None) -> str:
    return "ret void" if result is None else f"ret {result}"


class Function:
    """The body of one function. `finish` adds it to the module, and gives its name."""

    def __init__(self, module: "Module") -> None:
        self.module, self.target = module, module.target
        self.parameters: list[str] = []
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.count = self.stores = 0
        self.formulas: dict[str, str] = {}  # The names of those in the current block.
        # What memory is known to hold, by buffer, way of access and offset: see `contents.py`.
        self.contents: dict[Hashable, dict[Hashable, dict[int, Value | Pair]]] = {}
        self.hidden: dict[tuple[int, DType], Value] = {}  # The constants that are `opaque`.
        self.exits: dict[str, str] = {}  # The label of the block for each early return.
        self.blends: set[str] = set()  # The names of selects that must not become masked stores.
        self.is_rough = False  # Its writer may say so, as well as whoever finishes it.
        self.name: str | None = None  # Once it is finished.
        self.workspace: Value | None = None  # A parameter: memory that no other thread is using.
        self.workspace_bytes = self.stack_bytes = 0  # The scratch that it holds in each.

    def parameter(self, dtype: DType, lanes: int = 1, attributes: str = "") -> Value:
        name = f"%p{len(self.parameters)}"
        self.parameters.append(f"{type_name(dtype, lanes)} {attributes} {name}")
        return Value(self, name, dtype, lanes)

    def finish(
        self, result: Value | None = None, name: str | None = None, rough: bool = False
    ) -> str:
        """Return `result`. With a `name` the function is exported; otherwise twins are shared.

        A `rough` function is not optimised. It compiles three times as fast, and runs that much
        more slowly.
        """
        self.line(_return(result))
        self.lines += [f"{label}:\n{text}" for text, label in self.exits.items()]
        self.name = self.module.define(
            "void" if result is None else result.type,
            ", ".join(self.parameters),
            "\n".join(["start:", *self.slots, *self.lines]),
            name,
            rough or self.is_rough,
        )
        return self.name

    # Instructions

    def line(self, text: str) -> None:
        self.lines.append(text)

    def assign(self, text: str) -> str:
        self.count += 1
        name = f"%v{self.count}"
        self.lines.append(f"{name} = {text}")
        return name

    def value(self, text: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self.assign(text), dtype, lanes)

    def named(self, text: str) -> str:
        """Like `assign`, for a result that depends on its operands alone, so is written once."""
        name = self.formulas.get(text)
        if name is None:
            name = self.formulas[text] = self.assign(text)
        return name

    def formula(self, text: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self.named(text), dtype, lanes)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        text = literal(number, dtype)
        text = text if lanes == 1 else f"splat ({type_name(dtype)} {text})"
        return Value(self, text, dtype, lanes, number)

    def opaque(self, number: int, dtype: DType) -> Value:
        """A constant that LLVM cannot see, for making masks.

        LLVM 22 rewrites a load or store whose mask it knows, and in doing so can touch the lanes
        that are turned off.
        """
        if (number, dtype) not in self.hidden:
            name, source = f"%k{len(self.hidden)}", self.module.table(self, [number], dtype)
            self.slots.append(f"{name} = load volatile {type_name(dtype)}, {source}")
            self.hidden[number, dtype] = Value(self, name, dtype)
        return self.hidden[number, dtype]

    def _enabled(self, mask: Value | None, lanes: int) -> Value:
        """The mask of a load or a store, made `opaque` if it is written as a constant."""
        if mask is None:
            return self.constant(True, BOOL, lanes)
        if not mask.text.startswith("%"):
            mask = mask.cast(I32).eq(self.opaque(1, I32))
        return mask.splat(lanes)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Value:
        """A constant with a different number in each lane."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        return Value(self, f"<{_listed(numbers, dtype)}>", dtype, len(numbers))

    def unify(self, *operands: "Value | float") -> list[Value]:
        """Give values and Python numbers one dtype and one number of lanes."""
        dtype, lanes = None, 1
        for each in operands:
            if isinstance(each, Value):
                dtype = each.dtype if dtype is None else dtype
                lanes = each.lanes if each.lanes > lanes else lanes
        return [
            each.splat(lanes) if isinstance(each, Value) else self.constant(each, dtype, lanes)
            for each in operands
        ]

    def select(self, condition: Value, on_true: Value | float, on_false: Value | float) -> Value:
        on_true, on_false = self.unify(on_true, on_false)
        lanes, dtype = max(condition.lanes, on_true.lanes), on_true.dtype
        if lanes == 1 and dtype.kind == "f" and None not in (on_true.number, on_false.number):
            # LLVM 22 turns a choice of two float constants into a load from a table. It aborts if
            # it learns the condition later, while the result is being broadcast.
            words = (each.bitcast(I32 if dtype == F32 else I64) for each in (on_true, on_false))
            return self.select(condition, *words).bitcast(dtype)
        text = f"select {condition.splat(lanes)}, {on_true.splat(lanes)}, {on_false.splat(lanes)}"
        result = self.formula(text, dtype, lanes)
        if lanes > 1 and self.target.is_x86 and not self.target.has_cheap_masks:
            self.blends.add(result.text)
        return result

    def intrinsic(self, name: str, *operands: "Value | float") -> Value:
        """Call `llvm.<name>`, whose operands and result share one type: fabs, sqrt, smin..."""
        values = self.unify(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        return self.call_external(f"llvm.{name}.{type_suffix(dtype, lanes)}", dtype, lanes, *values)

    def multiply_add(self, a: Value | float, b: Value | float, c: Value | float) -> Value:
        """`a * b + c`, rounded once if the processor can."""
        return self.intrinsic("fma" if self.target.has_fma else "fmuladd", a, b, c)

    def call(self, callee: "str | Value", dtype: DType, lanes: int, *args: Value) -> Value:
        """Call a function by name or by pointer. A `dtype` of None means that it returns void."""
        name = callee.text if isinstance(callee, Value) else callee
        operands = ", ".join([f"{each.type} {each.text}" for each in args])
        if "ptr" in operands:  # It may write through that.
            self.contents = {}
        if dtype is None:
            self.line(f"call void {name}({operands})")
            return self.constant(0, I32)
        return self.value(f"call {type_name(dtype, lanes)} {name}({operands})", dtype, lanes)

    def call_external(self, name: str, dtype: DType, lanes: int, *args: Value) -> Value:
        if name not in self.module.declarations:
            result = "void" if dtype is None else type_name(dtype, lanes)
            signature = ", ".join(arg.type for arg in args)
            self.module.declarations[name] = f"declare {result} @{name}({signature})"
        return self.call(f"@{name}", dtype, lanes, *args)

    # Memory

    def reserve(self, type: str, alignment: int | None = None) -> Value:
        """A pointer to stack memory of an LLVM type, which lasts for the whole call."""
        name = f"%s{len(self.slots)}"
        self.slots.append(f"{name} = alloca {type}" + (f", align {alignment}" if alignment else ""))
        return Value(self, name, POINTER)

    def scratch(self, nbytes: int) -> Value:
        """Memory that lasts for the whole call: on the stack, or in the workspace if it is much."""
        if self.workspace is None or self.stack_bytes + nbytes <= _STACK_SCRATCH_BYTES:
            self.stack_bytes += nbytes
            return self.reserve(f"[{nbytes} x i8]", 64 if nbytes >= 256 else 16)
        name, start = f"%s{len(self.slots)}", self.workspace_bytes
        self.slots.append(f"{name} = getelementptr i8, {self.workspace}, i64 {start}")
        self.workspace_bytes += -(-nbytes // 64) * 64
        return Value(self, name, POINTER)

    def load(
        self, pointer: Value, dtype: DType, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        """Read consecutive elements, or one at each of many pointers. Masked lanes are zero."""
        lanes = max(lanes, pointer.lanes)
        if mask is None and pointer.lanes == 1:
            text = f"load {type_name(dtype, lanes)}, {pointer}, align {dtype.itemsize}"
            return self.value(text, dtype, lanes)
        if lanes == 1:
            assert mask is not None
            result = Variable(self.constant(0, dtype))
            with self.when(mask):
                result.set(self.load(pointer, dtype))
            return result.get()
        enabled = self._enabled(mask, lanes)
        if pointer.lanes == 1 and masking.is_emulated(self, dtype, lanes):
            return masking.load(pointer, dtype, enabled)
        return self.masked_load(pointer, dtype, enabled)

    def masked_load(self, pointer: Value, dtype: DType, enabled: Value) -> Value:
        """LLVM's own, for `load` alone."""
        name = "load" if pointer.lanes == 1 else "gather"
        name += f".{type_suffix(dtype, enabled.lanes)}.{type_suffix(POINTER, pointer.lanes)}"
        alignment, zero = self.constant(dtype.itemsize, I32), self.constant(0, dtype, enabled.lanes)
        args = pointer, alignment, enabled, zero
        return self.call_external(f"llvm.masked.{name}", dtype, enabled.lanes, *args)

    def store(self, pointer: Value, value: Value, mask: Value | None = None) -> None:
        """Write consecutive elements, or one at each of many pointers, in lane order."""
        value, self.contents = value.splat(max(value.lanes, pointer.lanes)), {}
        if mask is None and pointer.lanes == 1:
            if value.text in self.blends:  # LLVM would mask a store that keeps some old lanes.
                value = self.value(f"freeze {value}", value.dtype, value.lanes)
            self.line(f"store {value}, {pointer}, align {value.dtype.itemsize}")
            self._bound_reordering(pointer)
        elif value.lanes == 1:
            assert mask is not None
            with self.when(mask):
                self.store(pointer, value)
        else:
            name = "store" if pointer.lanes == 1 else "scatter"
            name += f".{type_suffix(value.dtype, value.lanes)}"
            name += f".{type_suffix(POINTER, pointer.lanes)}"
            enabled = self._enabled(mask, value.lanes)
            args = value, pointer, self.constant(value.dtype.itemsize, I32), enabled
            self.call_external(f"llvm.masked.{name}", None, 1, *args)

    def _bound_reordering(self, pointer: Value) -> None:
        """After a run of stores, emit a barrier that is no instruction.

        LLVM's scheduler compares each access with all since the last barrier, in quadratic time.
        """
        self.stores += not pointer.text.startswith("%s")  # A stack slot becomes a register.
        if self.stores == _STORES_IN_A_RUN:
            self.stores = 0
            self.line('call void asm sideeffect "", ""()')

    def copy(self, destination: Value, source: Value, nbytes: "int | Value") -> None:
        args = destination, source, self.index(nbytes), self.constant(False, BOOL)
        self.call_external("llvm.memcpy.p0.p0.i64", None, 1, *args)

    def clear(self, destination: Value, nbytes: "int | Value") -> None:
        args = destination, self.constant(0, U8), self.index(nbytes), self.constant(False, BOOL)
        self.call_external("llvm.memset.p0.i64", None, 1, *args)

    # Control flow

    def index(self, number: "int | Value") -> Value:
        return number if isinstance(number, Value) else self.constant(number, I64)

    def label(self) -> str:
        self.count += 1
        return f"b{self.count}"

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    def begin(self, label: str) -> None:
        self.line(f"{label}:")
        self.formulas, self.contents, self.stores = {}, {}, 0

    def branch(self, condition: Value, on_true: str, on_false: str, rare: bool = False) -> None:
        weights = ", !prof !0" if rare else ""
        self.line(f"br {condition}, label %{on_true}, label %{on_false}{weights}")

    def return_if(self, condition: Value, result: Value | None = None) -> None:
        text, go_on = _return(result), self.label()
        stop = self.exits.setdefault(text, self.label())
        self.branch(condition, stop, go_on, rare=True)
        self.begin(go_on)

    @contextlib.contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        """Run the block only if a scalar condition holds."""
        body, after = self.label(), self.label()
        self.branch(condition, body, after, rare)
        self.begin(body)
        yield
        self.jump(after)
        self.begin(after)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A `while` loop. `condition` emits the test."""
        test, body, after = self.label(), self.label(), self.label()
        self.jump(test)
        self.begin(test)
        self.branch(condition(), body, after)
        self.begin(body)
        yield
        self.jump(test)
        self.begin(after)

    @contextlib.contextmanager
    def loop(
        self, start: "int | Value", stop: "int | Value", step: int = 1, entered: bool = False
    ) -> Iterator[Value]:
        """`for i in range(start, stop, step)`. `entered` promises at least one iteration."""
        first, body, latch, after = self.label(), self.label(), self.label(), self.label()
        start, stop = self.index(start), self.index(stop)
        known = start.number is not None and stop.number is not None and start.number < stop.number
        if entered or known:
            self.jump(first)
        else:
            self.branch(start < stop, first, after)
        self.begin(first)
        self.jump(body)
        self.begin(body)
        counter = self.value(f"phi i64 [{start.text}, %{first}], [%{latch}.next, %{latch}]", I64)
        yield counter
        self.jump(latch)
        self.begin(latch)
        self.line(f"%{latch}.next = add nsw {counter}, {step}")
        self.branch(Value(self, f"%{latch}.next", I64) < stop, body, after)
        self.begin(after)


class Definition(NamedTuple):
    """A finished function."""

    name: str
    header: str  # Its result, name and parameters.
    body: str
    is_rough: bool


class Module:
    """Functions and constant tables. Two functions with the same text are defined once."""

    def __init__(self, target: Target, listener: Callable[["Module"], None] | None = None) -> None:
        self.target, self.listener = target, listener  # Which hears of each new function.
        self.declarations: dict[str, str] = {}  # Of what is defined elsewhere, by bare name.
        self.definitions: list[Definition] = []
        self.externals: list[str] = []  # Addresses that the context supplies, in slot order.
        self.host_functions: list[Any] = []  # What the code asks of Python, by number.
        self.twins: dict[Hashable, Function] = {}  # The function for each form of kernel.
        self.negligible: Container[object] = ()  # The statements whose functions may be rough.
        self._names: dict[Hashable, str] = {}
        self._lines: dict[str, str] = {}  # What a part needs for each of its own symbols.

    def define(self, result: str, parameters: str, body: str, name: str | None, rough: bool) -> str:
        form = result, parameters, body
        twin = self._names.get((form, False)) or self._names.get((form, rough))
        if twin and not name:
            return twin
        symbol = self._names[form, rough] = f"@{name or f'f{len(self._lines)}'}"
        header = f"{result} {symbol}({parameters})"
        self._lines[symbol] = f"declare {header}"
        self.definitions.append(Definition(symbol, header, body, rough))
        if self.listener is not None:
            self.listener(self)
        return symbol

    def shared(self, key: Hashable, build: Callable[[Function], Value | None]) -> str:
        """The name of the function that `build` writes, which is only called once per `key`."""
        if key not in self._names:
            function = Function(self)
            self._names[key] = function.finish(build(function))
        return self._names[key]

    def has_shared(self, key: Hashable) -> bool:
        return key in self._names

    def table(self, function: Function, numbers: Sequence[float], dtype: DType) -> Value:
        """A pointer to constant data."""
        items = _listed(numbers, dtype)
        return self._constant(function, f"[{len(numbers)} x {type_name(dtype)}] [{items}]")

    def data(self, function: Function, raw: bytes) -> Value:
        """A pointer to constant bytes."""
        escaped = "\\" + raw.hex("\\")
        return self._constant(function, f'[{len(raw)} x i8] c"{escaped}"')

    def _constant(self, function: Function, initialiser: str) -> Value:
        text = f"private constant {initialiser}, align 64"
        if text not in self._names:
            symbol = self._names[text] = f"@t{len(self._lines)}"
            self._lines[symbol] = f"{symbol} = {text}"
        return Value(function, self._names[text], POINTER)

    def __str__(self) -> str:
        return self.text(self.definitions)

    def text(self, part: Sequence[Definition]) -> str:
        """A module with these functions, the tables that they read, and their declarations."""
        functions = "\n".join(f"define {each.header} #0 {{\n{each.body}\n}}" for each in part)
        used = sorted({*_SYMBOL.findall(functions)} - {each.name for each in part})
        needs = [self._lines.get(symbol) or self.declarations[symbol[1:]] for symbol in used]
        width = 8 * self.target.vector_bytes
        attributes = f'"min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
        if "windows" not in self.target.triple:  # There, LLVM always probes.
            attributes += ' "probe-stack"="inline-asm"'  # No frame steps over the guard page.
        if self.target.is_x86 and width > 128:
            # LLVM's models of AMD's cores add a scheduling pass that is slow and gains us nothing.
            attributes += f' "tune-cpu"="x86-64-v{4 if width == 512 else 3}"'
        footer = [
            f"attributes #0 = {{ nounwind {attributes} }}",
            '!0 = !{!"branch_weights", i32 1, i32 2000}',
        ]
        header = f'target triple = "{self.target.triple}"'
        return "\n".join([header, *needs, functions, *footer])
