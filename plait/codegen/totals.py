"""A tile of a product's totals, kept for a moment in the local memory that held its operands."""

from __future__ import annotations

from collections.abc import Iterable

from plait.codegen import memory
from plait.codegen.ctext import storage_dtype
from plait.codegen.engines import reinterpret
from plait.codegen.machine import Machine, lane_index, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.panels import CHUNK, Panel
from plait.codegen.statements import Value
from plait.ir.index import Index


class Totals:
    """The elements of `tile` lie in those of `spare`, which may be narrower."""

    def __init__(self, m: Machine, tile: Panel, spare: Tensor) -> None:
        self.m, self.tile, self.dtype = m, tile, tile.tensor.dtype
        self.words = spare._replace(dtype=storage_dtype(spare.dtype))
        self.each = self.dtype.itemsize // spare.dtype.itemsize

    def _words_at(self, place: Index, first: int, count: int) -> Index:
        start = self.m.at_lane(place, lane, first) if (lane := lane_of(place)) else place
        return start * self.each + lane_index(count * self.each)

    def write(self, cells: Iterable[tuple[Index, Index, Value]]) -> None:
        m, words = self.m, []
        for row, column, cell in cells:
            for place, value in self.tile.items(m, row, column, m.cast(cell, self.dtype)):
                words.append((self._words_at(place, 0, value.lanes), reinterpret(m, m.stored(value), self.words.dtype)))
        memory.store(m, self.words, words)

    def read(self, row: Index, column: Index) -> Value:
        m, place = self.m, self.tile.place(self.m, row, column)
        lanes = lane.extent if (lane := lane_of(place)) else 1
        step = min(lanes, CHUNK // self.dtype.itemsize)
        pieces = [memory.load(m, self.words, self._words_at(place, first, step)) for first in range(0, lanes, step)]
        pieces = [reinterpret(m, piece, storage_dtype(self.dtype)) for piece in pieces]
        whole = pieces[0] if step == lanes else m.pack([m.lane(piece, k) for piece in pieces for k in range(step)])
        return m.loaded(whole, self.dtype)
