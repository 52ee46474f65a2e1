"""Follows a program's loops and branches on the host."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from plait.ir.flow import Flow, If, Repeat, While

_COUNTER_BYTES = 8


@dataclass
class Walk:
    """One run. It keeps `values`, the table of all arguments, as the next launch needs it."""

    queue: Any
    values: list[Any]
    counters: Mapping[str, int]
    """The position in `values` of each counter that some launch takes."""

    def launches(self, flow: Flow) -> Iterator[int]:
        """The positions of the launches. Each must be enqueued before the next is asked for."""
        for step in flow:
            if type(step) is int:
                yield step
            elif isinstance(step, If):
                yield from self.launches(step.test)
                yield from self.launches(step.body if self._is_set(step.flag) else step.otherwise)
            else:
                yield from self._loop(step)

    def _loop(self, loop: Repeat | While) -> Iterator[int]:
        values, trip = self.values, 0
        place = self.counters.get(str(loop.counter)) if isinstance(loop, Repeat) else None
        while True:
            if isinstance(loop, While):
                yield from self.launches(loop.test)
            if not (self._is_set(loop.flag) if isinstance(loop, While) else trip < loop.counter.extent):
                break
            if place is not None:
                values[place] = trip.to_bytes(_COUNTER_BYTES, sys.byteorder)
            yield from self.launches(loop.body)
            self._swap(loop)
            trip += 1
        if trip % 2:
            self._swap(loop)
            yield from self.launches(loop.ending)

    def _swap(self, loop: Repeat | While) -> None:
        for first, second in loop.swaps:
            self.values[first], self.values[second] = self.values[second], self.values[first]

    def _is_set(self, flag: int) -> bool:
        byte = bytearray(1)
        cl._cl._enqueue_read_buffer(self.queue, self.values[flag], byte, 0, None, True)
        return bool(byte[0])
