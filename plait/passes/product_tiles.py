"""The sides of a matrix product, and the tiles in which a CPU runs it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from plait.ir.formula import Formula, Term, volume
from plait.ir.schedule import Loops, Schedule, Split, Tiling, ceil_div
from plait.ir.spec import DType, is_half
from plait.passes.accesses import Run
from plait.passes.profiles import Profile
from plait.passes.sizing import wanted_groups

_MOST_ROWS = 12
_SHORTEST_RUN = 16
_LONGEST_STRETCH = 384
"""Products that are added one after another before they join the total."""


class Shape(NamedTuple):
    """A product's variables. Each of `rows` is in the left operand alone, and each of `columns` in the right."""

    batch: Run
    rows: Run
    columns: Run
    depth: Run
    slope: int = 0
    """As a tiling's."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(volume, self[:4]))

    def swapped(self) -> Shape:
        return self._replace(rows=self.columns, columns=self.rows, slope=-self.slope)

    def schedule(self, tiling: Tiling, rows: Split, columns: Split, inner: dict[Term, Loops]) -> Schedule:
        loops = (Split(self.batch),) * bool(self.batch) + (rows, columns)
        return Schedule(
            "contraction", rows.threads * columns.threads, loops, inner, tiling=replace(tiling, slope=self.slope)
        )


def register_tile(dtype: DType, width: int, height: int, profile: Profile) -> tuple[int, int, int]:
    """A CPU's rows, vectors and lanes: those that cover a result with the least work, and fit in the registers."""
    lanes = min(profile.target.vector_bytes // max(dtype.itemsize, 4), 16)
    tiles = [
        (rows, vectors)
        for vectors in range(profile.registers // 8, 0, -1)
        for rows in range(min((profile.registers - vectors - 2) // vectors, 24 // vectors, _MOST_ROWS), 0, -1)
        # Where all of a step's operands nearly fit, LLVM reads them first and keeps a total in memory.
        if rows * vectors + rows + vectors != profile.registers + 1
    ]

    def work(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        return ceil_div(height, rows) * ceil_div(width, vectors * lanes) * (max(rows * vectors, 9) + sum(tile) / 2)

    return *min(tiles, key=work), lanes


def stretches(tiles: int, most: int) -> int:
    """Steps that cover `tiles` in equal stretches of at most `most`."""
    return ceil_div(tiles, ceil_div(tiles, max(most, 1)))


def has_short_runs(depth: Run) -> bool:
    """Whether no vector could run along the depth, as in a convolution of a few channels."""
    return len(depth) > 1 and all(var.extent < _SHORTEST_RUN for var in depth)


def _is_read_directly(left: Term, depth: Run) -> bool:
    """Anything else is computed in vectors first, and then serves more panels."""
    if left.kind != "load" or left.args or is_half(left.dtype):
        return False
    return has_short_runs(depth) or (len(depth) == 1 and left.index[0].stride(depth[0]) == 1)


def in_cache(formula: Formula, tiling: Tiling, shape: Shape, profile: Profile) -> tuple[Schedule, int]:
    """A CPU's schedule and chunks. The panels that it packs and the tile of totals share its local memory."""
    (batch, height, width, depth), parts = shape.sizes, 1 if _is_read_directly(tiling.operands[0], shape.depth) else 2
    itemsize, room = max(tiling.dtype.itemsize, 4), min(profile.target.local_bytes, 4 * profile.row_bytes) * 31 // 32
    unroll, vectors, lanes = register_tile(tiling.dtype, width, height, profile)
    rows, columns = Split(shape.rows, unroll=unroll), Split(shape.columns, lanes, vectors)
    panels = profile.panels * (256 if parts == 1 else 640) // (columns.tile * itemsize)
    columns = replace(columns, steps=stretches(columns.tiles, panels))
    line = columns.steps * columns.tile * itemsize
    cached = 2 * profile.panel_bytes if tiling.is_packed else min(profile.panel_bytes, room // 2)
    length = 16 * stretches(ceil_div(depth, 16), min(cached // (line + 16 * itemsize), _LONGEST_STRETCH) // 16)
    most = (room - length * (line * (not tiling.is_packed) + 16 * itemsize)) // (line * unroll)
    wanted = min(wanted_groups(formula, profile), 2 * profile.target.compute_units)
    rows = replace(rows, steps=stretches(rows.tiles, min(most, ceil_div(rows.tiles * batch * columns.groups, wanted))))
    inner: dict[Term, Loops] = {tiling.fold: (Split(shape.depth, unroll=length),)}
    plan = shape.schedule(replace(tiling, parts=parts), rows, columns, inner)
    return plan, max(min(wanted // plan.groups, depth // (4 * length)), 1)
