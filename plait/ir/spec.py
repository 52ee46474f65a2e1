"""The types of arrays: shapes, dtypes and strided layouts."""

from __future__ import annotations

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
        object.__setattr__(self, "dtype", np.dtype(dtype))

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
