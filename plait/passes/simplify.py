"""Exact simplifications: each leaves every bit of every result as it was."""

import math
from typing import Any

import numpy as np

from plait.ir import build
from plait.ir.combiners import COMBINERS
from plait.ir.node import Node
from plait.ir.primitives import Cast, Contraction, Elementwise, Literal, Reduce, Result, View
from plait.ir.spec import Spec, finfo, is_float
from plait.passes.rewrite import Context, Rule, rule

RULES: list[Rule] = []


def uniform_value(node: Node) -> Any:
    """The value of a literal or of a view of one; otherwise None."""
    base = node.args[0] if isinstance(node.op, View) else node
    return base.op.value if isinstance(base.op, Literal) else None


def name_of(node: Node) -> str | None:
    return node.op.name if isinstance(node.op, Elementwise) else None


def _full(spec: Spec, value: Any) -> Node:
    return build.broadcast(build.literal(value, spec.dtype), spec.shape)


@rule(Cast, RULES)
def skip_exact_cast(node: Node, context: Context) -> Node | None:
    """A cast there and back, through a type that holds every value, changes nothing."""
    (middle,) = node.args
    if middle.dtype == node.dtype:
        return None  # It stands for a copy.
    if isinstance(middle.op, Cast) and middle.args[0].dtype == node.dtype:
        widened = middle.dtype.itemsize > node.dtype.itemsize and np.can_cast(node.dtype, middle.dtype)
        return middle.args[0] if widened else None
    return None


def fold_constants(node: Node, context: Context) -> Node | None:
    """An operation on literals is a literal."""
    values = [uniform_value(arg) for arg in node.args]
    if any(value is None for value in values):
        return None
    with np.errstate(all="ignore"):
        if name_of(node) == "power" and node.dtype.kind == "i" and values[1] < 0:
            return None  # NumPy raises; so does the check that the tracer put beside this node.
        return _full(node.spec, node.op.evaluate({}, *map(np.asarray, values)))


RULES += [Rule(Elementwise, fold_constants), Rule(Cast, fold_constants)]


@rule(Elementwise, RULES)
def drop_neutral_operand(node: Node, context: Context) -> Node | None:
    """x*1, x/1, x-0, x+(-0.0), --x and a choice that is already made are all one of their operands."""
    name, args, kept = name_of(node), node.args, None
    if name in ("multiply", "divide", "add", "subtract"):
        for x, other in (args, args[::-1]) if name in ("multiply", "add") else (args,):
            if (value := uniform_value(other)) is None:
                continue
            if name in ("multiply", "divide"):
                kept = x if value == 1 else kept
            elif value == 0 and (not is_float(node.dtype) or np.signbit(value) == (name == "add")):
                kept = x
    elif name in ("negative", "invert") and name_of(args[0]) == name:
        kept = args[0].args[0]
    elif name == "where" and (condition := uniform_value(args[0])) is not None:
        kept = args[1] if condition else args[2]
    return None if kept is None else build.broadcast(kept, node.shape)


@rule(Elementwise, RULES)
def multiply_by_exact_reciprocal(node: Node, context: Context) -> Node | None:
    """Dividing by a power of two is multiplying by its reciprocal."""
    if name_of(node) != "divide" or (value := uniform_value(node.args[1])) is None:
        return None
    mantissa, exponent = math.frexp(value)
    if abs(mantissa) != 0.5 or abs(exponent) >= -finfo(node.dtype).minexp:
        return None
    return build.apply("multiply", node.args[0], _full(node.args[1].spec, 1 / value), source=node.source)


def reduce_nothing(node: Node, context: Context) -> Node | None:
    """A reduction over no elements is its identity."""
    position, source = (node.op.position, node.args[0]) if isinstance(node.op, Result) else (0, node)
    if len(node.specs) > 1 or not isinstance(source.op, Reduce | Contraction) or all(a.size for a in source.args):
        return None
    combiner = COMBINERS[source.op.combiner if isinstance(source.op, Reduce) else "sum"]
    return _full(node.spec, combiner.identity[position](node.dtype))


RULES += [Rule(root, reduce_nothing) for root in (Reduce, Result, Contraction)]
