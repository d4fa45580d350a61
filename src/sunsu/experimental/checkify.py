"""Assertions that work in compiled code, by returning their failures as values.

For example:

    def log(x):
        checkify.check(x > 0, "{x} is not positive", x=x)
        return jnp.log(x)

    error, result = jit(checkify.checkify(log))(-1.0)
    error.throw()
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from sunsu.engine.base.settings import check_bounds
from sunsu.engine.base.trees import register_pytree_node
from sunsu.engine.core import ArrayLike, PyTree
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.debugging import checks
from sunsu.engine.debugging.checks import CheckTrace, JaxRuntimeError, NaNError, OOBError, Outcome
from sunsu.engine.transforms.functions import check_callable, wraps

__all__ = [
    "Error", "ErrorCategory", "JaxRuntimeError", "all_checks", "automatic_checks", "check",
    "check_error", "checkify", "debug_check", "div_checks", "float_checks", "index_checks",
    "init_error", "nan_checks", "user_checks",
]  # fmt: skip

ErrorCategory: TypeAlias = type[checks.CheckFailure]
Out = TypeVar("Out")

user_checks: checks.Kinds = frozenset({checks.FailedCheckError})
nan_checks: checks.Kinds = frozenset({NaNError})
div_checks: checks.Kinds = frozenset({checks.DivisionByZeroError})
index_checks: checks.Kinds = frozenset({OOBError})
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks


class Error:
    """The first check that failed, if any did. It is a pytree, so it can leave `jit` and `vmap`."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def get_exception(self) -> checks.CheckFailure | None:
        """The failure as an exception, or None."""
        return self.outcome.report() if self.outcome.sites else None

    def get(self) -> str | None:
        """The message of the failure, or None."""
        failure = self.get_exception()
        return None if failure is None else str(failure)

    def throw(self) -> None:
        """Raise `JaxRuntimeError` if a check failed."""
        check_error(self)

    def __str__(self) -> str:
        return f"Error({self.get()})"

    def __repr__(self) -> str:
        return f"Error({len(self.outcome.sites)} checks, code={self.outcome.code!r})"


register_pytree_node(
    Error,
    lambda error: (error.outcome.arrays(), error.outcome.sites),
    lambda sites, arrays: Error(Outcome.from_arrays(sites, arrays)),
)

init_error = Error(Outcome.clean())


def checkify(
    f: Callable[..., Out], errors: Iterable[ErrorCategory] = user_checks
) -> Callable[..., tuple[Error, Out]]:
    """A function that returns an `Error` beside the result of `f`, in place of raising.

    `errors` is a union of `user_checks`, `nan_checks`, `div_checks` and `index_checks`, which
    cover what `check_bounds` does. A failure does not stop the computation, and only the first is
    kept.
    """
    check_callable(f, "checkify")
    kinds = frozenset(errors)
    if not kinds <= all_checks:
        raise TypeError(f"errors must be a union of sets such as user_checks, not {errors!r}.")

    @short_tracebacks
    def checked(*args: PyTree, **kwargs: PyTree) -> tuple[Error, Out]:
        with check_bounds(OOBError in kinds or check_bounds.value), CheckTrace(kinds) as trace:
            result = f(*args, **kwargs)
        return Error(trace.outcome), result

    return wraps(f, checked)


def check(
    pred: ArrayLike, msg: str, *fmt_args: PyTree, debug: bool = False, **fmt_kwargs: PyTree
) -> None:
    """Fail unless the scalar `pred` holds, with the message `msg.format(*fmt_args, **fmt_kwargs)`.

    Outside `checkify` a failure raises at once, and the check cannot be compiled.
    """
    checks.require(pred, msg, (fmt_args, fmt_kwargs), debug)


def debug_check(pred: ArrayLike, msg: str, *fmt_args: PyTree, **fmt_kwargs: PyTree) -> None:
    """A `check` that does nothing outside `checkify`."""
    check(pred, msg, *fmt_args, debug=True, **fmt_kwargs)


def check_error(error: Error) -> None:
    """Fail if `error` holds a failure. This undoes `checkify`, and can be checkified again."""
    if not isinstance(error, Error):
        raise TypeError(f"check_error takes an Error, which checkify returns, not {error!r:.80}.")
    if error.outcome.sites:
        checks.check(*error.outcome.arrays(), sites=error.outcome.sites, debug=False)
