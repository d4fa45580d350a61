"""Which key is which. A key is known by where it came from, never by its bits.

All keys that descend from one seed share a ledger of those that were used. A key's name in it is a
hash of the steps that led there, so `keys[1]` taken twice is one key, and no key refers to another.
"""

import itertools
from typing import Any, NamedTuple, TypeAlias

from sunsu.engine.guards.callers import Place

REMEMBERED_USES = 4096  # In one ledger. Beyond that, the older half is forgotten.
_REMEMBERED_SPANS = 64
_PROBED_ROWS = 64

_serial = itertools.count()


class Use(NamedTuple):
    """One draw or split. `places` and `calls` are those of a `Caller`.

    It is not `certain` if it is in a branch that may not be taken.
    """

    verb: str
    places: tuple[Place, ...]
    calls: tuple[object, ...] = ()
    certain: bool = True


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
        ledger, last = self.ledger, self.last
        if (found := ledger.get(self.name, self.use)) is not None:
            return found
        if type(last) is range:
            probes = [*last[:_PROBED_ROWS], *last[-1:]]
            for row in probes if ledger else ():
                if (found := ledger.get(hash((self.stem, row)))) is not None:
                    return found
        elif type(last) is not int:
            return None
        for stem, rows, use in ledger.spans:
            if stem == self.stem and (
                _overlap(last, rows) if type(last) is range else last in rows
            ):
                return use
        return None

    def note(self, use: Noted) -> None:
        """Remember that this key was used."""
        ledger = self.ledger
        ledger[self.name] = self.use = use
        if len(ledger) > REMEMBERED_USES:
            ledger.forget_older_half()
        if type(self.last) is range:
            ledger.spans = ((self.stem, self.last, use), *ledger.spans[:_REMEMBERED_SPANS])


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
