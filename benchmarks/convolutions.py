"""Checks and times ResNet-50's convolutions with bias and ReLU, and the whole network, beside PyTorch.

A GPU works in float16 and a CPU in float32, with channels last and constant weights. On a GPU, PyTorch calls cuDNN's
fused convolution from a CUDA graph, and a time is the mean of several calls in a row.
"""

import argparse
import collections
import statistics
import time
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import plait
from benchmarks.contestants import plait_uses_gpu
from benchmarks.timing import medians
from plait import nn


class Conv(NamedTuple):
    extent: int
    channels: int
    outputs: int
    window: int = 1
    stride: int = 1

    def __str__(self):
        return f"{self.extent}x{self.extent} {self.channels}->{self.outputs} {self.window}x{self.window}/{self.stride}"


STEM, HEAD = Conv(224, 3, 64, 7, 2), Conv(1, 2048, 1000)


def blocks() -> list[list[Conv]]:
    """Each has three convolutions, and a fourth if its shortcut needs one."""
    found, extent, channels = [], 56, 64
    for width, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for k in range(count):
            stride = 2 if k == 0 and width > 64 else 1
            path = [Conv(extent, channels, width), Conv(extent, width, width, 3, stride)]
            path.append(Conv(extent // stride, width, 4 * width))
            found.append(path + [Conv(extent, channels, 4 * width, 1, stride)] * (k == 0))
            extent, channels = extent // stride, 4 * width
    return found


def parameters(conv: Conv, dtype) -> tuple[np.ndarray, np.ndarray]:
    rng, shape = np.random.default_rng(conv), (conv.outputs, conv.channels, conv.window, conv.window)
    weight = rng.standard_normal(shape, np.float32) / np.prod(shape[1:]) ** 0.5
    return weight.astype(dtype), rng.normal(0, 0.1, conv.outputs).astype(dtype)


class PlaitLayers:
    def __init__(self, dtype):
        self.dtype = dtype

    def conv(self, conv: Conv, relu: bool = True):
        weight, bias = parameters(conv, self.dtype)
        weight.flags.writeable = bias.flags.writeable = False

        def layer(x, residual=None):
            y = nn.conv(x, weight, bias, stride=conv.stride, padding=conv.window // 2, channels_last=True)
            y = y if residual is None else y + residual
            return nn.relu(y) if relu else y

        return layer

    def pool(self, x):
        return nn.max_pool(x, 3, stride=2, padding=1, channels_last=True)

    def mean(self, x):
        return nn.global_avg_pool(x, keepdims=True, channels_last=True)


class TorchLayers:
    def __init__(self, dtype, device):
        self.dtype, self.device = dtype, device

    def conv(self, conv: Conv, relu: bool = True):
        weight, bias = (torch.from_numpy(p).to(self.device) for p in parameters(conv, self.dtype))
        weight = weight.contiguous(memory_format=torch.channels_last)
        geometry = (conv.stride,) * 2, (conv.window // 2,) * 2, (1, 1), 1

        def layer(x, residual=None):
            if relu and x.is_cuda and residual is None:
                return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
            if relu and x.is_cuda:
                return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *geometry)
            y = F.conv2d(x, weight, bias, *geometry)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if relu else y

        return layer

    def pool(self, x):
        return F.max_pool2d(x, 3, 2, 1)

    def mean(self, x):
        return x.mean((2, 3), keepdim=True)


def network(layers):
    stem, head = layers.conv(STEM), layers.conv(HEAD, relu=False)
    body = [[layers.conv(conv, relu=k < 3) for k, conv in enumerate(block)] for block in blocks()]

    def resnet50(x):
        x = layers.pool(stem(x))
        for first, second, third, *shortcut in body:
            x = third(second(first(x)), shortcut[0](x) if shortcut else x)
        return head(layers.mean(x))

    return resnet50


def _torch_call(function, x, repeats: int):
    if not x.is_cuda:
        return lambda: function(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(repeats):
            function(x)
    return lambda: (graph.replay(), torch.cuda.synchronize())


def measure(title: str, build, first: Conv, batch: int, gpu: bool, options: argparse.Namespace) -> dict[str, float]:
    dtype, device, repeats = (np.float16, "cuda", 10) if gpu else (np.float32, "cpu", 1)
    shape = batch, first.extent, first.extent, first.channels
    x = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
    ours, theirs = plait.jit(build(PlaitLayers(dtype))), build(TorchLayers(dtype, device))
    array, tensor = plait.device_put(x), torch.from_numpy(x).to(device).permute(0, 3, 1, 2)
    start = time.perf_counter()
    result = np.asarray(ours(array))
    compiling = time.perf_counter() - start
    expected = theirs(tensor).permute(0, 2, 3, 1).float().cpu().numpy()
    np.testing.assert_allclose(result, expected, atol=(1e-2 if gpu else 1e-4) * abs(expected).max(), err_msg=title)

    calls = {"plait": lambda: [ours(array) for _ in range(repeats)][-1].block_until_ready()}
    calls["torch"] = _torch_call(theirs, tensor, repeats)
    seconds = {name: t / repeats for name, t in medians(calls, gpu, options.rounds).items()}
    with plait.profile() as profile:
        ours(array).block_until_ready()
    kernels = [record.end - record.start for record in profile.records if record.kind == "kernel"]
    cells = [f"{t * 1e6:10.1f}" for t in (*seconds.values(), sum(kernels))]
    print(f"{title:<28}{''.join(cells)}{seconds['torch'] / seconds['plait']:8.2f}x{len(kernels):8}{compiling:8.2f}")
    if options.profile:
        print(profile.table())
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.convolutions", description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", help="the default is 1 and 32 on a GPU, and 1 on a CPU")
    parser.add_argument("--only", choices=["layers", "network"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also show the time of each of Plait's kernels")
    options, gpu = parser.parse_args(), plait_uses_gpu()
    torch.backends.cudnn.benchmark = True
    counts = collections.Counter([STEM, *(conv for block in blocks() for conv in block)])
    for batch in options.batch or ([1, 32] if gpu else [1]):
        print(f"\nBatch {batch} on {plait.devices()[0].name}, in microseconds; 1st is seconds to Plait's first result.")
        print(f"{'':<28}{'plait':>10}{'torch':>10}{'kernels':>10}{'ratio':>9}{'count':>8}{'1st':>8}")
        if options.only != "network":
            rows = {
                c: measure(f"{c} x{n}", lambda own, c=c: own.conv(c), c, batch, gpu, options) for c, n in counts.items()
            }
            totals = [sum(row[name] * counts[conv] for conv, row in rows.items()) for name in ("plait", "torch")]
            mean = statistics.geometric_mean(row["torch"] / row["plait"] for row in rows.values())
            print(f"All 53 together: {totals[1] / totals[0]:.2f}x. Geometric mean of the rows: {mean:.2f}x.")
        if options.only != "layers":
            measure("the network", network, STEM, batch, gpu, options)


if __name__ == "__main__":
    main()
