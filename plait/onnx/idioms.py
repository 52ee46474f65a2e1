"""Spellings of exporters that would keep the compiler from seeing a layer, and what to compute in their place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from plait import nn
from plait.nn.arrays import matmul
from plait.onnx.values import is_known

Producers = Mapping[str, onnx.NodeProto]


def recognised(node: onnx.NodeProto, producers: Producers, values: Mapping[str, Any]) -> Any:
    """The value of a node that ends one of these spellings, or None."""
    idiom = {"MatMul": _guarded_attention, "Sub": _log_softmax}.get(node.op_type)
    return idiom(node, producers, values) if idiom and not node.domain and len(node.input) == 2 else None


def _made_by(name: str, operator: str, producers: Producers) -> onnx.NodeProto | None:
    node = producers.get(name)
    while node and node.op_type == "Cast":
        node = producers.get(node.input[0])
    return node if node and node.op_type == operator and not node.domain else None


def _guarded_attention(node: onnx.NodeProto, producers: Producers, values: Mapping[str, Any]) -> Any:
    """`Where(hopeless, 0, Softmax(scores)) @ v`, with the guard moved behind the product; or None.

    PyTorch and ONNX's Attention give rows whose keys are all masked no weights, where softmax gives NaN. That concerns
    whole rows, so it can as well be done to the result. Then the softmax meets its product, and attention streams.
    """
    guard = producers.get(node.input[0])
    if not guard or guard.op_type != "Where" or not (softmax := _made_by(guard.input[2], "Softmax", producers)):
        return None
    hopeless, zero, weights, v = (values[name] for name in (*guard.input, node.input[1]))
    if not is_known(zero) or np.asarray(zero).any() or v.ndim < 2 or values[node.input[0]].shape != weights.shape:
        return None
    test = _made_by(guard.input[0], "IsNaN", producers)
    along_rows = [attribute.i for attribute in softmax.attribute] in ([], [-1], [weights.ndim - 1])
    result = matmul(weights, v)
    if test and test.input[0] == guard.input[2] and along_rows:
        hopeless = np.isnan(result)
    elif hopeless.shape[-1:] != (1,):
        return None
    # No weights give zeros, but NaN against a value that is not finite.
    return np.where(hopeless, np.sum(v * 0, axis=-2, keepdims=True), result) if weights.ndim > 1 else None


def _log_softmax(node: onnx.NodeProto, producers: Producers, values: Mapping[str, Any]) -> Any:
    """`shifted - Log(ReduceSum(Exp(shifted)))`, where `shifted` is `x - ReduceMax(x)`, as the layer; or None.

    That is what inlining makes of LogSoftmax. Taken step by step, it gives 0 for any probability that rounds to 1.
    """
    steps, name = [], node.input[1]
    for operator in ("Log", "ReduceSum", "Exp", "Sub", "ReduceMax"):
        if not (step := producers.get(name)) or step.op_type != operator or step.domain:
            return None
        steps.append(step)
        name = step.input[operator == "Sub"]
    _, total, _, shift, top = steps
    x, kept = values[name], values[top.output[0]].shape
    if (shift.output[0], shift.input[0]) != (node.input[0], name) or not x.size:
        return None
    if values[total.output[0]].shape != kept or len(kept) != x.ndim:
        return None
    return nn.log_softmax(x, tuple(k for k, n in enumerate(kept) if n == 1))
