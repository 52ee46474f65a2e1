"""Chooses how a GPU runs a matrix product: which engine multiplies, on what tiles, and in how many chunks.

The model's numbers are a fit to the times of about 1,000 schedules of 75 products and convolutions on an H100. The
schedule that it prefers takes 4% longer than the best of them, in geometric mean.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from plait.ir.formula import Formula, Term, volume, walk
from plait.ir.schedule import Schedule, Split, Tiling, ceil_div
from plait.ir.spec import FLOAT32, FLOAT64, DType, is_float, is_half
from plait.passes.accesses import accesses, heaviest, instructions
from plait.passes.product_tiles import Shape
from plait.passes.profiles import REGISTER_FILE, Profile
from plait.passes.sizing import rounds

_LONGEST_CHAIN = 4096
"""Products that are added one after another before they join a separate total."""
_LONGEST_SUM = 256
"""The same for other terms, which NumPy adds pairwise."""
_CHUNKS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 512)
_SPARE_REGISTERS = 40
_MOST_RESIDENT = 4
_TURNING = 1.5
_RELAYED = 0.72
"""What is left of a step's time if the halves of a work-group take turns."""
# These three are for a unit, in multiples of its rate of instructions.
_COPIED_BYTES, _PASSED_ELEMENTS, _EPILOGUE_BYTES = 0.7, 0.075, 0.22


class _Tile(NamedTuple):
    """Rows and columns, and the work-items along each."""

    rows: int
    columns: int
    down: int
    across: int


_TILES = {
    "fma": [
        *(_Tile(*tile, 16, 16) for tile in ((128, 128), (128, 64), (64, 64))),
        _Tile(32, 64, 8, 16),
        _Tile(32, 32, 8, 8),
        _Tile(128, 16, 32, 4),
        _Tile(32, 16, 16, 4),
        _Tile(16, 16, 4, 4),
    ],
    "mma": [
        _Tile(128, 128, 16, 16),
        _Tile(128, 64, 32, 8),
        _Tile(64, 64, 16, 8),
        _Tile(32, 64, 8, 16),
        _Tile(32, 32, 16, 8),
    ],
    "wgmma": [
        _Tile(rows, columns, rows // 2, 4)
        for rows, widths in ((64, (128, 64, 32, 16)), (128, (256, 128, 64, 32)), (256, (64,)))
        for columns in widths
    ],
}


class _Choice(NamedTuple):
    plan: Schedule
    resident: int
    """Work-groups that a unit holds at once."""
    copied: int
    """Bytes of each step that reach local memory in the background."""
    passed: int
    """Elements of each step that go by way of registers."""


def engines(dtype: DType, step: int, profile: Profile, fast_math: bool) -> Iterator[tuple[str, int, float]]:
    """Each engine that can multiply this type, the parts that it splits an operand in, and its rate against FMAs."""
    # Cards for graphics multiply TF32 no faster than float32, so three products would lose.
    tier, strong = "" if step else profile.target.tensor_cores, profile.target.ptx in (0, 80, 90, 100)
    yield "fma", 1, 0.8 / max(dtype.itemsize / 4, 1) / max(step, 1)
    if tier and is_half(dtype):
        yield tier, 1, 20 if tier == "wgmma" else 8
    elif tier and dtype == FLOAT32 and (fast_math or strong):
        yield tier, 1 if fast_math else 2, (4.7 if tier == "wgmma" else 3.3) / (1 if fast_math else 3)
    elif tier == "wgmma" and dtype == FLOAT64:
        yield "mma", 1, 1.2


def best_rate(dtype: DType, profile: Profile) -> float:
    """That of the quickest engine for a product, against FMAs."""
    if profile.target.is_cpu:
        return 1 / max(dtype.itemsize / 4, 1)
    return max(rate for *_, rate in engines(dtype, 0, profile, False))


class _Side(NamedTuple):
    """How an operand lies in memory."""

    is_plain: bool
    """Whether it is one array, perhaps padded, in aligned runs."""
    along_depth: bool

    @staticmethod
    def of(operand: Term, shape: Shape) -> _Side:
        terms = walk([operand])
        loads = accesses(t for t in terms if t.kind == "load")
        if not (main := heaviest(loads)):
            return _Side(False, True)
        variables = main.variables
        is_array = len(loads) == 1 and not any(t.kind in ("apply", "cast") and is_float(t.dtype) for t in terms)
        is_aligned = all(main.step(var) * main.itemsize % 16 == 0 for var in variables[1:])
        return _Side(is_array and is_aligned, set(variables[:1]) <= set(shape.depth))

    def route(self, tiling: Tiling, is_left: bool) -> float:
        """0 if a tile is copied in the background, 1 if it passes through registers, and more if it is turned there."""
        if tiling.engine == "fma":
            return 1
        if not self.along_depth and tiling.dtype == FLOAT32 and not (is_left and tiling.parts > 1):
            return _TURNING
        return 0 if self.is_plain and (is_left or tiling.parts == 1) else 1


def _fit(tiling: Tiling, shape: Shape, tile: _Tile, routes: list[float], profile: Profile) -> Iterator[_Choice]:
    """The schedules with this tile that the device has the registers and the local memory for."""
    dtype, is_plain, size = tiling.dtype, tiling.engine == "fma", tile.down * tile.across
    room = profile.target.local_bytes if is_plain else profile.panel_bytes
    line = (tile.rows + tile.columns * tiling.parts + 8 * is_plain) * max(dtype.itemsize, 4 * is_plain)
    length = 64 // max(dtype.itemsize, 4) if is_plain else 128 // dtype.itemsize
    length //= 2 if is_plain and 2 * line * length > room else 1
    copied = (tile.rows * (not routes[0]) + tile.columns * (not routes[1])) * length
    passed = int(tile.rows * routes[0] + tile.columns * routes[1]) * length
    # Tensor cores round towards zero as they add, which a float32 result shows after a single tile.
    chain = length if tiling.parts > 1 else _LONGEST_CHAIN * (16 if is_half(dtype) else 1) * is_float(dtype)
    chain = _LONGEST_SUM * rounds(tiling.fold) * is_float(dtype) if tiling.step else chain
    words = tile.rows * tile.columns // size * max(dtype.itemsize // 4, 1) * (2 if 0 < chain < shape.sizes[3] else 1)
    most = REGISTER_FILE // (size * (words + _SPARE_REGISTERS * tiling.parts) + passed)
    if size > profile.target.max_work_group or words > profile.registers:
        return
    lanes = min(tile.columns // tile.across, 16 // max(dtype.itemsize, 4)) if is_plain else 2
    rows = Split(shape.rows, unroll=tile.rows // tile.down, threads=tile.down, spacing=tile.across)
    columns = Split(shape.columns, lanes, tile.columns // tile.across // lanes, tile.across)
    depth = Split(shape.depth, unroll=length, block=chain // length)
    deepest = 2 if is_plain else min(profile.stages // tiling.parts, depth.tiles + 2)
    for sharers in [1] if is_plain else range(1, min(most, _MOST_RESIDENT) + 1):
        if (stages := min(room // (sharers * line * length), deepest)) >= 2:
            relays = tiling.engine == "wgmma" and (tiling.parts, stages, size) == (2, 4, 256)
            fitted = replace(tiling, stages=stages, room=room // sharers, relays=relays)
            plan = shape.schedule(fitted, rows, columns, {tiling.fold: (depth,)})
            yield _Choice(plan, max(most, 1) if is_plain else sharers, copied * dtype.itemsize, passed)


def _seconds(choice: _Choice, chunks: int, rate: float, epilogue: float, profile: Profile) -> float:
    """`epilogue` is what one total costs, in instructions."""
    plan, resident, copied, passed = choice
    assert plan.tiling
    (depth,), (rows, columns) = plan.inner[plan.tiling.fold], plan.rows[-2:]
    steps, totals = ceil_div(depth.tiles, chunks), rows.tile * columns.tile
    step = math.hypot(totals * depth.tile / rate, copied / _COPIED_BYTES + passed / _PASSED_ELEMENTS) / profile.rate
    step *= _RELAYED if plan.tiling.relays else 1
    ending = totals * (4 / _EPILOGUE_BYTES if chunks > 1 else epilogue) / profile.rate
    share = min(1 + max(rows.tile, columns.tile) / rows.extent, 2) / 2 if plan.tiling.slope else 1
    each = math.ceil(share * plan.groups * chunks / profile.target.compute_units)
    # A work-group waits for memory on each step, and only the others on its unit can fill that time.
    wait = profile.latency * (2 if passed else 0.15 + 1 / max(plan.tiling.stages - 2, 1))
    waves = ceil_div(each, resident)
    waiting = waves * (2.5 * profile.latency + steps * wait)
    seconds = math.hypot(each * (steps * step + ending), waiting) + waves * ending
    partials = 4 * chunks * volume(var for split in plan.rows for var in split.vars)
    return seconds + (chunks > 1) * (0.8 * profile.launch + profile.moving(partials))


def _choices(tiling: Tiling, shape: Shape, sides: list[_Side], profile: Profile) -> Iterator[tuple[_Choice, bool]]:
    """Each choice, and whether its operands have changed places, which is worth trying where they are treated apart."""
    for swapped in (False, True)[: 1 + (tiling.engine == "wgmma" and tiling.parts > 1)]:
        if swapped:
            tiling, shape, sides = replace(tiling, operands=tiling.operands[::-1]), shape.swapped(), sides[::-1]
        routes = [side.route(tiling, is_left) for side, is_left in zip(sides, (True, False), strict=True)]
        for tile in _TILES[tiling.engine]:
            yield from ((choice, swapped) for choice in _fit(tiling, shape, tile, routes, profile))


def on_gpu(
    formula: Formula, tiling: Tiling, shape: Shape, profile: Profile, fast_math: bool
) -> tuple[Schedule, int] | None:
    """The schedule and chunks that should take least time, or that `profile.choice` asks for, if any tile fits."""
    after = set(formula.terms).difference(walk([tiling.fold]))
    nbytes = sum(access.itemsize for access in accesses(after) if access.address.free >= set(formula.rows))
    epilogue, found = instructions(after) / 3 + nbytes / _EPILOGUE_BYTES, []
    sides = [_Side.of(operand, shape) for operand in tiling.operands]
    for engine, parts, rate in engines(tiling.dtype, tiling.step, profile, fast_math):
        for choice, swapped in _choices(replace(tiling, engine=engine, parts=parts), shape, sides, profile):
            steps = choice.plan.inner[tiling.fold][0].tiles
            # Far more chunks than fill the device only add partial results.
            enough = 4 * choice.resident * profile.target.compute_units / choice.plan.groups
            counts = {ceil_div(steps, ceil_div(steps, n)) for n in _CHUNKS if n <= max(enough, 1)}
            best = min((_seconds(choice, n, rate, epilogue + swapped, profile), n) for n in counts)
            found.append((*best, choice.plan))
    if not found:
        return None
    _, chunks, plan = sorted(found, key=lambda each: each[0])[profile.choice % len(found)]
    return plan, chunks
