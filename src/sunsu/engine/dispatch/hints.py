"""What a program may ask of XLA's compiler and runtime. None of it changes a result here."""

import contextlib
import enum
from collections.abc import Iterator, Mapping
from typing import TypeAlias

CompilerOptions: TypeAlias = dict[str, str | bool | int | float]


class Inline(enum.Enum):
    """When a jitted function joins its caller's program. Sunsu always does so while tracing."""

    JAX_EARLY = "jax_early"
    JAX_LATE = "jax_late"
    XLA_EARLY = "xla_early"
    XLA_LATE = "xla_late"
    AUTO = "auto"


class CompilerEffortLevel(enum.Enum):
    """How long the compiler may optimise. Sunsu's has one level."""

    UNKNOWN = 0
    O0 = 9
    O1 = 19
    O2 = 29
    O3 = 39


@contextlib.contextmanager
def execution_options(*, custom_options: Mapping[str, object] | None = None) -> Iterator[None]:
    """Pass options to an accelerator's runtime. A CPU takes none."""
    yield
