"""Fusion: partitions a graph into groups, from its outputs back to its inputs.

When a node's turn comes, every place that needs it is known. It is then computed in all of those places, or stored
once: by a group that needs it anyway if there is one, otherwise by a new group.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from plait.ir.build import is_reshape, through_views
from plait.ir.formula import volume
from plait.ir.graph import Graph, post_order
from plait.ir.index import Point, axes_of
from plait.ir.node import Node, Routine
from plait.ir.options import GroupLimits
from plait.ir.placed import Patch, StreamedReduce
from plait.ir.primitives import Cast, Input, Iota, Literal, Result, SoftmaxProduct, View
from plait.ir.regions import Region
from plait.passes import halos
from plait.passes.admission import Admission, Plan
from plait.passes.costs import TINY, cones, folded, is_padding, is_wide_product, length_of, under_view
from plait.passes.drafts import Context, Draft, Site
from plait.passes.patches import tensor_of, times, written_by
from plait.passes.profiles import Profile
from plait.passes.sites import free_in, fresh_point, lookups, reads, variables_of

Needs = dict[Draft, dict[Site, None]]
_MOST_SITES = 64
_MERGE_TRIES = 4
_SMALL_TOTALS = 1 << 20
"""Bytes of a constant reduction that are kept even if it reads no array."""


@dataclass
class Partition:
    drafts: list[Draft] = field(default_factory=list)
    """In an order in which they can run."""
    results: list[Node] = field(default_factory=list)
    """For each output of the graph, the tensor that holds it."""
    reasons: dict[Node, str] = field(default_factory=dict)
    """Why each tensor that passes between groups is stored."""


def fuse(graph: Graph, profile: Profile, limits: GroupLimits) -> Partition:
    admission = Admission(profile, limits, cones(graph))
    partition = _Fuser(graph, admission).run()
    cuts = {node for draft in partition.drafts for node in _summands_of_stencils(draft)}
    return _Fuser(graph, admission, cuts).run() if cuts else partition


def _summands_of_stencils(draft: Draft) -> list[Node]:
    """What a draft reduces, if a stencil could store that in place of more tensors that only the draft reads."""
    passed = [
        node for w in draft.writers if w.halos and w.readers == {draft} for node in w.stores if node in draft.reads
    ]
    long = [node for node in draft.components if length_of(node) > TINY] if passed else []
    summands = [under_view(node.args[0]) for node in long]
    return summands if sum(n.spec.nbytes for n in summands) < sum(n.spec.nbytes for n in passed) else []


class _Fuser:
    def __init__(self, graph: Graph, admission: Admission, cuts: Collection[Node] = ()) -> None:
        self.graph, self.admission, self.cuts = graph, admission, cuts
        self.needs: dict[Node, Needs] = defaultdict(lambda: defaultdict(dict))
        self.homes: dict[Node, Draft] = {}
        self.results: dict[Node, None] = {}
        self.partition = Partition()
        patches = dict.fromkeys(node for node in graph if isinstance(node.op, Patch))
        self.times = times(graph, patches)
        self.end = 2 * len(patches)
        self.overwritten = {tensor_of(patch.args[0]): self.times[patch] for patch in patches}

    def run(self) -> Partition:
        self.partition.results = [self._result(output) for output in self.graph.outputs]
        for node in reversed(self.times):
            if node in self.needs or (node in self.results and node not in self.homes and node.size):
                self._place(node)

        def writers(draft: Draft) -> list[Draft]:
            return sorted(draft.writers, key=lambda writer: min(self.graph.ids.get(n, 0) for n in writer.stores))

        last = [self.homes[node].current() for node in self.partition.results if node.size]
        self.partition.drafts = sorted(post_order(last, writers), key=lambda draft: draft.time)
        for draft in self.partition.drafts:
            halos.stage_loads(draft, self.admission.profile)
        return self.partition

    def _result(self, output: Node) -> Node:
        """The node that is stored as `output`. It is a copy where the output is an input, a constant or a repeat."""
        node = output.args[0] if is_reshape(output) else output
        if isinstance(node.op, View | Input | Literal | Iota) or node in self.results or self._is_prepared(node):
            node = Node(View(output.shape, axes_of(output.shape)), output, source=output.source)
            if node.size:
                self._start(node, "run")
        self.results[node] = None
        return node

    def _is_prepared(self, node: Node) -> bool:
        """Whether to compute the node once and keep it: it is constant, and not much larger than what it comes from."""
        cone = self.admission.cones[node]
        widens = isinstance(node.op, Cast) and is_padding(node)
        most = max(TINY * cone.nbytes, _SMALL_TOTALS * (cone.reduction is not None))
        return cone.constant and not widens and 0 < node.spec.nbytes <= most

    def _place(self, node: Node) -> None:
        needs = self._merge_readers(node)
        if isinstance(node.op, Input):
            for draft, sites in needs.items():
                draft.reads[node] = [site.point for site in sites]
            return
        if isinstance(folded(node).op, Region):
            return self._place_in_region(node, needs)
        if isinstance(node.op, Patch) or node in self.overwritten:
            stage = "prepare" if self._is_prepared(node) else "run"
            return self._store(node, needs, stage, "it is updated in place")
        if len(node.specs) > 1:  # Its results have been admitted in its name.
            for draft, sites in needs.items():
                self._add(node, draft, list(sites), Plan(draft.rows))
            return
        if self._is_prepared(node) and any(draft.stage == "run" for draft in needs):
            return self._store(node, needs, "prepare", "it depends on constants alone, so it is computed once")
        stage = "run" if node in self.results or all(draft.stage == "run" for draft in needs) else "prepare"
        reason = "it is a result"
        if node in self.cuts and node not in self.results:
            return self._hand_over(node, self._start(node, stage), needs, "a stencil holds no long reduction")
        if node not in self.results:
            plans = {draft: self.admission.plan(node, draft, sites) for draft, sites in needs.items()}
            accepted = {draft: plan for draft, plan in plans.items() if isinstance(plan, Plan)}
            reason = next((plan for plan in plans.values() if isinstance(plan, str)), "")
            if any(draft.time > self._deadline(node) for draft in needs):
                reason = "what it reads is about to be updated in place"
            housed = len(needs) > 1 and self._home(node, needs, stage) is not None
            few = all(plan.tile or len(needs[draft]) <= _MOST_SITES for draft, plan in accepted.items())
            if few and not reason and self.admission.repeating_pays(node, accepted.values(), housed):
                for draft, plan in accepted.items():
                    self._add(node, draft, list(needs[draft]), plan)
                return
            reason = reason or "computing it at each use would cost more than storing it"
        self._store(node, needs, stage, reason)

    def _store(self, node: Node, needs: Needs, stage: str, reason: str) -> None:
        if found := self._home(node, needs, stage):
            home, point, plan = found
            home.stores[node] = point
            self.homes[node] = home
            self._add(node, home, [*needs[home], Site(point, (free_in(point),))], plan)
        else:
            home = self._start(node, stage)
        self._hand_over(node, home, needs, reason)

    def _place_in_region(self, node: Node, needs: Needs) -> None:
        """A region's draft only says when it runs. It stores its results, and reads its operands whole."""
        region = folded(node)
        if region not in self.homes:
            draft = self.homes[region] = Draft("run", (), 0, alone=True, region=region, time=self.times[region])
            for operand in region.args:
                self._need(tensor_of(operand), (), draft, ())
        home = self.homes[node] = self.homes[region]
        home.stores[node] = ()
        self._hand_over(node, home, needs, f"a {region.op.label} stands alone")

    def _deadline(self, node: Node) -> float:
        """The last time at which all of the node's operands are intact."""
        if not self.overwritten:
            return math.inf
        return min(self.overwritten.get(under_view(arg), math.inf) for arg in folded(node).args)

    def _hand_over(self, node: Node, home: Draft, needs: Needs, reason: str) -> None:
        for reader in needs:
            if reader is not home:
                home.precede(reader)
                if (home.stage, reader.stage) == ("run", "prepare"):
                    self._postpone(reader)
                reader.reads[node] = [site.point for site in needs[reader]]
                self.partition.reasons[node] = reason

    def _postpone(self, draft: Draft) -> None:
        """Run the draft on each call, and so all that reads it."""
        for later in post_order([draft], lambda each: [r for r in each.readers if r.stage == "prepare"]):
            later.stage = "run"
            for node in later.stores:
                self.partition.reasons[node] = "it comes from a constant that each call returns or overwrites"

    def _home(self, node: Node, needs: Needs, stage: str) -> tuple[Draft, Point, Plan] | None:
        """A group that needs every element of `node`, and can store it before the others run."""
        latest = min([self._deadline(node), *(draft.time for draft in needs)])
        for draft, sites in sorted(needs.items(), key=lambda need: -need[0].height)[:_MERGE_TRIES]:
            if draft.patch or draft.region or draft.time > latest or isinstance(node.op, Patch):
                continue
            point = fresh_point(node.shape) if draft.halos or len(sites) > 1 else next(iter(sites)).point
            if len({site.point for site in sites}) == 1 and not draft.halos:
                point = next(iter(sites)).point
            variables = variables_of(point)
            covers = [var.extent for var in variables] == [n for n in node.shape if n > 1]
            if draft.stage != stage or not covers or len(set(variables)) < len(variables):
                continue
            own = Site(point, (frozenset(variables),))
            plan = self.admission.plan(node, draft, dict.fromkeys([*sites, own]), stored=True)
            if isinstance(plan, str) or plan.repeats > 0 or not set(plan.rows) <= set(variables):
                continue
            beyond = set(variables) - set(plan.rows)
            if beyond and (draft.halos or draft.product or not any(beyond <= c for s in sites for c in s.context)):
                continue
            if plan.tile is None and any(site.point != point for site in sites):
                continue
            if not any(other.feeds(draft) for other in needs if other is not draft):
                return draft, point, plan
        return None

    def _start(self, node: Node, stage: str) -> Draft:
        value = written_by(node)
        point, time = fresh_point(value.shape), self.times.get(node, self.end)
        draft = self.homes[node] = Draft(stage, variables_of(point), value.size, {node: point}, time=time)
        site = Site(point, (free_in(point),))
        if value is not node:
            draft.patch, draft.components[node] = True, None
            self._need(tensor_of(node.args[0]), (), draft, ())
        if isinstance(node.op, View | Patch):
            self._need(*through_views(value, point), draft, site.context)
        else:
            self._add(node, draft, [site], Plan(draft.rows))
        return draft

    def _add(self, node: Node, draft: Draft, sites: list[Site], plan: Plan) -> None:
        """Make `node` a component of `draft`, and note what that needs in turn."""
        draft.components[folded(node)] = None
        draft.operands.discard(node)
        draft.rows, draft.alone = plan.rows, draft.alone or isinstance(node.op, Routine)
        draft.whole_rows |= plan.whole_rows
        if plan.tile is not None:
            draft.tiles[node] = plan.tile
            variables, rows = free_in(plan.tile), frozenset(draft.rows)
            sites = [Site(plan.tile, (variables,) if plan.halo else (variables & rows, variables - rows))]
        if plan.halo is not None:
            draft.halos[node] = plan.halo
        long = length_of(node) > TINY
        depth = (draft.depth_of(node, sites) if plan.tile is None else 0) + (long and not isinstance(node.op, Result))
        draft.folds |= long
        draft.product |= is_wide_product(node) and not draft.tiles
        for point, context in dict.fromkeys(sites):
            operands, loop = reads(node, point)
            if long and not isinstance(node.op, Result):
                used = free_in(point)
                outer = used & set(draft.rows)
                context = (outer, used - outer, frozenset(loop)) if used - outer else (outer, frozenset(loop))
                draft.work = max(draft.work, volume(used) * volume(loop))
            if isinstance(node.op, SoftmaxProduct):
                # The scores serve every column of the values.
                draft.unscored = tuple(level & free_in(operands[0][1]) for level in context)
                self._need(*operands.pop(0), draft, draft.unscored)
            elif isinstance(node.op, StreamedReduce) and draft.is_only_for(node) and len(sites) == 1:
                draft.product, draft.unscored = True, context
            elif long:
                draft.unscored = ()
            # A gather's indices are needed here, though its source carries them further down.
            indices = [index for _, at in operands for index in lookups(at) if index not in lookups(point)]
            for operand, at in (*indices, *operands):
                self._need(operand, at, draft, context)
                draft.nesting[operand] = max(depth, draft.nesting.get(operand, 0))

    def _need(self, node: Node, point: Point, draft: Draft, context: Context) -> None:
        if not isinstance(node.op, Literal | Iota):
            self.needs[node][draft][Site(point, context)] = None
            draft.operands.add(node)

    def _merge_readers(self, node: Node) -> Needs:
        """Join the groups that need `node`, where they can run as one, so that they share it."""
        needs: Needs = {}
        for draft, sites in self.needs.pop(node, {}).items():
            needs.setdefault(draft.current(), {}).update(sites)
        kept: list[Draft] = []
        for draft in sorted(needs, key=lambda draft: len(draft.rows)):
            for host in kept[-_MERGE_TRIES:]:
                shared = {site.point for site in needs[host]} & {site.point for site in needs[draft]}
                if self._can_merge(host, draft, shared):
                    host.absorb(draft)
                    needs[host].update(needs.pop(draft))
                    break
            else:
                kept.append(draft)
        return needs

    def _can_merge(self, host: Draft, guest: Draft, shared: set[Point]) -> bool:
        if (
            (host.stage, host.time) != (guest.stage, guest.time)
            or host.product
            or guest.product
            or host.alone
            or guest.alone
        ):
            return False
        sizes = len(host.components | guest.components), len(host.stores) + len(guest.stores)
        if self.admission.over_limits(*sizes, len(host.operands | guest.operands)):
            return False
        # A node is a tile, a plain component or a tensor to a group, and never two of those.
        if any(host.tiles.get(node) != guest.tiles.get(node) for node in host.components if node in guest.components):
            return False
        if stages := list((host.halos | guest.halos).values()):
            fits = host.rows == guest.rows and not (host.folds or guest.folds)
            fits &= len(host.tiles | guest.tiles) == len(stages)
            fits &= all(stage.lags.keys() == stages[0].lags.keys() for stage in stages)
            fits = fits and not halos.too_deep(stages, host.rows, self.admission.profile)
        elif set(host.rows) == set(guest.rows):
            fits = not (host.tiles or guest.tiles) or host.tiles.keys().isdisjoint(guest.tiles)
            fits &= bool(shared) or (host.rows == guest.rows and not (host.folds or guest.folds))
        else:
            inside = set(host.rows) < set(guest.rows) and not guest.folds and not guest.tiles
            fits = inside and host.folds and any(free_in(point) == set(guest.rows) for point in shared)
        if fits and (host.whole_rows or guest.whole_rows):
            fits = self.admission.fills_device(host.rows, max(host.work, guest.work))
        return fits and not host.feeds(guest) and not guest.feeds(host)
