"""Loops and branches over Python functions, for use while tracing. Each function is traced once, whatever the trips."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from plait.ir.primitives import Iota
from plait.ir.spec import BOOL, INT64, Spec
from plait.tracer import core
from plait.tracer.dispatch import Symbolic
from plait.tracer.scalars import DeviceScalar
from plait.tracer.tracer import Tracer
from plait.tracer.transforms.graphs import branch, loop, repeat, rows_of
from plait.tracer.transforms.nodes import Nodes, apply, emit, full
from plait.tracer.transforms.staging import Staged, report, run, stage
from plait.tracer.transforms.values import Nest, conformed, copied, joined, pack

Function = Callable[..., Any]
_ADVICE = "A loop carries the same shapes and dtypes on every trip."


class _Carry(Exception):
    """The body has shown what a Python number in the carry becomes."""

    def __init__(self, nest: Nest) -> None:
        self.nest = nest


def _stage_body(step: Function, init: Any, rows: list[Spec]) -> tuple[Staged, Nest, Nodes]:
    """Trace `step(carry, rows)`, which gives a carry and more nodes. Gives the carry's form and its first nodes too.

    A carry that starts as a Python number, as in `total = 0`, takes the dtype that the body gives it.
    """
    nest = pack(init)[0]
    # Python's complex numbers have no stand-in, so the body first runs on the numbers themselves.
    probing = any(form.weak and len(form.parts) == 2 for form in nest.forms)

    def traced(inputs: Nodes) -> Nodes:
        first = len(inputs) - len(rows)
        carry, others = step(copied(init) if probing else nest.build(inputs), inputs[first:])
        if (new := joined(nest, carry, "The new carry")) != nest or probing:
            raise _Carry(new)
        return [*conformed(carry, nest, "The new carry", _ADVICE), *others]

    while True:
        try:
            return stage(traced, [*nest.specs, *rows], "the loop's carry"), nest, conformed(init, nest, "The carry")
        except _Carry as changed:
            nest, probing = changed.nest, False


def _either(before: Nodes, now: Nodes) -> Nodes:
    return [apply("bitwise_or", a, b) for a, b in zip(before, now, strict=True)]


def _counted(step: Function, init: Any, xs: Nodes, trips: int, reverse: bool) -> tuple[Any, Nodes]:
    """The last carry, and the stacked nodes. The flags of the body's checks are carried too."""
    body, nest, start = _stage_body(step, init, rows_of(xs))
    count, passed = len(start), [full((), False, BOOL)] * len(body.checks)

    def trip(carry: Nodes, rows: Nodes) -> Nodes:
        outputs, flags = body([*carry[:count], *rows])
        return [*outputs[:count], *_either(carry[count:], flags), *outputs[count:]]

    ends, first = loop(trip, [*start, *passed], xs, trips, reverse, body.captured), count + len(passed)
    report(body.checks, ends[count:first])
    return nest.build(ends), ends[first:]


def scan(f: Function, init: Any, xs: Any, length: int | None, reverse: bool) -> tuple[Any, Any]:
    scanned, nodes = pack(xs)
    if any(not x.shape for x in nodes):
        raise ValueError("scan needs arrays with a first axis to scan over, but one of `xs` is a scalar.")
    lengths = {x.shape[0] for x in nodes} | (set() if length is None else {operator.index(length)})
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(f"scan needs one length, from `length` or the first axes of `xs`, but has {sorted(lengths)}.")
    stacked: list[Nest] = []

    def step(carry: Any, rows: Nodes) -> tuple[Any, Nodes]:
        pair = run(f, carry, scanned.strong().build(rows))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("The function of a scan must return a pair: the new carry, and what to stack or None.")
        nest, ys = pack(pair[1])
        stacked.append(nest)
        return pair[0], ys

    carry, ys = _counted(step, init, nodes, lengths.pop(), bool(reverse))
    return carry, stacked[-1].build(ys)


def fori_loop(lower: Any, upper: Any, body: Function, init: Any) -> Any:
    if any(isinstance(bound, Symbolic) and not bound.knowable() for bound in (lower, upper)):
        first, last = map(_bound, (lower, upper))

        def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
            return state[0] + 1, run(body, DeviceScalar(state[0], int), state[1])

        return while_loop(lambda state: state[0] < last, step, (first, init))[1]
    first, last = operator.index(lower), operator.index(upper)

    def trip(carry: Any, rows: Nodes) -> tuple[Any, Nodes]:
        number = Tracer.of(rows[0])
        return run(body, DeviceScalar(number + first if first else number, int), carry), []

    trips = max(last - first, 0)
    return _counted(trip, init, [emit(Iota(trips, INT64))], trips, False)[0]


def _bound(value: Any) -> Any:
    x = core.as_tracer(value)
    if x.shape or x.dtype.kind not in "iu":
        raise TypeError(f"A bound of fori_loop must be one integer, but is {Spec(x.shape, x.dtype)}.")
    return core.cast(x, INT64)


def _truth(value: Any, what: str) -> Any:
    x = core.as_tracer(value)
    if x.shape:
        raise TypeError(f"{what} must be one value, but is {Spec(x.shape, x.dtype)}. Use np.any, np.all or np.where.")
    return core.cast(x, BOOL)


def while_loop(cond: Function, body: Function, init: Any) -> Any:
    step, nest, start = _stage_body(lambda carry, _: (run(body, carry), []), init, [])

    def going(carry: Nodes) -> Nodes:
        return [_truth(run(cond, nest.build(carry)), "The condition of a while_loop").node]

    test, count = stage(going, start, "the loop's carry"), len(start)

    def trip(carry: Nodes) -> Nodes:
        outputs, flags = step(carry[:count])
        return [*outputs, *_either(carry[count:], flags + test(outputs)[1])]

    def passing(carry: Nodes) -> Any:
        """A failed check ends the loop, as its exception would."""
        return functools.reduce(lambda go, flag: apply("greater", go, flag), carry[count:], test(carry[:count])[0][0])

    flags = [full((), False, BOOL)] * len(step.checks) + test(start)[1]
    ends = repeat(passing, trip, [*start, *flags], [*step.captured, *test.captured])
    report([*step.checks, *test.checks], ends[count:])
    return nest.build(ends)


def cond(pred: Any, true_fun: Function, false_fun: Function, operands: tuple[Any, ...]) -> Any:
    condition = _truth(pred, "The condition of a cond")
    nests: list[Nest] = []

    def side(function: Function) -> Staged:
        def traced(_: Nodes) -> Nodes:
            value = run(function, *copied(operands))
            if not nests:
                nests.append(pack(value)[0])
            nests[0] = joined(nests[0], value, "The other branch's result")
            return conformed(value, nests[0], "The other branch's result", "Both must give the same shapes and dtypes.")

        return stage(traced, [], "")

    then, (before,) = side(true_fun), nests
    otherwise = side(false_fun)
    if nests[0] != before:  # It gave a Python number, which takes the other side's dtype.
        then = side(true_fun)
    (a, a_flags), (b, b_flags), passed = then([]), otherwise([]), [full((), False, BOOL)]
    sides = [*a, *a_flags, *passed * len(b_flags)], [*b, *passed * len(a_flags), *b_flags]
    ends = branch(condition.node, *sides, [*then.captured, *otherwise.captured])
    report([*then.checks, *otherwise.checks], ends[len(a) :])
    return nests[0].build(ends)
