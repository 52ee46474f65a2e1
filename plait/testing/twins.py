"""Copies of a call's arguments, so that each run of a function may write to its own."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from plait.api.array import Array
from plait.tracer import flatten

_WIDER = {"bfloat16": "d", "float16": "d", "float32": "d", "float64": "g", "complex64": "D", "complex128": "G"}


def owner(array: NDArray[Any]) -> NDArray[Any]:
    """The last array in the chain of those that `array` is a view of."""
    link: Any = array
    while (link := getattr(link, "base", None)) is not None:
        array = link if isinstance(link, np.ndarray) else array
    return array


def twin(arguments: Any, widen: bool = False) -> Any:
    """Copies with the same strides and the same overlaps. With `widen`, floats have more precision."""
    leaves, structure = flatten(arguments)
    leaves = [np.asarray(leaf) if isinstance(leaf, Array) else leaf for leaf in leaves]
    memories: dict[int, NDArray[Any]] = {}

    def dtype_for(array: Any) -> np.dtype[Any]:
        return np.dtype(_WIDER.get(array.dtype.name, array.dtype)) if widen else array.dtype

    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | np.generic):
            return leaf
        dtype = dtype_for(leaf)
        if type(leaf) is not np.ndarray or dtype.hasobject or not _is_dense(whole := owner(leaf)):
            return leaf.astype(dtype)
        if widen and (whole.dtype != leaf.dtype or not leaf.flags.aligned):
            return leaf.astype(dtype)
        if id(whole) not in memories:
            memories[id(whole)] = whole.astype(dtype_for(whole)).ravel("K")
        distances = [leaf.ctypes.data - whole.ctypes.data if leaf.size else 0, *leaf.strides]
        start, *strides = (distance * dtype.itemsize // leaf.itemsize for distance in distances)
        array: NDArray[Any] = np.ndarray(leaf.shape, dtype, memories[id(whole)], start, strides)
        array.flags.writeable = leaf.flags.writeable
        return array

    return structure.unflatten(map(copy, leaves))


def _is_dense(array: NDArray[Any]) -> bool:
    return not array.size or byte_bounds(array) == (array.ctypes.data, array.ctypes.data + array.nbytes)
