"""Reading a function's bytecode for the variables, attributes and items that it touches.

Python lets nobody see a frame's value stack. But an expression such as `self.config["rate"]` can be
recognised in a straight run of instructions, and worked out again from the frame's variables. So
this module maps each instruction that consumes such expressions to what it does with them. It
models a handful of instructions. Any other ends the expressions in progress, which loses detail
and is never wrong.
"""

import sys
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from sunsu.engine.guards.instructions import decode

# ("constant", value), ("local" | "cell" | "global", name), ("attribute", owner, name), ("tuple" |
# "slice", *parts), ("length" | "none", owner), ("item" | "contains" | "named", owner, key),
# ("environment", name), or ("result", offset), which is what the call at that offset returned.
Expression: TypeAlias = tuple[Any, ...]


class Action(NamedTuple):
    """What an instruction does with an expression.

    The kinds are "pass" (hand it to code that may read any of it), "alias" (name it), "return",
    "iterate", "next", "store", and "remember": a store after a test of that place, as in a memo.
    A "seed" has a pair, what makes a generator and its seed. "returned" follows each call.

    Most only read something like `x[0]` or `jnp.sin`, which is soon seen to be of no interest.
    Such a one lists the local `variables` that it is made from, or the words of its `dotted` name.
    """

    kind: str
    expression: Expression
    variables: tuple[str, ...] = ()
    dotted: tuple[str, ...] = ()


def _roots(expression: Expression) -> Iterator[Expression]:
    """What an expression starts from, besides constants."""
    kind, *parts = expression
    if kind in ("attribute", "item", "tuple", "slice", "length", "none"):
        for part in parts[:1] if kind == "attribute" else parts:
            yield from _roots(part)
    elif kind != "constant":
        yield expression


def _dotted(expression: Expression) -> tuple[str, ...]:
    if expression[0] == "attribute" and (owner := _dotted(expression[1])):
        return (*owner, expression[2])
    return (expression[1],) if expression[0] == "global" else ()


def _action(kind: str, expression: Expression) -> Action:
    if kind != "pass" and kind != "alias":
        return Action(kind, expression)
    roots = list(_roots(expression))
    if all(root[0] == "local" for root in roots):
        return Action(kind, expression, tuple([root[1] for root in roots]))
    return Action(kind, expression, (), _dotted(expression))


_IGNORED = {"NOP", "PUSH_NULL", "RESUME", "KW_NAMES", "NOT_TAKEN", "EXTENDED_ARG"}
_CONSUMERS = {
    "STORE_FAST": "alias",
    "STORE_FAST_LOAD_FAST": "alias",
    "RETURN_VALUE": "return",
    "GET_ITER": "iterate",
    "UNPACK_SEQUENCE": "iterate",
    "DICT_MERGE": "iterate",
    "LOAD_FAST_AND_CLEAR": "iterate",  # Since Python 3.15, a comprehension begins with this.
}
_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_TYPE_READERS = {"zeros_like", "ones_like", "empty_like", "full_like"}
_FACT_READERS = {(module, fact) for module in ("np", "jnp") for fact in ("shape", "ndim", "size")}
_GENERATOR_MAKERS = {"default_rng", "RandomState", "Random", "SeedSequence", "PCG64", "MT19937"}
_NONE: Expression = ("constant", None)
_LOGGING = {"debug", "info", "warning", "error", "critical", "exception", "warn"}


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self.cells = {*code.co_cellvars, *code.co_freevars}
        self.reseeds = not {"seed", "set_state", "setstate"}.isdisjoint(code.co_names)
        self.actions: dict[int, list[Action]] = {}
        self.stack: list[Expression] = []  # The top of the real stack, as far as it is known.
        self.offset = 0
        self.copies = 0
        self.printing = self.has_called = False
        self.seen: list[Expression] = []
        self.tested = 0  # How many of those came before a conditional jump.

    def emit(self, kind: str, expression: Expression) -> None:
        if expression[0] in ("tuple", "slice"):
            for part in expression[1:]:
                self.emit("pass", part)
        elif expression[0] not in ("constant", "result"):
            self.seen.append(expression)
            # What is only printed or logged cannot make a result wrong.
            if not (self.printing and kind == "pass"):
                self.actions.setdefault(self.offset, []).append(_action(kind, expression))

    def flush(self, top: str = "pass") -> None:
        stack, self.stack = self.stack, []
        for position, expression in enumerate(stack, 1):
            if position > 1 and _name(stack[position - 2]) in _TYPE_READERS and top == "pass":
                self.emit("pass", ("attribute", expression, "shape"))
                self.emit("pass", ("attribute", expression, "dtype"))
                continue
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
        is_tested = _subject(target) in map(_subject, self.seen[: self.tested])
        self.emit("remember" if is_tested else "store", target)

    def read(self, offset: int, name: str, value: Any) -> None:
        copies, self.copies = self.copies, 0
        if self.has_called:
            self.actions.setdefault(self.offset, []).append(Action("returned", ()))
        self.has_called = name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
        if name == "COPY" and value <= len(self.stack):
            self.copies = copies + 1
        elif not (self.load(name, value) or self.select(offset, name, value, copies)):
            self.consume(name, value)
            if name == "CALL":
                self.stack.append(("result", offset))

    def load(self, name: str, value: object) -> bool:
        if name in _CONSTANTS and not isinstance(value, CodeType):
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

    def select(self, offset: int, name: str, value: Any, copies: int) -> bool:
        """Extend the expression on top. After copies, this begins an assignment such as `+=`."""
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            self.note_owner(offset, 1)
            done = self.combine("attribute", 1, value)
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and value == "[]"):
            self.note_owner(offset, 2)
            done = self.combine("item", 2)
        elif name == "BINARY_SLICE":
            done = self.combine("slice", 2) and self.combine("item", 2)
        elif name in ("BUILD_SLICE", "BUILD_TUPLE"):
            return not copies and self.combine(name[6:].lower(), value)
        elif name == "CALL_KW" and self.stack:
            self.stack.pop()  # The keywords. Each call that is recognised takes them in order.
            return self.call(value)
        else:
            return name == _CALL and not copies and self.call(value)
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
        if count < min(2, len(self.stack)) and not self.reseeds:
            maker, seed = [*self.stack[-count - 1 :], _NONE][:2]
            if _name(maker) in _GENERATOR_MAKERS:
                self.actions.setdefault(self.offset, []).append(Action("seed", (maker, seed)))
        if not 0 < count < len(self.stack):
            return False
        callee, first, *rest = self.stack[-count - 1 :]
        if callee == ("global", "len"):
            found: Expression = ("length", first)
        elif callee in (("global", "getattr"), ("global", "hasattr")) and rest:
            found = ("named", first, rest.pop(0))
        elif callee[0] == "attribute" and callee[2] == "get":
            found = ("item", callee[1], first)
        elif callee[0] == "attribute" and (_name(callee[1]), callee[2]) in _FACT_READERS:
            found = ("attribute", first, callee[2])
        elif _name(callee) == "getenv":
            found = ("environment", first)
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
        elif name == "IS_OP" and stack[-1:] == [_NONE]:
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
            self.tested = len(self.seen)


def _name(expression: Expression) -> object:
    """The last word of an expression such as `np.zeros_like`."""
    return expression[-1] if expression[0] in ("global", "cell", "attribute") else None


def _subject(expression: Expression) -> Expression:
    """What a test must mention to be about this place: an item's container, or else the place."""
    while expression[0] in ("item", "contains", "none"):
        expression = expression[1]
    if expression[0] == "named" and expression[2][0] == "constant":
        expression = ("attribute", expression[1], expression[2][1])
    return expression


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
    instructions, targets = decode(code)
    for offset, name, value in instructions:
        if offset in targets:
            reader.flush()
        # Python 3.11 announces a long instruction at its prefix only.
        is_announced = not (extended and sys.version_info < (3, 12))
        extended = name == "EXTENDED_ARG"
        if is_announced and (extended or name not in _IGNORED):
            reader.offset = offset
        if name not in _IGNORED:
            reader.read(offset, name, value)
    _read[code] = reader.actions
    return reader.actions


def fields_read_by(method: CodeType) -> list[str]:
    """The attributes of its first argument that a method's code mentions."""
    this = ("local", method.co_varnames[0])
    actions = (action for each in actions_of(method).values() for action in each)
    read = (each.expression for each in actions if each.kind in ("pass", "alias", "return"))
    return list(dict.fromkeys(each[2] for each in read if each[:2] == ("attribute", this)))
