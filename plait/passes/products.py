"""Recognises the formulas that are one matrix product, or a fold that streams one, and names their sides."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from plait.ir.formula import Formula, Term, inside, volume, walk
from plait.ir.graph import post_order
from plait.ir.index import Var
from plait.ir.node import Node
from plait.ir.placed import StreamedReduce, UpperProduct
from plait.ir.schedule import Schedule, Split, Tiling
from plait.ir.spec import FLOAT32, DType, is_half
from plait.passes import attention_tiles
from plait.passes.accesses import Run, accesses, heaviest, instructions, nested, runs
from plait.passes.costs import SHORT, TINY
from plait.passes.drafts import Draft
from plait.passes.engine_tiles import on_gpu
from plait.passes.pairing import Pairing, pairing
from plait.passes.product_tiles import Shape, in_cache
from plait.passes.profiles import Profile
from plait.passes.sizing import is_long

_THIN, _WIDE = SHORT // 2, 256


def _in_memory_order(variables: Iterable[Var], terms: Iterable[Term]) -> Run:
    variables = tuple(variables)
    main = heaviest(accesses(terms), variables)
    return tuple(sorted(variables, key=lambda var: -main.step(var))) if main else variables


def _lies_along(terms: Iterable[Term], run: Run) -> bool:
    main = heaviest(accesses(terms))
    return main is not None and any(var in run for var in main.variables[:1])


def _narrowed(operands: Iterable[Term]) -> tuple[Term, ...]:
    """The operands in a 16-bit type, if they all are of the same one before they are widened."""
    operands = tuple(operands)
    sources = tuple(t.args[0] if t.kind == "cast" and t.dtype == FLOAT32 else t for t in operands)
    return sources if all(is_half(t.dtype) and t.dtype == sources[0].dtype for t in sources) else operands


def _is_rounded(fold: Term, formula: Formula, dtype: DType) -> bool:
    """Whether the fold's result is stored only after a cast to `dtype`."""
    return fold not in post_order(formula.stores, lambda t: () if (t.kind, t.dtype) == ("cast", dtype) else t.args)


def schedule(
    formula: Formula, draft: Draft, profile: Profile, fast_math: bool, constants: Collection[Node]
) -> tuple[Schedule, int] | None:
    """If the formula is one wide product, its schedule and how many chunks to cut the summed axis into."""
    long = [binder for binder in formula.outermost if is_long(binder)]
    if len(long) != 1 or long[0].kind != "fold" or any(b.vars for b in formula.stores) or formula.of_kind("tile"):
        return None
    (fold,) = long
    deeper = [binder for binder in nested(fold) if is_long(binder)]
    paired = pairing((*deeper, fold)[0], profile) if fold.param != "attend" else None
    left, right = paired.operands if paired else (fold.args[0], fold.args[-1])
    is_streamed = bool(deeper) and bool(paired or any(isinstance(n.op, StreamedReduce) for n in draft.components))
    if not (is_streamed or paired or fold.param == ("attend" if deeper else "dot")):
        return None
    if not set(formula.rows) <= (deeper[0] if deeper and paired else fold).free:
        return None
    sides = ([v for v in formula.rows if v not in other.free] for other in (right, left))
    rows, columns = (list(formula.rows), []) if is_streamed else sides
    shape = Shape(
        tuple(var for var in formula.rows if var not in (*rows, *columns)),
        _in_memory_order(rows, walk([left])),
        _in_memory_order(columns, walk([right])),
        _in_memory_order(fold.vars, inside(fold)),
    )
    if deeper:
        found = _streamed(formula, fold, deeper, shape, paired, profile, fast_math)
    elif paired:
        found = _paired(formula, fold, shape, paired, profile)
    else:
        is_upper = any(isinstance(node.op, UpperProduct) for node in draft.components)
        found = _product(
            formula, fold, shape._replace(slope=_slope(shape, formula) * is_upper), profile, fast_math, constants
        )
    if found is None:
        return None
    short = {b: (Split(b.vars, unroll=volume(b.vars)),) * bool(b.vars) for b in formula.of_kind("fold")}
    return replace(found[0], inner={**short, **found[0].inner}), found[1]


def _slope(shape: Shape, formula: Formula) -> int:
    """1 if the columns are the result's last axis, and else -1."""
    return 1 if shape.columns == formula.rows[-1:] else -1


def _is_worth_tiling(fold: Term, shape: Shape, profile: Profile) -> bool:
    """A thin product is, if it is cheap to read and has tensor cores, or a reduction would gather it many times."""
    _, height, width, depth = shape.sizes
    is_convolution = profile.target.is_cpu and len(shape.depth) > 1 and min(height, width) > TINY
    if min(height, width) >= _THIN or (is_convolution and min(max(height, width), depth) >= SHORT):
        return True
    gathers = _lies_along(walk([fold.args[height < width]]), shape.depth) or bool(profile.target.tensor_cores)
    cheap = all(instructions(walk([arg])) <= SHORT // 4 for arg in fold.args)
    return cheap and gathers and min(height, width) > TINY and min(max(height, width), depth) >= SHORT


def _swaps_sides(formula: Formula, shape: Shape, operands: tuple[Term, ...], profile: Profile) -> bool:
    """Columns lie along the result's memory, or are a thin product's short side, unless a CPU would gather them."""
    _, height, width, _ = shape.sizes
    left, right = (_lies_along(walk([operand]), own) for operand, own in zip(operands, shape[1:3], strict=True))
    if min(height, width) <= _THIN:
        return (height < width) != (profile.target.is_cpu and (right if height < width else left))
    if profile.target.is_cpu and not (left or right) and len(shape.depth) > 1:
        return height < width
    return left if profile.target.is_cpu and left != right else _lies_along(formula.stores, shape.rows)


def _product(
    formula: Formula, fold: Term, shape: Shape, profile: Profile, fast: bool, constants: Collection[Node]
) -> tuple[Schedule, int] | None:
    if not _is_worth_tiling(fold, shape, profile):
        return None
    operands = _narrowed(fold.args)
    # A CPU packs a constant once, unless the batch would repeat it.
    fixed = [
        profile.target.is_cpu and t.kind == "load" and not t.args and t.param in constants and t.free >= {*shape.batch}
        for t in operands
    ]
    is_wide = min(shape.sizes[1:3]) >= _THIN
    if fixed[0] if is_wide and fixed[0] != fixed[1] else _swaps_sides(formula, shape, operands, profile):
        shape, operands, fixed = shape.swapped(), operands[::-1], fixed[::-1]
    tiling = Tiling("vectors", fold, operands, is_packed=fixed[1] and operands[0] is not operands[1])
    if tiling.is_packed:
        shape = shape._replace(depth=_in_memory_order(shape.depth, walk(operands[:1])))
    if profile.target.is_cpu:
        # Packing is quickest where no vector runs from one matrix of a stack into the next.
        if (
            not tiling.is_packed
            and len(runs(shape.columns, walk(operands[1:]))) > 1
            and shape.columns[-1].extent >= _WIDE
        ):
            shape = shape._replace(batch=shape.batch + shape.columns[:-1], columns=shape.columns[-1:])
        return in_cache(formula, tiling, shape, profile)
    return on_gpu(formula, tiling, shape, profile, fast)


def _paired(
    formula: Formula, fold: Term, shape: Shape, paired: Pairing, profile: Profile
) -> tuple[Schedule, int] | None:
    operands = paired.operands
    if min(shape.sizes[1:3]) < _THIN:
        return None
    if _swaps_sides(formula, shape, operands, profile):
        shape, operands = shape.swapped(), operands[::-1]
    return on_gpu(formula, Tiling("vectors", fold, operands, step=paired.step), shape, profile, False)


def _streamed(
    formula: Formula, fold: Term, deeper: list[Term], shape: Shape, paired: Pairing | None, profile: Profile, fast: bool
) -> tuple[Schedule, int] | None:
    scoring, values = deeper[0], fold.args[2:] if fold.param == "attend" else ()
    sides, step = paired or (scoring.args * (scoring.param == "dot"), 0)
    if len(deeper) > 1 or not sides or any(map(is_long, nested(scoring))) or scoring in walk(values):
        return None
    query, key = sides if sides[0].free.isdisjoint(fold.vars) else sides[::-1]
    # A variable that the keys have, and the values lack, is part of the batch.
    shared = tuple(var for var in shape.rows if var in key.free)
    shape = shape._replace(batch=shape.batch + shared, rows=tuple(var for var in shape.rows if var not in shared))
    head = Split(_in_memory_order(scoring.vars, inside(scoring)))
    if not shape.rows or bool(values) != bool(shape.columns) or not query.free.isdisjoint(fold.vars):
        return None
    # A few features stay in a work-item's registers for as long as it runs, which tiles cannot beat.
    if paired and min(shape.sizes[1], shape.sizes[3], head.extent - 1) < _THIN:
        return None
    # Attention's weights are rounded to the operands' type, which a wider result would show.
    narrow = _narrowed(wide := (query, key, *values))
    operands = narrow if not paired and (not values or _is_rounded(fold, formula, narrow[0].dtype)) else wide
    tiling = Tiling("vectors", fold, operands, scoring=scoring, step=step)
    return attention_tiles.schedule(tiling, shape, head, profile, fast)
