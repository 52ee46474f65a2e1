"""A CPU's sort of many lines: a bitonic network, with a line in each lane, so that no step moves data across lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from plait.codegen.collectives import local_array
from plait.codegen.ctext import Code, type_name
from plait.codegen.lines import bits_of, value_of_key
from plait.codegen.machine import lane_index
from plait.codegen.memory import Tensor, load, prefetch
from plait.codegen.sorts import Sort
from plait.codegen.statements import Value
from plait.ir.index import ZERO, Index
from plait.ir.spec import BOOL, INT32, DType, is_float

_HELD = 8
"""Elements of a line that stay in registers, for as many rounds as concern only them."""
_PAGE = 4096
Element = Sequence[Value]


def _rounds(size: int, count: int, mirrored: bool) -> list[tuple[int, int]]:
    """The pairs that the merging of each run of `size`, among `count` elements, puts in order."""
    distances = [size >> k for k in range(1, size.bit_length())]
    return [
        (k, k ^ (size - 1) if mirrored and 2 * distance == size else k + distance)
        for distance in distances
        for k in range(count)
        if not k & distance
    ]


class _Network(Sort):
    """The first input holds the keys. Each of `self.arrays` has a vector, over the lines, for each position."""

    arrays: list[Tensor]

    def work(self, *groups: Index) -> None:
        m, lanes = self.m, self.lines.lanes
        self.padded = 1 << (self.along.extent - 1).bit_length()
        self.arrays = [local_array(m, name, dtype, self.padded * lanes) for name, dtype in self.held().items()]
        with self.tiles(self.lines, groups[0]) as self.first:
            self._read()
            with m.loop(Index(self.padded // _HELD)) as block:
                pairs = [pair for k in range(1, _HELD.bit_length()) for pair in _rounds(1 << k, _HELD, True)]
                self._pass([block * _HELD + k for k in range(_HELD)], pairs)
            for bits in range(_HELD.bit_length(), self.padded.bit_length()):
                self._merge(1 << bits)
            self.write()

    def held(self) -> dict[str, DType]:
        raise NotImplementedError

    def ordered(self, a: Element, b: Element) -> tuple[Element, Element]:
        raise NotImplementedError

    def write(self) -> None:
        raise NotImplementedError

    def line(self, lane: Index | int) -> Index:
        """Spare lanes repeat the last line."""
        return self.m.at_most(self.first + lane, self.lines.extent - 1)

    def place(self, position: Index) -> Index:
        return position * self.lines.lanes + lane_index(self.lines.lanes)

    def squares(self) -> Iterator[tuple[Index, int]]:
        """The first position and the width of each run of as many positions as there are lanes."""
        whole, rest = divmod(self.along.extent, self.lines.lanes)
        with self.m.loop(Index(whole)) as step:
            yield step * self.lines.lanes, self.lines.lanes
        if rest:
            yield Index(whole * self.lines.lanes), rest

    def transposed(self, rows: Sequence[Value]) -> Sequence[Value]:
        dtype, lanes = rows[0].dtype, len(rows)
        codes = [Code(f"(({type_name(dtype, lanes)})({{0}}.{part}, {{1}}.{part}))") for part in ("even", "odd")]
        for _ in range(lanes.bit_length() - 1):
            pairs = list(zip(rows[::2], rows[1::2], strict=True))
            rows = [self.m.emit(code, *pair, dtype=dtype, lanes=lanes) for code in codes for pair in pairs]
        return rows

    def _read(self) -> None:
        m, lanes, length, (keys, *positions) = self.m, self.lines.lanes, self.along.extent, self.arrays
        for start, width in self.squares():
            rows = [self.get(self.inputs[0], self.line(k), start + lane_index(lanes), ZERO) for k in range(lanes)]
            # The processor follows one stream in a page by itself, and no more.
            for k in range(lanes if length * keys.dtype.itemsize < _PAGE else 0):
                prefetch(m, *self.address(self.outputs[0], self.line(k), start, ZERO))
                for source in self.inputs[0].args:
                    if source.kind == "load":
                        prefetch(m, *self.address(source, self.line(k + lanes), start, ZERO))
            for k, column in enumerate(self.transposed(rows)[:width]):
                self.set(keys, self.place(start + k), column)
        if self.padded > length:
            with m.loop(Index(self.padded - length)) as spare:
                self.set(keys, self.place(spare + length), m.constant(2 ** (8 * keys.dtype.itemsize) - 1, keys.dtype))
        for tensor in positions:
            with m.loop(Index(self.padded)) as position:
                self.set(tensor, self.place(position), m.position(position, INT32))

    def _merge(self, size: int) -> None:
        """Join sorted runs in pairs. The first round meets each element's mirror image, so that all runs rise."""
        span = size
        while span > 1:
            count = min(span, _HELD)
            stride, half = span // count, count // 2
            with self.m.loop(Index(self.padded // span)) as run, self.m.loop(Index(stride)) as step:
                offsets = [step] * half + [step * -1 + (stride - 1) if span == size else step] * half
                places = [run * span + offset + k * stride for k, offset in enumerate(offsets)]
                self._pass(places, _rounds(count, count, span == size))
            span = stride

    def _pass(self, positions: Sequence[Index], pairs: Sequence[tuple[int, int]]) -> None:
        held: list[Element] = [[load(self.m, array, self.place(k)) for array in self.arrays] for k in positions]
        for low, high in pairs:
            held[low], held[high] = self.ordered(held[low], held[high])
        for k, element in zip(positions, held, strict=True):
            for array, value in zip(self.arrays, element, strict=True):
                self.set(array, self.place(k), value)


class OfPositions(_Network):
    """Each key carries its position, which settles ties and then says what to move."""

    def held(self) -> dict[str, DType]:
        return {"keys": self.inputs[0].dtype, "positions": INT32}

    def ordered(self, a: Element, b: Element) -> tuple[Element, Element]:
        f = self.m.apply
        swaps = f("bitwise_or", f("less", b[0], a[0]), self.every(f("equal", a[0], b[0]), f("less", b[1], a[1])))
        low, high = ([f("where", swaps, *pair) for pair in zip(*sides, strict=True)] for sides in ((b, a), (a, b)))
        return low, high

    def write(self) -> None:
        m, lanes, length = self.m, self.lines.lanes, self.along.extent
        with m.loop(Index(lanes)) as lane, m.loop(Index(length)) as k:
            self.move(self.line(lane), self.as_index(load(m, self.arrays[1], k * lanes + lane), length), k)


class OfValues(_Network):
    """The keys alone are sorted, and turned back into values."""

    def held(self) -> dict[str, DType]:
        return {"keys": self.inputs[0].dtype}

    def ordered(self, a: Element, b: Element) -> tuple[Element, Element]:
        return [self.m.apply("minimum", *a, *b)], [self.m.apply("maximum", *a, *b)]

    def write(self) -> None:
        m, lanes, (output,), (keys,) = self.m, self.lines.lanes, self.outputs, self.arrays
        for start, width in self.squares():
            for lane, row in enumerate(self.transposed([load(m, keys, self.place(start + k)) for k in range(lanes)])):
                values = value_of_key(m, row, output.dtype)
                if width == lanes:
                    self.put(output, (self.line(lane), start + lane_index(lanes), ZERO), values)
                for k in range(width % lanes):
                    self.put(output, (self.line(lane), start + k, ZERO), m.lane(values, k))
        if is_float(output.dtype):
            with m.loop(Index(lanes)) as own:
                self._restore(self.line(own))

    def _restore(self, line: Index) -> None:
        """Both zeros have one key, and so do all NaNs. A line with any but 0.0 gets them back, in their order."""
        m, (keys, values), length = self.m, self.inputs, self.along.extent
        zero, nan = 1 << (8 * keys.dtype.itemsize - 1), 2 ** (8 * keys.dtype.itemsize) - 1
        with m.when(self._has_lost_any(line, zero)):
            places = {key: m.variable("place", m.constant(0, INT32)) for key in (zero, nan)}
            with m.loop(Index(length)) as k:
                for key, place in places.items():
                    precedes = m.apply("less", self.get(keys, line, k, ZERO), key)
                    m.assign(place, m.apply("add", m.read(place), m.cast(precedes, INT32)))
            with m.loop(Index(length)) as k:
                for key, place in places.items():
                    with m.when(m.apply("equal", self.get(keys, line, k, ZERO), key)):
                        target = self.as_index(m.read(place), length)
                        self.put(self.outputs[0], (line, target, ZERO), self.get(values, line, k, ZERO))
                        m.assign(place, m.apply("add", m.read(place), 1))

    def _has_lost_any(self, line: Index, sign: int) -> Value:
        m, lanes = self.m, self.lines.lanes
        found = m.variable("lost", m.widen(m.constant(False, BOOL), lanes))
        for start, _ in self.squares():  # What lies past the end can only raise a false alarm.
            value = self.get(self.inputs[1], line, start + lane_index(lanes), ZERO)
            is_lost = m.apply("bitwise_or", m.apply("isnan", value), m.apply("equal", bits_of(m, value), sign))
            m.assign(found, m.apply("bitwise_or", m.read(found), is_lost))
        return m.emit(Code("any({0})"), m.read(found), dtype=BOOL)
