"""The emitters of the primitives that stand alone, by their schedules' families."""

from plait.codegen import networks, scans, scatters, sorts
from plait.codegen.loops import NestEvaluator

EMITTERS: dict[str, type[NestEvaluator]] = {
    "scan": scans.Scan,
    "sort_by_rank": sorts.ByRank,
    "sort_in_lanes": networks.OfPositions,
    "sort_values_in_lanes": networks.OfValues,
    "sort_in_order": sorts.InOrder,
    "sort_in_tiles": sorts.InTiles,
    "scatter_in_order": scatters.InOrder,
    "scatter_atomically": scatters.Atomically,
    "scatter_locally": scatters.Locally,
    "scatter_sorted": scatters.Sorted,
    "tally": scatters.Tally,
}
