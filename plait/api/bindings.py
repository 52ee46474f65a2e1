"""How one array reaches a program, and how new contents reach the array."""

from typing import Any

import numpy as np

from plait.api import strides
from plait.api.array import Array
from plait.api.strides import Host
from plait.ir.signature import ArrayType, memory_order
from plait.ir.spec import Layout, Spec
from plait.runtime import transfer
from plait.runtime.devices import Device
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream


class Binding:
    """For any array of one type, the flat memory that holds it."""

    def __init__(self, device: Device, name: str, own: ArrayType) -> None:
        self.device, self.name, self.type = device, name, own
        self.order = memory_order(own.layout) if own.packed else strides.dense_order(own.layout, own.span)
        """The order of axes in which the memory is just the array's elements, if there is one."""
        self.is_dense = self.order == tuple(range(len(own.layout.shape)))
        shape = (own.span,) if self.order is None else [own.layout.shape[axis] for axis in self.order]
        self.spec = Spec(shape, own.dtype)
        """Of what `memory` gives."""

    def memory(self, array: Host) -> Host:
        """A view whose elements, in row-major order, are the memory."""
        if self.is_dense:
            return array
        if self.order is not None:
            return array.transpose(self.order)
        return strides.view_beside(array, self.type.layout, strides.flat(self.type.span))

    def start(self, array: Array) -> int:
        """The byte of an array's storage where the memory starts."""
        return (array.form.offset - self.type.layout.offset) * self.type.dtype.itemsize

    def read(self, leaf: Any, stream: Stream) -> Storage:
        if type(leaf) is not Array:
            return transfer.lend(self.device, stream, self.memory(np.asarray(leaf)))
        if leaf.device is not self.device:
            raise ValueError(f"`{self.name}` is on {leaf.device!r}, but the call runs on {self.device!r}.")
        return leaf.storage.read(stream, self.start(leaf), self.type.span * self.type.dtype.itemsize)

    def write(self, leaf: Any, stream: Stream, source: Storage) -> None:
        """Give the leaf its part of `source`, which is the whole memory and may be used up."""
        if type(leaf) is Array:
            skip, nbytes = (n * self.type.dtype.itemsize for n in strides.reach(self.type.layout))
            leaf.storage.write(stream, self.start(leaf) + skip, source, skip, nbytes)
        elif self.order is not None:
            transfer.download(stream, source, 0, self.memory(leaf))
        else:
            # What lies between the array's elements belongs to others, who may be writing to it.
            memory = transfer.to_numpy(stream, source, (self.type.span,), self.type.dtype)
            leaf[...] = strides.view_of(memory, self.type.layout)

    def in_place(self, leaf: Any) -> Storage | None:
        """Storage through which a kernel writes the whole of the leaf, where that saves a copy."""
        if self.order is None:
            return None
        if type(leaf) is not Array:
            return transfer.wrap(self.device, self.memory(leaf)) if leaf.nbytes > transfer.SMALL else None
        storage = leaf.storage
        direct = storage.exposed and storage.zero_copy and not self.start(leaf)
        return storage.read(self.device.stream, 0, leaf.nbytes) if direct else None

    def view(self, leaf: Any, layout: Layout) -> Any:
        """The array at `layout` in the leaf's memory."""
        if type(leaf) is Array:
            return leaf.at(layout._replace(offset=layout.offset + leaf.form.offset - self.type.layout.offset))
        return strides.view_beside(np.asarray(leaf), self.type.layout, layout)
