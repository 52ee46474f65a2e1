"""Branches and loops, and the sequences and optional values that pass through them. A graph attribute is a function."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plait
from plait.nn.arrays import Tensor
from plait.onnx.operators.shapes import pieces
from plait.onnx.registry import operator, operators
from plait.onnx.values import NeedsValues, ints, is_known, number, traced, unsupported

Body = Callable[..., list[Any]]
Step = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]

UNROLLED = 4
"""A loop this short is written out, so that its steps can fuse."""
MOST_UNROLLED = 10_000

operators(
    SequenceConstruct=lambda *xs: list(xs),
    SequenceAt=lambda xs, position: xs[number(position)],
    SequenceLength=lambda xs: np.int64(len(xs)),
    ConcatFromSequence=lambda xs, *, axis, new_axis: np.stack(xs, axis) if new_axis else np.concat(xs, axis),
    OptionalHasElement=lambda x=None: np.bool_(x is not None),
    OptionalGetElement=lambda x: x,
)
operator("Optional", ignored=["type"])(lambda x=None: x)
operator("SequenceEmpty", ignored=["dtype"])(lambda: [])


@operator("SequenceInsert")
def insert(xs: list[Tensor], x: Tensor, position: Tensor = None) -> list[Tensor]:
    at = len(xs) if position is None else number(position)
    return [*xs[:at], x, *xs[at:]]


@operator("SequenceErase")
def erase(xs: list[Tensor], position: Tensor = None) -> list[Tensor]:
    at = range(len(xs))[-1 if position is None else number(position)]
    return xs[:at] + xs[at + 1 :]


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor = None, *, axis: int, keepdims: int) -> list[Tensor]:
    if split is not None and split.ndim:
        return pieces(x, axis, ints(split))
    extent, most = x.shape[axis], 1 if split is None else number(split)
    parts = pieces(x, axis, [min(most, extent - start) for start in range(0, extent, most)])
    return parts if keepdims or split is not None else [np.squeeze(part, axis) for part in parts]


@operator("If")
def branch(condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    if is_known(condition):
        return tuple((then_branch if number(condition) else else_branch)())
    return tuple(plait.cond(condition.reshape(()), lambda: _traced(then_branch()), lambda: _traced(else_branch())))


def _traced(values: Sequence[Any]) -> list[Any]:
    return list(map(traced, values))


def _stacked(rows: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [np.stack(column) for column in zip(*rows, strict=True)]


def scanned(step: Step, state: list[Tensor], xs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The last state, and the stacked outputs, of `state, outputs = step(state, rows of xs)`."""
    if not 0 < len(xs[0]) <= UNROLLED:
        return plait.scan(lambda *parts: tuple(map(_traced, step(*parts))), _traced(state), _traced(xs))
    rows = []
    for row in zip(*xs, strict=True):
        state, outputs = step(state, list(row))
        rows.append(outputs)
    return state, _stacked(rows)


@operator("Scan")
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    opset: int,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
) -> tuple[Tensor, ...]:
    if opset < 9:
        raise unsupported("Scan before opset 9")
    carried, zeros = len(inputs) - num_scan_inputs, itertools.repeat(0)

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*state, *rows)
        return results[:carried], results[carried:]

    ins = zip(inputs[carried:], scan_input_axes or zeros, scan_input_directions or zeros, strict=False)
    xs = [np.moveaxis(x, axis, 0)[:: -1 if backwards else 1] for x, axis, backwards in ins]
    state, ys = scanned(step, list(inputs[:carried]), xs)
    outs = zip(ys, scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    return *state, *(np.moveaxis(y[:: -1 if backwards else 1], 0, axis) for y, axis, backwards in outs)


@operator("Loop")
def loop(trips: Tensor = None, go: Tensor = None, *state: Any, body: Body, outputs: int) -> tuple[Any, ...]:
    """A loop is written out if it stacks outputs, builds a sequence, or needs its counter for a shape or a slice."""
    trips = np.array(np.iinfo(np.int64).max) if trips is None else trips
    heeds, go = go is not None, np.array(True) if go is None else go

    def step(count: Tensor, go: Tensor, *state: Any) -> list[Any]:
        again, *rest = body(count, go, *state)
        return [count + 1, again.reshape(go.shape) if heeds else go, *rest]

    def goes_on(carry: list[Any]) -> Tensor:
        return ((carry[0] < trips) & carry[1]).reshape(())

    carry = [np.array(0, np.int64), go, *state]
    if outputs == len(state) and not any(isinstance(x, list) for x in state):
        with contextlib.suppress(NeedsValues):
            return tuple(plait.while_loop(goes_on, lambda now: _traced(step(*now)), _traced(carry))[2:])
    rows: list[list[Tensor]] = []
    while len(rows) < number(trips) and number(carry[1]):
        if len(rows) == MOST_UNROLLED:
            raise unsupported(f"Writing out a loop of more than {MOST_UNROLLED} steps")
        results = step(*carry)
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
    return *carry[2:], *(_stacked(rows) if rows else [y[None][:0] for y in step(*carry)[len(carry) :]])
