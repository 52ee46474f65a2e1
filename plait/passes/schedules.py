"""Chooses how a formula's loops are spread over lanes, copies, work-items and work-groups.

One recursion serves maps, reductions and pairwise work. At each level there are outer variables, and loops that run
for each setting of them. Lanes and neighbouring work-items go to whichever of the two walks along memory: *across*
the outer variables, as in a sum of columns, or *along* the inner ones, as in a sum of rows. If neither streams from
memory the work is pairwise, and each work-item holds several outer points so that they share what the loop reads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from plait.ir.formula import Formula, Term, inside, volume, walk
from plait.ir.index import Var
from plait.ir.schedule import Loops, Schedule, Split, ceil_div
from plait.ir.target import CACHE_LINE, WARP
from plait.passes.accesses import Access, Run, accesses, code_size, heaviest, instructions, nested, runs
from plait.passes.costs import SHORT, TINY
from plait.passes.maps import MOST_CODE, MapScheduler, Room
from plait.passes.profiles import SECTOR, Profile
from plait.passes.sizing import (
    block_of,
    ceil_power,
    floor_power,
    is_long,
    outruns_cache,
    rounds,
    share_out,
    wanted_groups,
)


def schedule(formula: Formula, profile: Profile, divisible: bool = False) -> Schedule:
    """If `divisible`, the caller can cut the long folds into chunks when the rows alone do not fill the device."""
    return _Scheduler(formula, profile, divisible).run()


class _Scheduler(MapScheduler):
    def __init__(self, formula: Formula, profile: Profile, divisible: bool) -> None:
        super().__init__(formula, profile)
        self.formula, self.divisible = formula, divisible
        self.inner: dict[Term, Loops] = {}
        self.family = "map"
        self.size = profile.group_size

    def run(self) -> Schedule:
        formula, profile = self.formula, self.profile
        binders, size = formula.outermost, profile.group_size
        if any(b.kind == "tile" and not self.is_cpu for b in binders) or self._is_program(binders):
            self.family = "reduce"
            size = self.size = 1 if self.is_cpu else min(2 * size, profile.target.max_work_group)
            rows: Loops = tuple(Split(run) for run in runs(formula.rows, formula.terms))
            self._loops(binders, size, 1, True)
        else:
            rows = self._level(formula.rows, binders, formula.terms, Room(size, 1, True, top=True))
            size = max(split.threads * split.spacing for split in (Split(()), *rows, *sum(self.inner.values(), ())))
        if self.is_cpu and not self.blocked:
            rows = share_out(rows, wanted_groups(formula, profile))
        # Blocks are written a vector of each row at a time, so those must be whole cache lines.
        pieces = (math.gcd(s.extent, s.lanes) * t.dtype.itemsize for s in rows if s.lanes > 1 for t in formula.stores)
        streams = (
            self.family != "pairwise"
            and not (self.blocked and min(pieces, default=0) < CACHE_LINE)
            and outruns_cache(formula, profile, sum(self.inner.values(), rows))
        )
        return Schedule(self.family, size, rows, self.inner, streams=streams)

    @staticmethod
    def _is_program(binders: Sequence[Term]) -> bool:
        """Whether tiles hold the results of loops, so that a whole work-group must take each row."""
        return any(b.kind == "tile" and any(map(is_long, nested(b))) for b in binders)

    def _level(self, outer: Sequence[Var], binders: Sequence[Term], terms: Sequence[Term], room: Room) -> Loops:
        """The loops over `outer`; those of `binders` are recorded."""
        threads, spacing, vector, top = room
        long = [binder for binder in binders if is_long(binder)]
        for binder in binders:
            if binder not in long:
                self._write_out(binder)
        found = accesses(terms)
        spread, written = self._sort(outer, long, terms)
        tail = tuple(Split(run, unroll=volume(run)) for run in written)
        copies = math.prod(split.unroll for split in tail)
        if not long:
            size = copies * (
                (len(terms) if self.is_cpu else instructions(terms) // 2 + 1)
                + sum(volume(b.vars) * code_size(b, TINY) for b in binders if b.vars)
            )
            return self._flat(spread, found, size, room) + tail

        within = {var for t in walk(long) for var in t.vars}
        variables = [var for run in spread for var in run]
        passes = [binder for binder in long if binder.kind != "tile"] or long
        length = max(volume(binder.vars) for binder in passes)
        main = heaviest(found, variables, within if length <= SHORT // 2 else {v for b in passes for v in b.vars})
        crossing = [loop for binder in long for loop in nested(binder) if loop.vars == tuple(outer) and is_long(loop)]
        apart = all(loop.free.isdisjoint(outer) for binder in long for loop in nested(binder) if is_long(loop))
        if (
            top
            and crossing
            and apart
            and len(spread) == 1
            and not written
            and not any(nested(loop) for loop in crossing)
        ):
            return self._spanning(spread[-1], long, crossing, found, threads)
        if main and volume(main.address.free) * SHORT // 2 < volume(variables) * length:
            main = None
        # A short row of costly elements, such as distances to a few centres, is best left to one lane or work-item.
        costly = [loop for binder in long for loop in nested(binder) if is_long(loop)]
        if (
            main
            and length <= SHORT
            and costly
            and all(map(self._is_short, costly))
            and main.address.free.isdisjoint(costly[0].vars)
        ):
            main = None
        if top:
            self.family = "reduce" if main or not variables else "pairwise"
        if not variables:
            self._loops(long, self._team(1, long, threads, top), spacing, vector, copies)
            return tail
        if main is None:
            return self._pairwise(spread, long, found, copies, room) + tail
        fastest = main.fastest([*variables, *(var for var in within if var.extent > TINY)])
        if fastest in variables or (self.is_cpu and length < self.widest <= volume(spread[-1])):
            return self._across(spread, long, found, copies, room) + tail
        team = self._team(volume(variables), long, threads, top)
        self._loops(long, team, spacing, vector, copies)
        abreast = min(max(threads // team, 1), ceil_power(volume(variables)))
        return (Split(tuple(variables), threads=abreast, spacing=spacing * team), *tail)

    def _sort(self, outer: Sequence[Var], long: Sequence[Term], terms: Sequence[Term]) -> tuple[list[Run], list[Run]]:
        """The runs that are spread, and the short ones that are written out so that their copies share work."""
        varying = [t for binder in long for t in inside(binder)]
        every, written, copies = runs(outer, terms), [], 1
        for run in sorted(every, key=volume)[: max(len(every) - 1, 0)]:
            shares = any(t.free.isdisjoint(run) and not t.free.isdisjoint(outer) for t in varying)
            if copies * volume(run) <= (SHORT // 2 if shares else TINY):
                written.append(run)
                copies *= volume(run)
        # A CPU's lanes would be mostly idle across a few columns, so they go down them.
        deep = self.is_cpu and any(volume(binder.vars) > 4 * SHORT for binder in long)
        if deep and volume(outer) < min(self.widest, SHORT // 4 + 1) and (main := heaviest(accesses(varying), outer)):
            written = every if main.variables[0] in outer else written
        return [run for run in every if run not in written], [run for run in every if run in written]

    def _assign(self, binder: Term, loops: Loops) -> None:
        """A loop that runs in several places, and would differ in them, takes no lanes or work-items in any."""
        if self.inner.setdefault(binder, loops) != loops:
            alone = Split(binder.vars, unroll=volume(binder.vars) if volume(binder.vars) <= SHORT else 1)
            self.inner[binder] = (replace(alone, block=block_of(alone)),)

    def _write_out(self, binder: Term) -> None:
        self._assign(binder, (Split(binder.vars, unroll=volume(binder.vars)),) if binder.vars else ())
        for loop in nested(binder):
            self._write_out(loop)

    def _team(self, rows: int, long: Sequence[Term], threads: int, top: bool) -> int:
        """Work-items that share each row."""
        if self.is_cpu:
            return 1
        binder = max(long, key=lambda b: volume(b.vars))
        length = volume(binder.vars)
        if any(map(is_long, nested(binder))):
            return threads
        itemsize = main.itemsize if (main := heaviest(accesses(inside(binder)), binder.vars)) else 4
        team = ceil_power(length * max(itemsize, 2) / self.profile.row_share)
        idle = (self.profile.busy * self.profile.group_size if top else threads) / rows
        team = max(team, min(floor_power(idle), ceil_power(length * itemsize / 16)), min(floor_power(length / 4), 4))
        if top and not self.divisible and (len(long) > 1 or rows < self.profile.busy // 2):
            threads = min(self.profile.target.max_work_group, 1024 if rows < self.profile.busy // 4 else 512)
        return min(team, floor_power(threads))

    def _across(self, spread: list[Run], long: Sequence[Term], found: list[Access], copies: int, room: Room) -> Loops:
        threads, spacing, vector, top = room
        last, everything = spread[-1], tuple(var for run in spread for var in run)
        lanes = self._lanes(last, found) if vector else 1
        vectors, length = ceil_div(volume(last), lanes), max(volume(binder.vars) for binder in long)
        if self.is_cpu:
            size = copies * sum(code_size(b, SHORT) for b in long) * (length if length < self.widest else 1)
            most = min(2 * self.profile.unroll, floor_power(MOST_CODE / 8 / size)) if vector else 1
            unroll = ceil_div(vectors, ceil_div(vectors, most))
            self._loops(long, 1, 1, vector and lanes == 1, copies * unroll)
            slow = everything[: -len(last)]
            return (Split(slow),) * bool(slow) + (Split(last, lanes, unroll),)
        total = volume(everything) // lanes
        passes = {binder.phase for binder in long}
        if top and len(passes) > 1 and length > 2 * SHORT and total > WARP and self.profile.holds_columns(length):
            # Columns that are passed over again stay in registers, so a work-group takes only as many as fit.
            team = min(ceil_power(length * lanes / self.profile.row_share * 2), threads)
            wide = max(2 * threads // team, SECTOR // 4 // min(lanes, 4))
            self._loops(long, min(team, self.profile.target.max_work_group // wide), wide, False, copies * lanes)
            return (Split(everything, lanes, 1, wide),)
        idle = self.profile.busy * self.profile.group_size / total if top else threads / total
        team = min(ceil_power(idle), floor_power(length / 4), max(threads // WARP, 1))
        wide = min(threads // team, total if top else floor_power(total))
        # A team of any size will do, unless several teams share the work-group.
        if total <= threads // 2 and (top or threads * spacing >= self.size):
            wide, team = total, min(threads // total, floor_power(length / 2))
            team = team if top else floor_power(team)
        self._loops(long, team, spacing * wide, False, copies * lanes)
        return (Split(everything, lanes, 1, wide, spacing),)

    def _spanning(
        self, columns: Run, long: Sequence[Term], crossing: Sequence[Term], found: list[Access], threads: int
    ) -> Loops:
        """One tile spans all the columns, so that each row is reduced once on the way down them."""
        self.family, lanes = "reduce", self._lanes(columns, found)
        wide = min(ceil_power(volume(columns) / lanes / 2), threads)
        across = Split(columns, lanes, ceil_div(volume(columns), lanes * wide), wide)
        self._loops([loop for binder in long for loop in nested(binder)], wide, 1, True)
        for binder in long:
            unroll = min(floor_power(8 / across.unroll), floor_power(volume(binder.vars)))
            down = Split(binder.vars, 1, unroll, min(threads // wide, floor_power(volume(binder.vars) / unroll)), wide)
            self._assign(binder, (replace(down, block=block_of(down)),))
        for loop in () if self.is_cpu else crossing:
            self.inner[loop] = (across,)
        return (across,)

    def _pairwise(self, spread: list[Run], long: Sequence[Term], found: list[Access], copies: int, room: Room) -> Loops:
        threads, spacing, vector, top = room
        last, everything = spread[-1], tuple(var for run in spread for var in run)
        slow, length = everything[: -len(last)], max(volume(binder.vars) for binder in long)
        # Each outer point holds its own coordinates and totals in registers.
        own = {t for t in walk(long) if t.kind == "load" and not t.free.isdisjoint(last)}
        inner = {var for t in walk(long) for var in t.vars}
        held = copies * len(long) + sum(min(volume(t.free & inner), SHORT) for t in own)
        size = copies * sum(code_size(binder, SHORT) for binder in long)
        # A loop inside the loop, or a second outer axis, gives a register tile its other side.
        deep = any(not self._is_short(loop) for binder in long for loop in nested(binder))
        square = top and bool(slow) and any(slow[-1] not in t.free for t in own)
        side = Split(slow, unroll=min(4, floor_power(volume(slow)))) if square else Split(slow)
        if deep or (square and length > SHORT // 2):
            held, size = 4 * copies, size * side.unroll
        if length <= SHORT and len({binder.phase for binder in long}) > 1:
            held = self.profile.registers  # The whole row is held from one pass to the next.
        if self.is_cpu:
            lanes = self._lanes(last, found) if vector else 1
            if lanes < self.widest <= length and vector:
                self._loops(long, 1, 1, True, copies)
                return (Split(everything),)
            registers = self.profile.registers * self.profile.target.vector_bytes // (4 * self.widest)
            unroll = min(floor_power(registers / 2 / held), self.profile.unroll, floor_power(volume(last) / lanes))
            self._loops(long, 1, 1, False, copies * unroll * side.unroll)
            return (
                (Split(last, lanes, unroll), side) if square else (side,) * bool(slow) + (Split(last, lanes, unroll),)
            )
        slots = self.profile.busy * self.profile.group_size // 2 if top else threads
        most = min(self.profile.registers / 2 / held, self.profile.unroll, 2 * MOST_CODE / size)
        unroll = floor_power(min(most, volume(last), volume(everything) * min(length / 4, threads) / slots))
        team = min(ceil_power(slots * unroll / volume(everything)), floor_power(length / 4), threads)
        if square:
            self._loops(long, 1, 1, False, copies * unroll * side.unroll)
            wide = min(16, threads, ceil_power(volume(last) / unroll))
            down = min(threads // wide, ceil_power(volume(slow) / side.unroll))
            return replace(side, threads=down, spacing=wide), Split(last, 1, unroll, wide, adjacent=True)
        others = {t for t in walk(long) if t.kind == "load" and t.free.isdisjoint(last)}
        along = {var for binder in long for var in binder.vars}
        records = (t.dtype.itemsize * volume(t.free - along - set(slow)) for t in others if t.free & along)
        if top and not deep and max(records, default=0) > SECTOR and volume(last) >= WARP * unroll:
            # A warp that read many wide points would fetch a cache line for each.
            wide = max(threads // team, WARP)
            self._loops(long, threads // wide, wide, False, copies * unroll)
            return (Split(slow),) * bool(slow) + (Split(last, 1, unroll, wide, adjacent=True),)
        self._loops(long, team, spacing, False, copies * unroll)
        abreast = min(threads // team, ceil_power(volume(last) / unroll))
        own_split = Split(last, 1, unroll, abreast, spacing * team, adjacent=True)
        return (Split(slow),) * bool(slow) + (own_split,)

    def _loops(self, binders: Sequence[Term], team: int, spacing: int, vector: bool, copies: int = 1) -> None:
        """Schedule loops that a `team` runs together. Those over the same variables get the same schedule."""
        families: dict[frozenset[Var], list[Term]] = {}
        for binder in binders:
            families.setdefault(frozenset(binder.vars), []).append(binder)
        for family in families.values():
            if not any(map(is_long, family)):
                for binder in family:
                    self._write_out(binder)
                continue
            terms = list(dict.fromkeys(t for binder in family for t in (*inside(binder), binder)))
            deeper = list(dict.fromkeys(loop for binder in family for loop in nested(binder)))
            size = copies * sum(code_size(binder, SHORT) for binder in family)
            if not vector and size <= 2 * MOST_CODE and all(self._is_short(loop) for loop in deeper):
                for loop in deeper:
                    self._write_out(loop)
                loops = self._sweep(family, terms, size, team, spacing, False, copies)
            elif self.family == "pairwise" and not vector and any(map(is_long, deeper)):
                threads = min(team, floor_power(volume(family[0].vars)))
                unroll = min(4, floor_power(volume(family[0].vars) / threads))
                self._loops(deeper, 1, 1, False, copies * unroll)
                loops = (Split(family[0].vars, 1, unroll, threads, spacing),)
            elif any(map(is_long, deeper)):
                loops = self._level(family[0].vars, deeper, terms, Room(team, spacing, vector))
            else:
                for loop in deeper:
                    self._write_out(loop)
                loops = self._sweep(family, terms, size, team, spacing, vector, copies)
            if any(b.kind == "fold" and b.dtype.kind == "f" and rounds(b) for b in family):
                loops = tuple(replace(split, block=block_of(split)) for split in loops)
            for binder in family:
                self._assign(binder, loops)

    def _is_short(self, binder: Term) -> bool:
        return volume(binder.vars) <= SHORT and all(map(self._is_short, nested(binder)))

    def _sweep(
        self, family: list[Term], terms: list[Term], size: int, team: int, spacing: int, vector: bool, copies: int
    ) -> Loops:
        """The loops of binders that have only written-out loops inside them."""
        found = accesses(terms)
        spread, written = self._sort(family[0].vars, (), terms)
        tail = tuple(Split(run, unroll=volume(run)) for run in written)
        last, everything = spread[-1], tuple(var for run in spread for var in run)
        lanes = self._lanes(last, found) if vector else 1
        most = floor_power(MOST_CODE / size / math.prod(split.unroll for split in tail))
        # Passes over a short row share their values only if each is written out.
        passes = len({binder.phase for binder in family})
        if (
            passes > 1
            and not vector
            and team == 1
            and volume(everything) <= SHORT
            and size * volume(everything) <= 4 * passes * MOST_CODE
        ):
            return (Split(everything, unroll=volume(everything)), *tail)
        if self.is_cpu:
            vectors = ceil_div(volume(last), lanes)
            whole = vectors <= (TINY if vector else SHORT // 2) and vectors <= 2 * most
            unroll = vectors if whole else min(most, self._depth(family, copies), floor_power(volume(last) / lanes))
            slow = everything[: -len(last)]
            return (Split(slow),) * bool(slow) + (Split(last, lanes, unroll),) + tail
        threads = min(team, ceil_power(volume(everything) / lanes))
        vectors = ceil_div(volume(everything), lanes * threads)
        # A row that fits in registers is read once, however many passes go over it.
        if vectors * lanes * copies <= self.profile.registers // (2 if len(family) > 1 else 8) and vectors <= 2 * most:
            return (Split(everything, lanes, vectors, threads, spacing), *tail)
        if threads == 1 and lanes == 1 and self.family == "pairwise" and size <= MOST_CODE // 4:
            return (Split(everything, unroll=min(4, floor_power(vectors))), *tail)
        streams = copies <= lanes * TINY and self.family != "pairwise"
        unroll = self._in_flight(last, found, max(lanes, copies), 2 * self.profile.in_flight) if streams else 2
        unroll = min(max(unroll, self._depth(family, copies) // 2), most, floor_power(vectors))
        return (Split(everything, lanes, unroll, threads, spacing), *tail)

    def _depth(self, family: Sequence[Term], copies: int) -> int:
        """Elements to take on each trip. A costly merge is spread over many, and a cheap one needs a few to overlap."""
        if any(binder.kind == "fold" and binder.param in ("sumexp", "moments") for binder in family):
            states = sum(arg.dtype.itemsize // 4 for binder in family if binder.kind == "fold" for arg in binder.args)
            if self.is_cpu and copies == 1 and states > TINY:  # More would push the states out of the registers.
                return floor_power(self.profile.unroll * 8 / states)
            return self.profile.unroll * (4 if copies == len(family) == 1 and self.is_cpu else 2)
        if self.is_cpu and self.family == "pairwise":
            # The few results of one pair share its long chain of instructions, and so overlap nothing.
            copies = ceil_div(copies, volume(var for var in self.formula.rows if var.extent <= TINY))
        return floor_power(self.profile.unroll / (copies if self.family == "pairwise" else math.sqrt(copies)))
