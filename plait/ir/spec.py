"""The types of arrays: shapes, dtypes and strided layouts."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from plait.ir.index import Index, dense_strides

Shape = tuple[int, ...]
DType = np.dtype[Any]

DTYPES: tuple[DType, ...] = tuple(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))  # noqa: SIM905
BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


# Importing ml_dtypes takes half a second, so bfloat16 is recognised by its name and is not among `DTYPES`.
def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16" and dtype.isnative


def is_element(dtype: DType) -> bool:
    """Whether a graph can have arrays of it."""
    return dtype in DTYPES or is_bfloat16(dtype)


def kind_of(dtype: DType) -> str:
    """`dtype.kind`, with bfloat16 among the floats."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "f"


def is_half(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def finfo(dtype: DType) -> np.finfo[Any]:
    """`np.finfo`, which knows bfloat16 only with the newest ml_dtypes."""
    info: np.finfo[Any] = (importlib.import_module("ml_dtypes") if is_bfloat16(dtype) else np).finfo(dtype)
    return info


def wide_dtype(dtype: DType) -> DType:
    """The dtype in which values are computed and accumulated: float32 for a half, and else their own."""
    return FLOAT32 if is_half(dtype) else dtype


def as_dtype(name: DTypeLike) -> DType:
    """`np.dtype(name)`, which knows "bfloat16" only once ml_dtypes is imported."""
    if isinstance(name, str) and name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            raise ImportError("bfloat16 needs the package ml_dtypes: pip install ml_dtypes") from None
    return np.dtype(name)


class Extent(int):
    """An extent that varies with loop counters. As an integer it is its upper bound, which memory is planned for."""

    exact: Index

    def __new__(cls, exact: Index) -> Extent:
        extent = super().__new__(cls, exact.high)
        extent.exact = exact
        return extent

    def __eq__(self, other: object) -> bool:
        """Not equal to its bound: a growing prefix of an axis is not the whole axis."""
        return isinstance(other, Extent) and self.exact == other.exact

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.exact)

    def __repr__(self) -> str:
        return repr(self.exact)


def as_index(number: Index | int) -> Index:
    """An offset or an extent, exactly."""
    return number if isinstance(number, Index) else number.exact if isinstance(number, Extent) else Index(number)


@dataclass(frozen=True, init=False, slots=True)
class Spec:
    """The shape and dtype of an array, without its contents."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[int] | int, dtype: DTypeLike) -> None:
        given = shape if isinstance(shape, Iterable) else (shape,)
        extents = tuple([n if isinstance(n, Extent) else operator.index(n) for n in given])
        if extents and min(extents) < 0:
            raise ValueError(f"a shape cannot have a negative extent: {extents}")
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", as_dtype(dtype))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(repr, self.shape))}]"


class Layout(NamedTuple):
    """Where an array's elements lie in a flat buffer: NumPy's strides and offset, counted in elements."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Shape) -> Layout:
        return Layout(shape, dense_strides(shape))


class Shaped:
    """The attributes of an ndarray that follow from its shape and dtype."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize
