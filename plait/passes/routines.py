"""Schedules the primitives that stand alone."""

from collections.abc import Callable

from plait.ir.formula import Formula
from plait.ir.node import Routine
from plait.ir.schedule import Nest
from plait.passes.profiles import Profile

PLANS: dict[type[Routine], Callable[[Formula, Profile], list[Nest]]] = {}
"""For each primitive, what turns the formula of its one store into nests that run in order."""


def plan(formula: Formula, profile: Profile) -> list[Nest]:
    return PLANS[type(formula.stores[0].param.op)](formula, profile)
