"""Turns the kernels that are matrix products into `Product`s.

`forms` lists the register tiles, `cutting` chooses the blocks, `padding` finds the terms that those
can skip, and `epilogues` what can be fused into them. This module adds the `copies` and the `words`
that they ask for, each before the outermost loop that leaves its source alone.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sunsu.engine.base.dtypes import DType
from sunsu.engine.compiler.cpu.codegen.panels import packing_routine
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, Load, extent_of
from sunsu.engine.compiler.ir.products import Factor, Product, Tile
from sunsu.engine.compiler.ir.statements import (
    Block,
    Kernel,
    Repetition,
    Statement,
    flattened,
)
from sunsu.engine.compiler.passes.products.copies import copy_for_tile
from sunsu.engine.compiler.passes.products.cutting import cut
from sunsu.engine.compiler.passes.products.epilogues import epilogue
from sunsu.engine.compiler.passes.products.forms import (
    Candidate,
    Circumstances,
    candidates,
    factors_of,
)
from sunsu.engine.compiler.passes.products.padding import Margin, clips, margins
from sunsu.engine.compiler.passes.products.words import packed, words_for
from sunsu.engine.compiler.passes.schedule import fuse_axes
from sunsu.engine.compiler.target import Target

_NEW_CODE = 6000  # Cycles that a tile must save on each run, to be worth compiling.
_NEW_CODE_SHARE = 0.01  # Or so much of the time of all the products, if that is more.
_MOST_KEPT = 16 << 20  # Bytes of a factor whose copy may take up memory throughout a loop.


class _Loop(NamedTuple):
    loop: Repetition
    before: Block  # What has been placed so far in the block that holds it.


class _Scheduler:
    def __init__(self, body: Block, target: Target) -> None:
        self.body, self.target = body, target
        self.tiles: set[tuple[Tile, DType]] = set()  # Those that the module will have code for.
        self.choices: dict[Hashable, tuple[Sequence[Factor], Candidate | None]] = {}
        self.written = functools.cache(lambda loop: loop.accesses()[1])

    @functools.cached_property
    def mentions(self) -> Counter[Buffer]:
        homes = ({buffer.home for buffer in each.buffers} for each in flattened(self.body))
        return Counter(home for each in homes for home in each)

    @functools.cached_property
    def writers(self) -> dict[Buffer, list[Statement]]:
        found = defaultdict(list)
        for statement in flattened(self.body):
            for buffer in statement.writes:
                found[buffer.home].append(statement)
        return found

    @functools.cached_property
    def price_of_code(self) -> float:
        kernels = (each for each in flattened(self.body) if isinstance(each, Kernel))
        terms = sum(kernel.size for kernel in kernels if factors_of(kernel))
        return max(_NEW_CODE, _NEW_CODE_SHARE * terms / (self.target.vector_bytes // 2))

    def block(self, block: Block, loops: Sequence[_Loop]) -> None:
        pending, done = block[::-1], list[Statement]()
        while pending:
            statement = pending.pop()
            around = [*loops, _Loop(statement, done)] if isinstance(statement, Repetition) else []
            for inner in statement.blocks:
                self.block(inner, around)
            if isinstance(statement, Kernel) and factors_of(statement):
                product = self._product(fuse_axes(statement), done, loops)
                statement = self._with_epilogue(product, pending) if product else statement
            done.append(statement)
        block[:] = done

    def _outermost(self, factor: Factor, loops: Sequence[_Loop]) -> _Loop | None:
        """The outermost loop in which a factor is the same on every iteration."""
        homes = {node.buffer.home for node in ex.walk([factor.load]) if isinstance(node, Load)}
        return next((each for each in loops if homes.isdisjoint(self.written(each.loop))), None)

    def _margins(self, factors: Sequence[Factor]) -> Iterator[Margin]:
        for factor in (each for each in factors if each.has_windows):
            match self.writers[factor.load.buffer.home]:
                case [Kernel() as writer]:
                    yield from margins(factor, writer)

    def _choice(self, kernel: Kernel, known: Circumstances, is_hot: bool) -> Candidate | None:
        """The best form. Products of one shape, as those of equal layers are, share the search."""

        def cost(candidate: Candidate) -> float:
            form = candidate.form
            is_new = form.is_inline or (form.tile.shared, form.dtype) not in self.tiles
            return candidate.cycles + self.price_of_code * (is_new and not is_hot)

        factors = known.factors
        shapes = tuple((each.load.index, each.dtypes, each in known.fixed) for each in factors)
        result, padding = kernel.stores[0].index, tuple(known.filled.items())
        key = kernel.axes, kernel.reduce_axes, result, shapes, padding, is_hot
        if key not in self.choices:
            found = candidates(kernel, known, self.target)
            self.choices[key] = factors, min(found, key=cost, default=None)
        earlier, choice = self.choices[key]
        if choice is None:
            return None
        left, right = factors if choice.form.left is earlier[0] else factors[::-1]
        return choice._replace(form=choice.form._replace(left=left, right=right))

    def _is_fixed(self, factor: Factor, loops: Sequence[_Loop]) -> bool:
        is_small = extent_of(factor.load.axes) * factor.dtypes[-1].itemsize <= _MOST_KEPT
        return is_small and self._outermost(factor, loops) is not None

    def _place(
        self,
        done: Block,
        loops: Sequence[_Loop],
        factor: Factor,
        statement: Statement,
        copy: Factor,
    ) -> Factor:
        """Put the statement that copies a factor where it runs least often."""
        loop = self._outermost(factor, loops)
        (done if loop is None else loop.before).append(statement)
        for each in loops if loop is None else loops[: loops.index(loop)]:
            self.written(each.loop).add(copy.load.buffer)
        return copy

    def _product(self, kernel: Kernel, done: Block, loops: Sequence[_Loop]) -> Product | None:
        place, factors = functools.partial(self._place, done, loops), factors_of(kernel)
        assert factors is not None
        if words := words_for(kernel, factors, self.target):
            left, right = (place(each, *packed(each, words, kernel)) for each in factors)
            factors, kernel = (left, right), words.product(kernel, left, right)
        padding = list(self._margins(factors))
        filled = {axis: margin.share for margin in padding for axis in margin.strides}
        known = Circumstances(factors, [f for f in factors if self._is_fixed(f, loops)], filled)
        if (choice := self._choice(kernel, known, bool(loops))) is None:
            assert words is None, "only a tile can multiply words"
            return None
        left, right = (
            place(factor, *copy) if (copy := copy_for_tile(factor, choice.form, kernel)) else factor
            for factor in choice.form[:2]
        )
        form = choice.form._replace(left=left, right=right, packed=words.dtype if words else None)
        cuts, schedule = cut(kernel, form, choice.cycles, self.target, self._is_fixed(right, loops))
        cuts = cuts._replace(clips=tuple(clips(form, padding, cuts.lengths)))
        if not form.is_inline:
            self.tiles.add((form.tile.shared, form.dtype))
        if cuts.has_panels:
            form = form._replace(right=place(right, *packing_routine(form, kernel.sources)))
        term = ex.op("multiply", form.dtype, form.left.expr, form.right.expr)
        fields = (kernel.stores[0]._replace(value=term),), kernel.sources, kernel.reduce_axes
        return Product(kernel.axes, *fields, schedule=schedule, form=form, cuts=cuts)

    def _with_epilogue(self, product: Product, pending: Block) -> Product:
        """`product`, having taken over the next statement if it can."""
        follower = pending[-1] if pending else None
        if not isinstance(follower, Kernel) or not (later := epilogue(product, follower)):
            return product
        pending.pop()
        total, sources = product.stores[0], product.sources + follower.sources
        is_needed = total.buffer.home.role != "temporary" or self.mentions[total.buffer.home] > 2
        return replace(product, stores=(total._replace(kept=is_needed), *later), sources=sources)


def schedule_products(body: Block, target: Target) -> None:
    _Scheduler(body, target).block(body, [])
