"""Cuts long reductions with few rows into chunks: one kernel folds each chunk, and a second merges their results."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.ir.formula import Formula, Term, term, volume
from plait.ir.index import Index, Var, flatten
from plait.ir.node import Node
from plait.ir.primitives import Input
from plait.ir.schedule import Loops, Nest, Schedule, Split
from plait.ir.spec import DType, Spec
from plait.passes.accesses import accesses, work
from plait.passes.costs import SHORT
from plait.passes.profiles import Profile
from plait.passes.schedules import schedule
from plait.passes.sizing import is_long, share_out, wanted_groups

_BAND = 128
"""Rows."""


def _state(fold: Term) -> list[DType]:
    return [fold.dtype] if fold.param == "dot" else [arg.dtype for arg in fold.args]


def is_divisible(formula: Formula, max_outputs: int) -> bool:
    """Whether no long loop waits for another, and the partial results fit within the limit."""
    long = [binder for binder in formula.outermost if is_long(binder)]
    waits = any(other in long for binder in long for arg in binder.args for other in arg.binders)
    dtypes = {dtype for binder in long if binder.kind == "fold" for dtype in _state(binder)}
    stores = sum(binder.kind == "store" for binder in long)
    return not waits and not formula.of_kind("tile") and 0 < len(dtypes) <= max_outputs - stores


def _chunks(formula: Formula, plan: Schedule, profile: Profile) -> int:
    """How many chunks to cut each row into. It is 1 if a second kernel costs more than it saves."""
    nbytes, units = sum(access.nbytes for access in accesses(formula.terms)), profile.target.compute_units
    computing = profile.computing(work(formula.terms))
    alone = max(profile.moving_with(plan.groups, nbytes), computing * max(units / plan.groups, 1))
    if profile.target.is_cpu:
        wanted = wanted_groups(formula, profile) if plan.groups < 2 * units else 1
        # Strips of columns are walked one after another, so they are kept short enough to share their pages.
        bands = max(volume(binder.vars) for binder in formula.outermost if binder.kind == "fold") // _BAND
        in_strips = plan.family == "reduce" and any(split.lanes > 1 and split.tiles > 2 for split in plan.rows[-1:])
        if in_strips and nbytes > profile.cache_bytes and bands >= 2 * units:
            return min(bands, 8 * SHORT)
    else:
        alone *= 1 + (units / plan.groups) ** (2 if plan.groups > units else 1)
        wanted = profile.busy * profile.group_size // plan.group_size
    if alone < max(profile.moving(nbytes), computing) + 2 * profile.launch and not profile.target.is_cpu:
        return 1
    tiles = max(max(split.tiles for split in plan.inner[b]) for b in formula.outermost if is_long(b))
    return max(min(wanted // plan.groups, tiles // 4), 1)


def divide(formula: Formula, profile: Profile, max_outputs: int) -> list[Nest]:
    """The formula as one nest, or as two that run one after the other."""
    if not is_divisible(formula, max_outputs):
        return [Nest(formula, schedule(formula, profile))]
    plan = schedule(formula, profile, divisible=True)
    chunks = _chunks(formula, plan, profile)
    if chunks == 1:
        return [Nest(formula, schedule(formula, profile))]
    return in_chunks(
        formula, replace(plan, rows=share_out(plan.rows, 1)) if profile.target.is_cpu else plan, chunks, profile
    )


def in_chunks(formula: Formula, plan: Schedule, chunks: int, profile: Profile) -> list[Nest]:
    chunk = Var("chunk", chunks)
    long = [binder for binder in formula.outermost if is_long(binder)]
    folds = [binder for binder in long if binder.kind == "fold"]
    # Many chunks are merged by a team for each row, which wants them side by side.
    rows = tuple(var for split in plan.rows for var in split.vars)
    rows = (*rows, chunk) if chunks > 2 * SHORT and not (plan.tiling or profile.target.is_cpu) else (chunk, *rows)
    shape = [var.extent for var in rows]
    counts = Counter(dtype for fold in folds for dtype in _state(fold))
    partials = {dtype: Node(Input("partials", Spec((n, *shape), dtype))) for dtype, n in counts.items()}
    stores, merged = [binder for binder in long if binder.kind == "store"], {}
    for fold in folds:
        loads = []
        for position, dtype in enumerate(_state(fold)):
            counts[dtype] -= 1
            at = (flatten(tuple(map(Index.of, rows)), shape) + counts[dtype] * volume(rows),)
            value = term("part", dtype, fold, param=position)
            stores.append(term("store", dtype, value, index=at, param=partials[dtype]))
            loads.append(term("load", dtype, index=at, param=partials[dtype]))
        merged[fold] = term("fold", fold.dtype, *loads, vars=(chunk,), param={"dot": "sum"}.get(fold.param, fold.param))

    def chunked(loops: Loops) -> Loops:
        longest = max(loops, key=lambda split: split.tiles)
        return tuple(replace(split, chunk=chunk) if split is longest else split for split in loops)

    inner = {binder: chunked(loops) if binder in long else loops for binder, loops in plan.inner.items()}
    inner |= {store: () for store in stores if not store.vars}
    first = Nest(Formula(rows, tuple(stores)), replace(plan, rows=(Split((chunk,)), *plan.rows), inner=inner))
    rest = Formula(formula.rows, tuple(store for store in formula.stores if store not in long)).substituted(merged)
    return [first, Nest(rest, schedule(rest, profile))]
