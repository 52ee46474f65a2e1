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


class Shape(NamedTuple):
    """A product's variables. Each of `rows` is in the left operand alone, and each of `columns` in the right."""

    batch: Run
    rows: Run
    columns: Run
    depth: Run

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(volume, self))

    def swapped(self) -> Shape:
        return self._replace(rows=self.columns, columns=self.rows)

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
