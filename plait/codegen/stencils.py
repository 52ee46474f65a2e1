"""Runs a stencil: slides along one axis, computing each stage's next line from the last few of those before it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from plait.codegen import memory
from plait.codegen.collectives import WARP, local_array, shuffle
from plait.codegen.loops import NestEvaluator
from plait.codegen.machine import Machine, lane_index
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.codegen.terms import Env
from plait.ir.formula import Term
from plait.ir.graph import post_order
from plait.ir.index import ZERO, Index, Var, flatten, unflatten
from plait.ir.node import Node
from plait.ir.schedule import Nest, Split, ceil_div
from plait.ir.stages import Window, origin, recalls, shifts, window_of, windows
from plait.ir.target import CACHE_LINE

Part = tuple[Term, tuple[int, ...]]
"""A stage, at one position along its axes that have no window."""
_WIDEST_PREFETCHED_STEP = 4
_LINE = Var("line", 0)
"""In an environment, which of the lines that one step computes is meant."""


class _Stencil(NestEvaluator):
    def __init__(self, m: Machine, tensors: Mapping[Node, Tensor], nest: Nest) -> None:
        super().__init__(m, tensors, nest)
        self.stages, self.stream = self.formula.of_kind("tile"), self.schedule.stream
        axes = windows(self.stages[0])
        splits = {split.vars[0]: split for split in self.schedule.rows}
        self.sliding = splits[self.stream] if self.stream else Split(())
        self.plane = {row: split for row, split in splits.items() if row in axes and row != self.stream}
        self.last = next(reversed(self.plane))
        self.written = [row for row in splits if row not in axes]
        self.ages = dict.fromkeys(self.stages, 0)
        """How many lines before its newest one each stage must keep."""
        for binder in (*self.stages, *self.formula.stores):
            for read in recalls(binder):
                self.ages[read.args[0]] = max(self.ages[read.args[0]], self._age(read))
        self.starts: dict[Var, Index] = {}

    def _age(self, read: Term) -> int:
        return sum(own.high - needed.high for own, needed in shifts(read) if own.row == self.stream)

    def _window(self, binder: Term, row: Var | None) -> Window:
        return windows(binder).get(row, Window(row)) if row else Window(_LINE)

    @contextmanager
    def _slide(self, at: Mapping[Var, Index]) -> Iterator[tuple[Index, Index]]:
        """Gives the count of lines since the stretch began, negative while the lines fill, and the output's row."""
        split, m = self.sliding, self.m
        if not self.stream:
            yield ZERO, ZERO
            return
        length = min(split.steps * split.unroll, split.extent)
        first = m.at_most(at[self.stream] * length, split.extent - length)
        warm_up = max(self._window(stage, self.stream).width for stage in self.stages)
        steps = ceil_div(length + warm_up, split.unroll)
        with self._loop(Index(steps)) as step:
            line = step * split.unroll + (length - steps * split.unroll)
            yield line, first + line

    def _groups(self, group: Index) -> dict[Var, Index]:
        rows = self.schedule.rows
        return dict(zip((s.vars[0] for s in rows), unflatten(group, [s.groups for s in rows]), strict=True))

    def _points(self, binder: Term, place: Mapping[Var, Index], line: int) -> Iterator[tuple[tuple[int, ...], Env]]:
        """The settings of the binder's variables. `place` has each window's position, before any wrapping."""
        plain = [var for var in binder.vars if not isinstance(var.name, Window)] if binder.vars else self.written
        env = {_LINE: Index(line)}
        for var in [var for var in binder.vars if var not in plain] or list(place):
            window = window_of(var)
            env[var] = place[window.row] % var.extent if window.wraps else place[window.row]
        for part in itertools.product(*(range(var.extent) for var in plain)):
            yield part, env | dict(zip(plain, map(Index, part), strict=True))

    def _key(self, binder: Term, env: Env) -> tuple[object, ...]:
        return (*super()._key(binder, env), env.get(_LINE))

    def _given(self, binder: Term, env: Env) -> Env:
        return env

    @staticmethod
    def _part(read: Term, at: Sequence[Index]) -> Part:
        stage = read.args[0]
        plain = [(var, i) for var, i in zip(stage.vars, at, strict=True) if not isinstance(var.name, Window)]
        return stage, tuple(index.clamp(var.extent).offset for var, index in plain)


class RegisterStencil(_Stencil):
    """Each work-item holds a few columns of every line, and gets its neighbours' from the work-items beside it."""

    def run(self, group: Index) -> None:
        m, at, lanes = self.m, self._groups(group), self.plane[self.last].lanes
        inside, m.unpacks = m.nonnegative(ZERO), True
        for row, split in self.plane.items():
            own, (before, after) = self._thread(split) * split.lanes, split.halo
            self.starts[row] = at[row] * (split.tile - before - after) + own - before
            for bound in (own - before, own * -1 + (split.tile - after - 1), self.starts[row] * -1 + (row.extent - 1)):
                inside = m.apply("bitwise_and", inside, m.nonnegative(bound))
        kept: dict[Part, list[Value]] = {}
        for stage in self.stages:
            for part in itertools.product(*(range(v.extent) for v in stage.vars if not isinstance(v.name, Window))):
                zero = m.widen(m.constant(0, stage.dtype), lanes)
                kept[stage, part] = [m.variable("line", zero) for _ in range(self.ages[stage])]
        with self._slide(at) as (line, front):
            self.lines = {part: [m.read(variable) for variable in variables] for part, variables in kept.items()}
            self.moved: dict[tuple[Value, tuple[int, ...]], Value] = {}
            for stage in self.stages:
                points = [point for k in range(self.sliding.unroll) for point in self._held(stage, front, k)]
                self._exchange(stage, [env for _, env in points])
                for (part, _), value in zip(
                    points, self.compute(stage.args[0], [env for _, env in points]), strict=True
                ):
                    self.lines[stage, part].append(m.widen(value, lanes))
            for store in self.formula.stores:
                for k in range(self.sliding.unroll):
                    envs = [env for _, env in self._held(store, front, k)]
                    self._exchange(store, envs)
                    self._store(store, envs, m.apply("bitwise_and", inside, m.nonnegative(line + k)))
            for key, variables in kept.items():
                for variable, value in zip(variables, self.lines[key][self.sliding.unroll :], strict=True):
                    m.assign(variable, value)

    def _held(self, binder: Term, row: Index, line: int) -> Iterator[tuple[tuple[int, ...], Env]]:
        place = {
            axis: self.starts[axis] + origin(binder, axis, split.lanes) + lane_index(split.lanes)
            for axis, split in self.plane.items()
        }
        if self.stream:
            place[self.stream] = row + line + self._window(binder, self.stream).high
        return self._points(binder, place, line)

    def _store(self, store: Term, envs: Sequence[Env], inside: Value) -> None:
        m, lanes, tensor = self.m, self.plane[self.last].lanes, self.tensors[store.param]
        items = list(
            zip((store.index[0].substitute(env) for env in envs), self.compute(store.args[0], envs), strict=True)
        )
        if self.last.extent % lanes == 0:
            with m.when(inside):
                return memory.store(m, tensor, items)
        (lane,) = lane_index(lanes).free
        for k in range(lanes):
            with m.when(
                m.apply("bitwise_and", inside, m.nonnegative(self.starts[self.last] * -1 + (self.last.extent - 1 - k)))
            ):
                memory.store(m, tensor, [(m.at_lane(address, lane, k), m.lane(value, k)) for address, value in items])

    def _sources(self, read: Term, at: Sequence[Index], env: Env) -> tuple[Value, list[tuple[tuple[int, ...], int]]]:
        """The line that `read` takes from, and for each lane the distance to the work-item and the lane that has it."""
        stage, lanes = read.args[0], self.plane[self.last].lanes
        line = self.lines[self._part(read, at)][self.ages[stage] + env[_LINE].offset - self._age(read)]
        offsets = {}
        for own, needed in shifts(read):
            if split := self.plane.get(own.row):
                shift = needed.high - self._window(self.reader, own.row).high
                offsets[own.row] = (
                    shift + origin(self.reader, own.row, split.lanes) - origin(stage, own.row, split.lanes)
                )
        slow = tuple(offsets[row] for row in self.plane if row != self.last)
        return line, [
            ((*slow, (offsets[self.last] + k) // lanes), (offsets[self.last] + k) % lanes) for k in range(lanes)
        ]

    def _shuffles(self, distance: tuple[int, ...]) -> bool:
        threads = self.plane[self.last].threads
        return bool(self.m.target.ptx) and not any(distance[:-1]) and WARP % threads == self.m.group_size % WARP == 0

    def _exchange(self, reader: Term, envs: Sequence[Env]) -> None:
        """Fetch what `reader` needs from other work-items through local memory, unless shuffles will do."""
        m, self.reader = self.m, reader
        wanted: dict[Value, dict[tuple[int, ...], None]] = {}
        for read, env in itertools.product(recalls(reader), envs):
            loops = sorted(read.free - env.keys(), key=str)
            for trip in itertools.product(*(range(var.extent) for var in loops)):
                full = {**env, **dict(zip(loops, map(Index, trip), strict=True))}
                line, sources = self._sources(read, [index.substitute(full) for index in read.index], env)
                for distance, _ in sources:
                    if any(distance) and not self._shuffles(distance) and (line, distance) not in self.moved:
                        wanted.setdefault(line, {})[distance] = None
        pending = [(line,) for line in wanted]
        while pending:
            lines = [line for (line,) in self.exchange.batch(pending)]
            for line, fetch in zip(lines, self.exchange.publish(lines), strict=True):
                for distance in wanted[line]:
                    apart = sum(d * split.spacing for d, split in zip(distance, self.plane.values(), strict=True))
                    self.moved[line, distance] = fetch((m.thread + apart).clamp(m.group_size))
            pending = pending[len(lines) :]

    def recall(self, t: Term, at: Sequence[Index], env: Env) -> Value:
        m, (line, sources) = self.m, self._sources(t, at, env)
        if not any(sources[0][0]) and sources[0][1] == 0:
            return line
        scalars = []
        for distance, k in sources:
            if not any(distance) or not self._shuffles(distance):
                scalars.append(m.lane(self.moved[line, distance] if any(distance) else line, k))
                continue
            key = m.lane(line, k), distance
            if key not in self.moved:
                self.moved[key] = shuffle(m, key[0], "down" if distance[-1] > 0 else "up", abs(distance[-1]))
            scalars.append(self.moved[key])
        return m.pack(scalars)

    def _worth_branching(self, *_: object) -> bool:
        """Never, since every work-item must take part in a shuffle."""
        return False


class CacheStencil(_Stencil):
    """Each stage has a ring of lines in local memory, and a loop of its own that fills the next."""

    def run(self, group: Index) -> None:
        m, at = self.m, self._groups(group)
        self.lengths = {row: min(split.steps * split.tile, row.extent) for row, split in self.plane.items()}
        for row, length in self.lengths.items():
            self.starts[row] = m.at_most(at[row] * length, row.extent - length)
        self.rings: dict[Term, tuple[Tensor, list[int]]] = {}
        for stage in self.stages:
            shape = [self._span(stage, row) for row in self.plane]
            shape[-1] += self.plane[self.last].tile
            shape = [v.extent for v in stage.vars if not isinstance(v.name, Window)] + [
                self.ages[stage] + self.sliding.unroll,
                *shape,
            ]
            self.rings[stage] = local_array(m, "lines", stage.dtype, math.prod(shape)), shape
        sweeps: dict[object, list[Term]] = {}
        for binder in sorted((*self.stages, *self.formula.stores), key=lambda b: (b.kind == "store", b.phase)):
            key = (binder.phase, *windows(binder).values()) if binder.kind == "tile" else ()
            sweeps.setdefault(key, []).append(binder)
        with self._slide(at) as (self.line, front):
            for turn, binders in enumerate(sweeps.values()):
                self.wanted = list(self._next_lines(front))[turn :: len(sweeps)]
                early = self._window(binders[0], self.stream).width
                with m.when(m.nonnegative(self.line + early + (self.sliding.unroll - 1))):
                    self._fill(binders, front)

    def _next_lines(self, front: Index) -> Iterator[tuple[Term, Term, Index]]:
        """What the next step is the first to read: each binder, load and row. The sweeps share their fetching."""
        newest: dict[Node, tuple[Term, Term]] = {}
        for binder in (*self.formula.stores, *reversed(self.stages)) if self.stream else ():
            loads = [
                t for t in post_order(binder.args, lambda t: () if t.kind == "tile" else t.args) if t.kind == "load"
            ]
            newest |= {t.param: (binder, t) for t in sorted(loads, key=lambda t: t.index[0].offset) if not t.args}
        for line, (binder, load) in itertools.product(range(self.sliding.unroll), newest.values()):
            yield binder, load, front + (self.sliding.unroll + line + self._window(binder, self.stream).high)

    def _prefetch(self, slow: Mapping[Var, Index], firsts: Sequence[Index]) -> None:
        for binder, load, row in self.wanted:
            inside = {**slow, self.last: firsts[0]}
            place = {axis: self.starts[axis] + at + self._window(binder, axis).low for axis, at in inside.items()}
            _, env = next(self._points(binder, {**place, self.stream or self.last: row}, 0))
            along = [var for var in load.free if window_of(var).row == self.last]
            step = abs(load.index[0].stride(along[0]) or 1) if along else 0
            if load.free <= env.keys() and step <= _WIDEST_PREFETCHED_STEP:
                count = len(firsts) * self.plane[self.last].lanes * step
                for offset in range(0, count, CACHE_LINE // load.dtype.itemsize):
                    memory.prefetch(self.m, self.tensors[load.param], load.index[0].substitute(env) + offset)

    def _span(self, binder: Term, row: Var) -> int:
        """How much of an axis a binder computes. A stage rounds that up to whole vectors."""
        length, lanes = self.lengths[row] + self._window(binder, row).width, self.plane[row].lanes
        return ceil_div(length, lanes) * lanes if binder.kind == "tile" else length

    def _fill(self, binders: Sequence[Term], row: Index) -> None:
        m, first, split = self.m, binders[0], self.plane[self.last]
        with ExitStack() as loops:
            slow = {axis: loops.enter_context(m.loop(Index(self._span(first, axis)))) for axis in list(self.plane)[:-1]}
            span = self._span(first, self.last)
            with m.loop(Index(span // split.tile)) as step:
                self._vectors(binders, row, slow, [step * split.tile + k * split.lanes for k in range(split.unroll)])
            rest = range(span // split.tile * split.tile, span, split.lanes)
            if rest:
                self._vectors(binders, row, slow, [Index(min(start, span - split.lanes)) for start in rest])

    def _vectors(self, binders: Sequence[Term], row: Index, slow: Mapping[Var, Index], firsts: Sequence[Index]) -> None:
        m, lane = self.m, lane_index(self.plane[self.last].lanes)
        writes = []
        self._prefetch(slow, firsts)
        for binder in binders:
            self.reader, points = binder, []
            for line, first in itertools.product(range(self.sliding.unroll), firsts):
                inside = {**slow, self.last: first + lane}
                place = {a: self.starts[a] + index + self._window(binder, a).low for a, index in inside.items()}
                if self.stream:
                    # While the lines fill, a store that has nothing to write yet writes what a later step overwrites.
                    ahead = row + line + self._window(binder, self.stream).high
                    early = self.line + line if binder.kind == "store" else ZERO
                    place[self.stream] = ahead - early + early.clamp(early.high + 1)
                points += [(part, line, inside, env) for part, env in self._points(binder, place, line)]
            envs = [{**env, **{Var(axis, 0): index for axis, index in inside.items()}} for *_, inside, env in points]
            for (part, line, inside, env), value in zip(points, self.compute(binder.args[0], envs), strict=True):
                if binder.kind == "store":
                    writes.append((self.tensors[binder.param], binder.index[0].substitute(env), value))
                else:
                    writes.append((self.rings[binder][0], self._in_ring((binder, part), line, inside), value))
        for tensor in dict.fromkeys(tensor for tensor, _, _ in writes):
            memory.store(m, tensor, [(address, value) for own, address, value in writes if own is tensor])

    def _in_ring(self, part: Part, line: int, inside: Mapping[Var, Index]) -> Index:
        shape = self.rings[part[0]][1]
        slot = (self.line + line) % shape[len(part[1])]
        return flatten((*map(Index, part[1]), slot, *inside.values()), shape)

    def recall(self, t: Term, at: Sequence[Index], env: Env) -> Value:
        stage = t.args[0]
        offsets = {own.row: needed.low - own.low for own, needed in shifts(t)}
        inside = {row: env[Var(row, 0)] + offsets[row] for row in self.plane}
        address = self._in_ring(self._part(t, at), env[_LINE].offset - self._age(t), inside)
        return memory.load(self.m, self.rings[stage][0], address)
