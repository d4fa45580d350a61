"""The tree that `load` gives: the classes of `like`, around the file's leaves and static data."""

import json
from collections.abc import Sequence

from sunsu.engine.base.errors import CheckpointError
from sunsu.engine.base.trees.registry import Registration, registration_of
from sunsu.engine.core import PyTree
from sunsu.storage import outline, static
from sunsu.storage.outline import Place, Record


def rebuilt(like: PyTree, leaves: Sequence[object], records: Sequence[Record]) -> PyTree:
    """`like` with these leaves, and with the static data of the records at the same places."""
    pairs = zip(outline.places(records), records)
    stored = {place.identity: record for place, record in pairs if "static" in record}
    finished: list[PyTree] = []
    remaining = list(leaves)
    for place, own, node in reversed(list(outline.nodes(like))):
        rules = registration_of(type(node))
        if own is None or rules is None:
            finished.append(remaining.pop())
            continue
        children = {key: finished.pop() for key in outline.keys_of(own)}
        data = rules.to_iter(node)[1]
        theirs = stored.get(place.identity, own) if "static" in own else own
        if static.same(theirs.get("static"), own.get("static")):
            finished.append(rules.from_iter(data, tuple(children.values())))
            continue
        try:
            data = _static_data(theirs, own, rules.to_keyed_iter(node)[1])
            finished.append(_assembled(rules, data, children))
        except Exception as error:  # The class's own code may raise anything.
            raise _refusal(place, theirs, own, error) from None
    return finished.pop()


def _static_data(theirs: Record, own: Record, data: object) -> object:
    # Functions cannot name children that have keys of their own, nor an only child.
    keys = list(outline.keys_of(own))
    restored = static.restored(theirs["static"], data, keys[:2] != [0, 1])
    if restored is not data and theirs["class"] != own["class"]:
        raise ValueError("the classes differ")
    if isinstance(data, tuple) and isinstance(restored, tuple) and len(data) != len(restored):
        raise ValueError("the class has gained or lost a field")
    return restored


def _assembled(rules: Registration, data: object, children: dict[object, PyTree]) -> PyTree:
    """A node with this static data, which may put the children's keys in another order."""
    node = rules.from_iter(data, tuple(children.values()))
    parts = outline.opened(node)
    keys = list(outline.keys_of(parts[0])) if parts else []
    if set(keys) != children.keys():
        raise ValueError("it gives the children other keys")
    return node if keys == list(children) else rules.from_iter(data, [children[k] for k in keys])


def _refusal(place: Place, theirs: Record, own: Record, error: Exception) -> CheckpointError:
    in_like, in_file = (
        f"a {each.get('class')} with the static data {json.dumps(each['static']):.300}"
        for each in (own, theirs)
    )
    return CheckpointError(
        f"it does not match `like`.\n  {place} is {in_like} in `like`, and {in_file} in the file. "
        f"That cannot be restored: {error}."
    )
