"""Arrays on a device."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from plait.api import dlpack, strides
from plait.api.strides import Host
from plait.ir.signature import ArrayType, memory_order
from plait.ir.spec import DType, Layout, Shape, Shaped
from plait.runtime import interop, transfer
from plait.runtime.devices import Device, find_device
from plait.runtime.storage import Storage
from plait.tracer import flatten, is_tracer


class Form:
    """All that there is to an array but its contents. Get one from `form_of`, which does the work here once."""

    __slots__ = ("argument", "key", "offset", "type")

    def __init__(self, device: Device, whole: ArrayType) -> None:
        self.type = whole
        """Its place in the whole of its storage."""
        self.offset = whole.layout.offset
        # A small part is passed alone, so that one program serves every row of an array. A large one is not copied.
        lowest, span = strides.reach(whole.layout)
        part = whole._replace(layout=whole.layout._replace(offset=self.offset - lowest), span=span)
        self.argument = part if lowest == 0 or 2 * span <= whole.span else whole
        """What a function is traced for."""
        self.key = f"{id(device)} {self.argument}"
        """Stands for the device and `argument`. A string keeps its hash, which a tuple works out on every call."""


@functools.lru_cache(maxsize=4096)
def form_of(
    device: Device, dtype: DType, layout: Layout, span: int, writeable: bool = True, scalar: bool = False
) -> Form:
    return Form(device, ArrayType(dtype, strides.tidy(layout), span, None, scalar, writeable))


class Array(Shaped, NDArrayOperatorsMixin):
    """An array on a device, whose contents may still be on their way. NumPy's operators and functions work on it.

    Each operation outside `plait.jit` is a small jitted function of its own.
    """

    __slots__ = ("__weakref__", "form", "storage")

    def __init__(self, storage: Storage, form: Form) -> None:
        self.storage = storage
        self.form = form

    @property
    def shape(self) -> Shape:
        return self.form.type.layout.shape

    @property
    def dtype(self) -> DType:
        return self.form.type.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self.form.type.layout.strides)

    @property
    def device(self) -> Device:
        return self.storage.device

    @property
    def zero_copy(self) -> bool:
        """Whether the device uses the memory where it is. If not, each call transfers it."""
        return self.storage.zero_copy

    def at(self, layout: Layout) -> Array:
        """Another view of the same storage."""
        whole = self.form.type
        return Array(self.storage, form_of(self.device, whole.dtype, layout, whole.span, whole.writeable))

    def snapshot(self) -> Array:
        """The present contents, which later writes leave alone. Only memory that others can see is copied for that."""
        if not self.storage.exposed:
            return Array(self.storage.snapshot(), self.form)
        copy: Array = self.copy("K")
        copy.storage.wait()  # Its owner may write to the memory as soon as this returns.
        return copy

    def is_ready(self) -> bool:
        return self.storage.is_ready()

    def block_until_ready(self) -> Array:
        """Wait for the contents. Raises what NumPy would have raised in computing them, such as an IndexError."""
        self.storage.wait()
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Host:
        if copy is False:
            raise ValueError("NumPy gets a copy of a plait.Array. To share its memory on a CPU, use np.from_dlpack.")
        layout, storage = self.form.type.layout, self.storage
        lowest, span = strides.reach(layout)
        if span > 2 * self.size and storage.host is None:
            return self.copy("K").__array__(dtype)
        storage.wait()
        if storage.host is None:
            memory = transfer.scratch(self.device, (span,), self.dtype)
            transfer.download(self.device.stream, storage, lowest * self.itemsize, memory)
            result = strides.view_of(memory, layout._replace(offset=layout.offset - lowest))
            result = result if span == self.size else result.copy("K")
        else:
            result = strides.view_of(storage.host.view(self.dtype), layout).copy("K")
        return result if dtype is None else result.astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return interop.DLPACK_CPU

    def __dlpack__(self, *, copy: bool | None = None, **keywords: Any) -> Any:
        """Shares the memory if that is the host's. Other memory is copied, since no consumer takes OpenCL buffers."""
        if copy is False and self.storage.host is None:
            raise BufferError(f"The memory of {self.device!r} cannot be shared through DLPack. Use to_pyopencl().")
        if copy or self.storage.host is None:
            return dlpack.export(np.asarray(self), **keywords)
        shared = strides.view_of(interop.export_host(self.storage).view(self.dtype), self.form.type.layout)
        shared.flags.writeable = self.form.type.writeable
        return dlpack.export(shared, **keywords)

    def to_pyopencl(self) -> Any:
        """A `pyopencl.array.Array` in the same memory, once that holds the contents."""
        return interop.export_opencl(self.storage, self.dtype, self.form.type.layout)

    def __plait_type__(self) -> ArrayType:
        return self.form.type

    def __plait_version__(self) -> Hashable:
        return None if self.storage.exposed else self.storage.version

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(map(is_tracer, (*inputs, *keywords.get("out", ()), keywords.get("where")))):
            return NotImplemented
        return _eager(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **keywords)

    def __array_function__(self, func: Any, types: Any, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Any:
        if any(hasattr(cls, "__plait_traced__") for cls in types):
            return NotImplemented
        return _eager(func)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'plait.Array' object has no attribute {name!r}")
        if name in ("item", "tolist", "tobytes", "tofile"):
            return getattr(np.asarray(self), name)
        member = functools.partial(_eager(_member), self, name)
        return member if callable(getattr(np.ndarray, name)) else member()

    # An index is static, because a view's place must be known.
    def __getitem__(self, key: Any) -> Any:
        return _eager(operator.getitem, "b")(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _eager(operator.setitem)(self, key, value)

    def __pow__(self, other: Any) -> Any:
        return NotImplemented if is_tracer(other) else _eager(operator.pow)(self, other)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self)) if digits is None else np.round(self, digits)

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        if self.storage.donated:
            return f"Array(donated, shape={self.shape}, dtype={self.dtype})"
        return f"Array({np.array2string(np.asarray(self), separator=', ', prefix='Array(')}, dtype={self.dtype})"

    def __deepcopy__(self, memo: Any = None) -> Array:
        return self.snapshot()

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return device_put, (np.asarray(self),)


def _augmented(in_place: Callable[[Array, Any], Any]) -> Callable[[Array, Any], Any]:
    """Where NumPy would have a scalar, `a += b` declines, so that Python binds the name to a new array."""
    return lambda self, other: NotImplemented if self.form.type.scalar else in_place(self, other)


for _name, _method in vars(NDArrayOperatorsMixin).items():
    if _name.startswith("__i") and _name != "__invert__":
        setattr(Array, _name, _augmented(_method))


@functools.cache
def _eager(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    from plait.api.jit import Jitted  # Jitted functions give arrays, and arrays call them.

    return Jitted(function, static)


def _member(array: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    member = getattr(array, name)
    return member(*args, **keywords) if callable(member) else member


def device_put(value: Any, device: Device | str | None = None) -> Any:
    """A snapshot of an array on a device, or of each array in a nest of them. Axes keep their order in memory."""
    leaves, structure = flatten(value)
    is_array = [isinstance(leaf, np.ndarray | Array) for leaf in leaves]
    if any(is_array) or isinstance(value, Mapping):
        return structure.unflatten([_put(x, device) if yes else x for x, yes in zip(leaves, is_array, strict=True)])
    return _put(value, device)


def _put(array: Any, device: Device | str | None) -> Array:
    if is_tracer(array):
        return array.copy("K")
    if isinstance(array, Array) and (device is None or find_device(device) is array.device):
        return array.snapshot()
    if isinstance(array, np.ndarray):
        strides.require_plain(array)
    array, device = np.asarray(array), find_device(device)
    own = strides.type_of(array)
    order = memory_order(own.layout)
    ordered = array.transpose(order)
    steps = dict(zip(order, Layout.dense(ordered.shape).strides, strict=True))
    layout = Layout(array.shape, tuple([steps[axis] for axis in range(array.ndim)]))
    return Array(transfer.upload(device, device.stream, ordered), form_of(device, own.dtype, layout, array.size))
