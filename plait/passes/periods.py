"""Finds the stretches of a trace that a Python loop has made: the same operations, at offsets that advance evenly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import Point, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Input, Iota, Literal, Update, View
from plait.ir.spec import Shape, as_index

FEWEST_TRIPS = 4
FEWEST_OPERATIONS = 48
_SHORTEST_EXTENT = 2
"""An extent that varies never broadcasts."""
_LARGEST_LISTED = 16
_PERIODS_TRIED = 6


class Operand(NamedTuple):
    """An operand as a view of the first node under it that is none."""

    base: Node
    shape: Shape
    point: Point


class Form(NamedTuple):
    """An operation, with the integers that may differ from trip to trip set apart."""

    structure: object
    numbers: tuple[int, ...]
    """An update's starts; then for each operand, its extents and its offsets."""
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Stretch:
    """`trips` runs of `period` operations, from position `start` on."""

    start: int
    period: int
    trips: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.trips


def is_operation(node: Node) -> bool:
    return not isinstance(node.op, Input | Literal | Iota | View)


def operand_of(node: Node) -> Operand:
    if isinstance(op := node.op, View):
        base, index = build.through_views(node.args[0], op.index)
        return Operand(base, op.shape, index)
    return Operand(node, node.shape, axes_of(node.shape))


def is_axis(atom: Any) -> bool:
    return type(atom) is Var and isinstance(atom.name, int)


class Trace:
    """A graph's operations in the order in which they were made."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = sorted(filter(is_operation, graph), key=lambda node: node.serial)
        self.positions = {node: position for position, node in enumerate(self.nodes)}
        kinds: dict[Hashable, int] = {}
        self.kinds = np.array([kinds.setdefault(_kind(node), len(kinds)) for node in self.nodes], np.int64)
        last = list(range(len(self.nodes)))
        for position, args in enumerate([*(node.args for node in self.nodes), graph.outputs]):
            for arg in args:
                while isinstance(arg.op, View):
                    arg = arg.args[0]
                if arg in self.positions:
                    last[self.positions[arg]] = position
        self.last_reads = np.array(last, np.int64)
        self._forms: dict[int, Form] = {}
        self._parts: dict[Any, tuple[Any, ...]] = {}

    def form(self, position: int) -> Form:
        if (form := self._forms.get(position)) is None:
            node = self.nodes[position]
            starts = list(map(as_index, node.op.starts)) if isinstance(node.op, Update) else []
            structure, numbers, operands = [[at.terms for at in starts]], [at.offset for at in starts], []
            for arg in node.args:
                own, more, (base, shape, index) = self._operand(arg)
                structure.append(own)
                numbers += more
                operands.append(Operand(base or arg, shape, index))
            form = self._forms[position] = Form(tuple(structure), tuple(numbers), tuple(operands))
        return form

    def _operand(self, node: Node) -> tuple[Any, ...]:
        """Whole nodes of one shape share their description, which has no base."""
        key = node if isinstance(node.op, View) else node.shape
        if key not in self._parts:
            base, shape, index = operand_of(node)
            parts = [*map(as_index, shape), *index]
            terms = [{atom[0] if is_axis(atom) else atom: n for atom, n in part.terms.items()} for part in parts]
            self._parts[key] = (
                (len(shape), terms),
                [p.offset for p in parts],
                (base if key is node else None, shape, index),
            )
        return self._parts[key]

    def candidates(self, start: int, stop: int) -> Iterator[Stretch]:
        """Stretches in which the kinds of operation repeat, the longest first."""
        kinds = self.kinds[start:stop]
        order = np.argsort(kinds, kind="stable")
        gaps = np.diff(order)[np.diff(kinds[order]) == 0]
        spans = Counter({int(gap): int(gap * n) for gap, n in zip(*np.unique(gaps, return_counts=True), strict=True)})
        found = []
        for period in [gap for gap, _ in spans.most_common() if gap * FEWEST_TRIPS <= len(kinds)][:_PERIODS_TRIED]:
            edges = np.flatnonzero(np.diff(np.concatenate([[0], kinds[period:] == kinds[:-period], [0]])))
            for first, end in edges.reshape(-1, 2).tolist():
                if end - first + period >= max(FEWEST_OPERATIONS, FEWEST_TRIPS * period):
                    found.append((first - end - period, period, start + first, start + end + period))
        for _, period, first, end in sorted(found):
            first += self._narrowest_cut(first, period, end)
            yield Stretch(first, period, (end - first) // period)

    def _narrowest_cut(self, start: int, period: int, stop: int) -> int:
        """Where in its period a trip should begin, so that it takes over the fewest bytes from the one before."""
        first = start + ((stop - start) // period // 2 - 1) * period
        live = np.zeros(2 * period + 2)
        for k, node in enumerate(self.nodes[first : first + 2 * period]):
            last = int(self.last_reads[first + k]) - first
            can_carry = node.specs == (self.nodes[first + k + period].spec,)
            if last <= k + period:
                weight = node.spec.nbytes + 1 if can_carry else 2.0**48
                live[k + 1] += weight
                live[min(last + 1, 2 * period + 1)] -= weight
        crossing = np.cumsum(live)[period : 2 * period]
        return 0 if crossing[0] <= 1.25 * crossing.min() else int(crossing.argmin())


def _kind(node: Node) -> Hashable:
    op = node.op
    return op.steps if isinstance(op, Update) else op, node.dtype, len(node.shape), len(node.args), node.source


class Pattern:
    """What two neighbouring trips have in common, which tells whether others continue them."""

    def __init__(self, trace: Trace, start: int, period: int) -> None:
        self.trace, self.start, self.period = trace, start, period
        self.forms = [trace.form(start + k) for k in range(period)]
        following = [trace.form(start + period + k) for k in range(period)]
        self.advances = [
            tuple(b - a for a, b in zip(form.numbers, later.numbers, strict=False))
            for form, later in zip(self.forms, following, strict=True)
        ]
        self.links = [
            tuple(self._link(a.base, b.base) for a, b in zip(form.operands, later.operands, strict=True))
            for form, later in zip(self.forms, following, strict=True)
        ]
        """For each operand: the position of its base in the trip, negative in the one before; or what else it is."""

    def _link(self, base: Node, later: Node) -> int | str:
        if isinstance(base.op, Iota):
            return "iota"
        if isinstance(base.op, Literal | Input) and base.size <= _LARGEST_LISTED:
            return "listed"
        position = self.trace.positions.get(base, -self.period - 1) - self.start
        return "fixed" if base is later or position < -self.period else position

    def fits(self, trip: int, first: bool = False) -> bool:
        """Whether the pattern holds so many trips after its own. The `first` takes over values from anywhere."""
        trace, start, initial = self.trace, self.start + trip * self.period, dict[int, Node]()
        for k, (model, advances, links) in enumerate(zip(self.forms, self.advances, self.links, strict=True)):
            form = trace.form(start + k)
            numbers = tuple([n + trip * step for n, step in zip(model.numbers, advances, strict=False)])
            if form.structure != model.structure or form.numbers != numbers:
                return False
            for (base, shape, _), (own, own_shape, _), link in zip(form.operands, model.operands, links, strict=True):
                if shape != own_shape and any(a != b and a < _SHORTEST_EXTENT for a, b in zip(shape, own_shape)):  # noqa: B905
                    return False
                position = trace.positions.get(base, -1)
                if link == "fixed":
                    holds = base is own and position < start
                elif link == "iota":
                    holds = isinstance(base.op, Iota) and base.dtype == own.dtype
                elif isinstance(link, str):
                    holds = isinstance(base.op, Literal | Input) and base.spec == own.spec
                elif link >= 0:
                    holds = position == start + link
                else:
                    found = position < start and initial.setdefault(link, base) is base
                    holds = base.specs == (own.spec,) and (found if first else position == start + link >= 0)
                if not holds:
                    return False
        return True

    def widest(self, within: Stretch) -> Stretch:
        """As much of `within` around its own trips as follows the pattern."""
        low, high = 0, 0
        while self.start + (high + 1) * self.period <= within.stop and self.fits(high):
            high += 1
        while high and self.start + (low - 1) * self.period >= within.start and self.fits(low - 1, first=True):
            low -= 1
            if not self.fits(low):
                break
        return replace(within, start=self.start + low * self.period, period=self.period, trips=high - low)
