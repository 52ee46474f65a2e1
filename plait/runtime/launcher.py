"""Enqueues one stage's launches, doing as little as it can on each run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from plait.ir.flow import Flow, Repeat, While, leaves, steps
from plait.ir.program import Launch, Size
from plait.runtime import forks, profiling
from plait.runtime.flows import Walk
from plait.runtime.loader import without_event
from plait.runtime.planning import MemoryPlan
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream

if TYPE_CHECKING:
    from plait.runtime.execution import LoadedProgram

_enqueue = cl.enqueue_nd_range_kernel
_MOST_OBJECTS = 1024
_WORTH_A_MARKER = 8

Setter = Callable[[int, Any], None]
"""Sets the argument at an index of one kernel object."""


class _Slot:
    """The arguments that always hold one buffer or size, and the serial number of the block that they were given."""

    __slots__ = ("serial", "uses")

    def __init__(self) -> None:
        self.uses: list[tuple[Setter, int]] = []
        self.serial = -1

    def fill(self, value: Any, serial: int = -1) -> None:
        self.serial = -1
        for setter, index in self.uses:
            setter(index, value)
        self.serial = serial


class Launcher:
    """Each launch has a kernel object of its own, except in a long straight program, where each kernel has one.

    An argument that is the same in all of an object's launches belongs to a slot, and is set only when the caller
    brings another block. Any other, such as a counter or a swapped buffer, is set before each launch where it changes.
    """

    _last: Any = None
    _regions: Sequence[Any] = ()

    def __init__(
        self,
        loaded: LoadedProgram,
        stream: Stream,
        launches: Sequence[Launch],
        plan: MemoryPlan,
        shared: Mapping[int, Storage],
        arrays: Sequence[int],
        scalars: Sequence[int],
        outputs: Sequence[int],
        flow: Flow = (),
    ) -> None:
        device, buffers = loaded.device, loaded.program.buffers
        self._device, self._stream, self._launches, self._outline = device, stream, launches, loaded.outline
        self._shared, self._flow = dict(shared), flow
        self._arenas = [device.pool.allocate(nbytes) for nbytes in plan.arenas]
        places = {(item.arena, item.offset, item.size) for item in plan.auxiliary}
        regions = {place: self._arenas[place[0]].buffer.get_sub_region(*place[1:]) for place in places}
        self._regions = list(regions.values())

        # Each argument is a position in this table: the buffers, the counters, and then the sizes.
        self._values: list[Any] = [None] * len(buffers)
        for buffer, storage in shared.items():
            self._values[buffer] = storage.block.buffer
        for item in plan.auxiliary:
            self._values[item.buffer] = regions[item.arena, item.offset, item.size]
        names = dict.fromkeys(name for launch in launches for name in launch.counters)
        self._counters = {name: len(buffers) + position for position, name in enumerate(names)}
        self._values += [None] * len(names)
        sizes: dict[Size, int] = {}
        rows = [
            [
                *launch.buffers,
                *(self._counters[name] for name in launch.counters),
                *(sizes.setdefault(size, len(self._values) + len(sizes)) for size in launch.sizes),
            ]
            for launch in launches
        ]
        self._values += [size.value.to_bytes(size.nbytes, sys.byteorder, signed=True) for size in sizes]

        slots = [_Slot() for _ in self._values]
        by_value = {*scalars, *range(len(buffers), len(slots))}
        self._steps = self._arrange(loaded, rows, slots, by_value)
        self._unwatched = [without_event(*step[:3]) for step in self._steps]
        self._leading = self._unwatched[:-1]
        self._varies = bool(flow) or any(step[-1] for step in self._steps) or any(each.copies for each in launches)
        for slot, value in zip(slots, self._values, strict=True):
            if value is not None:
                slot.fill(value)
        self._given = [*arrays, *outputs, *scalars]
        self._arrays = [(position, slots[buffer]) for position, buffer in enumerate(arrays)]
        self._scalars = [slots[buffer] for buffer in scalars]
        self._outputs = [(slots[b], device.pool.bin(n := buffers[b].spec.nbytes), n) for b in outputs]

    def _arrange(
        self, loaded: LoadedProgram, rows: list[list[int]], slots: list[_Slot], by_value: set[int]
    ) -> list[tuple[Any, tuple[int], tuple[int], list[tuple[Setter, int, int]]]]:
        """For each launch, its kernel object, its sizes, and the arguments to set first. The others join `slots`."""
        controlled = set(leaves(tuple(step for step in self._flow if type(step) is not int)))
        swaps = [pair for loop in steps(self._flow) if isinstance(loop, Repeat | While) for pair in loop.swaps]
        moving = set(self._counters.values()).union(*swaps)
        keys = [
            (each.kernel.name, step if len(rows) <= _MOST_OBJECTS or step in controlled or each.copies else -1)
            for step, each in enumerate(self._launches)
        ]
        uses: dict[tuple[str, int], list[int]] = {}
        for step, key in enumerate(keys):
            uses.setdefault(key, []).append(step)
        kernels = {key: cl.Kernel(loaded.modules[key[0]].handle, key[0]) for key in uses}
        changes: list[list[tuple[Setter, int, int]]] = [[] for _ in rows]
        for key, used in uses.items():
            for index, column in enumerate(zip(*(rows[step] for step in used), strict=True)):
                setter = kernels[key]._set_arg_buf if column[0] in by_value else kernels[key].set_arg
                if len(set(column)) == 1 and not (column[0] in moving and key[1] >= 0):
                    slots[column[0]].uses.append((setter, index))
                    continue
                for step, value, before in zip(used, column, (None, *column), strict=False):
                    if value != before:
                        changes[step].append((setter, index, value))
        return [
            (kernels[key], (launch.groups * launch.group_size,), (launch.group_size,), change)
            for launch, key, change in zip(self._launches, keys, changes, strict=True)
        ]

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting() and forks.forked:
            return
        if self._last is not None and not exiting():
            self._last.wait()
        # NVIDIA's driver crashes if a buffer is released before its parts.
        for region in reversed(self._regions):
            region.release()

    def run(
        self, arrays: Sequence[Storage], scalars: Sequence[Any] = (), into: Mapping[int, Storage] | None = None
    ) -> list[Storage]:
        """Enqueue the launches and give the outputs, without waiting. Outputs that are not in `into` are new.

        Every call of every function passes through here, so the steps that `Stream.transfer` takes are written out.
        """
        stream, event = self._stream, None
        outputs: list[Storage] = []
        if forks.forked:
            forks.refuse()
        with stream.lock:
            if stream.profile is not profiling.active:
                stream.follow(profiling.active)
            for position, slot in self._arrays:
                block = arrays[position].block
                if block.stream is not stream:
                    stream.before_read(block)
                if slot.serial != block.serial:
                    slot.fill(block.buffer, block.serial)
            if scalars:
                for slot, value in zip(self._scalars, scalars, strict=True):
                    slot.fill(value)
            for slot, source, nbytes in self._outputs:
                if into and len(outputs) in into:
                    storage = into[len(outputs)]
                    stream.before_write(block := storage.block)
                else:
                    storage = Storage(self._device, block := source.take(stream), nbytes)
                    block.stream = stream
                outputs.append(storage)
                if slot.serial != block.serial:
                    slot.fill(block.buffer, block.serial)
            queue = stream.queue
            try:
                if self._varies or stream.profile:
                    event = self._replay([*arrays, *outputs], scalars, stream.profile)
                elif self._steps:
                    for launch in self._leading:
                        launch(queue)
                    kernel, total, group, _ = self._steps[-1]
                    event = _enqueue(queue, kernel, total, group)
                    stream.credit -= len(self._steps)
                if event is None:
                    return outputs
                queue.flush()
                self._last = event
                for storage in arrays:
                    if (block := storage.block).stream is stream:
                        block.event = event
                    else:
                        block.visitors[stream] = event
                for storage in outputs:
                    block = storage.block
                    block.event = block.written = event
            except BaseException:
                queue.finish()  # Ctrl-C, say: kernels are in flight that their blocks do not know of.
                raise
            if stream.credit <= 0:
                stream.throttle(event)
        return outputs

    def time(self, arrays: Sequence[Storage], scalars: Sequence[Any], repeats: int) -> list[float]:
        """The least time of each launch, on a stream that nothing else uses."""
        storages, profile = [*arrays, *self.run(arrays, scalars)], profiling.Profile()
        self._stream.follow(profile)
        try:
            for _ in range(repeats):
                self._replay(storages, scalars, profile)
        finally:
            self._stream.follow(None)
        seconds = [record.end - record.start for record in profile.records]
        return [min(seconds[step :: len(self._steps)]) for step in range(len(self._steps))]

    def _replay(self, storages: Sequence[Storage], scalars: Sequence[Any], profile: profiling.Profile | None) -> Any:
        values, stream, queue, event = self._values.copy(), self._stream, self._stream.queue, None
        for buffer, value in zip(self._given, [*(each.block.buffer for each in storages), *scalars], strict=True):
            values[buffer] = value
        order = Walk(queue, values, self._counters).launches(self._flow or tuple(range(len(self._steps))))
        is_short, is_pending = not self._flow and len(self._steps) < _WORTH_A_MARKER, False
        for step in order:
            launch, (kernel, total, group, changes) = self._launches[step], self._steps[step]
            if launch.copies and values[launch.buffers[0]] is values[launch.buffers[1]]:
                continue
            for setter, index, position in changes:
                setter(index, values[position])
            stream.credit -= 1
            if is_short or profile or stream.credit <= 0:
                event, is_pending = _enqueue(queue, kernel, total, group), False
            else:
                self._unwatched[step](queue)
                is_pending = True
            if profile:
                profile.note_kernel(launch, self._outline, stream.name, event)
            if stream.credit <= 0:
                queue.flush()
                stream.throttle(event)
        return cl.enqueue_marker(queue) if is_pending else event
