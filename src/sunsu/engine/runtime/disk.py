"""The cache of machine code on disk. Any failure here only costs the time to compile again.

An entry is one file: a checksum, then a marshalled value. It is written under another name and
renamed, so processes need no lock. The code is executed, so only a folder that belongs to this
user, and that nobody else can write to, is trusted.
"""

import contextlib
import functools
import importlib.util
import marshal
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import llvmlite
import ml_dtypes
import numpy as np

from sunsu.engine.base import settings
from sunsu.engine.compiler.target import Target
from sunsu.engine.runtime import llvm

_SUFFIX = ".sunsu"
_CHECKSUM_BYTES = 16
_DEFAULT_MEGABYTES = 512
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))

# The source that decides what code a program becomes. Rules reach `numpy` through operators.
_SOURCE_FOLDERS = ("engine", "numpy")


def folder() -> str | None:
    """Where the cache is, or None if it is switched off or the user has no home."""
    if not size_limit():
        return None
    if chosen := os.environ.get("SUNSU_CACHE_DIR"):
        path = os.path.expanduser(chosen)
        return None if path.startswith("~") else path
    import platformdirs  # It takes longer to load than an entry does.

    try:
        path = platformdirs.user_cache_dir("sunsu", appauthor=False, opinion=False)
    except (KeyError, OSError, RuntimeError):
        return None
    return path if os.path.isabs(path) else None


def size_limit() -> int:
    """The most bytes that the cache keeps."""
    return settings.environment_integer("SUNSU_CACHE_MB", _DEFAULT_MEGABYTES, minimum=0) << 20


def _digest(data: bytes) -> bytes:
    """128 bits of SipHash, as in Python's own cache. `hashlib` would take 6 ms to load OpenSSL."""
    return importlib.util.source_hash(data) + importlib.util.source_hash(b"+" + data)


def _fingerprint(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)  # A file object would cost as much as the reading.
    try:
        status = os.fstat(descriptor)
        if max(status.st_mtime, status.st_ctime) > settings.LOADED_AT:
            raise OSError(f"{path} may have changed since it was imported.")
        return importlib.util.source_hash(os.read(descriptor, status.st_size))
    finally:
        os.close(descriptor)


def _sources(path: str) -> Iterator[tuple[str, bytes]]:
    with os.scandir(path) as found:
        for entry in found:
            if entry.name.endswith(".py"):
                yield entry.path.removeprefix(_PACKAGE), _fingerprint(entry.path)
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


def _scipy_version() -> bytes | None:
    """Code holds sizes and constants that SciPy gave. Importing it would take too long."""
    spec = importlib.util.find_spec("scipy")
    if spec is None or spec.origin is None:
        return None
    return _fingerprint(os.path.join(os.path.dirname(spec.origin), "version.py"))


@functools.cache
def _compiler_version() -> bytes | None:
    """Identifies Sunsu's source and its libraries. None if files may differ from what runs."""
    try:
        paths = [os.path.join(_PACKAGE, name) for name in _SOURCE_FOLDERS]
        files, scipy = sorted(file for path in paths for file in _sources(path)), _scipy_version()
    except OSError:
        return None
    versions = [each.__version__ for each in (llvmlite, ml_dtypes, np)]
    identity = files, versions, scipy, llvm.version(), sys.hexversion
    return _digest(repr(identity).encode()) if files else None


def key(description: str, target: Target, *details: object) -> str:
    """The name of the entry for some code, for this compiler and this processor."""
    processor = target._asdict() | {"features": sorted(target.features)}
    return _digest(f"{_compiler_version(), processor, details}{description}".encode()).hex()


def is_exposed() -> bool:
    """Whether someone else could put code into the folder."""
    try:
        status = os.stat(folder() or "")
    except OSError:
        return False
    return hasattr(os, "getuid") and (status.st_uid != os.getuid() or bool(status.st_mode & 0o022))


def _trusted_folder() -> str | None:
    path = folder()
    if path is None or _compiler_version() is None:
        return None
    try:
        if not os.path.isdir(path):
            os.makedirs(path, mode=0o700, exist_ok=True)
    except OSError:
        return None
    return None if is_exposed() else path


def _checksum(name: str, payload: bytes) -> bytes:
    return _digest(name.encode() + payload)


def load(name: str) -> Any:
    """The value stored under a key, or None if it is missing or damaged."""
    if (path := _trusted_folder()) is None:
        return None
    path = os.path.join(path, name + _SUFFIX)
    try:
        with open(path, "rb") as file:
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(name, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction goes by the time of last use.
    return marshal.loads(payload)


def store(name: str, value: tuple[Any, ...] | bytes) -> None:
    """Keep a value made of Python's basic types."""
    if (path := _trusted_folder()) is None:
        return
    payload = marshal.dumps(value)
    partial = os.path.join(path, f"{name}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}")
    try:
        with open(partial, "wb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(_checksum(name, payload) + payload)
        os.replace(partial, os.path.join(path, name + _SUFFIX))
    except OSError:
        _remove(partial)
    # Listing the folder is slow, so it is done once for every sixteenth of the limit written, on
    # average. The key serves as the random number, so that processes need no shared count.
    if int(name[:8], 16) / 16**8 < 16 * max(len(payload), 4096) / size_limit():
        trim(size_limit() * 3 // 4)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)


def entries() -> list[tuple[float, int, str]]:
    """The time of last use, size and path of each entry, oldest first."""
    found = []
    if (path := folder()) is not None:
        with contextlib.suppress(OSError), os.scandir(path) as listing:
            for entry in listing:
                with contextlib.suppress(OSError):
                    if entry.name.endswith(_SUFFIX):
                        found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return sorted(found)


def trim(limit: int) -> None:
    """Delete the least recently used entries until at most `limit` bytes remain."""
    total = 0
    for _, size, path in reversed(entries()):
        total += size
        if total > limit or not limit:
            _remove(path)
