"""Sizes the tiles of a matrix product: which engine multiplies, on what tiles, and in how many chunks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from plait.ir.formula import Formula, Term, volume
from plait.ir.schedule import Loops, Schedule, Split, Tiling, ceil_div
from plait.ir.spec import FLOAT32, FLOAT64, DType, is_float, is_half
from plait.passes.accesses import Run
from plait.passes.profiles import Profile
from plait.passes.sizing import wanted_groups

_LONGEST_CHAIN = 4096
"""Products that are added one after another before they join a separate total."""
_REGISTER_FILE = 64 * 1024
_SPARE_REGISTERS = 40
_CHUNKS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 512)


class Shape(NamedTuple):
    """A product's variables. Each of `rows` is in the left operand alone, and each of `columns` in the right."""

    batch: Run
    rows: Run
    columns: Run
    depth: Run

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(volume, self))

    def schedule(self, tiling: Tiling, rows: Split, columns: Split, inner: dict[Term, Loops]) -> Schedule:
        loops = (Split(self.batch),) * bool(self.batch) + (rows, columns)
        return Schedule("contraction", rows.threads * columns.threads, loops, inner, tiling=tiling)


def register_tile(dtype: DType, width: int, profile: Profile) -> tuple[int, int, int]:
    """A CPU's rows, vectors and lanes: as many totals as leave a register for each operand."""
    lanes = min(profile.target.vector_bytes // max(dtype.itemsize, 4), 16)
    vectors = min(range(profile.registers // 8, 0, -1), key=lambda n: ceil_div(width, n * lanes) * (n + 0.5))
    return min((profile.registers - vectors - 2) // vectors, 6 if vectors > 2 else 12), vectors, lanes


def stretches(tiles: int, most: int) -> int:
    """Steps that cover `tiles` in equal stretches of at most `most`."""
    return ceil_div(tiles, ceil_div(tiles, max(most, 1)))


def in_cache(formula: Formula, tiling: Tiling, shape: Shape, profile: Profile) -> tuple[Schedule, int]:
    """A CPU's schedule and chunks. The packed panels and the tile of totals share its local memory."""
    (batch, _, width, depth), left = shape.sizes, tiling.operands[0]
    itemsize, room = max(tiling.dtype.itemsize, 4), min(profile.target.local_bytes, 4 * profile.row_bytes) * 31 // 32
    # Anything but a plain run of memory is computed in vectors first, and then serves more panels.
    is_plain = left.kind == "load" and not is_half(left.dtype) and len(shape.depth) == 1
    parts = 1 if is_plain and left.index[0].stride(shape.depth[0]) == 1 else 2
    unroll, vectors, lanes = register_tile(tiling.dtype, width, profile)
    rows, columns = Split(shape.rows, unroll=unroll), Split(shape.columns, lanes, vectors)
    panels = profile.panels * (256 if parts == 1 else 640) // (columns.tile * itemsize)
    columns = replace(columns, steps=stretches(columns.tiles, panels))
    line = columns.steps * columns.tile * itemsize
    length = 16 * stretches(ceil_div(depth, 16), min(profile.panel_bytes, room // 2) // (line + 16 * itemsize) // 16)
    most = (room - length * (line + 16 * itemsize)) // (line * unroll)
    wanted = min(wanted_groups(formula, profile), 2 * profile.target.compute_units)
    rows = replace(rows, steps=stretches(rows.tiles, min(most, ceil_div(rows.tiles * batch * columns.groups, wanted))))
    inner: dict[Term, Loops] = {tiling.fold: (Split(shape.depth, unroll=length),)}
    plan = shape.schedule(replace(tiling, parts=parts), rows, columns, inner)
    return plan, max(min(wanted // plan.groups, depth // (4 * length)), 1)


class _Tile(NamedTuple):
    """Rows and columns, the work-items along each, and the share of the engine's peak that they reach."""

    rows: int
    columns: int
    down: int
    across: int
    efficiency: float


_TILES = {
    "fma": [
        _Tile(128, 128, 16, 16, 1),
        _Tile(128, 64, 16, 16, 0.9),
        _Tile(64, 64, 16, 16, 0.7),
        _Tile(32, 64, 8, 16, 0.5),
        _Tile(32, 32, 8, 8, 0.45),
        _Tile(128, 16, 32, 4, 0.4),
        _Tile(32, 16, 16, 4, 0.25),
        _Tile(16, 16, 4, 4, 0.1),
    ],
    "mma": [
        _Tile(128, 128, 16, 16, 1),
        _Tile(128, 64, 32, 8, 0.85),
        _Tile(64, 64, 16, 8, 0.7),
        _Tile(32, 64, 8, 16, 0.45),
        _Tile(32, 32, 16, 8, 0.3),
    ],
    "wgmma": [
        _Tile(128, 256, 64, 4, 1),
        _Tile(256, 128, 128, 4, 0.95),
        _Tile(128, 192, 64, 4, 0.95),
        _Tile(128, 128, 64, 4, 0.85),
        _Tile(256, 64, 128, 4, 0.65),
        _Tile(64, 128, 32, 4, 0.7),
        _Tile(128, 64, 64, 4, 0.6),
        _Tile(64, 64, 32, 4, 0.45),
        _Tile(128, 32, 64, 4, 0.35),
        _Tile(64, 32, 32, 4, 0.28),
        _Tile(64, 16, 32, 4, 0.15),
    ],
}
"""The efficiencies of the first few are from square products on an H100; the rest follow their loads per FMA."""


def _engines(dtype: DType, profile: Profile, fast_math: bool) -> Iterator[tuple[str, int, float]]:
    """Each engine that can multiply this type, the parts that it splits an operand in, and its rate against FMAs."""
    # Cards for graphics multiply TF32 no faster than float32, so three products would lose.
    tier, strong = profile.target.tensor_cores, profile.target.ptx in (0, 80, 90, 100)
    yield "fma", 1, 0.8 / max(dtype.itemsize / 4, 1)
    if tier and is_half(dtype):
        yield tier, 1, 10 if tier == "wgmma" else 6
    elif tier and dtype == FLOAT32 and (fast_math or strong):
        yield tier, 1 if fast_math else 2, (4.5 if tier == "wgmma" else 2.5) / (1 if fast_math else 2.5)
    elif tier == "wgmma" and dtype == FLOAT64:
        yield "mma", 1, 0.8


def _fit(tiling: Tiling, shape: Shape, tile: _Tile, profile: Profile) -> Iterator[tuple[Schedule, int]]:
    """The schedules with this tile that the device has room for, each with how many work-groups a unit holds."""
    dtype, is_plain, size = tiling.dtype, tiling.engine == "fma", tile.down * tile.across
    room = profile.target.local_bytes if is_plain else profile.panel_bytes
    line = (tile.rows + tile.columns * tiling.parts + 8 * is_plain) * max(dtype.itemsize, 4 * is_plain)
    length = 64 // max(dtype.itemsize, 4) if is_plain else 128 // dtype.itemsize
    length //= 2 if is_plain and 2 * line * length > room else 1
    # Tensor cores round towards zero as they add, which a float32 result shows after a single tile.
    chain = length if tiling.parts > 1 else _LONGEST_CHAIN * (16 if is_half(dtype) else 1) * is_float(dtype)
    words = tile.rows * tile.columns // size * max(dtype.itemsize // 4, 1) * (2 if 0 < chain < shape.sizes[3] else 1)
    most = _REGISTER_FILE // (size * (words + _SPARE_REGISTERS * tiling.parts))
    if size > profile.target.max_work_group or words > profile.registers or not most:
        return
    lanes = min(tile.columns // tile.across, 16 // max(dtype.itemsize, 4)) if is_plain else 2
    rows = Split(shape.rows, unroll=tile.rows // tile.down, threads=tile.down, spacing=tile.across)
    columns = Split(shape.columns, lanes, tile.columns // tile.across // lanes, tile.across)
    depth = Split(shape.depth, unroll=length, block=chain // length)
    deepest = 2 if is_plain else min(profile.stages // tiling.parts, depth.tiles + 2)
    for resident in [1] if is_plain else range(1, min(most, 4) + 1):
        if (stages := min(room // (resident * line * length), deepest)) >= 2:
            fitted = replace(tiling, stages=stages, room=room // resident)
            yield shape.schedule(fitted, rows, columns, {tiling.fold: (depth,)}), most if is_plain else resident


class Choice(NamedTuple):
    plan: Schedule
    chunks: int
    resident: int
    rate: float


def choices(tiling: Tiling, shape: Shape, profile: Profile, fast_math: bool) -> Iterator[Choice]:
    for engine, parts, rate in _engines(tiling.dtype, profile, fast_math):
        for tile in _TILES[engine]:
            for plan, resident in _fit(replace(tiling, engine=engine, parts=parts), shape, tile, profile):
                steps = plan.inner[tiling.fold][0].tiles
                for chunks in {ceil_div(steps, ceil_div(steps, n)) for n in _CHUNKS}:
                    yield Choice(plan, chunks, resident, rate * tile.efficiency)


def on_gpu(formula: Formula, tiling: Tiling, shape: Shape, profile: Profile, fast_math: bool) -> tuple[Schedule, int]:
    """The schedule and chunks that should take least time, or those that `profile.choice` asks for."""
    found = ranked(formula, tiling, shape, profile, fast_math)
    return found[profile.choice % len(found)][1][:2]


def ranked(formula: Formula, tiling: Tiling, shape: Shape, profile: Profile, fast: bool) -> list[tuple[float, Choice]]:
    return sorted(((_seconds(c, profile), c) for c in choices(tiling, shape, profile, fast)), key=lambda pair: pair[0])


def _seconds(choice: Choice, profile: Profile) -> float:
    plan, chunks, resident, rate = choice
    assert plan.tiling
    (depth,), (rows, columns) = plan.inner[plan.tiling.fold], plan.rows[-2:]
    step = rows.tile * columns.tile * depth.tile / (profile.rate * rate)
    each = ceil_div(plan.groups * chunks, profile.target.compute_units)
    steps, wait = ceil_div(depth.tiles, chunks), profile.latency / max(plan.tiling.stages - 2, 1)
    # A lone work-group waits for memory on each step, which others would fill.
    seconds = max(each * (steps + 1) * step, ceil_div(each, resident) * (2e-6 + (steps + 3) * max(step, wait)))
    partials = 8 * chunks * volume(var for split in plan.rows for var in split.vars)
    return seconds + (chunks > 1) * (profile.launch * 0.7 + profile.moving(partials))
