"""Recurrent layers. The inputs of all steps are projected in one product, and a scan does the rest."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait import nn
from plait.nn.arrays import Tensor, narrowed
from plait.onnx.operators.control import scanned
from plait.onnx.registry import operator
from plait.onnx.values import chosen

Activation = Callable[[Tensor], Tensor]
Cell = Callable[[int, Sequence[Activation], Tensor, list[Tensor]], list[Tensor]]
"""From a direction, its activations, a projected input and the state, to the next state, whose output comes first."""

_COMMON = ("activations", "activation_alpha", "activation_beta", "clip", "direction", "layout")
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (nn.sigmoid, ()),
    "softplus": (nn.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "elu": (nn.elu, (1.0,)),
    "leakyrelu": (nn.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1.0,)),
    "hardsigmoid": (nn.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
}
"""Each with the defaults of its parameters."""


def _activation(name: str, given: Sequence[Iterator[float]]) -> Activation:
    function, defaults = chosen(_ACTIVATIONS, name.lower(), "activations")
    parameters = list(map(next, given, defaults))
    return lambda x: function(x, *parameters)


def _clipped(x: Tensor, attributes: dict[str, Any]) -> Tensor:
    return np.clip(x, -attributes["clip"], attributes["clip"]) if "clip" in attributes else x


def _run(
    cell: Cell,
    usual: list[str],
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    lengths: Tensor,
    initial: list[Tensor],
    hidden: int,
    attributes: dict[str, Any],
) -> tuple[Tensor, ...]:
    """Gives the outputs of all steps, and each part of the last state. A step past a sample's length is skipped."""
    directions = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
    orders, batch_first = chosen(directions, attributes["direction"], "direction"), attributes.get("layout")
    given = [iter(attributes.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    functions = [_activation(name, given) for name in attributes.get("activations", usual * len(orders))]
    if batch_first:
        x, *initial = (None if part is None else part.swapaxes(0, 1) for part in (x, *initial))
    blank = np.zeros((len(orders), x.shape[1], hidden), x.dtype)

    def step(side: int, state: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = cell(side, functions[side * len(usual) : (side + 1) * len(usual)], row[0], state)
        new = [narrowed(part, x, w) for part in new]
        if lengths is None:
            return new, new[:1]
        return [np.where(row[1], *pair) for pair in zip(new, state, strict=True)], [np.where(row[1], new[0], 0)]

    outputs, states = [], []
    for side, order in enumerate(orders):
        rows = [x @ w[side].T if bias is None else x @ w[side].T + bias[side]]
        rows += [] if lengths is None else [np.arange(len(x))[:, None, None] < lengths[:, None]]
        first = [(blank if part is None else part)[side] for part in initial]
        state, (y,) = scanned(functools.partial(step, side), first, [part[::order] for part in rows])
        outputs.append(y[::order])
        states.append(state)
    y, last = np.stack(outputs, 1), [np.stack(parts, int(bool(batch_first))) for parts in zip(*states, strict=True)]
    return np.moveaxis(y, 2, 0) if batch_first else y, *last


def _summed(bias: Tensor) -> Tensor:
    """The biases of the input and of the state, which come side by side."""
    return None if bias is None else np.add(*np.split(bias, 2, -1))


@operator("RNN", ignored=["hidden_size"], further=_COMMON)
def plain(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor = None, lengths: Tensor = None, h: Tensor = None, **more: Any
) -> Any:
    def cell(side: int, functions: Sequence[Activation], row: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [functions[0](_clipped(row + state[0] @ r[side].T, more))]

    return _run(cell, ["tanh"], x, w, _summed(b), lengths, [h], r.shape[-1], more)


@operator("GRU", ignored=["hidden_size"], further=(*_COMMON, "linear_before_reset"))
def gated(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor = None, lengths: Tensor = None, h: Tensor = None, **more: Any
) -> Any:
    n = r.shape[-1]
    own, recurrent = (None, np.zeros(r.shape[:2], r.dtype)) if b is None else np.split(b, 2, -1)

    def cell(side: int, functions: Sequence[Activation], row: Tensor, state: list[Tensor]) -> list[Tensor]:
        (f, g), (h,) = functions, state
        gates = row[:, : 2 * n] + h @ r[side, : 2 * n].T + recurrent[side, : 2 * n]
        update, reset = np.split(f(_clipped(gates, more)), 2, -1)
        weight, bias = r[side, 2 * n :].T, recurrent[side, 2 * n :]
        past = reset * (h @ weight + bias) if more["linear_before_reset"] else (reset * h) @ weight + bias
        return [(1 - update) * g(_clipped(row[:, 2 * n :] + past, more)) + update * h]

    return _run(cell, ["sigmoid", "tanh"], x, w, own, lengths, [h], n, more)


@operator("LSTM", ignored=["hidden_size"], further=(*_COMMON, "input_forget"))
def long_short_term(*inputs: Tensor, **more: Any) -> Any:
    absent: list[Tensor] = [None] * (8 - len(inputs))
    x, w, r, b, lengths, h, c, peepholes = [*inputs, *absent]

    def cell(side: int, functions: Sequence[Activation], row: Tensor, state: list[Tensor]) -> list[Tensor]:
        (f, g, squash), (h, c) = functions, state
        gates = np.split(row + h @ r[side].T, 4, -1)

        def gate(k: int, c: Tensor) -> Tensor:
            return f(_clipped(gates[k] if peepholes is None else gates[k] + np.split(peepholes[side], 3)[k] * c, more))

        admit = gate(0, c)
        c = (1 - admit if more["input_forget"] else gate(2, c)) * c + admit * g(_clipped(gates[3], more))
        return [gate(1, c) * squash(c), c]

    return _run(cell, ["sigmoid", "tanh", "tanh"], x, w, _summed(b), lengths, [h, c], r.shape[-1], more)
