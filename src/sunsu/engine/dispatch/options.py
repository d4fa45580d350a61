"""Which arguments of a jitted function are static or donated, and how static ones are compared."""

import inspect
import operator
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence, Sized
from typing import NamedTuple, TypeAlias

from sunsu.engine.base.trees import PyTreeDef
from sunsu.engine.core import PyTree, Tracer, user_source
from sunsu.engine.transforms.functions import Function, function_name, parameter_names

Place: TypeAlias = int | str  # Where a call passes an argument: its position or keyword.
Numbers: TypeAlias = int | Iterable[int]
Keywords: TypeAlias = str | Iterable[str]


class Selection(NamedTuple):
    """Some of a function's arguments, however a call passes them."""

    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()

    def among(self, args: Sized, kwargs: Container[Place]) -> list[Place]:
        """The positions and keywords that one call uses for them."""
        count = len(args)
        positions = {number % count for number in self.numbers if -count <= number < count}
        return [*sorted(positions), *(name for name in self.names if name in kwargs)]


NOTHING = Selection()


class Options(NamedTuple):
    """What `jit` was told besides the function."""

    static: Selection = NOTHING
    donated: Selection = NOTHING
    in_shardings: PyTree = None
    out_shardings: PyTree = None
    keep_unused: bool = False


def listed_numbers(numbers: Numbers, option: str) -> tuple[int, ...]:
    try:
        listed = numbers if isinstance(numbers, Iterable) else [numbers]
        return tuple(map(operator.index, listed))
    except TypeError:
        raise TypeError(f"{option}_argnums must be integers, not {numbers!r}.") from None


def _names(names: Keywords, option: str) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{option}_argnames must be strings, not {names!r}.")
    return tuple(dict.fromkeys(listed))


def _check(
    function: Function, parameters: Sequence[inspect.Parameter], chosen: Selection, option: str
) -> None:
    kinds, kind = {each.kind for each in parameters}, inspect.Parameter
    count = sum(each.kind <= kind.POSITIONAL_OR_KEYWORD for each in parameters)
    if kind.VAR_POSITIONAL not in kinds and any(not -count <= n < count for n in chosen.numbers):
        raise ValueError(
            f"jit got {option}_argnums={chosen.numbers}, but {function_name(function)} takes "
            f"only {count} positional arguments."
        )
    known = {each.name: each.kind for each in parameters}
    for name in chosen.names:
        if known.get(name) == kind.POSITIONAL_ONLY:
            raise ValueError(f"{name!r} is positional-only, so list it in {option}_argnums.")
        by_keyword = known.get(name) in (kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY)
        takes_any = kind.VAR_KEYWORD in kinds and known.get(name) != kind.VAR_POSITIONAL
        if not by_keyword and not takes_any:
            raise ValueError(
                f"{option}_argnames lists {name!r}, but {function_name(function)} takes no such "
                "argument by keyword."
            )


def select(
    function: Function, numbers: Numbers | None, names: Keywords | None, option: str
) -> Selection:
    """Read `<option>_argnums` and `<option>_argnames`. One given alone implies the other."""
    chosen = Selection(
        () if numbers is None else listed_numbers(numbers, option),
        () if names is None else _names(names, option),
    )
    if chosen == NOTHING:
        return NOTHING
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError) as error:
        if option == "donate" and chosen.names:
            raise ValueError(
                f"{function_name(function)} has no signature in which to find donate_argnames. "
                "Give donate_argnums."
            ) from error
        return chosen
    _check(function, parameters, chosen, option)
    either_way = [
        (i, p.name) for i, p in enumerate(parameters) if p.kind == p.POSITIONAL_OR_KEYWORD
    ]
    listed = {*chosen.numbers, *chosen.names}
    if names is None:
        return chosen._replace(names=tuple(name for i, name in either_way if i in listed))
    if numbers is None:
        return chosen._replace(numbers=tuple(i for i, name in either_way if name in listed))
    return chosen


def static_key(value: object) -> tuple[object, ...]:
    """Stands for a static value in a cache. It tells 1, 1.0 and True apart, and 0.0 from -0.0."""
    kind = type(value)
    if isinstance(value, tuple) and kind.__eq__ is tuple.__eq__ and kind.__hash__ is tuple.__hash__:
        return kind, *map(static_key, value)
    if isinstance(value, float | complex) or getattr(kind, "__module__", "") == "numpy":
        hash(value)
        return kind, repr(value)
    return kind, value


def argument_name(function: Function, place: Place) -> str:
    """The name of the argument at a position or keyword."""
    return place if isinstance(place, str) else parameter_names(function, place + 1)[place]


def argument_trees(tree: PyTreeDef) -> list[tuple[Place, PyTreeDef]]:
    """The structure of each argument, given that of `(args, kwargs)`."""
    positional, keywords = tree.children()
    _, names = keywords.node_data() or (dict, ())
    return [*enumerate(positional.children()), *zip(names, keywords.children())]


def static_keys(
    function: Function, static: Mapping[Place, object]
) -> tuple[tuple[Place, Hashable], ...]:
    """A hashable record of the static arguments of one call."""
    keys = []
    for place, value in static.items():
        try:
            keys.append((place, static_key(value)))
            hash(keys[-1])
        except TypeError as error:
            fix = "Pass a tuple or a frozen dataclass, or let the argument be traced."
            if isinstance(value, Tracer):
                fix = f"{value.provenance()} Make it static there too, or traced here."
            raise ValueError(
                f"{user_source()}: Non-hashable static arguments are not supported, and the "
                f"static argument {argument_name(function, place)} of "
                f"jit({function_name(function)}) is {value!r:.80} of type {type(value)}. {fix}"
            ) from error
    return tuple(keys)
