"""Sizes the tiles of a streamed product. Its rows are the queries, its depth the keys, and any columns the values'."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from plait.ir.schedule import Schedule, Split, Tiling, ceil_div
from plait.ir.spec import DType, Spec, is_half
from plait.passes.engine_tiles import best_rate, engines
from plait.passes.product_tiles import Shape, register_tile, stretches
from plait.passes.profiles import REGISTER_FILE, Profile
from plait.passes.sizing import rounds

_BLOCKS = {
    "fma": ((16, 8), (8, 4, 2), (64, 32, 16)),
    "mma": ((32,), (4, 2), (64, 32)),
    "wgmma": ((32, 64), (2,), (128, 64, 32)),
}
"""The work-items down a block of queries, the rows that each holds, and the keys in a tile."""
_WIDTHS = (256, 128, 64, 32)
"""The most columns that a work-group takes. Each that shares the queries computes the scores again."""
MOST_STORED = 1 << 30
_KEYS_IN_CACHE = 128
_LONGEST_IN_CACHE = 4096
"""The longest queries, and the most columns, that a CPU's work-item holds: a megabyte of each."""
_LONGEST_CHAIN = 128
"""Products of a wide type that are added one after another, since the exponential magnifies a score's rounding."""
_SPARE_REGISTERS = 56
_SOFTMAX = 8
"""What a score costs beside its products, in FMAs."""
_REFETCHING = 1.4
"""How much longer a product takes if it brings the queries again for each tile of keys."""


def should_stream(head: int, width: int, scores: Spec, profile: Profile) -> bool:
    """A CPU holds a head whole. A GPU takes any, but values that it must cut up take it two to four times as long."""
    if profile.target.is_cpu:
        return head <= _LONGEST_IN_CACHE
    widest = _WIDTHS[bool(profile.target.tensor_cores) and not is_half(scores.dtype)]
    return width <= widest or scores.nbytes > MOST_STORED


def seconds(scores: int, features: int, dtype: DType, profile: Profile) -> float:
    """About how long attention takes. `features` are those of a key and a value together."""
    return profile.computing(scores * (features / best_rate(dtype, profile) + _SOFTMAX))


def schedule(
    tiling: Tiling, shape: Shape, head: Split, profile: Profile, fast_math: bool
) -> tuple[Schedule, int] | None:
    """The schedule, and how many chunks to cut the keys into."""
    if profile.target.is_cpu:
        return (plan := _in_cache(tiling, shape, head, profile)), _chunks(plan, profile)
    choices = [
        choice
        for engine, parts, rate in engines(tiling.dtype, tiling.step, profile, fast_math)
        for choice in _choices(replace(tiling, engine=engine, parts=parts), shape, head, rate, profile)
    ]
    if not choices:
        return None
    _, plan = sorted(choices, key=lambda choice: choice[0])[profile.choice % len(choices)]
    return plan, _chunks(plan, profile)


def _chunks(plan: Schedule, profile: Profile) -> int:
    """Those that fill the device in the fewest trips, and keep a sum's chain short. Attention has one."""
    assert plan.tiling
    if plan.rows[-1].vars:
        return 1
    tiles, slots = (
        plan.inner[plan.tiling.fold][0].tiles,
        profile.target.compute_units * (256 // max(plan.group_size, 128)),
    )
    least = ceil_div(tiles, _LONGEST_CHAIN) if rounds(plan.tiling.fold) else 1

    def trips(chunks: int) -> int:
        return ceil_div(plan.groups * chunks, slots) * (ceil_div(tiles, chunks) + 1) + 4 * (chunks > 1)

    return min(range(least, max(min(tiles, slots), least) + 1), key=trips)


def _in_cache(tiling: Tiling, shape: Shape, head: Split, profile: Profile) -> Schedule:
    assert tiling.scoring
    _, height, width, length = shape.sizes
    unroll, vectors, lanes = register_tile(tiling.dtype, height, length * width, profile)
    columns = Split(shape.columns, unroll=unroll, steps=stretches(ceil_div(width, unroll), _LONGEST_IN_CACHE // unroll))
    keys = Split(shape.depth, unroll=unroll * stretches(ceil_div(length, unroll), _KEYS_IN_CACHE // unroll))
    rows, head = Split(shape.rows, lanes, vectors), replace(head, unroll=stretches(head.extent, _LONGEST_CHAIN))
    return shape.schedule(tiling, rows, columns, {tiling.fold: (keys,), tiling.scoring: (head,)})


def _heads(tiling: Tiling, head: Split) -> Iterator[tuple[Tiling, Split]]:
    """The ways to bring a head: whole, or a line at a time in a pipeline of some depth."""
    line = 16 if tiling.engine == "fma" else 128 // tiling.dtype.itemsize
    granule = line if tiling.engine == "mma" and tiling.dtype.itemsize > 2 else 16
    chain = head.extent if is_half(tiling.dtype) else _LONGEST_CHAIN // tiling.parts
    chain = chain if tiling.scoring and rounds(tiling.scoring) else head.extent
    if head.extent <= chain:
        yield replace(tiling, stages=2), replace(head, unroll=ceil_div(head.extent, granule) * granule)
    for stages in (2,) if tiling.engine == "fma" else (4, 3, 2):
        if head.extent > line:
            yield (
                replace(tiling, stages=stages),
                replace(head, unroll=line, block=ceil_div(chain, line) if tiling.parts == 1 else 1),
            )


def _choices(
    tiling: Tiling, shape: Shape, whole: Split, rate: float, profile: Profile
) -> Iterator[tuple[float, Schedule]]:
    """The schedules that fit the device, each with its cost."""
    assert tiling.scoring
    fold, scoring, engine, itemsize = tiling.fold, tiling.scoring, tiling.engine, tiling.dtype.itemsize
    across, lanes = (8, 16 // max(itemsize, 4)) if engine == "fma" else (4, 2)
    granule = across * lanes if engine == "fma" else 16
    widths = (
        {stretches(ceil_div(shape.sizes[2], granule), most // granule) * granule for most in _WIDTHS}
        if shape.columns
        else {0}
    )
    room = profile.panel_bytes if profile.target.tensor_cores else profile.target.local_bytes * 7 // 8
    for (staged, head), width, down, unroll, span in itertools.product(
        _heads(tiling, whole), sorted(widths), *_BLOCKS[engine]
    ):
        rows, own = Split(shape.rows, 1, unroll, down, across), min(lanes, span // across)
        keys = Split(shape.depth, own, span // across // own, across)
        columns = Split(shape.columns, lanes, width // (across * lanes), across) if width else Split((), threads=across)
        words = unroll * (span + width) // across * max(itemsize // 4, 1) * tiling.parts
        # Split operands wait in registers on their way.
        words += (tiling.parts > 1 and head.tiles == 1) * span * (head.tile + width) // (down * across)
        held = itemsize * _held(staged, rows.tile, span, head, width, profile)
        if held > room or words > profile.registers + 32 or down * across > profile.target.max_work_group:
            continue
        plan = shape.schedule(staged, rows, columns, {fold: (keys,), scoring: (head,)})
        scores = (
            plan.groups
            * rows.tile
            * keys.tiles
            * span
            / min(plan.groups * _chunks(plan, profile) / profile.target.compute_units, 1)
        )
        features = head.extent if tiling.step else head.tiles * head.tile
        each = (features * (_REFETCHING if head.tiles > 1 else 1) + width) / rate + _SOFTMAX
        # Warps that take their softmax overlap only with others on the unit that multiply.
        resident = min(REGISTER_FILE // ((words + _SPARE_REGISTERS) * plan.group_size), room // held)
        idle = 0.45 * (resident * plan.group_size < 256) + 0.07 * (resident == 1)
        yield scores * each * (1 + 8 / rows.tile + 16 / span + 2 / unroll * (engine == "fma") + idle), plan


def _held(tiling: Tiling, queries: int, keys: int, head: Split, width: int, profile: Profile) -> int:
    """Elements in local memory: the panels of the queries, keys and values, and the weights if they pass that way."""
    padding, line, depth = 16 // tiling.dtype.itemsize, 128 // tiling.dtype.itemsize, head.tile
    if tiling.engine == "fma":
        sizes, weights = ((queries + padding) * depth, (keys + padding) * depth, keys * (width + padding)), keys
        weights *= queries + padding
    else:
        queries, keys, depth, width = (ceil_div(n, line) * line for n in (queries, keys, depth, width))
        sizes, weights = (queries * depth, keys * depth, keys * width), queries * keys * (not profile.target.ptx)
    return weights + sum(size * count for size, count in zip(sizes, tiling.copies(head), strict=True))
