"""Turns a group's nodes into scalar expressions of an index."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from plait.ir.build import through_views
from plait.ir.formula import Formula, Term, term
from plait.ir.graph import post_order
from plait.ir.index import Data, Index, Point, flatten
from plait.ir.node import Node, Routine
from plait.ir.primitives import (
    Cast,
    Concatenate,
    Contraction,
    Elementwise,
    Gather,
    Input,
    Iota,
    Literal,
    Reduce,
    Result,
    SoftmaxProduct,
    Update,
)
from plait.ir.spec import BOOL, DType, as_index, wide_dtype
from plait.passes.costs import folded
from plait.passes.drafts import Draft
from plait.passes.patches import target_of, written_by
from plait.passes.positions import comparison
from plait.passes.sites import Read, Reads, lookups, reads, variables_of


def lower(draft: Draft, precision: Callable[[Node], str]) -> Formula:
    return _Lowering(draft, precision).formula()


def lower_reads(
    wanted: Sequence[Read], components: Iterable[Node], precision: Callable[[Node], str]
) -> dict[tuple[Node, Point | None], Term]:
    """The terms of some elements and of all that they need, of which the `components` are computed."""
    return _Lowering(Draft("run", (), 0, components=dict.fromkeys(components)), precision).lowered(wanted)


def _apply(name: str, dtype: DType, *args: Term, precision: str = "exact") -> Term:
    return term("apply", dtype, *args, param=(name, precision))


def _cast(value: Term, dtype: DType) -> Term:
    return value if value.dtype == dtype else term("cast", dtype, value)


class _Lowering:
    """A position of None stands for a tile's node as a whole."""

    def __init__(self, draft: Draft, precision: Callable[[Node], str]) -> None:
        self.draft, self.precision = draft, precision
        self.terms: dict[tuple[Node, Point | None], Term] = {}
        self.reads: dict[tuple[Node, Point | None], Reads] = {}

    def lowered(self, wanted: Iterable[tuple[Node, Point | None]]) -> dict[tuple[Node, Point | None], Term]:
        for read in post_order(wanted, self._operands):
            self.terms[read] = self._term(*read)
        return self.terms

    def formula(self) -> Formula:
        roots = {node: through_views(written_by(node), point) for node, point in self.draft.stores.items()}
        self.lowered(roots.values())
        stores = []
        for node, point in self.draft.stores.items():
            inner = tuple(var for var in variables_of(point) if var not in self.draft.rows)
            address = flatten(target_of(node, point) if self.draft.patch else point, node.shape)
            stores.append(term("store", node.dtype, self.terms[roots[node]], index=(address,), vars=inner, param=node))
        return Formula(self.draft.rows, tuple(stores))

    def _operands(self, read: tuple[Node, Point | None]) -> list[tuple[Node, Point | None]]:
        node, point = read
        needed: list[tuple[Node, Point | None]] = [(*lookup,) for lookup in lookups(point or ())]
        if point is not None and node in self.draft.tiles:
            return [*needed, (node, None)]
        if folded(node) in self.draft.components and self._computes(node):
            self.reads[read] = reads(node, self.draft.tiles[node] if point is None else point)
            needed += self.reads[read].operands
        return needed

    def _computes(self, node: Node) -> bool:
        return node not in self.draft.operands

    def _index(self, index: Index) -> Index:
        if not lookups((index,)):
            return index
        return index.substitute({}, lambda data: Index.of(Data(self.terms[(*data.value,)], data.extent)))

    def _term(self, node: Node, point: Point | None) -> Term:
        op = node.op
        if point is None:
            general = self.draft.tiles[node]
            inner = tuple(var for var in variables_of(general) if var not in self.draft.rows)
            found = self.reads.get((node, None))
            value = self._compute(node, general, found) if found else self._load(node, general)
            return term("tile", node.dtype, value, vars=inner)
        if node in self.draft.tiles:
            tile = self.terms[node, None]
            at = [index for index, own in zip(point, self.draft.tiles[node], strict=True) if own.atom in tile.vars]
            return term("recall", node.dtype, tile, index=tuple(map(self._index, at)))
        if (node, point) in self.reads:
            return self._compute(node, point, self.reads[node, point])
        if isinstance(op, Literal):
            return term("literal", node.dtype, param=op)
        if isinstance(op, Iota):
            return term("position", node.dtype, index=(self._index(point[0]),))
        if isinstance(op, Input) and op.kind == "scalar":
            return term("scalar", node.dtype, param=node)
        return self._load(node, point)

    def _load(self, node: Node, point: Point) -> Term:
        return term("load", node.dtype, index=(self._index(flatten(point, node.shape)),), param=node)

    def _compute(self, node: Node, point: Point, found: Reads) -> Term:
        """The node's element. The terms that are new in it are marked with the node's line."""
        value, given = self._meaning(node, point, found), [self.terms[read] for read in found.operands]
        pending = [value]
        while pending:
            if (new := pending.pop()).source is None and new not in given and new.args:
                new.source = node.source
                pending += new.args if node.source else ()
        return value

    def _meaning(self, node: Node, point: Point, found: Reads) -> Term:
        op, dtype, args = node.op, node.dtype, [self.terms[read] for read in found.operands]
        if isinstance(op, Elementwise):
            return comparison(op.name, args) or _apply(op.name, dtype, *args, precision=self.precision(node))
        if isinstance(op, Cast):
            return _cast(args[0], dtype)
        if isinstance(op, Routine):
            return term("routine", dtype, *args, param=node)
        if isinstance(op, Gather):
            return args[0]
        if isinstance(op, Result):
            return term("part", dtype, args[0], param=op.position)
        if isinstance(op, SoftmaxProduct):
            one = term("literal", dtype, param=Literal.of(1, dtype))
            fold = term("fold", dtype, args[0], one, args[1], vars=found.loop, param="attend")
            ratio = (term("part", dtype, fold, param=position) for position in (2, 1))
            return _apply("divide", dtype, *ratio, precision="sum")
        if isinstance(op, Contraction):
            wide = wide_dtype(dtype)
            total = term("fold", wide, *(_cast(arg, wide) for arg in args), vars=found.loop, param="dot")
            return _cast(term("part", wide, total, param=0), dtype)
        if isinstance(op, Reduce):
            dot = op.combiner == "sum" and args[0].kind == "apply" and args[0].param[0] == "multiply"
            parts, combiner = (args[0].args, "dot") if dot else (tuple(args), op.combiner)
            fold = term("fold", dtype, *parts, vars=found.loop, param=combiner)
            return fold if len(node.specs) > 1 else term("part", dtype, fold, param=0)
        if isinstance(op, Concatenate):
            return self._pieces(point[op.axis], args, [arg.shape[op.axis] for arg in node.args])
        update, inside = cast(Update, op), []
        for index, start, step, count, extent in zip(
            point, update.starts, update.steps, node.args[1].shape, node.shape, strict=True
        ):
            last = (as_index(count) - 1) * step + start
            inside += [index - start] * (as_index(start).high > 0) + [last - index] * (last.low < extent - 1)
            inside += [(index - start) % step * -1] * (step > 1 and count > 1)
        return self._choose(inside, args[1], args[0])

    def _pieces(self, index: Index, pieces: list[Term], extents: list[int]) -> Term:
        if len(pieces) == 1:
            return pieces[0]
        half = len(pieces) // 2
        rest = index - sum(extents[:half])
        later = self._pieces(rest, pieces[half:], extents[half:])
        return self._choose([rest], later, self._pieces(index, pieces[:half], extents[:half]))

    def _choose(self, bounds: list[Index], then: Term, otherwise: Term) -> Term:
        """`then` where none of `bounds` is negative."""
        tests = [term("nonnegative", BOOL, index=(self._index(bound),)) for bound in bounds]
        condition = tests[0]
        for test in tests[1:]:
            condition = _apply("bitwise_and", BOOL, condition, test)
        return term("choose", then.dtype, condition, then, otherwise)
