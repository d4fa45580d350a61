"""Loads whose index wraps round along the lanes, as after a roll, without a gather.

In most steps no lane passes the end, and one plain load does. Otherwise the lanes before the end
and those after it are two masked loads.
"""

from collections.abc import Collection

from sunsu.engine.base.dtypes import I32, I64, U32
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen import contents
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Expr, Load, Op


class WrappingEvaluator(Evaluator):
    unbroken: Collection[Expr] = ()  # The wraps that are known not to happen within this step.

    def unwrapped(self, wrap: Op, point: Point) -> Position:
        """Where the first lane of a regular wrap lies, with the others counting on from there."""
        inner, key = self.position(wrap.operands[0], point), (point.key(wrap), "first lane")
        start, *_ = lanes = inner.lanes or (0,)
        steps = inner.lanes and tuple(lane - start for lane in lanes)
        if inner.base is None:
            return Position(None, (inner.offset + start) % wrap.params["extent"], steps)
        if key not in self.known:
            first = Position(inner.base, inner.offset + start).value(self.function, I64)
            self.known[key] = maths.apply(self.function, "wrap", [first], I64, I64, wrap.params)
        return Position(self.known[key], 0, steps)

    def _steps_evenly(self, wrap: Op, point: Point) -> bool:
        """Whether the lanes reach a wrap in even steps. After another wrap they may not."""
        return ex.is_regular(*wrap.operands) and not self.position(wrap.operands[0], point).vectors

    def _term(self, term: Expr, point: Point) -> Position:
        if isinstance(term, Op) and term.name == "wrap" and self._steps_evenly(term, point):
            place = self.unwrapped(term, point)
            last = place.offset + (place.lanes or (0,))[-1]
            is_known = place.base is None and 0 <= last < term.params["extent"]
            if place.lanes is None or is_known or term in self.unbroken:
                return place
        return super()._term(term, point)

    def _load(self, load: Load, point: Point) -> Element:
        wraps = [
            (term, stride)
            for term, stride in load.index.affine[0]
            if isinstance(term, Op) and term.name == "wrap" and term not in self.unbroken
            if ex.is_regular(load.index) and self._steps_evenly(term, point)
            if self.unwrapped(term, point).lanes
        ]
        if len(wraps) == 1:
            ((wrap, stride),) = wraps
            if abs((self.unwrapped(wrap, point).lanes or ())[-1]) < wrap.params["extent"] < 2**30:
                return self._across_the_end(load, wrap, stride, point)
        return super()._load(load, point)

    def _across_the_end(self, load: Load, wrap: Op, stride: int, point: Point) -> Element:
        function, place, extent = self.function, self.unwrapped(wrap, point), wrap.params["extent"]
        key = (point.key(wrap), "before the end")
        if key not in self.known:
            self.known[key] = place.value(function, I32).bitcast(U32) < function.opaque(extent, U32)
        before, unbroken = self.known[key], self.unbroken
        self.unbroken = (*unbroken, wrap)
        near = self.position(load.index, point)
        self.unbroken = unbroken
        direction = 1 if (place.lanes or ())[-1] > 0 else -1
        far = near._replace(offset=near.offset - direction * extent * stride)
        mask, pointer = self.mask(load.mask, near, point), self.address(load.buffer)
        sides = [
            contents.read(pointer, load.buffer, position, side if mask is None else side & mask)
            for position, side in ((near, before), (far, ~before))
        ]
        return self.apply("select", load.dtype, before, *sides)
