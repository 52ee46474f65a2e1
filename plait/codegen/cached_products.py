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
from plait.ir.formula import Term, walk
from plait.ir.graph import post_order
from plait.ir.index import ZERO, Index
from plait.ir.schedule import Split, ceil_div
from plait.ir.spec import wide_dtype

_AHEAD = 8
"""How many lines before it packs one a work-item asks for it."""
_COSTLY = 32
"""Terms in an operand."""
_FEW_TAPS = 8
_SHORT_EPILOGUE = 20
"""Terms."""
Line = Callable[[Index], list[Value]]
"""Gives the values that a register tile takes of one operand, at a place along the depth."""


class CachedProduct(Product):
    def array(self, name: str, size: int) -> Tensor:
        return local_array(self.m, name, wide_dtype(self.tiling.dtype), size)

    def widened(self, value: Term, envs: Sequence[Env]) -> list[Value]:
        return [self.m.cast(found, wide_dtype(self.tiling.dtype)) for found in self.compute(value, envs)]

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
        if not along and len(depth.split.vars) == 1 and length % split.lanes == 0:
            return self._pack_turning(to, value, env, columns, depth, length)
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

    def _pack_turning(self, to: Tensor, value: Term, env: Env, columns: Axis, depth: Axis, length: int) -> None:
        """The same for a value that lies along the depth. It is read in squares, so that each line is fetched once."""
        m, split, lanes = self.m, columns.split, columns.split.lanes
        vectors = self.count(columns, split.steps * split.tile, split.tile) * split.unroll
        with m.loop(vectors) as vector, m.loop(self.count(depth, length, lanes)) as step:
            at = {**env, **depth.at(step * lanes + lane_index(lanes))}
            rows = self.widened(value, [{**at, **self.inside(columns, vector * lanes + j)} for j in range(lanes)])
            first = (vector // split.unroll * length + step * lanes) * split.tile + vector % split.unroll * lanes
            places = (first + k * split.tile + lane_index(lanes) for k in range(lanes))
            memory.store(m, to, zip(places, m.transposed([m.widen(row, lanes) for row in rows]), strict=True))

    def register_tile(
        self, count: Index, left: Line, right: Line, rows: int, columns: Split, run: int = 1
    ) -> list[list[Value]]:
        """For `count` values of k, adds up each of `left(k)` times each of `right(k)`. A `run` of k is written out."""
        m = self.m
        zero = m.widen(m.constant(0, wide_dtype(self.tiling.dtype)), columns.lanes)
        totals = [[m.variable("acc", zero) for _ in range(columns.unroll)] for _ in range(rows)]
        with m.loop(count // run) as trip:
            for k in (trip * run + j for j in range(run)):
                line = right(k)
                for scalar, row in zip(left(k), totals, strict=True):
                    for total, vector in zip(row, line, strict=True):
                        m.assign(total, m.multiply_add(scalar, vector, m.read(total)))
        return [[m.read(total) for total in row] for row in totals]

    def panel(self, tensor: Tensor, first: Index, columns: Split) -> Line:
        return lambda k: [memory.load(self.m, tensor, first + k * columns.tile + v) for v in self.vectors(columns)]

    def packed_panel(self, env: Env, columns: Axis, depth: Axis, tile: Index) -> Line:
        """A panel of a constant. While the first few tiles of rows run over it, the next stretch comes into cache."""
        m, right, split = self.m, self.tiling.operands[1], columns.split
        tensor, origin = self.tensors[right.param], dict.fromkeys((*split.vars, *depth.split.vars), ZERO)
        panel = m.narrow(columns.start // split.tile, split.tiles)
        start = right.index[0].substitute({**env, **origin}) + panel * (depth.split.extent * split.tile)

        def line(k: Index) -> list[Value]:
            at = start + m.narrow(depth.start + k, depth.split.extent) * split.tile
            memory.prefetch(m, tensor, at + depth.split.tile * split.tile + tile % split.unroll * split.lanes)
            return [memory.load(m, tensor, at + v) for v in self.vectors(split)]

        return line

    def run(self, group: Index) -> None:
        m, (env, rows, columns), (left, right) = self.m, self.enter(group), self.tiling.operands
        (depth,), (down, across) = self.schedule.inner[self.tiling.fold], (rows.split, columns.split)
        height, width, length = down.steps * down.tile, across.steps * across.tile, depth.tile
        (first, count), flipped = self.stretch(depth, env), runs_along(self.stores[0], down, across)
        # Rows are finished while their totals are in the nearest cache, unless the result lies the other way round.
        kept = height if count > 1 or flipped else down.tile
        is_direct = count == 1 and not flipped and self._ends_cheaply(across)
        packed = None if self.tiling.is_packed else self.array("panels", width * length)
        totals = self.array("totals", kept * width)
        lines = self.array("lines", 16 * length) if self.tiling.parts > 1 else None
        # A few taps of a convolution are written out, so that their addresses need no divisions.
        taps = depth.vars[-1].extent
        run = taps if len(depth.vars) > 1 and depth.tiles == 1 and taps <= _FEW_TAPS and not lines else 1
        with m.loop(Index(count)) as step:
            along = Axis(depth, (first + step) * length)
            if packed:
                self.pack(packed, right, env, columns, along, length)
            with self._rows(rows, columns) as (tile, own):
                top = tile * (down.tile * width * (kept == height))
                read = self.turned if lines and runs_along(left, down, depth) else self.scalars
                scalars = read(left, env, own, along, length, lines)
                with m.loop(self.count(columns, width, across.tile)) as panel:
                    part = Axis(across, columns.start + panel * across.tile)
                    if packed:
                        vectors = self.panel(packed, panel * (length * across.tile), across)
                    else:
                        vectors = self.packed_panel(env, part, along, tile)
                    with m.when(self.is_needed(own, down.tile, part, across.tile)):
                        found = self.register_tile(
                            self.count(along, length), scalars, vectors, down.unroll, across, run
                        )
                        if is_direct:
                            self.write(env, own, part, [(Index(u), v, (x,)) for u, v, x in self._cells(found, across)])
                        else:
                            self._add(totals, top + panel * across.tile, width, found, across, step)
                if not (flipped or is_direct):
                    with m.when(m.nonnegative(step - (count - 1))):
                        self._finish(env, own, columns, down.tile, width, totals, top)
        if flipped:
            self._finish(env, rows, columns, height, width, totals, ZERO)

    def _ends_cheaply(self, columns: Split) -> bool:
        """Whether the epilogue is short enough to be written out for each of a register tile's vectors."""
        epilogue = post_order(self.stores, lambda t: () if t is self.tiling.fold else t.args)
        return columns.vars[-1].extent % columns.lanes == 0 and len(epilogue) <= _SHORT_EPILOGUE

    def _cells(self, tile: list[list[Value]], split: Split) -> list[tuple[int, Index, Value]]:
        return [(u, v, x) for u, row in enumerate(tile) for v, x in zip(self.vectors(split), row, strict=True)]

    @contextmanager
    def _rows(self, rows: Axis, columns: Axis) -> Iterator[tuple[Index, Axis]]:
        """A loop over the work-group's tiles of rows, as far as they are needed."""
        down, across = rows.split, columns.split
        with self.m.loop(self.count(rows, down.steps * down.tile, down.tile)) as tile:
            own = Axis(down, rows.start + tile * down.tile)
            with self.m.when(self.is_needed(own, down.tile, columns, across.steps * across.tile)):
                yield tile, own

    def _add(self, to: Tensor, corner: Index, width: int, tile: list[list[Value]], split: Split, step: Index) -> None:
        """Add a register tile to the totals, which hold nothing before the first step."""
        m, cells = self.m, [(corner + u * width + v, x) for u, v, x in self._cells(tile, split)]
        is_later = m.nonnegative(step - 1)
        memory.store(
            m, to, [(at, m.apply("where", is_later, m.apply("add", memory.load(m, to, at), x), x)) for at, x in cells]
        )

    def _finish(self, env: Env, rows: Axis, columns: Axis, height: int, width: int, totals: Tensor, top: Index) -> None:
        with self.each_vector(rows, columns, height, width) as (row, column, point):
            self.provide(self.tiling.fold, {**env, **point}, (memory.load(self.m, totals, top + row * width + column),))
            self.store([{**env, **point}])

    def scalars(self, value: Term, env: Env, rows: Axis, depth: Axis, length: int, lines: Tensor | None) -> Line:
        """Gives `value` in each row of a tile. With `lines`, those are computed in vectors first and read back."""
        m, count = self.m, rows.split.tile
        if lines is None:
            envs = [{**env, **self.inside(rows, Index(u))} for u in range(count)]
            return lambda k: self.widened(value, [{**env, **self.known_inside(depth, k)} for env in envs])
        # Rows that are taken together share the arithmetic of the depth, and a costly row needs the registers.
        lanes, together = min(16, length & -length), count if len(walk([value])) < _COSTLY else 1
        with m.loop(Index(count // together)) as row, m.loop(self.count(depth, length, lanes)) as step:
            k, own = step * lanes + lane_index(lanes), [row + u for u in range(together)]
            found = self.widened(value, [{**env, **self.inside(rows, u), **depth.at(k)} for u in own])
            memory.store(m, lines, [(k + u * length, x) for u, x in zip(own, found, strict=True)])
        return lambda k: [memory.load(m, lines, k + u * length) for u in range(count)]

    def turned(self, value: Term, env: Env, rows: Axis, depth: Axis, length: int, lines: Tensor | None) -> Line:
        """As `scalars`, for a value whose rows lie side by side in memory."""
        assert lines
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
