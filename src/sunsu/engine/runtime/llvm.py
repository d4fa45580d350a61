"""The few C functions of llvmlite's library that Sunsu calls, and the objects that they make.

llvmlite's own Python layer is left out, for two reasons. Importing it takes five times as long as
loading the library, and longer than all the rest of a small program's first call. And it holds one
lock around every call, though threads that share no context and no target machine need none.
A test compares the signatures here with those that it declares.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from typing import TYPE_CHECKING, NewType

import llvmlite
from llvmlite.utils import get_library_name

from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.base.forks import fork_safe_lock
from sunsu.engine.core.background import started

if TYPE_CHECKING:
    from ctypes import _CData, _CFunctionType

TargetMachine = NewType("TargetMachine", int)
Linker = NewType("Linker", int)  # An LLJIT.
Tracker = NewType("Tracker", int)  # Owns the memory of one linked library.


class _Input(ctypes.Structure):
    _fields_ = (("kind", c_uint8), ("data", c_char_p), ("length", c_size_t))


class _Symbol(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("address", c_uint64))


_OBJECT_FILE, _LIBRARY = 2, 3  # Kinds of `_Input`. A library with no name is this process.
_MESSAGE = POINTER(c_char_p)  # Where a function leaves a string, which its caller must free.
_INPUTS, _SYMBOLS = (POINTER(_Input), c_size_t), (POINTER(_Symbol), c_size_t)

# The type of the result, then those of the parameters.
SIGNATURES: "dict[str, tuple[type[_CData] | None, *tuple[type[_CData], ...]]]" = {
    "GetVersionInfo": (c_uint,),
    "DisposeString": (None, c_char_p),
    "GetProcessTriple": (None, _MESSAGE),
    "GetHostCPUName": (None, _MESSAGE),
    "GetHostCPUFeatures": (c_int, _MESSAGE),
    "InitializeNativeTarget": (None,),
    "InitializeNativeAsmPrinter": (None,),
    "InitializeAllTargetInfos": (None,),
    "InitializeAllTargets": (None,),
    "InitializeAllTargetMCs": (None,),
    "InitializeAllAsmPrinters": (None,),
    "GetTargetFromTriple": (c_void_p, c_char_p, _MESSAGE),
    "CreateTargetMachine": (
        *(c_void_p, c_void_p, c_char_p, c_char_p, c_char_p, c_int),
        *(c_char_p, c_char_p, c_int, c_int, c_char_p),
    ),
    "CreateTargetMachineData": (c_void_p, c_void_p),
    "CopyStringRepOfTargetData": (None, c_void_p, _MESSAGE),
    "DisposeTargetData": (None, c_void_p),
    "ContextCreate": (c_void_p,),
    "ContextDispose": (None, c_void_p),
    "ParseAssembly": (c_void_p, c_void_p, c_char_p, _MESSAGE),
    "SetDataLayout": (None, c_void_p, c_char_p),
    "VerifyModule": (c_bool, c_void_p, _MESSAGE),
    "CreatePipelineTuningOptions": (c_void_p,),
    "DisposePipelineTuningOptions": (None, c_void_p),
    "CreatePassBuilder": (c_void_p, c_void_p, c_void_p),
    "DisposePassBuilder": (None, c_void_p),
    "CreateNewModulePassManager": (c_void_p,),
    "DisposeNewModulePassManger": (None, c_void_p),
    "module_AddSROAPass": (None, c_void_p),
    "module_AddSimplifyCFGPass": (None, c_void_p),
    "RunNewModulePassManager": (None, c_void_p, c_void_p, c_void_p),
    "TargetMachineEmitToMemory": (c_void_p, c_void_p, c_void_p, c_int, _MESSAGE),
    "GetBufferStart": (c_void_p, c_void_p),
    "GetBufferSize": (c_size_t, c_void_p),
    "DisposeMemoryBuffer": (None, c_void_p),
    "CreateLLJITCompiler": (c_void_p, c_void_p, c_bool, c_bool, _MESSAGE),
    "LLJITDispose": (None, c_void_p),
    "LLJIT_Link": (c_void_p, c_void_p, c_char_p, *_INPUTS, *_SYMBOLS, *_SYMBOLS, _MESSAGE),
    "LLJIT_Dylib_Tracker_Dispose": (c_bool, c_void_p, _MESSAGE),
}

# Only these release the GIL, as getting it back from a busy thread takes milliseconds.
_LONG = {"ParseAssembly", "RunNewModulePassManager", "TargetMachineEmitToMemory"}

_PATH = os.path.join(llvmlite.__path__[0], "binding", get_library_name())
_loading = fork_safe_lock()


def _preload() -> None:
    """Load the library without the GIL, which `ctypes.CDLL` would hold for those 7 ms."""
    with _loading:
        ctypes.CDLL(None).dlopen(os.fsencode(_PATH), os.RTLD_NOW)


if os.name == "posix":
    started(_preload)


@functools.cache
def _library() -> ctypes.CDLL:
    with _loading:
        return ctypes.CDLL(_PATH)


@functools.cache
def _function(name: str) -> "_CFunctionType":
    prototype = ctypes.CFUNCTYPE if name in _LONG else ctypes.PYFUNCTYPE
    return prototype(*SIGNATURES[name])((f"LLVMPY_{name}", _library()))


def _call(name: str, *args: object) -> int:
    return int(_function(name)(*args) or 0)


def _with_message(name: str, *args: object) -> tuple[int, str]:
    """The result of a function whose last parameter is a `_MESSAGE`, and that message."""
    message = c_char_p()
    result = _call(name, *args, ctypes.byref(message))
    text = (message.value or b"").decode(errors="replace")
    _call("DisposeString", message)
    return result, text


def _made(name: str, *args: object) -> int:
    """The object that a function makes, or else its complaint as an error."""
    result, complaint = _with_message(name, *args)
    if not result:
        raise JaxRuntimeError(f"LLVM's {name} failed: {complaint}")
    return result


def version() -> int:
    """LLVM's version, with a byte for each part."""
    return _call("GetVersionInfo")


def host_triple() -> str:
    return _with_message("GetProcessTriple")[1]


def host_cpu() -> str:
    return _with_message("GetHostCPUName")[1]


def host_features() -> dict[str, bool]:
    """Whether the processor has each feature. Empty where LLVM cannot tell."""
    words = _with_message("GetHostCPUFeatures")[1].split(",")
    return {word[1:]: word[0] == "+" for word in words if word}


def target_machine(
    triple: str, cpu: str, features: Sequence[str], level: int, is_relative: bool
) -> TargetMachine:
    """A code generator, for one thread at a time. It lasts as long as the process.

    With `is_relative`, constants are addressed relative to the instruction that reads them.
    """
    everything = ("AllTargetInfos", "AllTargets", "AllTargetMCs", "AllAsmPrinters")
    for part in ("NativeTarget", "NativeAsmPrinter") if triple == host_triple() else everything:
        _call(f"Initialize{part}")
    family = _made("GetTargetFromTriple", triple.encode())
    triple += "-elf" * (os.name == "nt")  # LLVM cannot link Windows' own format in memory.
    processor = (each.encode() for each in (triple, cpu, ",".join(features)))
    model = (b"pic", b"small") if is_relative else (b"default", b"jitdefault")
    options = level, *model, False, not is_relative, b""
    return TargetMachine(_call("CreateTargetMachine", family, *processor, *options))


@functools.cache
def _data_layout(machine: TargetMachine) -> bytes:
    data = _call("CreateTargetMachineData", machine)
    layout = _with_message("CopyStringRepOfTargetData", data)[1]
    _call("DisposeTargetData", data)
    return layout.encode()


def compiled(text: str, machine: TargetMachine) -> bytes:
    """An object file. The text is already vectorised, so only stack slots need optimising."""
    with contextlib.ExitStack() as stack:

        def owned(handle: int, disposer: str) -> int:
            stack.callback(_call, disposer, handle)
            return handle

        # A context never frees its constants and types, so each module gets its own to go with.
        context = owned(_call("ContextCreate"), "ContextDispose")
        module = _made("ParseAssembly", context, text.encode())
        _call("SetDataLayout", module, _data_layout(machine))
        is_broken, complaint = _with_message("VerifyModule", module)
        if is_broken:
            raise JaxRuntimeError(f"LLVM rejects the generated code: {complaint}")
        options = owned(_call("CreatePipelineTuningOptions"), "DisposePipelineTuningOptions")
        builder = owned(_call("CreatePassBuilder", machine, options), "DisposePassBuilder")
        passes = owned(_call("CreateNewModulePassManager"), "DisposeNewModulePassManger")
        _call("module_AddSROAPass", passes)
        _call("module_AddSimplifyCFGPass", passes)
        _call("RunNewModulePassManager", passes, module, builder)
        code = owned(_made("TargetMachineEmitToMemory", machine, module, 1), "DisposeMemoryBuffer")
        return ctypes.string_at(_call("GetBufferStart", code), _call("GetBufferSize", code))


def new_linker(machine: TargetMachine, uses_jitlink: bool) -> Linker:
    return Linker(_made("CreateLLJITCompiler", machine, False, uses_jitlink))


def close_linker(linker: Linker) -> None:
    _call("LLJITDispose", linker)


def link(
    linker: Linker,
    name: str,
    code: Iterable[bytes],
    imports: Mapping[str, int],
    exports: Sequence[str],
) -> tuple[Tracker, dict[str, int]]:
    """Load object files as a library with a new name, and find the addresses of `exports`."""
    files = [_Input(_LIBRARY, b"", 0), *(_Input(_OBJECT_FILE, part, len(part)) for part in code)]
    inputs = (_Input * len(files))(*files)
    given = (_Symbol * len(imports))(*(_Symbol(key.encode(), at) for key, at in imports.items()))
    found = (_Symbol * len(exports))(*(_Symbol(key.encode()) for key in exports))
    lists = inputs, len(inputs), given, len(given), found, len(found)
    tracker = Tracker(_made("LLJIT_Link", linker, name.encode(), *lists))
    return tracker, {key: symbol.address for key, symbol in zip(exports, found)}


def unlink(tracker: Tracker) -> None:
    has_failed, complaint = _with_message("LLJIT_Dylib_Tracker_Dispose", tracker)
    if has_failed:
        raise JaxRuntimeError(f"LLVM cannot unload a library: {complaint}")
