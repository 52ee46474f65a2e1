"""Streaming attention: a block of queries meets the keys a tile at a time, so that no scores are ever stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from plait.codegen import memory
from plait.codegen.cached_products import CachedProduct
from plait.codegen.collectives import State
from plait.codegen.machine import Machine
from plait.codegen.panels import Axis, Operand
from plait.codegen.products import TiledProduct
from plait.codegen.statements import Value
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
        return m.apply(self.exponential, power, precision="fast" if self.exponential == "exp2" else "sum")

    def add(self, factors: Sequence[Value], sums: Sequence[Value]) -> None:
        for total, factor, more in zip(self.totals, factors, sums, strict=True):
            self.m.assign(total, self.m.multiply_add(self.m.read(total), factor, more))


def _across_lanes(m: Machine, name: str, values: Sequence[Value]) -> Value:
    total = reduce(lambda a, b: m.apply(name, a, b), values)
    return reduce(lambda a, b: m.apply(name, a, b), [m.lane(total, k) for k in range(total.lanes)])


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
        copies = (1, tiling.stages, tiling.stages, not mixing.takes_registers())
        sizes = [panel.size * count for panel, count in zip([*panels, handover], copies, strict=True)]
        queries, *ring, handover = self.allocate([*panels, handover], sizes)
        whole = Axis(depth, ZERO)
        Operand(self, query, env, queries, lambda _: (rows, whole)).bring(ZERO, ZERO)
        operands = [
            Operand(self, key, env, ring[0], lambda tile: (Axis(keys, tile * keys.tile), whole)),
            Operand(self, value, env, ring[1], lambda tile: (columns, Axis(keys, tile * keys.tile))),
        ]
        # float16's scores cannot overflow when they are scaled for the hardware's base-2 exponential.
        score, scale = _in_base_two(tiling.fold.args[0]) if tiling.dtype == FLOAT16 else (tiling.fold.args[0], 1.0)
        softmax = RunningSoftmax(
            m,
            [m.constant(0, scoring.wide)] * len(scoring.rows),
            keys.extent,
            "exp2" if tiling.dtype == FLOAT16 else "exp",
        )
        with self.pipeline(keys.tiles, tiling.stages - 1, operands) as (step, (for_keys, for_values), chores):
            along = Axis(keys, step * keys.tile)
            scoring.multiply(queries, for_keys, fresh=True)
            points = [{**env, **rows.at(row), **along.at(column)} for row, column in scoring.cells]
            for point, product in zip(points, scoring.get(), strict=True):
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
            older = zip(_in_lines(mixing.get(), len(factors)), factors, strict=True)
            mixing.set([m.apply("multiply", total, factor) for line, factor in older for total in line])
            weights = [m.cast(weight, tiling.dtype) for line in lines for weight in line]
            if mixing.takes_registers():
                mixing.add_cells(weights, for_values)
            else:
                cells = zip(scoring.cells, weights, strict=True)
                memory.store(
                    m, handover.tensor, [item for at, weight in cells for item in handover.items(m, *at, weight)]
                )
                m.barrier()
                mixing.multiply(handover, for_values)
            for chore in chores:
                chore()
        totals = self._over_team("add", [m.read(total) for total in softmax.totals], scoring.team)
        mixed = zip(_in_lines(mixing.get(), len(totals)), totals, strict=True)
        states = [(total, total, value) for line, total in mixed for value in line]
        self.write(env, rows, columns, [(*cell, state) for cell, state in zip(mixing.cells, states, strict=True)])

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
        (query, key, value), across, down = tiling.operands, queries.split, outputs.split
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
                operands = self.scalars(key, env, few, whole, depth.extent, None), self.panel(packed, ZERO, across)
                found = self.register_tile(Index(depth.extent), *operands, down.tile, across)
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
