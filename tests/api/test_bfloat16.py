"""bfloat16 through every interface. Its arithmetic is tested with that of the other dtypes."""

import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
from hypothesis import given, settings

import plait
from plait import nn
from plait.testing import assert_same
from plait.testing.strategies import arrays, shapes, small_values
from tests.onnx.models import normal, parse
from tests.passes.harness import accurate, exact, jit, targets
from tests.strategies import BFLOAT16, define, programs
from tests.tracer.oracle import agree

SCALE = BFLOAT16.type(1.5)


def sample(*shape):
    return normal(*shape).astype(BFLOAT16)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


@settings(max_examples=settings().max_examples // 5)
@given(arrays(shapes(1), BFLOAT16, special=True))
def test_arguments_results_and_device_arrays(x):
    def function(x, scalar):
        x[...] = x * scalar
        return x.T, x / 3 + SCALE, scalar * 2

    agree(function, x, SCALE, compiled=plait.jit(function))
    on_device = plait.device_put(x)
    assert_same(np.asarray(pickle.loads(pickle.dumps(on_device))), x)


def test_large_results_imported_memory_and_scalars_that_change():
    x, function = sample(300, 200), plait.jit(lambda x, scalar: x * scalar)
    pinned = plait.host_array(x.shape, BFLOAT16)
    pinned[...] = x
    for scalar in SCALE, -SCALE:
        for source in x, plait.import_array(pinned), plait.import_array(x.view(np.uint16), dtype=BFLOAT16):
            assert_same(np.asarray(function(source, scalar)), x * scalar)


def test_a_captured_scalar_that_changes_is_seen():
    names = define("def f(x):\n    return x * scale\n", scale=SCALE)
    function, x = plait.jit(names["f"]), sample(5)
    for names["scale"] in SCALE, -SCALE:
        assert_same(function(x), x * names["scale"])


def test_each_fused_operation_rounds():
    def function(a, b):
        return (a * b + a) / (b - 0.1) - np.sqrt(abs(a))

    agree(function, sample(999), sample(1000)[1:], compiled=plait.jit(function))


def test_totals_are_float32():
    ones = np.ones(4096, BFLOAT16)  # A total in bfloat16 stops at 256.
    totals = plait.jit(lambda x: np.stack([x.sum(), x.cumsum()[-1], np.dot(x, x), x.mean() * 4096]))(ones)
    assert_same(totals, np.full(4, 4096, BFLOAT16))


@pytest.mark.parametrize("target", ["own", "gpu", "mma", "wgmma"])
def test_products_on_every_tier(target):
    a, b = sample(70, 90) * BFLOAT16.type(1e20), sample(90, 66)  # Far beyond the range of float16.
    accurate(np.matmul, a, b, target=target)
    rounded = jit(np.dot, target)(a, b)
    assert_same(rounded, (a @ b).astype(BFLOAT16), ulps=1, scale=1e20)


@settings(max_examples=settings().max_examples // 5)
@given(programs(dtypes=("bfloat16", "bfloat16", "f4"), sides=(1, 2, 3)), targets())
def test_programs(program, target):
    exact(program.function, *program.arguments, target=target)


def test_layers_with_windows_keep_the_dtype():
    def layers(x, w):
        y = nn.conv(x, w, w[:, 0, 0, 0], padding=1)
        return y, nn.conv_transpose(x, w), nn.max_pool(x, 2), nn.avg_pool(x, 2), nn.resize(x, (16, 16), method="linear")

    rng = np.random.default_rng(0)
    x, w = small_values(rng, (1, 4, 8, 8), BFLOAT16), small_values(rng, (4, 4, 3, 3), BFLOAT16)
    for ours, plain, wide in zip(
        plait.jit(layers)(x, w), layers(x, w), layers(x.astype(float), w.astype(float)), strict=True
    ):
        for y in ours, plain:
            assert_same(y, wide.astype(BFLOAT16), signed_zeros=False)


def test_gradients():
    def loss(w, x):
        return (np.tanh(np.dot(x, w) * 0.25 + w[0]) ** 2).sum() + w[[0, 0, 1]].max(1).mean()

    w, x = sample(12, 7), sample(20, 12)
    wide = plait.grad(loss)(w.astype(np.float32), x.astype(np.float32))
    assert_same(plait.jit(plait.grad(loss))(w, x), wide.astype(BFLOAT16), ulps=4, scale=1)


def test_onnx_tensors():
    text = """m ({0}[5, 3, 16] x) => ({0}[5, 1, 3, 8] y, {0}[5, 3, 16] z) {{
        product = MatMul(x, square)
        wide = Cast <to = 1> (product)
        z = CastLike(wide, x)
        y = LSTM <hidden_size = 8> (z, w, r)
    }}"""
    weights = {"square": sample(16, 16) / 4, "w": sample(1, 32, 16) / 4, "r": sample(1, 32, 8) / 4}
    x, wide = sample(5, 3, 16), {name: w.astype(np.float32) for name, w in weights.items()}
    expected = plait.onnx.load(parse(text.format("float"), 22, **wide))(x.astype(np.float32))
    for y, wanted in zip(plait.onnx.load(parse(text.format("bfloat16"), 22, **weights))(x), expected, strict=True):
        assert_same(y, wanted.astype(BFLOAT16), ulps=2, scale=1)


def test_ml_dtypes_is_imported_only_for_a_file_that_needs_it(tmp_path):
    w = sample(4)
    plait.jit(lambda x: x.astype(BFLOAT16) * w + 0.1).lower(normal(4)).compile().save(tmp_path / "f.plait")
    printed = python(f"""
import sys, numpy as np, plait
x = np.ones(4, np.float32)
plait.jit(np.negative)(x)
print("ml_dtypes" in sys.modules, plait.load({str(tmp_path / "f.plait")!r})(x).tolist())""")
    assert printed == f"False {(w + 0.1).tolist()}"


def test_dlpack_in_both_directions():
    x = sample(4, 6)
    on_device = plait.device_put(x)
    try:  # It is not labelled as the integers that it passed for. Only a newer NumPy knows the label.
        assert_same(np.from_dlpack(on_device), x)
    except (BufferError, RuntimeError) as error:
        assert "dtype" in str(error)
    foreign = types.SimpleNamespace(__dlpack__=on_device.T.__dlpack__)
    assert_same(np.asarray(plait.import_array(foreign)), x.T)


def test_einsum_is_as_matmul():
    a, b = sample(3, 4), sample(4, 5)
    assert_same(plait.jit(lambda a, b: np.einsum("ij,jk", a, b))(a, b), a @ b, ulps=4, scale=1)


def test_a_large_result_keeps_its_dtype():
    exact(lambda x: x * x, sample(300, 300))
