"""PyTorch under NumPy's names and defaults, as far as the workloads need them."""

import torch


class Namespace:
    def __getattr__(self, name):
        return getattr(torch, name)

    def take_along_axis(self, a, indices, axis):
        return torch.take_along_dim(a, indices, dim=axis)

    def var(self, a, axis=None, keepdims=False):
        return torch.var(a, dim=axis, keepdim=keepdims, correction=0)

    def maximum(self, a, b):
        return torch.clamp(a, min=b)

    def pad(self, a, width):
        return torch.nn.functional.pad(a, (width, width) * a.ndim)
