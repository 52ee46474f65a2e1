"""The scan kernel. It walks along lines tile by tile, and carries the total of the tiles behind it."""

from __future__ import annotations

from plait.codegen import memory
from plait.codegen.lines import LineKernel, private_array
from plait.codegen.machine import Machine, lane_index
from plait.codegen.statements import Value
from plait.ir.index import Index
from plait.ir.schedule import Split


class _Carry:
    """A running total. A float sum keeps what each addition loses, so its error does not grow with the length."""

    def __init__(self, kernel: LineKernel, start: Value) -> None:
        self.m, self.merge = kernel.m, kernel.merge
        self.total, self.excess = self.m.variable("carry", start), None
        if kernel.combiner == "sum" and start.dtype.kind == "f":
            self.excess = self.m.variable("excess", self.m.widen(self.m.constant(0, start.dtype), start.lanes))

    def advance(self, step: Value) -> Value:
        """Take in one more tile's total, and give the total before it."""
        m, before = self.m, self.m.read(self.total)
        if self.excess:
            step = m.apply("subtract", step, m.read(self.excess))
        after = self.merge(before, step)
        if self.excess:
            excess = m.apply("subtract", m.apply("subtract", after, before), step)
            m.assign(self.excess, m.apply("where", _is_finite(m, excess), excess, 0))
        m.assign(self.total, after)
        return before


def _is_finite(m: Machine, value: Value) -> Value:
    return m.apply("less", m.apply("absolute", value), float("inf"))


class Scan(LineKernel):
    """Inputs: the array, and if its lines are cut into chunks, the running total at the end of each chunk."""

    def work(self, *groups: Index) -> None:
        m, along, (line_group, chunk, column_group) = self.m, self.along, groups
        with self.tiles(self.lines, line_group) as first_line, self.tiles(self.columns, column_group) as first_column:
            (line,), columns = self._inside(self.lines, first_line), self._inside(self.columns, first_column)
            carries = [_Carry(self, self._start(line, chunk, column)) for column in columns]
            with self.tiles(along, chunk) as tile, self.exchange.repeated():
                firsts = [tile + (self.member(along) * along.unroll + k) * along.lanes for k in range(along.unroll)]
                for column, carry in zip(columns, carries, strict=True):
                    vectors = [self.get(self.inputs[0], line, k + lane_index(along.lanes), column) for k in firsts]
                    scanned, total = self._own_scan(vectors)
                    earlier, total = self.team_scan(total, along, self.combiner)
                    before = carry.advance(total)
                    before = self.merge(before, earlier) if along.threads > 1 else before
                    for first, vector in zip(firsts, scanned, strict=True):
                        self._store(line, first, column, self.merge(m.widen(before, vector.lanes), vector))

    def _inside(self, split: Split, tile: Index) -> list[Index]:
        """The work-item's vectors. One that would pass the end is moved back, and repeats the work of another."""
        lanes = split.lanes
        firsts = [tile + (self.member(split) * split.unroll + k) * lanes for k in range(split.unroll)]
        return [self.m.at_most(first, split.extent - lanes) + lane_index(lanes) for first in firsts]

    def _start(self, line: Index, chunk: Index, column: Index) -> Value:
        start = self.m.widen(self.identity(self.inputs[0].dtype), self.columns.lanes)
        if self.along.groups == 1:
            return start
        return self.m.apply("where", self.below(chunk, 1), start, self.get(self.inputs[1], line, chunk - 1, column))

    def _own_scan(self, vectors: list[Value]) -> tuple[list[Value], Value]:
        """The scan of a work-item's neighbouring vectors, and their total."""
        m, lanes = self.m, self.along.lanes
        if not m.target.is_cpu:
            running: list[Value] = []
            for value in (m.lane(vector, k) for vector in vectors for k in range(lanes)):
                running.append(self.merge(running[-1], value) if running else value)
            return [m.pack(running[k : k + lanes]) for k in range(0, len(running), lanes)], running[-1]
        scanned, total = [], None
        for vector in vectors:
            for distance in (1 << level for level in range(lanes.bit_length() - 1)):
                shifted = [self.identity(vector.dtype)] * distance + [
                    m.lane(vector, k) for k in range(lanes - distance)
                ]
                vector = self.merge(m.pack(shifted), vector)
            scanned.append(self.merge(total, vector) if total else vector)
            total = m.lane(scanned[-1], lanes - 1) if lanes > 1 else scanned[-1]
        assert total
        return scanned, total

    def _store(self, line: Index, first: Index, column: Index, vector: Value) -> None:
        m, lanes, length = self.m, self.along.lanes, self.along.extent
        whole = self.below(first, length - lanes + 1)
        with m.when(whole):
            self.put(self.outputs[0], (line, first + lane_index(lanes), column), vector)
        if length % lanes:
            with m.when(self.every(m.apply("invert", whole), self.below(first, length))):
                spilled = private_array(m, "last", vector.dtype, lanes)
                self.set(spilled, lane_index(lanes), vector)
                with m.loop(Index(length % lanes)) as k:
                    self.put(self.outputs[0], (line, first + k, column), memory.load(m, spilled, k))
