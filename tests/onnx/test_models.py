"""Whole models, against ONNX's reference evaluator."""

import numpy as np
import pytest

import plait
from tests.onnx.models import assert_agrees, normal, parse, reference

HEADS = [normal(2, 4, 128, 32) * scale for scale in (0.3, -0.2, 1)]
ATTENTION = "g (float[2,4,128,32] q, float[2,4,128,32] k, float[2,4,128,32] v, float[128,128] mask) => (float y) "
SCORES = (
    "kt = Transpose <perm = [0, 1, 3, 2]> (k) \n s = MatMul(q, kt) \n m = Add(s, mask) \n p = Softmax <axis = -1> (m)"
)


@pytest.mark.parametrize(
    "body",
    [
        SCORES + " \n y = MatMul(p, v)",
        SCORES + " \n lost = IsNaN(p) \n safe = Where(lost, zero, p) \n y = MatMul(safe, v)",
        "y = Attention(q, k, v, mask)",
    ],
    ids=["plain", "guarded", "operator"],
)
def test_exported_attention_streams(body):
    model, mask = parse(f"{ATTENTION} {{ {body} }}", 23, zero=np.float32(0)), normal(128, 128)
    mask[:, 100:] = mask[5] = -np.inf
    q, k, v = (x.copy() for x in HEADS)
    v[0, 1, 7, 3] = np.inf
    assert "streaming_attention" in plait.onnx.load(model).lower(q, k, v, mask).explain()
    assert_agrees(model, q, k, v, mask)


def test_spelled_out_gelu_and_layer_norm_fuse():
    model = parse(
        """g (float[128, 64] x) => (float[128, 256] y) {
            h = MatMul(x, w) \n scaled = Div(h, root) \n e = Erf(scaled) \n e1 = Add(e, one) \n he = Mul(h, e1)
            gelu = Mul(he, half)
            mean = ReduceMean <axes = [-1]> (gelu) \n centred = Sub(gelu, mean) \n squares = Pow(centred, two)
            variance = ReduceMean <axes = [-1]> (squares) \n safe = Add(variance, eps) \n deviation = Sqrt(safe)
            y = Div(centred, deviation)
        }""",
        11,
        w=normal(64, 256, scale=0.1),
        **{name: np.float32(x) for name, x in {"root": 2**0.5, "one": 1, "half": 0.5, "two": 2, "eps": 1e-5}.items()},
    )
    assert [kernel.stage for kernel in plait.onnx.load(model).lower(normal(128, 64)).kernels].count("run") <= 2
    assert_agrees(model, normal(128, 64))


def test_functions_take_attributes():
    text = """g (float[4] x) => (float[4] y) { a = own.Leak <slope = 0.5> (x) \n y = own.Leak(a) }
        <domain: "own", opset_import: ["" : 20]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }"""
    assert_agrees(parse(text), np.float32([-8, 0, 1, -2]), expected=[np.float32([-1, 0, 1, -0.25])])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_on_data(sign):
    text = """g (float[40] x) => (float[40] y) {
        total = ReduceSum <keepdims = 0> (x) \n positive = Greater(total, zero)
        y = If (positive) <
            then_branch = t () => (float[40] r) { r = Sqrt(x) }, else_branch = e () => (float[40] r) { r = Neg(x) }>
    }"""
    assert_agrees(parse(text, zero=np.float32(0)), sign * abs(normal(40)))


def test_a_loop_that_ends_on_data():
    text = """g (float[40] x) => (float[40] y) {
        y = Loop (most, go, x) <body = b (int64 i, bool c, float[40] now) => (bool again, float[40] next) {
            next = Add(now, x) \n top = ReduceMax <keepdims = 0> (next) \n again = Less(top, limit)
        }>
    }"""
    assert_agrees(parse(text, most=np.int64(100), go=np.True_, limit=np.float32(20)), normal(40))


def test_a_loop_that_slices_by_its_counter():
    text = """g (float[40] x, float[1] start) => (float[1] y) {
        y = Loop (most, "", start) <body = b (int64 i, bool c, float[1] now) => (bool again, float[1] next) {
            first = Unsqueeze(i, zero) \n last = Add(first, one) \n piece = Slice(x, first, last)
            next = Add(now, piece) \n again = Identity(c)
        }>
    }"""
    model = parse(text, most=np.int64(7), zero=np.int64([0]), one=np.int64([1]))
    assert_agrees(model, normal(40), normal(1), expected=[normal(1) + normal(40)[:7].sum()])


def test_a_scan_backwards_along_columns():
    text = """g (float[3] start, float[3, 9] x) => (float[3] last, float[3, 9] y) {
        last, y = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[3] s, float[3] row) => (float[3] t, float[3] u) { t = Add(s, row) \n u = Identity(t) }>
    }"""
    sums = normal(3, 9)[:, ::-1].cumsum(1)[:, ::-1] + normal(3)[:, None]
    assert_agrees(parse(text), normal(3), normal(3, 9), expected=[sums[:, 0], sums])


@pytest.mark.parametrize(("layer", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_go_both_ways_and_stop_at_each_length(layer, gates):
    weights = {"w": normal(2, gates * 6, 5), "r": normal(2, gates * 6, 6, scale=0.3), "b": normal(2, gates * 12)}
    x, lengths = normal(9, 2, 5), np.int32([9, 4])
    text = f"""g (float[?, 2, 5] x, int32[2] n) => (float y, float h) {{
        y, h = {layer} <hidden_size = 6, direction = "bidirectional"> (x, w, r, b, n) }}"""
    y, h = np.zeros((9, 2, 2, 6), np.float32), np.zeros((2, 2, 6), np.float32)
    for side, order in enumerate([1, -1]):
        text_alone = f"g (float x) => (float y) {{ y = {layer} <hidden_size = 6> (x, w, r, b) }}"
        alone = parse(text_alone, **{name: value[side : side + 1] for name, value in weights.items()})
        for sample, n in enumerate(lengths):
            states = reference(alone, x[:n, sample : sample + 1][::order])[0][:, 0, 0]
            y[:n, side, sample], h[side, sample] = states[::order], states[-1]
    assert_agrees(parse(text, **weights), x, lengths, expected=[y, h])


@pytest.mark.parametrize(
    "middle",
    [
        "qy = QLinearConv <pads = [1, 1, 1, 1]> (qx, sx, zx, w, sw, zw, sy, zx)",
        """fx = DequantizeLinear(qx, sx, zx) \n fw = DequantizeLinear <axis = 0> (w, sw, zw)
           fy = Conv <pads = [1, 1, 1, 1]> (fx, fw) \n qy = QuantizeLinear(fy, sy, zx)""",
    ],
    ids=["QLinear", "QDQ"],
)
def test_quantised_convolutions_are_exact(middle):
    # Scales that are powers of two leave nothing to rounding but the quantisation itself.
    model = parse(
        f"g (float[1, 8, 9, 9] x) => (uint8[1, 8, 9, 9] qy) {{ qx = QuantizeLinear(x, sx, zx) \n {middle} }}",
        sx=np.float32(1 / 32),
        zx=np.uint8(120),
        w=normal(8, 8, 3, 3, scale=30).clip(-127, 127).astype(np.int8),
        sw=np.float32([1 / 64, 1 / 128] * 4),
        zw=np.zeros(8, np.int8),
        sy=np.float32(1 / 16),
    )
    assert_agrees(model, normal(1, 8, 9, 9), atol=0)
