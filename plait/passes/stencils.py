"""Schedules stencils. A kernel slides along one axis, and each stage keeps its last few lines or planes.

On a GPU a work-item keeps its own columns of those in registers, and a tile's halo is made of work-items that store
nothing. On a CPU they lie in cache, and each stage is a loop over as much of the halo as it needs.
"""

from __future__ import annotations

import math
from dataclasses import replace

from plait.ir.formula import Formula, Term, volume
from plait.ir.index import Var
from plait.ir.schedule import Loops, Schedule, Split, ceil_div
from plait.ir.stages import origin, windows
from plait.ir.target import WARP
from plait.passes.halos import stream_of
from plait.passes.profiles import Profile
from plait.passes.sizing import ceil_power, cpu_lanes, floor_power, outruns_cache, wanted_groups

_WARM_UP_SHARE = 8
"""A stretch of the sliding axis is this many times as long as the steps that only fill the lines."""


def schedule(formula: Formula, profile: Profile) -> Schedule:
    stages = formula.of_kind("tile")
    axes = [row for row in formula.rows if row in windows(stages[0])]
    widths = {row: max(windows(stage)[row].width for stage in stages) for row in axes}
    stream = stream_of(widths)
    plane = [row for row in axes if row != stream and (widths[row] or row == axes[-1])]
    tiling = _in_cache if profile.target.is_cpu else _in_registers
    rows = (
        *(Split((row,)) for row in axes if row != stream and row not in plane),
        *tiling(formula, plane, widths, profile),
    )
    size = math.prod(split.threads for split in rows)
    if stream:
        groups = math.prod(split.groups for split in rows)
        rows = (_sliding(formula, stream, widths[stream], groups, size, len(plane) > 1, profile), *rows)
    written = tuple(Split((row,), unroll=row.extent) for row in formula.rows if row not in axes)
    inner = {fold: (Split(fold.vars, unroll=volume(fold.vars)),) * bool(fold.vars) for fold in formula.of_kind("fold")}
    return Schedule("stencil", size, rows + written, inner, stream, streams=outruns_cache(formula, profile, rows))


def _sliding(formula: Formula, row: Var, width: int, groups: int, size: int, planes: bool, profile: Profile) -> Split:
    if profile.target.is_cpu:
        # Channels that are written out take registers that more lines would need.
        has_channels = len(formula.rows) > len(windows(formula.of_kind("tile")[0]))
        most = max(profile.unroll // 2, 1) if has_channels else profile.unroll
        unroll = 1 if planes else min(most, floor_power(1024 / len(formula.terms)))
        stretches = ceil_div(wanted_groups(formula, profile), groups)
        stretches = min(
            stretches, max(row.extent // (2 * _WARM_UP_SHARE * width), profile.target.compute_units // groups)
        )
    else:
        unroll = min(profile.unroll, floor_power(1024 / len(formula.terms)))
        slots = profile.busy * profile.group_size // (4 * size)
        stretches = ceil_div(row.extent, max(_WARM_UP_SHARE * width * profile.row_share // 64, profile.row_share // 2))
        stretches = max(stretches, min(slots // groups, row.extent // max(width, unroll)))
    unroll = min(unroll, row.extent)
    return Split((row,), unroll=unroll, steps=ceil_div(ceil_div(row.extent, unroll), max(stretches, 1)))


def _in_cache(formula: Formula, plane: list[Var], widths: dict[Var, int], profile: Profile) -> Loops:
    """Tiles whose lines all fit in the nearest cache, or for planes in the next."""
    stages, (*slow, last) = formula.of_kind("tile"), plane
    lines = 2 + (1 if slow else profile.unroll) if stream_of(widths) else 1
    each = lines * sum(stage.dtype.itemsize * volume(stage.vars) // _windowed(stage) for stage in stages)
    room = min(profile.line_bytes * (8 if slow else 1), profile.target.local_bytes * 5 // 8) / each
    lanes = min(cpu_lanes(formula.terms, profile), floor_power(last.extent))
    # With few registers, the lines that one step computes use them all.
    has_room = len(formula.terms) < 128 and (profile.registers >= 32 or not stream_of(widths))
    unroll = min(2 if has_room else 1, floor_power(last.extent / lanes))
    side = room ** (1 / len(plane))
    length = max(side * 4 ** len(slow), 8 * widths[last] if len(stages) < 16 else 0, lanes * unroll)
    splits = [_evenly(Split((last,), lanes, unroll), length)]
    room /= min(length, last.extent) + widths[last]
    return (*(_evenly(Split((row,)), room ** (1 / len(slow)) - widths[row]) for row in slow), *splits)


def _windowed(stage: Term) -> int:
    return volume(var for var in stage.vars if var.name in windows(stage).values())


def _evenly(split: Split, length: float) -> Split:
    """`split` in equal stretches of about `length` elements."""
    return replace(split, steps=ceil_div(split.tiles, math.ceil(split.extent / max(length, 1))))


def _in_registers(formula: Formula, plane: list[Var], widths: dict[Var, int], profile: Profile) -> Loops:
    stages, (*slow, last), target = formula.of_kind("tile"), plane, profile.target
    lanes = max(target.vector_bytes // max(max(stage.dtype.itemsize for stage in stages), 4), 1)

    def tiling(row: Var, lanes: int, threads: int, spacing: int) -> Split:
        reach = [(origin(stage, row, lanes), windows(stage)[row]) for stage in stages]
        before = ceil_div(max(max(at - window.low for at, window in reach), 0), lanes)
        after = ceil_div(max(max(window.high - at for at, window in reach), 0), lanes)
        threads = max(min(threads, ceil_power(row.extent / lanes + before + after)), before + after + 1)
        return Split((row,), lanes, 1, threads, spacing, halo=(before * lanes, after * lanes))

    budget = min(2 * profile.group_size, target.max_work_group)
    if not slow:
        alone = target.ptx and stream_of(widths)
        split = tiling(last, lanes, WARP if alone else profile.group_size // (2 if stream_of(widths) else 1), 1)
        return (replace(split, threads=WARP) if alone and split.threads < WARP else split,)
    splits = [tiling(last, lanes, WARP // 2 if widths[last] else 4, 1)]
    for position, row in enumerate(reversed(slow)):
        spacing = splits[0].threads * splits[0].spacing
        splits.insert(0, tiling(row, 1, int((budget // spacing) ** (1 / (len(slow) - position))), spacing))
    return tuple(splits)
