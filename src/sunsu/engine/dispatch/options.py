"""Which arguments of a jitted function are static or donated, and how static ones are compared."""

import inspect
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sunsu.engine.core import Tracer, user_source
from sunsu.engine.transforms.functions import function_name, parameter_names


class Selection(NamedTuple):
    """Some of a function's arguments, however a call passes them."""

    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()

    def among(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The positions and keywords that one call uses for them."""
        count = len(args)
        positions = {number % count for number in self.numbers if -count <= number < count}
        return [*sorted(positions), *(name for name in self.names if name in kwargs)]


NOTHING = Selection()


class Options(NamedTuple):
    """What `jit` was told besides the function."""

    static: Selection = NOTHING
    donated: Selection = NOTHING
    in_shardings: Any = None
    out_shardings: Any = None
    keep_unused: bool = False


def _numbers(numbers: Any, option: str) -> tuple[int, ...]:
    try:
        listed = numbers if isinstance(numbers, Iterable) else [numbers]
        return tuple(map(operator.index, listed))
    except TypeError:
        raise TypeError(f"{option}_argnums must be integers, not {numbers!r}.") from None


def _names(names: Any, option: str) -> tuple[str, ...]:
    listed = (
        tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    )
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{option}_argnames must be strings, not {names!r}.")
    return tuple(dict.fromkeys(listed))


def _check(function: Any, parameters: Sequence[Any], chosen: Selection, option: str) -> None:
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


def select(function: Any, numbers: Any, names: Any, option: str) -> Selection:
    """Read `<option>_argnums` and `<option>_argnames`. One given alone implies the other."""
    chosen = Selection(
        () if numbers is None else _numbers(numbers, option),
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


def static_key(value: Any) -> Any:
    """Stands for a static value in a cache. It tells 1, 1.0 and True apart, and 0.0 from -0.0."""
    kind = type(value)
    if isinstance(value, tuple) and kind.__eq__ is tuple.__eq__ and kind.__hash__ is tuple.__hash__:
        return kind, *map(static_key, value)
    if isinstance(value, float | complex) or getattr(kind, "__module__", "") == "numpy":
        hash(value)
        return kind, repr(value)
    return kind, value


def argument_name(function: Any, place: int | str) -> str:
    """The name of the argument at a position or keyword."""
    return place if isinstance(place, str) else parameter_names(function, place + 1)[place]


def static_keys(function: Any, static: Mapping[Any, Any]) -> tuple[Any, ...]:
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
