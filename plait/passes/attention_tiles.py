"""Sizes the tiles of streaming attention. Its rows are the queries, its depth the keys, and its columns the values'."""

from __future__ import annotations

import itertools
from dataclasses import replace

from plait.ir.schedule import Schedule, Split, Tiling, ceil_div
from plait.ir.spec import is_half
from plait.passes.product_tiles import Shape, register_tile, stretches
from plait.passes.profiles import REGISTER_FILE, Profile

_BLOCKS = {
    "fma": ((16, 8), (8, 4, 2), (64, 32, 16)),
    "mma": ((32,), (4, 2), (64, 32)),
    "wgmma": ((32, 64), (2,), (128, 64)),
}
"""The work-items down a block of queries, the rows that each holds, and the keys in a tile."""
_KEYS_IN_CACHE = 128
_SPARE_REGISTERS = 56


def _room(profile: Profile) -> int:
    return profile.panel_bytes if profile.target.tensor_cores else profile.target.local_bytes * 7 // 8


def has_room(head: int, width: int, itemsize: int, profile: Profile) -> bool:
    """Whether the smallest block fits the device."""
    head, width = ceil_div(head, 16) * 16, ceil_div(width, 32) * 32
    smallest = itemsize * _held("fma", 16, 16, head, width, 16 // itemsize, profile)
    return profile.target.is_cpu or smallest <= _room(profile)


def schedule(tiling: Tiling, shape: Shape, head: Split, profile: Profile) -> Schedule | None:
    assert tiling.scoring
    fold, scoring, (_, height, width, length) = tiling.fold, tiling.scoring, shape.sizes
    if profile.target.is_cpu:
        unroll, vectors, lanes = register_tile(tiling.dtype, height, length * width, profile)
        columns = Split(shape.columns, unroll=unroll, steps=ceil_div(width, unroll))
        keys = Split(shape.depth, unroll=unroll * stretches(ceil_div(length, unroll), _KEYS_IN_CACHE // unroll))
        return shape.schedule(tiling, Split(shape.rows, lanes, vectors), columns, {fold: (keys,), scoring: (head,)})
    engine = profile.target.tensor_cores if profile.target.tensor_cores and is_half(tiling.dtype) else "fma"
    tiling, head = replace(tiling, engine=engine, stages=2), replace(head, unroll=ceil_div(head.extent, 16) * 16)
    across, lanes = (8, 16 // max(tiling.dtype.itemsize, 4)) if engine == "fma" else (4, 2)
    granule = across * lanes if engine == "fma" else 16
    columns = Split(shape.columns, lanes, ceil_div(width, granule) * granule // (across * lanes), across)
    choices, itemsize = [], tiling.dtype.itemsize
    for down, unroll, span in itertools.product(*_BLOCKS[engine]):
        rows, own = Split(shape.rows, 1, unroll, down, across), min(lanes, span // across)
        keys = Split(shape.depth, own, span // across // own, across)
        words = unroll * (keys.tile + columns.tile) // across * max(tiling.dtype.itemsize // 4, 1)
        held = itemsize * _held(engine, rows.tile, keys.tile, head.tile, columns.tile, 16 // itemsize, profile)
        if held > _room(profile) or words > profile.registers + 32 or down * across > profile.target.max_work_group:
            continue
        plan = shape.schedule(tiling, rows, columns, {fold: (keys,), scoring: (head,)})
        work = rows.tiles * rows.tile * keys.tiles * keys.tile / min(plan.groups / profile.target.compute_units, 1)
        # A work-group's softmax overlaps with products only if those of another are there.
        is_alone = 2 * (words + _SPARE_REGISTERS) * plan.group_size > REGISTER_FILE
        choices.append((work * (1 + 8 / rows.tile + 16 / keys.tile + 1 / unroll + is_alone / 2), plan))
    return sorted(choices, key=lambda choice: choice[0])[profile.choice % len(choices)][1] if choices else None


def _held(engine: str, queries: int, keys: int, head: int, width: int, padding: int, profile: Profile) -> int:
    """Elements in local memory: the queries, two tiles of keys and of values, and the weights if they pass that way."""
    if engine == "fma":
        return (queries + padding) * (head + keys) + 2 * ((keys + padding) * head + keys * (width + padding))
    queries, head, width = (ceil_div(n, 64) * 64 for n in (queries, head, width))
    return head * (queries + 2 * keys) + 2 * keys * width + queries * max(keys, 64) * (not profile.target.ptx)
