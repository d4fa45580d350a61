"""The guards know every instruction of this Python, and decode them as `dis` does."""

import argparse
import dis
import sys
import types
from pathlib import Path

from sunsu.engine.guards import instructions

# `bytecode.py` models these.
MODELLED = """
    BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_SLICE BUILD_TUPLE CALL CALL_FUNCTION_EX CALL_KW
    CONTAINS_OP COPY DELETE_ATTR DELETE_DEREF DELETE_GLOBAL DELETE_SUBSCR DICT_MERGE EXTENDED_ARG
    GET_ITER IS_OP KW_NAMES LOAD_ATTR LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF LOAD_FAST
    LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK
    LOAD_FAST_LOAD_FAST LOAD_GLOBAL LOAD_METHOD LOAD_SMALL_INT NOP NOT_TAKEN POP_TOP PRECALL
    PUSH_NULL RESUME RETURN_VALUE STORE_ATTR STORE_DEREF STORE_FAST STORE_FAST_LOAD_FAST
    STORE_GLOBAL STORE_SLICE STORE_SUBSCR UNPACK_SEQUENCE JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP
    POP_JUMP_IF_FALSE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_IF_TRUE
    POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE
    POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE
"""
# These only end the expressions in progress. Before you add one, check that it loads no constant,
# variable, attribute or item of a function, and stores to none outside it.
OPAQUE = """
    ASYNC_GEN_WRAP BEFORE_ASYNC_WITH BEFORE_WITH BUILD_CONST_KEY_MAP BUILD_INTERPOLATION BUILD_LIST
    BUILD_MAP BUILD_SET BUILD_STRING BUILD_TEMPLATE CACHE CALL_INTRINSIC_1 CALL_INTRINSIC_2
    CHECK_EG_MATCH CHECK_EXC_MATCH CLEANUP_THROW COMPARE_OP CONVERT_VALUE COPY_FREE_VARS DELETE_FAST
    DELETE_NAME DICT_UPDATE END_ASYNC_FOR END_FOR END_SEND ENTER_EXECUTOR EXIT_INIT_CHECK
    FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC FOR_ITER GET_AITER GET_ANEXT GET_AWAITABLE GET_LEN
    GET_YIELD_FROM_ITER IMPORT_FROM IMPORT_NAME IMPORT_STAR INTERPRETER_EXIT JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD LIST_APPEND LIST_EXTEND LIST_TO_TUPLE
    LOAD_ASSERTION_ERROR LOAD_BUILD_CLASS LOAD_CLASSDEREF LOAD_CLOSURE LOAD_FROM_DICT_OR_DEREF
    LOAD_FROM_DICT_OR_GLOBALS LOAD_LOCALS LOAD_NAME LOAD_SPECIAL LOAD_SUPER_ATTR MAKE_CELL
    MAKE_FUNCTION MAP_ADD MATCH_CLASS MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE POP_EXCEPT POP_ITER
    PREP_RERAISE_STAR PRINT_EXPR PUSH_EXC_INFO RAISE_VARARGS RERAISE RESERVED RETURN_CONST
    RETURN_GENERATOR SEND SETUP_ANNOTATIONS SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE
    STORE_FAST_STORE_FAST STORE_NAME SWAP TO_BOOL TRACE_RECORD UNARY_INVERT UNARY_NEGATIVE UNARY_NOT
    UNARY_POSITIVE UNPACK_EX WITH_EXCEPT_START YIELD_VALUE
"""
WITH_ARGUMENTS = ("_ATTR", "_METHOD", "_GLOBAL", "_DEREF", "LOAD_CONST", "_SMALL_INT", "_BORROW")


def test_this_python_has_no_instruction_that_nobody_reviewed():
    assert sys.version_info[:2] <= instructions.NEWEST_PYTHON
    real = {name for name, opcode in dis.opmap.items() if opcode < 256}
    unknown = real - {*MODELLED.split(), *OPAQUE.split()}
    assert {name for name in unknown if not name.startswith("INSTRUMENTED_")} == set()


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def test_a_large_module_is_decoded_as_dis_does_it():
    modelled = set(MODELLED.split())
    for code in codes_in(compile(Path(argparse.__file__).read_text(), "sample", "exec")):
        decoded, targets = instructions.decode(code)
        assert targets == set(dis.findlabels(code.co_code))
        for (offset, name, value), theirs in zip(decoded, dis.get_instructions(code), strict=True):
            assert (offset, name) == (theirs.offset, theirs.opname)
            if name == "BINARY_OP":
                assert value == theirs.argrepr
            elif name in modelled and (name.endswith(WITH_ARGUMENTS) or "_FAST" in name):
                assert value == theirs.argval
