"""The bytes of an exported function: a preamble, JSON, the arrays, and a checksum of all that."""

import hashlib
import json
import struct
from collections.abc import Sequence

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import ConcreteArray
from sunsu.export.vocabulary import Data, read_type, written_type

FORMAT_VERSION = 1
_MAGIC = b"\x89SUNSUX\n"
_PREAMBLE = struct.Struct("<8sIQQ")  # The magic, the version, and the lengths of JSON and arrays.
_DIGEST_SIZE = hashlib.sha256().digest_size
_MLIR_MAGIC = b"ML\xefR"


def pack(functions: Data, constants: Sequence[ConcreteArray]) -> bytearray:
    types = [written_type(each.type) for each in constants]
    text = json.dumps({"functions": functions, "constants": types}, separators=(",", ":")).encode()
    length = sum(each.buffer.nbytes for each in constants)
    packed = bytearray(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(text), length) + text)
    for each in constants:
        packed += each.buffer.tobytes()
    packed += hashlib.sha256(packed).digest()
    return packed


def _sections(packed: memoryview) -> tuple[memoryview, memoryview]:
    """The JSON and the arrays of a file that is ours, is not too new, and is whole."""
    if not _MAGIC.startswith(bytes(packed[: len(_MAGIC)])):
        if _MLIR_MAGIC in bytes(packed):
            raise ValueError(
                "it was written by JAX and holds StableHLO, which only XLA can run. Export the "
                "function again under Sunsu"
            )
        raise ValueError("these bytes do not come from Exported.serialize")
    if len(packed) < _PREAMBLE.size:
        raise ValueError(f"it is truncated, to {len(packed)} bytes")
    _, version, text_length, array_length = _PREAMBLE.unpack_from(packed)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade Sunsu"
        )
    middle = _PREAMBLE.size + text_length
    end = middle + array_length
    if len(packed) < end + _DIGEST_SIZE:
        raise ValueError(f"it is truncated, to {len(packed)} of {end + _DIGEST_SIZE} bytes")
    if hashlib.sha256(packed[:end]).digest() != packed[end:]:
        raise ValueError("it is damaged, as its checksum does not match")
    return packed[_PREAMBLE.size : middle], packed[middle:end]


def unpack(packed: bytes | bytearray | memoryview) -> tuple[Data, list[ConcreteArray]]:
    """Undo `pack`. The arrays are copies, so the caller may reuse its buffer."""
    text, arrays = _sections(memoryview(packed).cast("B"))
    contents, constants = json.loads(bytes(text)), []
    for data in contents["constants"]:
        type = read_type(data, int)
        values = np.ndarray(type.shape, dtypes.storage_dtype(type.dtype), arrays[: type.nbytes])
        constants.append(ConcreteArray(type, values.copy()))
        arrays = arrays[type.nbytes :]
    return contents["functions"], constants
