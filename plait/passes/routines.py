"""Schedules the primitives that stand alone: turns the formula of one into nests that run in order."""

from collections.abc import Sequence

from plait.ir.formula import Formula, Term
from plait.ir.node import Node
from plait.ir.routines import Scan, Scatter, Sort
from plait.ir.schedule import Nest
from plait.passes.lines import Steps, as_lines, positions, stored
from plait.passes.profiles import Profile
from plait.passes.scans import scan
from plait.passes.scatters import scatter
from plait.passes.sites import fresh_point
from plait.passes.sorts import sort, sort_key


def _scan(steps: Steps, op: Scan, node: Node, operands: Sequence[Term], result: Term) -> None:
    columns = len(node.shape) - op.axis - 1
    x, into = (as_lines(t, node.shape, node.shape, op.axis, columns) for t in (operands[0], result))
    scan(steps, op.combiner, x, into)


def _sort(steps: Steps, op: Sort, node: Node, operands: Sequence[Term], result: Term) -> None:
    x, into = (as_lines(t, node.shape, node.shape, op.axis) for t in (operands[0], result))
    sort(steps, sort_key, 8 * x.dtype.itemsize, [x, positions(x.shape)] if op.positions else [x], [into])


def _scatter(steps: Steps, op: Scatter, node: Node, operands: Sequence[Term], result: Term) -> None:
    shapes = [arg.shape for arg in node.args]
    updates, point, edge = op.updates(*shapes), fresh_point(shapes[1]), len(node.shape)
    # The last axes, as far as the index is the same along them, move together as rows.
    while edge > op.axis + 1 and point[edge - 1].free.isdisjoint(operands[1].free):
        edge -= 1
    columns = len(node.shape) - edge
    base, into = (as_lines(t, node.shape, node.shape, op.axis, columns) for t in (operands[0], result))
    index = as_lines(operands[1], shapes[1], (*updates[:edge], *[1] * columns), op.axis, columns)
    scatter(steps, op.combiner, base, index, as_lines(operands[2], shapes[2], updates, op.axis, columns), into)


def plan(formula: Formula, profile: Profile) -> list[Nest]:
    (store,), steps = formula.stores, Steps(profile)
    node, operands, result = store.args[0].param, store.args[0].args, stored(store.param)
    if isinstance(node.op, Scan):
        _scan(steps, node.op, node, operands, result)
    elif isinstance(node.op, Sort):
        _sort(steps, node.op, node, operands, result)
    else:
        _scatter(steps, node.op, node, operands, result)
    return steps.nests
