"""Whether, and how, a group should compute a node itself: legality first, then profit."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from plait.ir.formula import volume
from plait.ir.index import Index, Point, Var
from plait.ir.node import Node, Routine
from plait.ir.options import GroupLimits
from plait.ir.placed import StreamedReduce
from plait.ir.primitives import Cast, Concatenate, Elementwise, Reduce, Update
from plait.ir.routines import Scan
from plait.ir.schedule import ceil_div
from plait.passes import halos
from plait.passes.costs import (
    SHORT,
    TINY,
    Cone,
    folded,
    is_padding,
    is_wide_product,
    length_of,
    sets_schedule,
    under_view,
)
from plait.passes.drafts import Draft, Halo, Site
from plait.passes.profiles import SECTOR, Profile
from plait.passes.sites import free_in, fresh_point, is_border, reads

_DEEPEST_CHOICE = 24
_DEEPEST_FOLDS = 3
"""Folds that run one inside another multiply their work, unless every one of them is written out."""
_SPARE_ARGUMENTS = 24
_FEW_SHIFTS = 9
_PRODUCT_TILE = 32
"""A product computes its operands once for each tile. Tiles are wider than this, but a plain copy is much quicker."""


@dataclass(frozen=True)
class Plan:
    """The changes that adding a node makes to a draft."""

    rows: tuple[Var, ...]
    whole_rows: bool = False
    tile: Point | None = None
    halo: Halo | None = None
    repeats: float = 0
    """How many elements are computed beyond one pass over the node."""


@dataclass(frozen=True)
class Admission:
    profile: Profile
    limits: GroupLimits
    cones: dict[Node, Cone]

    def over_limits(self, components: int, outputs: int, operands: int) -> str | None:
        if components > self.limits.max_components:
            return f"the group is at its limit of {self.limits.max_components} components"
        if outputs > self.limits.max_outputs:
            return f"the group is at its limit of {self.limits.max_outputs} outputs"
        if outputs + operands > self.profile.target.max_arguments - _SPARE_ARGUMENTS:
            return "the kernel would take too many arguments"
        return None

    def plan(self, node: Node, draft: Draft, sites: Collection[Site], stored: bool = False) -> Plan | str:
        """How `draft` would compute `node` at `sites`, or why it should not. Nothing is changed."""
        if (draft.alone and (stored or not _feeds_scan(node, draft, sites))) or isinstance(node.op, Routine):
            return f"a {folded(next(iter(draft.stores)) if draft.alone else node).op.label} stands alone"
        if draft.patch and sets_schedule(node):
            return "a wide product sets its own schedule"
        if isinstance(node.op, Cast) and node.dtype == node.args[0].dtype:
            return "it is a copy, made for its layout or to outlast an update"
        components = len(draft.components) + (folded(node) not in draft.components)
        operands = len(draft.operands) + len(folded(node).args)
        if refusal := self.over_limits(components, len(draft.stores) + stored, operands):
            return refusal
        choice = Concatenate | Update
        if isinstance(node.op, choice) and sum(isinstance(c.op, choice) for c in draft.components) >= _DEEPEST_CHOICE:
            return "the group already chooses among many pieces"
        cone, points = self.cones[node], dict.fromkeys(site.point for site in sites)
        if _widens_work(node) and not stored:
            return Plan(draft.rows)
        if draft.product and all(len(site.context) > 1 for site in sites):
            if is_padding(node) and len(points) == 1:
                return Plan(draft.rows)
            is_streamed = draft.unscored and [site.context for site in sites] == [draft.unscored]
            if is_streamed and (is_wide_product(node) or _narrows_product(node)):
                return Plan(draft.rows)
        repeats = sum(max(self._count(node, draft, s) for s in sites if s.point == p) for p in points) - node.size
        if length_of(node) <= TINY and repeats <= 0 and len(points) == 1 and not _narrows_product(node):
            return Plan(draft.rows)
        cheap = (len(points) - 1) * cone.instructions <= self.profile.stage_cost and not stored
        if length_of(node) <= TINY and not cheap and (stage := halos.stage(node, draft, points, self.profile)):
            if is_border(node) and len(points) <= _FEW_SHIFTS:
                return Plan(draft.rows)  # The array under it becomes the stage, and its halo grows no wider.
            return stage if isinstance(stage, str) else Plan(draft.rows, tile=stage.point, halo=stage.halo)
        if cone.reduction is None:
            return Plan(draft.rows, repeats=max(repeats, 0))
        plan = self._follow_reduction(node, cone.reduction, draft, sites, repeats)
        tiled = isinstance(plan, str) or (len(sites) > 1 and not free_in(next(iter(points))) <= set(plan.rows))
        return (self._tile(node, draft, sites) if tiled and not stored else None) or plan

    @staticmethod
    def _count(node: Node, draft: Draft, site: Site) -> int:
        """How many elements of `node` the site computes, given that each is hoisted out of loops that it ignores."""
        used = free_in(site.point)
        count = volume(used)
        if all(len(index.terms) <= 1 and all(isinstance(a, Var) for a in index.terms) for index in site.point):
            count = min(count, node.size)
        spare = volume(_spare(draft, site))
        return count * (ceil_div(spare, _PRODUCT_TILE) if draft.product and len(site.context) > 1 else spare)

    def _follow_reduction(
        self, node: Node, reduction: Node, draft: Draft, sites: Collection[Site], repeats: int
    ) -> Plan | str:
        """The plan for a reduction, or for elementwise work on its result, neither of which may be repeated."""
        point = next(iter(sites)).point
        used, name = free_in(point), folded(reduction).op.label
        if any(site.point != point for site in sites) or volume(used) > node.size:
            return f"its {name} would be computed more than once"
        if draft.depth_of(node, sites) >= _DEEPEST_FOLDS:
            return f"its {name} would run inside {_DEEPEST_FOLDS} other reductions"
        if draft.halos:
            return "a stencil holds no long reduction"
        spare = frozenset().union(*(_spare(draft, site) for site in sites))
        has_others = draft.folds and folded(reduction) not in draft.components
        is_cut = isinstance(folded(reduction).op, StreamedReduce) and volume(used) < node.size
        if draft.product or is_cut or (sets_schedule(reduction) and (has_others or spare or used != set(draft.rows))):
            return "a wide product sets its own schedule"
        if is_wide_product(node) and _batch_at(node, point) > _batch_at(node, fresh_point(node.shape)):
            return "its rows and columns are read interleaved"
        if all(_is_in_rows(draft, site) for site in sites):
            rows = tuple(var for var in draft.rows if var in used or var not in spare)
            outside = [len(site.context) == 1 or used <= site.context[0] for site in sites]
            if rows != draft.rows and (draft.folds or draft.tiles or not all(outside)):
                return f"the group's rows are not those of the {name}"
            whole_rows = bool(spare) or any(len(site.context) > 1 or site.context[0] - set(rows) for site in sites)
            if whole_rows and not self.fills_device(used, max(draft.work, node.size * length_of(reduction)), reduction):
                return f"its {name} has too few rows to fill the device"
            return Plan(rows, whole_rows)
        if used.isdisjoint(draft.rows) and all(self._crosses(node, reduction, draft, site) for site in sites):
            return Plan(draft.rows)  # One work-group spans all the columns, and so can reduce each row as it passes.
        if repeats > 0:
            return f"its {name} would be computed more than once"
        streams = self.cones[reduction].nbytes * TINY > reduction.spec.nbytes * length_of(reduction)
        # A result no larger than what it comes from costs little to store, and gives all its rows to the device.
        profile, idle = self.profile, self.profile.target.compute_units / volume(draft.rows) - 1
        lost = profile.computing(node.size * self.cones[reduction].instructions) * idle
        heavy = profile.computing(node.size * length_of(reduction)) > profile.launch / 4 or lost > profile.launch
        if (streams or (heavy and node.spec.nbytes <= self.cones[reduction].nbytes)) and length_of(reduction) > SHORT:
            return f"its {name} reads long rows, and needs a loop of its own"
        return Plan(draft.rows)

    def _crosses(self, node: Node, reduction: Node, draft: Draft, site: Site) -> bool:
        """Whether the group sums the columns of a large array, and `reduction` runs along the same array's rows."""
        operand = under_view(max(folded(reduction).args, key=lambda arg: arg.size))
        array = max(self.cones[operand].leaves, key=lambda leaf: (leaf.size, -leaf.serial), default=None)
        if not any(array in self.cones[other].leaves for other in draft.operands if other is not node):
            return False
        length, profile = length_of(reduction), self.profile
        fits = [var.extent for var in draft.rows] == [length] and 4 * length <= profile.span_bytes and not draft.tiles
        large = profile.moving_with(1, 4 * reduction.size * length) > 2 * profile.launch
        return fits and large and site.context == (frozenset(draft.rows), free_in(site.point))

    def fills_device(self, rows: Collection[Var], work: int, reduction: Node | None = None) -> bool:
        """Whether one work-group for each row beats a second kernel that reads the data again."""
        groups, nbytes, profile = float(volume(rows)), 8 * work, self.profile
        if reduction is not None and (after := _columns_of(reduction)) > 1 and length_of(reduction) > SHORT:
            # Columns are taken several at a time, and are read again unless they stay in registers.
            abreast, passes = (SECTOR // 4, 1) if profile.holds_columns(length_of(reduction)) else (32, 2)
            groups, nbytes = groups / min(after, abreast), nbytes * passes
        return profile.moving_with(groups, nbytes) <= 2 * profile.launch + profile.moving(12 * work)

    def _tile(self, node: Node, draft: Draft, sites: Collection[Site]) -> Plan | None:
        """Compute all of a small node once for each row, if that takes less time than a launch."""
        if draft.halos or draft.product:
            return None
        first, profile = next(iter(sites)).point, self.profile
        inner = frozenset().union(*(level for site in sites for level in site.context[1:]))
        shared: dict[int, Var] = {}
        for axis, (index, extent) in enumerate(zip(first, node.shape, strict=True)):
            var = index.atom
            plain = isinstance(var, Var) and var.extent == extent and var not in inner and var not in shared.values()
            if isinstance(var, Var) and plain and var in draft.rows and all(s.point[axis] == index for s in sites):
                shared[axis] = var
        rows = tuple(var for var in draft.rows if var in shared.values())
        reduction = self.cones[node].reduction
        work = max(draft.work, reduction.size * length_of(reduction) if reduction else 0)
        waves = max(volume(rows) / profile.target.compute_units / (1 if profile.target.is_cpu else 4), 1)
        seconds = waves * 4 * work / volume(rows) / profile.lone_bandwidth
        if reduction and (after := _columns_of(reduction)) > 1:  # A work-group uses little of what its column fetches.
            seconds = max(seconds, profile.moving(work * min(4 * after, SECTOR)))
        held = sum(tile.size * max(tile.dtype.itemsize, 4) for tile in (node, *draft.tiles)) / volume(rows)
        # Tensor cores run a wide product in less time than its launch takes.
        patience = 0.5 if reduction and is_wide_product(reduction) and profile.target.tensor_cores else 2
        # Each row takes a whole work-group, which pays only while there are few.
        if (
            seconds > patience * profile.launch
            or volume(rows) > 4 * max(profile.target.compute_units, SHORT)
            or held > profile.target.local_bytes / 2
        ):
            return None
        fresh = iter(fresh_point([n for axis, n in enumerate(node.shape) if axis not in shared], rows))
        general = (Index.of(shared[axis]) if axis in shared else next(fresh) for axis in range(len(node.shape)))
        return Plan(rows, True, tuple(general))

    def repeating_pays(self, node: Node, plans: Collection[Plan], stored_for_free: bool) -> bool:
        """Whether computing `node` wherever it is needed beats storing it once."""
        cone, profile = self.cones[node], self.profile
        repeats = sum(plan.repeats for plan in plans) + (len(plans) - 1) * node.size
        if repeats <= 0 or _widens_work(node):
            return True
        if cone.reduction is not None:
            return repeats * cone.instructions / profile.rate < profile.launch / 32
        if repeats <= 3 * node.size and node.spec.nbytes > SHORT * TINY * cone.nbytes > 0:
            return True  # It is a table of all pairs, whose store would outgrow the caches and then the memory.
        again = profile.computing(repeats * (cone.instructions - 1) * max(node.dtype.itemsize / 4, 1))
        again += profile.moving((len(plans) - 1) * cone.nbytes)
        once = profile.moving((len(plans) + (not stored_for_free)) * node.spec.nbytes)
        return again <= once + (0 if stored_for_free else profile.launch)


def _batch_at(product: Node, point: Point) -> int:
    """How many settings of the point's variables concern both operands."""
    left, right = (free_in(at) for _, at in reads(product, point).operands)
    return volume(left & right & free_in(point))


def _columns_of(reduction: Node) -> int:
    """How many of its results lie side by side in its operand."""
    op = folded(reduction).op
    return math.prod(reduction.shape[op.axes[-1] + 1 :]) if isinstance(op, Reduce) else 1


def _feeds_scan(node: Node, draft: Draft, sites: Collection[Site]) -> bool:
    """Whether it is elementwise work of which a scan needs each element once, and so can do as it loads."""
    is_scan = isinstance(next(iter(draft.stores)).op, Scan) and isinstance(node.op, Elementwise | Cast)
    return is_scan and len(sites) == 1 and volume(free_in(next(iter(sites)).point)) <= node.size


def _widens_work(node: Node) -> bool:
    """Whether it casts a computed value to a wider type. If either must be stored, the narrow one is."""
    is_computed = isinstance(node.op, Cast) and isinstance(under_view(node.args[0]).op, Cast)
    return is_computed and node.dtype.itemsize > node.args[0].dtype.itemsize


def _narrows_product(node: Node) -> bool:
    """Whether it casts a wide product to a narrower type, and so should go wherever the product does."""
    is_cast = isinstance(node.op, Cast) and node.dtype.itemsize < node.args[0].dtype.itemsize
    return is_cast and is_wide_product(under_view(node.args[0]))


def _is_in_rows(draft: Draft, site: Site) -> bool:
    """Whether the site's variables are the group's rows, and not those of a long inner loop with the same names."""
    used = free_in(site.point)
    return used <= set(draft.rows) and all(
        var.extent <= SHORT // 2 for level in site.context[1:] for var in level & used
    )


def _spare(draft: Draft, site: Site) -> frozenset[Var]:
    """The variables of the loops that repeat the site's work."""
    used = free_in(site.point)
    depth = max((level for level, variables in enumerate(site.context) if variables & used), default=0)
    around = frozenset(draft.rows) if _is_in_rows(draft, site) else frozenset().union(*site.context[: depth + 1])
    spare, copies = set(around - used), 1
    # Short row variables get unrolled, and then their copies share the work.
    for var in sorted((var for var in draft.rows if var in spare), key=lambda var: var.extent):
        if copies * var.extent <= (SHORT // 2 if depth else TINY):
            copies *= var.extent
            spare.remove(var)
    return frozenset(spare)
