"""Safetensors files: named tensors and a table of text, written atomically.

The safetensors library reads and validates them. They are written here, straight from each array's
memory, so that a full disk is an ordinary `OSError` and the same tree always gives the same bytes.
"""

import contextlib
import functools
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors

from sunsu.engine.base import dtypes
from sunsu.engine.base.errors import CheckpointError

METADATA = "__metadata__"  # The one name that a tensor cannot have.

_CODES = {
    getattr(dtypes, code): code
    for code in "BOOL U8 U16 U32 U64 I8 I16 I32 I64 F16 BF16 F32 F64 C64".split()  # noqa: SIM905
}
# The library gives NumPy none of these, so they are read from the file here.
EIGHT_BIT_FLOATS = {np.dtype("float8_e4m3fn"): "F8_E4M3", np.dtype("float8_e5m2"): "F8_E5M2"}
_CODES |= EIGHT_BIT_FLOATS
_LARGEST_HEADER = 100_000_000  # The library refuses more.
_PARTIAL = ".sunsu-partial"
_ABANDONED_SECONDS = 3600
_CHUNK = 64 << 20  # Ctrl-C is seen between chunks.


def chunks(tensor: np.ndarray) -> Iterator[np.ndarray]:
    """The bytes of a contiguous array, piece by piece, with no copy."""
    raw = tensor.reshape(-1).view(np.uint8)
    return (raw[start : start + _CHUNK] for start in range(0, raw.size, _CHUNK))


def write(path: str, tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> None:
    """Replace the file at `path`, which keeps its old contents unless all of the new are stored."""
    names = sorted(tensors, key=lambda name: -tensors[name].itemsize)  # So each is aligned.
    header: dict[str, object] = {METADATA: metadata}
    end = 0
    for name in names:
        tensor, start, end = tensors[name], end, end + tensors[name].nbytes
        code = _CODES[tensor.dtype]
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LARGEST_HEADER:
        raise CheckpointError(
            f"{path}: {len(names):,} leaves need more than the 100 MB of header that safetensors "
            "allows. Stack leaves of one shape into larger arrays."
        )
    try:
        with _replacing(Path(os.path.realpath(path))) as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for name in names:
                file.writelines(chunk.data for chunk in chunks(tensors[name]))
    except OSError as error:
        raise OSError(error.errno, f"Nothing was saved: {error.strerror}", path) from None


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise OSError(22, "This is not a regular file")
    _remove_abandoned(target.parent)
    partial = target.parent / f".{os.urandom(8).hex()}{_PARTIAL}"
    try:
        with open(partial, "xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Not every system can flush a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _remove_abandoned(folder: Path) -> None:
    """Delete what killed saves left behind. A recent file may belong to one that is running."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        with contextlib.suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


def read(path: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors and the metadata of any safetensors file."""
    with open(path, "rb") as file:  # For the usual errors, which the library words otherwise.
        try:
            with safetensors.safe_open(path, framework="numpy") as opened:
                names = opened.keys()
                raw = _RawReader(file)
                return {name: _tensor(opened, raw, name) for name in names}, opened.metadata() or {}
        except safetensors.SafetensorError as error:
            problem = _truncation(file) or f"it is damaged, or no safetensors file ({error})."
            raise CheckpointError(problem) from None


class _RawReader:
    """The bytes of tensors, from a file whose header the library has checked."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.length = file, int.from_bytes(os.pread(file.fileno(), 8, 0), "little")

    @functools.cached_property
    def header(self) -> dict[str, dict[str, list[int]]]:
        return dict(json.loads(os.pread(self.file.fileno(), self.length, 8)))

    def read(self, name: str) -> np.ndarray:
        start, end = self.header[name]["data_offsets"]
        self.file.seek(8 + self.length + start)
        return np.fromfile(self.file, np.uint8, end - start)


def _tensor(opened: safetensors.safe_open, raw: _RawReader, name: str) -> np.ndarray:
    entry = opened.get_slice(name)
    dtype = next((each for each, code in _CODES.items() if code == entry.get_dtype()), None)
    if dtype is None:
        raise CheckpointError(
            f"the leaf {name!r} has dtype {entry.get_dtype()}, which Sunsu lacks."
        )
    try:
        # The library panics where it cannot allocate, while NumPy raises MemoryError.
        np.empty(entry.get_shape(), dtype)
    except ValueError:
        raise CheckpointError(f"the leaf {name!r} has an impossible shape.") from None
    if dtype in EIGHT_BIT_FLOATS:
        return raw.read(name).view(dtype).reshape(entry.get_shape())
    return np.require(opened.get_tensor(name), dtype, ["C", "A", "W"])


def _truncation(file: BinaryIO) -> str | None:
    """Say where a file was cut short, if it was."""
    size = os.fstat(file.fileno()).st_size
    if size < 9:
        return f"it is truncated to {size} bytes." if size else "it is empty."
    length = int.from_bytes(file.read(8), "little")
    if length > _LARGEST_HEADER:
        return None
    text = file.read(length)
    if len(text) < length:
        return "it is truncated, inside its header." if text.startswith(b"{") else None
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        entries = json.loads(text).items()
        ends = [
            (8 + length + e["data_offsets"][1], name) for name, e in entries if name != METADATA
        ]
        missing = sorted(each for each in ends if each[0] > size)
        whole, name = missing[-1][0], missing[0][1]
        return f"it is truncated at the leaf {name!r}, and has {size:,} of {whole:,} bytes."
    return None
