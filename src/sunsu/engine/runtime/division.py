"""Divides a module's text among several modules, so that threads can compile them side by side."""

import re

_DEFINITION = re.compile(r"^define (?:internal )?(.*?\)) #0.*?^\}$", re.MULTILINE | re.DOTALL)
_FUNCTION_LINES = 25  # What any function costs LLVM, in lines of a body.
_LINES_FOR_A_THREAD = 250
_MOST_PARTS = 8


def divided(text: str, threads: int) -> list[str]:
    """Up to `threads` modules of similar cost. Each declares the functions that others define."""
    definitions = list(_DEFINITION.finditer(text))
    costs = [found[0].count("\n") + _FUNCTION_LINES for found in definitions]
    spare = sum(costs) - max(costs, default=0)
    count = min(threads, _MOST_PARTS, 1 + spare // _LINES_FOR_A_THREAD)
    if count < 2:
        return [text]
    loads, owners = [0] * count, {}
    for number in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        owners[number] = loads.index(min(loads))
        loads[owners[number]] += costs[number]
    common = _DEFINITION.sub("", text)  # Declarations, attributes and private constants.

    def part(owner: int) -> str:
        functions = (
            found[0].replace("define internal", "define", 1)
            if owners[number] == owner
            else f"declare {found[1]}"
            for number, found in enumerate(definitions)
        )
        return "\n".join([common, *functions])

    return [part(owner) for owner in range(count)]
