"""Python source, written for one signature, that goes from arguments straight to machine code.

Flattening a pytree, hashing its signature and rebuilding the result take far longer than a small
program runs. For `jit(lambda p: p["w"] * 2)`, the function written here is, in outline:

    def fast(*args, **kwargs):
        try:
            if current.trace is not EAGER or active.settings is not SETTINGS: raise Mismatch
            (p,) = args
            if type(p) is not dict or len(p) != 1: raise Mismatch
            w = p["w"]
            if w.type is not FLOAT32_3: raise Mismatch
            data = w.buffer
        except Exception:
            pass
        else:
            result = empty((3,), float32)
            run(data, result)
            return ConcreteArray(FLOAT32_3, result)
        return otherwise(*args, **kwargs)

Anything unusual is a mismatch, so errors are only ever reported by the general path.
"""

import enum
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from sunsu.engine.base.activity import profilers
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.settings import active
from sunsu.engine.base.trees.registry import registration_of, registry
from sunsu.engine.core import (
    EAGER,
    Array,
    ArrayType,
    ConcreteArray,
    DType,
    PyTree,
    current,
)
from sunsu.engine.core.array import library
from sunsu.engine.core.concrete import with_placement
from sunsu.engine.core.references import AbstractRef
from sunsu.engine.core.trace import QUIET
from sunsu.engine.core.tracebacks import shorten
from sunsu.engine.dispatch.cache import Entry
from sunsu.engine.dispatch.options import Place, static_key
from sunsu.engine.dispatch.placed import PlacedPlan
from sunsu.engine.dispatch.plan import Plan
from sunsu.engine.dispatch.retracing import Signature
from sunsu.engine.guards.record import Record
from sunsu.engine.transforms.functions import Function

_IMMUTABLE = (int, float, complex, str, bytes, type(None), enum.Enum, np.dtype, np.generic)


class Mismatch(Exception):
    """The arguments are not what a fast path was written for."""


def _converted(values: object, dtype: DType) -> np.ndarray:
    """A copy in the layout that compiled code needs. A float that is too large becomes infinite."""
    return QUIET.copy().run(np.array, values, dtype, order="C")


def _hash_is_constant(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_hash_is_constant, value))
    return isinstance(value, _IMMUTABLE) or type(value).__hash__ is object.__hash__


class Writer:
    """Gathers the lines of one fast path, and the objects that they name."""

    def __init__(self, signature: Signature, plan: Plan) -> None:
        self.types, self.plan = signature.types, plan
        self.placed = plan if isinstance(plan, PlacedPlan) else None
        self.namespace: dict[str, PyTree] = {"Mismatch": Mismatch, "shorten": shorten}
        self.names: dict[int, str] = {}
        self.lines: list[str] = []
        self.count = 0
        self.leaves: list[str] = []
        self.buffers = [self.constant(array.buffer) for array in plan.constants]
        self.buffer_variables = ["_"]
        self.arrays: dict[int, str] = {}  # The inputs that came as arrays of ours, by position.
        self.parts: dict[int, str] = {}  # What this process holds of those.
        self.donors = set(plan.executable.aliases.values()) if plan.executable else set()

    def constant(self, value: object) -> str:
        name = self.names.setdefault(id(value), f"c{len(self.names)}")
        self.namespace[name] = value
        return name

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def assign(self, expression: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {expression}")
        return name

    def call(self, function: object, *args: str) -> str:
        return f"{self.constant(function)}({', '.join(args)})"

    def refuse(self, condition: str) -> None:
        self.lines.append(f"if {condition}: raise Mismatch")

    def forgetting_buffers(self) -> str:
        """A line that drops the buffers read so far, which would otherwise count as shared."""
        return f"{' = '.join(self.buffer_variables)} = None"

    def unpack(self, sequence: str, count: int) -> list[str]:
        names = [self.fresh() for _ in range(count)]
        self.lines.append(f"[{', '.join(names)}] = {sequence}")
        return names

    # Matching the arguments against an example

    def arguments(
        self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree], static: Container[Place]
    ) -> None:
        self.refuse(f"len(kwargs) != {len(kwargs)}" if kwargs else "kwargs")
        named: list[tuple[Place, str, PyTree]] = list(
            zip(range(len(args)), self.unpack("args", len(args)), args)
        )
        named += [(key, self.assign(f"kwargs[{key!r}]"), kwargs[key]) for key in sorted(kwargs)]
        for place, name, example in named:
            (self.static if place in static else self.node)(name, example)

    def static(self, name: str, example: PyTree) -> None:
        differs = f"{self.call(static_key, name)} != {self.constant(static_key(example))}"
        if _hash_is_constant(example):
            self.refuse(f"{name} is not {self.constant(example)} and {differs}")
        else:
            self.refuse(f"hash({name}) != {hash(example)} or {differs}")

    def node(self, name: str, example: PyTree) -> None:
        kind = type(example)
        if isinstance(example, Array):
            return self.array(name)
        self.refuse(f"type({name}) is not {self.constant(kind)}")
        rules = registration_of(kind)
        if rules is None:
            return self.foreign(name, example)
        children, data = rules.to_iter(example)
        children = list(children)
        if kind is dict:
            self.refuse(f"len({name}) != {len(children)}")
            names = [self.assign(f"{name}[{self.constant(key)}]") for key in data]
        elif example is None:
            names = []
        elif kind in (tuple, list) or kind not in registry:
            names = self.unpack(name, len(children))
        else:
            contents, found = self.unpack(self.call(rules.to_iter, name), 2)
            self.refuse(
                f"not ({found} is {self.constant(data)} or {found} == {self.constant(data)})"
            )
            names = self.unpack(contents, len(children))
        for pair in zip(names, children):
            self.node(*pair)

    def next_type(self, leaf: str) -> ArrayType:
        self.leaves.append(leaf)
        found = self.types[len(self.leaves) - 1]
        return found.inner_aval if isinstance(found, AbstractRef) else found

    def array(self, name: str) -> None:
        position = len(self.buffers)
        self.refuse(f"{name}.type is not {self.constant(self.next_type(name))}")
        self.arrays[position] = self.parts[position] = name
        if self.placed:
            placement = self.placed.given[len(self.leaves) - 1]
            expected = self.constant(placement)
            self.refuse(f"{name}.placement is not {expected} and {name}.placement != {expected}")
            if placement and not placement.is_fully_addressable:
                name = self.parts[position] = f"{name}.local"
        # Reading the buffer fails for a tracer or a deleted array. A donor's must not be kept, or
        # it would count as shared.
        suffix = ".size" if position in self.donors else ""
        self.buffers.append(self.assign(f"{name}.buffer{suffix}"))
        self.buffer_variables.append(self.buffers[-1])

    def foreign(self, name: str, example: PyTree) -> None:
        position, dtype = len(self.buffers), self.next_type(name).dtype
        converted = self.call(_converted, name, self.constant(dtype))
        if type(example) is np.ndarray:
            shape, given = self.constant(example.shape), self.constant(example.dtype)
            self.refuse(f"{name}.shape != {shape} or {name}.dtype != {given}")
            kept = position in self.plan.passed_on or position in self.donors
            if example.dtype == dtype and not kept:  # Data that is only read needs no copy.
                flags = self.assign(f"{name}.flags")
                converted = f"{name} if {flags}.c_contiguous and {flags}.aligned else {converted}"
        elif type(example) in (bool, int, float):
            if type(example) is float and dtype.itemsize < 8:
                self.refuse(f"3e38 < abs({name}) < 1e999")
            converted = self.call(np.array, name, self.constant(dtype))
        elif not isinstance(example, np.generic | complex):
            raise Mismatch
        self.buffers.append(self.assign(converted))

    # Calling the guards

    def guard(self, record: Record) -> None:
        if record.captures is not None:
            self.lines.append(f"if {self.call(record.captures.fast_check())}:")
            self.lines.append(f"    {self.forgetting_buffers()}")
            self.lines.append("    return otherwise(*args, **kwargs)")
        for step, positions in record.fast_steps(len(self.leaves)):
            self.lines.append(self.call(step, *(self.leaves[at] for at in positions)))

    def label(self, record: Record, results: list[str]) -> list[str]:
        if record.keys is None or not record.keys.results:
            return results
        results = [self.assign(result) for result in results]
        lists = (f"[{', '.join(names)}]" for names in (self.leaves, results))
        self.lines.append(self.call(record.after_call, *lists))
        return results

    # Running the code, and building the result

    def run(self) -> list[str]:
        """Call the executable, and return the names of the buffers of the computed results."""
        executable, outputs = self.plan.executable, []
        for position, (allocate, args) in enumerate(executable.allocations if executable else ()):
            assert executable is not None
            donor = executable.aliases.get(position)
            if donor is None:
                outputs.append(self.assign(self.call(allocate, *map(self.constant, args))))
                continue
            array = self.parts.get(donor)
            if array is None:
                given = self.constant(executable.input_types[donor])
                array = self.call(ConcreteArray, given, self.buffers[donor])
            wanted = self.constant(executable.output_types[position])
            self.buffers[donor] = self.assign(self.call(executable.writable_buffer, array, wanted))
            outputs.append(self.buffers[donor])
        self.lines += [f"{self.arrays[i]}.delete()" for i in self.plan.deleted if i in self.arrays]
        if executable:
            run = executable.profiled_run if profilers else executable.run
            self.lines.append(self.call(run, *self.buffers, *outputs))
        return outputs

    def results(self, computed: Sequence[str]) -> list[str]:
        remaining, results = iter(computed), list[str]()
        for type, source in zip(self.plan.output_types, self.plan.sources):
            if isinstance(source, ConcreteArray):
                buffer = self.constant(source.buffer)
            else:
                buffer = next(remaining) if source is None else self.buffers[source]
            if type.kind == "0":
                results.append(self.call(np.zeros, *map(self.constant, (type.shape, type.dtype))))
            elif self.placed and (placement := self.placed.placed.placements[len(results)]):
                whole = self.constant(self.placed.placed.types[len(results)])
                results.append(self.call(with_placement, whole, buffer, self.constant(placement)))
            else:
                results.append(self.call(ConcreteArray, self.constant(type), buffer))
        return results

    def container(self, kind: type, data: PyTree, children: Sequence[str]) -> str:
        if kind is type(None):
            return "None"
        items = "".join(f"{child}, " for child in children)
        if kind is tuple or kind is list:
            return self.assign(f"({items})" if kind is tuple else f"[{items}]")
        if kind is dict:
            pairs = [f"{self.constant(key)}: {child}" for key, child in zip(data, children)]
            return self.assign(f"{{{', '.join(pairs)}}}")
        rules = registration_of(kind)
        assert rules is not None
        return self.assign(self.call(rules.from_iter, self.constant(data), f"({items})"))


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"{' ' * 16}{line}" for line in lines)


def write_fast_path(
    entry: Entry,
    plan: Plan,
    signature: Signature,
    args: Sequence[PyTree],
    kwargs: Mapping[str, PyTree],
) -> Callable[[Function], Function] | None:
    """Specialise for calls like this one. The result takes what to call for all the others.

    It is None for arguments that only the general path can convert, or must refuse.
    """
    if signature.settings.jax_no_execution:
        return None
    make = library.references.writer_for(entry) if entry.has_references else Writer
    writer: Writer = make(signature, plan)
    trace, settings = f"{writer.constant(current)}.trace", f"{writer.constant(active)}.settings"
    writer.refuse(f"{trace} is not {writer.constant(EAGER)}")
    writer.refuse(f"{settings} is not {writer.constant(signature.settings)}")
    if not writer.placed:
        writer.refuse(f"{writer.constant(job)}.places_arrays")
    try:
        writer.arguments(args, kwargs, dict(signature.static))
        matching, writer.lines = writer.lines, []
        if entry.record is not None:
            writer.guard(entry.record)
        results = writer.results(writer.run())
        if entry.record is not None:
            results = writer.label(entry.record, results)
        result = entry.traced.out_tree.fold(writer.container, results)
    except (Mismatch, RecursionError):
        return None
    source = f"""def link(otherwise):
    def fast(*args, **kwargs):
        try:
            try:
{_indented(matching)}
            except Exception:
                pass
            else:
{_indented(writer.lines)}
                return {result}
            {writer.forgetting_buffers()}
            return otherwise(*args, **kwargs)
        except BaseException as error:
            shorten(error)
            raise
    return fast"""
    exec(compile(source, "<sunsu fast path>", "exec"), writer.namespace)
    return writer.namespace.pop("link")
