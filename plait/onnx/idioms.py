"""Spellings of exporters that would keep the compiler from seeing a layer, and what to compute in their place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from plait.nn.arrays import matmul
from plait.onnx.values import is_known

Producers = Mapping[str, onnx.NodeProto]


def _made_by(name: str, operator: str, producers: Producers) -> onnx.NodeProto | None:
    node = producers.get(name)
    while node and node.op_type == "Cast":
        node = producers.get(node.input[0])
    return node if node and node.op_type == operator and not node.domain else None


def guarded_attention(node: onnx.NodeProto, producers: Producers, values: Mapping[str, Any]) -> Any:
    """`Where(hopeless, 0, Softmax(scores)) @ v`, with the guard moved behind the product; or None.

    PyTorch and ONNX's Attention give rows whose keys are all masked no weights, where softmax gives NaN. That concerns
    whole rows, so it can as well be done to the result. Then the softmax meets its product, and attention streams.
    """
    guard = producers.get(node.input[0]) if node.op_type == "MatMul" and not node.domain else None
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
