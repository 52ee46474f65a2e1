"""The layers of neural networks, as plain array code. Each runs on NumPy arrays, and compiles inside `plait.jit`."""

from plait.nn.activations import (
    elu,
    erf,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    mish,
    relu,
    relu6,
    sigmoid,
    silu,
    softplus,
)
from plait.nn.attending import attention
from plait.nn.convolution import conv, conv_transpose
from plait.nn.norms import batch_norm, group_norm, layer_norm, log_softmax, rms_norm, softmax
from plait.nn.pooling import avg_pool, global_avg_pool, global_max_pool, max_pool
from plait.nn.resizing import resize

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "elu",
    "erf",
    "gelu",
    "global_avg_pool",
    "global_max_pool",
    "group_norm",
    "hard_sigmoid",
    "hard_swish",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "max_pool",
    "mish",
    "relu",
    "relu6",
    "resize",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
