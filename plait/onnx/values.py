"""The values that flow through a model.

A small value that depends only on shapes and constants is a real NumPy array, so shape arithmetic is done while
tracing and leaves nothing in the graph. Every other tensor is a tracer. A sequence is a list, and an absent value None.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from plait.errors import UnsupportedError
from plait.ir.spec import DTYPES, DType, Spec, as_dtype
from plait.nn.arrays import Tensor
from plait.tracer import core, is_tracer
from plait.tracer.state import current
from plait.tracer.tracer import Tracer

SMALL = 64
ELEMENT_TYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*DTYPES, as_dtype("bfloat16"))
}


class NeedsValues(UnsupportedError):
    """A shape, an axis or a count depends on the contents of these inputs."""

    def __init__(self, inputs: list[str]) -> None:
        names = ", ".join(f"`{name}`" for name in inputs)
        super().__init__(f"A shape or a count depends on the contents of {names}, but must be known when compiling.")
        self.inputs = inputs


def type_name(code: int) -> str:
    return onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else str(code)


def dtype_of(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise UnsupportedError(f"The element type {type_name(code)} is not supported.")
    return ELEMENT_TYPES[code]


def array_of(tensor: onnx.TensorProto, folder: str = "") -> NDArray[Any]:
    dtype_of(tensor.data_type)
    return onnx.numpy_helper.to_array(tensor, folder)


def weight(name: str, array: NDArray[Any]) -> Tensor:
    """An array that nothing will ever write, and so needs neither a copy nor a guard."""
    if array.size <= SMALL:
        return array
    return Tracer.of(core.constant_input(name, Spec(array.shape, array.dtype), array))


def traced(value: Any) -> Any:
    return core.as_tracer(value) if isinstance(value, np.ndarray | np.generic) else value


def is_known(value: Tensor) -> bool:
    return not is_tracer(value) or value.fixed()


def known(value: Any) -> Any:
    """The contents of a tensor or an attribute, as Python numbers."""
    if is_tracer(value) and not value.knowable():
        raise NeedsValues(current().known.unknown_inputs(value.node))
    return np.asarray(value).tolist()


def ints(value: Any) -> list[int]:
    return np.ravel(known(value)).astype(np.int64).tolist()


def number(value: Any) -> Any:
    return np.asarray(known(value)).item()


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported.")


def chosen(options: dict[Any, Any], value: Any, attribute: str) -> Any:
    if value not in options:
        raise unsupported(f"{attribute}={value!r}")
    return options[value]
