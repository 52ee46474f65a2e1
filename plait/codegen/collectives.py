"""Values that pass between the work-items of a group: by warp shuffles on NVIDIA, and through local memory anywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from plait.codegen import memory
from plait.codegen.ctext import Code, register_dtype, storage_dtype, type_name
from plait.codegen.machine import Machine, lane_index
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.ir.index import Index
from plait.ir.schedule import Split
from plait.ir.spec import INT32, DType
from plait.ir.target import WARP

_WIDEST_ROUND = 8
_WIDEST_VALUE = 16
"""Bytes. Wider vectors pass in halves, where local memory is no larger than the driver reports."""
State = tuple[Value, ...]
Merge = Callable[[Sequence[State]], State]


def local_array(m: Machine, prefix: str, dtype: DType, size: int) -> Tensor:
    return Tensor(m.declare(prefix, "local", storage_dtype(dtype), size=size), dtype, size, "local")


def shuffle(m: Machine, value: Value, mode: str, distance: int) -> Value:
    """`value` as another lane of the warp has it. `mode` is PTX's: "bfly", "up" or "down"."""
    if value.lanes > 1:
        return m.pack([shuffle(m, m.lane(value, k), mode, distance) for k in range(value.lanes)])
    held = register_dtype(value.dtype)
    name, kind = f"shuffle_{mode}", type_name(held)
    helpers = [
        f"""\
inline int {name}(int x, int distance) {{
  int y;
  asm volatile("shfl.sync.{mode}.b32 %0, %1, %2, {0 if mode == "up" else WARP - 1}, -1;"
    : "=r"(y) : "r"(x), "r"(distance));
  return y;
}}"""
    ]
    if held.itemsize > INT32.itemsize:
        halves = ", ".join(f"{name}(as_int2({{0}}).{half}, {distance})" for half in "xy")
        text = f"as_{kind}((int2)({halves}))"
    elif held.kind == "f":
        text = f"as_float({name}(as_int({{0}}), {distance}))"
    else:
        text = f"(({kind}){name}((int){{0}}, {distance}))"
    # An expression could end up in one side of a `?:`, where the lanes that take it would wait for the others for ever.
    return m.read(m.variable("moved", m.value(Code(text, tuple(helpers)), (value,), value.dtype, 1, reads="changing")))


class Exchange:
    """Scratch arrays with one place for each work-item. They are used again once a barrier has passed."""

    def __init__(self, m: Machine) -> None:
        self.m = m
        self.idle: list[Tensor] = []
        self.busy: list[Tensor] = []
        self.budget = m.target.local_bytes // 2

    def barrier(self) -> None:
        self.m.barrier()
        self.idle += self.busy
        self.busy = []

    @contextmanager
    def repeated(self) -> Iterator[None]:
        """Encloses a loop's body, whose next trip must not overwrite what this one is still reading."""
        yield
        if self.busy:
            self.barrier()

    def _nbytes(self, values: Sequence[Value]) -> int:
        return sum(value.lanes * value.dtype.itemsize for value in values) * self.m.group_size

    def publish(self, values: Sequence[Value]) -> list[Callable[[Index], Value]]:
        """For each value, a function that gives it as any work-item has it."""
        m = self.m
        if sum(t.size * t.dtype.itemsize for t in self.busy) + self._nbytes(values) > self.budget and self.busy:
            self.barrier()
        tensors = []
        for value in values:
            size = m.group_size * value.lanes
            tensor = next((t for t in self.idle if (t.dtype, t.size) == (value.dtype, size)), None)
            if tensor:
                self.idle.remove(tensor)
            tensors.append(tensor or local_array(m, "shared", value.dtype, size))
            memory.store(m, tensors[-1], [(m.thread * value.lanes + lane_index(value.lanes), value)])
        self.barrier()
        self.busy = tensors

        def reader(tensor: Tensor, lanes: int) -> Callable[[Index], Value]:
            return lambda thread: memory.load(m, tensor, thread * lanes + lane_index(lanes))

        return [reader(tensor, value.lanes) for tensor, value in zip(tensors, values, strict=True)]

    def combine(self, states: Sequence[tuple[State, Merge]], split: Split) -> list[State]:
        """Each state merged over the work-items of `split`. They all get the same bits."""
        m, spacing, left = self.m, split.spacing, split.threads
        current, merges = [state for state, _ in states], [merge for _, merge in states]
        widest = max((value.lanes * value.dtype.itemsize for state in current for value in state), default=0)
        if left > 1 and widest > _WIDEST_VALUE and not m.target.ptx:
            return self._combine_halves(states, split)
        # A work-item beyond the last whole team stands for the one at its place in the first.
        thread = m.thread % (m.group_size // (spacing * left) * spacing * left)
        while left > 1:
            in_warp = m.target.ptx and m.group_size % WARP == 0 and left % 2 == 0 and WARP % (2 * spacing) == 0
            radix = 2 if in_warp else next((r for r in range(_WIDEST_ROUND, 1, -1) if left % r == 0), left)
            if in_warp:
                others = [tuple(shuffle(m, value, "bfly", spacing) for value in state) for state in current]
                current = [merge([a, b]) for merge, a, b in zip(merges, current, others, strict=True)]
            else:
                first = m.narrow(thread - thread // spacing % radix * spacing, m.group_size - (radix - 1) * spacing)
                partners = [first + k * spacing for k in range(radix)]
                merged: list[State] = []
                while len(merged) < len(current):
                    batch = self.batch(current[len(merged) :])
                    readers = iter(self.publish([value for state in batch for value in state]))
                    for state in batch:
                        own = [next(readers) for _ in state]
                        merged.append(merges[len(merged)]([tuple(read(p) for read in own) for p in partners]))
                current = merged
            spacing, left = spacing * radix, left // radix
        return current

    def _combine_halves(self, states: Sequence[tuple[State, Merge]], split: Split) -> list[State]:
        m = self.m

        def half(upper: bool) -> list[State]:
            parts = [(tuple(m.half(v, upper) if v.lanes > 1 else v for v in state), merge) for state, merge in states]
            return self.combine(parts, split)

        def joined(whole: Value, *halves: Value) -> Value:
            return m.pack([m.lane(v, k) for v in halves for k in range(v.lanes)]) if whole.lanes > 1 else halves[0]

        parts = zip(states, half(False), half(True), strict=True)
        return [tuple(map(joined, state, low, high)) for (state, _), low, high in parts]

    def batch(self, states: Sequence[State]) -> Sequence[State]:
        """As many of the first states as fit in the scratch arrays."""
        count = 1
        while count < len(states) and self._nbytes([v for state in states[: count + 1] for v in state]) <= self.budget:
            count += 1
        return states[:count]
