"""The emitters of the primitives that stand alone, by their schedules' families."""

from plait.codegen.loops import NestEvaluator

EMITTERS: dict[str, type[NestEvaluator]] = {}
