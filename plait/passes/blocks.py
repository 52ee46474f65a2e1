"""Puts a graph's groups in order with its loops and branches, and decides which tensors share memory.

A patch or a loop starts by moving a tensor into its result. If nothing needs that tensor again, the two share memory
and the move is no work; otherwise it is a copy.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from plait.ir import flow, regions
from plait.ir.flow import Flow, Swaps
from plait.ir.formula import Formula, term
from plait.ir.graph import Graph
from plait.ir.index import Trip
from plait.ir.node import Node
from plait.ir.options import GroupLimits
from plait.ir.placed import Blank, Patch
from plait.ir.primitives import Input
from plait.ir.schedule import Group, Nest
from plait.passes import timing
from plait.passes.drafts import Draft
from plait.passes.grouping import Grouping
from plait.passes.launches import share_launches
from plait.passes.patches import in_place, tensor_of
from plait.passes.profiles import Profile
from plait.passes.recurrences import Recurring
from plait.passes.regions import unbatched
from plait.passes.schedules import schedule
from plait.passes.sites import fresh_point, variables_of

Pairs = list[tuple[Node, Node]]
Tuner = Callable[[Grouping, Sequence[Trip]], Mapping[Draft, Sequence[Group]]]
"""Gives the best groups for each draft that is no region, inside the loops that have these counters."""


@dataclass
class Block:
    """A flow of groups."""

    steps: Flow = ()
    shared: Pairs = field(default_factory=list)
    """Tensors that lie in the same memory."""
    results: Sequence[Node] = ()
    swaps: Swaps = ()
    """For a loop's body, each carried input and result that do not."""


class _Item(NamedTuple):
    """A group, a patch or a region."""

    block: Block
    reads: Sequence[Node]
    writes: Sequence[Node]
    moves: Sequence[tuple[Node, Node]] = ()
    """Each source is moved to its target first."""


@dataclass(frozen=True)
class Planner:
    profile: Profile
    limits: GroupLimits
    fast_math: bool
    tuner: Tuner | None = None
    counters: tuple[Trip, ...] = ()
    """Those of the loops around."""
    is_solo: bool = False
    """Whether all of it will be one kernel."""

    def plan(self, grouping: Grouping, carried: Sequence[Node] = ()) -> Block:
        """The first results become the `carried` inputs on the next trip, so those may be overwritten."""
        items: list[_Item] = []
        tuned = self.tuner(grouping, self.counters) if self.tuner and not self.is_solo else {}

        def groups(draft: Draft) -> Sequence[Group]:
            return tuned.get(draft) or grouping.groups(draft, self.profile)

        for is_plain, drafts in itertools.groupby(grouping.partition.drafts, lambda d: not (d.region or d.patch)):
            if is_plain:
                run = [group for draft in drafts for group in groups(draft)]
                run = run if self.is_solo else share_launches(run, self.profile, self.limits)
                items += [_Item(Block((group,)), group.inputs, group.outputs * (group.stage == "run")) for group in run]
            else:
                items += [self._region(d, grouping) if d.region else _patch(d, groups(d)) for d in drafts]
        return _Memory(items, carried, grouping.partition.results).block(self._copy)

    def _inner(self, graph: Graph, carried: int = 0) -> Block:
        grouping = Grouping.of(in_place(graph, self.profile), self.profile, self.limits, self.fast_math)
        return self.plan(grouping, graph.inputs[:carried])

    def _copy(self, source: Node, target: Node) -> Group:
        point = fresh_point([source.size])
        value = term("load", source.dtype, index=point, param=source)
        formula = Formula(variables_of(point), (term("store", source.dtype, value, index=point, param=target),))
        return Group("run", (), (Nest(formula, schedule(formula, self.profile)),), copies=True)

    def _region(self, draft: Draft, grouping: Grouping) -> _Item:
        node = cast(Node, draft.region)
        op, operands = node.op, [tensor_of(arg) for arg in node.args]
        known = {getattr(result.op, "position", 0): result for result in draft.stores}
        results = [known.get(k, result) for k, result in enumerate(regions.results(node))]
        count = 0 if isinstance(op, regions.Branch) else len(results)
        if count and (nest := (loop := Recurring(node, results, grouping.precision)).nest(self.profile)):
            shared = list(zip(loop.graph.inputs, operands, strict=True))
            block = Block((Group("run", (node, *loop.components), (nest,)),), shared)
            reads = [operand for k, operand in enumerate(operands) if k not in loop.filled]
            return _Item(block, reads, results, [(operands[k], results[k]) for k in loop.filled])
        block = self._control(op, operands, results)
        launched = 0 if self.is_solo else timing.seconds(block.steps, self.profile, False)
        if timing.seconds(block.steps, self.profile, True) < launched:
            alone = replace(self, profile=timing.solo(self.profile), is_solo=True)._control(op, operands, results)
            fits = timing.fits_one_kernel(alone.steps, self.profile)
            if fits and timing.seconds(alone.steps, self.profile, True) < launched:
                block = replace(alone, steps=(_one_kernel(node, alone.steps),))
        return _Item(block, operands[count:], results, list(zip(operands[:count], results, strict=False)))

    def _control(self, op: object, operands: Sequence[Node], results: Sequence[Node]) -> Block:
        """A region's steps. What a loop carries is in its `results` already."""
        if isinstance(op, regions.Branch):
            sides, flag = [self._inner(op.then), self._inner(op.otherwise)], Node(Input("flag", operands[0].spec))
            shared = [pair for graph in op.graphs.values() for pair in zip(graph.inputs, operands[1:], strict=True)]
            shared += [pair for side in sides for pair in (*side.shared, *zip(side.results, results, strict=True))]
            return Block((flow.If((self._copy(operands[0], flag),), flag, sides[0].steps, sides[1].steps),), shared)
        loop = unbatched(op) if isinstance(op, regions.While) else cast(regions.Loop, op)
        own = [cast(Trip, loop.counter)] if isinstance(loop, regions.Loop) else []
        body = replace(self, counters=(*self.counters, *own))._inner(loop.body, len(results))
        given = [*results, *operands[len(results) :]]
        shared = body.shared + [
            pair for graph in loop.graphs.values() for pair in zip(graph.inputs, given, strict=True)
        ]
        steps, swaps, ending = body.steps, body.swaps, tuple(self._copy(new, old) for old, new in body.swaps)
        if self.is_solo:
            steps, swaps, ending = steps + ending, (), ()
        if isinstance(loop, regions.Loop):
            return Block((flow.Repeat(own[0], steps, swaps, ending * (loop.counter.extent % 2)),), shared)
        test = self._inner(loop.test)
        return Block((flow.While(test.steps, test.results[0], steps, swaps, ending),), shared + test.shared)


def _patch(draft: Draft, groups: Sequence[Group]) -> _Item:
    (patch,) = draft.stores
    assert isinstance(patch.op, Patch)
    reads = [node for group in groups for node in group.inputs if node is not patch]
    return _Item(Block(tuple(groups)), reads, [patch], [(tensor_of(patch.args[0]), patch)])


def _one_kernel(node: Node, steps: Flow) -> Group:
    components = (node, *(component for group in flow.leaves(steps) for component in group.components))
    nested = flow.mapped(steps, lambda group: group.nests[0])
    return Group("run", components, tuple(flow.leaves(nested)), flow=nested)


class _Memory:
    """Tensors that take over one another's memory form a chain, in which each is dead before the next is written."""

    def __init__(self, items: Sequence[_Item], carried: Sequence[Node], results: Sequence[Node]) -> None:
        self.items, self.carried, self.results = items, carried, results
        self.written = dict.fromkeys(carried, -1) | {node: k for k, item in enumerate(items) for node in item.writes}
        self.last_use = self.written | {
            node: k for k, item in enumerate(items) for node in (*item.reads, *(source for source, _ in item.moves))
        }
        self.last_use |= dict.fromkeys(results, len(items))
        self.heads: dict[Node, Node] = {}
        self.tails: dict[Node, Node] = {}

    def block(self, copy: Callable[[Node, Node], Group]) -> Block:
        steps: list[object] = []
        shared: Pairs = []
        swaps: Pairs = []
        for position, item in enumerate(self.items):
            for source, target in item.moves:
                if self._takes_over(position, source, target):
                    self.heads[target] = head = self.heads.get(source, source)
                    self.tails[head] = target
                    shared.append((source, target))
                elif not isinstance(source.op, Blank):
                    steps.append(copy(source, target))
            steps += item.block.steps
            shared += item.block.shared
        for old, new in zip(self.carried, self.results, strict=False):
            tail, head = self.tails.get(old, old), self.heads.get(new, new)
            if head is not old:
                (shared if self._can_follow(tail, head) else swaps).append((old, new))
        return Block(tuple(steps), shared, self.results, tuple(swaps))

    def _takes_over(self, position: int, source: Node, target: Node) -> bool:
        item, head = self.items[position], self.heads.get(source, source)
        if source not in self.written or self.last_use[source] > position or source in item.reads:
            return False
        crosses = head in self.carried and any(
            target is new and head is not old for old, new in zip(self.carried, self.results, strict=False)
        )
        return not crosses and sum(other is source for other, _ in item.moves) == 1

    def _can_follow(self, old: Node, new: Node) -> bool:
        """Whether `old` is dead when `new` is written, or each element is read only to make the one in its place."""
        position = self.written[new]
        if self.last_use[old] != position:
            return self.last_use[old] < position
        group, *others = self.items[position].block.steps
        if others or self.items[position].moves or not isinstance(group, Group) or group.flow:
            return False
        for nest in group.nests:
            formula = nest.formula
            addresses = {t.index for t in formula.of_kind("load", "store") if t.param in (old, new)}
            is_map = nest.schedule.family == "map" and not any(t.vars or t.kind == "fold" for t in formula.terms)
            if addresses and not (is_map and len(addresses) == 1 and any(t.param is new for t in formula.stores)):
                return False
        return True
