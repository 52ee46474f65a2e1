"""Plans a scan. Lines that are too few to fill the device are cut into chunks, which start from a scan of totals."""

from dataclasses import replace

from plait.ir.schedule import Split, ceil_div
from plait.passes.lines import Lines, Steps, at_most, in_groups, scratch

_SHORT_LINE = 8
"""A CPU scans a line of up to so many elements one by one."""
_COLUMN_VECTORS = 8
"""Vectors side by side on a CPU, so that it uses several cache lines of each row that it visits."""
_DEPTH = 8
"""Elements of a line that a GPU's work-item holds at once."""


def _on_cpu(steps: Steps, x: Lines, groups: int) -> tuple[Split, Split, Split]:
    (line, along, column), lanes = x.variables, steps.lanes(x.dtype)
    if column.extent > 1:
        lanes = min(lanes, at_most(column.extent))
        walk, columns = Split((along,)), Split((column,), lanes, min(ceil_div(column.extent, lanes), _COLUMN_VECTORS))
    elif along.extent <= _SHORT_LINE:
        walk, columns = Split((along,), unroll=along.extent), Split((column,))
    else:
        lanes = min(lanes, at_most(along.extent))
        walk, columns = Split((along,), lanes, min(ceil_div(along.extent, lanes), 2)), Split((column,))
    lines = in_groups(Split((line,)), groups)
    return lines, walk, in_groups(columns, groups // lines.groups)


def _on_gpu(steps: Steps, x: Lines) -> tuple[Split, Split, Split]:
    length, columns = x.shape[1:]
    lanes = min(steps.lanes(x.dtype), _DEPTH, length & -length) if columns == 1 else 1
    return steps.teams(x, lanes, min(_DEPTH, length) // lanes)


def scan(steps: Steps, combiner: str, x: Lines, into: Lines | None = None) -> Lines:
    into, worth = into or scratch(x.shape, x.dtype), steps.groups_for(x.nbytes)
    lines, along, columns = _on_cpu(steps, x, worth) if steps.target.is_cpu else _on_gpu(steps, x)
    groups, profile, chunks = lines.groups * columns.groups, steps.profile, 1
    if not steps.target.is_cpu:
        worth = profile.busy if along.tiles * profile.latency > profile.launch else 1
    if groups < steps.target.compute_units and worth > 2 * groups and along.tiles > 4:
        chunks = min(worth // groups, along.tiles // 2)
    along, inputs = replace(in_groups(along, chunks), adjacent=True), [x]
    if along.groups > 1:
        inputs.append(scan(steps, combiner, steps.totals(combiner, x, along.steps * along.tile, along.groups - 1)))
    steps.launch("scan", (lines, along, columns), [into], inputs, combiner)
    return into
