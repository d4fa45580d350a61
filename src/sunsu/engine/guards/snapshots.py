"""Remembering a value well enough to tell later whether it changed, without keeping it alive."""

import functools
import itertools
import types
import weakref
import zlib
from typing import Any

import numpy as np

from sunsu.engine.base.trees.registry import registry
from sunsu.engine.core import Array, ConcreteArray
from sunsu.engine.core.references import Reference
from sunsu.engine.guards.paths import Absent, entries, follow, is_a, is_plain, is_users, own_fields

# A NumPy array can change in place, so each call looks at it: at all of a small one, and at a
# fixed number of the elements of a larger one. Compiled calls take those in turns.
WHOLE_ARRAY_BYTES = 128 * 1024
SAMPLED_ELEMENTS = 512
_TURNS = 8
_CHECKSUM_BYTES = 64 * 1024 * 1024  # Up to this size, a replacement is compared whole.
_DIGEST_PARTS = 256
_SHOWN = 6  # Elements of an array, in a message.


@functools.lru_cache(256)
def _sample_positions(size: int) -> np.ndarray:
    # Multiples of the golden ratio spread evenly over rows and columns, whatever the shape.
    spread = np.arange(SAMPLED_ELEMENTS - 1) * 0.6180339887498949 % 1
    return np.sort(np.append((spread * size).astype(np.intp), size - 1))


def contents(array: np.ndarray) -> bytes:
    """The bytes of an array, or of a sample whose cost does not grow with it."""
    if array.nbytes <= WHOLE_ARRAY_BYTES:
        return np.ndarray.tobytes(array)
    array = array if type(array) is np.ndarray else np.asarray(array)
    positions = _sample_positions(array.size)
    return (array.take(positions) if array.flags.c_contiguous else array.flat[positions]).tobytes()


def same_plain(new: object, old: object) -> bool:
    """Whether `new` equals the plain value `old`. NaN equals itself."""
    if new is old:
        return True
    if not is_plain(new) or (type(new) is tuple) != (type(old) is tuple):
        return False
    return bool(new == old or (new != new and old != old))


def _code_digest(code: types.CodeType) -> object:
    constants = (_code_digest(c) if type(c) is types.CodeType else c for c in code.co_consts)
    return hash((code.co_code, code.co_names, *constants))


def _digest(value: Any, budget: list[int]) -> object:
    """Equal for objects that were built alike. `budget` holds how many parts may yet be visited."""
    budget[0] -= 1
    kind = type(value)
    if is_plain(value):
        return value if value == value else "nan"
    if is_a(value, np.ndarray):
        return value.shape, value.dtype, hash(contents(value))
    if is_a(value, ConcreteArray):  # If its values matter, it has a snapshot of its own.
        return value.type.shape, value.type.dtype
    if is_a(value, Reference):  # Programs read its contents as they run, but of this very one.
        return id(value)
    if kind is types.BuiltinFunctionType or kind is np.ufunc:
        return value.__name__
    name: Any = type.__dict__["__qualname__"].__get__(value if is_a(value, type) else kind)
    if kind is types.FunctionType:
        name = _code_digest(value.__code__), _plain_only(value.__defaults__)
    if budget[0] <= 0 or is_a(value, (type, Array)):
        return name
    return name, *((key, _digest(part, budget)) for key, part in _parts(value) if budget[0] > 0)


def _plain_only(values: Any) -> Any:
    return tuple(value for value in values or () if is_plain(value) and value == value)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    kind = type(value)
    if kind is types.FunctionType:
        return [(name, follow(value, "cell", name)) for name in value.__code__.co_freevars]
    if is_a(value, types.ModuleType):
        return [("name", own_fields(value).get("__name__"))]
    if kind is types.MethodType:
        return [("function", value.__func__), ("self", value.__self__)]
    if is_a(value, functools.partial):
        return [("function", value.func), ("args", value.args), ("keywords", value.keywords)]
    # Private fields hold caches and serial numbers, in which equal objects differ.
    fields = entries(own_fields(value), _DIGEST_PARTS)
    public = [(name, part) for name, part in fields if name == "__wrapped__" or name[:1] != "_"]
    if kind in registry:  # A pytree's integers count its steps, or show in its arrays' shapes.
        public = [(name, part) for name, part in public if not _is_count(part)]
    parts = [*entries(value, _DIGEST_PARTS), *public]
    return sorted(parts, key=lambda part: repr(part[0]))  # A pytree is rebuilt in another order.


def _is_count(value: Any) -> bool:
    if type(value) is ConcreteArray:
        return not value.type.shape and value.type.kind in "iu"
    return type(value) is int


def describe(value: Any) -> str:
    """A short text for a value, made without running any of the user's code."""
    if type(value) is Absent:
        return str(value.value)
    if type(value) is ConcreteArray and value.type.kind != "k":
        value = value.buffer
    if is_a(value, np.ndarray) and value.dtype.kind != "O":
        shown = np.asarray(value).flat[:_SHOWN].tolist()
        numbers = ", ".join(f"{x:.6g}" if type(x) is float else str(x) for x in shown)
        return f"[{numbers}{', ...' * (value.size > _SHOWN)}]" if value.ndim else numbers
    if is_plain(value) or (type(value) is set and all(map(is_plain, value))):
        return f"{value!r:.60}"
    if is_a(value, Array):
        return f"an array of {value.type}"
    if type(value) in (types.FunctionType, types.BuiltinFunctionType, np.ufunc):
        return f"the function {value.__name__}"
    return f"a {type(value).__name__} object"


class Snapshot:
    """A value as it was. Use `take` to make one."""

    text: str

    def matches(self, value: object) -> bool:
        raise NotImplementedError

    def change(self, value: object) -> str:
        """Words for how `value` differs."""
        now = describe(value)
        return f"was {self.text} and is now {'a different one' if now == self.text else now}"


class PlainSnapshot(Snapshot):
    def __init__(self, value: object) -> None:
        self.value = value

    @property
    def text(self) -> str:  # type: ignore[override]
        return describe(self.value)

    def matches(self, value: object) -> bool:
        return same_plain(value, self.value)


class SetSnapshot(Snapshot):
    def __init__(self, value: set[object]) -> None:
        self.members, self.text = frozenset(value), describe(value)

    def matches(self, value: object) -> bool:
        return type(value) in (set, frozenset) and value == self.members


class TypeSnapshot(Snapshot):
    """An array of which only the shape and the dtype were used."""

    def __init__(self, array: Any) -> None:
        self.type, self.text = array.type, f"an array of {array.type}"

    def matches(self, value: Any) -> bool:
        if is_a(value, Array):
            return bool(value.type.matches(self.type))
        return is_a(value, np.ndarray) and value.shape == self.type.shape


class ArraySnapshot(Snapshot):
    """An immutable array. It is kept, as the program keeps it anyway, so the test is exact."""

    def __init__(self, array: Array) -> None:
        self.array: Any = array
        self.reference = weakref.ref(array)  # The latest array that was found to be equal.

    @property
    def text(self) -> str:  # type: ignore[override]
        return describe(self.array)

    def matches(self, value: Any) -> bool:
        if value is not None and value is self.reference():
            return True
        if type(self.array) is not ConcreteArray:
            return False
        new = value.buffer if type(value) is ConcreteArray else value
        if type(new) is not np.ndarray or not _is_equal(new, self.array.buffer):
            return False
        if new is not value:
            self.reference = weakref.ref(value)
        return True

    def change(self, value: Any) -> str:
        if type(value) is type(self.array) is ConcreteArray and value.type is self.array.type:
            old, new = self.array.buffer, value.buffer
            if old.size > _SHOWN and value.type.kind in "biufc":
                return _first_difference(old.ravel(), new.ravel(), old.shape)
        return super().change(value)


class HeldSnapshot(ArraySnapshot):
    """An array in a package's object. If no array is there now, that is the package's affair."""

    def matches(self, value: object) -> bool:
        return type(value) is not ConcreteArray or super().matches(value)


def _is_equal(new: np.ndarray, old: np.ndarray) -> bool:
    if (new.shape, new.dtype) != (old.shape, old.dtype):
        return False
    return np.array_equal(new.ravel().view(np.uint8), old.ravel().view(np.uint8))


def _first_difference(
    old: np.ndarray, new: np.ndarray, shape: tuple[int, ...], positions: np.ndarray | None = None
) -> str:
    at = int(np.argmax((old != new) & ((old == old) | (new == new))))
    index = ", ".join(map(str, np.unravel_index(at if positions is None else positions[at], shape)))
    return f"had {old[at]} at [{index}] and now has {new[at]} there"


def _memory_owner(array: np.ndarray) -> np.ndarray:
    return array.base if isinstance(array.base, np.ndarray) else array


def _checksum(array: np.ndarray) -> int | None:
    if not WHOLE_ARRAY_BYTES < array.nbytes <= _CHECKSUM_BYTES or array.dtype.hasobject:
        return None
    return zlib.crc32(np.asarray(array).ravel().view(np.uint8).data)


class BufferSnapshot(Snapshot):
    """A NumPy array, which can change in place."""

    def __init__(self, array: np.ndarray) -> None:
        self.shape, self.dtype, self.contents = array.shape, array.dtype, contents(array)
        self.text, self.checksum = describe(array), _checksum(array)
        self.owner = weakref.ref(_memory_owner(array))

    def matches(self, value: Any) -> bool:
        if type(value) is ConcreteArray:
            value = value.buffer
        if not is_a(value, np.ndarray) or (value.shape, value.dtype) != (self.shape, self.dtype):
            return False
        if contents(value) != self.contents:
            return False
        if self.checksum is not None and _memory_owner(value) is not self.owner():
            if _checksum(value) != self.checksum:
                return False
            self.owner = weakref.ref(_memory_owner(value))
        return True

    def turns(self, array: Any) -> "itertools.cycle[tuple[np.ndarray, bytes]] | None":
        """Parts of the sample of a large array that is unchanged: positions, and what is there."""
        is_large = type(array) is np.ndarray and array.nbytes > WHOLE_ARRAY_BYTES
        if not (is_large and array.flags.c_contiguous and self.matches(array)):
            return None
        parts = [_sample_positions(array.size)[turn::_TURNS].copy() for turn in range(_TURNS)]
        return itertools.cycle([(part, array.take(part).tobytes()) for part in parts])

    def change(self, value: Any) -> str:
        alike = is_a(value, np.ndarray) and (value.shape, value.dtype) == (self.shape, self.dtype)
        if not alike or not value.ndim or self.dtype.kind not in "biufc":
            return super().change(value)
        if contents(value) == self.contents:
            return "was replaced by an array with other values"
        old, new = (np.frombuffer(data, self.dtype) for data in (self.contents, contents(value)))
        positions = None if value.nbytes <= WHOLE_ARRAY_BYTES else _sample_positions(value.size)
        return _first_difference(old, new, self.shape, positions)


class ObjectSnapshot(Snapshot):
    """Anything else. It is unchanged if it is the same object, or another that was built alike.

    Unless `deep`, the parts that matter have snapshots of their own, and only its kind counts.
    """

    def __init__(self, value: object, deep: bool) -> None:
        is_own_function = type(value) is types.FunctionType and is_users(value)
        self.parts = _DIGEST_PARTS if deep and not is_own_function else 1
        self.digest, self.text = _digest(value, [self.parts]), describe(value)
        self.adopt(value)

    def adopt(self, value: object) -> None:
        self.address = id(value)
        try:
            self.reference: Any = weakref.ref(value)
        except TypeError:
            self.reference = None

    def matches(self, value: object) -> bool:
        if id(value) == self.address and (self.reference is None or self.reference() is value):
            return True
        if _digest(value, [self.parts]) != self.digest:
            return False
        self.adopt(value)
        return True


def take(value: Any, deep: bool) -> Snapshot:
    """A snapshot of the right kind."""
    if is_plain(value):
        return PlainSnapshot(value)
    if type(value) is set and all(map(is_plain, value)):
        return SetSnapshot(value)
    if type(value) is ConcreteArray:
        return ArraySnapshot(value)
    return BufferSnapshot(value) if is_a(value, np.ndarray) else ObjectSnapshot(value, deep)
