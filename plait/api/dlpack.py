"""DLPack for host arrays. NumPy does not know its code for bfloat16, so that passes through NumPy as uint16."""

import ctypes
from typing import Any

import numpy as np

from plait.api.strides import Host
from plait.ir.spec import as_dtype, is_bfloat16

_UNSIGNED, _BFLOAT = 1, 4
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("owner", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _tensor(capsule: Any) -> _Tensor:
    name = _name(capsule)
    address = _pointer(capsule, name)
    return _Versioned.from_address(address).tensor if name == b"dltensor_versioned" else _Tensor.from_address(address)


def export(array: Host, **keywords: Any) -> Any:
    """`array.__dlpack__`."""
    if not is_bfloat16(array.dtype):
        return array.__dlpack__(**keywords)
    capsule = array.view(np.uint16).__dlpack__(**keywords)
    _tensor(capsule).code = _BFLOAT
    return capsule


class _AsBits:
    """Another's tensor, which says uint16 for bfloat16."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **keywords: Any) -> Any:
        capsule = self.source.__dlpack__(**keywords)
        if ((tensor := _tensor(capsule)).code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def receive(source: Any) -> Host:
    """`np.from_dlpack`."""
    array = np.from_dlpack(bits := _AsBits(source))
    return array.view(as_dtype("bfloat16")) if bits.is_bfloat16 else array
