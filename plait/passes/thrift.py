"""Scalar loops for the copies that a CPU makes once, of constants. Vectors take longer to build than they save."""

from __future__ import annotations

from dataclasses import replace

from plait.ir.schedule import Nest
from plait.passes.costs import TINY


def without_gathers(nest: Nest) -> Nest:
    """A transposing copy in scalars, as each of its vectors would spell out a load for every lane."""
    formula, plan = nest.formula, nest.schedule
    if not plan.rows or formula.of_kind("apply", "fold", "tile") or any(plan.inner.values()):
        return nest
    wide = max(reversed(plan.rows), key=lambda split: split.lanes)
    if all(load.index[0].stride(wide.vars[-1]) in (0, 1) for load in formula.of_kind("load")):
        return nest
    others = (
        replace(s, unroll=1, steps=s.steps * s.unroll) if s.unroll > TINY else s for s in plan.rows if s is not wide
    )
    return Nest(formula, replace(plan, rows=(*others, replace(wide, lanes=1, steps=wide.steps * wide.lanes))))
