"""Whether a node that is read at several shifts becomes a stage of a stencil, and so how deep a stencil goes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from plait.ir.formula import volume
from plait.ir.index import Index, Point, Var
from plait.ir.node import Node
from plait.ir.stages import Window, as_shift, window_of
from plait.passes.costs import SHORT, TINY
from plait.passes.counters import trips_in, varies
from plait.passes.drafts import Draft, Halo
from plait.passes.profiles import Profile
from plait.passes.sites import free_in, fresh_point, lookups, reads

_MOST_AXES = 3
_FURTHEST_LOOK = 512


class Stage(NamedTuple):
    point: Point
    halo: Halo


def stage(node: Node, draft: Draft, points: Collection[Point], profile: Profile) -> Stage | str | None:
    """The node as a stage, or why the stencil is deep enough without it. None if the points are not shifts."""
    if draft.folds or draft.product or draft.alone or len(draft.tiles) > len(draft.halos) or any(map(lookups, points)):
        return None
    if draft.patch or varies([*node.shape, *(row.extent for row in draft.rows)]) or any(map(trips_in, points)):
        return None
    general: list[Index | None] = []
    lags: dict[Var, tuple[int, int]] = {}
    for axis, (extent, indices) in enumerate(zip(node.shape, zip(*points, strict=True), strict=True)):
        needed = [window for index in indices if (window := as_shift(index, extent))]
        row = needed[0].row if len(needed) == len(indices) else None
        is_free = row in draft.rows and row not in lags and all(w.row == row for w in needed)
        if row and is_free and (row.extent > TINY or _is_batch(node, axis, row, draft)):
            low, high = min(w.low for w in needed), max(w.high for w in needed)
            general.append(Index.of(Var(Window(row, low, high, any(w.wraps for w in needed)), max(extent, 2))))
            lags[row] = high - low, high - min(w.high for w in needed)
        elif extent <= SHORT // 2 and all(_is_written_out(var) for var in free_in(indices)):
            general.append(None)
        else:
            return None
    spread = {row for row in draft.rows if row.extent > SHORT // 2}
    if (
        max((width for width, _ in lags.values()), default=0) not in range(1, 8 * profile.halo)
        or not spread <= lags.keys()
    ):
        return None
    shape = [extent for extent, index in zip(node.shape, general, strict=True) if index is None]
    if math.prod(shape) > SHORT // 2 or volume(set(draft.rows) - lags.keys()) > SHORT // 2:
        return None
    if any(other.lags.keys() != lags.keys() for other in draft.halos.values()):
        return None
    halo = Halo(lags, math.prod(shape) * max(node.dtype.itemsize, 4))
    fresh = iter(fresh_point(shape, draft.rows))
    point = tuple(next(fresh) if index is None else index for index in general)
    return too_deep([*draft.halos.values(), halo], draft.rows, profile) or Stage(point, halo)


def _is_batch(node: Node, axis: int, row: Var, draft: Draft) -> bool:
    """Whether a short leading axis holds problems of their own, and not channels that the stages mix."""
    if draft.halos:
        return row in next(iter(draft.halos.values())).lags
    if axis or draft.rows[0] != row or len(draft.rows) < 2:
        return False
    pending, seen = [*draft.stores], set[Node]()
    while pending and len(seen) < _FURTHEST_LOOK:
        if (user := pending.pop()) not in seen and user.args:
            seen.add(user)
            for operand, at in reads(user, point := fresh_point(user.shape)).operands if user.size else ():
                if user.shape[:1] != (row.extent,) or (operand.size > SHORT and operand.args and at[0] != point[0]):
                    return False
                pending += [operand] * (operand.size > SHORT)
    return True


def stage_loads(draft: Draft, profile: Profile) -> None:
    """Make stages of the tensors that a finished draft reads on several lines. A CPU's cache does that by itself."""
    for node, points in () if profile.target.is_cpu else draft.reads.items():
        found = stage(node, draft, dict.fromkeys(points), profile)
        if isinstance(found, Stage) and any(lines for _, lines in list(found.halo.lags.values())[:-1]):
            draft.tiles[node], draft.halos[node] = found


def _is_written_out(var: Var) -> bool:
    return window_of(var).row is var and var.extent <= SHORT // 2


def stream_of(widths: Mapping[Var, int]) -> Var | None:
    """The axis that a kernel slides along: the slowest shifted one, unless that is the one along memory."""
    return next((row for row in list(widths)[:-1] if widths[row]), None)


def too_deep(halos: Collection[Halo], rows: Collection[Var], profile: Profile) -> str | None:
    """Why these stages should not share a kernel, if they should not."""
    axes = [row for row in rows if row in next(iter(halos)).lags]
    widths = {row: max(halo.lags[row][0] for halo in halos) for row in axes}
    stream = stream_of(widths)
    if sum(map(bool, widths.values())) > _MOST_AXES:
        return f"a stencil shifts along at most {_MOST_AXES} axes"
    itemsize = min(halo.nbytes for halo in halos)
    for row, width in widths.items():
        widest = profile.halo * (1 if row == stream else 4 / min(itemsize, 8) if row == axes[-1] else 1 / 4)
        if width > widest * (1 if stream else 4):
            return "a wider halo would repeat more work than storing saves"
    held = sum(halo.nbytes * (halo.lags[stream][1] if stream else 0) for halo in halos) / min(itemsize, 8)
    if held > profile.stencil_lines or len(halos) > 2 * profile.stencil_lines:
        return f"the stencil's lines would not fit in {'cache' if profile.target.is_cpu else 'registers'}"
    return None
