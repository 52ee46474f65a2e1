"""The sizes that every family of schedules needs: lanes, work-groups and the lengths of chains of additions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from plait.ir.combiners import COMBINERS
from plait.ir.formula import Formula, Term, volume
from plait.ir.schedule import Loops, Split, ceil_div
from plait.passes.accesses import accesses, nested, work
from plait.passes.costs import TINY
from plait.passes.profiles import Profile

_LONGEST_CHAIN = 128
_SHORTEST_STREAM = 512


def floor_power(n: float) -> int:
    return 1 << max(int(n), 1).bit_length() - 1


def ceil_power(n: float) -> int:
    return 1 << max(math.ceil(n) - 1, 0).bit_length()


def is_long(binder: Term) -> bool:
    return volume(binder.vars) > TINY or any(map(is_long, nested(binder)))


def cpu_lanes(terms: Sequence[Term], profile: Profile) -> int:
    """Lanes that fill at most two registers with the type that most of the work is in."""
    sizes: Counter[int] = Counter()
    for t in terms:
        sizes[max(t.dtype.itemsize, 4)] += volume(t.free)
    return min(16, 2 * profile.target.vector_bytes // max(sizes, key=sizes.__getitem__))


def even_unroll(extent: int, lanes: int, most: float) -> int:
    """Copies for a CPU's loop. A short row takes fewer, if its last tile would repeat much of the one before."""
    unroll, vectors = floor_power(most), ceil_div(extent, lanes)
    while -vectors % unroll * 8 > vectors:
        unroll //= 2
    return unroll


def share_out(rows: Loops, groups: int) -> Loops:
    """`rows` with steps that leave about so many work-groups, each with one stretch of the outermost loops."""
    shared = []
    for split in rows:
        shared.append(replace(split, steps=ceil_div(split.tiles, min(split.tiles, groups))))
        groups = ceil_div(groups, shared[-1].groups)
    return tuple(shared)


def wanted_groups(formula: Formula, profile: Profile) -> int:
    """Work-groups for a CPU: enough to balance the cores, unless waking them would take longer than the work."""
    nbytes = sum(access.nbytes for access in accesses(formula.terms))
    alone = max(profile.moving_with(1, nbytes), work(formula.terms) / profile.rate)
    return 1 if alone < 4 * profile.launch else min(profile.busy, math.ceil(alone / profile.launch))


def outruns_cache(formula: Formula, profile: Profile, loops: Iterable[Split]) -> bool:
    """Whether a CPU should not bring in the lines that it is about to overwrite."""
    loaded = {t.param for t in formula.of_kind("load")}
    touched = {t.param: volume(t.index[0].free) * t.dtype.itemsize for t in formula.of_kind("load", "store")}
    in_place = any(store.param in loaded for store in formula.stores)
    # Where a short row ends, lines would be written both ways, which is far slower than either.
    long = all(split.extent >= _SHORTEST_STREAM for split in loops if split.lanes > 1)
    return profile.target.is_cpu and long and not in_place and sum(touched.values()) > profile.cache_bytes


def rounds(fold: Term) -> bool:
    return fold.param == "dot" or COMBINERS[fold.param].rounds


def block_of(split: Split) -> int:
    """Tiles to sum apart, so that neither the inner nor the outer chain of additions is long."""
    return max(math.isqrt(split.tiles), _LONGEST_CHAIN // 2) if split.tiles > _LONGEST_CHAIN else 0
