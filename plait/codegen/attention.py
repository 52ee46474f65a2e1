"""Streaming attention: a block of queries meets the keys a tile at a time, so that no scores are ever stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import NamedTuple

from plait.codegen import memory
from plait.codegen.cached_products import CachedProduct
from plait.codegen.collectives import State
from plait.codegen.engines import Chores, Engine
from plait.codegen.machine import Machine
from plait.codegen.memory import Tensor
from plait.codegen.panels import Axis, Operand, Panel
from plait.codegen.products import TiledProduct
from plait.codegen.statements import Value
from plait.codegen.terms import Env
from plait.ir.formula import Term
from plait.ir.index import ZERO, Index
from plait.ir.schedule import Split
from plait.ir.spec import FLOAT16


class RunningSoftmax:
    """For each of some rows, the greatest score so far and the sum of the exponentials under it."""

    def __init__(self, m: Machine, zeros: Sequence[Value], keys: int, exponential: str = "exp") -> None:
        self.m, self.exponential = m, exponential
        self.share = 0.5 ** keys.bit_length() if exponential == "exp" else 1
        """Scales the weights exactly, so that their sum stays below 1 and a weighted sum cannot overflow."""
        self.tops = [m.variable("top", m.widen(m.constant(-math.inf, z.dtype), z.lanes)) for z in zeros]
        self.totals = [m.variable("total", zero) for zero in zeros]

    def raise_to(self, tops: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """Gives what to subtract from the new scores, and the factors by which everything older shrinks."""
        m, shifts, factors = self.m, [], []
        for variable, top in zip(self.tops, tops, strict=True):
            before = m.read(variable)
            top = m.apply("maximum", before, top)
            shifts.append(m.apply("where", m.apply("equal", top, -math.inf), 0, top))
            factors.append(self._power(before, shifts[-1]))
            m.assign(variable, top)
        return shifts, factors

    def weight(self, score: Value, shift: Value, scale: float = 1.0) -> Value:
        return self.m.apply("multiply", self._power(score, shift, scale), self.share)

    def _power(self, score: Value, shift: Value, scale: float = 1.0) -> Value:
        m = self.m
        power = (
            m.apply("subtract", score, shift)
            if scale == 1
            else m.apply("fma", score, scale, m.apply("negative", shift))
        )
        return m.apply(self.exponential, power, precision="fast" if self.exponential == "exp2" else "weight")

    def add(self, factors: Sequence[Value], sums: Sequence[Value]) -> None:
        for total, factor, more in zip(self.totals, factors, sums, strict=True):
            self.m.assign(total, self.m.multiply_add(self.m.read(total), factor, more))


def _across_lanes(m: Machine, name: str, values: Sequence[Value]) -> Value:
    total = reduce(lambda a, b: m.apply(name, a, b), values)
    return reduce(lambda a, b: m.apply(name, a, b), [m.lane(total, k) for k in range(total.lanes)])


Tile = Callable[[Index], Index]
Operands = Callable[[Tile, Tile], list[Operand]]
"""Gives the queries, keys and values, if told which tile of the keys and which of the head each of their tiles is."""


class Scored(NamedTuple):
    """One tile of keys."""

    step: Index
    products: list[Value]
    values: Panel
    chores: Chores


class TiledAttention(TiledProduct):
    def run(self, group: Index) -> None:
        m, tiling, (env, rows, columns) = self.m, self.tiling, self.enter(group)
        assert tiling.scoring
        (keys,), (depth,) = self.schedule.inner[tiling.fold], self.schedule.inner[tiling.scoring]
        query, key, value = tiling.operands
        scoring, mixing = self.engine(rows.split, keys), self.engine(rows.split, columns.split)
        panels = [
            self.panel(scoring, query, rows.split, depth),
            self.panel(scoring, key, keys, depth),
            self.panel(mixing, value, columns.split, keys),
        ]
        handover = panels[0]._replace(depth=keys.tile, rows_fast=not scoring.swizzled)
        copies = (*tiling.copies(depth), not mixing.takes_registers())
        sizes = [panel.size * count for panel, count in zip([*panels, handover], copies, strict=True)]
        *panels, handover = self.allocate([*panels, handover], sizes)

        def operands(keys_tile: Tile, head_tile: Tile) -> list[Operand]:
            def along(tile: Index) -> Axis:
                return Axis(keys, keys_tile(tile) * keys.tile)

            def head(tile: Index) -> Axis:
                return Axis(depth, head_tile(tile) * depth.tile)

            divide = scoring.split if tiling.parts > 1 else None
            return [
                Operand(self, query, env, panels[0], lambda t: (rows, head(t))),
                Operand(self, key, env, panels[1], lambda t: (along(t), head(t)), divide),
                Operand(self, value, env, panels[2], lambda t: (columns, along(t)._replace(order=order)), divide),
            ]

        order = mixing.cell_order
        # float16's scores cannot overflow when they are scaled for the hardware's base-2 exponential.
        score, scale = _in_base_two(tiling.fold.args[0]) if tiling.dtype == FLOAT16 else (tiling.fold.args[0], 1.0)
        softmax = RunningSoftmax(
            m,
            [m.constant(0, scoring.wide)] * len(scoring.rows),
            keys.extent,
            "exp2" if tiling.dtype == FLOAT16 else "exp",
        )
        # Tensor cores round towards zero as they add, so float32's tiles are added up outside them.
        apart = [m.variable("mixed", zero) for zero in mixing.zeros()] if tiling.parts > 1 else []
        scored = self._whole_heads if depth.tiles == 1 else self._long_heads
        with scored(scoring, keys, depth, operands) as (step, products, for_values, chores):
            along = Axis(keys, step * keys.tile)
            points = [{**env, **rows.at(row), **along.at(column)} for row, column in scoring.cells]
            for point, product in zip(points, products, strict=True):
                self.provide(tiling.scoring, point, (product,))
            scores = [
                m.apply("where", m.nonnegative(along.room(column)), found, -math.inf)
                for found, (_, column) in zip(self.compute(score, points), scoring.cells, strict=True)
            ]
            lines = _in_lines(scores, len(scoring.rows))
            tops = self._over_team("maximum", [_across_lanes(m, "maximum", line) for line in lines], scoring.team)
            shifts, factors = softmax.raise_to([m.apply("multiply", top, scale) for top in tops])
            lines = [[softmax.weight(s, shift, scale) for s in line] for line, shift in zip(lines, shifts, strict=True)]
            softmax.add(factors, [_across_lanes(m, "add", line) for line in lines])
            shrink = [factor for factor in factors for _ in mixing.columns]
            older = zip(mixing.get(), shrink, strict=True) if not apart else ()
            mixing.set([m.apply("multiply", *pair) for pair in older] or mixing.zeros())
            weights = [m.cast(weight, tiling.dtype) for line in lines for weight in line]
            if mixing.takes_registers():
                mixing.add_cells(weights, for_values, chores)
            else:
                cells = zip(scoring.cells, weights, strict=True)
                memory.store(
                    m, handover.tensor, [item for at, weight in cells for item in handover.items(m, *at, weight)]
                )
                m.barrier()
                mixing.multiply(handover, for_values, chores)
            for total, factor, more in zip(apart, shrink, mixing.get(), strict=True) if apart else ():
                m.assign(total, m.multiply_add(m.read(total), factor, more))
        totals = self._over_team("add", [m.read(total) for total in softmax.totals], scoring.team)
        mixed = zip(_in_lines([m.read(total) for total in apart] or mixing.get(), len(totals)), totals, strict=True)
        states = [(total, total, value) for line, total in mixed for value in line]
        self.write(env, rows, columns, [(*cell, state) for cell, state in zip(mixing.cells, states, strict=True)])

    @contextmanager
    def _whole_heads(self, scoring: Engine, keys: Split, depth: Split, operands: Operands) -> Iterator[Scored]:
        """A loop over tiles of keys, while the queries stay in local memory."""
        queries, *others = operands(lambda tile: tile, lambda _: ZERO)
        queries.bring(ZERO, ZERO)
        with self.pipeline(keys.tiles, self.tiling.stages - 1, others) as (step, (for_keys, for_values), chores):
            # `wgmma` leaves a warp free while it runs, so each product hides one chore.
            early = int(self.tiling.engine == "wgmma")
            scoring.multiply(queries.panel, for_keys, chores[:early], fresh=True)
            yield Scored(step, scoring.get(), for_values, chores[early:])

    @contextmanager
    def _long_heads(self, scoring: Engine, keys: Split, depth: Split, operands: Operands) -> Iterator[Scored]:
        """The same loop, where each tile of scores is a product that brings its operands in pieces."""
        with self._loop(Index(keys.tiles)) as step:
            *sides, values = operands(lambda _: step, lambda tile: tile)
            values.bring(ZERO, ZERO)
            scoring.set(scoring.zeros())
            yield Scored(step, self.multiplied(scoring, sides, depth.tiles, depth.block), values.panel, ())
            self.m.barrier()

    def _over_team(self, name: str, values: Sequence[Value], team: Split) -> list[Value]:
        def merge(states: Sequence[State]) -> State:
            return (_across_lanes(self.m, name, [value for (value,) in states]),)

        return [value for (value,) in self.exchange.combine([((value,), merge) for value in values], team)]


def _in_lines(cells: Sequence[Value], rows: int) -> list[Sequence[Value]]:
    width = len(cells) // rows
    return [cells[start : start + width] for start in range(0, len(cells), width)]


def _in_base_two(score: Term) -> tuple[Term, float]:
    """A term and a positive factor whose product is `score * log2(e)`."""
    if score.kind == "apply" and score.param[0] == "multiply":
        for one, other in (score.args, score.args[::-1]):
            if one.kind == "literal" and 0 < one.param.value < math.inf:
                return other, float(one.param.value) * math.log2(math.e)
    return score, math.log2(math.e)


class CachedAttention(CachedProduct):
    """Queries lie along the lanes, so that a softmax needs nothing from other lanes."""

    def run(self, group: Index) -> None:
        m, tiling, (env, queries, outputs) = self.m, self.tiling, self.enter(group)
        assert tiling.scoring
        (keys,), (depth,) = self.schedule.inner[tiling.fold], self.schedule.inner[tiling.scoring]
        (query, _, value), across, down = tiling.operands, queries.split, outputs.split
        vectors, height, whole = self.vectors(across), down.steps * down.tile, Axis(depth, ZERO)
        packed, weights = (
            self.array("queries", depth.extent * across.tile),
            self.array("weights", keys.tile * across.tile),
        )
        mixed, totals = self.array("mixed", height * across.tile), self.array("totals", across.tile)
        zeros = [m.widen(m.constant(0, mixed.dtype), across.lanes)] * len(vectors)
        self.pack(packed, query, env, queries, whole, depth.extent)
        with m.loop(Index(height)) as line:
            memory.store(m, mixed, [(line * across.tile + v, zeros[0]) for v in vectors])
        softmax = RunningSoftmax(m, zeros, keys.extent)
        with m.loop(Index(keys.tiles)) as step:
            along = Axis(keys, step * keys.tile)
            tops = [m.variable("top", m.read(top)) for top in softmax.tops]
            with m.loop(self.count(along, keys.tile, down.tile)) as tile:
                few = Axis(replace(keys, unroll=down.tile), along.start + tile * down.tile)
                own = [{**env, **self.inside(few, Index(u))} for u in range(down.tile)]
                found = self._scores(env, few, depth, packed, across)
                for v, top, products in zip(vectors, tops, zip(*found, strict=True), strict=True):
                    points = [{**at, **queries.at(v)} for at in own]
                    for point, product in zip(points, products, strict=True):
                        self.provide(tiling.scoring, point, (product,))
                    scores = self.compute(tiling.fold.args[0], points)
                    memory.store(
                        m, weights, [((tile * down.tile + u) * across.tile + v, s) for u, s in enumerate(scores)]
                    )
                    m.assign(top, reduce(lambda a, b: m.apply("fmax", a, b), scores, m.read(top)))
            shifts, factors = softmax.raise_to([m.read(top) for top in tops])
            sums = [m.variable("sum", zero) for zero in zeros]
            with m.loop(self.count(along, keys.tile)) as j:
                places = [j * across.tile + v for v in vectors]
                found_weights = [
                    softmax.weight(memory.load(m, weights, at), s) for at, s in zip(places, shifts, strict=True)
                ]
                memory.store(m, weights, zip(places, found_weights, strict=True))
                for total, weight in zip(sums, found_weights, strict=True):
                    m.assign(total, m.apply("add", m.read(total), weight))
            softmax.add(factors, [m.read(total) for total in sums])
            with m.loop(self.count(outputs, height, down.tile)) as tile:
                few = Axis(down, outputs.start + tile * down.tile)
                operands = self.scalars(value, env, few, along, keys.tile, None), self.panel(weights, ZERO, across)
                found = self.register_tile(self.count(along, keys.tile), *operands, down.tile, across)
                updates = []
                for u, products_in_row in enumerate(found):
                    for v, factor, more in zip(vectors, factors, products_in_row, strict=True):
                        at = (tile * down.tile + u) * across.tile + v
                        updates.append((at, m.multiply_add(memory.load(m, mixed, at), factor, more)))
                memory.store(m, mixed, updates)
        memory.store(m, totals, [(v, m.read(total)) for v, total in zip(vectors, softmax.totals, strict=True)])
        with self.each_vector(queries, outputs, across.tile, height) as (row, column, place):
            total = memory.load(m, totals, row)
            self.provide(
                tiling.fold, {**env, **place}, (total, total, memory.load(m, mixed, column * across.tile + row))
            )
            self.store([{**env, **place}])

    def _scores(self, env: Env, keys: Axis, head: Split, queries: Tensor, across: Split) -> list[list[Value]]:
        """A register tile of products. A long head is summed in stretches, which keeps the rounding low."""
        m, height = self.m, keys.split.tile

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
