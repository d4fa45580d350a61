"""Reading a function's bytecode for the variables, attributes and items that it touches.

Python lets nobody see a frame's value stack. But an expression such as `self.config["rate"]` can be
recognised in a straight run of instructions, and worked out again from the frame's variables. So
this module maps each instruction that consumes such expressions to what it does with them. It
models a handful of instructions. Any other ends the expressions in progress, which loses detail
and is never wrong.
"""

import dis
import sys
import weakref
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

NEWEST_PYTHON = (3, 14)

# ("constant", value), ("local" | "cell" | "global", name), ("attribute", owner, name), ("tuple" |
# "slice", *parts), ("length" | "none", owner), ("item" | "contains" | "named", owner, key), or
# ("result", offset), which is what the call at that offset returned.
Expression: TypeAlias = tuple[Any, ...]


class Action(NamedTuple):
    """What an instruction does with an expression.

    The kinds are "pass" (hand it to code that may read any of it), "alias" (name it), "return",
    "iterate", "next", "store", and "remember": a store after a test of that place, as in a memo.
    """

    kind: str
    expression: Expression


_IGNORED = {"NOP", "PUSH_NULL", "RESUME", "KW_NAMES", "NOT_TAKEN", "EXTENDED_ARG"}
_CONSUMERS = {
    "STORE_FAST": "alias",
    "STORE_FAST_LOAD_FAST": "alias",
    "RETURN_VALUE": "return",
    "GET_ITER": "iterate",
    "UNPACK_SEQUENCE": "iterate",
    "DICT_MERGE": "iterate",
}
_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"
_LOGGING = {"debug", "info", "warning", "error", "critical", "exception", "warn"}


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self.cells = {*code.co_cellvars, *code.co_freevars}
        self.actions: dict[int, list[Action]] = {}
        self.stack: list[Expression] = []  # The top of the real stack, as far as it is known.
        self.offset = 0
        self.copies = 0
        self.printing = False
        self.seen: set[object] = set()
        self.tested: set[object] = set()

    def emit(self, kind: str, expression: Expression) -> None:
        if expression[0] in ("tuple", "slice"):
            for part in expression[1:]:
                self.emit("pass", part)
        elif expression[0] not in ("constant", "result"):
            self.seen.add(_subject(expression))
            # What is only printed or logged cannot make a result wrong.
            if not (self.printing and kind == "pass"):
                self.actions.setdefault(self.offset, []).append(Action(kind, expression))

    def flush(self, top: str = "pass") -> None:
        stack, self.stack = self.stack, []
        for position, expression in enumerate(stack, 1):
            if expression == ("global", "print") or (
                expression[0] == "attribute" and expression[2] in _LOGGING and _is_log(expression)
            ):
                self.printing = True
            elif expression == ("global", "setattr") and position + 2 <= len(stack):
                self.emit("store", ("named", *stack[position : position + 2]))
            self.emit(top if position == len(stack) else "pass", expression)

    def combine(self, kind: str, count: int, *extra: object) -> bool:
        """Replace the top `count` expressions by one, if that many are known."""
        if not 0 < count <= len(self.stack):
            return False
        self.stack[-count:] = [(kind, *self.stack[-count:], *extra)]
        return True

    def store(self, target: Expression | None = None) -> None:
        target = target or self.stack.pop()
        self.flush("pass" if target[0] == "item" else "alias")
        self.emit("remember" if _subject(target) in self.tested else "store", target)

    def read(self, instruction: dis.Instruction) -> None:
        name, value = instruction.opname, instruction.argval
        copies, self.copies = self.copies, 0
        if name == "COPY" and value <= len(self.stack):
            self.copies = copies + 1
        elif not (self.load(name, value) or self.select(instruction, copies)):
            self.consume(name, value)
            if name == "CALL":
                self.stack.append(("result", instruction.offset))

    def load(self, name: str, value: object) -> bool:
        if name in ("LOAD_CONST", "LOAD_SMALL_INT") and not isinstance(value, CodeType):
            self.stack.append(("constant", value))
        elif name == "LOAD_GLOBAL" or name == "LOAD_DEREF":
            self.stack.append(("global" if name == "LOAD_GLOBAL" else "cell", value))
        elif name.startswith("LOAD_FAST") and name != "LOAD_FAST_AND_CLEAR":
            names = value if isinstance(value, tuple) else (value,)
            if not self.cells.isdisjoint(names):  # The cell itself, on its way into a closure.
                return False
            self.stack += [("local", each) for each in names]
        else:
            return False
        return True

    def select(self, instruction: dis.Instruction, copies: int) -> bool:
        """Extend the expression on top. After copies, this begins an assignment such as `+=`."""
        name, value = instruction.opname, instruction.argval
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            self.note_owner(instruction.offset, 1)
            done = self.combine("attribute", 1, value)
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
            self.note_owner(instruction.offset, 2)
            done = self.combine("item", 2)
        elif name == "BINARY_SLICE":
            done = self.combine("slice", 2) and self.combine("item", 2)
        elif name in ("BUILD_SLICE", "BUILD_TUPLE"):
            return not copies and self.combine(name[6:].lower(), value)
        else:
            return name == _CALL and not copies and self.call(instruction.arg or 0)
        if done and copies:
            target = self.stack.pop()
            self.flush()
            self.emit("store", target)
        return done

    def note_owner(self, offset: int, depth: int) -> None:
        if len(self.stack) >= depth and self.stack[-depth][0] not in ("local", "result"):
            self.actions[~offset] = [Action("alias", self.stack[-depth])]

    def call(self, count: int) -> bool:
        """Recognise the calls that only look something up."""
        if not 0 < count < len(self.stack):
            return False
        callee, first, *rest = self.stack[-count - 1 :]
        if callee == ("global", "len"):
            found: Expression = ("length", first)
        elif callee in (("global", "getattr"), ("global", "hasattr")) and rest:
            found = ("named", first, rest.pop(0))
        elif callee[0] == "attribute" and callee[2] == "get":
            found = ("item", callee[1], first)
        elif callee == ("global", "next"):
            self.emit("next", first)
            return False
        else:
            return False
        for default in rest:
            self.emit("pass", default)
        self.stack[-count - 1 :] = [found]
        self.flush()
        return True

    def consume(self, name: str, value: Any) -> None:
        stack = self.stack
        if name in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"):
            return self.store(("global" if name.endswith("GLOBAL") else "cell", value))
        if name in ("STORE_ATTR", "DELETE_ATTR") and self.combine("attribute", 1, value):
            return self.store()
        if name == "STORE_SLICE" and self.combine("slice", 2):
            name = "STORE_SUBSCR"
        if name in ("STORE_SUBSCR", "DELETE_SUBSCR") and self.combine("item", 2):
            return self.store()
        if name == "CONTAINS_OP" and stack:
            container = stack.pop()
            stack.append(("contains", container, stack.pop()) if stack else ("none", container))
        elif name == "IS_OP" and stack[-1:] == [("constant", None)]:
            stack.pop()
            self.combine("none", 1)
        elif name.endswith("_NONE"):
            self.combine("none", 1)
        self.flush(_CONSUMERS.get(name, "pass"))
        if name == "STORE_FAST_LOAD_FAST":
            self.load("LOAD_FAST", value[1])
        elif name in ("POP_TOP", "RETURN_VALUE", "STORE_FAST"):
            self.printing = False
        elif "JUMP" in name and "IF" in name:
            self.tested |= self.seen


def _subject(expression: Expression) -> str:
    """What a test must mention to be about this place: an item's container, or else the place."""
    while expression[0] in ("item", "contains", "none"):
        expression = expression[1]
    if expression[0] == "named" and expression[2][0] == "constant":
        expression = ("attribute", expression[1], expression[2][1])
    return repr(expression)


def _is_log(method: Expression) -> bool:
    owner = method[1][-1]
    return isinstance(owner, str) and ("log" in owner.lower() or owner == "warnings")


_read: "weakref.WeakKeyDictionary[CodeType, dict[int, list[Action]]]" = weakref.WeakKeyDictionary()


def actions_of(code: CodeType) -> dict[int, list[Action]]:
    """The actions of `code`, by the offset of the instruction before which they can be observed.

    Under `~offset` is the object whose property or `__getitem__` that instruction may run.
    """
    if (found := _read.get(code)) is not None:
        return found
    reader, extended = _Reader(code), False
    for instruction in dis.get_instructions(code):
        if instruction.is_jump_target:
            reader.flush()
        # Python 3.11 announces a long instruction at its prefix only.
        if not (extended and sys.version_info < (3, 12)):
            is_silent = instruction.opname in _IGNORED and instruction.opname != "EXTENDED_ARG"
            reader.offset = reader.offset if is_silent else instruction.offset
        extended = instruction.opname == "EXTENDED_ARG"
        if instruction.opname not in _IGNORED:
            reader.read(instruction)
    _read[code] = reader.actions
    return reader.actions
