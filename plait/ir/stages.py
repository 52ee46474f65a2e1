"""The stages of a stencil: tiles that are read at fixed shifts, and where they lie relative to the kernel's outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from plait.ir.formula import Term
from plait.ir.graph import post_order
from plait.ir.index import Index, Op, Var


class Window(NamedTuple):
    """Names the variable of a stage's axis. The output at `row` needs the stage from `row + low` to `row + high`."""

    row: Var
    low: int = 0
    high: int = 0
    wraps: bool = False
    """Whether positions past an end continue from the other."""

    @property
    def width(self) -> int:
        return self.high - self.low

    def __str__(self) -> str:
        return f"{self.row}[{self.low}:{self.high + 1}]"


def window_of(var: Var) -> Window:
    return var.name if isinstance(var.name, Window) else Window(var)


def as_shift(index: Index, extent: int) -> Window | None:
    """Which part of an axis of `extent` each output needs, if `index` is a variable plus a constant, or a roll."""
    atom, wraps = index.atom, False
    if isinstance(atom, Op) and atom.kind == "%" and atom.n == extent:
        index, wraps = atom.inner - extent * (2 * atom.inner.offset > extent), True
    var = (index - index.offset).atom
    if not isinstance(var, Var):
        return None
    reader = window_of(var)
    if reader.wraps and var.extent != extent:
        return None
    return Window(reader.row, reader.low + index.offset, reader.high + index.offset, wraps or reader.wraps)


def windows(binder: Term) -> dict[Var, Window]:
    """For each row variable that a stage has a window on, that window."""
    return {var.name.row: var.name for var in binder.vars if isinstance(var.name, Window)}


def recalls(binder: Term) -> list[Term]:
    """The reads of other stages that a stage or a store makes."""
    return [t for t in post_order(binder.args, lambda t: () if t.kind == "tile" else t.args) if t.kind == "recall"]


def shifts(recall: Term) -> Iterator[tuple[Window, Window]]:
    """For each axis with a window: that of the stage, and the part of it that this read needs."""
    for var, index in zip(recall.args[0].vars, recall.index, strict=True):
        if isinstance(var.name, Window) and (needed := as_shift(index, var.extent)):
            yield var.name, needed


def origin(stage: Term, row: Var, lanes: int) -> int:
    """How far a stage is shifted against the outputs that the same work-item holds.

    That is the middle of its window, so that neighbours are near. A stage that only reads memory is aligned instead.
    """
    window = windows(stage).get(row, Window(row))
    middle = (window.low + window.high) // 2
    return middle if recalls(stage) or not stage.vars else (middle + lanes // 2 - (lanes > 1)) // lanes * lanes
