"""Products that are never stored: a block of queries meets the keys a tile at a time, and a fold takes each tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

from plait.codegen.cached_products import CachedProduct
from plait.codegen.collectives import State
from plait.codegen.engines import Chores, Engine
from plait.codegen.loops import Accumulator, in_order
from plait.codegen.memory import Tensor
from plait.codegen.panels import Axis, Operand, Panel
from plait.codegen.products import Product, TiledProduct
from plait.codegen.statements import Value
from plait.codegen.terms import Env
from plait.ir.formula import Term
from plait.ir.index import ZERO, Index, unflatten
from plait.ir.schedule import Split, ceil_div
from plait.ir.spec import INT32

Along = Callable[[Index], Axis]
"""Gives the keys that an operand's tile covers."""


def in_lines[T](cells: Sequence[T], rows: int) -> list[Sequence[T]]:
    width = len(cells) // rows
    return [cells[start : start + width] for start in range(0, len(cells), width)]


_WAVES = 4
"""How many times a band of heads fills a GPU. More would push their keys out of its cache."""


class Scores(Product):
    @property
    def scoring(self) -> Term:
        assert self.tiling.scoring
        return self.tiling.scoring

    @property
    def keys(self) -> Split:
        return self.schedule.inner[self.tiling.fold][0]

    @property
    def head(self) -> Split:
        return self.schedule.inner[self.scoring][0]

    @property
    def score(self) -> Term:
        """What the fold makes of a product."""
        return self._within[0] if self._within else self.tiling.fold.args[0]

    @property
    def _within(self) -> tuple[Term, ...]:
        score = self.tiling.fold.args[0]
        return score.args if score.kind == "apply" and score.param[0] == "within" else ()

    def enter(self, group: Index) -> tuple[Env, Axis, Axis]:
        """Under a causal mask the last queries take longest, so those of several heads start first."""
        if not self._within:
            return super().enter(group)
        each = math.prod(split.groups for split in self.schedule.rows[-2:])
        heads, target = self.schedule.groups // each, self.m.target
        most = 1 if target.is_cpu else ceil_div(_WAVES * target.compute_units, each)
        band = next(n for n in range(most, 0, -1) if heads % n == 0)
        outer, block, head = unflatten(group, [heads // band, each, band])
        return super().enter((outer * band + head + 1) * each - block - 1)

    def visited(self, env: Env, rows: Axis) -> tuple[Index, Index]:
        """The first tile of keys that these queries meet, and how many they do."""
        m, keys, size = self.m, self.keys, self.m.group_size
        if not self._within:
            first, count = self.stretch(keys, env)
            return first, Index(count)
        ends = [m.variable(name, m.constant(n, INT32)) for name, n in (("first", keys.extent - 1), ("last", 0))]

        def widest(states: Sequence[State]) -> State:
            firsts, lasts = zip(*states, strict=True)
            return reduce(partial(m.apply, "minimum"), firsts), reduce(partial(m.apply, "maximum"), lasts)

        with m.loop(Index(ceil_div(rows.split.tile, size))) as step:
            row = m.at_most(rows.start + (step * size + m.thread) % rows.split.tile, rows.split.extent - 1)
            point = {**env, **Axis(rows.split, ZERO).at(row)}
            own = tuple(self.compute(end, [point])[0] for end in self._within[1:])
            for end, value in zip(ends, widest([tuple(map(m.read, ends)), own]), strict=True):
                m.assign(end, value)
        (found,) = self.exchange.combine([(tuple(map(m.read, ends)), widest)], Split((), threads=size))
        first, last = (m.from_data(end, keys.extent) // keys.tile for end in found)
        return first, (last - first).clamp(keys.tiles) + 1

    def add(self, total: Accumulator, points: Sequence[Env], rooms: Sequence[Index]) -> None:
        """Fold in the elements at these points, but for those whose room is negative."""
        m, fold = self.m, self.tiling.fold
        states = zip(*(self.compute(arg, points) for arg in fold.args), strict=True)
        elements = list(zip(states, map(m.nonnegative, rooms), strict=True))
        if (lanes := max(value.lanes for state, _ in elements for value in state)) > total.lanes:
            # One total for all the lanes leaves more registers for the product.
            elements = [(tuple(m.lane(v, k) for v in s), m.lane(c, k)) for s, c in elements for k in range(lanes)]
        total.set(total.added(total.get(), elements, in_order(fold, (self.keys,)), chained=False))


class Scored(NamedTuple):
    """One tile of keys."""

    along: Axis
    points: Sequence[Env]
    """Those of the engine's cells, at which the product is now known."""
    others: Sequence[Panel]
    chores: Chores


class TiledScores(Scores, TiledProduct):
    """On its own, it is a streamed reduction on a GPU."""

    def run(self, group: Index) -> None:
        m, (env, rows, _), engine = self.m, self.enter(group), self.engine(self.schedule.rows[-2], self.keys)
        self.lay_out(engine)
        totals = [Accumulator(m, self.tiling.fold, 1, mutable=True) for _ in engine.rows]
        with self.scored(engine, env, rows, lambda _: []) as (along, points, _, chores):
            for total, line in zip(totals, in_lines(points, len(totals)), strict=True):
                self.add(total, line, [along.room(column) for column in engine.columns])
            for chore in chores:
                chore()
        own = [(total.get(), total.merge) for total in totals]
        states, member = self.exchange.combine(own, engine.team), m.thread % engine.team.threads
        cells = [(row, member, state) for row, state in zip(engine.rows, states, strict=True)]
        self.write(env, rows, Axis(Split(()), ZERO), cells)

    def lay_out(self, engine: Engine, *others: tuple[Panel, int]) -> list[Panel]:
        """Make room for the queries and keys, and for so many copies of each other panel."""
        sides = zip(
            self.tiling.operands, (self.schedule.rows[-2], self.keys), self.tiling.copies(self.head), strict=False
        )
        every = [*((self.panel(engine, value, split, self.head), count) for value, split, count in sides), *others]
        panels = self.allocate([panel for panel, _ in every], [panel.size * count for panel, count in every])
        self.panels = panels[:2]
        return panels[2:]

    @contextmanager
    def scored(
        self, engine: Engine, env: Env, rows: Axis, others: Callable[[Along], list[Operand]]
    ) -> Iterator[Scored]:
        """A loop over tiles of keys, in which `others` arrive too."""
        tiling, head = self.tiling, self.head

        def part(tile: Index) -> Axis:
            return Axis(head, tile * head.tile if head.tiles > 1 else ZERO)

        queries = Operand(self, tiling.operands[0], env, self.panels[0], lambda t: (rows, part(t)))
        if head.tiles == 1:  # The queries stay in local memory.
            queries.bring(ZERO, ZERO)
        first, count = self.visited(env, rows)

        def along(tile: Index) -> Axis:
            at = (first + tile).clamp(self.keys.tiles) if self._within else first + tile
            return Axis(self.keys, at * self.keys.tile)

        def keyed(keys: Along) -> Operand:
            divide = self.divide(engine)
            return Operand(self, tiling.operands[1], env, self.panels[1], lambda t: (keys(t), part(t)), divide)

        def known(step: Index, products: Sequence[Value], panels: Sequence[Panel], chores: Chores) -> Scored:
            points = [{**env, **rows.at(row), **along(step).at(column)} for row, column in engine.cells]
            for point, product in zip(points, products, strict=True):
                self.provide(self.scoring, point, (product,))
            return Scored(along(step), points, panels, chores)

        if head.tiles == 1:
            keys = keyed(along)
            with self.pipeline(count, tiling.stages - 1, [keys, *others(along)]) as (step, panels, chores, _):
                # `wgmma` leaves a warp free while it runs, so each product hides one chore.
                early = int(tiling.engine == "wgmma")
                engine.multiply(queries.panel, panels[0], chores[:early], fresh=True)
                yield known(step, engine.get(), panels[1:], chores[early:])
            return
        with self._loop(count) as step:
            operands = others(lambda _: along(step))
            for operand in operands:
                operand.bring(ZERO, ZERO)
            engine.set(engine.zeros())
            pieces = [queries, keyed(lambda _: along(step))]
            yield known(step, self.multiplied(engine, pieces, head.tiles, head.block), [o.panel for o in operands], ())
            self.m.barrier()


class CachedScores(Scores, CachedProduct):
    """On its own, it is a streamed reduction on a CPU. Queries lie along the lanes."""

    def run(self, group: Index) -> None:
        m, fold, (env, queries, columns) = self.m, self.tiling.fold, self.enter(group)
        packed, vectors = self.packed(env, queries), self.vectors(queries.split)
        first, count = self.visited(env, queries)
        totals = [Accumulator(m, fold, queries.split.lanes, mutable=True) for _ in vectors]
        with m.loop(count) as step:
            along = Axis(self.keys, (first + step) * self.keys.tile)
            subtotals = [Accumulator(m, fold, queries.split.lanes, mutable=True) for _ in vectors]
            with self.scored(env, queries, along, packed) as (tile, lines):
                for subtotal, points in zip(subtotals, lines, strict=True):
                    self.add(subtotal, points, [along.room(tile * len(points) + u) for u in range(len(points))])
            for total, subtotal in zip(totals, subtotals, strict=True):
                total.set(total.merge([total.get(), subtotal.get()]))
        self.write(env, queries, columns, [(v, ZERO, total.get()) for v, total in zip(vectors, totals, strict=True)])

    def packed(self, env: Env, queries: Axis) -> Tensor:
        length = ceil_div(self.head.extent, queries.split.lanes) * queries.split.lanes
        tensor = self.array("queries", length * queries.split.tile)
        self.pack(tensor, self.tiling.operands[0], env, queries, Axis(self.head, ZERO), length)
        return tensor

    @contextmanager
    def scored(self, env: Env, queries: Axis, along: Axis, packed: Tensor) -> Iterator[tuple[Index, list[list[Env]]]]:
        """A loop over a tile's keys, a few at a time. It gives the points that are known, by vector of queries."""
        height, across = self.schedule.rows[-1].tile, queries.split
        with self.m.loop(self.count(along, self.keys.tile, height)) as tile:
            few = Axis(replace(self.keys, unroll=height), along.start + tile * height)
            own = [{**env, **self.inside(few, Index(u))} for u in range(height)]
            lines: list[list[Env]] = [[{**at, **queries.at(v)} for at in own] for v in self.vectors(across)]
            found = zip(*self._products(env, few, packed, across), strict=True)
            for point, product in zip(chain(*lines), chain(*found), strict=True):
                self.provide(self.scoring, point, (product,))
            yield tile, lines

    def _products(self, env: Env, keys: Axis, queries: Tensor, across: Split) -> list[list[Value]]:
        """A register tile of products. A long head is summed in stretches, which keeps the rounding low."""
        m, head, height = self.m, self.head, keys.split.tile

        def stretch(start: Index) -> list[list[Value]]:
            along = Axis(head, start)
            scalars = self.scalars(self.tiling.operands[1], env, keys, along, head.tile, None)
            vectors = self.panel(queries, start * across.tile, across)
            return self.register_tile(self.count(along, head.tile), scalars, vectors, height, across)

        if head.tiles == 1:
            return stretch(ZERO)
        zero = m.widen(m.constant(0, queries.dtype), across.lanes)
        totals = [[m.variable("score", zero) for _ in range(across.unroll)] for _ in range(height)]
        with m.loop(Index(head.tiles)) as step:
            for total, more in zip(chain(*totals), chain(*stretch(step * head.tile)), strict=True):
                m.assign(total, m.apply("add", m.read(total), more))
        return [[m.read(total) for total in row] for row in totals]
