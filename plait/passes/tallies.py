"""Plans tallies: scatters into few places, in which each chunk of the updates gets a copy of the places to itself."""

from plait.ir.routines import identity
from plait.ir.schedule import Split
from plait.passes.lines import Lines, Steps, filled, in_groups, scratch, whole

BLOCK = 256
"""Elements whose places a CPU works out in vectors, before it moves them one by one."""


def tally(steps: Steps, combiner: str, index: Lines, values: Lines, places: int, along: Split) -> Lines:
    """For each chunk of `along`, what its updates make of `places` identities. A line's chunks are adjacent lines."""
    (line, _, column), dtype = values.variables, values.dtype
    result = scratch((line.extent * along.groups, places, column.extent), dtype)
    lines, family = Split((line,)), "tally"
    if steps.target.is_cpu:
        lines, family = in_groups(lines, steps.groups_for(values.nbytes) // along.groups), "scatter_in_order"
    loops = lines, along, whole(*column), whole("place", places)
    start = filled(result.shape, identity(combiner, dtype), dtype)
    steps.launch(family, loops, [result], [start, index, values], combiner)
    return result
