"""What the kernels of scans, sorts and scatters share: arrays seen as lines, loops over them, and a team's scan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from plait.codegen import memory
from plait.codegen.collectives import WARP, shuffle
from plait.codegen.ctext import Code, storage_dtype, type_name, unsigned
from plait.codegen.loops import NestEvaluator
from plait.codegen.machine import Machine, lane_index, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.ir.formula import Term
from plait.ir.index import Index, Point, unflatten
from plait.ir.node import Node
from plait.ir.routines import AXES, STEPS, identity
from plait.ir.schedule import Nest, Split
from plait.ir.spec import DType, is_float, kind_of

_WIDEST_ROUND = 8


def _reinterpreted(m: Machine, value: Value, dtype: DType) -> Value:
    return m.emit(Code(f"as_{type_name(dtype, value.lanes)}({{0}})"), value, dtype=dtype, lanes=value.lanes)


def bits_of(m: Machine, value: Value) -> Value:
    return _reinterpreted(m, m.stored(value), unsigned(value.dtype))


def sort_key(m: Machine, value: Value) -> Value:
    """An unsigned number that is ordered as NumPy sorts `value`: both zeros have one key, and every NaN the highest."""
    dtype, bits = unsigned(value.dtype), bits_of(m, value)
    middle = 1 << (8 * dtype.itemsize - 1)
    if not is_float(value.dtype):
        return m.apply("bitwise_xor", bits, middle) if value.dtype.kind == "i" else bits
    size, infinity = m.apply("bitwise_and", bits, middle - 1), np.array(np.inf, value.dtype).view(dtype)
    key = m.apply(
        "where", m.apply("less", bits, middle), m.apply("add", size, middle), m.apply("subtract", middle, size)
    )
    return m.apply("where", m.apply("greater", size, infinity), 2 * middle - 1, key)


def value_of_key(m: Machine, key: Value, dtype: DType) -> Value:
    """A value that has this `sort_key`."""
    middle = 1 << (8 * dtype.itemsize - 1)
    bits = m.apply("bitwise_xor", key, middle) if kind_of(dtype) in "if" else key
    if is_float(dtype):
        bits = m.apply("where", m.apply("less", key, middle), m.apply("negative", key), bits)
    return m.loaded(_reinterpreted(m, bits, storage_dtype(dtype)), dtype)


def private_array(m: Machine, prefix: str, dtype: DType, size: int) -> Tensor:
    return Tensor(m.declare(prefix, "private", storage_dtype(dtype), size=size), dtype, size, "private")


class LineKernel(NestEvaluator):
    """Its schedule's loops are over lines, along them and over columns. A point has an index for each."""

    def __init__(self, m: Machine, tensors: Mapping[Node, Tensor], nest: Nest) -> None:
        super().__init__(m, tensors, nest)
        self.outputs, self.loops = nest.formula.stores, nest.schedule.rows
        self.inputs, self.combiner = self.outputs[0].args[0].args, self.outputs[0].args[0].param
        self.lines, self.along, self.columns = self.loops[:3]

    def run(self, group: Index) -> None:
        self.work(*unflatten(group, [split.groups for split in self.loops]))

    def work(self, *groups: Index) -> None:
        """The kernel's body, given the work-group's place in each loop."""
        raise NotImplementedError

    def _value(self, t: Term, env: Any, known: Any, arms: Any, arm: Any) -> Value:
        return sort_key(self.m, known[t.args[0]]) if t.kind == "key" else super()._value(t, env, known, arms, arm)

    def _env(self, t: Term, point: Point) -> dict[Any, Index]:
        return {var: point[AXES.index(var.name)] for var in t.free if var.name in AXES}

    def get(self, array: Term, *point: Index) -> Value:
        """An input's element. Outside the array it is some value, which must not count."""
        (value,), lane = self.compute(array, [self._env(array, point)]), lane_of(*point)
        return self.m.widen(value, lane.extent if lane else 1)

    def address(self, output: Term, *point: Index) -> tuple[Tensor, Index]:
        return self.tensors[output.param], output.index[0].substitute(self._env(output, point))

    def put(self, output: Term, point: Point, value: Value) -> None:
        self.set(*self.address(output, *point), value)

    def set(self, tensor: Tensor, address: Index, value: Value) -> None:
        memory.store(self.m, tensor, [(address, self.m.cast(value, tensor.dtype))])

    def as_index(self, value: Value, extent: int) -> Index:
        """An integer that is known to lie in `range(extent)`."""
        return self.m.named(self.m.cast(value, self.m.index_dtype), extent)

    def below(self, index: Index, limit: int) -> Value:
        return self.m.nonnegative(index * -1 + (limit - 1))

    def every(self, *conditions: Value) -> Value:
        return reduce(lambda a, b: self.m.apply("bitwise_and", a, b), conditions)

    def member(self, split: Split) -> Index:
        """The work-item's place among the threads of a loop."""
        return self.m.thread // split.spacing % split.threads

    @contextmanager
    def tiles(self, split: Split, group: Index) -> Iterator[Index]:
        """A loop over the work-group's tiles, which gives the first element of each."""
        count = self.m.at_most(group * -split.steps + split.tiles, split.steps)
        with self.m.loop(count) as step:
            yield self.m.narrow(group * split.steps + step, split.tiles) * split.tile

    def sweep(self, count: Index, lanes: int) -> Iterator[Index]:
        """A loop over `range(count)` in vectors, and then one over what they leave."""
        if count.high >= lanes:
            with self.m.loop(count // lanes) as step:
                yield step * lanes + lane_index(lanes)
        if (count % lanes).high > 0:
            with self.m.loop(count % lanes) as step:
                yield self.m.narrow(count // lanes * lanes + step, count.high)

    def merge(self, a: Value, b: Value, combiner: str = "") -> Value:
        return self.m.apply(STEPS[combiner or self.combiner], a, b)

    def identity(self, dtype: DType, combiner: str = "") -> Value:
        return self.m.constant(identity(combiner or self.combiner, dtype), dtype)

    def team_scan(self, total: Value, split: Split, combiner: str) -> tuple[Value, Value]:
        """The total over the work-items of `split` that come before this one, and that over them all.

        Teams that know both are joined into larger ones, round by round.
        """
        m, spacing, left = self.m, split.spacing, split.threads
        before = nothing = self.identity(total.dtype, combiner)
        while left > 1:
            in_warp = m.target.ptx and spacing < WARP <= m.group_size
            radix = 2 if in_warp else min(left, _WIDEST_ROUND)
            team = m.thread // spacing % radix
            if in_warp:
                other, is_first = shuffle(m, total, "bfly", spacing), self.below(team, 1)
                totals = [m.apply("where", is_first, total, other), m.apply("where", is_first, other, total)]
            else:
                (read,) = self.exchange.publish([total])
                first = m.narrow(m.thread - team * spacing, m.group_size - (radix - 1) * spacing)
                totals = [read(first + k * spacing) for k in range(radix)]
            earlier, total = nothing, totals[0]
            for k in range(1, radix):
                earlier = m.apply("where", self.below(team, k), earlier, total)
                total = self.merge(total, totals[k], combiner)
            before = earlier if before is nothing else self.merge(earlier, before, combiner)
            spacing, left = spacing * radix, left // radix
        return before, total
