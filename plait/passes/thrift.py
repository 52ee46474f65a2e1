"""Narrower vectors for CPU kernels whose build would take far longer than their runs. Results stay the same."""

from __future__ import annotations

from dataclasses import replace

from plait.ir.schedule import Nest
from plait.passes.profiles import Profile


def quick_to_build(nest: Nest, profile: Profile, runs_once: bool) -> Nest:
    formula, plan = nest.formula, nest.schedule
    if not (profile.target.is_cpu and plan.rows) or formula.of_kind("fold", "tile") or any(plan.inner.values()):
        return nest
    *slow, last = plan.rows
    gathers = any(load.index[0].stride(last.vars[-1]) not in (0, 1) for load in formula.of_kind("load"))
    if runs_once and gathers and not formula.of_kind("apply"):
        lanes = 1  # A transposing copy spells out a load for each lane.
    elif nest.is_brief:
        lanes = min(last.lanes, profile.target.vector_bytes // max(t.dtype.itemsize for t in formula.terms))
    else:
        return nest
    narrow = replace(last, lanes=lanes, steps=last.steps * last.lanes // lanes)
    return Nest(formula, replace(plan, rows=(*slow, narrow)))
