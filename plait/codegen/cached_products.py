"""Matrix products on a CPU: a panel of the right operand is packed in cache, and register tiles run over it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from plait.codegen import memory
from plait.codegen.collectives import local_array
from plait.codegen.machine import lane_index
from plait.codegen.memory import Tensor
from plait.codegen.panels import Axis, runs_along
from plait.codegen.products import Product
from plait.codegen.statements import Value
from plait.codegen.terms import Env
from plait.ir.formula import Term
from plait.ir.index import ZERO, Index
from plait.ir.schedule import Split, ceil_div
from plait.ir.spec import wide_dtype

_AHEAD = 8
"""How many lines before it packs one a work-item asks for it."""


class CachedProduct(Product):
    def array(self, name: str, size: int) -> Tensor:
        return local_array(self.m, name, wide_dtype(self.tiling.dtype), size)

    def widened(self, value: Term, envs: Sequence[Env]) -> list[Value]:
        return [self.m.cast(found, self.tiling.fold.dtype) for found in self.compute(value, envs)]

    def count(self, axis: Axis, most: int, granule: int = 1) -> Index:
        """How many runs of `granule` elements cover what is left of the axis, up to `most` elements."""
        return (axis.room(ZERO) // granule + 1).clamp(ceil_div(most, granule) + 1)

    def inside(self, axis: Axis, local: Index) -> Env:
        """The position, or the last one if it is past the end."""
        return Axis(axis.split, self.m.at_most(axis.start + local, axis.split.extent - 1)).at(ZERO)

    def known_inside(self, axis: Axis, local: Index) -> Env:
        return Axis(axis.split, self.m.narrow(axis.start + local, axis.split.extent)).at(ZERO)

    def vectors(self, columns: Split) -> list[Index]:
        return [lane_index(columns.lanes) + j * columns.lanes for j in range(columns.unroll)]

    def pack(self, to: Tensor, value: Term, env: Env, columns: Axis, depth: Axis, length: int) -> None:
        """Lay `value` out as panels of `length` lines, each as wide as a register tile."""
        m, split = self.m, columns.split
        panels, lines = self.count(columns, split.steps * split.tile, split.tile), self.count(depth, length)
        along = runs_along(value, split, depth.split)
        with m.loop(lines if along else panels) as outer, m.loop(panels if along else lines) as inner:
            k, panel = (outer, inner) if along else (inner, outer)
            envs = [
                {**env, **self.known_inside(depth, k), **columns.at(panel * split.tile + v)}
                for v in self.vectors(split)
            ]
            places = ((panel * length + k) * split.tile + v for v in self.vectors(split))
            memory.store(m, to, zip(places, self.widened(value, envs), strict=True))
            if along and value.kind == "load" and not value.args:
                for later in envs:
                    memory.prefetch(
                        m, self.tensors[value.param], value.index[0].substitute({**later, **depth.at(k + _AHEAD)})
                    )

    def register_tile(
        self, count: Index, left: Callable[[Index], list[Value]], right: Tensor, first: Index, rows: int, columns: Split
    ) -> list[list[Value]]:
        """For `count` values of k, adds up each of `left(k)` times line k of the panel that starts at `first`."""
        m = self.m
        zero = m.widen(m.constant(0, right.dtype), columns.lanes)
        totals = [[m.variable("acc", zero) for _ in range(columns.unroll)] for _ in range(rows)]
        with m.loop(count) as k:
            line = [memory.load(m, right, first + k * columns.tile + v) for v in self.vectors(columns)]
            for scalar, row in zip(left(k), totals, strict=True):
                for total, vector in zip(row, line, strict=True):
                    m.assign(total, m.multiply_add(scalar, vector, m.read(total)))
        return [[m.read(total) for total in row] for row in totals]

    def run(self, group: Index) -> None:
        m, (env, rows, columns), (left, right) = self.m, self.enter(group), self.tiling.operands
        (depth,), (down, across) = self.schedule.inner[self.tiling.fold], (rows.split, columns.split)
        height, width, length = down.steps * down.tile, across.steps * across.tile, depth.tile
        packed, totals = self.array("panels", width * length), self.array("totals", height * width)
        lines = self.array("lines", 16 * length) if self.tiling.parts > 1 else None
        first, count = self.stretch(depth, env)
        with m.loop(Index(height * width // across.lanes)) as at:
            memory.store(m, totals, [(at * across.lanes + lane_index(across.lanes), m.constant(0, totals.dtype))])
        with m.loop(Index(count)) as step:
            along = Axis(depth, (first + step) * length)
            self.pack(packed, right, env, columns, along, length)
            with m.loop(self.count(rows, height, down.tile)) as tile:
                own = [{**env, **self.inside(rows, tile * down.tile + u)} for u in range(down.unroll)]
                if lines and runs_along(left, down, depth):
                    scalars = self.turned(left, env, Axis(down, rows.start + tile * down.tile), along, length, lines)
                else:
                    scalars = self.scalars(left, own, along, length, lines)
                with m.loop(self.count(columns, width, across.tile)) as panel:
                    start = panel * (length * across.tile)
                    found = self.register_tile(self.count(along, length), scalars, packed, start, down.unroll, across)
                    corner = tile * (down.tile * width) + panel * across.tile
                    cells = [
                        (corner + u * width + v, x)
                        for u, row in enumerate(found)
                        for v, x in zip(self.vectors(across), row, strict=True)
                    ]
                    memory.store(m, totals, [(at, m.apply("add", memory.load(m, totals, at), x)) for at, x in cells])
        with self.each_vector(rows, columns, height, width) as (row, column, point):
            self.provide(self.tiling.fold, {**env, **point}, (memory.load(m, totals, row * width + column),))
            self.store([{**env, **point}])

    def scalars(
        self, value: Term, envs: Sequence[Env], depth: Axis, length: int, lines: Tensor | None
    ) -> Callable[[Index], list[Value]]:
        """Gives `value` in each of a few rows. With `lines`, those are computed in vectors first and read back."""
        m = self.m
        if lines is None:
            return lambda k: self.widened(value, [{**env, **self.known_inside(depth, k)} for env in envs])
        lanes = min(16, length & -length)
        with m.loop(self.count(depth, length, lanes)) as step:
            k = step * lanes + lane_index(lanes)
            found = self.widened(value, [{**env, **depth.at(k)} for env in envs])
            memory.store(m, lines, [(k + u * length, x) for u, x in enumerate(found)])
        return lambda k: [memory.load(m, lines, k + u * length) for u in range(len(envs))]

    def turned(
        self, value: Term, env: Env, rows: Axis, depth: Axis, length: int, lines: Tensor
    ) -> Callable[[Index], list[Value]]:
        """As `scalars`, for a value whose rows lie side by side in memory."""
        m, count = self.m, rows.split.tile
        lane = lane_index(8 if count <= 8 else 16)
        with m.loop(self.count(depth, length)) as k:
            (found,) = self.widened(value, [{**env, **rows.at(lane), **self.known_inside(depth, k)}])
            memory.store(m, lines, [(k * (lane.high + 1) + lane, found)])
        return lambda k: [memory.load(m, lines, k * (lane.high + 1) + u) for u in range(count)]

    @contextmanager
    def each_vector(self, rows: Axis, columns: Axis, height: int, width: int) -> Iterator[tuple[Index, Index, Env]]:
        """Loops over a tile in the order of the result's memory. The last vector of a line is moved back inside it."""
        m, flipped = self.m, runs_along(self.stores[0], rows.split, columns.split)
        (fast, span), (slow, lines) = ((rows, height), (columns, width))[:: 1 if flipped else -1]
        lanes = 1 << min(16, span, fast.split.extent % span or span, fast.split.vars[-1].extent).bit_length() - 1
        with m.loop(self.count(slow, lines)) as line, m.loop(self.count(fast, span, lanes)) as step:
            first = step * lanes
            if span % lanes or fast.split.extent % lanes:
                last = m.index(self.count(fast, span) - lanes)
                first = m.named(m.apply("minimum", m.index(first), last), span - lanes + 1)
            start = m.narrow(fast.start + first, fast.split.extent - lanes + 1)
            point = {**self.known_inside(slow, line), **Axis(fast.split, start).at(lane_index(lanes))}
            yield (first + lane_index(lanes), line, point) if flipped else (line, first + lane_index(lanes), point)
