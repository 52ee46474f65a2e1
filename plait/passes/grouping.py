"""From an optimised graph to scheduled groups."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.options import GroupLimits
from plait.ir.primitives import Input
from plait.ir.schedule import Group, Nest
from plait.passes import patches, products, routines, stencils
from plait.passes.accesses import unflattened
from plait.passes.drafts import Draft
from plait.passes.fuse import Partition, fuse
from plait.passes.keeping import keep_rows, pack_points
from plait.passes.lower import lower
from plait.passes.packing import pack
from plait.passes.profiles import Profile
from plait.passes.rounding import precisions
from plait.passes.splitting import divide, in_chunks
from plait.passes.thrift import without_gathers


@dataclass(frozen=True)
class Grouping:
    """A graph's partition, which can be scheduled under any variant of the profile that it was made for."""

    graph: Graph
    partition: Partition
    limits: GroupLimits
    fast_math: bool
    precisions: Mapping[Node, str]

    @staticmethod
    def of(graph: Graph, profile: Profile, limits: GroupLimits, fast_math: bool) -> Grouping:
        return Grouping(graph, fuse(graph, profile, limits), limits, fast_math, precisions(graph))

    def precision(self, node: Node) -> str:
        return "fast" if self.fast_math else self.precisions.get(node, "exact")

    def constants(self, draft: Draft) -> set[Node]:
        """The tensors that a draft reads on every call, and that never change."""
        given = {node for node in draft.reads if isinstance(node.op, Input) and node.op.kind == "constant"}
        prepared = (node for writer in draft.writers if writer.stage == "prepare" for node in writer.stores)
        return given.union(prepared) if draft.stage == "run" else set()

    def groups(self, draft: Draft, profile: Profile) -> list[Group]:
        """The kernels of one draft: a single one, unless a reduction is split or an operand is packed."""
        formula, before = lower(draft, self.precision), list[Group]()
        if draft.alone:
            nests = routines.plan(formula, profile)
        elif draft.patch:
            ((patch, point),) = draft.stores.items()
            reads = [at for at in draft.reads[patches.tensor_of(patch.args[0])] if at]
            parts = patches.ordered(formula, point, reads, profile)
            nests = [nest for part in parts for nest in divide(part, profile, self.limits.max_outputs)]
        elif formula.is_ragged and not draft.halos:
            nests = divide(formula, profile, self.limits.max_outputs)
        elif draft.halos:
            nests = [Nest(formula, stencils.schedule(formula, profile))]
        elif product := products.schedule(formula, draft, profile, self.fast_math, self.constants(draft)):
            plan, chunks = product
            if plan.tiling and plan.tiling.is_packed:
                filling, formula, plan = pack(formula, plan, profile)
                before = [Group("prepare", (), (filling,))]
            nests = in_chunks(formula, plan, chunks, profile) if chunks > 1 else [Nest(formula, plan)]
        else:
            formula = unflattened(formula)
            formula = pack_points(keep_rows(formula, profile), profile) if profile.target.is_cpu else formula
            nests = divide(formula, profile, self.limits.max_outputs)
            if draft.stage == "prepare" and profile.target.is_cpu:
                nests = [without_gathers(nest) for nest in nests]
        components = tuple(reversed(draft.components))
        reasons = self.partition.reasons
        boundaries = tuple((node, reasons[node]) for node in draft.stores if node in reasons)
        return before + [Group(draft.stage, components, (nest,), boundaries * (nest is nests[-1])) for nest in nests]
