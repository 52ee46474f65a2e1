"""Small models, written in ONNX's own text format."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import plait


def parse(text, opset=20, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def normal(*shape, scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(np.float32)


def reference(model, *inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {v.name: x for v, x in zip(model.graph.input, inputs, strict=True)})


def assert_agrees(model, *inputs, atol=1e-5, expected=None):
    for y, wanted in zip(plait.onnx.load(model)(*inputs), expected or reference(model, *inputs), strict=True):
        np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=atol, strict=True)


def classifier():
    return parse(
        """classifier (float[batch, 3, 8, 8] image) => (float[batch, 10] scores) {
            features = Conv <pads = [1, 1, 1, 1]> (image, w, b)
            active = Relu(features)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
            count = Shape <end = 1> (pooled)
            rest = Constant <value_ints = [-1]> ()
            shape = Concat <axis = 0> (count, rest)
            rows = Reshape(pooled, shape)
            logits = Gemm <transB = 1> (rows, dense)
            scores = Softmax(logits)
        }""",
        w=normal(8, 3, 3, 3),
        b=normal(8),
        dense=normal(10, 128, scale=0.02),
    )
