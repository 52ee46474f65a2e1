"""From an optimised graph to scheduled groups."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.options import GroupLimits
from plait.ir.schedule import Group, Nest
from plait.passes import stencils
from plait.passes.drafts import Draft
from plait.passes.fuse import Partition, fuse
from plait.passes.lower import lower
from plait.passes.profiles import Profile
from plait.passes.rounding import summands
from plait.passes.splitting import divide


@dataclass(frozen=True)
class Grouping:
    """A graph's partition, which can be scheduled under any variant of the profile that it was made for."""

    partition: Partition
    limits: GroupLimits
    precision: Callable[[Node], str]

    @staticmethod
    def of(graph: Graph, profile: Profile, limits: GroupLimits, fast_math: bool) -> Grouping:
        loose = summands(graph)
        return Grouping(
            fuse(graph, profile, limits), limits, lambda n: "fast" if fast_math else "sum" if n in loose else "exact"
        )

    def groups(self, draft: Draft, profile: Profile) -> list[Group]:
        """The kernels of one draft: a single one, unless a reduction is split."""
        formula = lower(draft, self.precision)
        if draft.halos:
            nests = [Nest(formula, stencils.schedule(formula, profile))]
        else:
            nests = divide(formula, profile, self.limits.max_outputs)
        components = tuple(reversed(draft.components))
        reasons = self.partition.reasons
        boundaries = tuple((node, reasons[node]) for node in draft.stores if node in reasons)
        return [Group(draft.stage, components, (nest,), boundaries * (nest is nests[-1])) for nest in nests]
