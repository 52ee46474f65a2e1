"""Streaming attention: a block of queries meets the keys a tile at a time, so that no scores are ever stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from plait.codegen import memory
from plait.codegen.collectives import State
from plait.codegen.machine import Machine
from plait.codegen.panels import Axis, Operand
from plait.codegen.scores import CachedScores, TiledScores, in_lines
from plait.codegen.statements import Value
from plait.ir.formula import Term, rebuild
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


class TiledAttention(TiledScores):
    def run(self, group: Index) -> None:
        m, tiling, (env, rows, columns) = self.m, self.tiling, self.enter(group)
        keys = self.keys
        scoring, mixing = self.engine(rows.split, keys), self.engine(rows.split, columns.split)
        values = self.panel(mixing, tiling.operands[2], columns.split, keys)
        handover = values._replace(rows=rows.split.tile, rows_fast=not scoring.swizzled)
        values, handover = self.lay_out(
            scoring, (values, tiling.copies(self.head)[2]), (handover, not mixing.takes_registers())
        )

        def bringing(along: Callable[[Index], Axis]) -> list[Operand]:
            def axes(tile: Index) -> tuple[Axis, Axis]:
                return columns, along(tile)._replace(order=mixing.cell_order)

            return [Operand(self, tiling.operands[2], env, values, axes, self.divide(mixing))]

        # float16's scores cannot overflow when they are scaled for the hardware's base-2 exponential.
        score, scale = _in_base_two(self.score) if tiling.dtype == FLOAT16 else (self.score, 1.0)
        softmax = RunningSoftmax(
            m,
            [m.constant(0, scoring.wide)] * len(scoring.rows),
            keys.extent,
            "exp2" if tiling.dtype == FLOAT16 else "exp",
        )
        # Tensor cores round towards zero as they add, so float32's tiles are added up outside them.
        apart = [m.variable("mixed", zero) for zero in mixing.zeros()] if tiling.parts > 1 else []
        with self.scored(scoring, env, rows, bringing) as (along, points, (for_values,), chores):
            scores = [
                m.apply("where", m.nonnegative(along.room(column)), found, -math.inf)
                for found, (_, column) in zip(self.compute(score, points), scoring.cells, strict=True)
            ]
            lines = in_lines(scores, len(scoring.rows))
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
        mixed = zip(in_lines([m.read(total) for total in apart] or mixing.get(), len(totals)), totals, strict=True)
        states = [(total, total, value) for line, total in mixed for value in line]
        self.write(env, rows, columns, [(*cell, state) for cell, state in zip(mixing.cells, states, strict=True)])

    def _over_team(self, name: str, values: Sequence[Value], team: Split) -> list[Value]:
        def merge(states: Sequence[State]) -> State:
            return (_across_lanes(self.m, name, [value for (value,) in states]),)

        return [value for (value,) in self.exchange.combine([((value,), merge) for value in values], team)]


def _in_base_two(score: Term) -> tuple[Term, float]:
    """A term and a positive factor whose product is `score * log2(e)`."""
    if score.kind == "apply" and score.param[0] == "where":
        for kept, hidden in (score.args[1:], score.args[:0:-1]):
            if hidden.kind == "literal" and hidden.param.value == -math.inf:
                inner, factor = _in_base_two(kept)
                return rebuild(score, {kept: inner}), factor
    if score.kind == "apply" and score.param[0] == "multiply":
        for one, other in (score.args, score.args[::-1]):
            if one.kind == "literal" and 0 < one.param.value < math.inf:
                return other, float(one.param.value) * math.log2(math.e)
    return score, math.log2(math.e)


class CachedAttention(CachedScores):
    """Queries lie along the lanes, so that a softmax needs nothing from other lanes."""

    def run(self, group: Index) -> None:
        m, tiling, (env, queries, outputs) = self.m, self.tiling, self.enter(group)
        keys, value, across, down = self.keys, tiling.operands[2], queries.split, outputs.split
        vectors, height = self.vectors(across), down.steps * down.tile
        packed, weights = self.packed(env, queries), self.array("weights", keys.tile * across.tile)
        mixed, totals = self.array("mixed", height * across.tile), self.array("totals", across.tile)
        zeros = [m.widen(m.constant(0, mixed.dtype), across.lanes)] * len(vectors)
        with m.loop(Index(height)) as line:
            memory.store(m, mixed, [(line * across.tile + v, zeros[0]) for v in vectors])
        softmax = RunningSoftmax(m, zeros, keys.extent)
        first, count = self.visited(env, queries)
        with m.loop(count) as step:
            along = Axis(keys, m.narrow(first + step, keys.tiles) * keys.tile)
            tops = [m.variable("top", m.read(top)) for top in softmax.tops]
            with self.scored(env, queries, along, packed) as (tile, lines):
                for v, top, points in zip(vectors, tops, lines, strict=True):
                    scores = self.compute(self.score, points)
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
