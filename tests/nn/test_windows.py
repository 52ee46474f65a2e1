"""Convolution, pooling and resizing, against loops over their definitions and against SciPy."""

import numpy as np
import pytest
import scipy.ndimage

import plait
from plait import nn
from tests.tracer.evaluated import Evaluated

HALF = plait.Options(float16=True)
RUNNERS = pytest.mark.parametrize("runner", [lambda f: f, Evaluated], ids=["numpy", "traced"])

# The input's extents, the window, and the stride, padding and dilation of each axis; then the groups.
CONVOLUTIONS = [
    ((11,), (3,), (2,), [(1, 2)], (2,), 1),
    ((7, 6), (3, 2), (1, 1), [(1, 1), (0, 0)], (1, 1), 1),
    ((7, 6), (3, 3), (2, 3), [(0, 1), (2, 1)], (1, 2), 2),
    ((6, 6), (3, 3), (2, 2), [(1, 1), (1, 1)], (1, 1), 4),
    ((5, 5), (1, 1), (2, 2), [(0, 0), (0, 0)], (1, 1), 1),
    ((4, 5, 3), (2, 3, 1), (1, 2, 1), [(1, 0), (1, 1), (0, 0)], (2, 1, 1), 2),
]


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def looped_conv(x, w, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    counts = (np.array(x.shape[2:]) - (np.array(w.shape[2:]) - 1) * dilation - 1) // stride + 1
    y = np.zeros((len(x), len(w), *counts))
    for o, *place in np.ndindex(y.shape[1:]):
        for c, *tap in np.ndindex(w.shape[1:]):
            at = np.multiply(place, stride) + np.multiply(tap, dilation)
            y[:, o, *place] += x[:, o // (len(w) // groups) * w.shape[1] + c, *at] * w[o, c, *tap]
    return y


def in_layout(layer, last, runner):
    """A layer, taking and giving channels first whichever layout it works in."""
    if not last:
        return runner(layer)
    return lambda x, *rest: np.moveaxis(runner(layer)(np.moveaxis(x, 1, -1).copy(), *rest), -1, 1)


@RUNNERS
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("extents", "window", "stride", "padding", "dilation", "groups"), CONVOLUTIONS)
def test_conv_and_its_transpose(runner, last, extents, window, stride, padding, dilation, groups):
    x, w, bias = normal(2, 4, *extents), normal(8, 4 // groups, *window), normal(8)
    keywords = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups, "channels_last": last}
    expected = looped_conv(x, w, stride, padding, dilation, groups)
    y = in_layout(lambda x, w, b: nn.conv(x, w, b, **keywords), last, runner)(x, w, bias)
    np.testing.assert_allclose(y, expected + bias.reshape(-1, *[1] * len(window)), atol=1e-12)

    # The transpose is what makes <conv(x), y> equal to <x, transpose(y)>.
    lost = ((np.add(extents, np.sum(padding, 1)) - (np.array(window) - 1) * dilation - 1) % stride).tolist()
    back = in_layout(lambda y, w: nn.conv_transpose(y, w, output_padding=lost, **keywords), last, runner)(y, w)
    assert back.shape == x.shape
    np.testing.assert_allclose(np.vdot(x, back), np.vdot(expected, y), rtol=1e-12)


def test_same_padding():
    x, w = normal(1, 2, 7, 8), normal(2, 2, 3, 3)
    expected = looped_conv(x, w, (2, 2), [(1, 1), (0, 1)], (1, 1), 1)
    np.testing.assert_allclose(nn.conv(x, w, stride=2, padding="same"), expected, atol=1e-12)
    assert nn.conv_transpose(x, w, stride=2, padding="same").shape == (1, 2, 14, 16)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2), (1, 16), (2, 16)])
def test_conv_on_a_device(dtype, tolerance, stride, groups):
    x, w, b = (normal(*shape, dtype=dtype) for shape in [(2, 16, 13, 12), (16, 16 // groups, 3, 3), (16,)])

    def layer(x, w, b):
        return nn.max_pool(nn.relu(nn.conv(x, w, b, stride=stride, padding=1, groups=groups)), 3, stride=2, padding=1)

    y, expected = plait.jit(layer)(x, w, b), layer(*(a.astype(np.float64) for a in (x, w, b)))
    assert y.dtype == dtype
    np.testing.assert_allclose(y, expected, atol=tolerance * abs(expected).max())


def test_a_residual_convolution_is_one_kernel():
    def block(x, w, b):
        return nn.relu(nn.conv(x, w, b, padding=1, channels_last=True) + x)

    specs = [plait.Spec(shape, np.float32) for shape in [(16, 28, 28, 64), (64, 64, 3, 3), (64,)]]
    kernels = plait.jit(block, device=plait.Target("gpu")).lower(*specs).kernels
    (product,) = [kernel for kernel in kernels if kernel.name.startswith("contraction")]
    assert product is kernels[-1]


@RUNNERS
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("extent", "window", "stride", "padding"), [(8, 3, 2, 1), (7, 2, 2, 0), (5, 2, 2, 1)])
def test_pools(runner, last, ceil_mode, extent, window, stride, padding):
    x = normal(2, 3, extent) - 5
    starts = range(-padding, extent + padding - window + (stride if ceil_mode else 1), stride)
    parts = [(x[..., max(at, 0) : at + window], min(window, extent + padding - at)) for at in starts if at < extent]
    keywords = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode, "channels_last": last}
    for layer, expected in [
        (lambda x: nn.max_pool(x, window, **keywords), [p.max(-1) for p, _ in parts]),
        (lambda x: nn.avg_pool(x, window, **keywords), [p.sum(-1) / n for p, n in parts]),
        (lambda x: nn.avg_pool(x, window, count_include_pad=False, **keywords), [p.mean(-1) for p, _ in parts]),
        (lambda x: nn.global_avg_pool(x, keepdims=True, channels_last=last), [x.mean(-1)]),
        (lambda x: nn.global_max_pool(x, keepdims=True, channels_last=last), [x.max(-1)]),
    ]:
        np.testing.assert_allclose(in_layout(layer, last, runner)(x), np.stack(expected, -1))


@RUNNERS
@pytest.mark.parametrize("size", [(10, 18), (3, 11)])
@pytest.mark.parametrize(("method", "corners"), [("nearest", False), ("linear", False), ("linear", True)])
def test_resize(runner, size, method, corners):
    x = normal(1, 2, 5, 7)
    zoom = 1, 1, size[0] / 5, size[1] / 7
    expected = scipy.ndimage.zoom(x, zoom, order=int(method == "linear"), mode="nearest", grid_mode=not corners)
    y = runner(lambda x: nn.resize(x, size, method=method, align_corners=corners))(x)
    np.testing.assert_allclose(y, expected, atol=1e-12)


def test_antialiased_cubic_resizing_keeps_a_parabola():
    y = nn.resize(np.arange(20.0)[None, None] ** 2, scale=2, method="cubic", antialias=True)
    np.testing.assert_allclose(y[0, 0, 4:-4], (np.arange(4, 36) / 2 - 0.25) ** 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.conv(x, normal(2, 3, 3, 3)), "4 channels"),
        (lambda x: nn.conv(x, normal(2, 4, 9, 3)), "does not fit"),
        (lambda x: nn.conv(x, normal(2, 4, 3, 3), stride=0), "`stride` must be at least 1"),
        (lambda x: nn.max_pool(x, (2, 2, 2)), "`window` must be one value or 2"),
        (lambda x: nn.avg_pool(x, 2, padding="full"), "`padding` must be"),
        (lambda x: nn.resize(x), "either"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal(1, 4, 5, 5))


def test_padding_stays_in_the_product_under_the_float16_option():
    weight = plait.device_put(normal(32, 32, 3, 3, dtype=np.float32) / 16)

    def layers(x, weight):
        return nn.conv(
            nn.relu(nn.conv(x, weight, padding=1, channels_last=True)), weight, padding=1, channels_last=True
        )

    x, jitted = normal(1, 28, 28, 32, dtype=np.float32), plait.jit(lambda x: layers(x, weight), options=HALF)
    run = [kernel.name for kernel in jitted.lower(x).kernels if kernel.stage == "run"]
    assert not any("maximum" in name and name.startswith("map") for name in run)
    np.testing.assert_allclose(jitted(x), layers(x, np.asarray(weight)), atol=5e-3)
