"""Schedules and groups: how a formula's loops are spread over a device, and what makes up one kernel."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from plait.ir.flow import Flow
from plait.ir.formula import Formula, Term, volume
from plait.ir.index import Index, Trip, Var
from plait.ir.node import Node
from plait.ir.spec import DType

_LONG_FORMULA = 1024
_FEW_ELEMENTS = 4096


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Split:
    """One loop over `vars`, flattened. It advances by a tile of `threads * unroll * lanes` elements."""

    vars: tuple[Var, ...]
    lanes: int = 1
    """Elements in one vector."""
    unroll: int = 1
    """Vectors that each work-item holds at once."""
    threads: int = 1
    """Work-items side by side, whose local ids lie `spacing` apart."""
    spacing: int = 1
    adjacent: bool = False
    """Whether a work-item's vectors are neighbours. Otherwise neighbouring work-items hold neighbouring vectors."""
    steps: int = 1
    """For a row loop, the tiles that one work-group takes in turn."""
    block: int = 0
    """For an inner loop, the tiles that are summed apart before they join the total, which keeps rounding low."""
    chunk: Var | None = None
    """For an inner loop, a row variable that picks one of equal runs of its tiles."""
    halo: tuple[int, int] = (0, 0)
    """For a stencil, the elements at either end of a tile that only serve the others."""

    @property
    def extent(self) -> int:
        return volume(self.vars)

    @property
    def tile(self) -> int:
        return self.threads * self.unroll * self.lanes

    @property
    def tiles(self) -> int:
        return ceil_div(self.extent, self.tile - sum(self.halo))

    @property
    def groups(self) -> int:
        return ceil_div(self.tiles, self.steps)

    def __str__(self) -> str:
        parts = [f"{n} {name}" for name in ("steps", "threads", "unroll", "lanes") if (n := getattr(self, name)) > 1]
        if any(self.halo):
            parts[-1] += f" less a halo of {sum(self.halo)}"
        if self.chunk:
            parts.insert(0, f"{self.chunk.extent} chunks")
        return f"{self.extent}" + (f" by {' x '.join(parts)}" if parts else "")


Loops = tuple[Split, ...]
"""A nest of loops, the outermost first."""


@dataclass(frozen=True)
class Tiling:
    """How a wide product is multiplied. The last two row loops of its schedule are its rows and its columns."""

    engine: str
    """A CPU's "vectors", or a GPU's "fma", "mma" or "wgmma"."""
    fold: Term
    operands: tuple[Term, ...]
    """The left and the right, or where a product is streamed, the queries, the keys and for attention the values."""
    scoring: Term | None = None
    """The product of the queries and keys, if the fold streams one."""
    parts: int = 1
    """2 if float32 is split for tensor cores, or if a CPU computes its left operand in vectors first."""
    stages: int = 1
    """Tiles of each operand that local memory holds at once."""
    is_packed: bool = False
    """Whether a CPU finds its right operand laid out as panels already."""
    room: int = 0
    """Bytes of local memory that the totals may take, once the operands are done with."""
    slope: int = 0
    """If it is 1 or -1, only the elements are needed at which `slope * (column - row)` is not negative."""

    relays: bool = False
    """Whether the two halves of a work-group take turns on the tensor cores."""
    step: int = 0
    """If the operands are not simply multiplied, the instructions that each pair of elements takes."""

    @property
    def dtype(self) -> DType:
        return self.operands[0].dtype

    def copies(self, head: Split) -> tuple[int, int, int]:
        """For a streamed product, the panels of queries, keys and values. The head or the keys pass in stages."""
        queries, values = (self.stages, 1) if head.tiles > 1 else (1, self.stages)
        return queries, self.stages * self.parts, values * self.parts


@dataclass(frozen=True)
class Schedule:
    family: str
    """map, reduce, stencil, pairwise or contraction."""
    group_size: int
    rows: Loops
    inner: Mapping[Term, Loops] = field(default_factory=dict)
    """The loops of each fold, tile and store."""
    stream: Var | None = None
    """The axis that a stencil slides along."""
    tiling: Tiling | None = None
    streams: bool = False
    """Whether a CPU writes its large results past the cache."""

    @property
    def groups(self) -> int:
        return math.prod(split.groups for split in self.rows)

    def __str__(self) -> str:
        inner = dict.fromkeys(", ".join(map(str, loops)) for loops in self.inner.values() if loops)
        family = self.family + (f" by {'pairs' if self.tiling.step else self.tiling.engine}" if self.tiling else "")
        return "; ".join([f"{family} over {', '.join(map(str, self.rows)) or 'one row'}", *inner])


@dataclass(frozen=True)
class Recurrence:
    """A loop that each row runs by itself, with what it carries in registers."""

    first: tuple[Term, ...]
    """The load of each carried element. On later trips it gives the value of the store in the same position.

    Those stores happen after the last trip, and the formula's other stores on every trip.
    """
    origins: Mapping[Node, Index]
    """For each carried tensor, the address of the row's first element."""
    counter: Trip | None = None
    test: Term | None = None


@dataclass(frozen=True)
class Nest:
    formula: Formula
    schedule: Schedule
    recurrence: Recurrence | None = None

    @property
    def is_brief(self) -> bool:
        """Whether it is a long formula of so few elements that a hundred runs take less time than one build."""
        is_small = self.schedule.family == "map" and volume(self.formula.rows) <= _FEW_ELEMENTS
        return is_small and len(self.formula.terms) >= _LONG_FORMULA


@dataclass(frozen=True, eq=False)
class Group:
    """One kernel. Unless it has a `flow`, its nests are independent, and each gets its own range of work-groups."""

    stage: str
    """ "prepare" runs once, on constants alone; "run" on every call."""
    components: tuple[Node, ...]
    nests: tuple[Nest, ...]
    boundaries: tuple[tuple[Node, str], ...] = ()
    """Outputs that other groups read, each with the reason why it was not fused into them."""
    flow: Flow = ()
    """The loops and branches in which a single work-group runs all the nests."""
    copies: bool = False
    """Whether it only copies one tensor to another."""

    def _tensors(self, *kinds: str) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(t.param for nest in self.nests for t in nest.formula.of_kind(*kinds)))

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return self._tensors("load", "scalar")

    @cached_property
    def outputs(self) -> tuple[Node, ...]:
        return self._tensors("store")

    @property
    def arguments(self) -> tuple[Node, ...]:
        """The tensors that the kernel is given."""
        return self.inputs + self.outputs

    @property
    def intermediates(self) -> tuple[Node, ...]:
        """The values that live only in its registers and tiles."""
        return tuple(node for node in self.components if node not in self.outputs)

    @property
    def group_size(self) -> int:
        return max(nest.schedule.group_size for nest in self.nests)

    @property
    def work_groups(self) -> int:
        return 1 if self.flow else sum(nest.schedule.groups for nest in self.nests)

    @property
    def traffic(self) -> int:
        """The least bytes that it must move: each element that it reads or writes, once."""
        touched: Counter[Node] = Counter()
        for t in (t for nest in self.nests for t in nest.formula.of_kind("load", "store")):
            touched[t.param] += volume({*t.index[0].free, *t.vars})
        return sum(min(count, node.size) * node.dtype.itemsize for node, count in touched.items())

    @property
    def tiles(self) -> int:
        """How many local arrays hold the intermediates that do not live in registers."""
        return sum(len(set(nest.formula.slots.values())) for nest in self.nests)
