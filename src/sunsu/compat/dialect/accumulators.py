"""Accumulators: what a backward rule adds cotangents to, if it does not return them."""

from collections.abc import Callable, Sequence

from sunsu.compat.dialect.ad import Zero, add_tangents, from_rule, zeros_like_aval
from sunsu.engine import core
from sunsu.engine.core import ArrayType, Operand, PyTree, Tangent
from sunsu.ref import Ref, freeze, new_ref


class GradAccum:
    """The sum of the cotangents of one operand, which have the type `aval`."""

    def __init__(self, aval: PyTree) -> None:
        self.aval = aval

    def accum(self, x: PyTree) -> None:
        """Add a cotangent. None and a `Zero` add nothing."""
        if x is not None and not isinstance(x, core.Zero):
            is_array = isinstance(self.aval, ArrayType)
            self._add(from_rule("an operation", x, self.aval) if is_array else x)

    def _add(self, x: PyTree) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define accum.")

    def freeze(self) -> PyTree:
        """The sum, or a `Zero`."""
        raise NotImplementedError(f"{type(self).__name__} keeps no sum.")


class NullAccum(GradAccum):
    """For an operand whose cotangent is not wanted."""

    def _add(self, x: PyTree) -> None:
        pass


class ValAccum(GradAccum):
    """Keeps the sum as a value."""

    def __init__(self, aval: PyTree, val: PyTree = None) -> None:
        self.aval, self.val = aval, Zero(aval) if val is None else val

    def _add(self, x: PyTree) -> None:
        add = getattr(self.aval, "vspace_add", add_tangents)
        self.val = x if isinstance(self.val, Zero) else add(self.val, x)

    def freeze(self) -> PyTree:
        return self.val


class RefAccum(GradAccum):
    """Keeps the sum in a reference, which is made when it is first needed."""

    def __init__(self, aval: ArrayType, ref: Ref | None = None) -> None:
        self.aval, self.ref = aval, ref

    def inst(self) -> "RefAccum":
        """Itself, once it has a reference."""
        if self.ref is None:
            self.ref = new_ref(zeros_like_aval(self.aval))
        return self

    def _add(self, x: PyTree) -> None:
        if self.ref is None:
            self.ref = new_ref(x)
        else:
            self.ref.addupdate(x)

    def freeze(self) -> PyTree:
        return Zero(self.aval) if self.ref is None else freeze(self.ref)


def cotangents_by(rule: Callable[..., object], operands: Sequence[Operand]) -> list[Tangent | None]:
    """Call a transpose rule that takes an accumulator in place of each linear operand."""
    given = [ValAccum(x.type) if isinstance(x, core.Linear) else x for x in operands]
    rule(*given)
    return [each.freeze() if isinstance(each, ValAccum) else None for each in given]
