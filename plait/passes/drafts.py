"""Groups under construction, and the order among them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.ir.formula import volume
from plait.ir.index import Point, Var
from plait.ir.node import Node
from plait.passes.costs import TINY, length_of

Context = tuple[frozenset[Var], ...]
"""The variables of the loops around a value, the outermost first."""


class Site(NamedTuple):
    """A place where a group needs an element of some node."""

    point: Point
    context: Context


class Halo(NamedTuple):
    """What a stage of a stencil costs."""

    lags: dict[Var, tuple[int, int]]
    """For each row variable: the width of its window, and how many lines it would keep if the kernel slid that way."""
    nbytes: int
    """For each position in a line."""


@dataclass(eq=False)
class Draft:
    """A group that grows from its outputs towards its inputs."""

    stage: str
    rows: tuple[Var, ...]
    """The variables that every output and every reduction depends on. They are the parallel loops."""
    work: int
    """The most elements that any of its loop nests visits."""
    stores: dict[Node, Point] = field(default_factory=dict)
    components: dict[Node, None] = field(default_factory=dict)
    operands: set[Node] = field(default_factory=set)
    """The nodes that it needs and does not compute, so far."""
    tiles: dict[Node, Point] = field(default_factory=dict)
    """Nodes that a work-group computes once and reads at several places, each with its general position."""
    halos: dict[Node, Halo] = field(default_factory=dict)
    """The tiles that are stages of a stencil."""
    reads: dict[Node, list[Point]] = field(default_factory=dict)
    """The tensors that it loads, and where."""
    nesting: dict[Node, int] = field(default_factory=dict)
    """For each node that it needs, how many long folds lie one inside another around that."""
    folds: bool = False
    """Whether it holds a reduction that is too long to unroll."""
    whole_rows: bool = False
    """Whether a reduction's result is used along the row that it came from, so that rows cannot be split."""
    product: bool = False
    """Whether a wide contraction sets its schedule."""
    alone: bool = False
    """Whether it is a routine or a region."""
    region: Node | None = None
    patch: bool = False
    """Whether its one store writes part of a tensor, in place."""
    time: int = 0
    """Drafts run in the order of their times, which patches divide."""
    unscored: Context = ()
    """While it holds attention, or a streamed reduction, that lacks its product: the loops around the scores."""
    readers: set[Draft] = field(default_factory=set)
    writers: set[Draft] = field(default_factory=set)
    height: int = 0
    """More than that of any draft that reads this one."""
    merged: Draft | None = None

    def depth_of(self, node: Node, sites: Iterable[Site]) -> int:
        """The long folds that `node` stays inside at these sites. It is hoisted out of those that it ignores."""
        stays = any(index.free & level for point, context in sites for index in point for level in context[1:])
        return self.nesting.get(node, 0) if stays else 0

    def is_only_for(self, fold: Node) -> bool:
        """Whether its rows are those of this reduction, and it holds no other."""
        others = any(length_of(node) > TINY for node in self.components if node is not fold)
        return (
            not (others or self.tiles or self.whole_rows) and volume(self.rows) * length_of(fold) == fold.args[0].size
        )

    def current(self) -> Draft:
        """The draft that this one has become part of."""
        draft = self
        while draft.merged:
            draft = draft.merged
        if draft is not self:
            self.merged = draft
        return draft

    def feeds(self, other: Draft) -> bool:
        """Whether `other` reads this draft's results, directly or not."""
        pending, seen = [self], {self}
        while pending:
            for reader in pending.pop().readers:
                if reader is other:
                    return True
                if reader.height > other.height and reader not in seen:
                    seen.add(reader)
                    pending.append(reader)
        return False

    def precede(self, reader: Draft) -> None:
        self.readers.add(reader)
        reader.writers.add(self)
        pending = [(self, reader.height + 1)]
        while pending:
            draft, height = pending.pop()
            if draft.height < height:
                draft.height = height
                pending += [(writer, height + 1) for writer in draft.writers]

    def absorb(self, other: Draft) -> None:
        other.merged = self
        self.work = max(self.work, other.work)
        self.stores |= other.stores
        self.components |= other.components
        self.operands |= other.operands
        self.tiles |= other.tiles
        self.halos |= other.halos
        self.reads |= other.reads
        self.nesting |= {node: max(depth, self.nesting.get(node, 0)) for node, depth in other.nesting.items()}
        self.folds |= other.folds
        self.whole_rows |= other.whole_rows
        for reader in other.readers:
            reader.writers.remove(other)
            self.precede(reader)
        for writer in other.writers:
            writer.readers.remove(other)
            writer.precede(self)
