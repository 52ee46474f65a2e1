"""Runs a matrix product with its prologues and epilogue: what a CPU and a GPU share, and the GPU's pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from plait.codegen import memory, ptx
from plait.codegen.collectives import State, local_array
from plait.codegen.engines import ENGINES, Chores, Engine, Pairs
from plait.codegen.loops import Accumulator, NestEvaluator
from plait.codegen.machine import Machine, lane_index, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.panels import CHUNK, Axis, Divide, Operand, Panel, runs_along
from plait.codegen.statements import Value
from plait.codegen.terms import Env
from plait.codegen.totals import Totals
from plait.ir.formula import Term, term, volume
from plait.ir.index import ZERO, Index, unflatten
from plait.ir.node import Node
from plait.ir.schedule import Nest, Split, Tiling, ceil_div
from plait.ir.spec import DType, is_half

_BAND = 8
"""Rows of tiles that run side by side, so that they find each other's operands in cache."""
_LONG = 16
"""With this many times the tiles that are on their way, fetching the last one again costs less than a test."""


class Trip(NamedTuple):
    step: Index
    panels: list[Panel]
    chores: list[Callable[[], None]]
    """These fill the next panels from registers, and must be done within the trip."""
    first: Chores = ()
    """To be done just before the product starts, once the left operand has been read."""


class Product(NestEvaluator):
    def __init__(self, m: Machine, tensors: Mapping[Node, Tensor], nest: Nest) -> None:
        super().__init__(m, tensors, nest)
        assert nest.schedule.tiling
        self.tiling: Tiling = nest.schedule.tiling
        self.stores = self.formula.stores

    def enter(self, group: Index) -> tuple[Env, Axis, Axis]:
        """The batch that this work-group is in, and its rows and columns."""
        *batch, rows, columns = self.schedule.rows
        band = next(n for n in range(_BAND, 0, -1) if rows.groups % n == 0)
        *outer, high, column, low = unflatten(
            group, [*(s.groups for s in batch), rows.groups // band, columns.groups, band]
        )
        env = {
            var: index
            for split, at in zip(batch, outer, strict=True)
            for var, index in Axis(split, at).at(ZERO).items()
        }
        starts = (high * band + low) * (rows.tile * rows.steps), column * (columns.tile * columns.steps)
        return env, Axis(rows, starts[0]), Axis(columns, starts[1])

    def stretch(self, depth: Split, env: Env) -> tuple[Index, int]:
        """The first of this work-group's tiles along the summed axis, and their number. Some may lie past its end."""
        if not depth.chunk:
            return ZERO, depth.tiles
        share = ceil_div(depth.tiles, depth.chunk.extent)
        return env[depth.chunk] * share, share

    def is_needed(self, rows: Axis, height: int, columns: Axis, width: int) -> Value:
        """Whether a tile holds any element of the triangle, if only that is wanted."""
        slope = self.tiling.slope
        return self.m.nonnegative((columns.start - rows.start) * slope + ((width if slope > 0 else height) - 1))

    def provide(self, fold: Term, env: Env, state: State) -> None:
        self.results[self._key(fold, env)] = self.m.scopes[-1], state

    def write(
        self, env: Env, rows: Axis, columns: Axis, cells: Sequence[tuple[Index, Index, State]], at_once: bool = False
    ) -> None:
        """Run the epilogue for each cell that lies inside the result. `at_once` lets all their loads overlap."""
        m, guarded = self.m, dict[Value, list[Env]]()
        for row, column, state in cells:
            for at, parts in self._whole_pieces(rows, columns, row, column, state):
                inside = m.apply("bitwise_and", m.nonnegative(rows.room(at[0])), m.nonnegative(columns.room(at[1])))
                point = {**env, **rows.at(at[0]), **columns.at(at[1])}
                self.provide(self.tiling.fold, point, parts)
                guarded.setdefault(inside, []).append(point)
        for store in self.stores if at_once else ():
            self.compute(store.args[0], [point for points in guarded.values() for point in points])
        for inside, points in guarded.items():
            if inside.number is None or inside.number:
                with m.when(inside):
                    self.store(points)

    def store(self, points: Sequence[Env]) -> None:
        found = [(store, self.compute(store.args[0], points)) for store in self.stores]
        for store, values in found:
            addresses = (store.index[0].substitute(point) for point in points)
            memory.store(self.m, self.tensors[store.param], zip(addresses, values, strict=True))

    def _whole_pieces(
        self, rows: Axis, columns: Axis, row: Index, column: Index, state: State
    ) -> Iterator[tuple[tuple[Index, Index], State]]:
        """The cell, or its lanes one by one if it could straddle the end of the result."""
        lane = lane_of(row, column)
        if lane is None or (rows if lane_of(row) else columns).split.extent % lane.extent == 0:
            yield (row, column), state
            return
        for k in range(lane.extent):
            at = self.m.at_lane(row, lane, k), self.m.at_lane(column, lane, k)
            yield at, tuple(self.m.lane(value, k) for value in state)


class TiledProduct(Product):
    """Keeps a ring of panels in local memory, and fills those ahead while an engine multiplies."""

    def engine(self, rows: Split, columns: Split) -> Engine:
        tiling = self.tiling
        if not tiling.step:
            return ENGINES[tiling.engine](self.m, rows, columns, tiling.dtype, tiling.parts)
        fold = tiling.scoring or tiling.fold
        total = Accumulator(self.m, fold, columns.lanes, mutable=False)

        def step(left: Value, right: Value, before: Value) -> Value:
            total.set((before,))
            element = self.given(fold.args, dict(zip(tiling.operands, (left, right), strict=True)))
            return total.added(total.get(), [(element, self.m.nonnegative(ZERO))], ordered=False, chained=True)[0]

        return Pairs(self.m, rows, columns, tiling.dtype, total.identity[0], step, volume(fold.vars))

    def divide(self, engine: Engine) -> Divide | None:
        """How a right operand is split."""
        return engine.split if self.tiling.parts > 1 else None

    def panel(self, engine: Engine, value: Term, rows: Split, depth: Split) -> Panel:
        """A panel that has no place yet."""
        along = engine.lies_along_rows(runs_along(value, rows, depth), rows is self.schedule.rows[-2])
        return Panel(Tensor("", self.tiling.dtype, 0, "local"), ZERO, rows.tile, depth.tile, along, engine.swizzled)

    def allocate(self, panels: Sequence[Panel], sizes: Sequence[int]) -> list[Panel]:
        """The panels, one after another in one array, each with room for its size."""
        tensor = local_array(self.m, "panels", self.tiling.dtype, sum(sizes))
        return [panel._replace(tensor=tensor, start=Index(sum(sizes[:k]))) for k, panel in enumerate(panels)]

    @contextmanager
    def pipeline(self, trips: Index, ahead: int, operands: Sequence[Operand]) -> Iterator[Trip]:
        """A loop over tiles, each of which has arrived in its panels when its trip begins."""
        m, slots, count = self.m, self.tiling.stages, trips.high
        for tile in map(Index, range(min(ahead, count))):
            for operand in operands:
                operand.bring(tile, tile)
            self._in_background("commit_group")
        copied = [operand for operand in operands if operand.in_background and count > ahead]
        passed = [operand for operand in operands if not operand.in_background and count > ahead]
        # `wgmma` leaves a warp free while it runs, which is when to split and store what an earlier trip has read.
        early = self.tiling.engine == "wgmma"
        held = {o: [m.variable("next", value) for value in o.read(Index(ahead))] for o in passed if early}
        with self._loop(trips) as step:
            self._in_background(f"wait_group {min(ahead, count) - 1}")
            if self.tiling.engine == "wgmma" and m.target.ptx:
                ptx.instruction(m, "fence.proxy.async.shared::cta")
            m.barrier()
            # The fence waits for every access under way, so new ones start right after it.
            later, slot = m.at_most(step + ahead, count - 1), (step + ahead) % slots
            for operand in copied:
                operand.copy(later, slot, step * -1 + (count - 1 - ahead) if count < _LONG * ahead else ZERO)
            self._in_background("commit_group")
            fetched = {o: o.read(m.at_most(step + ahead + early, count - 1)) for o in passed}

            def keep(operand: Operand) -> None:
                operand.write(later, slot, [m.read(v) for v in held[operand]] if early else fetched[operand])

            yield Trip(step, [o.holding(step, step % slots) for o in operands], [partial(keep, o) for o in passed])
            for operand, variables in held.items():
                for variable, value in zip(variables, fetched[operand], strict=True):
                    m.assign(variable, value)
        self._in_background("wait_group 0")

    @contextmanager
    def relay(self, count: int, operands: Sequence[Operand]) -> Iterator[Trip]:
        """A pipeline in which the group's halves take turns on the tensor cores, and do all else in between.

        A half may be a turn behind, and reads its left operand before its turn. So that operand is brought three tiles
        ahead and the right one two, into rings of four.
        """
        m, slots, half = self.m, self.tiling.stages, self.m.thread // ptx.WARPGROUP
        copied, held = dict[Operand, int](), dict[Operand, tuple[int, list[Value]]]()
        for operand, ahead in zip(operands, (3, 2), strict=True):
            for tile in map(Index, range(ahead)):
                operand.bring(tile, tile)
            if operand.in_background:
                copied[operand] = ahead
            else:
                held[operand] = ahead, [m.variable("next", value) for value in operand.read(Index(ahead))]
        self._in_background("wait_all")
        ptx.instruction(m, "fence.proxy.async.shared::cta")
        m.barrier()
        with m.when(m.nonnegative(half - 1)):
            ptx.turn(m, "arrive", ZERO)

        def wait() -> None:
            # The fence waits for every access under way, so it comes as late as it can.
            ptx.instruction(m, "fence.proxy.async.shared::cta")
            ptx.turn(m, "sync", half)

        def refill(step: Index) -> None:
            self._in_background("wait_all")
            ptx.turn(m, "arrive", half * -1 + 1)
            for operand, (ahead, variables) in held.items():
                operand.write(m.at_most(step + ahead, count - 1), (step + ahead) % slots, list(map(m.read, variables)))
            for operand, ahead in copied.items():
                operand.copy(m.at_most(step + ahead, count - 1), (step + ahead) % slots)
            for operand, (ahead, variables) in held.items():
                values = operand.read(m.at_most(step + ahead + 1, count - 1))
                for variable, value in zip(variables, values, strict=True):
                    m.assign(variable, value)

        with self._loop(Index(count)) as step:
            panels = [operand.in_slot(step % slots) for operand in operands]
            yield Trip(step, panels, [partial(refill, step)], [wait])
        with m.when(m.nonnegative(half * -1)):
            ptx.turn(m, "sync", ZERO)
        self._in_background("wait_all")

    def _in_background(self, action: str) -> None:
        if self.m.target.ptx and self.tiling.engine != "fma":
            ptx.instruction(self.m, f"cp.async.{action}")

    def run(self, group: Index) -> None:
        env, rows, columns = self.enter(group)
        with self.m.when(self.is_needed(rows, rows.split.tile, columns, columns.split.tile)):
            self._multiply(env, rows, columns)

    def _multiply(self, env: Env, rows: Axis, columns: Axis) -> None:
        m, tiling = self.m, self.tiling
        (depth,), engine = self.schedule.inner[tiling.fold], self.engine(rows.split, columns.split)
        sides = list(zip(tiling.operands, (rows, columns), strict=True))
        panels = [self.panel(engine, value, axis.split, depth) for value, axis in sides]
        sizes = [panels[0].size * tiling.stages, panels[1].size * tiling.parts * tiling.stages]
        if tile := self._totals(engine, rows.split, columns.split):
            sizes[1] = max(sizes[1], tile.size * tile.tensor.dtype.itemsize // tiling.dtype.itemsize - sizes[0])
        panels = self.allocate(panels, sizes)
        first, count = self.stretch(depth, env)

        def operand(value: Term, axis: Axis, panel: Panel) -> Operand:
            divide = self.divide(engine) if axis is columns else None
            return Operand(
                self, value, env, panel, lambda tile: (axis, Axis(depth, (first + tile) * depth.tile)), divide
            )

        operands = [operand(*side, panel) for side, panel in zip(sides, panels, strict=True)]
        values = self.multiplied(engine, operands, count, depth.block)
        cells = [(row, column, value) for (row, column), value in zip(engine.cells, values, strict=True)]
        if tile is None:
            return self.write(env, rows, columns, [(row, column, (value,)) for row, column, value in cells])
        m.barrier()
        (rearranged := Totals(m, tile, panels[0].tensor)).write(cells)
        m.barrier()
        self.conclude(env, rows, columns, rearranged)

    def multiplied(self, engine: Engine, operands: Sequence[Operand], count: int, block: int) -> list[Value]:
        """The cells of an engine that starts at zero, after `count` tiles. Each `block` of them is summed apart."""
        m, tiling, blocked = self.m, self.tiling, 0 < block < count
        totals = [m.variable("total", zero) for zero in engine.zeros()] if blocked else []
        pending = int(tiling.engine == "wgmma" and not blocked and tiling.stages > 2)
        ahead = max(tiling.stages - 1 - pending, 1)
        takes_turns = tiling.relays and m.target.ptx and count > tiling.stages
        trips = self.relay(count, operands) if takes_turns else self.pipeline(Index(count), ahead, operands)
        with trips as (step, (left, right), chores, first):
            engine.multiply(left, right, chores, fresh=blocked and block == 1, pending=pending, first=first)
            if blocked:
                with m.when(m.nonnegative(step % block - (block - 1))):
                    for total, value in zip(totals, engine.get(), strict=True):
                        m.assign(total, m.apply("add", m.read(total), value))
                    if block > 1:
                        engine.set(engine.zeros())
        engine.settle()
        values = [m.read(total) for total in totals] or engine.get()
        if blocked and block > 1:
            values = [m.apply("add", total, rest) for total, rest in zip(values, engine.get(), strict=True)]
        return values

    def _totals(self, engine: Engine, rows: Split, columns: Split) -> Panel | None:
        """Where the totals are rearranged for the epilogue, if an engine's cells are narrow and there is room."""
        dtype, flipped = self._rounded_to(self.tiling.fold), runs_along(self.stores[0], rows, columns)
        tile = Panel(Tensor("", dtype, 0, "local"), ZERO, rows.tile, columns.tile, flipped, False)
        fits = dtype.itemsize >= self.tiling.dtype.itemsize and tile.size * dtype.itemsize <= self.tiling.room
        return tile if fits and (engine.swizzled or flipped) else None

    def conclude(self, env: Env, rows: Axis, columns: Axis, totals: Totals) -> None:
        """The epilogue, on whole vectors of the rearranged totals."""
        m, fold, flipped = self.m, self.tiling.fold, totals.tile.rows_fast
        result = term("part", totals.dtype, fold, param=0)
        self.stores = self.formula.substituted({_as(fold, totals.dtype): result}).stores
        fast, slow = (rows.split, columns.split)[:: 1 if flipped else -1]
        narrowest = min(totals.dtype.itemsize, *(max(store.dtype.itemsize, 2) for store in self.stores))
        lanes = math.gcd(CHUNK // narrowest, fast.extent, fast.tile)
        units = slow.tile * fast.tile // lanes
        unroll = math.gcd(4, ceil_div(units, m.group_size))
        with self._loop(Index(ceil_div(units, m.group_size) // unroll)) as step:
            points = []
            for k in range(unroll):
                line, vector = unflatten(
                    ((step * unroll + k) * m.group_size + m.thread) % units, [slow.tile, fast.tile // lanes]
                )
                row, column = (line, vector * lanes + lane_index(lanes))[:: -1 if flipped else 1]
                points.append((row, column, (totals.read(row, column),)))
            self.write(env, rows, columns, points, at_once=True)

    def _rounded_to(self, fold: Term) -> DType:
        """A 16-bit type if that is the only form in which the fold's result is used."""
        user, *others = {t for t in self.formula.terms if _as(fold, fold.dtype) in t.args}
        return user.dtype if user.kind == "cast" and is_half(user.dtype) and not others else fold.dtype


def _as(fold: Term, dtype: DType) -> Term:
    result = term("part", fold.dtype, fold, param=0)
    return result if dtype == fold.dtype else term("cast", dtype, result)
