"""Schedules matrix products and attention: which engine multiplies, on what tiles, and in how many chunks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from plait.ir.formula import Formula, Term, inside, volume, walk
from plait.ir.index import Var
from plait.ir.schedule import Loops, Schedule, Split, Tiling, ceil_div
from plait.ir.spec import FLOAT16, FLOAT32, FLOAT64, DType
from plait.passes.accesses import Run, accesses, heaviest, instructions, nested
from plait.passes.costs import SHORT, TINY, WIDEST_HEAD
from plait.passes.profiles import Profile
from plait.passes.sizing import is_long, wanted_groups

_LONGEST_CHAIN = 4096
"""Products that are added one after another before they join a separate total."""


class Shape(NamedTuple):
    """A product's variables. Each of `rows` is in the left operand alone, and each of `columns` in the right."""

    batch: Run
    rows: Run
    columns: Run
    depth: Run

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(volume, self))


def _in_memory_order(variables: Iterable[Var], terms: Iterable[Term]) -> Run:
    variables = tuple(variables)
    main = heaviest(accesses(terms), variables)
    return tuple(sorted(variables, key=lambda var: -main.step(var))) if main else variables


def _lies_along(terms: Iterable[Term], run: Run) -> bool:
    main = heaviest(accesses(terms))
    return main is not None and main.fastest(sorted(main.address.free, key=str)) in run


def _narrowed(operands: Iterable[Term]) -> tuple[Term, ...]:
    """The operands as float16, if they all are that before they are widened."""
    operands = tuple(operands)
    halves = all(t.kind == "cast" and t.args[0].dtype == FLOAT16 and t.dtype == FLOAT32 for t in operands)
    return tuple(t.args[0] for t in operands) if halves else operands


def _is_worth_tiling(fold: Term, shape: Shape) -> bool:
    """A thin product is, if its operands are cheap and a plain reduction would gather the small one again and again."""
    _, height, width, depth = shape.sizes
    if min(height, width) > SHORT // 2:
        return True
    large = fold.args[height < width]
    gathers = _lies_along(walk([large]), shape.depth) or min(height, width) == SHORT // 2
    cheap = all(instructions(walk([arg])) <= SHORT // 4 for arg in fold.args)
    return cheap and gathers and min(height, width) > TINY and min(max(height, width), depth) >= SHORT


def schedule(formula: Formula, profile: Profile, fast_math: bool) -> tuple[Schedule, int] | None:
    """If the formula is one wide product, its schedule and how many chunks to cut the summed axis into."""
    long = [binder for binder in formula.outermost if is_long(binder)]
    if len(long) != 1 or long[0].kind != "fold" or any(b.vars for b in formula.stores) or formula.of_kind("tile"):
        return None
    (fold,) = long
    deeper = [binder for binder in nested(fold) if is_long(binder)]
    left, right = fold.args[0], fold.args[-1]
    if fold.param != ("attend" if deeper else "dot") or not set(formula.rows) <= fold.free:
        return None
    rows, columns = ([v for v in formula.rows if v not in other.free] for other in (right, left))
    shape = Shape(
        tuple(var for var in formula.rows if var not in (*rows, *columns)),
        _in_memory_order(rows, walk([left])),
        _in_memory_order(columns, walk([right])),
        _in_memory_order(fold.vars, inside(fold)),
    )
    small = {
        b: (Split(b.vars, unroll=volume(b.vars)),) * bool(b.vars) for b in formula.of_kind("fold") if not is_long(b)
    }
    if deeper:
        streamed = _attention(fold, deeper, shape, profile)
        return (replace(streamed, inner={**small, **streamed.inner}), 1) if streamed else None
    if fold.dtype.kind == "b" or not _is_worth_tiling(fold, shape):
        return None
    operands = _narrowed(fold.args)
    # Columns lie along the result's memory, unless that is the long side of a thin product, or a CPU would gather it.
    flipped = _lies_along(formula.stores, shape.rows)
    packs = [_lies_along(walk([operand]), own) for operand, own in zip(operands, shape[1:3], strict=True)]
    thin = min(shape.sizes[1:3]) <= SHORT // 2
    if (
        shape.sizes[1] < shape.sizes[2]
        if thin
        else packs[0]
        if profile.target.is_cpu and packs[0] != packs[1]
        else flipped
    ):
        shape, operands = shape._replace(rows=shape.columns, columns=shape.rows), operands[::-1]
    tiling = Tiling("vectors", fold, operands)
    if profile.target.is_cpu:
        plan, chunks = _in_cache(formula, tiling, shape, profile)
    else:
        choices = _on_gpu(tiling, shape, profile, fast_math)
        _, plan, chunks = sorted(choices, key=lambda choice: choice[0])[profile.choice % len(choices)]
    return replace(plan, inner={**small, **plan.inner}), chunks


def _plan(tiling: Tiling, shape: Shape, rows: Split, columns: Split, inner: dict[Term, Loops]) -> Schedule:
    loops = (Split(shape.batch),) * bool(shape.batch) + (rows, columns)
    return Schedule("contraction", rows.threads * columns.threads, loops, inner, tiling=tiling)


def _register_tile(dtype: DType, width: int, profile: Profile) -> tuple[int, int, int]:
    """A CPU's rows, vectors and lanes: as many totals as leave a register for each operand."""
    lanes = min(profile.target.vector_bytes // max(dtype.itemsize, 4), 16)
    options = range(profile.registers // 8, 0, -1)
    vectors = min(options, key=lambda n: ceil_div(width, n * lanes) * (n + 0.5))
    return min((profile.registers - vectors - 2) // vectors, 6 if vectors > 2 else 12), vectors, lanes


def _stretches(tiles: int, most: int) -> int:
    """Steps that cover `tiles` in equal stretches of at most `most`."""
    return ceil_div(tiles, ceil_div(tiles, max(most, 1)))


def _in_cache(formula: Formula, tiling: Tiling, shape: Shape, profile: Profile) -> tuple[Schedule, int]:
    batch, _, width, depth = shape.sizes
    itemsize, room = max(tiling.dtype.itemsize, 4), min(profile.target.local_bytes, 4 * profile.row_bytes) * 31 // 32
    left = tiling.operands[0]
    # Anything but a plain run of memory is computed in vectors first.
    direct = (
        left.kind == "load"
        and left.dtype != FLOAT16
        and len(shape.depth) == 1
        and left.index[0].stride(shape.depth[0]) == 1
    )
    unroll, vectors, lanes = _register_tile(tiling.dtype, width, profile)
    rows, columns = Split(shape.rows, unroll=unroll), Split(shape.columns, lanes, vectors)
    columns = replace(
        columns, steps=_stretches(columns.tiles, profile.panels * (256 if direct else 640) // (columns.tile * itemsize))
    )
    line = columns.steps * columns.tile * itemsize
    length = 16 * _stretches(ceil_div(depth, 16), min(profile.panel_bytes, room // 2) // line // 16)
    most = (room - length * (line + 16 * itemsize)) // (line * unroll)
    wanted = min(wanted_groups(formula, profile), 2 * profile.target.compute_units)
    rows = replace(rows, steps=_stretches(rows.tiles, min(most, ceil_div(rows.tiles * batch * columns.groups, wanted))))
    plan = _plan(
        replace(tiling, parts=1 if direct else 2),
        shape,
        rows,
        columns,
        {tiling.fold: (Split(shape.depth, unroll=length),)},
    )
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
        (128, 128, 16, 16, 1),
        (128, 64, 16, 16, 0.85),
        (64, 64, 16, 16, 0.7),
        (32, 64, 8, 16, 0.5),
        (32, 32, 8, 8, 0.45),
        (128, 16, 32, 4, 0.4),
        (16, 128, 4, 32, 0.4),
        (32, 16, 16, 4, 0.25),
        (16, 32, 8, 8, 0.25),
        (16, 16, 4, 4, 0.1),
    ],
    "mma": [
        (128, 128, 16, 16, 1),
        (128, 64, 32, 8, 0.8),
        (64, 64, 16, 8, 0.65),
        (32, 64, 8, 16, 0.45),
        (32, 32, 16, 8, 0.3),
    ],
    "wgmma": [
        (128, 256, 64, 4, 1),
        (128, 128, 64, 4, 0.85),
        (64, 128, 32, 4, 0.6),
        (128, 64, 64, 4, 0.6),
        (64, 64, 32, 4, 0.45),
        (128, 32, 64, 4, 0.35),
        (64, 16, 32, 4, 0.15),
    ],
}


def _engines(dtype: DType, profile: Profile, fast_math: bool) -> Iterator[tuple[str, int, float]]:
    """Each engine that can multiply this type, the parts that it splits an operand in, and its rate against FMAs."""
    tier, strong = profile.target.tensor_cores, profile.target.ptx in (0, 80, 90, 100)
    yield "fma", 1, 0.7 / max(dtype.itemsize / 4, 1)
    if tier and dtype == FLOAT16:
        yield tier, 1, 10 if tier == "wgmma" else 5
    elif tier and dtype == FLOAT32 and (fast_math or strong):
        yield tier, 1 if fast_math else 2, (4.5 if tier == "wgmma" else 2.5) / (1 if fast_math else 2.5)
    elif tier == "wgmma" and dtype == FLOAT64:
        yield "mma", 1, 0.8


def _splits(engine: str, shape: Shape, tile: _Tile, itemsize: int) -> tuple[Split, Split]:
    lanes = min(tile.columns // tile.across, 16 // max(itemsize, 4)) if engine == "fma" else 2
    rows = Split(shape.rows, unroll=tile.rows // tile.down, threads=tile.down, spacing=tile.across)
    return rows, Split(shape.columns, lanes, tile.columns // tile.across // lanes, tile.across)


def _room(engine: str, profile: Profile) -> int:
    return profile.target.local_bytes if engine == "fma" else profile.panel_bytes


def _on_gpu(tiling: Tiling, shape: Shape, profile: Profile, fast_math: bool) -> list[tuple[float, Schedule, int]]:
    """Every schedule that fits the device, with the seconds that it should take and its chunks."""
    (batch, height, width, depth), dtype, target = shape.sizes, tiling.dtype, profile.target
    choices = []
    for (engine, parts, rate), numbers in ((e, n) for e in _engines(dtype, profile, fast_math) for n in _TILES[e[0]]):
        tile, length = _Tile(*numbers), 64 // max(dtype.itemsize, 4) if engine == "fma" else 128 // dtype.itemsize
        block = 1 if parts > 1 else _LONGEST_CHAIN // length * (16 if dtype == FLOAT16 else 1) * (dtype.kind == "f")
        size, blocked = tile.down * tile.across, 0 < block * length < depth
        words = tile.rows * tile.columns // size * max(dtype.itemsize // 4, 1) * (1 + blocked)
        stage = (
            parts
            * (tile.rows + tile.columns + 8 * (engine == "fma"))
            * length
            * max(dtype.itemsize, 4 * (engine == "fma"))
        )
        if 2 * stage > _room(engine, profile) and engine == "fma":
            length, stage, block = length // 2, stage // 2, block * 2
        if size > target.max_work_group or words > profile.registers or 2 * stage > _room(engine, profile):
            continue
        copied = engine != "fma" and parts == 1
        stages = min(_room(engine, profile) // (1 if words > 64 else 2) // stage, profile.stages) if copied else 2
        rows, columns = _splits(engine, shape, tile, dtype.itemsize)
        inner: dict[Term, Loops] = {tiling.fold: (Split(shape.depth, unroll=length, block=block),)}
        own = replace(tiling, engine=engine, parts=parts, stages=max(stages, 2))
        plan, steps = _plan(own, shape, rows, columns, inner), ceil_div(depth, length)
        step = tile.rows * tile.columns * length / (profile.rate * rate * tile.efficiency)
        best = (math.inf, 1)
        for chunks in {ceil_div(steps, ceil_div(steps, n)) for n in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256)}:
            waves = ceil_div(plan.groups * chunks, target.compute_units)
            # A lone work-group waits for memory on each step, which others would fill.
            seconds = (ceil_div(steps, chunks) + 3) * max(waves * step, profile.latency / (own.stages - 1))
            seconds += (chunks > 1) * (profile.launch / 2 + profile.moving(8 * chunks * batch * height * width))
            best = min(best, (seconds, chunks))
        choices.append((best[0], plan, best[1]))
    return choices


def _attention(fold: Term, deeper: list[Term], shape: Shape, profile: Profile) -> Schedule | None:
    scoring = deeper[0]
    if (
        len(deeper) > 1
        or scoring.param != "dot"
        or any(map(is_long, nested(scoring)))
        or scoring in fold.args[2].binders
    ):
        return None
    query, key = scoring.args if scoring.args[0].free.isdisjoint(fold.vars) else scoring.args[::-1]
    # Heads that share their keys are just more queries.
    if not query.free.isdisjoint(fold.vars) or not shape.rows or not shape.columns:
        return None
    shared = tuple(var for var in shape.rows if var in key.free)
    shape = shape._replace(batch=shape.batch + shared, rows=tuple(var for var in shape.rows if var not in shared))
    _, height, width, length = shape.sizes
    head = Split(_in_memory_order(scoring.vars, inside(scoring)))
    if max(width, head.extent) > WIDEST_HEAD or not shape.rows:
        return None
    tiling = Tiling("vectors", fold, _narrowed((query, key, fold.args[2])), scoring=scoring)
    if profile.target.is_cpu:
        unroll, vectors, lanes = _register_tile(tiling.dtype, height, profile)
        columns = Split(shape.columns, unroll=unroll, steps=ceil_div(width, unroll))
        keys = Split(shape.depth, unroll=unroll * _stretches(ceil_div(length, unroll), 128 // unroll))
        return _plan(tiling, shape, Split(shape.rows, lanes, vectors), columns, {fold: (keys,), scoring: (head,)})
    engine = profile.target.tensor_cores if profile.target.tensor_cores and tiling.dtype == FLOAT16 else "fma"
    across, lanes = (8, 16 // max(tiling.dtype.itemsize, 4)) if engine == "fma" else (4, 2)
    head = replace(head, unroll=ceil_div(head.extent, 16) * 16)
    columns = Split(
        shape.columns,
        lanes,
        ceil_div(width, 2 * across * lanes) * 2 if engine != "fma" else ceil_div(width, across * lanes),
        across,
    )
    fitting = []
    for down, unroll, span in itertools.product(*_ATTENTION[engine]):
        rows, keys = (
            Split(shape.rows, 1, unroll, down, across),
            Split(shape.depth, lanes, max(span // across // lanes, 1), across),
        )
        pad = (lambda n: n + 4) if engine == "fma" else (lambda n: ceil_div(n, 64) * 64)
        held = (
            pad(rows.tile) * head.tile + 2 * (pad(keys.tile) * head.tile + keys.tile * pad(columns.tile))
            if engine == "fma"
            else pad(head.tile) * (rows.tile + 2 * keys.tile) + 2 * keys.tile * pad(columns.tile)
        )
        held += pad(rows.tile) * pad(keys.tile) * (engine == "fma" or not profile.target.ptx)
        words = unroll * (keys.tile + columns.tile) // across * max(tiling.dtype.itemsize // 4, 1)
        room = profile.panel_bytes if profile.target.tensor_cores else profile.target.local_bytes * 7 // 8
        if (
            held * tiling.dtype.itemsize <= room
            and words <= profile.registers + 32
            and down * across <= profile.target.max_work_group
        ):
            plan = _plan(
                replace(tiling, engine=engine, stages=2), shape, rows, columns, {fold: (keys,), scoring: (head,)}
            )
            padded = (
                rows.tiles * rows.tile * keys.tiles * keys.tile / min(plan.groups / profile.target.compute_units, 1)
            )
            fitting.append((padded * (1 + 16 / rows.tile + 16 / keys.tile + 1 / unroll), plan))
    return sorted(fitting, key=lambda choice: choice[0])[profile.choice % len(fitting)][1] if fitting else None


_ATTENTION = {
    "fma": ((16, 8), (8, 4, 2), (64, 32, 16)),
    "mma": ((32,), (4, 2), (64, 32)),
    "wgmma": ((32, 64), (2,), (128, 64)),
}
"""The work-items down a block of queries, the rows that each holds, and the keys in a tile."""
