"""Makes one product of those that share an operand, and whose other operands are constant.

The elementwise work behind each moves onto the merged result, so that it stays an epilogue, and what follows reads
slices. Whether that saves anything depends on those readers, so the nodes around are fused both ways and compared.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

from plait.ir.graph import Graph, post_order
from plait.ir.node import Node
from plait.ir.options import GroupLimits
from plait.ir.primitives import Contraction, Input, Iota, Literal, View
from plait.ir.regions import Loop
from plait.passes import movement
from plait.passes.abreast import Product, as_product, as_sum, behind, epilogue_of, merged
from plait.passes.costs import is_padding, length_of, stands_alone
from plait.passes.counters import trips_of
from plait.passes.fuse import fuse
from plait.passes.layouts import arrange
from plait.passes.profiles import Profile
from plait.passes.rewrite import Context, Fired, Rule, rewrite

_TIDYING = (movement.compose_views, movement.tidy_concatenation, movement.join_views)


def merge_siblings(node: Node, context: Context) -> None:
    """Products that share an operand are one product, whose constant weights are joined once."""


MERGE = Rule(Contraction, merge_siblings)
"""Names the substitution for `explain()`."""


def _remade(outputs: Sequence[Node], slices: Mapping[Node, Node], leaf: Callable[[Node], Node | None]) -> list[Node]:
    """`outputs` with the `slices` in place, over what `leaf` gives for a node if it gives anything."""
    new: dict[Node, Node] = {}

    def operands(node: Node) -> Sequence[Node]:
        if found := leaf(node):
            new[node] = found
        return () if found else [slices[node]] if node in slices else node.args

    for old in post_order(outputs, operands):
        if old in slices:
            new[old] = new[slices[old]]
        elif old not in new:
            args = tuple(new[arg] for arg in old.args)
            new[old] = old if args == old.args else Node(old.op, *args, source=old.source)
    return [new[node] for node in outputs]


class _Merger:
    """Merges the siblings of one graph, whose inputs `given` are constant."""

    def __init__(
        self, graph: Graph, given: Collection[Node], profile: Profile, limits: GroupLimits, fired: Fired
    ) -> None:
        self.graph, self.profile, self.limits, self.fired = graph, profile, limits, fired
        self.constants = _constants(graph, given)
        self.taken: set[Node] = set()
        """The nodes that a merged family was weighed on, and that no other may count on."""

    @cached_property
    def levels(self) -> dict[Node, int]:
        """For each node, the most long reductions on a way to it."""
        found: dict[Node, int] = {}
        for node in self.graph:
            found[node] = max((found[arg] for arg in node.args), default=0) + (length_of(node) > 1)
        return found

    def run(self) -> Graph:
        graph = self.graph
        products = {node: found for node in graph if (found := as_product(node, self.constants))}
        sums = [found for node in graph if (found := as_sum(node, products, graph))]
        families: dict[Hashable, list[Product]] = defaultdict(list)
        for product in (*sums, *products.values()):
            families[product.shared].append(product)
        slices = {node: loop for node in graph if isinstance(node.op, Loop) and (loop := self._loop(node))}
        for family in families.values():
            if len(family) > 1:
                slices |= self._family(family)
        return self._tidy(graph.inputs, _remade(graph.outputs, slices, lambda node: None)) if slices else graph

    def _tidy(self, inputs: Iterable[Node], outputs: Iterable[Node]) -> Graph:
        return rewrite(Graph(tuple(inputs), tuple(outputs)), _TIDYING, self.profile)[0]

    def _family(self, family: Sequence[Product]) -> dict[Node, Node]:
        """The slices that replace it, if they pay."""
        roots = [node for p in family for node in (p.node, *p.node.args[: 2 * (len(p.data) > 1)])]

        def is_near(node: Node) -> bool:
            return _is_plain(node) and self.levels[node] <= self.levels[roots[0]]

        around = [*roots, *filter(_is_plain, behind(roots, self.graph, is_near))]
        if not self.taken.isdisjoint(own := set(filter(is_near, around))):
            return {}
        epilogues = [epilogue_of(product, self.graph, self.constants) for product in family]
        if len({next(reversed(steps)).dtype for steps in epilogues}) > 1:
            return {}
        slices = merged(family, epilogues)
        before, after = self._cost(around, {}), self._cost(around, slices)
        if after == before or any(new > old for new, old in zip(after, before, strict=True)):
            return {}
        self.taken |= own
        self.fired.append((MERGE, roots[0].source))
        return slices

    def _cost(self, around: Sequence[Node], slices: Mapping[Node, Node]) -> tuple[int, int]:
        """The kernels that each call runs for these nodes, and the bytes that they store."""
        graph, constants, inside, inputs = self.graph, self.constants, set(around), list[Node]()

        def leaf(node: Node) -> Node | None:
            if node in inside or node not in graph.ids or _is_seen_through(node):
                return None
            inputs.append(Node(Input(f"v{len(inputs)}", node.spec, "constant" if node in constants else "array")))
            return inputs[-1]

        needed = [node for node in around if node in graph.outputs or not inside.issuperset(graph.users[node])]
        outputs = _remade(needed, slices, leaf)
        part = arrange(self._tidy(inputs, outputs), self.profile)
        drafts = [draft for draft in fuse(part, self.profile, self.limits).drafts if draft.stage == "run"]
        return len(drafts), sum(node.spec.nbytes for draft in drafts for node in draft.stores)

    def _loop(self, node: Node) -> Node | None:
        """The loop with siblings merged in its body, and their weights joined before it."""
        op = cast(Loop, node.op)
        fixed = dict(zip(op.body.inputs[op.carried :], node.args[op.carried :], strict=True))
        given = [inner for inner, outer in fixed.items() if outer in self.constants]
        body = _Merger(op.body, given, self.profile, self.limits, self.fired).run() if given else op.body
        if body is op.body:
            return None
        steady, outside = _constants(body, given), dict[Node, Node]()

        def leaf(inner: Node) -> Node | None:
            if (inner not in steady and inner not in fixed) or _is_seen_through(inner):
                return None
            new = Node(Input(f"v{op.carried + len(outside)}", inner.spec, getattr(inner.op, "kind", "array")))
            (outside[new],) = _remade([inner], {}, fixed.get)
            return new

        outputs = tuple(_remade(body.outputs, {}, leaf))
        op = replace(op, body=Graph((*body.inputs[: op.carried], *outside), outputs))
        return Node(op, *node.args[: op.carried], *outside.values(), source=node.source)


def _is_plain(node: Node) -> bool:
    return len(node.specs) == 1 and not stands_alone(node)


def _constants(graph: Graph, given: Collection[Node]) -> set[Node]:
    found = set(given)
    for node in graph.nodes[len(graph.inputs) :]:
        if found.issuperset(node.args) and _is_plain(node) and not trips_of(node):
            found.add(node)
    return found


def _is_seen_through(node: Node) -> bool:
    """Whether a product reads it without its being stored."""
    return isinstance(node.op, View | Literal | Iota) or is_padding(node)


def merge(graph: Graph, profile: Profile, limits: GroupLimits, fired: Fired) -> Graph:
    """The graph with siblings merged wherever that saves kernels or stored bytes and adds neither."""
    given = [node for node in graph.inputs if cast(Input, node.op).kind == "constant"]
    return _Merger(graph, given, profile, limits, fired).run() if given else graph
