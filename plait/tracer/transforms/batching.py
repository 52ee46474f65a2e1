"""Running a graph on a batch at once. A batched value has one more axis than its node, in front.

A rule takes a primitive, its operands and which of them are batched, of which one at least is.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import Var, axes_of
from plait.ir.node import Node, Primitive
from plait.ir.primitives import Cast, Concatenate, Contraction, Elementwise, Gather, Reduce, Update, View
from plait.ir.regions import Branch, Loop, While
from plait.ir.routines import Scan, Scatter, Sort
from plait.tracer.transforms.graphs import (
    branch,
    call,
    close,
    interpret,
    loop,
    operands_of,
    placeholders,
    reached,
    repeat,
    rows_of,
    settled,
)
from plait.tracer.transforms.markers import Custom, StopGradient
from plait.tracer.transforms.nodes import Nodes, Sparse, apply, dense, iota, summed

Flags = Sequence[bool]
Batched = tuple[list[Node], list[bool]]
"""Values, and which of them are batched."""


def vmap(graph: Graph, args: Nodes, flags: Flags, size: int, wanted: Flags | None = None) -> Batched:
    """The outputs of a graph for a batch of this size. An output is batched if it must be, or is `wanted` so."""

    def rule(node: Node, pairs: list[tuple[Node, bool]]) -> list[tuple[Node, bool]]:
        op, xs, own = node.op, [x for x, _ in pairs], [flag for _, flag in pairs]
        if not any(own):
            return [(y, False) for y in call(op, *xs)]
        if type(op) in _CALLS:
            return list(zip(*_CALLS[type(op)](op, xs, own, size), strict=True))
        op, operands = _RULES[type(op)](op, xs, own, size)
        return [(y, True) for y in call(op, *operands)]

    pairs = interpret(graph, list(zip(args, flags, strict=True)), rule)
    ys, found = [y for y, _ in pairs], [flag for _, flag in pairs]
    return (ys, found) if wanted is None else (_batched(ys, found, size, wanted), list(wanted))


def _batched(xs: Nodes, flags: Flags, size: int, wanted: Flags | None = None) -> list[Node]:
    """The values, with a batch axis for each that lacks one; or only for the wanted."""
    triples = zip(xs, flags, [True] * len(xs) if wanted is None else wanted, strict=True)
    return [build.broadcast(x, (size, *x.shape)) if want and not flag else x for x, flag, want in triples]


def _aligned(xs: Nodes, flags: Flags) -> list[Node]:
    """Operands that broadcast, with the batch axes ahead of all the others."""
    rank = max(len(x.shape) - flag for x, flag in zip(xs, flags, strict=True))
    return [_raised(x, rank + 1) if flag else x for x, flag in zip(xs, flags, strict=True)]


def _raised(x: Node, rank: int) -> Node:
    return build.reshape(x, (x.shape[0], *[1] * (rank - len(x.shape)), *x.shape[1:]))


Call = tuple[Primitive, Nodes]


def _elementwise(op: Primitive, xs: Nodes, flags: Flags, size: int) -> Call:
    return op, _aligned(xs, flags)


def _reduce(op: Reduce, xs: Nodes, flags: Flags, size: int) -> Call:
    return replace(op, axes=tuple(axis + 1 for axis in op.axes)), _aligned(xs, flags)


def _along_axis(op: Concatenate | Scan | Sort, xs: Nodes, flags: Flags, size: int) -> Call:
    return replace(op, axis=op.axis + 1), _batched(xs, flags, size)


def _view(op: View, xs: Nodes, flags: Flags, size: int) -> Call:
    member, *at = axes_of((size, *op.shape))
    moved = {Var(axis, extent): at[axis] for axis, extent in enumerate(op.shape)}
    return View((size, *op.shape), (member, *(index.substitute(moved) for index in op.index))), xs


def _update(op: Update, xs: Nodes, flags: Flags, size: int) -> Call:
    return Update((0, *op.starts), (1, *op.steps)), _batched(xs, flags, size)


def _gather(op: Gather, xs: Nodes, flags: Flags, size: int) -> Call:
    if not flags[0]:
        return op, [xs[0], *_aligned(xs[1:], flags[1:])]
    return op, [xs[0], *_aligned([iota((size,), 0), *xs[1:]], [True, *flags[1:]])]


def _scatter(op: Scatter, xs: Nodes, flags: Flags, size: int) -> Call:
    return replace(op, axis=op.axis + 1), [*_batched(xs[:1], flags[:1], size), *_batched(xs[1:], flags[1:], 1)]


def _contraction(op: Contraction, xs: Nodes, flags: Flags, size: int) -> Call:
    member = (max(op.left + op.right, default=0) + 1,)
    return Contraction(member * flags[0] + op.left, member * flags[1] + op.right, member + op.result), xs


_RULES: dict[type, Callable[..., Call]] = {
    **dict.fromkeys((Elementwise, Cast, StopGradient), _elementwise),
    **dict.fromkeys((Concatenate, Scan, Sort), _along_axis),
    Reduce: _reduce,
    View: _view,
    Update: _update,
    Gather: _gather,
    Scatter: _scatter,
    Contraction: _contraction,
}
"""For a primitive whose results are all batched: the primitive and the operands that compute them."""


def _swapped(xs: Nodes, flags: Flags) -> list[Node]:
    """A loop wants its trips on the first axis, where the batch is."""
    pairs = zip(xs, flags, strict=True)
    return [build.transpose(x, [1, 0, *range(2, len(x.shape))]) if flag else x for x, flag in pairs]


def _loop(op: Loop, xs: Nodes, given: Flags, size: int) -> Batched:
    count, flags = op.carried, settled(op.body, op.carried, given)
    found = flags[:count] + reached(op.body, flags)[count:]
    init, fixed, rows = operands_of(op, _batched(xs, given, size, flags))

    def step(carry: Nodes, row: Nodes) -> Nodes:
        return vmap(op.body, [*carry, *fixed, *row], flags, size, found)[0]

    ys = loop(step, init, _swapped(rows, operands_of(op, flags)[2]), op.counter.extent, op.reverse, fixed)
    return ys[:count] + _swapped(ys[count:], found[count:]), found


def _while(op: While, xs: Nodes, given: Flags, size: int) -> Batched:
    count = len(op.body.outputs)
    flags = settled(op.body, count, given)
    # Where members stop at different times, each needs carries of its own.
    if apart := reached(op.test, flags)[0] or bool(op.test.outputs[0].shape):
        flags[:count] = [True] * count
    xs = _batched(xs, given, size, flags)

    def test(carry: Nodes) -> Node:
        return vmap(op.test, [*carry, *xs[count:]], flags, size, [apart])[0][0]

    def step(carry: Nodes) -> Nodes:
        return vmap(op.body, [*carry, *xs[count:]], flags, size, flags[:count])[0]

    return repeat(test, step, xs[:count], xs[count:]), flags[:count]


def _branch(op: Branch, xs: Nodes, flags: Flags, size: int) -> Batched:
    pairs = zip(reached(op.then, flags[1:]), reached(op.otherwise, flags[1:]), strict=True)
    found = [flags[0] or a or b for a, b in pairs]
    then, otherwise = (vmap(side, xs[1:], flags[1:], size, found)[0] for side in (op.then, op.otherwise))
    if not flags[0]:
        return branch(xs[0], then, otherwise, xs), found
    return [apply("where", _raised(xs[0], len(a.shape)), a, b) for a, b in zip(then, otherwise, strict=True)], found


def _mapped(function: Callable[[Nodes], Nodes], xs: Nodes, flags: Flags, size: int) -> list[Node]:
    """A function on nodes, for a batch. All its results are batched."""
    inputs = placeholders(rows_of([x])[0] if flag else x for x, flag in zip(xs, flags, strict=True))
    outputs = function(inputs)
    (graph,), captured = close(inputs, [outputs], [])
    return vmap(graph, [*xs, *captured], [*flags, *[False] * len(captured)], size, [True] * len(outputs))[0]


def _custom(op: Custom, xs: Nodes, flags: Flags, size: int) -> Batched:
    """The function and both of its rules are batched, so that a derivative of the batch still uses the rules."""
    own, count = flags[: op.count], len(op.body.outputs)

    def forward(args: Nodes) -> Any:
        ways_back = []

        def one(members: Nodes) -> Nodes:
            ys, residuals, way_back = op.forward(members)
            ways_back.append(way_back)
            return [*ys, *residuals]

        def back_for_one(given: Nodes) -> Nodes:
            return dense(ways_back[0](given[:-count], given[-count:]), op.body.inputs[: op.count])

        def backward(residuals: Nodes, cotangents: Nodes) -> Sparse:
            found = _mapped(back_for_one, [*residuals, *cotangents], [True] * (len(residuals) + count), size)
            return [
                x if flag else build.reshape(summed(x, [0]), x.shape[1:]) for x, flag in zip(found, own, strict=True)
            ]

        both = _mapped(one, args, own, size)
        return both[:count], both[count:], backward

    inputs = placeholders(xs)
    (body,), _ = close(inputs, [vmap(op.body, inputs, flags, size, [True] * count)[0]], [])
    return call(Custom(body, op.count, forward), *xs), [True] * count


_CALLS: dict[type, Callable[..., Batched]] = {Loop: _loop, While: _while, Branch: _branch, Custom: _custom}
"""For a primitive that holds graphs: its results, and which are batched."""
