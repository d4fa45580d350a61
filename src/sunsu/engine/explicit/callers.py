"""Whether an ambiguous operation is one that the user wrote.

Most functions are made of other primitives here than in JAX, and so are the rules of `vmap` and
`grad`. An error from inside one could stop a program that JAX runs, and the user could not mend it.
The stack tells the two apart, at no cost to the calls that are not ambiguous.
"""

import inspect
from collections.abc import Sequence
from types import FrameType

from sunsu.engine.base.placement.mesh import get_abstract_mesh
from sunsu.engine.core.source import author_of

# What lies between a public function and the type rule of the primitive that it applies.
_ON_THE_WAY = (
    "numpy.", "lax.", "engine.core.", "engine.primitives.", "engine.explicit.",
    "engine.transforms.jvp.", "engine.transforms.split.",
)  # fmt: skip
_FORWARDING = ("engine.core.array.", "numpy.methods.", "numpy.ufuncs.")


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}.".removeprefix("sunsu.")


def is_called_directly(callers: Sequence[str]) -> bool:
    """Whether the user called one of these, and neither said a sharding nor left it to Sunsu."""
    if get_abstract_mesh().auto_axes:
        return False
    frame, entered = inspect.currentframe(), ""
    while frame is not None and author_of(frame.f_code.co_filename) == "sunsu":
        name = _name(frame)
        if not name.startswith(_ON_THE_WAY) or frame.f_locals.get("out_sharding") is not None:
            return False
        entered = entered if name.startswith(_FORWARDING) else name
        frame = frame.f_back
    return entered.startswith(tuple(f"{caller}." for caller in callers))
