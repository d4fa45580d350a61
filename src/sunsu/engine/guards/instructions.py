"""Decoding bytecode, for the few instructions whose argument matters to the guards.

`dis.get_instructions` would do, but takes as long as tracing the function does. A test holds this
to it, and fails on a Python with an instruction that nobody has reviewed.
"""

import dis
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

NEWEST_PYTHON = (3, 15)

_VARIABLE = frozenset(dis.haslocal + dis.hasfree)
_JUMPS = frozenset(dis.hasjrel)
_CACHE, _EXTENDED_ARG = dis.opmap["CACHE"], dis.opmap["EXTENDED_ARG"]
# These keep a flag in the lowest bit of their argument.
_FLAGGED = {"LOAD_GLOBAL"} if sys.version_info < (3, 12) else {"LOAD_GLOBAL", "LOAD_ATTR"}
_NAME_USERS = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"}
_NAME_USERS |= {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
_OPERATORS = [symbol for _, symbol in vars(dis)["_nb_ops"]]


def _value(code: CodeType, variables: tuple[str, ...], opcode: int, argument: int) -> object:
    name = dis.opname[opcode]
    if opcode in _VARIABLE:
        if name.count("_FAST") == 2:
            return variables[argument >> 4], variables[argument & 15]
        return variables[argument]
    if name in _NAME_USERS:
        return code.co_names[argument >> (name in _FLAGGED)]
    if name == "LOAD_CONST":
        return code.co_consts[argument]
    if name == "LOAD_COMMON_CONSTANT":
        return vars(dis)["_common_constants"][argument]
    return _OPERATORS[argument] if name == "BINARY_OP" else argument


def decode(code: CodeType) -> tuple[list[tuple[int, str, Any]], set[int]]:
    """The offset, name and meaning of each instruction, and the offsets that jumps lead to."""
    variables = (*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars)
    instructions, targets = [], set()
    for offset, end, opcode, argument in _units(code.co_code):
        name = dis.opname[opcode]
        instructions.append((offset, name, _value(code, variables, opcode, argument)))
        if opcode in _JUMPS:
            targets.add(end + 2 * (-argument if "BACKWARD" in name else argument))
    return instructions, targets


def _units(data: bytes) -> Iterator[tuple[int, int, int, int]]:
    """Where each instruction starts, where its caches end, its opcode and its whole argument."""
    starts = [offset for offset in range(0, len(data), 2) if data[offset] != _CACHE]
    prefix = 0
    for offset, end in zip(starts, [*starts[1:], len(data)]):
        opcode, argument = data[offset], prefix | data[offset + 1]
        prefix = argument << 8 if opcode == _EXTENDED_ARG else 0
        yield offset, end, opcode, argument
