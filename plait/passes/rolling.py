"""Rolls the written-out trips of a Python loop back into a `Loop`, so that later passes see the body once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from plait.ir import build
from plait.ir.graph import Graph, post_order
from plait.ir.index import Index, axes_of, combine
from plait.ir.node import IRError, Node, require
from plait.ir.placed import Table
from plait.ir.primitives import (
    Cast,
    Concatenate,
    Contraction,
    Elementwise,
    Gather,
    Input,
    Iota,
    Literal,
    Reduce,
    Result,
    Update,
)
from plait.ir.regions import Loop, results
from plait.ir.spec import Spec, as_index
from plait.passes import periods
from plait.passes.costs import SHORT, is_wide_product, under_view
from plait.passes.counters import as_extent, as_start, is_ragged, varies
from plait.passes.periods import FEWEST_TRIPS, Operand, Pattern, Stretch, Trace, is_axis
from plait.passes.profiles import Profile
from plait.passes.regions import counter_at

_RAGGED = (Elementwise, Cast, Reduce, Contraction, Update, Result, Gather)
"""The primitives whose shapes may vary from trip to trip."""
_FUSING_ROOM = 4
_LONGEST_FUSED = 1024
_FEWEST_UPDATES = 16
_FEWEST_LAYERS = 32
"""A shorter loop of wide products is a network's layers, whose weights are better prepared one by one."""
_LARGEST_IDLE_STACK = 1 << 20
_PEELED = 3
"""Trips at either end that are written out, if that saves a stack."""
_ATTEMPTS = 8


class Rolled(NamedTuple):
    stretch: Stretch
    loop: Node
    """Its operands are nodes of the trace."""
    carried: Sequence[int]
    stacked: Sequence[int]
    """Both are positions in a trip."""


def roll(graph: Graph, depth: int, profile: Profile) -> Graph:
    """`depth` is the number of regions around the graph."""
    if len(graph) < periods.FEWEST_OPERATIONS:
        return graph
    trace = Trace(graph)
    loops = (rolled for rolled in _loops(trace, depth) if profile.target.is_cpu or not _fuses_whole(trace, rolled))
    found = sorted(loops, key=lambda rolled: rolled.stretch.start)
    return _replaced(graph, trace, found) if found else graph


def _fuses_whole(trace: Trace, rolled: Rolled) -> bool:
    """Whether the trips, written out, make one kernel with their neighbours. A loop would store its carries first."""
    nodes = trace.nodes[rolled.stretch.start : rolled.stretch.stop]
    if len(nodes) > _LONGEST_FUSED or rolled.stacked or not all(isinstance(n.op, Elementwise | Cast) for n in nodes):
        return False
    # A trip that broadcasts a line of the one before it needs that stored.
    own = set(nodes)
    return not any(under_view(arg) in own and SHORT * arg.size <= under_view(arg).size for n in nodes for arg in n.args)


def _loops(trace: Trace, depth: int) -> Iterator[Rolled]:
    """The longest loop first, and then those on either side of it. Inner loops are found when a body is rolled."""
    pending = [(0, len(trace.nodes))]
    while pending:
        start, stop = pending.pop()
        if stop - start < periods.FEWEST_OPERATIONS:
            continue
        candidates = zip(trace.candidates(start, stop), range(_ATTEMPTS), strict=False)
        if rolled := next(filter(None, (_best(trace, stretch, depth) for stretch, _ in candidates)), None):
            yield rolled
            pending += [(start, rolled.stretch.start), (rolled.stretch.stop, stop)]


def _best(trace: Trace, within: Stretch, depth: int) -> Rolled | None:
    """Operands may repeat more slowly than operations do: when arrays trade places, or loops are nested."""
    best, multiples = None, [1, 2, 3, 4]
    for multiple in multiples:
        trips, period = within.trips // multiple, within.period * multiple
        if trips < FEWEST_TRIPS:
            continue
        pattern = Pattern(trace, within.start + (trips // 2 - 1) * period, period)
        stretch = pattern.widest(within)
        if multiple == 1 and 2 * stretch.trips < trips:
            if stretch.trips <= 2:  # The two trips may lie across the end of an inner loop.
                pattern = Pattern(trace, pattern.start + period, period)
                stretch = pattern.widest(within)
            multiples += range(max(stretch.trips, 5), stretch.trips + 3)
        longer = best is None or stretch.stop - stretch.start > 2 * (best.stretch.stop - best.stretch.start)
        best = (longer and _rolled(pattern, stretch, depth)) or best
        if best and 2 * (best.stretch.stop - best.stretch.start) > within.stop - within.start:
            break
    return best


def _rolled(pattern: Pattern, stretch: Stretch, depth: int) -> Rolled | None:
    carried = sorted({stretch.period + k for links in pattern.links for k in links if isinstance(k, int) and k < 0})
    stretch, stacked = _self_contained(pattern.trace, stretch, carried)
    if (
        stretch.trips < FEWEST_TRIPS
        or stretch.stop - stretch.start < periods.FEWEST_OPERATIONS
        or not carried + stacked
    ):
        return None
    nodes = pattern.trace.nodes[stretch.start : stretch.start + stretch.period]
    # A short loop is better written out, where it fuses with what is around it. A long chain of updates does not fuse.
    is_chain = stretch.trips >= _FEWEST_UPDATES and any(isinstance(node.op, Update) for node in nodes)
    if not is_chain and stretch.stop - stretch.start < _FUSING_ROOM * periods.FEWEST_OPERATIONS:
        return None
    if stretch.trips < _FEWEST_LAYERS and any(map(is_wide_product, nodes)):
        return None
    try:
        return Rolled(stretch, _Body(pattern, stretch, depth).loop(carried, stacked), carried, stacked)
    except IRError:
        return None


def _self_contained(trace: Trace, stretch: Stretch, carried: Sequence[int]) -> tuple[Stretch, list[int]]:
    """Fewer trips, of which later operations read only what the last carries and what is worth stacking."""
    while stretch.trips >= FEWEST_TRIPS:
        start, period, trips = stretch.start, stretch.period, stretch.trips
        read = trace.last_reads[start : stretch.stop].reshape(trips, period) >= stretch.stop
        read[-1, carried] = False
        stacked, low, high = np.flatnonzero(read.any(0)).tolist(), 0, trips
        for k in stacked:
            node, when = trace.nodes[start + k], np.flatnonzero(read[:, k]).tolist()
            early, late = [trip for trip in when if 2 * trip < trips], [trip for trip in when if 2 * trip >= trips]
            is_scattered = any(_PEELED <= trip < trips - _PEELED for trip in when)
            pays = 2 * len(when) >= trips or (is_scattered and node.spec.nbytes * trips <= _LARGEST_IDLE_STACK)
            if not pays or node.specs != (trace.nodes[start + period + k].spec,):
                low = max([low, *(trip + 1 for trip in early)])
                high = min([high, *(trip + (k in carried) for trip in late)])
        if (low, high) == (0, trips):
            return stretch, stacked
        stretch = Stretch(start + low * period, period, high - low)
    return stretch, []


class _Body:
    """Builds the loop of a stretch from its first trip."""

    def __init__(self, pattern: Pattern, stretch: Stretch, depth: int) -> None:
        self.pattern, self.stretch, self.counter = pattern, stretch, counter_at(depth, stretch.trips)
        self.nodes: list[Node] = []
        self.carried: dict[int, tuple[Node, Node]] = {}
        """By position in the trip, an input of the body and its first value."""
        self.fixed: dict[Node, Node] = {}

    def loop(self, carried: Sequence[int], stacked: Sequence[int]) -> Node:
        for k in range(self.stretch.period):
            self.nodes.append(self._operation(k))
        pairs = [*(self.carried[k] for k in carried), *((inner, outer) for outer, inner in self.fixed.items())]
        body = Graph(tuple(inner for inner, _ in pairs), tuple(self.nodes[k] for k in (*carried, *stacked)))
        loop = Loop(self.counter, body, stacked=len(stacked))
        return Node(loop, *(outer for _, outer in pairs), source=self.nodes[0].source)

    def _operation(self, k: int) -> Node:
        trace, position = self.pattern.trace, self.stretch.start + k
        old, advances = trace.nodes[position], (Index.of(self.counter) * step for step in self.pattern.advances[k])
        op, args = old.op, []
        if isinstance(op, Update):
            op = replace(op, starts=tuple(as_start(as_index(at) + next(advances)) for at in op.starts))
        for place, (_, first_shape, first_index) in enumerate(trace.form(position).operands):
            shape = tuple(as_extent(as_index(n) + next(advances)) for n in first_shape)
            index = tuple(_on_axes(at, shape) + next(advances) for at in first_index)
            base, leading = self._base(k, place)
            args.append(base if len(base.specs) > 1 else build.view(base, shape, (*leading, *index)))
        node = Node(op, *args, source=old.source)
        require(type(op) in _RAGGED or not is_ragged(node), "its shapes cannot vary")
        require(not isinstance(op, Gather | Update) or not varies(args[0].shape), "its base cannot vary")
        return node

    def _base(self, k: int, place: int) -> tuple[Node, tuple[Index, ...]]:
        """The node in the body that an operand is a view of, and the indices that come before the operand's own."""
        link, stretch = self.pattern.links[k][place], self.stretch
        first = self._operand(stretch.start + k, place).base
        if link == "fixed":
            return self._input(first), ()
        if isinstance(link, int):
            if link < 0:
                return self.carried.setdefault(stretch.period + link, (Node(Input("carried", first.spec)), first))[
                    0
                ], ()
            return self.nodes[link], ()
        every = [self._operand(at, place).base for at in range(stretch.start + k, stretch.stop, stretch.period)]
        if link == "iota":
            return Node(Iota(max(node.size for node in every), first.dtype)), ()
        if all(node is first or (isinstance(node.op, Literal) and node.op == first.op) for node in every):
            return self._input(first), ()
        return self._input(_listed(every)), (Index.of(self.counter),)

    def _operand(self, position: int, place: int) -> Operand:
        return self.pattern.trace.form(position).operands[place]

    def _input(self, outer: Node) -> Node:
        return self.fixed.setdefault(outer, Node(Input("fixed", outer.spec)))


def _on_axes(index: Index, shape: Sequence[int]) -> Index:
    """An index of a view, in the variables of the same view with another shape."""
    axes = axes_of(shape)
    parts = ((axes[cast(int, atom[0])] if is_axis(atom) else Index.of(atom), n) for atom, n in index.terms.items())
    return combine(parts, index.offset)


def _listed(nodes: Sequence[Node]) -> Node:
    """The literals or inputs that the trips take in turn, as the rows of one array."""
    spec = nodes[0].spec
    literals = [node.op.bits for node in nodes if isinstance(node.op, Literal)]
    if len(literals) == len(nodes):
        return Node(Table("table", Spec((len(nodes),), spec.dtype), bits=b"".join(literals)))
    shape = (1, *spec.shape)
    return Node(Concatenate(0), *(build.view(node, shape, axes_of(shape)[1:]) for node in nodes))


def _replaced(graph: Graph, trace: Trace, found: Sequence[Rolled]) -> Graph:
    """The graph in which each stretch has given way to its loop."""
    sources: dict[Node, tuple[Node, int | None]] = {}
    for stretch, loop, carried, stacked in found:
        for k, result in zip((*carried, *stacked), results(loop), strict=True):
            rows = trace.nodes[stretch.start + k : stretch.stop : stretch.period]
            if result.shape == rows[-1].shape:
                sources[rows[-1]] = result, None
            else:
                sources.update((node, (result, trip)) for trip, node in enumerate(rows))
    new: dict[Node, Node] = {}
    for old in post_order(graph.outputs, lambda node: sources[node][:1] if node in sources else node.args):
        if old in sources:
            result, trip = sources[old]
            new[old] = (
                new[result] if trip is None else build.view(new[result], old.shape, (Index(trip), *axes_of(old.shape)))
            )
        else:
            args = tuple(new[arg] for arg in old.args)
            new[old] = old if args == old.args else Node(old.op, *args, source=old.source)
    return Graph(graph.inputs, tuple(new[node] for node in graph.outputs))
