"""Scalar loops for the copies that a CPU makes once, of constants. Vectors take longer to build than they save."""

from __future__ import annotations

from dataclasses import replace

from plait.ir.schedule import Nest


def without_gathers(nest: Nest) -> Nest:
    """A transposing copy in scalars, as each of its vectors would spell out a load for every lane."""
    formula, plan = nest.formula, nest.schedule
    if not plan.rows or formula.of_kind("apply", "fold", "tile") or any(plan.inner.values()):
        return nest
    *slow, last = plan.rows
    if all(load.index[0].stride(last.vars[-1]) in (0, 1) for load in formula.of_kind("load")):
        return nest
    return Nest(formula, replace(plan, rows=(*slow, replace(last, lanes=1, steps=last.steps * last.lanes))))
