"""What the plans of scans, sorts and scatters are made of: arrays seen as lines, and steps that run in order."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from plait.ir.formula import Formula, Term, rebuild, term, walk
from plait.ir.index import Data, Index, Point, Var, flatten, unflatten
from plait.ir.node import Node
from plait.ir.primitives import Input, Literal
from plait.ir.routines import AXES, STEPS
from plait.ir.schedule import Nest, Schedule, Split, ceil_div
from plait.ir.spec import INT32, INT64, DType, Shape, Spec
from plait.passes.profiles import Profile
from plait.passes.sites import fresh_point
from plait.passes.splitting import divide

MOST_UNROLLED = 16
"""The longest fold that is written out."""


@dataclass(frozen=True)
class Lines:
    """An array of the shape (lines, length, columns), whose middle axis is the one that is worked along."""

    shape: Shape
    at: Callable[[Index, Index, Index], Term]

    @property
    def variables(self) -> tuple[Var, ...]:
        return tuple(map(Var, AXES, self.shape))

    @property
    def element(self) -> Term:
        return self.at(*map(Index.of, self.variables))

    @property
    def dtype(self) -> DType:
        return self.element.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def map(self, function: Callable[..., Term], *others: Lines) -> Lines:
        return Lines(self.shape, lambda *point: function(*(x.at(*point) for x in (self, *others))))


def as_lines(element: Term, own: Shape, shape: Shape, axis: int, columns: int = 0) -> Lines:
    """An operand of the shape `own`, broadcast to `shape`. Its last so many axes are the columns."""
    edge = len(shape) - columns
    across = (*shape[:axis], *shape[axis + 1 : edge])

    def at(line: Index, k: Index, column: Index) -> Term:
        others = unflatten(line, across)
        point: Point = (*others[:axis], k, *others[axis:], *unflatten(column, shape[edge:]))
        values = {var: index for general, index in zip(fresh_point(own), point, strict=True) for var in general.free}
        moved: dict[Term, Term] = {}
        for old in walk([element]):
            moved[old] = rebuild(old, moved, values)
        return moved[element]

    return Lines((math.prod(across), shape[axis], math.prod(shape[edge:])), at)


def stored(node: Node) -> Term:
    """The general element of a tensor."""
    return term("load", node.dtype, index=(flatten(fresh_point(node.shape), node.shape),), param=node)


def scratch(shape: Shape, dtype: DType) -> Lines:
    return as_lines(stored(Node(Input("scratch", Spec(shape, dtype)))), shape, shape, 1, 1)


def number(value: Any, dtype: DType) -> Term:
    return term("literal", dtype, param=Literal.of(value, dtype))


def filled(shape: Shape, value: Any, dtype: DType) -> Lines:
    return Lines(shape, lambda *_: number(value, dtype))


def counter_dtype(most: int) -> DType:
    return INT32 if most < 2**31 else INT64


def positions(shape: Shape) -> Lines:
    """Where each element is in its line."""
    return Lines(shape, lambda line, k, column: term("position", counter_dtype(shape[1]), index=(k,)))


def apply(name: str, *args: Term, dtype: DType | None = None) -> Term:
    return term("apply", args[-1].dtype if dtype is None else dtype, *args, param=(name, "exact"))


def cast(value: Term, dtype: DType) -> Term:
    return value if value.dtype == dtype else term("cast", dtype, value)


def taken(source: Lines, order: Lines) -> Lines:
    """Each line of `source` at the positions in `order`, which has one column."""

    def at(line: Index, k: Index, column: Index) -> Term:
        return source.at(line, Index.of(Data(order.at(line, k, Index()), source.shape[1])), column)

    return Lines((*order.shape[:2], source.shape[2]), at)


def fold(combiner: str, count: int, element: Callable[[Index], Term]) -> Term:
    if count <= MOST_UNROLLED:
        terms = [element(Index(k)) for k in range(count)]
        while len(terms) > 1:
            terms = [*terms[2:], apply(STEPS[combiner], *terms[:2])]
        return terms[0]
    value = element(Index.of(var := Var("folded", count)))
    return term("part", value.dtype, term("fold", value.dtype, value, vars=(var,), param=combiner), param=0)


def at_least(n: int) -> int:
    """The nearest power of two from above."""
    return 1 << max(n - 1, 0).bit_length()


def at_most(n: int) -> int:
    """The nearest power of two from below."""
    return 1 << (max(n, 1).bit_length() - 1)


def in_groups(split: Split, groups: int) -> Split:
    """The loop with its tiles shared among at most so many work-groups."""
    return replace(split, steps=ceil_div(split.tiles, max(groups, 1)))


def whole(name: Hashable, extent: int) -> Split:
    """A range that each work-group has all of."""
    return Split((Var(name, extent),), steps=extent)


def _store(target: Lines, value: Term) -> Term:
    place = target.element
    return term("store", place.dtype, value, index=place.index, param=place.param)


class Steps:
    """Collects the launches of one routine."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.target = profile, profile.target
        self.group_size = at_most(profile.group_size)
        self.nests: list[Nest] = []

    def groups_for(self, nbytes: int) -> int:
        """How many work-groups so much memory is worth."""
        profile = self.profile
        return max(min(int(nbytes / profile.lone_bandwidth / profile.launch), profile.busy), 1)

    def lanes(self, dtype: DType) -> int:
        return min(self.target.vector_bytes // dtype.itemsize, 16)

    def teams(self, x: Lines, lanes: int = 1, unroll: int = 1) -> tuple[Split, Split, Split]:
        """A GPU's work-group spread over the three axes, so that neighbours touch neighbouring elements."""
        (line, along, column), size = x.variables, self.group_size
        deep = min(at_least(ceil_div(along.extent, lanes * unroll)), size // min(at_least(column.extent), 32, size))
        wide = min(at_least(column.extent), size // deep)
        return (
            Split((line,), threads=size // (deep * wide), spacing=deep * wide),
            Split((along,), lanes, unroll, deep, wide),
            Split((column,), threads=wide),
        )

    def launch(
        self, family: str, loops: Sequence[Split], outputs: Sequence[Lines], inputs: Sequence[Lines], combiner: str = ""
    ) -> None:
        """A kernel of the family's own. `loops` are over lines, along them and over columns, then any others."""
        routine = term("routine", outputs[0].dtype, *(x.element for x in inputs), param=combiner)
        formula = Formula(tuple(split.vars[0] for split in loops[:3]), tuple(_store(x, routine) for x in outputs))
        self.nests.append(Nest(formula, Schedule(family, math.prod(split.threads for split in loops), tuple(loops))))

    def compute(self, value: Lines, into: Lines | None = None) -> Lines:
        """An ordinary map or reduction."""
        into = into or scratch(value.shape, value.dtype)
        formula = Formula(tuple(var for var in into.variables if var.extent > 1), (_store(into, value.element),))
        self.nests += divide(formula, self.profile, self.profile.limits.max_outputs)
        return into

    def totals(self, combiner: str, x: Lines, length: int, count: int) -> Lines:
        """The total of each of the first `count` runs of `length` elements."""

        def at(line: Index, run: Index, column: Index) -> Term:
            return fold(combiner, length, lambda k: x.at(line, run * length + k, column))

        return self.compute(Lines((x.shape[0], count, x.shape[2]), at))
