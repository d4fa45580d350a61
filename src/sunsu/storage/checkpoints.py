"""`save` and `load`: the version, the checksums, and matching a file against a tree."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.errors import CheckpointError
from sunsu.engine.base.trees import tree_structure
from sunsu.engine.core import Array, PyTree
from sunsu.storage import files, leaves, outline, rebuilding
from sunsu.storage.outline import Place, Record

VERSION = 2  # It adds static data. A tree that has none is written as version 1.

# Any one of these marks a file as Sunsu's, so damage to another cannot make it pass as foreign.
_FIELDS = ("sunsu.version", "sunsu.tree", "sunsu.sha256")


class _End(NamedTuple):
    """A node with no children: a leaf, None, or an empty container."""

    place: Place
    value: PyTree
    is_leaf: bool

    def matches(self, like: "_End") -> bool:
        if self.is_leaf and like.is_leaf:
            return leaves.matches(self.value, like.value)
        return str(self) == str(like)

    def __str__(self) -> str:
        if self.is_leaf:
            return leaves.describe(self.value)
        return "None" if self.value is None else "an empty container"


def _checksum(pieces: Iterable[bytes | np.ndarray]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece if isinstance(piece, bytes) else piece.data)
    return digest.hexdigest()


def _tensor_names(places: Iterable[Place]) -> list[str]:
    names = {files.METADATA: None}
    for place in places:
        names[outline.unused(place.name or "leaf", names)] = None
    return list(names)[1:]


def save(path: str | os.PathLike[str], tree: PyTree) -> None:
    """Store a pytree of arrays, keys, numbers, strings and None in one safetensors file.

    The save is atomic: if it fails or is killed, an earlier file at `path` stays whole.

    Static fields that are plain data are stored too. Classes are not, so give `load` a tree like
    this one to get them back.

    Example:
        >>> sunsu.save("state.safetensors", {"step": 7, "weights": jnp.ones(2)})
        >>> state = sunsu.load("state.safetensors")
        >>> print(state["step"], state["weights"])
        7 [1. 1.]
    """
    path = os.fsdecode(path)
    tree_structure(tree)  # Refuses a tree that has no bottom.
    nodes = list(outline.nodes(tree))
    names = iter(_tensor_names(place for place, record, _ in nodes if record is None))
    records, tensors = [], {}
    for place, record, node in nodes:
        if record is None:
            name = next(names)
            record, tensors[name] = leaves.encode(node, place)
            record |= {"tensor": name, "sha256": _checksum(files.chunks(tensors[name]))}
        records.append(record)
    text = json.dumps(records, separators=(",", ":"))
    version = VERSION if any("static" in record for record in records) else 1
    files.write(path, tensors, dict(zip(_FIELDS, (str(version), text, _checksum([text.encode()])))))


def load(path: str | os.PathLike[str], like: PyTree = None) -> PyTree:
    """Read a file that `save` wrote, or any other safetensors file. No code in it is run.

    Args:
        like: a pytree with the file's keys, shapes and dtypes, whose containers the result gets,
            with the file's static data. Its leaves may be `ShapeDtypeStruct`s. Without it, the
            result is made of dicts, lists and tuples, and another tool's file gives one dict of
            arrays by name.

    Raises:
        CheckpointError: the file is damaged, too new, or does not match `like`.

    Example:
        >>> sunsu.save("weights.safetensors", (jnp.arange(3), random.key(0)))
        >>> like = sunsu.ShapeDtypeStruct((3,), jnp.int32), random.key(1)
        >>> print(sunsu.load("weights.safetensors", like)[0])
        [0 1 2]
    """
    path = os.fsdecode(path)
    try:
        tensors, metadata = files.read(path)
        if not any(field in metadata for field in _FIELDS):
            arrays = {name: leaves.foreign(tensor) for name, tensor in tensors.items()}
            return arrays if like is None else _by_name(arrays, like)
        records, ends = _contents(tensors, metadata)
        if like is not None:
            return _by_place(records, ends, like)
        _refuse_narrowing(ends)
        return outline.assembled(records, [end.value for end in ends if end.is_leaf])
    except CheckpointError as error:
        raise CheckpointError(f"Cannot load {path}: {error}") from None


def _contents(
    tensors: dict[str, np.ndarray], metadata: Mapping[str, str]
) -> tuple[list[Record], list[_End]]:
    version, text, checksum = (metadata.get(field, "") for field in _FIELDS)
    if version not in ("1", "2"):
        newer = version.isdecimal() and len(version) < 10 and int(version) > VERSION
        advice = "It was written by a newer Sunsu, so upgrade" if newer else "It is damaged"
        raise CheckpointError(f"its format version is {version!r:.20}, not 1 or 2. {advice}.")
    if _checksum([text.encode()]) != checksum:
        raise CheckpointError("its list of leaves has been altered, and fails its checksum.")
    try:
        records = json.loads(text)
        pairs = zip(outline.places(records), records)
        ends = [_end(place, each, tensors) for place, each in pairs if not outline.keys_of(each)]
    except CheckpointError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        raise CheckpointError(f"its list of leaves is malformed ({e!r:.200}).") from None
    if tensors:
        raise CheckpointError(f"it has been altered: the tensor {min(tensors)!r} was added.")
    return records, ends


def _end(place: Place, record: Record, tensors: dict[str, np.ndarray]) -> _End:
    """Verify and decode one childless node. Its tensor is taken out of `tensors`."""
    if not outline.is_leaf(record):
        return _End(place, outline.assembled([record], []), False)
    tensor = tensors.pop(record["tensor"], None)
    if tensor is None:
        raise CheckpointError(f"it has been altered: the leaf {place} is missing.")
    if not leaves.fits(record, tensor) or _checksum(files.chunks(tensor)) != record["sha256"]:
        raise CheckpointError(f"the leaf {place} has been altered, and fails its checksum.")
    return _End(place, leaves.decode(record, tensor), True)


def _refuse_narrowing(ends: Iterable[_End]) -> None:
    for place, value, _ in ends:
        if isinstance(value, Array) and dtypes.canonicalize_dtype(value.dtype) != value.dtype:
            raise CheckpointError(
                f"the leaf {place} is {value.type}, which needs jax_enable_x64 to be set."
            )


def _ends_of(like: PyTree) -> list[_End]:
    nodes = outline.nodes(like)
    return [_End(p, node, r is None) for p, r, node in nodes if r is None or not outline.keys_of(r)]


def _matched(stored: Mapping[str, _End], wanted: Mapping[str, _End]) -> list[PyTree]:
    """The stored leaves in the order of the wanted ones, or an error that lists the differences."""
    problems = []
    for key, like in wanted.items():
        if key not in stored:
            problems.append(f"{like.place} is {like} in `like`, and is missing from the file")
        elif not stored[key].matches(like):
            problems.append(f"{like.place} is {like} in `like`, and {stored[key]} in the file")
    extra = (end for key, end in stored.items() if key not in wanted)
    problems += [f"{end.place} is missing from `like`, and is {end} in the file" for end in extra]
    if len(problems) > 10:
        problems[10:] = [f"and {len(problems) - 10} more"]
    if problems:
        raise CheckpointError("\n  ".join(["it does not match `like`.", *problems]))
    return [stored[key].value for key, like in wanted.items() if like.is_leaf]


def _by_place(records: list[Record], ends: Iterable[_End], like: PyTree) -> PyTree:
    tree_structure(like)  # Refuses a tree that has no bottom.
    stored, wanted = ({end.place.identity: end for end in each} for each in (ends, _ends_of(like)))
    return rebuilding.rebuilt(like, _matched(stored, wanted), records)


def _by_name(arrays: Mapping[str, PyTree], like: PyTree) -> PyTree:
    structure = tree_structure(like)
    ends = [end for end in _ends_of(like) if end.is_leaf]
    wanted = dict(zip(_tensor_names(end.place for end in ends), ends))
    stored = {name: _End(Place((name,)), array, True) for name, array in arrays.items()}
    return structure.unflatten(_matched(stored, wanted))
