"""Lays products side by side as one, with the elementwise work behind each as part of its epilogue."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import ZERO, Var, axes_of, flatten
from plait.ir.node import Node
from plait.ir.primitives import Cast, Concatenate, Contraction, Elementwise, Iota, Literal, View
from plait.ir.spec import INT32, is_half
from plait.passes.costs import is_padding, is_wide_product, length_of, under_view
from plait.passes.simplify import name_of

_FURTHEST = 96
"""How many nodes behind each product are looked at."""


class Product(NamedTuple):
    """A contraction, or the sum of two, as rows of data times a matrix of weights."""

    node: Node
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    """These two are the node's axes."""
    data: tuple[Node, ...]
    """For each contraction, an array of the rows' axes and then those of the depth."""
    weights: tuple[Node, ...]
    """For each, a matrix of depth by columns."""

    @property
    def width(self) -> int:
        return self.weights[0].shape[1]

    @property
    def shared(self) -> Hashable:
        """The elements that it multiplies, however they are viewed."""
        matrices = (build.reshape(x, (self.node.size // self.width, w.shape[0])) for x, w in self.pairs)
        return tuple((x.shape, build.through_views(x, axes_of(x.shape))) for x in matrices)

    @property
    def pairs(self) -> Iterable[tuple[Node, Node]]:
        return zip(self.data, self.weights, strict=True)


def _strides(node: Node) -> list[int]:
    base, point = build.through_views(node, axes_of(node.shape))
    address = flatten(point, base.shape)
    return [abs(address.stride(Var(axis, extent)) or 0) for axis, extent in enumerate(node.shape)]


def as_product(node: Node, constants: Collection[Node]) -> Product | None:
    if type(op := node.op) is not Contraction or not is_wide_product(node) or node in constants:
        return None
    (own, x), (other, w) = sorted(zip((op.left, op.right), node.args, strict=True), key=lambda s: s[1] in constants)
    if w not in constants or set(own) ^ set(other) != set(op.result):
        return None
    in_memory = [label for _, label in sorted(zip(_strides(x), own, strict=True), key=lambda pair: -pair[0])]
    rows, depth = ([label for label in in_memory if (label in op.result) == kept] for kept in (True, False))
    columns = [label for label in op.result if label in other]
    x, w = (
        build.transpose(x, list(map(own.index, rows + depth))),
        build.transpose(w, list(map(other.index, depth + columns))),
    )
    w = build.reshape(w, (length_of(node), w.size // length_of(node)))
    return Product(node, tuple(map(op.result.index, rows)), tuple(map(op.result.index, columns)), (x,), (w,))


def as_sum(node: Node, products: Mapping[Node, Product], graph: Graph) -> Product | None:
    """`x @ W + h @ U`, which is one product over both depths."""
    if name_of(node) != "add" or not all(arg in products and _is_private(arg, graph) for arg in node.args):
        return None
    a, b = (products[arg] for arg in node.args)
    if (a.node.shape, a.rows, a.columns) != (b.node.shape, b.rows, b.columns):
        return None
    return Product(node, a.rows, a.columns, a.data + b.data, a.weights + b.weights)


def _is_private(node: Node, graph: Graph) -> bool:
    return len(graph.users[node]) == 1 and node not in graph.outputs


def behind(roots: Iterable[Node], graph: Graph, passes: Callable[[Node], bool]) -> list[Node]:
    """The nearest nodes that read `roots`, directly or by way of nodes that it `passes`, in the graph's order."""
    found = list(roots)
    seen, count = set(found), len(found)
    for position, node in enumerate(found):
        if len(found) < _FURTHEST * count and (position < count or passes(node)):
            users = [user for user in dict.fromkeys(graph.users[node]) if user not in seen]
            seen.update(users)
            found += users
    return sorted(found[count:], key=graph.ids.__getitem__)


def _by_column(operand: Node, user: Node, product: Product) -> Node | None:
    """A vector with the operand's value for each column, if it is the same in every row."""
    spread = build.reshape(build.broadcast(operand, user.shape), product.node.shape)
    matrix = build.reshape(
        build.transpose(spread, product.rows + product.columns), (user.size // product.width, product.width)
    )
    base, point = build.through_views(matrix, axes_of(matrix.shape))
    if base.size > product.width or any(Var(0, matrix.shape[0]) in index.free for index in point):
        return None
    return build.view(matrix, (product.width,), (ZERO, *axes_of((product.width,))))


Epilogue = dict[Node, tuple[Node, ...]]
"""The product and the steps after it, each with its operands: earlier steps, or vectors along the columns."""


def epilogue_of(product: Product, graph: Graph, constants: Collection[Node]) -> Epilogue:
    """The longest stretch of work on the product and on constants, of which only the last step is needed further."""

    def is_step(node: Node) -> bool:
        return node.size == product.node.size and (isinstance(node.op, Elementwise | Cast) or build.is_reshape(node))

    steps: Epilogue = {product.node: ()}
    length = 1
    for node in filter(is_step, behind([product.node], graph, is_step)):
        operands = [
            arg if arg in steps else _by_column(arg, node, product) if arg in constants else None for arg in node.args
        ]
        if None not in operands:
            *earlier, _ = steps = steps | {node: cast(tuple[Node, ...], tuple(operands))}
            is_closed = all(step not in graph.outputs and steps.keys() >= set(graph.users[step]) for step in earlier)
            if is_closed and not is_padding(under_view(node)):  # A half is stored before it is widened.
                length = len(steps)
    return dict(itertools.islice(steps.items(), length))


def _joined(pieces: Sequence[Node], axis: int) -> Node:
    """Their concatenation. Halves are joined before they are widened, so that a product still sees halves."""
    if len(pieces) == 1:
        return pieces[0]
    reads = [build.through_views(piece, axes_of(piece.shape)) for piece in pieces]
    sources = {base.args[0].dtype if isinstance(base.op, Cast) else base.dtype for base, _ in reads}
    if len(sources) == 1 and is_half(half := sources.pop()) and half != pieces[0].dtype:
        narrow = [build.view(base.args[0], piece.shape, at) for piece, (base, at) in zip(pieces, reads, strict=True)]
        return build.cast(_joined(narrow, axis), pieces[0].dtype)
    return Node(Concatenate(axis), *pieces, source=pieces[0].source)


def _multiplied(family: Sequence[Product]) -> Node:
    """The family's products side by side, in an array of the first one's rows and then all columns."""
    first, count = family[0], len(family[0].rows)
    rows = first.data[0].shape[:count]
    flat = [build.reshape(x, (*rows, w.shape[0])) for x, w in first.pairs]
    x = _joined(flat, count) if len(flat) > 1 else first.data[0]
    w = _joined([_joined(product.weights, 0) for product in family], 1)
    w = build.reshape(w, (*x.shape[count:], w.shape[1]))
    left, column = tuple(range(len(x.shape))), len(x.shape)
    # The result lies in memory as the first product's did, which suits its readers.
    order = [label for _, label in sorted(zip((*first.rows, first.columns[-1]), (*left[:count], column), strict=True))]
    return Node(Contraction(left, (*left[count:], column), tuple(order)), x, w, source=first.node.source)


def _finished(whole: Node, axis: int, family: Sequence[Product], epilogues: Sequence[Epilogue]) -> Node:
    """`whole`, whose columns lie along `axis`, with each product's epilogue on its own columns."""
    ends = list(itertools.accumulate(product.width for product in family))

    def along_columns(vector: Node) -> Node:
        return build.reshape(vector, tuple(n if k == axis else 1 for k, n in enumerate(whole.shape)))

    # Steps that several epilogues have in common are taken once, with their vectors joined.
    numbers: dict[Hashable, int] = {}
    models: list[tuple[Node, list[int | None], dict[tuple[int, int], Node]]] = []
    lasts = []
    for member, steps in enumerate(epilogues):
        own, seen = {family[member].node: -1}, Counter[Hashable]()
        for step, operands in itertools.islice(steps.items(), 1, None):
            if isinstance(step.op, View):
                own[step] = own[operands[0]]
                continue
            inputs = [own.get(operand) for operand in operands]
            seen[key := (step.op, step.dtype, *inputs)] += 1
            own[step] = numbers.setdefault((key, seen[key]), len(numbers))
            models += [(step, inputs, {})] * (own[step] == len(models))
            models[own[step]][2].update({(k, member): operand for k, operand in enumerate(operands)})
        lasts.append(own[next(reversed(steps))])

    def vector(given: Sequence[Node | None]) -> Node:
        some = [each for each in given if each]
        bases = [each.args[0] if isinstance(each.op, View) else each for each in some]
        if isinstance(bases[0].op, Literal) and len({base.op for base in bases}) == 1:
            return bases[0]
        zero = build.literal(0, some[0].dtype)
        pieces = [each or build.broadcast(zero, (p.width,)) for each, p in zip(given, family, strict=True)]
        return along_columns(_joined(pieces, 0))

    made = {-1: whole}
    for number, (step, inputs, vectors) in enumerate(models):
        args = [
            vector([vectors.get((k, member)) for member in range(len(family))]) if earlier is None else made[earlier]
            for k, earlier in enumerate(inputs)
        ]
        made[number] = Node(step.op, *args, source=step.source)
    result, column = made[lasts[-1]], along_columns(Node(Iota(ends[-1], INT32)))
    for member in reversed(range(len(family) - 1)):
        if lasts[member] != lasts[member + 1]:
            is_before = build.apply("less", column, build.literal(ends[member], INT32))
            result = build.apply("where", is_before, made[lasts[member]], result, source=whole.source)
    return result


def merged(family: Sequence[Product], epilogues: Sequence[Epilogue]) -> dict[Node, Node]:
    """For the last step of each epilogue, the slice of one product that replaces it."""
    places = (*family[0].rows, family[0].columns[-1])
    axes = [sorted(places).index(place) for place in places]
    result = _finished(_multiplied(family), axes[-1], family, epilogues)
    starts = itertools.accumulate((product.width for product in family), initial=0)
    slices, result = {}, build.transpose(result, axes)
    for product, steps, start in zip(family, epilogues, starts, strict=False):
        *rows, along = axes_of(shape := (*result.shape[:-1], product.width))
        order, last = product.rows + product.columns, next(reversed(steps))
        part = build.reshape(
            build.view(result, shape, (*rows, along + start)), tuple(product.node.shape[k] for k in order)
        )
        slices[last] = build.reshape(build.transpose(part, [order.index(k) for k in range(len(order))]), last.shape)
    return slices
