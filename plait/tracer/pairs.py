"""The stand-in for a complex array: two real ones, of one layout, so that the IR needs no complex dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir.node import Node
from plait.ir.primitives import Concatenate
from plait.ir.spec import DType, Spec
from plait.tracer import layouts
from plait.tracer.dispatch import INTERCEPTORS, NeedsComplex
from plait.tracer.memory import strided
from plait.tracer.state import current
from plait.tracer.tracer import ArrayLike


class Complex(ArrayLike):
    """Its parts are tracers, or selections by one mask."""

    __slots__ = ("parts",)

    def __init__(self, real: Any, imag: Any) -> None:
        self.parts = real, imag

    @property
    def real(self) -> Any:
        return self.parts[0]

    @real.setter
    def real(self, value: Any) -> None:
        self.parts[0][...] = value

    @property
    def imag(self) -> Any:
        return self.parts[1]

    @imag.setter
    def imag(self, value: Any) -> None:
        self.parts[1][...] = value

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, np.complex64)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "scalar", "flags"):
            return getattr(self.real, name)
        return 2 * getattr(self.real, name) if name in ("itemsize", "nbytes") else super().__getattr__(name)

    def knowable(self) -> bool:
        return self.real.knowable() and self.imag.knowable()

    def value(self) -> Any:
        array = np.array(self.real.value(), self.dtype)
        array.imag = self.imag.value()
        return array[()] if self.scalar else array

    def as_array(self, dtype: DType | None) -> Any:
        raise NeedsComplex

    def __repr__(self) -> str:
        return f"<traced {Spec(self.shape, self.dtype)}>"


def _needs_complex(*_: Any) -> Any:
    raise NeedsComplex


INTERCEPTORS[Complex] = _needs_complex


def part_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def halves(node: Node) -> list[Node]:
    """The real and imaginary parts of an array that has them on its last axis."""
    shape, strides, _ = layouts.dense(node.shape)
    return [strided(node, layouts.Layout(shape[:-1], strides[:-1], offset)) for offset in (0, 1)]


def interleaved(real: Node, imag: Node) -> Node:
    """The inverse of `halves`. The result has the bytes of a complex array."""
    column = layouts.dense((*real.shape, 1))
    return current().emit(Concatenate(len(real.shape)), strided(real, column), strided(imag, column))
