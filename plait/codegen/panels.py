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


class Axis(NamedTuple):
    """The part of a loop that one tile covers."""

    split: Split
    start: Index

    def at(self, local: Index) -> dict[Var, Index]:
        variables = self.split.vars
        return dict(zip(variables, unflatten(self.start + local, [var.extent for var in variables]), strict=True))

    def room(self, local: Index) -> Index:
        """An index that is negative past the end of the loop."""
        return (self.start + local) * -1 + (self.split.extent - 1)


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
    """Whether the largest array under `value` lies along `split` in memory, rather than along `other`."""
    loads = [t for t in walk([value]) if t.kind in ("load", "store")]
    address = max(loads, key=lambda t: t.param.size).index[0] if loads else ZERO
    mine, theirs = (abs(address.stride(s.vars[-1]) or 1 << 62) if s.vars else 1 << 63 for s in (split, other))
    return mine < theirs


def _guarded_load(value: Term) -> tuple[Term, list[tuple[Term, bool]]] | None:
    """The load that `value` is, where each condition has its wanted value. Elsewhere it is zero."""
    conditions = []
    while value.kind == "choose":
        zeros = [side.kind == "literal" and not any(side.param.bits) for side in value.args[1:]]
        if not any(zeros):
            return None
        conditions.append((value.args[0], zeros[1]))
        value = value.args[1 if zeros[1] else 2]
    return (value, conditions) if value.kind == "load" and not value.args else None


Divide = Callable[[Value], Sequence[Value]]
"""Gives the parts in which an operand is kept, each in a panel of its own."""


class Operand:
    """Copies tiles of `value` to panels, each work-item taking its share in the widest accesses that are aligned."""

    def __init__(self, evaluator: Evaluator, value: Term, env: Env, divide: Divide | None = None) -> None:
        self.evaluator, self.m, self.value, self.env, self.divide = evaluator, evaluator.m, value, env, divide

    def fetch(self, panel: Panel, rows: Axis, depth: Axis) -> Callable[[], None]:
        """Start reading a tile, with zeros past the end of `depth`. Gives the function that finishes the job."""
        m, across = self.m, runs_along(self.value, rows.split, depth.split)
        lanes = self._lanes(rows, depth, across, panel.rows if across else panel.depth)
        points = list(self._share(panel, across, lanes))
        envs = [{**self.env, **rows.at(row), **depth.at(k)} for row, k in points]
        inside = [m.nonnegative(depth.room(k)) for _, k in points]
        is_copy = across == panel.rows_fast and lanes * self.value.dtype.itemsize == CHUNK and not self.divide
        if is_copy and m.target.ptx >= 80 and panel.swizzled and (copies := self._copies(envs, inside)):
            for (row, k), (source, wanted) in zip(points, copies, strict=True):
                ptx.copy_async(
                    m, memory.lvalue(m, panel.tensor, panel.place(m, row, k) - lane_index(lanes)), source, wanted
                )
            return lambda: None
        found = self.evaluator.compute(self.value, envs)

        def finish() -> None:
            items = []
            for (row, k), value, counts in zip(points, found, inside, strict=True):
                value = m.apply("where", counts, value, 0)
                for position, part in enumerate(self.divide(value) if self.divide else [value]):
                    items += panel.moved(position * panel.size).items(m, row, k, part)
            memory.store(m, panel.tensor, items)

        return finish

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

    def _copies(self, envs: Sequence[Env], inside: Sequence[Value]) -> list[tuple[Value, Value]] | None:
        """If the tile is memory itself, or zeros: where each vector starts, and whether it is to be read."""
        m, guarded = self.m, _guarded_load(self.value)
        if guarded is None:
            return None
        load, conditions = guarded
        tensor, lanes, copies = self.evaluator.tensors[load.param], CHUNK // load.dtype.itemsize, []
        for env, wanted in zip(envs, inside, strict=True):
            for condition, value in conditions:
                (holds,) = self.evaluator.compute(condition, [env])
                wanted = m.apply("bitwise_and", wanted, holds if value else m.apply("invert", holds))
            first = load.index[0].substitute(env) - lane_index(lanes)
            if wanted.lanes > 1 or lane_of(first) or not first.multiple_of(lanes) or tensor.size % lanes:
                return None
            copies.append((memory.lvalue(m, tensor, (first // lanes).clamp(tensor.size // lanes) * lanes), wanted))
        return copies
