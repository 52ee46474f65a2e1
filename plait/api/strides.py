"""Between NumPy's strided arrays and the flat memory that a program reads."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from plait.errors import UnsupportedError
from plait.ir.signature import DTYPE_ADVICE, ArrayType, is_array_dtype, memory_order
from plait.ir.spec import DType, Layout

Host = NDArray[Any]


def native(dtype: DType) -> DType:
    """The dtype in the machine's byte order, if Plait has it."""
    if not is_array_dtype(dtype.newbyteorder("=")):
        raise UnsupportedError(f"An array of {dtype} is not supported.", DTYPE_ADVICE)
    return _canonical(dtype)


@functools.cache
def _canonical(dtype: DType) -> DType:
    """One object for equal dtypes, such as C's `long` and `long long`."""
    return np.dtype(dtype.name)


def reach(layout: Layout) -> tuple[int, int]:
    """The lowest element that a layout names, and how many there are from that to the highest."""
    if 0 in layout.shape:
        return 0, 0
    moves = [stride * (n - 1) for n, stride in zip(layout.shape, layout.strides, strict=True)]
    return layout.offset + sum(move for move in moves if move < 0), sum(map(abs, moves)) + 1


def tidy(layout: Layout) -> Layout:
    """The same elements, with the strides of a dense array wherever a stride means nothing."""
    dense = Layout.dense(layout.shape)
    if 0 in layout.shape:
        return dense
    strides = zip(layout.shape, layout.strides, dense.strides, strict=True)
    return Layout(layout.shape, tuple([given if n > 1 else usual for n, given, usual in strides]), layout.offset)


def dense_order(layout: Layout, span: int) -> tuple[int, ...] | None:
    """The order of axes in which a layout is all of `span` elements, one after another, if there is one."""
    order = memory_order(layout)
    moved = Layout(tuple([layout.shape[k] for k in order]), tuple([layout.strides[k] for k in order]), layout.offset)
    return order if math.prod(layout.shape) == span and tidy(moved) == Layout.dense(moved.shape) else None


def unit(array: Host) -> int:
    """The bytes that the array's layout counts in: its elements, unless a stride falls between two of them."""
    return math.gcd(array.itemsize, *(s for n, s in zip(array.shape, array.strides, strict=True) if n > 1))


def type_of(array: Host) -> ArrayType:
    """How a NumPy array is passed: where it lies, unless that would mean reading more gaps than elements."""
    step = unit(array)
    layout = tidy(Layout(array.shape, tuple([stride // step for stride in array.strides])))
    lowest, span = reach(layout)
    packed = step != array.itemsize or span > 2 * array.size
    return ArrayType(
        native(array.dtype), layout._replace(offset=-lowest), span, None, False, array.flags.writeable, packed
    )


def view_beside(array: Host, own: Layout, layout: Layout) -> Host:
    """The array at `layout` in the memory where `array` is at `own`."""
    step = unit(array)
    first = as_strided(array, (2,), ((layout.offset - own.offset) * step,))[1:]
    return as_strided(first, layout.shape, [stride * step for stride in layout.strides])


def view_of(memory: Host, layout: Layout) -> Host:
    """The array at `layout` among the elements of a C-contiguous array."""
    if 0 in layout.shape:
        return np.empty(layout.shape, memory.dtype)
    size = memory.itemsize
    return np.ndarray(layout.shape, memory.dtype, memory, layout.offset * size, [s * size for s in layout.strides])


def require_plain(array: Host) -> None:
    if type(array) not in (np.ndarray, np.memmap):
        raise UnsupportedError(f"A {type(array).__name__} would lose its meaning.", "Convert it with np.asarray first.")


def flat(span: int) -> Layout:
    return Layout((span,), (1,))
