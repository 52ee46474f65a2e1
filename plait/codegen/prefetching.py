"""Asks for the memory that a CPU's reductions will read soon, where its own prefetchers cannot foresee that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from plait.codegen import memory
from plait.codegen.machine import Machine, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.terms import Env
from plait.ir.elementwise import OPERATIONS
from plait.ir.formula import Term, inside, volume
from plait.ir.node import Node
from plait.ir.schedule import Nest
from plait.ir.target import CACHE_LINE

_AHEAD = 4
"""Rows."""
_FAR_APART, _UNCACHED = 1 << 10, 8 << 20
"""Bytes between rows, and in all."""
_LONGEST_ROW = 128 << 10
"""Bytes. The next row must fit in cache beside this one."""
Ahead = Iterator[tuple[Term, int]]
"""Loads, each with the distance in elements to what is wanted."""


def _large_loads(binder: Term) -> list[Term]:
    loads = (t for t in inside(binder) if t.kind == "load" and not t.args)
    return [load for load in loads if load.param.spec.nbytes >= _UNCACHED]


def _down_columns(binder: Term) -> Ahead:
    for load in _large_loads(binder) if volume(binder.vars) >= 4 * _AHEAD else ():
        if abs(step := load.index[0].stride(binder.vars[-1]) or 0) * load.dtype.itemsize >= _FAR_APART:
            yield load, _AHEAD * step


def _cost(binder: Term) -> int:
    return sum(OPERATIONS[t.param[0]].cost for t in inside(binder) if t.kind == "apply")


def _next_row(nest: Nest, binder: Term) -> Ahead:
    """Only the first pass over a row reads from memory, so the next row arrives during the longest of the others."""
    passes = [each for each in nest.formula.outermost if each.vars == binder.vars]
    later = [each for each in passes if each.phase > passes[0].phase]
    rows = [var for split in nest.schedule.rows if split.lanes == 1 and split.steps > 1 for var in split.vars]
    if rows and later and binder is max(later, key=_cost):
        for load in dict.fromkeys(load for each in passes for load in _large_loads(each)):
            step = load.index[0].stride(rows[-1]) or 0
            if _FAR_APART <= volume(binder.vars) * load.dtype.itemsize <= _LONGEST_ROW and step:
                yield load, step


def look_ahead(m: Machine, tensors: Mapping[Node, Tensor], nest: Nest, binder: Term, envs: Sequence[Env]) -> None:
    """For one trip of `binder`."""
    if not m.target.is_cpu or nest.schedule.family != "reduce" or not binder.vars:
        return
    for load, distance in (*_down_columns(binder), *_next_row(nest, binder)):
        for address in (load.index[0].substitute(env) for env in envs if load.free <= env.keys()):
            if (lane := lane_of(address)) and address.stride(lane) == 1:
                for k in range(0, lane.extent, CACHE_LINE // load.dtype.itemsize):
                    memory.prefetch(m, tensors[load.param], address + (distance + k))
