"""Adding up overlapping windows: the transpose of a sliding window is a sum over a sliding window.

If `y[p, k]` shows `x[p + k]`, then `x[p]` gets the sum over `k` of `y[p - k, k]`. Where `y` is a product of two arrays,
as in the gradient of a convolution, each is shifted by itself and `k` joins the product's sum, so `y` is never made.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.ir import build
from plait.ir.index import Index, Point, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Contraction
from plait.tracer.memory import view
from plait.tracer.transforms.nodes import emit, flipped, placed, summed

_MOST_OVERLAPS = 4


class Run(NamedTuple):
    """A labelled axis that steps along an axis of the viewed array."""

    stride: int
    extent: int
    label: int


class Product:
    """A sum of products of one or two arrays with labelled axes. A change to a label is made to each that has it."""

    def __init__(self, factors: list[tuple[Node, tuple[int, ...]]]) -> None:
        self.factors = factors
        self.fresh = itertools.count(max([label for _, labels in factors for label in labels], default=0) + 1)

    def change(self, label: int, function: Callable[[Node, int], Node]) -> None:
        self.factors = [(function(x, own.index(label)) if label in own else x, own) for x, own in self.factors]

    def pad(self, boxes: dict[int, tuple[int, int, int]]) -> None:
        """Give each of these labels a new extent, and its elements a start and a step in that."""
        for k, (x, labels) in enumerate(self.factors):
            box = [boxes.get(label, (extent, 0, 1)) for label, extent in zip(labels, x.shape, strict=True)]
            self.factors[k] = placed(x, *zip(*box, strict=True)) if box else x, labels

    def substitute(self, label: int, index: Index) -> None:
        """Replace a label by an index, whose variables are named by labels."""
        for k, (x, labels) in enumerate(self.factors):
            if label in labels:
                extents = {own: extent for own, extent in zip(labels, x.shape, strict=True) if own != label}
                extents |= {var.name: var.extent for var in index.terms}  # type: ignore[misc, union-attr]
                at = dict(zip(extents, axes_of(list(extents.values())), strict=True))
                inner = index.substitute({Var(own, extent): at[own] for own, extent in extents.items()})
                point = tuple(inner if own == label else at[own] for own in labels)
                self.factors[k] = view(x, tuple(extents.values()), point), tuple(extents)

    def computed(self, result: Sequence[int]) -> Node:
        """The array with these labels. The others are summed."""
        if len(self.factors) == 2:
            (a, left), (b, right) = self.factors
            return emit(Contraction(left, right, tuple(result)), a, b)
        ((x, labels),) = self.factors
        order = [*result, *(label for label in labels if label not in result)]
        x = build.transpose(x, list(map(labels.index, order)))
        return build.reshape(summed(x, range(len(result), len(order))), x.shape[: len(result)])


def without_overlap(x: Node, index: Point) -> tuple[Node, list[tuple[int, list[Run]]]] | None:
    """`x` with its overlaps added up, and for each index a start and its runs, outermost first.

    The indices are linear in the axes of `x`, and share none. The new array has an axis for each run, in their order.
    """
    alone = Product([(x, tuple(range(len(x.shape))))])
    axes = [[Run(abs(s), var.extent, var.name) for var, s in each.terms.items()] for each in index]  # type: ignore
    product = (any(map(_overlap, axes)) and _factored(x)) or alone
    for var, stride in (term for each in index for term in each.terms.items()):
        if stride < 0:
            product.change(var.name, flipped)  # type: ignore
    for _ in range(_MOST_OVERLAPS):
        if pairs := [(runs, pair) for runs in axes if (pair := _overlap(runs))]:
            _add_overlaps(product, pairs)
    if any(map(_overlap, axes)):
        return None
    axes = [sorted(runs, reverse=True) for runs in axes]
    x = product.computed([run.label for runs in axes for run in runs])
    return x, [(each.low, runs) for each, runs in zip(index, axes, strict=True)]


def _factored(x: Node) -> Product | None:
    """`x` as a product that is labelled by the axes of `x`, if it is a contraction with its axes rearranged."""
    base, point = build.through_views(x, own := axes_of(x.shape))
    if type(op := base.op) is not Contraction or base.size != x.size or any(each not in own for each in point):
        return None
    names = {label: own.index(each) for label, each in zip(op.result, point, strict=True) if each.terms}
    sides = [tuple(names.get(label, len(own) + label) for label in side) for side in (op.left, op.right)]
    return Product(list(zip(base.args, sides, strict=True))) if len(set(names.values())) == len(names) else None


def _overlap(runs: Sequence[Run]) -> tuple[Run, Run] | None:
    """Two runs that lie on one another, if any do. The longer comes first."""
    reach = 0
    for inner, outer in itertools.pairwise(sorted(runs)):
        reach += (inner.extent - 1) * inner.stride
        if reach >= outer.stride:
            return (inner, outer) if inner.extent > outer.extent else (outer, inner)
    return None


def _add_overlaps(product: Product, pairs: list[tuple[list[Run], tuple[Run, Run]]]) -> None:
    """Replace each pair of runs, a window's places and its taps, by runs that do not overlap.

    A tap is `shift` places further on, plus a `phase` that is less than one place. The shifts are summed.
    """
    boxes, indices = {}, {}
    for runs, (places, taps) in pairs:
        unit = math.gcd(places.stride, taps.stride)
        phases, spacing = places.stride // unit, taps.stride // unit
        step, spacing = (spacing, 1) if phases == 1 else (1, spacing)
        shift = Var(next(product.fresh), (taps.extent - 1) * spacing // phases + 1)
        margin = (shift.extent - 1) * step
        place, phase = Var(next(product.fresh), places.extent + margin), Var(next(product.fresh), phases)
        boxes[places.label] = places.extent + 2 * margin, margin, 1
        boxes[taps.label] = shift.extent * phases, 0, spacing
        backwards = Index(shift.extent - 1) - Index.of(shift)  # So that the window over the places runs forwards.
        indices[places.label] = Index.of(place) + Index.of(shift) * step
        indices[taps.label] = backwards * phases + Index.of(phase)
        new = [Run(places.stride, place.extent, place.name), Run(unit, phases, phase.name)]  # type: ignore[arg-type]
        runs[:] = [run for run in runs if run not in (places, taps)] + [run for run in new if run.extent > 1]
    product.pad(boxes)
    for label, index in indices.items():
        product.substitute(label, index)
