"""The three tiers that multiply two panels on a GPU: plain FMAs, `mma.sync` and `wgmma`.

An engine holds a work-group's tile of totals, of which each work-item has some *cells*. The tensor-core engines keep
their layouts on a device without PTX and multiply as the plain one does, so their schedules are tested anywhere.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from plait.codegen import memory, ptx
from plait.codegen.collectives import WARP
from plait.codegen.ctext import Code, register_dtype, type_name
from plait.codegen.machine import Machine, lane_index
from plait.codegen.memory import Tensor
from plait.codegen.panels import CHUNK, LINE, Panel
from plait.codegen.statements import Value
from plait.ir.index import ZERO, Index
from plait.ir.schedule import Split
from plait.ir.spec import FLOAT32, FLOAT64, INT32, DType, is_half, wide_dtype

Step = Callable[[Value, Value, Value], Value]
"""Gives a total after one more element of each operand."""
Chores = Sequence[Callable[[], None]]
_TF32_BITS = -1 << 13
_BITS_OF_ONE = 0xBF800000 - (1 << 32)
"""Those of -1.0, which leave 1.0 or -1.0 of an infinity."""


def reinterpret(m: Machine, value: Value, dtype: DType) -> Value:
    lanes = value.lanes * value.dtype.itemsize // dtype.itemsize
    return m.emit(Code(f"as_{type_name(dtype, lanes)}({{0}})"), value, dtype=dtype, lanes=lanes)


def split_tf32(m: Machine, value: Value) -> list[Value]:
    """A high and a low part of 11 bits each. They have one sign, so that an overflow gives infinity and not NaN.

    An infinity goes in the low part, which meets only the other operand's high part, and so no zero of our making.
    """
    finite = m.apply("less", m.apply("absolute", value), float("inf"))
    mask = m.apply("where", finite, m.constant(_TF32_BITS, INT32), _BITS_OF_ONE)
    high = reinterpret(m, m.apply("bitwise_and", reinterpret(m, value, INT32), mask), FLOAT32)
    # Tensor cores drop the last 13 bits, which takes off this much on average.
    return [high, m.apply("multiply", m.apply("subtract", value, high), 1 + 0.7 * 2.0**-11 * bool(m.target.ptx))]


class Engine:
    """Plain FMAs on register tiles."""

    swizzled = False

    def __init__(self, m: Machine, rows: Split, columns: Split, dtype: DType, parts: int = 1) -> None:
        self.m, self.dtype, self.parts = m, dtype, parts
        self.wide = wide_dtype(dtype)
        self.rows, self.columns = self._arrange(rows, columns)
        """The cells are every pair of these, row by row. A column index has lanes."""
        self.lanes, self.width = columns.lanes, columns.tile
        self._declare()

    def _arrange(self, rows: Split, columns: Split) -> tuple[list[Index], list[Index]]:
        down, along, lanes = self.m.thread // columns.threads, self.m.thread % columns.threads, columns.lanes
        run = min(rows.unroll, CHUNK // self.wide.itemsize, 4)
        self.team = Split((), threads=columns.threads)
        """The work-items that share a row."""
        return (
            [(down + u // run * rows.threads) * run + u % run for u in range(rows.unroll)],
            [(along + j * columns.threads) * lanes + lane_index(lanes) for j in range(columns.unroll)],
        )

    @property
    def cells(self) -> list[tuple[Index, Index]]:
        return list(itertools.product(self.rows, self.columns))

    def zeros(self) -> list[Value]:
        return [self.m.widen(self.m.constant(0, self.wide), self.lanes)] * len(self.cells)

    def _declare(self) -> None:
        self.variables = [self.m.variable("acc", zero) for zero in self.zeros()]

    def get(self) -> list[Value]:
        return [self.m.read(variable) for variable in self.variables]

    def set(self, values: Sequence[Value]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            self.m.assign(variable, self.m.widen(value, self.lanes))

    def lies_along_rows(self, in_memory: bool, is_left: bool) -> bool:
        """Whether an operand's panel has its rows side by side, given whether its array has."""
        return True

    def terms(self, right: Panel) -> list[tuple[int, Panel]]:
        """The products to add up, the smallest first: a part of the left operand, and the panel that it meets."""
        return [(0, right.moved(right.size)), (1, right)] * (self.parts - 1) + [(0, right)]

    def split(self, value: Value) -> list[Value]:
        """An operand's parts. The right one is split on its way to its panels, and the left one after it is read."""
        return split_tf32(self.m, value) if self.parts > 1 else [value]

    def multiply(
        self, left: Panel, right: Panel, chores: Chores = (), fresh: bool = False, pending: int = 0, first: Chores = ()
    ) -> None:
        """Add the product of two panels to the totals, or replace them if `fresh`, and do `chores` when it suits.

        So many of the last products may still be under way afterwards.
        """
        self._compute(left, right, fresh)
        for chore in chores:
            chore()

    def _compute(self, left: Panel, right: Panel, fresh: bool) -> None:
        m = self.m
        if fresh:
            self.set(self.zeros())
        unroll = 1 if self.swizzled else math.gcd(left.depth, 16)
        for part, b in self.terms(right):
            with m.loop(Index(left.depth // unroll)) as step:
                totals = self.get()
                for k in (step * unroll + j for j in range(unroll)):
                    pairs = [(self.split(left.read(m, r, k))[part], b.read(m, c, k)) for r, c in self.cells]
                    totals = [m.multiply_add(*pair, total) for pair, total in zip(pairs, totals, strict=True)]
                self.set(totals)

    def settle(self, pending: int = 0) -> None:
        """Wait for all products but the last so many."""

    def takes_registers(self) -> bool:
        """Whether `add_cells` works."""
        return False

    def add_cells(self, left: Sequence[Value], right: Panel, chores: Chores = ()) -> None:
        """Add a product whose left operand is the cells of another engine with the same rows."""
        raise NotImplementedError

    def cell_order(self, k: Index) -> Index:
        """Which column of those cells meets place `k` along the right panel's depth."""
        return k


class Pairs(Engine):
    """The same tiles, with any `step` in place of the FMA. It stops where the operands do, as zeros would count."""

    def __init__(
        self, m: Machine, rows: Split, columns: Split, dtype: DType, identity: Value, step: Step, depth: int
    ) -> None:
        self.identity, self.step, self.unroll = identity, step, math.gcd(depth, 8)
        super().__init__(m, rows, columns, dtype)

    def zeros(self) -> list[Value]:
        return [self.m.widen(self.identity, self.lanes)] * len(self.cells)

    def _compute(self, left: Panel, right: Panel, fresh: bool) -> None:
        m, unroll = self.m, math.gcd(self.unroll, right.depth)
        if fresh:
            self.set(self.zeros())
        assert right.filled is not None
        with m.loop(right.filled // unroll) as trip:
            totals = self.get()
            for k in (trip * unroll + j for j in range(unroll)):
                cells = zip(self.cells, totals, strict=True)
                totals = [self.step(left.read(m, r, k), right.read(m, c, k), total) for (r, c), total in cells]
            self.set(totals)


class Mma(Engine):
    """Each warp multiplies blocks of 16 by 8. Four work-items share a row of a block, each with two columns."""

    swizzled = True

    def _arrange(self, rows: Split, columns: Split) -> tuple[list[Index], list[Index]]:
        thread, warps = self.m.thread, rows.threads // 8
        self.top, self.left = thread // WARP % warps * (8 * rows.unroll), thread // WARP // warps * (8 * columns.unroll)
        self.team = Split((), threads=4)
        return (
            [self.top + thread // 4 % 8 + 8 * u for u in range(rows.unroll)],
            [self.left + thread % 4 * 2 + 8 * j + lane_index(2) for j in range(columns.unroll)],
        )

    def lies_along_rows(self, in_memory: bool, is_left: bool) -> bool:
        return in_memory and (self.dtype != FLOAT32 or (is_left and self.parts > 1))

    def takes_registers(self) -> bool:
        return bool(self.m.target.ptx)

    def cell_order(self, k: Index) -> Index:
        if is_half(self.dtype) or not self.takes_registers():
            return k
        per_line = LINE // self.dtype.itemsize
        line, item, pair, j = k // per_line, k % per_line // (per_line // 4), k % (per_line // 4) // 2, k % 2
        return line * per_line + self._shuffled(item, pair) * 8 + item * 2 + j

    def _shuffled(self, item: Index, pair: Index) -> Index:
        """This order of float64's pairs meets no bank twice, whichever way round the panel lies. It undoes itself."""
        return (item // 2 + pair) % 2 if self.dtype == FLOAT64 else pair

    def _compute(self, left: Panel, right: Panel, fresh: bool) -> None:
        if not self.m.target.ptx:
            return super()._compute(left, right, fresh)
        tops = [self.top + 16 * i for i in range(len(self.rows) // 2)]
        self._add(lambda step: [self._left(left, top, step) for top in tops], right, fresh)

    def add_cells(self, left: Sequence[Value], right: Panel, chores: Chores = ()) -> None:
        self._add(lambda step: self._as_left(left, step), right, False)
        for chore in chores:
            chore()

    def _add(self, lefts: Callable[[int], list[Value]], right: Panel, fresh: bool) -> None:
        totals = self._blocks(self.zeros() if fresh else self.get())
        for (part, b), step in itertools.product(self.terms(right), range(right.depth // ptx.step(self.dtype))):
            totals = self._multiply(totals, [self._part(words, part) for words in lefts(step)], b, step)
        self._set_blocks(totals)

    def _part(self, words: Value, part: int) -> Value:
        if self.parts == 1:
            return words
        return reinterpret(self.m, self.split(reinterpret(self.m, words, FLOAT32))[part], INT32)

    def _as_left(self, cells: Sequence[Value], step: int) -> list[Value]:
        """Two neighbouring blocks of 16-bit totals are laid out as one left operand is, and so is one wider block."""
        m, count = self.m, len(cells) // len(self.rows)

        def word(row: int, j: int) -> Value:
            if is_half(self.dtype):
                return reinterpret(m, m.stored(m.widen(cells[row * count + 2 * step + j], 2)), INT32)
            return self._as_word(m.lane(m.widen(cells[row * count + step], 2), j))

        return [m.pack([word(i + h, j) for j in range(2) for h in range(2)]) for i in range(0, len(self.rows), 2)]

    def _as_word(self, value: Value) -> Value:
        return value if self.dtype == FLOAT64 else reinterpret(self.m, value, INT32)

    def _blocks(self, cells: Sequence[Value]) -> list[list[Value]]:
        m, n = self.m, len(self.columns)
        join = Code(f"(({type_name(self.wide, 4)})({{0}}, {{1}}))")
        return [
            [m.emit(join, cells[i * n + j], cells[(i + 1) * n + j], dtype=self.wide, lanes=4) for j in range(n)]
            for i in range(0, len(self.rows), 2)
        ]

    def _set_blocks(self, blocks: list[list[Value]]) -> None:
        self.set([self.m.half(block, upper) for row in blocks for upper in (False, True) for block in row])

    def _multiply(self, totals: list[list[Value]], lefts: list[Value], right: Panel, step: int) -> list[list[Value]]:
        rights = [self._right(right, j, step) for j in range(len(self.columns))]
        return [
            [ptx.mma(self.m, self.dtype, total, a, b) for total, b in zip(row, rights, strict=True)]
            for row, a in zip(totals, lefts, strict=True)
        ]

    def _matrices(self, panel: Panel, first: Index, step: int, rows_first: bool) -> Value:
        m, lane = self.m, self.m.thread % WARP
        down, along = (lane // 8 % 2, lane // 16)[:: 1 if rows_first else -1]
        row, k = first + down * 8, (along + 2 * step) * (CHUNK // self.dtype.itemsize)
        place = panel.place(m, row, k + lane % 8) if panel.rows_fast else panel.place(m, row + lane % 8, k)
        return ptx.load_matrices(m, memory.lvalue(m, panel.tensor, place), panel.rows_fast)

    def _pair(self, panel: Panel, row: Index, step: int) -> list[Value]:
        """Two wide elements. Any order along the summed axis will do, so each work-item reads whole chunks."""
        m, per_line = self.m, LINE // self.dtype.itemsize
        line, step = divmod(step, per_line // 8)
        k = m.thread % 4 * (per_line // 4) + line * per_line + self._shuffled(m.thread, Index(step)) * 2
        return [self._as_word(panel.read(m, row + m.thread // 4 % 8, k + j)) for j in range(2)]

    def _left(self, panel: Panel, first: Index, step: int) -> Value:
        if is_half(self.dtype):
            return self._matrices(panel, first, step, True)
        upper, lower = self._pair(panel, first, step), self._pair(panel, first + 8, step)
        return self.m.pack([upper[0], lower[0], upper[1], lower[1]])

    def _right(self, panel: Panel, block: int, step: int) -> Value:
        if is_half(self.dtype):
            return self.m.half(self._matrices(panel, self.left + block // 2 * 16, step, False), bool(block % 2))
        return self.m.pack(self._pair(panel, self.left + 8 * block, step))


class Wgmma(Mma):
    """Every four warps multiply 64 rows by the whole width, straight from local memory and in the background."""

    def _declare(self) -> None:
        m, count = self.m, 2 * len(self.cells)
        self.array = Tensor(
            m.declare("acc", "private", register_dtype(self.wide), size=count), self.wide, count, "private"
        )
        self.set(self.zeros())
        self.first = ptx.uniform(m, m.thread // ptx.WARPGROUP) * 64
        """The first row of this work-item's four warps."""

    def _slots(self) -> list[int]:
        return [4 * j + 2 * h for h in range(2) for j in range(len(self.columns))]

    def get(self) -> list[Value]:
        return [
            self.m.pack([memory.load(self.m, self.array, Index(slot + e)) for e in range(2)]) for slot in self._slots()
        ]

    def set(self, values: Sequence[Value]) -> None:
        m = self.m
        pairs = zip(self._slots(), values, strict=True)
        for place, scalar in [(Index(slot + e), m.lane(value, e)) for slot, value in pairs for e in range(2)]:
            memory.store(m, self.array, [(place, scalar)])

    def _describe(self, panel: Panel, first: Index, step: int) -> Value:
        k, per_line = step * ptx.step(self.dtype), LINE // self.dtype.itemsize
        offset = k * per_line if panel.rows_fast else k // per_line * panel.rows * per_line + k % per_line
        start = memory.lvalue(self.m, panel.tensor, panel.place(self.m, first, ZERO))
        between = panel.depth * LINE if panel.rows_fast else CHUNK
        return ptx.descriptor(self.m, start, offset * self.dtype.itemsize, between)

    def _words(self, panel: Panel, step: int) -> Value:
        """This work-item's share of a float32 left operand."""
        if not panel.rows_fast:
            return self._matrices(panel, self.top, step, True)
        m, k = self.m, self.m.thread % 4 + 8 * step
        return reinterpret(m, m.pack([panel.read(m, row, k + j) for j in (0, 4) for row in self.rows]), INT32)

    def _issue(self, lefts: list[list[Value]], left_fast: bool, right: Panel, fresh: bool, chores: Chores) -> None:
        """`lefts` has each part's operand for each step."""
        m, total, flags = self.m, memory.lvalue(self.m, self.array, ZERO), (left_fast, right.rows_fast)
        steps = [(a, self._describe(b, ZERO, k)) for part, b in self.terms(right) for k, a in enumerate(lefts[part])]
        ptx.pin(m, total, self.array.size)
        ptx.instruction(m, "wgmma.fence.sync.aligned")
        for position, operands in enumerate(steps):
            ptx.wgmma(m, self.dtype, total, self.width, operands, flags, keep=position > 0 or not fresh)
        for chore in chores:
            chore()
        ptx.instruction(m, "wgmma.commit_group.sync.aligned")

    def multiply(
        self, left: Panel, right: Panel, chores: Chores = (), fresh: bool = False, pending: int = 0, first: Chores = ()
    ) -> None:
        if not self.m.target.ptx:
            return super().multiply(left, right, chores, fresh)
        steps = range(left.depth // ptx.step(self.dtype))
        if self.parts > 1:
            lefts = self._in_parts([self._words(left, step) for step in steps])
        else:
            lefts = [[self._describe(left, self.first, step) for step in steps]]
        for chore in first:
            chore()
        self._issue(lefts, left.rows_fast, right, fresh, chores)
        self.settle(pending)

    def _in_parts(self, words: Sequence[Value]) -> list[list[Value]]:
        return [[ptx.pinned(self.m, self._part(each, part)) for each in words] for part in range(self.parts)]

    def settle(self, pending: int = 0) -> None:
        if self.m.target.ptx:
            ptx.instruction(self.m, f"wgmma.wait_group.sync.aligned {pending}")
            if not pending:
                ptx.pin(self.m, memory.lvalue(self.m, self.array, ZERO), self.array.size)

    def add_cells(self, left: Sequence[Value], right: Panel, chores: Chores = ()) -> None:
        words = [self._as_left(left, step)[0] for step in range(right.depth // ptx.step(self.dtype))]
        self._issue(self._in_parts(words), False, right, False, chores)
        self.settle()

    def cell_order(self, k: Index) -> Index:
        return k if is_half(self.dtype) or not self.takes_registers() else k // 8 * 8 + k % 4 * 2 + k // 4 % 2


ENGINES: dict[str, type[Engine]] = {"fma": Engine, "mma": Mma, "wgmma": Wgmma}
