"""The direct calls into llvmlite's library, against what llvmlite's Python layer declares."""

import ctypes

import llvmlite.binding
import pytest

from sunsu.engine.runtime import llvm, machine
from sunsu.errors import JaxRuntimeError


def kind(ctype):
    """How a value is passed: the code of a number's type, or "pointer"."""
    return ctype._type_ if isinstance(ctype._type_, str) and ctype._type_ not in "zP" else "pointer"


@pytest.mark.parametrize("name", llvm.SIGNATURES)
def test_each_signature_is_llvmlites(name):
    result, *parameters = llvm.SIGNATURES[name]
    theirs = getattr(llvmlite.binding.ffi.lib, f"LLVMPY_{name}")
    assert kind(result or ctypes.c_int) == kind(theirs.restype)  # It leaves void undeclared.
    if theirs.argtypes is not None:
        assert list(map(kind, parameters)) == list(map(kind, theirs.argtypes))


def test_the_records_of_the_linker_are_llvmlites():
    theirs = llvmlite.binding.orcjit._LinkElement, llvmlite.binding.orcjit._SymbolAddress
    for pair in zip((llvm._Input, llvm._Symbol), theirs):
        first, second = ([ctype for _, ctype in record._fields_] for record in pair)
        assert first == second


def test_the_host_is_the_one_that_llvmlite_sees():
    assert llvm.host_triple() == llvmlite.binding.get_process_triple()
    assert llvm.host_cpu() == llvmlite.binding.get_host_cpu_name()
    assert llvm.host_features() == llvmlite.binding.get_host_cpu_features()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("nonsense", "expected top-level entity"),
        ("define i8 @f() {\n%a = add i8 %b, 1\n%b = add i8 %a, 1\nret i8 %b\n}", "dominate"),
    ],
)
def test_bad_text_is_an_error_in_llvms_words(text, complaint):
    with pytest.raises(JaxRuntimeError, match=complaint):
        machine.object_code(text, machine.host_target())
