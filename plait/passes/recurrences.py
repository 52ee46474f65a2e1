"""Turns a loop whose body works on each member of a batch apart into one kernel that keeps its state in registers.

The batch is the kernel's rows, and may be empty. The few elements that a member carries are written out one by one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from plait.ir.build import through_views
from plait.ir.formula import Formula, Term, term, volume
from plait.ir.graph import Graph
from plait.ir.index import ZERO, Index, Point, Trip, Var, flatten
from plait.ir.node import Node
from plait.ir.primitives import Update
from plait.ir.regions import Loop, While
from plait.ir.schedule import Loops, Nest, Recurrence, Schedule, Split
from plait.ir.spec import Shape
from plait.passes.costs import SHORT, TINY, is_free, length_of, stands_alone
from plait.passes.counters import applied, is_ragged, moves, trips_in
from plait.passes.lower import lower_reads
from plait.passes.patches import target_of
from plait.passes.profiles import Profile
from plait.passes.sites import Read, free_in, fresh_point, lookups, variables_of
from plait.passes.sizing import ceil_power, cpu_lanes, floor_power, share_out

_MOST_CARRIED = 48
_MOST_OPERATIONS = 2048
"""For one member, on one trip."""
_SMALL_GROUP = 64


def _writes(body: Graph, position: int) -> list[Node]:
    """The updates, in order, of a carried array that the body fills as it goes and never reads."""
    node, chain = body.outputs[position], list[Node]()
    while isinstance(node.op, Update) and len(body.users[node]) + body.outputs.count(node) == 1:
        chain.append(node)
        node = node.args[0]
    alone = node is body.inputs[position] and len(body.users[node]) == 1 and node not in body.outputs
    return chain[::-1] if alone and any(map(moves, chain)) else []


def _points(shape: Shape, rows: Sequence[Var]) -> Iterator[Point]:
    """Each element that belongs to one member."""
    axes = zip(fresh_point(shape), shape, strict=True)
    return itertools.product(*([at] if at.atom in rows else map(Index, range(n)) for at, n in axes))


def _share(node: Node, rows: Sequence[Var]) -> int:
    """How many of the node's elements belong to one member."""
    return volume(var for var in variables_of(fresh_point(node.shape)) if var not in rows)


class Recurring:
    """A loop's node, whose `results` the kernel writes. It loads the inputs of the loop's own graphs."""

    def __init__(self, node: Node, results: Sequence[Node], precision: Callable[[Node], str]) -> None:
        self.op, self.results, self.precision = cast(Loop | While, node.op), results, precision
        body = self.op.body
        self.filled = {k: chain for k in range(len(results)) if (chain := _writes(body, k))}
        """The carried arrays that stay in memory."""
        self.held = [k for k in range(len(results)) if k not in self.filled]
        self.updates = [update for chain in self.filled.values() for update in chain]
        self.graph = body
        if isinstance(self.op, While):
            self.graph = Graph(body.inputs, (*body.outputs, *applied(self.op.test, body.inputs)))
        self.components = [node for node in self.graph if not is_free(node) and node not in self.updates]

    def nest(self, profile: Profile) -> Nest | None:
        """The kernel, with as many rows as can be had."""
        if any(stands_alone(node) or is_ragged(node) or length_of(node) > SHORT for node in self.graph):
            return None
        values = [*(self.results[k] for k in self.held), *(update.args[1] for update in self.updates)]
        axes = variables_of(fresh_point(max(values, key=lambda node: node.size).shape))
        batch = variables_of(fresh_point(self.graph.outputs[-1].shape)) if isinstance(self.op, While) else ()
        choices = (
            tuple(var for var in axes if var in batch or var.extent > most) for most in (1, TINY, 16, _MOST_CARRIED)
        )
        for rows in dict.fromkeys([*choices, batch]):
            operations = sum(_share(node, rows) * length_of(node) for node in self.components)
            fits = sum(_share(node, rows) for node in values) <= _MOST_CARRIED and operations <= _MOST_OPERATIONS
            if fits and set(batch) <= set(rows) and (found := self._lowered(rows)):
                return Nest(found[0], self._schedule(found[0], profile), found[1])
        return None

    def _lowered(self, rows: tuple[Var, ...]) -> tuple[Formula, Recurrence] | None:
        inputs, outputs = self.graph.inputs, self.graph.outputs
        elements = [(k, point) for k in self.held for point in _points(inputs[k].shape, rows)]
        stores = [(self.results[k], point, through_views(outputs[k], point)) for k, point in elements]
        for k, chain in self.filled.items():
            for update in chain:
                value = update.args[1]
                for point in _points(value.shape, rows):
                    stores.append((self.results[k], target_of(update, point), through_views(value, point)))
        if not all(_has_one_writer(node, at, rows) for node, at, _ in stores[len(elements) :]):
            return None
        first: list[Read] = [(inputs[k], point) for k, point in elements]
        tests = [through_views(node, fresh_point(node.shape)) for node in outputs[len(self.results) :]]
        terms = lower_reads([*first, *tests, *(read for _, _, read in stores)], self.components, self.precision)
        carried = {inputs[k] for k in self.held}
        if not all(_is_own(node, at or (), rows) for node, at in terms if node in carried):
            return None
        formula = Formula(
            rows,
            tuple(
                term("store", n.dtype, terms[read], index=(flatten(at, n.shape),), param=n) for n, at, read in stores
            ),
            tuple(terms[read] for read in (*first, *tests)),
        )
        if any(not set(rows).isdisjoint(fold.vars) for fold in formula.of_kind("fold")):
            return None
        origins = {
            n: flatten(tuple(at if at.atom in rows else ZERO for at in fresh_point(n.shape)), n.shape) for n in carried
        }
        counter = cast(Trip, self.op.counter) if isinstance(self.op, Loop) else None
        test: Term | None = terms[tests[0]] if tests else None
        return formula, Recurrence(formula.others[: len(first)], origins, counter, test)

    def _schedule(self, formula: Formula, profile: Profile) -> Schedule:
        inner = {
            fold: (Split(fold.vars, unroll=volume(fold.vars)),) * bool(fold.vars) for fold in formula.of_kind("fold")
        }
        rows: Loops = ()
        if formula.rows and profile.target.is_cpu:
            *slow, last = formula.rows
            lanes = min(cpu_lanes(formula.terms, profile), floor_power(last.extent))
            # Each trip waits for the one before it, so a short body needs other vectors to overlap with.
            unroll = floor_power(
                min(profile.unroll / len(self.held or [0]) * 2, 256 / len(formula.terms), last.extent / lanes)
            )
            rows = (Split(tuple(slow)),) * bool(slow) + (Split((last,), lanes, min(unroll, profile.unroll)),)
            rows = share_out(rows, 4 * profile.busy if profile.target.compute_units > 1 else 1)
        elif formula.rows:
            rows = (
                Split(formula.rows, threads=min(ceil_power(volume(formula.rows)), _SMALL_GROUP, profile.group_size)),
            )
        return Schedule("recurrence", rows[-1].threads if rows else 1, rows, inner)


def _has_one_writer(node: Node, point: Point, rows: Sequence[Var]) -> bool:
    """Whether members never write the same element, on whatever trips, and so need not wait for one another."""
    spans = (
        isinstance(at.atom, Var) and at.atom.extent == n for at, n in zip(point, node.shape, strict=True) if at.free
    )
    return free_in(point) == set(rows) and all(spans)


def _is_own(node: Node, point: Point, rows: Sequence[Var]) -> bool:
    """Whether the element at `point` is the member's own, and the same one on every trip."""
    pairs = zip(point, fresh_point(node.shape), strict=True)
    known = not (lookups(point) or trips_in(point))
    return known and all(at == own if own.atom in rows else at.free.isdisjoint(rows) for at, own in pairs)
