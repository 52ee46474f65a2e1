"""Reverse mode: the tangents that forward mode computes are linear, so that computation can be transposed.

A rule takes a linear node and the cotangent of its result, and gives that of its `k`-th operand.
"""

import collections
from collections.abc import Callable, Container
from typing import Any

from plait.errors import UnsupportedError
from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import axes_of
from plait.ir.node import Node
from plait.ir.primitives import Cast, Concatenate, Contraction, Elementwise, Gather, Reduce, Result, Update, View
from plait.ir.regions import Branch, Loop, While
from plait.ir.routines import Scan, Scatter, scatter_at, take_along
from plait.ir.spec import Shape
from plait.tracer.memory import view
from plait.tracer.state import current
from plait.tracer.transforms import views
from plait.tracer.transforms.cotangents import Cotangent, Mask, total
from plait.tracer.transforms.forward import jvp
from plait.tracer.transforms.graphs import between, branch, dependents, inline, loop, operands_of, placeholders, settled
from plait.tracer.transforms.markers import Pullback
from plait.tracer.transforms.nodes import (
    Nodes,
    Sparse,
    accumulating,
    apply,
    cast,
    dense,
    emit,
    flipped,
    full,
    iota,
    masked,
    merged,
    picked,
    sliced,
    spread,
    unbroadcast,
    with_rank,
    zeros,
)


def vjp(graph: Graph, args: Nodes, count: int) -> tuple[Nodes, Callable[[Sparse], Sparse]]:
    """The outputs of a graph, and a function from their cotangents to those of its first `count` inputs."""
    tangents = placeholders(args[:count])
    ys, of_ys = jvp(graph, args, [*tangents, *[None] * (len(args) - count)], apart=True)
    return ys, lambda cotangents: transpose(tangents, of_ys, cotangents, args)


def transpose(inputs: Nodes, outputs: Sparse, cotangents: Sparse, outside: Nodes) -> list[Node | None]:
    """The cotangents of `inputs`, in which `outputs` are linear."""
    nodes, _ = between(picked(outputs, outputs), outside)
    linear = dependents(nodes, inputs)
    terms: dict[tuple[Node, int], list[Cotangent]] = collections.defaultdict(list)

    def give(node: Node | None, cotangent: Node | Cotangent | None) -> None:
        if node in linear and node.size and cotangent is not None:
            result = (node.args[0], node.op.position) if isinstance(node.op, Result) else (node, 0)
            terms[result].append(cotangent if isinstance(cotangent, Cotangent) else Cotangent(cotangent))

    def take(node: Node) -> list[Cotangent | None]:
        return [total(terms.pop((node, k))) if (node, k) in terms else None for k in range(len(node.specs))]

    for output, cotangent in zip(outputs, cotangents, strict=True):
        give(output, cotangent)
    for node in reversed([node for node in nodes if node in linear and node.args]):
        with current().at(node.source):
            if any(given := take(node)):
                for arg, cotangent in zip(node.args, _operands(node, given, linear), strict=True):
                    give(arg, cotangent)
    return [each and each.node for node in inputs for each in take(node)]


def _operands(node: Node, given: list[Any], linear: Container[Node]) -> Any:
    """The cotangents of a node's operands."""
    op, flags = node.op, [arg in linear for arg in node.args]
    if type(op) in _CALLS:
        return _CALLS[type(op)](op, node, [each and each.node for each in given], flags)
    cotangent = given[0] if isinstance(op, Elementwise | Cast | Reduce | View) else given[0].node
    return [_RULES[type(op)](op, node, cotangent, k) if flag else None for k, flag in enumerate(flags)]


def _elementwise(op: Elementwise, node: Node, cotangent: Cotangent, k: int) -> Cotangent:
    (value, masks), shape = cotangent, node.args[k].shape
    if op.name == "where":
        masks = tuple(dict.fromkeys([*masks, Mask.of(node.args[0], k == 1)]))
    elif op.name in ("multiply", "divide", "ldexp"):
        value = emit(op, value, node.args[1 - k])
    if shape != node.shape:
        # A mask stays only if it is the same for all the terms of a sum.
        kept = [mask for mask in masks if _fits(mask.shape, shape)]
        value, masks = Cotangent(value, masks).keeping(kept)
        value = unbroadcast(value, shape)
    return Cotangent(apply("negative", value) if op.name == "negative" else value, masks)


def _fits(small: Shape, large: Shape) -> bool:
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1], strict=False))


def _cast(op: Cast, node: Node, cotangent: Cotangent, k: int) -> Cotangent:
    return cotangent._replace(value=cast(cotangent.value, node.args[0].dtype))


def _sum(op: Reduce, node: Node, cotangent: Cotangent, k: int) -> Cotangent:
    return cotangent._replace(value=build.broadcast(cotangent.value, node.args[0].shape))


def _view(op: View, node: Node, cotangent: Cotangent, k: int) -> Cotangent:
    shape = node.args[0].shape
    if not build.is_reshape(node):
        return Cotangent(views.transposed(cotangent.node, op.index, shape))
    masks = [Mask.of(build.reshape(build.broadcast(m.condition, node.shape), shape), m.wanted) for m in cotangent.masks]
    return Cotangent(build.reshape(cotangent.value, shape), tuple(masks))


def _concatenate(op: Concatenate, node: Node, cotangent: Node, k: int) -> Node:
    start = sum(arg.shape[op.axis] for arg in node.args[:k])
    return sliced(cotangent, op.axis, start, node.args[k].shape[op.axis])


def _update(op: Update, node: Node, cotangent: Node, k: int) -> Node:
    value = node.args[1]
    if k == 0:
        return emit(op, cotangent, zeros(value))
    box = zip(axes_of(value.shape), op.starts, op.steps, strict=True)
    return view(cotangent, value.shape, tuple(at * step + start for at, start, step in box))


def _contraction(op: Contraction, node: Node, cotangent: Node, k: int) -> Node:
    own, other = (op.right, op.left) if k else (op.left, op.right)
    kept = tuple(label for label in own if label in other or label in op.result)
    if k:
        product = emit(Contraction(other, op.result, kept), node.args[0], cotangent)
    else:
        product = emit(Contraction(op.result, other, kept), cotangent, node.args[1])
    at = dict(zip(own, axes_of(node.args[k].shape), strict=True))
    return view(product, node.args[k].shape, tuple(at[label] for label in kept))


def _gather(op: Gather, node: Node, cotangent: Node, k: int) -> Node:
    def scattered(wide: Node) -> Node:
        return _one_hot(scatter_at("sum", full(node.args[0].shape, 0, wide.dtype), node.args[1:], wide))

    return accumulating(scattered, cotangent)


def _one_hot(x: Node) -> Node:
    """A view of a scatter onto zeros. With one value for each line, that is a comparison, which fuses."""
    base, point = build.through_views(x, axes_of(x.shape))
    if not isinstance(op := base.op, Scatter) or op.updates(*(arg.shape for arg in base.args))[op.axis] != 1:
        return x
    _, index, values = base.args
    hit = apply("equal", cast(iota(base.shape, op.axis), index.dtype), index)
    return view(build.broadcast(masked(hit, values), base.shape), x.shape, point)


def _scatter(op: Scatter, node: Node, cotangent: Node, k: int) -> Node:
    base, index, values = node.args
    shape = op.updates(base.shape, index.shape, values.shape)
    if k == 0:
        return cotangent if op.combiner == "sum" else emit(op, cotangent, index, zeros(values))
    if op.combiner == "sum":
        low, high = (full((), end, index.dtype) for end in (0, base.shape[op.axis] - 1))
        landed = apply("bitwise_and", apply("greater_equal", index, low), apply("less_equal", index, high))
    else:  # Of several writes to one place, only the last counts.
        order = iota(shape, op.axis)
        lines = tuple(n if axis == op.axis else index.shape[axis] for axis, n in enumerate(base.shape))
        winners = emit(op, full(lines, -1, order.dtype), index, order)
        landed = apply("equal", take_along(winners, index, op.axis), order)
    taken = masked(landed, take_along(cotangent, index, op.axis))
    return unbroadcast(build.broadcast(with_rank(taken, len(shape)), shape), values.shape)


def _scan(op: Scan, node: Node, cotangent: Node, k: int) -> Node:
    return flipped(emit(op, flipped(cotangent, op.axis)), op.axis)


_RULES: dict[type, Callable[..., Node | Cotangent]] = {
    Elementwise: _elementwise,
    Cast: _cast,
    Reduce: _sum,
    View: _view,
    Concatenate: _concatenate,
    Update: _update,
    Contraction: _contraction,
    Gather: _gather,
    Scatter: _scatter,
    Scan: _scan,
}


def _pulled(graph: Graph, flags: list[bool], args: Nodes, cotangents: Sparse) -> list[Node]:
    """The cotangents of a graph's flagged inputs, in which it is linear. `args` has the values of the others."""
    inputs = placeholders(picked(graph.inputs, flags))
    outputs = inline(graph, merged(inputs, flags, args))
    return dense(transpose(inputs, outputs, cotangents, args), inputs)


def _loop(op: Loop, node: Node, cotangents: Sparse, wanted: list[bool]) -> Sparse:
    """The loop runs backwards. It carries the cotangents of the carries, and adds up those of the fixed operands."""
    count, flags = op.carried, settled(op.body, op.carried, wanted)
    (init, fixed, rows), (carried, summed, stacked) = operands_of(op, node.args), operands_of(op, flags)
    known, of_stacks = [not flag for flag in stacked], cotangents[count:]
    start = dense(picked(cotangents[:count], carried), picked(init, carried))
    sums = list(map(zeros, picked(fixed, summed)))

    def step(carry: Nodes, row: Nodes) -> Nodes:
        first = len(start)
        args = [*init, *fixed, *merged(row, known, rows)]
        given = [*spread(carry[:first], carried), *spread(row[sum(known) :], of_stacks)]
        found = _pulled(op.body, flags, args, given)
        added = [apply("add", a, b) for a, b in zip(carry[first:], found[first:], strict=False)]
        return [*found[:first], *added, *found[len(carry) :]]

    scanned = [*picked(rows, known), *picked(of_stacks, of_stacks)]
    return spread(loop(step, [*start, *sums], scanned, op.counter.extent, not op.reverse, [*init, *fixed]), flags)


def _branch(op: Branch, node: Node, cotangents: Sparse, flags: list[bool]) -> Sparse:
    sides = [_pulled(graph, flags[1:], node.args[1:], cotangents) for graph in (op.then, op.otherwise)]
    return spread(branch(node.args[0], sides[0], sides[1], [*node.args, *picked(cotangents, cotangents)]), flags)


def _while(op: While, node: Node, cotangents: Sparse, flags: list[bool]) -> Sparse:
    raise UnsupportedError(
        "A loop whose number of trips is not known has no reverse derivative.",
        "Use plait.scan, or plait.fori_loop with Python ints as bounds; or plait.jvp.",
        node.source,
    )


def _pullback(op: Pullback, node: Node, cotangents: Sparse, flags: list[bool]) -> Sparse:
    return [*[None] * op.residuals, *op.backward(node.args[: op.residuals], dense(cotangents, op.specs))]


_CALLS: dict[type, Callable[..., Sparse]] = {Loop: _loop, Branch: _branch, While: _while, Pullback: _pullback}
"""For a primitive with several results: the cotangents of all its operands, of which the flagged ones are linear."""
