"""The kernels that move elements into sorted order. Their last inputs are the arrays that go to their outputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from plait.codegen import memory
from plait.codegen.collectives import WARP, local_array
from plait.codegen.ctext import Code
from plait.codegen.lines import LineKernel, private_array
from plait.codegen.machine import lane_index
from plait.codegen.memory import Tensor, load
from plait.codegen.statements import Value
from plait.ir.index import ZERO, Index
from plait.ir.spec import INT32
from plait.ir.target import CACHE_LINE

_UINT8, _UINT32 = np.dtype(np.uint8), np.dtype(np.uint32)
_AGREEING = Code(
    "agreeing({0}, {1})",
    (
        """\
inline uint agreeing(int x, int bit) {
  uint lanes;
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0; }"
    : "=r"(lanes) : "r"(x & bit));
  return lanes;
}""",
    ),
)
"""The lanes of the warp in which a bit of `x` is what it is in this one."""
_WARP_BARRIER = Code(
    "warp_barrier()", ('inline void warp_barrier(void) { asm volatile("bar.warp.sync -1;" ::: "memory"); }',)
)


class Sort(LineKernel):
    def move(self, line: Index, source: Index, target: Index) -> None:
        for array, output in zip(self.inputs[-len(self.outputs) :], self.outputs, strict=True):
            self.put(output, (line, target, ZERO), self.get(array, line, source, ZERO))


class ByRank(Sort):
    """Each element of a short line counts those that belong before it. The first input holds the keys."""

    def work(self, *groups: Index) -> None:
        m, along, lanes, length = self.m, self.along, self.along.lanes, self.along.extent
        padded = along.tiles * along.tile
        keys = local_array(m, "keys", self.inputs[0].dtype, self.lines.threads * 2 ** (padded - 1).bit_length())
        start = self.member(self.lines) * padded
        with self.tiles(self.lines, groups[0]) as first_line:
            line = m.at_most(first_line + self.member(self.lines), self.lines.extent - 1)
            with self.tiles(along, ZERO) as tile:
                k = tile + self.member(along) * lanes + lane_index(lanes)
                self.set(keys, start + k, self.get(self.inputs[0], line, k, ZERO))
            m.barrier()
            with self.tiles(along, ZERO) as tile:
                first = m.at_most(tile + self.member(along) * lanes, length - 1)
                ranks = self._ranks(lambda k: load(m, keys, start + k), first)
                for lane in range(min(lanes, length)):
                    with m.when(self.below(first + lane, length)):
                        self.move(line, first + lane, self.as_index(m.lane(ranks, lane), length))

    def _ranks(self, key_at: Callable[[Index], Value], first: Index) -> Value:
        m, lanes, length = self.m, self.along.lanes, self.along.extent
        mine, ranks = key_at(first + lane_index(lanes)), m.variable("ranks", m.widen(m.constant(0, INT32), lanes))
        end = m.at_most(first + lanes, length)

        def count(low: Index, high: Index, precedes: Callable[[Index, Value], Value]) -> None:
            if (trips := high - low).high > 0:
                with m.loop(m.narrow(trips, length + 1)) as step:
                    k = m.narrow(low + step, length)
                    m.assign(ranks, m.apply("add", m.read(ranks), m.cast(precedes(k, key_at(k)), INT32)))

        def among_mine(k: Index, key: Value) -> Value:
            is_earlier = m.apply("less", m.position(k - first, INT32), m.position(lane_index(lanes), INT32))
            return m.apply(
                "bitwise_or", m.apply("less", key, mine), self.every(m.apply("equal", key, mine), is_earlier)
            )

        count(ZERO, first, lambda _, key: m.apply("less_equal", key, mine))
        if lanes > 1:
            count(first, end, among_mine)
        count(end, Index(length), lambda _, key: m.apply("less", key, mine))
        return m.read(ranks)


class _ByDigit(Sort):
    """The first input holds the digits. The second has, for each chunk and digit, its count up to that chunk's end."""

    def counts(self, line: Index, chunk: Index, digit: Index) -> tuple[Value, Value]:
        """How often a digit occurs before the chunk, and in the whole line."""
        m, running = self.m, self.inputs[1]
        before = m.apply("where", self.below(chunk, 1), 0, self.get(running, line, chunk - 1, digit))
        return before, self.get(running, line, Index(self.along.groups - 1), digit)


class InOrder(_ByDigit):
    """A CPU keeps the next free place for each digit, and goes through its chunk."""

    def work(self, *groups: Index) -> None:
        m, along, radix, dtype = self.m, self.along, self.loops[3].extent, self.inputs[1].dtype
        free, digits = private_array(m, "free", dtype, radix), private_array(m, "digits", INT32, along.tile)
        with self.tiles(self.lines, groups[0]) as line:
            start = m.variable("start", m.constant(0, dtype))
            with m.loop(Index(radix)) as digit:
                before, total = self.counts(line, groups[1], digit)
                self.set(free, digit, m.apply("add", m.read(start), before))
                m.assign(start, m.apply("add", m.read(start), total))
            with self.tiles(along, groups[1]) as tile:
                count = m.at_most(tile * -1 + along.extent, along.tile)
                for k in self.sweep(count, m.target.vector_bytes // INT32.itemsize):
                    self.set(digits, k, self.get(self.inputs[0], line, tile + k, ZERO))
                with m.loop(count) as k:
                    digit = self.as_index(load(m, digits, k), radix)
                    place = load(m, free, digit)
                    self.set(free, digit, m.apply("add", place, 1))
                    target = self.as_index(place, along.extent)
                    self.move(line, m.narrow(tile + k, along.extent), target)
                    # There are more streams of writes than the processor follows by itself.
                    for output in self.outputs:
                        tensor, address = self.address(output, line, target, ZERO)
                        memory.prefetch(m, tensor, address + CACHE_LINE // tensor.dtype.itemsize)


class InTiles(_ByDigit):
    """A GPU sorts each tile in local memory, so that its writes come in runs. There is a work-item for each digit."""

    def work(self, *groups: Index) -> None:
        m, along, (line, chunk), size = self.m, self.along, groups[:2], self.m.group_size
        self.warp = min(WARP, size)
        tile, own = chunk * along.tile, m.thread // self.warp * size
        sources = [tile + (m.thread // self.warp * along.unroll + k) * self.warp for k in range(along.unroll)]
        sources = [first + m.thread % self.warp for first in sources]
        # What lies past the end gets the highest digit, and so stays there.
        digits = [
            m.apply("where", self.below(k, along.extent), self.get(self.inputs[0], line, k, ZERO), size - 1)
            for k in sources
        ]
        counts, shifts = self._counters("counts"), local_array(m, "shifts", self.inputs[1].dtype, size)
        marks = None if m.target.ptx else self._counters("marks")
        m.barrier()
        counters = [own + self.as_index(digit, size) for digit in digits]
        ranks = [self._rank(counts, marks, *pair) for pair in zip(counters, digits, strict=True)]
        m.barrier()
        self.set(shifts, m.thread, self._starts(counts, line, chunk))
        m.barrier()
        arrays = self.inputs[-len(self.outputs) :]
        staged = [local_array(m, "staged", dtype, along.tile) for dtype in (_UINT8, *(x.dtype for x in arrays))]
        held = [[self.get(array, line, k, ZERO) for array in arrays] for k in sources]
        for counter, rank, digit, values in zip(counters, ranks, digits, held, strict=True):
            place = self.as_index(m.apply("add", load(m, counts, counter), rank), along.tile)
            for tensor, value in zip(staged, (digit, *values), strict=True):
                self.set(tensor, place, value)
        m.barrier()
        for place in (m.thread + k * size for k in range(along.unroll)):
            with m.when(self.below(tile + place, along.extent)):
                shift = load(m, shifts, self.as_index(load(m, staged[0], place), size))
                target = self.as_index(m.apply("add", shift, m.position(place, shift.dtype)), along.extent)
                for tensor, output in zip(staged[1:], self.outputs, strict=True):
                    self.put(output, (line, target, ZERO), load(m, tensor, place))

    def _counters(self, name: str) -> Tensor:
        """A zero for each warp and digit."""
        m, size = self.m, self.m.group_size
        tensor = local_array(m, name, INT32, size // self.warp * size)
        for warp in range(size // self.warp):
            self.set(tensor, m.thread + warp * size, m.constant(0, INT32))
        return tensor

    def _rank(self, counts: Tensor, marks: Tensor | None, counter: Index, digit: Value) -> Value:
        """How many elements with this digit the warp has met before this one."""
        m = self.m
        bit = m.apply("left_shift", m.constant(1, _UINT32), m.position(m.thread % self.warp, _UINT32))
        if marks:
            m.do(Code("atomic_or(&{0}, as_int({1}))"), memory.lvalue(m, marks, counter), bit)
            m.barrier()
            peers = m.cast(load(m, marks, counter), _UINT32)
        else:
            bits = (m.leaf("c", str(1 << k), INT32) for k in range(m.group_size.bit_length() - 1))
            votes = [m.value(_AGREEING, (digit, mask), _UINT32, 1, reads="changing") for mask in bits]
            peers = reduce(lambda a, b: m.apply("bitwise_and", a, b), votes)
        seen, earlier = load(m, counts, counter), m.apply("bitwise_and", peers, m.apply("subtract", bit, 1))
        rank = m.apply("add", seen, m.emit(Code("((int)popcount({0}))"), earlier, dtype=INT32))
        self._wait()
        with m.when(m.apply("equal", m.apply("bitwise_xor", peers, earlier), bit)):
            self.set(counts, counter, m.apply("add", rank, 1))
            if marks:
                self.set(marks, counter, m.constant(0, INT32))
        self._wait()
        return rank

    def _wait(self) -> None:
        if self.m.target.ptx:
            self.m.do(_WARP_BARRIER)
        else:
            self.m.barrier()

    def _starts(self, counts: Tensor, line: Index, chunk: Index) -> Value:
        """Turn the counts of this work-item's digit into places in the tile. Gives the way from there to the line."""
        m, size = self.m, self.m.group_size
        counters = [m.thread + warp * size for warp in range(size // self.warp)]
        each = [load(m, counts, counter) for counter in counters]
        before, total = self.counts(line, chunk, m.thread)
        in_line = m.apply("add", self.team_scan(total, self.along, "sum")[0], before)
        place = in_tile = self.team_scan(reduce(lambda a, b: m.apply("add", a, b), each), self.along, "sum")[0]
        for counter, count in zip(counters, each, strict=True):
            self.set(counts, counter, place)
            place = m.apply("add", place, count)
        return m.apply("subtract", in_line, m.cast(in_tile, in_line.dtype))
