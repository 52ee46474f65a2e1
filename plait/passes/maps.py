"""Schedules loops with nothing long inside them: how wide their accesses are, and how many are under way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.ir.formula import Formula, volume
from plait.ir.schedule import Loops, Split
from plait.ir.target import CACHE_LINE
from plait.passes.accesses import Access, Run, heaviest
from plait.passes.costs import SHORT, TINY
from plait.passes.profiles import Profile
from plait.passes.sizing import (
    ceil_power,
    cpu_lanes,
    even_unroll,
    floor_power,
)

MOST_CODE = 768
"""Terms in one trip of a loop, beyond which unrolling costs more compile time than it saves."""


class Room(NamedTuple):
    """What the loops of one level may use."""

    threads: int
    spacing: int
    vector: bool
    """Whether lanes are still to be had."""
    top: bool = False
    """Whether these are the kernel's outermost loops."""


class MapScheduler:
    def __init__(self, formula: Formula, profile: Profile) -> None:
        self.profile, self.is_cpu = profile, profile.target.is_cpu
        self.widest = cpu_lanes(formula.terms, profile)
        self.blocked = False
        """Whether a CPU's loops are cut into blocks for its cache."""

    def _lanes(self, run: Run, found: Sequence[Access]) -> int:
        """A CPU fills its registers. A GPU takes the widest accesses that are aligned for most of the bytes."""
        if self.is_cpu:
            return min(self.widest, floor_power(volume(run)))
        moving = [a for a in found if a.itemsize and run[-1] in a.address.free]
        main = heaviest(moving)
        if main is None:
            return 1
        # Interleaved pairs fill an access with half as many lanes.
        apart = int(step) if (step := main.step(run[-1])) in (2, 4) else 1
        lanes = min(max(self.profile.target.vector_bytes // main.itemsize // apart, 1), 16)

        def aligned(access: Access) -> bool:
            others = [scale for atom, scale in access.address.terms.items() if atom not in run]
            return access.step(run[-1]) <= TINY and all(scale % lanes == 0 or abs(scale) < TINY for scale in others)

        while lanes > 1 and (volume(run) % lanes or 2 * sum(a.nbytes * (aligned(a) - 0.5) for a in moving) < 0):
            lanes //= 2
        return lanes

    def _in_flight(self, run: Run, found: Sequence[Access], lanes: int, nbytes: int) -> int:
        """Copies that have about `nbytes` on their way from memory at once."""
        most = max((a.nbytes for a in found), default=0)
        each = sum(a.itemsize for a in found if not a.writes and run[-1] in a.address.free and 2 * a.nbytes >= most)
        return min(floor_power(nbytes / max(each * lanes, 4)), 8)

    def _flat(self, spread: list[Run], found: list[Access], size: int, room: Room) -> Loops:
        """Loops with nothing long inside them."""
        threads, spacing, vector, top = room
        if not spread:
            return ()
        last, everything = spread[-1], tuple(var for run in spread for var in run)
        lanes = self._lanes(last, found) if vector else 1
        if top and (tiled := self._transposing(spread, found, size, threads)):
            return tiled
        if self.is_cpu:
            # Even a long body waits on its own results, and gains from a second vector beside the first.
            most = self.profile.unroll if size <= 2 * SHORT else self.profile.unroll * min(MOST_CODE / 2 / size, 0.5)
            unroll = min(most, volume(last) // lanes)
            slow = everything[: -len(last)]
            return (Split(slow),) * bool(slow) + (Split(last, lanes, even_unroll(volume(last), lanes, unroll)),)
        vectors = volume(everything) // lanes
        if top and size > MOST_CODE // 3:
            lanes, vectors = 1, volume(everything)
        threads = min(threads, ceil_power(vectors))
        spare = vectors / threads / (self.profile.busy if top else 1)
        unroll = min(
            self._in_flight(last, found, lanes, self.profile.in_flight), floor_power(MOST_CODE / 2 / size / lanes)
        )
        if top and size <= 4 * SHORT and (main := heaviest(found)) and main.writes and 2 < main.step(last[-1]) <= SHORT:
            # Each store of interleaved channels fills parts of sectors. Few at a time are merged before they leave.
            lanes, unroll = min(lanes, 8 // min(a.itemsize for a in found if a.itemsize)), 1
        return (Split(everything, lanes, min(unroll, floor_power(spare)), threads, spacing),)

    def _transposing(self, spread: list[Run], found: list[Access], size: int, threads: int) -> Loops | None:
        """Square tiles, if a large array runs along another axis than the main one does."""
        last, most = spread[-1], max(access.nbytes for access in found)
        variables = [var for run in spread for var in run]
        pulls = (a.fastest(variables) for a in found if 4 * a.nbytes >= most and a.step(last[-1]) * a.itemsize >= 32)
        other = next((run for var in pulls for run in spread[:-1] if run[-1] == var), None)
        if other is None or not any(last[-1] in a.address.free and a.fastest(variables) == other[-1] for a in found):
            return None
        slow = tuple(var for run in spread[:-1] if run is not other for var in run)
        head = (Split(slow),) * bool(slow)
        if self.is_cpu:
            self.blocked = most > self.profile.row_bytes
            # A square as deep as a cache line fetches each line once.
            line = min(CACHE_LINE // a.itemsize for a in found if a.itemsize and a.fastest(variables) == other[-1])
            unroll = min(line, 16, floor_power(volume(other)), max(floor_power(MOST_CODE / size), 4))
            across = Split(last, self._lanes(last, found), steps=16)
            return (*head, across, Split(other, unroll=unroll, steps=256 // unroll))
        lanes, depth = (self._lanes(run, [a for a in found if a.step(run[-1]) == 1]) for run in (last, other))
        lanes, depth = min(lanes, 4), min(depth, 4)
        wide = min(8 if lanes > 1 else 16, threads, ceil_power(volume(last) / lanes))
        unroll = min(4, floor_power(volume(other)))
        deep = min(threads // wide, ceil_power(volume(other) / unroll))
        down = Split(other, 1, unroll, deep, wide, adjacent=depth > 1)
        return (*head, down, Split(last, lanes, threads=wide))
