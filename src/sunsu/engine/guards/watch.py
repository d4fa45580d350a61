"""Following what the user's code reads and writes while one function is traced."""

import collections
import gc
import os
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sunsu.engine.core import Array, Source
from sunsu.engine.core.references import Reference
from sunsu.engine.core.source import author_of, is_users_code
from sunsu.engine.guards.bytecode import Action, Expression, actions_of
from sunsu.engine.guards.captures import Captures, Read
from sunsu.engine.guards.effects import (
    ADDING_METHODS,
    MUTABLE,
    MUTATING_METHODS,
    Effects,
    holds_tracer,
)
from sunsu.engine.guards.hidden import Hidden, is_hidden_source, makes_generators
from sunsu.engine.guards.outside import MOST_ENTRIES, Outside
from sunsu.engine.guards.paths import (
    MISSING,
    OPAQUE,
    SEQUENCES,
    Path,
    class_of,
    entries,
    follow,
    has_python_hook,
    is_a,
    is_plain,
    is_users,
    module_name,
    own_fields,
)

EXPANDED = (dict, *SEQUENCES)
_PACKAGE = Path(None, "lost", None)  # Marks what belongs to an installed module.
_ENVIRONMENT = Path(None, "module", os.environ, "os.environ")
_OWN_STATE = ("importlib", "logging", "functools", "warnings")


class Found(NamedTuple):
    """What an expression gives, and its path if it is outside or in an argument."""

    value: Any
    path: Path | None = None


_UNKNOWN = Found(OPAQUE)
_NOTHING_RETURNED = (0, 0, _UNKNOWN)
_CALL_BYTES = 8  # A frame that waits for a call may point into the cache after the instruction.


def _writes_to_reference(owner: object) -> bool:
    """Whether `owner[...] = x` is a write that a program makes each time that it runs.

    So it is for a reference, and for a wrapper of one, such as a variable of Flax.
    """
    if not Reference.in_use or not has_python_hook(owner, "__setitem__"):
        return False
    held = [owner, *gc.get_referents(owner), *own_fields(owner).values()]
    return any(is_a(each, Reference) for each in held)


class Watch:
    """The observer of one trace.

    Attributes:
        values: what was read from outside, by path, and the line that first read it.
        loose: for each of those, how often it went to code that may have read any part of it.
        whole: those of which every part was certainly read.
        arguments: the dicts and lists among the traced arguments, by address.
        called: the addresses of the packages' objects that were called, with the code that ran.
        packages, inert: by address, the installed modules that were met, and those of their
            members that neither have nor use hidden state.
        rules: by address, the lists to which custom derivative rules will add what they read.
        call_site: the line that asked for the trace, if that is the user's.
        returned: the frame and instruction that were last given something from outside, and that.
    """

    def __init__(self, name: str, boundary: types.FrameType | None) -> None:
        self.boundary, self.complete = boundary, True
        self.outside, self.effects, self.hidden = Outside(), Effects(name), Hidden(name)
        self.values: dict[Path, tuple[object, Source]] = {}
        self.loose: collections.Counter[Path] = collections.Counter()
        self.whole: set[Path] = set()
        self.arguments: dict[int, tuple[Path, object]] = {}
        self.whole_arguments: list[tuple[Path, object]] = []
        self.argument_paths: set[Path] = set()
        self.inherited: dict[Path, Read] = {}  # From cached traces that this one calls.
        self.called: dict[int, types.CodeType] = {}
        self.packages: dict[int, object] = {}
        self.inert: dict[int, object] = {}
        self.rules: dict[int, list[Captures]] = {}
        self.call_site: Source | None = None
        self.has_entered = False  # Whether any code of the user's has run.
        self.returned = _NOTHING_RETURNED
        self.frame: Any = None
        self.variables: Any = None

    def add_argument(self, path: Path, value: object, depth: int = 4) -> None:
        """Note the containers in a traced argument, which are copies of the caller's."""
        if is_a(value, Array) or not depth:
            return
        self.arguments[id(value)] = path, value
        self.argument_paths.add(path)
        for kind, owner in (("item", value), ("attribute", own_fields(value))):
            for key, part in entries(owner, MOST_ENTRIES):
                if is_a(part, EXPANDED):
                    self.add_argument(self.outside.child(path, kind, key), part, depth - 1)

    def enter(self, frame: types.FrameType) -> None:
        """What is passed to a function of the user's is read there, where it can be seen."""
        code, variables, caller = frame.f_code, frame.f_locals, frame.f_back
        self.returned, self.has_entered, self.hidden.call = _NOTHING_RETURNED, True, None
        is_reached = caller is not None and is_users_code(caller.f_code)
        if caller and is_reached and (owner := actions_of(caller.f_code).get(~caller.f_lasti)):
            self.step(caller, owner)
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            if (path := self.outside.path_of(variables.get(name))) is not None:
                self.loose[path] = max(self.loose[path] - 1, 0)

    def enter_package(self, frame: types.FrameType) -> None:
        """An object of a package's is being called, as a layer is."""
        code = frame.f_code
        if code.co_argcount:
            self.called[id(frame.f_locals.get(code.co_varnames[0]))] = code

    def step(self, frame: types.FrameType, actions: Sequence[Action]) -> None:
        self.frame, self.variables = frame, frame.f_locals
        try:
            for kind, expression, variables, dotted in actions:
                if (variables and self.are_inside(variables)) or (dotted and self.is_inert(dotted)):
                    continue
                if kind == "store" or kind == "remember":
                    self.store(expression, kind == "remember")
                elif kind == "returned":
                    if self.hidden.call is not None:
                        self.hidden.after_call(self.source)
                elif kind == "seed":
                    self.seed(*expression)
                elif (found := self.evaluate(expression)).path is not None:
                    self.use(found, kind)
                    if kind == "return" and (caller := frame.f_back):
                        self.returned = id(caller), caller.f_lasti, found
        finally:
            self.frame = self.variables = None

    def are_inside(self, names: Sequence[str]) -> bool:
        """Whether these local variables hold only numbers, and arrays that are not from outside."""
        for name in names:
            value = self.variables.get(name)
            kind = type(value)
            is_data = kind is int or kind is float or issubclass(kind, Array)
            if not is_data or id(value) in self.outside.objects:
                return False
        return True

    def is_inert(self, dotted: Sequence[str]) -> bool:
        """Whether this name leads through a package to what was seen to hide no state."""
        value = self.frame.f_globals.get(dotted[0])
        if id(value) not in self.packages:
            return False
        for name in dotted[1:]:
            if type(value) is not types.ModuleType:
                return False
            value = value.__dict__.get(name, MISSING)
        return id(value) in self.inert

    @property
    def source(self) -> Source:
        return Source(self.frame.f_code.co_filename, self.frame.f_lineno)

    def is_exempt(self) -> bool:
        """Whether this step is part of an import, a memoised call or the handling of a log."""
        frame = self.frame
        while frame is not None and frame is not self.boundary:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if id(frame.f_code) in self.outside.memoised or (
                package in _OWN_STATE and frame.f_code.co_name != "wrapper"
            ):
                return True
            frame = frame.f_back
        return False

    # Working out expressions

    def recognise(self, value: object) -> Found:
        known = self.outside.objects.get(id(value)) or self.arguments.get(id(value))
        if known is None and is_a(value, types.ModuleType) and not is_users(value):
            return Found(value, _PACKAGE)
        return Found(value, known and known[0])

    def evaluate(self, expression: Expression) -> Found:
        kind = expression[0]
        if kind == "local":
            return self.recognise(self.variables.get(expression[1], OPAQUE))
        if kind == "result":
            caller, offset, found = self.returned
            is_that_call = caller == id(self.frame) and 0 <= offset - expression[1] <= _CALL_BYTES
            return found if is_that_call else _UNKNOWN
        if kind == "constant":
            return Found(expression[1])
        if kind == "tuple" or kind == "slice":
            parts = tuple(self.key(part) for part in expression[1:])
            if any(part is OPAQUE for part in parts):
                return _UNKNOWN
            return Found(parts if kind == "tuple" else slice(*parts))
        if (place := self.place(expression)) is not None:
            return self.select(*place)
        if kind == "cell":
            return self.recognise(self.variables.get(expression[1], OPAQUE))
        return _UNKNOWN

    def key(self, expression: Expression) -> Any:
        found = self.evaluate(expression)
        self.use(found, "pass")
        return found.value if is_plain(found.value) or type(found.value) is slice else OPAQUE

    def place(self, expression: Expression) -> tuple[Found, str, Any] | None:
        """The owner of what an expression names, and the step from there."""
        kind, subject = expression[:2]
        if kind == "global":
            variables = self.frame.f_globals
            return Found(variables, self.outside.namespace(variables)), "item", subject
        if kind == "environment":
            return Found(os.environ, _ENVIRONMENT), "item", self.key(subject)
        if kind == "cell":
            cell = self.outside.cell(
                self.frame.f_code, subject, self.variables.get(subject, MISSING)
            )
            return cell and (Found(cell[1], cell[0]), kind, subject)
        owner = self.evaluate(subject)
        if kind == "attribute" or len(expression) == 2:
            return owner, kind, expression[2] if kind == "attribute" else None
        key = self.key(expression[2])
        if type(key) is slice:
            return owner, "slice", (key.start, key.stop, key.step)
        if kind == "named":
            return owner, "attribute", key if type(key) is str else OPAQUE
        return owner, kind, key

    def select(self, owner: Found, kind: str, key: Any) -> Found:
        """Take one step, and record it if it starts outside."""
        if owner.value is OPAQUE:
            return _UNKNOWN
        value = OPAQUE if key is OPAQUE else follow(owner.value, kind, key)
        if owner.value is os.environ and kind != "attribute":
            owner = Found(os.environ, _ENVIRONMENT)
        if owner.path is None:
            return self.recognise(value)
        if owner.path is _PACKAGE:
            if not self.notice_hidden(value, key) and value is not MISSING:
                self.inert[id(value)] = value
            return Found(value, _PACKAGE)
        if kind == "attribute" and is_a(owner.value, MUTABLE) and key in MUTATING_METHODS:
            self.mutate(owner, key in ADDING_METHODS)
            return _UNKNOWN
        if value is OPAQUE or (kind == "attribute" and _is_foreign_method(owner.value, key, value)):
            self.use_opaquely(owner, kind, key, value)
            return _UNKNOWN
        path = self.outside.child(owner.path, kind, key)
        if owner.path in self.argument_paths:
            self.argument_paths.add(path)
            return Found(value, path)
        if value is MISSING and owner.value is self.frame.f_globals:
            return _UNKNOWN  # A built-in.
        if value is MISSING and is_a(owner.value, collections.defaultdict):
            self.effects.expose(owner.path, owner.value, self.source, False)
        if is_a(value, types.ModuleType) and not is_users(value):
            self.packages[id(value)] = value
            return Found(value, _PACKAGE)
        if path not in self.values:
            self.values[path] = value, self.source
            self.outside.add(path, value)
        return Found(value, path)

    def use_opaquely(self, owner: Found, kind: str, key: object, value: object) -> None:
        """A step that runs code. If that code is the user's, it shows for itself what it reads."""
        self.notice_hidden(value, key)
        if owner.value is os.environ:
            return
        if is_a(owner.value, (dict, set)) and (kind == "contains" or key == "get"):
            return
        if is_a(owner.value, EXPANDED) and kind == "attribute" and key != "setdefault":
            self.use(owner, "iterate")
        elif value is not OPAQUE or not is_users(owner.value):
            self.use(owner, "pass")

    # What is done with them

    def use(self, found: Found, kind: str) -> None:
        value, path = found
        if path is None or path is _PACKAGE:
            return
        if path in self.argument_paths:
            if kind != "alias":
                self.effects.read_argument(path)
            return
        if path not in self.values:
            self.values[path] = value, self.source
        if kind == "alias" and is_plain(value):
            kind = "pass"
        if kind == "alias" or (kind == "return" and is_a(value, dict)):
            return
        self.loose[path] += 1
        if kind == "iterate":
            self.whole.add(path)
        if is_a(value, Array) or is_plain(value):
            return
        self.outside.open(path, value)
        if is_a(value, MUTABLE):
            if path not in self.effects.containers and not self.is_exempt():
                self.effects.expose(path, value, self.source, False)
        elif kind in ("next", "iterate") and hasattr(type(value), "__next__"):
            if not is_users(value) and not self.is_exempt():
                self.hidden.consult(value, f"next({path})", self.source)
        else:
            self.notice_hidden(value, path)

    def notice_hidden(self, value: object, name: object) -> bool:
        """Note `value` if it has hidden state or could use some, and say whether it does."""
        if is_hidden_source(value):
            if not self.is_exempt():
                self.hidden.consult(value, str(name), self.source)
        elif not _is_of_a_package(value):
            return False
        elif not self.is_exempt():
            self.hidden.before_package(self.source)
        return True

    def seed(self, maker: Expression, seed: Expression) -> None:
        """A generator that is made without a seed takes one from the system."""
        name, made_by = maker[-1], self.evaluate(maker).value
        is_unseeded = self.evaluate(seed).value is None
        if is_unseeded and makes_generators(made_by, name) and not self.is_exempt():
            self.hidden.random[self.source] = f"{name}()"

    def mutate(self, owner: Found, adds: bool) -> None:
        assert owner.path is not None
        if owner.path not in self.argument_paths:
            if not self.is_exempt():
                self.effects.expose(owner.path, owner.value, self.source, True)
        elif adds:
            self.effects.update_argument(owner.path, owner.value, self.source, False)
        else:
            self.effects.read_argument(owner.path)

    def store(self, target: Expression, is_memo: bool) -> None:
        place = self.place(target)
        if place is None or place[0].path is None or place[0].path is _PACKAGE:
            return
        owner, kind, key = place
        if kind in ("item", "slice") and _writes_to_reference(owner.value):
            return
        if key is OPAQUE or kind == "slice" or is_a(owner.value, np.ndarray):
            if is_a(owner.value, MUTABLE) and not (is_memo and is_a(owner.value, dict)):
                self.mutate(owner, True)
            return
        path = self.outside.child(owner.path, kind, key)  # type: ignore[arg-type]
        if owner.path in self.argument_paths:
            # An attribute that held no array is not state, but a cache or a note for this call.
            if kind == "item" or holds_tracer(follow(owner.value, kind, key)):
                self.effects.update_argument(path, owner.value, self.source, True)
        elif not self.is_exempt():
            self.effects.store(path, owner.value, self.source, is_memo)
            if is_a(held := follow(owner.value, kind, key), MUTABLE):  # `+=` works in place.
                self.effects.expose(path, held, self.source, True)


def _is_of_a_package(value: Any) -> bool:
    """Whether calling `value` runs code in Python that is neither the user's nor Sunsu's."""
    if type(value) is types.MethodType:
        value = value.__func__
    if type(value) is types.FunctionType:
        return author_of(value.__code__.co_filename) == "library"
    kind = class_of(value)
    is_ours = module_name(kind).partition(".")[0] in ("sunsu", "jax", "numpy", "builtins")
    return callable(value) and not is_ours and not is_users(kind)


def _is_foreign_method(owner: object, name: str, value: object) -> bool:
    """Whether `value` is a method, written by someone else, that may read any part of `owner`."""
    if not callable(value) or is_a(value, type) or name in own_fields(owner):
        return False
    if is_a(owner, tuple) and name in getattr(type(owner), "_fields", ()):
        return False
    return not is_users(own_fields(value).get("__wrapped__", value))
