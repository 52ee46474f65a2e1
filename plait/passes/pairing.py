"""Recognises folds that walk two arrays as a matrix product does, with other arithmetic, such as a distance."""

from __future__ import annotations

from typing import NamedTuple

from plait.ir.formula import Term, volume
from plait.ir.graph import post_order
from plait.ir.spec import wide_dtype
from plait.passes.accesses import instructions
from plait.passes.costs import TINY
from plait.passes.profiles import Profile

_COMBINERS = ("dot", "sum", "max", "min", "fmax", "fmin")
_MOST_INSTRUCTIONS = 12
"""A longer step hides the time of its loads anyway."""


class Pairing(NamedTuple):
    operands: tuple[Term, ...]
    step: int
    """Instructions for each pair of their elements."""


def pairing(fold: Term, profile: Profile) -> Pairing | None:
    """The two operands, if each lacks a variable of the other, and a little arithmetic is all that joins them."""
    if profile.target.is_cpu or fold.param not in _COMBINERS or volume(fold.vars) <= TINY:
        return None

    def joins(t: Term) -> bool:
        return t.kind in ("apply", "cast") and t.free >= fold.free

    terms = post_order(fold.args, lambda t: t.args if joins(t) else ())
    operands, step = tuple(t for t in terms if t.free and not joins(t)), instructions(filter(joins, terms))
    if len(operands) != 2 or not 0 < step <= _MOST_INSTRUCTIONS or any(t.binders for t in operands):
        return None
    left, right = operands
    crossed = left.free - right.free and right.free - left.free and left.free & right.free >= set(fold.vars)
    fits = left.dtype == right.dtype and wide_dtype(left.dtype) == fold.dtype and fold.dtype.itemsize >= 4
    return Pairing(operands, step + 1) if crossed and fits else None
