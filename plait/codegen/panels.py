"""The tiles of a product's operands in a GPU's local memory: their layouts, and how a work-group fills them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from plait.codegen import memory, ptx
from plait.codegen.machine import Machine, lane_index, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.codegen.terms import Env, Evaluator
from plait.ir.formula import Term, walk
from plait.ir.index import ZERO, Index, Var, unflatten
from plait.ir.schedule import Split, ceil_div

LINE = 128
"""Bytes in one line of a swizzled panel."""
CHUNK = 16
_PADDING = 16
_ANY = Index.of(Var("tile", 1 << 20))


class Axis(NamedTuple):
    """The part of a loop that one tile covers."""

    split: Split
    start: Index
    order: Callable[[Index], Index] = lambda local: local
    """Which of its elements stands at each place of the tile."""

    def at(self, local: Index) -> dict[Var, Index]:
        variables, place = self.split.vars, self.start + self.order(local)
        return dict(zip(variables, unflatten(place, [var.extent for var in variables]), strict=True))

    def room(self, local: Index) -> Index:
        """An index that is negative past the end of the loop."""
        return (self.start + self.order(local)) * -1 + (self.split.extent - 1)


class Panel(NamedTuple):
    """`rows` by `depth` elements of `tensor`.

    A swizzled panel is cut into lines along its fast axis. The chunks of a line are permuted by the line's number, as
    tensor cores expect, so that eight neighbouring lines can be read at one column without a bank conflict.
    """

    tensor: Tensor
    start: Index
    rows: int
    depth: int
    rows_fast: bool
    swizzled: bool
    filled: Index | None = None
    """How much of the depth lies inside the operand, where that is known."""

    @property
    def size(self) -> int:
        slow, fast = (self.depth, self.rows) if self.rows_fast else (self.rows, self.depth)
        itemsize = self.tensor.dtype.itemsize
        return (
            slow * (ceil_div(fast * itemsize, LINE) * LINE if self.swizzled else fast * itemsize + _PADDING) // itemsize
        )

    def moved(self, offset: Index | int) -> Panel:
        return self._replace(start=self.start + offset)

    def place(self, m: Machine, row: Index, k: Index) -> Index:
        slow, fast, lines = (k, row, self.depth) if self.rows_fast else (row, k, self.rows)
        if not self.swizzled:
            return self.start + slow * (self.size // lines) + fast
        if (lane := lane_of(slow)) is not None:
            raise AssertionError(f"{lane} runs across the lines of a swizzled panel")
        line, chunk = (n // self.tensor.dtype.itemsize for n in (LINE, CHUNK))
        column, turn = fast // chunk % (line // chunk), slow % (line // chunk)
        if turn != ZERO:
            column = m.named(m.apply("bitwise_xor", m.index(column), m.index(turn)), line // chunk)
        return self.start + (fast // line * lines + slow) * line + column * chunk + fast % chunk

    def read(self, m: Machine, row: Index, k: Index) -> Value:
        if self.swizzled and not self.rows_fast and (lane := lane_of(row)):
            return m.pack([self.read(m, m.at_lane(row, lane, j), k) for j in range(lane.extent)])
        return memory.load(m, self.tensor, self.place(m, row, k))

    def items(self, m: Machine, row: Index, k: Index, value: Value) -> list[tuple[Index, Value]]:
        """The stores that put `value` there."""
        if (lane := lane_of(k if self.rows_fast else row)) is None:
            return [(self.place(m, row, k), value)]
        places = (self.place(m, m.at_lane(row, lane, j), m.at_lane(k, lane, j)) for j in range(lane.extent))
        return [(place, m.lane(value, j)) for j, place in enumerate(places)]


def runs_along(value: Term, split: Split, other: Split) -> bool:
    """Whether a store, or the largest array under a value, lies along `split` in memory rather than along `other`."""
    loads = [value] if value.kind == "store" else [t for t in walk([value]) if t.kind == "load"]
    address = max(loads, key=lambda t: t.param.size).index[0] if loads else ZERO
    mine, theirs = (abs(address.stride(s.vars[-1]) or 1 << 62) if s.vars else 1 << 63 for s in (split, other))
    return mine < theirs


def _guarded_load(value: Term) -> tuple[Term, list[tuple[Term, bool]]]:
    """What `value` is where each condition has its wanted value. Elsewhere it is zero."""
    conditions = []
    while value.kind == "choose":
        zeros = [side.kind == "literal" and not any(side.param.bits) for side in value.args[1:]]
        if not any(zeros):
            break
        conditions.append((value.args[0], zeros[1]))
        value = value.args[1 if zeros[1] else 2]
    return value, conditions


Divide = Callable[[Value], Sequence[Value]]
"""Gives the parts in which an operand is kept, each in a panel of its own."""


class Operand:
    """Brings tiles of `value` to panels, each work-item taking its share in the widest accesses that are aligned.

    `axes` gives a tile's rows and depth. Past the end of the depth a panel holds zeros.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        value: Term,
        env: Env,
        panel: Panel,
        axes: Callable[[Index], tuple[Axis, Axis]],
        divide: Divide | None = None,
    ) -> None:
        self.evaluator, self.m, self.value, self.env = evaluator, evaluator.m, value, env
        self.panel, self.axes, self.divide = panel, axes, divide
        rows, depth = axes(_ANY)
        across = runs_along(value, rows.split, depth.split)
        self.lanes = self._lanes(rows, depth, across, panel.rows if across else panel.depth)
        self.points = list(self._share(panel, across, self.lanes))
        fits = across == panel.rows_fast and self.lanes * value.dtype.itemsize == CHUNK and panel.swizzled
        self.in_background = fits and not divide and self.m.target.ptx >= 80 and self._is_memory()
        """Whether `copy` serves. Otherwise a tile passes through registers, by `read` and `write`."""

    def in_slot(self, slot: Index) -> Panel:
        return self.panel.moved(slot * (self.panel.size * (2 if self.divide else 1)))

    def holding(self, tile: Index, slot: Index) -> Panel:
        depth = self.axes(tile)[1]
        return self.in_slot(slot)._replace(filled=(depth.room(ZERO) + 1).clamp(self.panel.depth + 1))

    def _envs(self, tile: Index) -> list[Env]:
        rows, depth = self.axes(tile)
        return [{**self.env, **rows.at(row), **depth.at(k)} for row, k in self.points]

    def bring(self, tile: Index, slot: Index) -> None:
        if self.in_background:
            self.copy(tile, slot)
        else:
            self.write(tile, slot, self.read(tile))

    def read(self, tile: Index) -> list[Value]:
        return self.evaluator.compute(self.value, self._envs(tile))

    def write(self, tile: Index, slot: Index, values: Sequence[Value]) -> None:
        m, panel, depth, items = self.m, self.in_slot(slot), self.axes(tile)[1], []
        for (row, k), value in zip(self.points, values, strict=True):
            value = m.apply("where", m.nonnegative(depth.room(k)), value, 0)
            for position, part in enumerate(self.divide(value) if self.divide else [value]):
                items += panel.moved(position * panel.size).items(m, row, k, part)
        memory.store(m, panel.tensor, items)

    def copy(self, tile: Index, slot: Index, left: Index = ZERO) -> None:
        """Start bringing a tile, unless `left` is negative."""
        m, panel, (rows, depth), lanes = self.m, self.in_slot(slot), self.axes(tile), self.lanes
        load, conditions = _guarded_load(self.value)
        tensor = self.evaluator.tensors[load.param]
        for (row, k), env in zip(self.points, self._envs(tile), strict=True):
            # Rows past the end would all read the array's last bytes, and queue for them.
            wanted, first_row = m.nonnegative(depth.room(k)), m.at_lane(row, lane, 0) if (lane := lane_of(row)) else row
            for bound in (rows.room(first_row), left):
                wanted = m.apply("bitwise_and", wanted, m.nonnegative(bound))
            for condition, value in conditions:
                (holds,) = self.evaluator.compute(condition, [env])
                wanted = m.apply("bitwise_and", wanted, holds if value else m.apply("invert", holds))
            first = (load.index[0].substitute(env) // lanes).clamp(tensor.size // lanes) * lanes
            to = memory.lvalue(m, panel.tensor, panel.place(m, row, k) - lane_index(lanes))
            ptx.copy_async(m, to, memory.lvalue(m, tensor, first), wanted)

    def _is_memory(self) -> bool:
        """Whether each vector is an aligned run of one array, or all zeros."""
        load, conditions = _guarded_load(self.value)
        tests = walk(condition for condition, _ in conditions)
        if load.kind != "load" or load.args or load.param.size % self.lanes or any(t.kind == "load" for t in tests):
            return False
        env, depth = self._envs(_ANY)[0], self.axes(_ANY)[1]
        bounds = [depth.room(self.points[0][1]), *(t.index[0].substitute(env) for t in tests if t.index)]
        return not lane_of(*(bound // self.lanes for bound in bounds))

    def _lanes(self, rows: Axis, depth: Axis, across: bool, extent: int) -> int:
        loads = [t for t in walk([self.value]) if t.kind == "load" and not t.args]
        lanes = min(CHUNK // self.value.dtype.itemsize, extent & -extent)
        while loads and lanes > 1:
            fast = Index.of(Var("vector", extent // lanes)) * lanes + lane_index(lanes)
            slow = Index.of(Var("line", 1 << 10))
            env = {**self.env, **rows.at(fast if across else slow), **depth.at(slow if across else fast)}
            address = max(loads, key=lambda t: t.param.size).index[0].substitute(env)
            if (address - lane_index(lanes)).multiple_of(lanes) and not lane_of(address - lane_index(lanes)):
                break
            lanes //= 2
        return lanes

    def _share(self, panel: Panel, across: bool, lanes: int) -> Iterator[tuple[Index, Index]]:
        """This work-item's vectors. Where the panel runs the other way, they are neighbours, and are stored as such."""
        m, (fast, slow) = self.m, (panel.rows, panel.depth) if across else (panel.depth, panel.rows)
        deep = 1
        while across != panel.rows_fast and 2 * deep * lanes * m.group_size <= fast * slow:
            if 2 * deep * self.value.dtype.itemsize > CHUNK or slow % (2 * deep):
                break
            deep *= 2
        shape = [slow // deep, fast // lanes]
        flipped = deep > 1 and lanes > 1 and shape[0] < shape[1]
        for first in range(0, shape[0] * shape[1], m.group_size):
            unit = (m.thread + first) % (shape[0] * shape[1])
            line, vector = unflatten(unit, shape[::-1])[::-1] if flipped else unflatten(unit, shape)
            for j in range(deep):
                point = line * deep + j, vector * lanes + lane_index(lanes)
                yield (point[1], point[0]) if across else point
