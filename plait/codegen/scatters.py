"""The kernels of a scatter. The schedule's fourth loop is over the places, or over the updates once they are sorted."""

from __future__ import annotations

from plait.codegen import arithmetic, memory
from plait.codegen.collectives import local_array
from plait.codegen.ctext import Code, storage_dtype, unsigned
from plait.codegen.lines import LineKernel, private_array
from plait.codegen.machine import lane_index, lane_of
from plait.codegen.memory import Tensor, load
from plait.codegen.statements import Value
from plait.ir.formula import Term
from plait.ir.index import ZERO, Index, Point
from plait.ir.spec import INT32, INT64

_WIDE_ATOMICS = tuple(f"#pragma OPENCL EXTENSION cl_khr_int64_{kind}_atomics : enable" for kind in ("base", "extended"))
_CACHED_BYTES = 1 << 20
"""A CPU asks ahead for the places of a larger result."""


class _Scatter(LineKernel):
    def within(self, place: Value, count: Index) -> Value:
        """Whether `place` is in `range(count)`."""
        m = self.m
        wide = unsigned(max(place.dtype, m.index_dtype, key=lambda dtype: dtype.itemsize))
        return m.apply("less", m.cast(place, wide), m.position(count, wide))


class InOrder(_Scatter):
    """A CPU's work-group fills its part of the places from the base, and then applies its chunk of the updates.

    Inputs: base, index, values. Each chunk has a line of the output to itself.
    """

    def work(self, *groups: Index) -> None:
        m, along, places, (line_group, chunk, _, part) = self.m, self.along, self.loops[3], groups
        low = part * places.steps
        size = m.at_most(low * -1 + places.extent, places.steps)
        targets = private_array(m, "targets", self.inputs[1].dtype, along.tile)
        with self.tiles(self.lines, line_group) as line:
            row = line * along.groups + chunk
            self._fill(row, low, size)
            with self.tiles(along, chunk) as tile:
                count = m.at_most(tile * -1 + along.extent, along.tile)
                for k in self.sweep(count, self._widest(self.inputs[1])):
                    self.set(targets, k, self.get(self.inputs[1], line, tile + k, ZERO))
                queue, count = self._queued(targets, count, low, size) if places.groups > 1 else (None, count)

                def update(step: Index, queue: Tensor | None = queue) -> tuple[Index, Value]:
                    k = self.as_index(load(m, queue, step), along.tile) if queue else step
                    return m.narrow(tile + k, along.extent), load(m, targets, k)

                if places.extent * self.columns.extent * self.outputs[0].dtype.itemsize > _CACHED_BYTES:
                    with m.loop(count) as step:
                        place = self.as_index(update(step)[1], places.extent)
                        memory.prefetch(m, *self.address(self.outputs[0], row, place, ZERO))
                with m.loop(count) as step:
                    k, target = update(step)
                    with m.when(m.nonnegative(ZERO) if queue else self.within(target, size)):
                        for column in self.sweep(Index(self.columns.extent), self._widest(self.outputs[0])):
                            value = self.get(self.inputs[2], line, k, column)
                            self._apply((row, self.as_index(target, places.extent), column), value)

    def _widest(self, array: Term) -> int:
        return min(self.m.target.vector_bytes // array.dtype.itemsize, 16)

    def _fill(self, row: Index, low: Index, size: Index) -> None:
        lanes, columns = self._widest(self.outputs[0]), self.columns.extent
        for k in self.sweep(size, lanes if columns == 1 else 1):
            for column in self.sweep(Index(columns), lanes):
                self.put(self.outputs[0], (row, low + k, column), self.get(self.inputs[0], row, low + k, column))

    def _queued(self, targets: Tensor, count: Index, low: Index, size: Index) -> tuple[Tensor, Index]:
        """A list of the updates that fall in this part, and its length. A branch on each would be mispredicted."""
        m, queue = self.m, private_array(self.m, "queue", INT32, targets.size)
        length = m.variable("length", m.constant(0, INT64))
        with m.loop(count) as k:
            place, end = m.apply("subtract", m.cast(load(m, targets, k), INT64), m.index(low)), m.read(length)
            self.set(queue, self.as_index(end, queue.size), m.index(k))
            m.assign(length, m.apply("add", end, m.cast(self.within(place, size), INT64)))
        return queue, self.as_index(m.read(length), queue.size + 1)

    def _apply(self, point: Point, value: Value) -> None:
        m, (tensor, address) = self.m, self.address(self.outputs[0], *point)
        if self.combiner != "set":
            # An ordinary load is taken to read memory that the kernel does not write.
            first = memory.lvalue(m, tensor, address - lane_index(value.lanes) if lane_of(address) else address)
            code = arithmetic.load(tensor.dtype, value.lanes, m.target, False)
            old = m.value(code, (first,), storage_dtype(tensor.dtype), value.lanes, reads="changing")
            value = self.merge(m.loaded(old, tensor.dtype), value)
        self.set(tensor, address, value)


class Atomically(_Scatter):
    """A GPU merges integers into a result that an earlier kernel has filled. The last inputs are index and values."""

    def work(self, *groups: Index) -> None:
        line, column = (groups[k] * self.loops[k].tile + self.member(self.loops[k]) for k in (0, 2))
        self.updates(line, groups[1], column, None)

    def updates(self, line: Index, chunk: Index, column: Index, copy: Tensor | None) -> None:
        m, along, places, (index, values) = self.m, self.along, self.loops[3].extent, self.inputs[-2:]
        inside = self.below(line, self.lines.extent), self.below(column, self.columns.extent)
        with self.tiles(along, chunk) as tile:
            steps = [tile + self.member(along) + k * along.threads for k in range(along.unroll)]
            held = [(k, self.get(index, line, k, ZERO), self.get(values, line, k, column)) for k in steps]
            for k, target, value in held:
                with m.when(self.every(*inside, self.below(k, along.extent), self.within(target, Index(places)))):
                    place = self.as_index(target, places)
                    where = (copy, place) if copy else self.address(self.outputs[0], line, place, column)
                    self.atomic(*where, value)

    def atomic(self, tensor: Tensor, address: Index, value: Value) -> None:
        name = "add" if self.combiner == "sum" else self.combiner
        prefix, pragmas = ("atom", _WIDE_ATOMICS) if tensor.dtype.itemsize > INT32.itemsize else ("atomic", ())
        self.m.do(Code(f"{prefix}_{name}(&{{0}}, {{1}})", pragmas), memory.lvalue(self.m, tensor, address), value)


class Locally(Atomically):
    """The same, by way of a copy of the places in local memory."""

    def work(self, *groups: Index) -> None:
        m, (line, chunk), places, size = self.m, groups[:2], self.loops[3].extent, self.m.group_size
        copy = local_array(m, "tally", self.outputs[0].dtype, 1 << (places - 1).bit_length())
        rounds = Index(-(-places // size))
        with m.loop(rounds) as step, m.when(self.below(k := step * size + m.thread, places)):
            self.set(copy, k, self.identity(copy.dtype))
        m.barrier()
        self.updates(line, chunk, ZERO, copy)
        m.barrier()
        with m.loop(rounds) as step, m.when(self.below(k := step * size + m.thread, places)):
            self.hand_over(line, chunk, k, load(m, copy, k))

    def hand_over(self, line: Index, chunk: Index, place: Index, total: Value) -> None:
        self.atomic(*self.address(self.outputs[0], line, place, ZERO), total)


class Tally(Locally):
    """Each chunk has a line of the output to itself."""

    def hand_over(self, line: Index, chunk: Index, place: Index, total: Value) -> None:
        self.put(self.outputs[0], (line * self.along.groups + chunk, place, ZERO), total)


class Sorted(_Scatter):
    """Each place merges its range of the sorted updates.

    Inputs: base, where each range starts, and levels of values. The first level holds the updates, and each other the
    totals of runs of the one before. A range takes its ragged ends from one level, and leaves the rest to the next.
    """

    def work(self, *groups: Index) -> None:
        m, (base, starts, *levels), run = self.m, self.inputs, self.loops[4].extent
        line, place, column = (
            m.at_most(group * split.tile + self.member(split), split.extent - 1)
            for group, split in zip(groups, self.loops[:3], strict=False)
        )
        total, most = m.variable("total", self.get(base, line, place, column)), self.loops[3].extent

        def add(level: Term, low: Value, high: Value) -> None:
            with m.loop(self.as_index(m.apply("subtract", high, low), most + 1)) as step:
                value = self.get(level, line, self.as_index(low, most + 1) + step, column)
                m.assign(total, self.merge(m.read(total), value))

        def runs(position: Value, lift: int = 0) -> Index:
            return (self.as_index(position, most + 1) + lift) // run

        low, high = (m.cast(self.get(starts, line, place + k, ZERO), m.index_dtype) for k in range(2))
        for level in levels[:-1]:
            head = m.apply("minimum", m.index(runs(low, run - 1) * run), high)
            tail = m.apply("maximum", m.index(runs(high) * run), head)
            add(level, low, head)
            add(level, tail, high)
            low, high = m.index(runs(head)), m.index(runs(tail))
        add(levels[-1], low, high)
        self.put(self.outputs[0], (line, place, column), m.read(total))
