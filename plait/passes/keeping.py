"""What a CPU keeps in cache, where a GPU has registers enough: costly rows, and the operands of pairwise work."""

from plait.ir.formula import Formula, Term, inside, rebuild, term, volume, walk
from plait.ir.index import Index
from plait.passes.accesses import instructions
from plait.passes.costs import SHORT
from plait.passes.profiles import Profile
from plait.passes.schedules import schedule

_WORTH_KEEPING = 8
"""Instructions, against a store and a load."""


def keep_rows(formula: Formula, profile: Profile) -> Formula:
    """The formula in which later loops recall what an earlier loop over the same variables has computed."""
    copies = min(volume(var for var in formula.rows if var.extent <= SHORT // 2), SHORT // 2)
    room = min(profile.row_bytes, profile.target.local_bytes // 2) // copies
    while found := _costliest_repeat(formula, room):
        if any(split.lanes > 1 for split in schedule(formula, profile).rows):
            break  # Many rows go side by side.
        value, first = found
        room -= volume(first.vars) * value.dtype.itemsize
        tile = term("tile", value.dtype, value, vars=first.vars)
        recall = term("recall", value.dtype, tile, index=tuple(map(Index.of, first.vars)))
        new: dict[Term, Term] = {}
        for old in formula.terms:
            later = old in formula.outermost and old.phase > first.phase and old.vars == first.vars
            new[old] = (
                _recalling(rebuild(old, new), new[value], recall) if later and value in new else rebuild(old, new)
            )
        formula = Formula(formula.rows, tuple(new[store] for store in formula.stores))
    return formula


def _recalling(binder: Term, value: Term, recall: Term) -> Term:
    new = {value: recall}
    for old in inside(binder):
        if old is not value and not old.vars:
            new[old] = rebuild(old, new)
    return rebuild(binder, new)


def _costliest_repeat(formula: Formula, room: int) -> tuple[Term, Term] | None:
    """A term that two passes compute, and the earlier of them."""
    first_in: dict[Term, Term] = {}
    best, most = None, _WORTH_KEEPING
    for binder in (binder for binder in formula.outermost if volume(binder.vars) > SHORT):
        for t in inside(binder):
            first = first_in.setdefault(t, binder)
            fits = volume(first.vars) * t.dtype.itemsize <= room and t.free >= set(first.vars)
            if (
                first.phase < binder.phase
                and first.vars == binder.vars
                and fits
                and t.free <= {*first.free, *first.vars}
            ):
                own = set(walk([t])).intersection(inside(binder))
                if (cost := instructions(own)) > most and not any(u.vars for u in own):
                    best, most = (t, first), cost
    return best


def pack_points(formula: Formula, profile: Profile) -> Formula:
    """The formula in which long points, that lanes would gather again for each partner, are gathered once."""
    loops = {var for fold in formula.of_kind("fold") if volume(fold.vars) > SHORT // 2 for var in fold.vars}
    room, packed = profile.target.local_bytes // 2, {}
    for fold in formula.of_kind("fold"):
        partners = fold.free - set(formula.rows[-1:])
        if volume(partners & (loops | set(formula.rows))) <= SHORT // 2 or volume(fold.vars) <= SHORT // 2:
            continue
        for t in inside(fold):
            own = t.kind == "load" and not t.args and t.free == {*formula.rows[-1:], *fold.vars} and formula.rows
            nbytes = volume(fold.vars) * t.dtype.itemsize * 16 * profile.unroll
            if own and t.index[0].stride(formula.rows[-1]) != 1 and nbytes <= room and t not in packed:
                room -= nbytes
                tile = term("tile", t.dtype, t, vars=fold.vars)
                packed[t] = term("recall", t.dtype, tile, index=tuple(map(Index.of, fold.vars)))
    return formula.substituted({t: recall for t, recall in packed.items() if not _is_rebound(t, formula)})


def _is_rebound(load: Term, formula: Formula) -> bool:
    """Whether a loop that reads it runs over the row's variable, and so would gather it again on each trip."""
    return any(formula.rows[-1] in fold.vars and load in walk([fold]) for fold in formula.of_kind("fold"))
