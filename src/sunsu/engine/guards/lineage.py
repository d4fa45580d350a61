"""Which key is which. A key is known by where it came from, never by its bits.

All keys that descend from one seed share a ledger of those that were used. A key's name in it is a
hash of the steps that led there, so `keys[1]` taken twice is one key, and no key refers to another.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from sunsu.engine.guards.boundaries import calendar
from sunsu.engine.guards.callers import Place

REMEMBERED_USES = 4096  # In one ledger. Beyond that, the older half is forgotten.
_REMEMBERED_SPANS = 64
_PROBED_ROWS = 64
MADE = -1  # In a route, stands for the slot of a key that the trace makes from a seed.

_serial = itertools.count()


class Use(NamedTuple):
    """One draw or split. `places` and `calls` are those of a `Caller`.

    It is not `certain` if it is in a branch that may not be taken. The `era` comes last, as it
    does in the note of a fast call.
    """

    verb: str
    places: tuple[Place, ...]
    calls: tuple[object, ...] = ()
    certain: bool = True
    era: int = 0


class Operand(NamedTuple):
    """An integer that a traced function is given, and so is known only when it is called."""

    slot: int


# An integer, a range, an `Operand`, or a plain tuple that names an unknown value.
Index: TypeAlias = int | range | tuple[object, ...]
Route: TypeAlias = tuple[Any, ...]  # The slot of an operand, then steps of (kind, index).
Noted: TypeAlias = Use | tuple[Any, ...]  # A use, or the note of one that a fast call leaves.


class Ledger(dict[int, Noted]):
    """Uses by the name of the key. `scope` marks the trace whose keys these are, if any.

    `spans` has the uses of a range of rows at once, as `vmap` and `scan` make them.
    """

    scope: object = None
    spans: tuple[tuple[int, range, Noted], ...] = ()

    def forget_older_half(self) -> None:
        for name in list(self)[: REMEMBERED_USES // 2]:
            self.pop(name, None)


class Lineage:
    """The identity of a key, or of an array of keys.

    Attributes:
        stem, last: a hash of all steps but one, and that one. It is kept apart because it may be
            a range, which stands for each of those rows and can overlap another.
        window: for a slice of an array of keys, the rows of the whole that it holds.
        route: inside a trace, the slot of the operand that this key comes from and the steps since,
            or None if a caller could not follow them.
        use: the latest use, which outlasts the ledger's memory of it.
        settled: the jitted call that was last warned about for this key.
    """

    __slots__ = ("last", "ledger", "name", "route", "settled", "stem", "use", "window")

    def __init__(
        self, ledger: Ledger, stem: int, last: Index | None, route: Route | None = None
    ) -> None:
        self.ledger, self.stem, self.last, self.route = ledger, stem, last, route
        self.name = hash((stem, last))
        self.window: range | None = None
        self.use: Noted | None = None
        self.settled: object = None

    @classmethod
    def new(cls, scope: object = None, route: Route | None = None) -> "Lineage":
        """A key that is related to no other."""
        ledger = Ledger()
        if scope is not None:
            ledger.scope = scope
        return cls(ledger, next(_serial), None, route)

    def children(self) -> "Lineage":
        """The result of `split`. Its row `i` has the bits of `fold_in(key, i)`, and its name."""
        return Lineage(self.ledger, self.stem, self.last)

    def step(self, kind: str, index: Any) -> "Lineage":
        """The key that a "fold", a "row" or a "slice" leads to."""
        route = self.route
        if route is not None:
            route = None if type(index) is tuple else (*route, (kind, index))
        if kind == "fold" and type(index) is int:
            index %= 2**32  # As `fold_in` does. It also parts -1 and -2, whose hashes are equal.
        if self.window is not None:
            index = _within(self.window, index)
        if kind == "slice":
            found = Lineage(self.ledger, self.stem, self.last, route)
            found.window = index
            return found
        if type(self.last) is range:
            return Lineage(self.ledger, hash((self.stem, index, "each")), self.last, route)
        return Lineage(self.ledger, self.name, index, route)

    def earlier_use(self) -> Noted | None:
        """A use of this key, or of one of these rows, or None."""
        ledger, last, era = self.ledger, self.last, calendar.era
        if (found := ledger.get(self.name, self.use)) is not None and found[-1] == era:
            return found
        if type(last) is range:
            probes = [*last[:_PROBED_ROWS], *last[-1:]]
            for row in probes if ledger else ():
                if (found := ledger.get(hash((self.stem, row)))) and found[-1] == era:
                    return found
        elif type(last) is not int:
            return None
        for stem, rows, use in ledger.spans:
            is_related = stem == self.stem and use[-1] == era
            if is_related and (_overlap(last, rows) if type(last) is range else last in rows):
                return use
        return None

    def routes(self) -> Iterator[Route]:
        """How a caller of the trace finds this key, or these keys."""
        if self.route is not None:
            yield self.route

    def note(self, use: Noted) -> None:
        """Remember that this key was used."""
        ledger = self.ledger
        ledger[self.name] = self.use = use
        if len(ledger) > REMEMBERED_USES:
            ledger.forget_older_half()
        if type(self.last) is range:
            ledger.spans = ((self.stem, self.last, use), *ledger.spans[:_REMEMBERED_SPANS])


class Kept(Lineage):
    """A key that a package's object split off for itself, and all keys that come from it.

    Such an object, a Brownian path for one, is meant to give the same numbers whenever it is asked.
    """

    __slots__ = ()

    def children(self) -> Lineage:
        return self

    def step(self, kind: str, index: object) -> Lineage:
        return self

    def note(self, use: Noted) -> None:
        """It is never used up."""


class Gathering(Lineage):
    """An array of keys that was put together from others, as by `stack` or `reshape`.

    Attributes:
        members: some of its keys, each with its index along the axes that no step has taken yet.
    """

    __slots__ = ("members",)

    def __init__(self, own: Lineage, members: list[tuple[tuple[int, ...], Lineage]]) -> None:
        super().__init__(own.ledger, own.stem, own.last, own.route)
        self.window, self.members = own.window, members

    def children(self) -> Lineage:
        return Gathering(super().children(), [(at, key.children()) for at, key in self.members])

    def step(self, kind: str, index: Any) -> Lineage:
        own, members = super().step(kind, index), self.members
        if not members[0][0]:
            members = [((), key.step(kind, index)) for _, key in members]
        elif type(index) is int:
            members = [(at[1:], key) for at, key in members if at[0] == index]
        elif type(index) is not range:
            return own
        elif kind == "slice":
            members = [
                ((index.index(at[0]), *at[1:]), key) for at, key in members if at[0] in index
            ]
        else:
            members = [(at[1:], key) for at, key in members if at[0] in index]
        if len(members) == 1 and not members[0][0] and type(own.last) is not range:
            return members[0][1]
        return Gathering(own, members) if members else own

    def earlier_use(self) -> Noted | None:
        # One key in many rows is not reuse, as that is how devices are given the same one.
        uses = (key.earlier_use() for _, key in self.members)
        return super().earlier_use() or next(filter(None, uses), None)

    def routes(self) -> Iterator[Route]:
        for _, key in self.members:
            yield from key.routes()

    def note(self, use: Noted) -> None:
        super().note(use)
        for _, key in self.members:
            key.note(use)


def _within(window: range, index: Index) -> Index:
    """An index into a slice, as an index into the whole."""
    if type(index) is int:
        return window.start + window.step * index
    if type(index) is range:
        start, stop = (window.start + window.step * end for end in (index.start, index.stop))
        return range(start, stop, window.step * index.step)
    return (window, index)


def _overlap(first: range, second: range) -> bool:
    pairs = ((first, second), (second, first))
    return any(row in other for one, other in pairs for row in (*one[:8], *one[-1:]))
