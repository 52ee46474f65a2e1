"""Forward mode: each primitive's derivative, as nodes that are linear in the tangents of its operands."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from plait.errors import UnsupportedError
from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.node import Node, Primitive
from plait.ir.primitives import Cast, Concatenate, Contraction, Elementwise, Gather, Reduce, Update, View
from plait.ir.regions import Branch, Loop, While
from plait.ir.routines import STEPS, Scan, Scatter, Sort, take_along
from plait.ir.spec import is_float
from plait.tracer.tracer import Tracer
from plait.tracer.transforms.derivatives import DIVISORS, TERMS
from plait.tracer.transforms.graphs import (
    branch,
    call,
    close,
    inline,
    interpret,
    loop,
    operands_of,
    placeholders,
    reached,
    repeat,
    settled,
)
from plait.tracer.transforms.markers import Custom, Pullback, StopGradient
from plait.tracer.transforms.nodes import (
    Nodes,
    Sparse,
    apply,
    cast,
    dense,
    emit,
    full,
    masked,
    picked,
    sliced,
    spread,
    summed,
)
from plait.tracer.transforms.shifts import cancels

Duals = tuple[Nodes, Sparse]
"""Values, and their tangents."""


def jvp(graph: Graph, args: Nodes, tangents: Sparse, apart: bool = False) -> Duals:
    """The outputs of a graph, and their tangents.

    With `apart`, no node computes both values and tangents, so that the tangents' part can be transposed.
    """

    def rule(node: Node, pairs: list[tuple[Node, Node | None]]) -> list[tuple[Node, Node | None]]:
        op, xs, ts = node.op, [x for x, _ in pairs], [t for _, t in pairs]
        if not any(ts) or not _carries_tangents(node) or (_is_maximum(op) and cancels(node, graph)):
            return [(y, None) for y in call(op, *xs)]
        if type(op) in _CALLS:
            return list(zip(*_CALLS[type(op)](op, xs, ts, apart), strict=True))
        ys = call(op, *xs)
        tangent = _RULES[type(op)](op, ys[0], xs, ts) if ys[0].size else None
        return [(ys[0], tangent and build.broadcast(tangent, ys[0].shape)), *[(y, None) for y in ys[1:]]]

    pairs = interpret(graph, list(zip(args, tangents, strict=True)), rule)
    return [y for y, _ in pairs], [t for _, t in pairs]


def _carries_tangents(node: Node) -> bool:
    return not isinstance(node.op, StopGradient) and any(is_float(spec.dtype) for spec in node.specs)


def _is_maximum(op: Primitive) -> bool:
    return isinstance(op, Reduce) and op.combiner == "max"


def _total(terms: Sparse) -> Node | None:
    present = picked(terms, terms)
    return functools.reduce(functools.partial(apply, "add"), present) if present else None


def _elementwise(op: Elementwise, y: Node, xs: Nodes, ts: Sparse) -> Node | None:
    if op.name == "where":
        return emit(op, xs[0], *[t or full((), 0, y.dtype) for t in ts[1:]])
    if op.name == "multiply" and xs[0] is xs[1] and ts[0] and ts[0] is ts[1]:
        return apply("multiply", ts[0], apply("add", *xs))
    values = [Tracer.of(node) for node in (y, *xs)]
    terms = [term(Tracer.of(t), *values) for term, t in zip(TERMS[op.name], ts, strict=True) if term and t]
    total = _total([term.node for term in terms if term is not None])
    return apply("divide", total, DIVISORS[op.name](*values).node) if total and op.name in DIVISORS else total


def _linear(op: Primitive, y: Node, xs: Nodes, ts: Sparse) -> Node:
    return emit(op, *dense(ts, xs))


def _gather(op: Gather, y: Node, xs: Nodes, ts: Any) -> Node:
    return emit(op, ts[0], *xs[1:])


def _contraction(op: Contraction, y: Node, xs: Nodes, ts: Sparse) -> Node | None:
    return _total([ts[0] and emit(op, ts[0], xs[1]), ts[1] and emit(op, xs[0], ts[1])])


def _reduce(op: Reduce, y: Node, xs: Nodes, ts: Any) -> Node | None:
    if not xs[0].size:
        return None
    if op.combiner == "sum":
        return emit(op, ts[0])
    if op.combiner == "prod":
        return _through(lambda x: functools.reduce(_product_by_halves, op.axes, x), xs[0], ts[0])
    chosen = apply("equal", xs[0], y)  # Equal extremes share the derivative.
    return apply("divide", summed(masked(chosen, ts[0]), op.axes), summed(cast(chosen, y.dtype), op.axes))


def _through(function: Callable[[Node], Node], x: Node, t: Node) -> Node | None:
    """The tangent of a primitive, from a function that computes the same with other primitives."""
    inputs = placeholders([x])
    (graph,), _ = close(inputs, [[function(*inputs)]], [])
    return jvp(graph, [x], [t])[1][0]


def _product_by_halves(x: Node, axis: int) -> Node:
    """A product in a form whose derivative divides by nothing, so that it is right where an element is zero."""
    while half := x.shape[axis] // 2:
        pairs = apply("multiply", sliced(x, axis, 0, half), sliced(x, axis, half, half))
        x = emit(Concatenate(axis), pairs, sliced(x, axis, 2 * half, 1)) if x.shape[axis] % 2 else pairs
    return x


def _scan(op: Scan, y: Node, xs: Nodes, ts: Any) -> Node | None:
    def by_doubling(x: Node) -> Node:
        axis, extent, reach = op.axis, x.shape[op.axis], 1
        while (rest := extent - reach) > 0:
            later = apply(STEPS[op.combiner], sliced(x, axis, 0, rest), sliced(x, axis, reach, rest))
            x, reach = emit(Concatenate(axis), sliced(x, axis, 0, reach), later), 2 * reach
        return x

    return emit(op, ts[0]) if op.combiner == "sum" else _through(by_doubling, xs[0], ts[0])


def _sort(op: Sort, y: Node, xs: Nodes, ts: Any) -> Node:
    return take_along(ts[0], emit(replace(op, positions=True), xs[0]), op.axis)


def _scatter(op: Scatter, y: Node, xs: Nodes, ts: Sparse) -> Node:
    (base, index, values), (of_base, of_values) = xs, dense(ts[::2], xs[::2])
    if op.combiner in ("set", "sum"):
        return emit(op, of_base, index, of_values)
    if op.combiner == "prod":
        raise UnsupportedError("np.multiply.at has no derivative.", "Add logarithms with np.add.at instead.")
    adding = replace(op, combiner="sum")
    kept, chosen = apply("equal", base, y), apply("equal", values, take_along(y, index, op.axis))
    total = emit(adding, masked(kept, of_base), index, masked(chosen, of_values))
    return apply("divide", total, emit(adding, cast(kept, y.dtype), index, cast(chosen, y.dtype)))


_RULES: dict[type, Callable[..., Node | None]] = {
    **dict.fromkeys((Cast, View, Concatenate, Update), _linear),
    Elementwise: _elementwise,
    Gather: _gather,
    Contraction: _contraction,
    Reduce: _reduce,
    Scan: _scan,
    Sort: _sort,
    Scatter: _scatter,
}
"""For a primitive whose first result alone has a tangent: that, from the result, the operands and their tangents."""


def _moving(graph: Graph, flags: Any) -> list[bool]:
    """Which outputs may have tangents, if the flagged inputs do."""
    return reached(graph, flags, _carries_tangents)


def _tangents(ys: Nodes, ts: Sparse, flags: Any) -> list[Node]:
    """The flagged tangents, with their zeros spelled out, as a region's operands and results must be."""
    return dense(picked(ts, flags), picked(ys, flags))


def _loop(op: Loop, xs: Nodes, ts: Sparse, apart: bool) -> Duals:
    count, trips = op.carried, op.counter.extent
    flags = settled(op.body, count, ts, _carries_tangents)
    moves = flags[:count] + _moving(op.body, flags)[count:]
    (init, fixed, rows), (of_init, of_fixed, of_rows) = operands_of(op, xs), operands_of(op, ts)
    start, outside = _tangents(init, of_init, moves[:count]), [*fixed, *picked(of_fixed, of_fixed)]

    def trip(carry: Nodes, of_carry: Nodes, row: Nodes) -> tuple[Nodes, Nodes]:
        given = [*spread(of_carry, moves[:count]), *of_fixed, *spread(row[len(rows) :], of_rows)]
        ys, of_ys = jvp(op.body, [*carry, *fixed, *row[: len(rows)]], given, apart)
        return ys, _tangents(ys, of_ys, moves)

    def together(carry: Nodes, row: Nodes) -> Nodes:
        ys, of_ys = trip(carry[:count], carry[count:], row)
        return [*ys[:count], *of_ys[: len(start)], *ys[count:], *of_ys[len(start) :]]

    def remembering(carry: Nodes, row: Nodes) -> Nodes:
        return [*inline(op.body, [*carry, *fixed, *row]), *carry]

    def linear(of_carry: Nodes, row: Nodes) -> Nodes:
        return trip(row[:count], of_carry, row[count:])[1]

    scanned = [*rows, *picked(of_rows, of_rows)]
    if not apart:
        both, first = loop(together, [*init, *start], scanned, trips, op.reverse, outside), count + len(start)
        last = first + op.stacked
        return [*both[:count], *both[first:last]], spread([*both[count:first], *both[last:]], moves)
    # Only the carries are stored. The tangents' loop computes the rest of each trip again.
    ys, size = loop(remembering, init, rows, trips, op.reverse, fixed), len(moves)
    return ys[:size], spread(loop(linear, start, ys[size:] + scanned, trips, op.reverse, outside), moves)


def _while(op: While, xs: Nodes, ts: Sparse, apart: bool) -> Duals:
    count = len(op.body.outputs)
    moves, fixed, of_fixed = settled(op.body, count, ts, _carries_tangents)[:count], xs[count:], ts[count:]

    def step(carry: Nodes) -> Nodes:
        ys, of_ys = jvp(op.body, [*carry[:count], *fixed], [*spread(carry[count:], moves), *of_fixed], apart)
        return [*ys, *_tangents(ys, of_ys, moves)]

    init, outside = [*xs[:count], *_tangents(xs[:count], ts[:count], moves)], [*fixed, *picked(of_fixed, of_fixed)]
    both = repeat(lambda carry: inline(op.test, [*carry[:count], *fixed])[0], step, init, outside)
    return call(op, *xs) if apart else both[:count], spread(both[count:], moves)


def _branch(op: Branch, xs: Nodes, ts: Sparse, apart: bool) -> Duals:
    moves = [a or b for a, b in zip(_moving(op.then, ts[1:]), _moving(op.otherwise, ts[1:]), strict=True)]
    values = call(op, *xs) if apart else []

    def side(graph: Graph) -> Nodes:
        ys, of_ys = jvp(graph, xs[1:], ts[1:], apart)
        return [*ys[len(values) :], *_tangents(ys, of_ys, moves)]

    both = values + branch(xs[0], side(op.then), side(op.otherwise), [*xs, *picked(ts, ts)])
    return both[: len(moves)], spread(both[len(moves) :], moves)


def _custom(op: Custom, xs: Nodes, ts: Sparse, apart: bool) -> Duals:
    if not apart:
        raise UnsupportedError("A custom_vjp function has no forward derivative.", "Use plait.grad or plait.vjp.")
    if any(ts[op.count :]):
        raise UnsupportedError(
            "A custom_vjp function uses a value that is being differentiated, other than through its arguments.",
            "Pass that value as an argument, and leave it out of nondiff_argnums.",
        )
    ys, residuals, backward = op.forward(xs[: op.count])
    linear = Pullback(tuple(y.spec for y in ys), len(residuals), backward)
    of_ys = call(linear, *residuals, *dense(ts[: op.count], xs[: op.count]))
    return ys, [t if is_float(t.dtype) else None for t in of_ys]


_CALLS: dict[type, Callable[..., Duals]] = {Loop: _loop, While: _while, Branch: _branch, Custom: _custom}
"""For a primitive that holds graphs: its results and their tangents."""
