"""Runs a nest: spreads its rows and inner loops over work-groups, work-items, copies and lanes as its schedule says.

No work-item ever leaves early. A last, ragged tile is moved back to end with its axis, so every access is in range and
every barrier is reached. Elements that are visited twice get the same value stored twice, and count once in a fold.
Only a kernel that works in place masks its stores. An extent that varies is walked as far as the tile that holds its
end: a fold and a patch mask what lies past that, and other stores leave values there that nothing reads.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from plait.codegen import memory
from plait.codegen.collectives import Exchange, State, local_array
from plait.codegen.machine import Machine, lane_index, lane_of
from plait.codegen.masks import holds, store_where
from plait.codegen.memory import Tensor
from plait.codegen.prefetching import look_ahead
from plait.codegen.statements import Value
from plait.codegen.terms import Env, Evaluator
from plait.ir.combiners import COMBINERS
from plait.ir.formula import Term, volume
from plait.ir.index import ZERO, Index, Var, flatten, unflatten
from plait.ir.node import Node
from plait.ir.placed import Patch
from plait.ir.schedule import Loops, Nest, Split, ceil_div
from plait.ir.spec import Extent, as_index


class Copy(NamedTuple):
    """One of the vectors that a work-item holds at once."""

    env: Env
    fresh: tuple[Index, ...] = ()
    """Indices that are all nonnegative in the lanes that exist and that no other copy covers."""


Job = tuple[Term, Env]
"""A binder, at one setting of its free variables."""


class Accumulator:
    """The running state of one fold: values while there is no loop, variables once there is."""

    def __init__(self, m: Machine, fold: Term, lanes: int, mutable: bool) -> None:
        self.m, self.fold, self.lanes = m, fold, lanes
        self.combiner = COMBINERS["sum" if fold.param == "dot" else fold.param]
        parts = zip(self.combiner.identity, fold.args, strict=False)
        self.identity = tuple(m.constant(identity(arg.dtype), arg.dtype) for identity, arg in parts)
        self.variables = [m.variable("acc", m.widen(value, lanes)) for value in self.identity] if mutable else []
        self.values: State | None = None

    def get(self) -> State:
        return tuple(map(self.m.read, self.variables)) or self.values or self.identity

    def set(self, state: State) -> None:
        self.values = state
        for variable, value in zip(self.variables, state, strict=False):
            self.m.assign(variable, self.m.widen(value, self.lanes))

    def merge(self, states: Sequence[State]) -> State:
        return self.combiner.merge(self._apply, states)

    def _apply(self, name: str, *operands: Any) -> Value:
        """A merge takes exponentials only as the weights of a softmax."""
        return self.m.apply(name, *operands, precision="weight" if name == "exp" else "exact")

    def added(self, state: State, elements: list[tuple[State, Value]], ordered: bool, chained: bool) -> State:
        """`state` after `elements`, each with whether it counts. `chained` adds products straight to the total."""
        m = self.m
        masks = self.identity * 2 if self.fold.param == "dot" else self.identity
        states = [
            tuple(m.apply("where", counts, v, i) for v, i in zip(s, masks, strict=True)) for s, counts in elements
        ]
        if self.fold.param == "dot":
            total = state[0] if chained else m.apply("multiply", *states.pop(0))
            for a, b in states:
                total = m.multiply_add(a, b, total)
            return (total if chained else m.apply("add", state[0], total),)
        if self.combiner.append and ordered:
            return self.combiner.append(m.apply, [state, *states])
        # A sum starts from 0.0 even so, which turns -0.0 into it.
        starts = state is self.identity and self.fold.param != "sum"
        return self.merge(states if starts else [state, *states])


def in_order(fold: Term, loops: Loops) -> bool:
    """Whether each lane meets the positions that the fold carries in rising order."""
    walked = [var for split in loops for var in split.vars]
    position = flatten(tuple(map(Index.of, walked)), [var.extent for var in walked])
    interleaved = any(a.unroll > 1 and b.tiles > 1 for a, b in itertools.combinations(loops, 2))
    return fold.args[-1].kind == "position" and fold.args[-1].index == (position,) and not interleaved


def _live_tiles(split: Split) -> Index:
    """The tiles that hold any element, given that the first variable's extent may vary."""
    if not split.vars or type(split.vars[0].extent) is not Extent:
        return Index(split.tiles)
    return (as_index(split.vars[0].extent) * volume(split.vars[1:]) + (split.tile - 1)) // split.tile


class NestEvaluator(Evaluator):
    def __init__(self, m: Machine, tensors: Mapping[Node, Tensor], nest: Nest) -> None:
        super().__init__(m, tensors)
        self.nest, self.formula, self.schedule = nest, nest.formula, nest.schedule
        loaded = {tensors[load.param] for load in self.formula.of_kind("load")}
        self.in_place = any(tensors[store.param] in loaded for store in self.formula.stores)
        self.is_masked = self.in_place or (
            any(isinstance(store.param.op, Patch) for store in self.formula.stores) and self.formula.is_ragged
        )
        self.row_copies: Sequence[Copy] = ()
        self.exchange, m.streams = Exchange(m), nest.schedule.streams and not self.in_place
        self.results: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        """For each job that has run: the scope that it ran in, and its state or its tile."""
        self.storage: dict[tuple[int, int], Tensor] = {}
        self.chunks: dict[Var, Index] = {}
        self.spread: list[Split] = []
        """The loops around the current statement."""

    def run(self, group: Index) -> None:
        m, rows = self.m, self.schedule.rows
        copies = [Copy({})]
        with ExitStack() as loops:
            # The outermost count only tells whether there is one stretch, which a general kernel leaves open.
            counts = [split.groups + (m.general and not position) for position, split in enumerate(rows)]
            for split, at in zip(rows, unflatten(group, counts), strict=True):
                if split.steps > 1 and self.schedule.family != "recurrence":  # There they change from trip to trip.
                    self._run_ready([b for b in self.formula.outermost if b.kind != "store"], copies)
                if m.general:
                    first, count = m.stretch(at, split.steps, split.tiles)
                    tile = m.named(m.index(first + loops.enter_context(self._loop(count))), split.tiles)
                else:
                    left = at * -split.steps + _live_tiles(split)
                    count = left.clamp(split.steps + 1) if left.low < 0 else m.at_most(left, split.steps)
                    tile = m.narrow(at * split.steps + loops.enter_context(self._loop(count)), split.tiles)
                copies = self._copies(copies, split, tile)
                self.spread.append(split)
                self.chunks = dict(copies[0].env)
            self.row_copies = copies
            self._run_rows(copies)

    def _run_rows(self, copies: Sequence[Copy]) -> None:
        if not self.in_place or self.m.target.is_cpu or self.formula.of_kind("fold", "tile"):
            return self._run_ready(self.formula.outermost, copies)
        for copy in copies:  # A work-item that only repeats another's element must not read it either.
            self.row_copies = [copy]
            with self.m.when(
                self.m.apply("bitwise_and", self._is_leader(), self.m.any_lane(holds(self.m, copy.fresh)))
            ):
                self._run_ready(self.formula.outermost, [copy])

    @contextmanager
    def _loop(self, count: Index) -> Iterator[Index]:
        if self.in_place and (count.low, count.high) == (0, 1) and not self.m.general:
            # Reads would be hoisted out of a loop, and so out of the mask that keeps them from racing with stores.
            with self.m.when(self.m.nonnegative(count - 1)), self.exchange.repeated():
                yield ZERO
            return
        with self.m.loop(count) as counter:
            if count == Index(1):
                yield counter
            else:
                with self.exchange.repeated():
                    yield counter

    def _thread(self, split: Split) -> Index:
        return self.m.thread // split.spacing % split.threads

    def _copies(self, outer: Sequence[Copy], split: Split, tile: Index) -> list[Copy]:
        m, extent, lane, thread = self.m, split.extent, lane_index(split.lanes), self._thread(split)
        start, copies = tile * split.tile, []
        granule = math.gcd(extent, split.tile, 16)
        if m.target.is_cpu and (granule < split.lanes or m.general):  # A CPU gains only from whole vectors.
            granule = 1
        moved = m.at_most(start, extent - split.tile, granule) if extent >= split.tile else start
        for k in range(split.unroll):
            own = (thread * split.unroll + k if split.adjacent else thread + k * split.threads) * split.lanes
            if extent >= split.tile:
                first, fresh = moved + own, moved + own - start
            else:
                first = m.at_most(own, extent - split.lanes, math.gcd(extent, split.lanes))
                fresh = first - own
            point = unflatten(first + lane, [var.extent for var in split.vars])
            env = dict(zip(split.vars, point, strict=True))
            live = [as_index(var.extent) - 1 - at for var, at in env.items() if type(var.extent) is Extent]
            copies.append(Copy(env, (fresh + lane, *live)))
        return [Copy({**a.env, **b.env}, a.fresh + b.fresh) for a in outer for b in copies]

    def _key(self, binder: Term, env: Env) -> tuple[Any, ...]:
        return (binder, *[env[var] for var in binder.free])

    def _given(self, binder: Term, env: Env) -> Env:
        """The part of `env` that `binder` runs under."""
        return {var: env[var] for var in binder.free}

    def compute(self, value: Term, envs: Sequence[Env]) -> list[Value]:
        self._run_ready([b for b in value.binders if b.kind == "fold"], [Copy(env) for env in envs])
        return super().compute(value, envs)

    def part(self, fold: Term, env: Env) -> State:
        return self.results[self._key(fold, env)][1]

    def recall(self, t: Term, at: Sequence[Index], env: Env) -> Value:
        tile = t.args[0]
        return memory.load(self.m, self.results[self._key(tile, env)][1], self._in_tile(tile, at, env))

    @staticmethod
    def _lanes(binder: Term, env: Env) -> int:
        lane = lane_of(*(env[var] for var in binder.free))
        return lane.extent if lane else 1

    def _in_tile(self, tile: Term, at: Sequence[Index], env: Env) -> Index:
        lanes = self._lanes(tile, env)
        return flatten(tuple(at), [var.extent for var in tile.vars]) * lanes + lane_index(lanes)

    def _run_ready(self, binders: Sequence[Term], copies: Sequence[Copy]) -> None:
        """Run those of `binders` whose free variables are known. Those that can share a loop do."""
        sweeps: dict[tuple[int, Loops], dict[tuple[Any, ...], Job]] = {}
        for binder in sorted(binders, key=lambda b: b.phase):
            for env in (copy.env for copy in copies if binder.free <= copy.env.keys()):
                key = self._key(binder, env)
                if key not in self.results or not self.results[key][0].open:
                    jobs = sweeps.setdefault((binder.phase, self.schedule.inner[binder]), {})
                    jobs[key] = (binder, self._given(binder, env))
        for (_, loops), jobs in sweeps.items():
            self._sweep(list(jobs.values()), loops)

    def _sweep(self, jobs: list[Job], loops: Loops) -> None:
        m, scope = self.m, self.m.scopes[-1]
        tiles = [job for job in jobs if job[0].kind == "tile"]
        for tile, env in tiles:
            # Each setting of its variables that can still be recalled has storage of its own.
            copy = sum(key[0] is tile and made_in.open for key, (made_in, _) in self.results.items())
            self.results[self._key(tile, env)] = scope, self._storage(tile, copy, self._lanes(tile, env))
        lanes = math.prod(split.lanes for split in loops)
        folds = [job for job in jobs if job[0].kind == "fold"]

        def accumulators(mutable: bool = True) -> list[Accumulator]:
            return [Accumulator(m, fold, lanes * self._lanes(fold, env), mutable) for fold, env in folds]

        def visit(copies: list[Copy], totals: list[Accumulator]) -> None:
            self._visit(folds + [job for job in jobs if job not in folds], copies, totals, loops)

        totals = accumulators(any(split.tiles > 1 or split.chunk for split in loops))
        self.spread += loops
        self._descend(loops, [Copy({})], totals, visit, accumulators)
        del self.spread[len(self.spread) - len(loops) :]
        states = [total.get() for total in totals]
        for _ in range(lanes.bit_length() - 1):
            halves = [[tuple(self._half(v, upper, lanes) for v in s) for upper in (False, True)] for s in states]
            states, lanes = [total.merge(pair) for total, pair in zip(totals, halves, strict=True)], lanes // 2
        for split in reversed(loops) if folds else ():
            states = self.exchange.combine([(s, total.merge) for s, total in zip(states, totals, strict=True)], split)
        for (fold, env), state in zip(folds, states, strict=True):
            self.results[self._key(fold, env)] = scope, state
        if tiles:
            self.exchange.barrier()

    def _half(self, value: Value, upper: bool, lanes: int) -> Value:
        return self.m.half(self.m.widen(value, lanes), upper)

    def _storage(self, tile: Term, copy: int, lanes: int) -> Tensor:
        slots = self.formula.slots
        if (slots[tile], copy) in self.storage:
            self.exchange.barrier()
        else:
            size = max(volume(t.vars) for t in slots if slots[t] == slots[tile]) * lanes
            self.storage[slots[tile], copy] = local_array(self.m, "tile", tile.dtype, size)
        return self.storage[slots[tile], copy]

    def _descend(
        self,
        loops: Loops,
        copies: list[Copy],
        totals: list[Accumulator],
        visit: Callable[[list[Copy], list[Accumulator]], None],
        accumulators: Callable[[], list[Accumulator]],
    ) -> None:
        if not loops:
            return visit(copies, totals)
        m, split = self.m, loops[0]

        def trip(tile: Index, into: list[Accumulator]) -> None:
            self._descend(loops[1:], self._copies(copies, split, tile), into, visit, accumulators)

        # Only a fold needs to know that a tile is ragged, so only there does the last tile get code of its own.
        whole = split.extent // split.tile if totals else split.tiles
        first, count, is_last = ZERO, Index(whole), m.nonnegative(ZERO)
        if split.chunk:
            chunk, share = self.chunks[split.chunk], ceil_div(whole, split.chunk.extent)
            first, is_last = chunk * share, m.nonnegative(chunk - (split.chunk.extent - 1))
            count = (first * -1 + whole).clamp(share + 1)
        if (live := _live_tiles(split)).terms:
            count = count if split.chunk else live.clamp(whole + 1)
            is_last = m.apply("bitwise_and", is_last, m.nonnegative(live - (whole + 1)))
        if totals and 0 < split.block < count.high:
            with self._loop(Index(ceil_div(count.high, split.block))) as block:
                partials = accumulators()
                with self._loop((count - block * split.block).clamp(split.block + 1)) as step:
                    trip(m.narrow(first + block * split.block + step, whole), partials)
                for total, partial in zip(totals, partials, strict=True):
                    total.set(total.merge([total.get(), partial.get()]))
        elif whole:
            with self._loop(m.up_to(count.offset, split) if split.tiles > 1 and not count.terms else count) as step:
                trip(m.narrow(first + step, whole), totals)
        if whole < split.tiles:
            with m.when(is_last):
                trip(m.up_to(whole, split) if whole else ZERO, totals)

    def _visit(self, jobs: list[Job], copies: list[Copy], totals: list[Accumulator], loops: Loops) -> None:
        """One trip: every job at every copy."""
        m = self.m
        points = [[{**env, **copy.env} for copy in copies] for _, env in jobs]
        by_binder: dict[Term, list[Env]] = {}
        for (binder, _), envs in zip(jobs, points, strict=True):
            by_binder.setdefault(binder, []).extend(envs)
        for binder, every in by_binder.items():
            inner = [b for arg in binder.args for b in arg.binders if b in self.schedule.inner]
            self._run_ready(inner, [Copy(env) for env in every])
            look_ahead(m, self.tensors, self.nest, binder, every)
        found = {binder: iter(self.values(binder.args, every)) for binder, every in by_binder.items()}
        known = [[next(found[binder]) for _ in copies] for binder, _ in jobs]

        if totals:
            self._fold(totals, known, [holds(m, copy.fresh) for copy in copies], loops)

        writes: dict[tuple[Index, ...], list[tuple[Tensor, Index, Value]]] = {}
        for (binder, env), envs, values in list(zip(jobs, points, known, strict=True))[len(totals) :]:
            is_tile = binder.kind == "tile"
            tensor = self.results[self._key(binder, env)][1] if is_tile else self.tensors[binder.param]
            for point, value, copy in zip(envs, values, copies, strict=True):
                at = [point[var] for var in binder.vars]
                address = self._in_tile(binder, at, env) if is_tile else self.locate(binder.index[0], point, value)
                bounds = self._row_of(env).fresh + copy.fresh if self.is_masked and not is_tile else ()
                writes.setdefault(tuple(b for b in bounds if b.low < 0), []).append(
                    (tensor, address, value[binder.args[0]])
                )
        if writes:
            with m.when(self._is_leader()):
                for bounds, items in writes.items():
                    store_where(m, bounds, items)

    def _fold(
        self, totals: list[Accumulator], known: list[list[dict[Term, Value]]], counts: list[Value], loops: Loops
    ) -> None:
        """Add each copy's element to each total, where it `counts`."""
        m, states = self.m, [total.get() for total in totals]
        chained = len(totals) >= 4 or all(split.tiles == 1 for split in loops)
        # A CPU overlaps sums of products only if their steps alternate.
        take_turns = m.target.is_cpu and chained and len(totals) > 1 and all(t.fold.param == "dot" for t in totals)
        step = 1 if take_turns else len(counts)
        for first in range(0, len(counts), step):
            for k, total in enumerate(totals):
                around, m.source = m.source, total.fold.source
                some = list(zip(known[k], counts, strict=True))[first : first + step]
                elements = [(tuple(values[arg] for arg in total.fold.args), count) for values, count in some]
                states[k] = total.added(states[k], elements, in_order(total.fold, loops), chained)
                states[k][0].pinned |= first + step < len(counts)
                m.source = around
        for total, state in zip(totals, states, strict=True):
            total.set(state)

    def _row_of(self, env: Env) -> Copy:
        return next(copy for copy in self.row_copies if all(copy.env[var] == at for var, at in env.items()))

    def _is_leader(self) -> Value:
        """Whether this is the first of the work-items that are at the same point of every loop."""
        if math.prod(split.threads for split in self.spread) == self.m.group_size:
            return self.m.nonnegative(ZERO)
        own = sum((self._thread(split) * split.spacing for split in self.spread), ZERO)
        return self.m.nonnegative(own - self.m.thread)
