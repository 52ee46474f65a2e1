"""The primitives: each with its typing rule and its meaning in NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.combiners import COMBINERS
from plait.ir.elementwise import OPERATIONS
from plait.ir.index import Index, Point
from plait.ir.node import Counters, IRError, Primitive, require
from plait.ir.spec import (
    FLOAT16,
    FLOAT32,
    DType,
    Extent,
    Shape,
    Spec,
    as_index,
    is_bfloat16,
    is_element,
    is_half,
    kind_of,
)

Array = NDArray[Any]


def _actual(shape: Shape, counters: Counters) -> Shape:
    return tuple(n.exact.evaluate(counters) if isinstance(n, Extent) else n for n in shape)


def broadcast_shape(args: tuple[Spec, ...]) -> Shape:
    shape = args[0].shape
    for arg in args[1:]:
        if arg.shape and arg.shape != shape:
            short, long = sorted((shape, arg.shape), key=len)
            pairs = list(zip((1,) * (len(long) - len(short)) + short, long, strict=True))
            if any(a != b and 1 not in (a, b) for a, b in pairs):
                raise IRError(f"shapes {shape} and {arg.shape} do not broadcast")
            shape = tuple(b if a == 1 else a for a, b in pairs)
    return shape


@dataclass(frozen=True)
class Input(Primitive):
    """A dense, row-major argument of the graph.

    Its `kind` is "array", "scalar" (0-d, passed by value) or "constant" (an array that is the same on every call).
    """

    name: str
    spec: Spec
    kind: str = "array"

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        require(is_element(self.spec.dtype), f"there is no dtype {self.spec.dtype}")
        require(self.kind in ("array", "constant") or (self.kind, self.spec.shape) == ("scalar", ()), "bad input kind")
        return (self.spec,)

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"


@dataclass(frozen=True)
class Literal(Primitive):
    """A 0-d constant. It is kept as bytes, so that 0.0 differs from -0.0 and NaN equals itself."""

    bits: bytes
    dtype: DType

    @staticmethod
    def of(value: Any, dtype: DType) -> Literal:
        return Literal(np.array(value, dtype).tobytes(), dtype)

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        require(is_element(self.dtype) and len(self.bits) == self.dtype.itemsize, "a literal is one number")
        return (Spec((), self.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        return self.value

    def __str__(self) -> str:
        # A graph's guid is a digest of this text, and NumPy's legacy printing drops digits.
        with np.printoptions(legacy=False):
            return f"{self.value} (0x{self.bits.hex()})" if self.value != self.value else str(self.value)


@dataclass(frozen=True)
class Iota(Primitive):
    """`arange(extent)`."""

    extent: int
    dtype: DType

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        require(self.dtype.kind == "i" and self.extent - 1 <= np.iinfo(self.dtype).max, "iota needs a wide enough int")
        return (Spec((self.extent,), self.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        return np.arange(*_actual((self.extent,), counters), dtype=self.dtype)


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A row of `OPERATIONS`. Shapes broadcast as in NumPy; dtypes are not promoted."""

    name: str

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        row = OPERATIONS[self.name]
        common = args[row.operands.index(None)].dtype
        expected = [common if fixed is None else fixed for fixed in row.operands]
        if kind_of(common) not in row.kinds or [arg.dtype for arg in args] != expected:
            raise IRError(f"{self.name} does not take {', '.join(map(str, args))}")
        return (Spec(broadcast_shape(args), common if row.result is None else row.result),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        return OPERATIONS[self.name].meaning(*args)

    @property
    def label(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Cast(Primitive):
    """`astype(dtype)`."""

    dtype: DType

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        (operand,) = args
        require(is_element(self.dtype), f"there is no dtype {self.dtype}")
        return (Spec(operand.shape, self.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        return args[0].astype(self.dtype)

    def __str__(self) -> str:
        return "cast"


@dataclass(frozen=True)
class View(Primitive):
    """`result[i0, i1, ...] = operand[index]`: any slice, transpose, reshape, broadcast, roll or window.

    `index` is written in `axes_of(shape)` and the counters of enclosing loops, and stays inside the operand.
    """

    shape: Shape
    index: Point

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        (operand,) = args
        require(len(self.index) == len(operand.shape), "a view gives one index for each axis of its operand")
        return (Spec(self.shape, operand.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        shape = _actual(self.shape, counters)
        if 0 in shape:
            return np.empty(shape, args[0].dtype)
        values: dict[Any, Any] = dict(enumerate(np.indices(shape, sparse=True)))
        values.update(counters)
        return np.broadcast_to(args[0][tuple(index.evaluate(values) for index in self.index)], shape)

    def __str__(self) -> str:
        return f"view{list(self.index)}"


@dataclass(frozen=True)
class Concatenate(Primitive):
    axis: int

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        first, axis = args[0], self.axis
        require(0 <= axis < len(first.shape), "concatenate's axis is out of range")
        rest = {(arg.shape[:axis], arg.shape[axis + 1 :], len(arg.shape), arg.dtype) for arg in args}
        require(len(rest) == 1, "concatenated arrays differ only along the axis")
        total = sum(arg.shape[axis] for arg in args)
        return (Spec((*first.shape[:axis], total, *first.shape[axis + 1 :]), first.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        return np.concatenate(args, self.axis)


@dataclass(frozen=True)
class Update(Primitive):
    """`base` with `value`, of the same rank, written from `starts` on at every `steps`-th position.

    A start may be an index in the counters of enclosing loops.
    """

    starts: tuple[Any, ...]
    steps: tuple[int, ...]

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        base, value = args
        require(base.dtype == value.dtype, "an update keeps the dtype")
        require(len(base.shape) == len(value.shape) == len(self.starts) == len(self.steps), "an update keeps the rank")
        for start, step, count, extent in zip(self.starts, self.steps, value.shape, base.shape, strict=True):
            if type(start) is Index or type(count) is Extent:
                first, last = as_index(start).low, ((as_index(count) - 1) * step + start).high
            else:
                first, last = start, start + (count - 1) * step
            require(first >= 0 and step > 0 and last < extent, "an update lies inside its base")
        return (base,)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        result, value = args[0].copy(), args[1]
        box = zip((as_index(start).evaluate(counters) for start in self.starts), self.steps, value.shape, strict=True)
        result[tuple(slice(start, start + count * step, step) for start, step, count in box)] = value
        return result


@dataclass(frozen=True)
class Gather(Primitive):
    """`source[i, j, ...]`, with one signed integer array for each axis. They broadcast, and are clamped into range."""

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        source, indices = args[0], args[1:]
        require(len(indices) == len(source.shape) > 0, "a gather takes one index array for each axis")
        require(all(index.dtype.kind == "i" for index in indices), "a gather takes signed integer indices")
        shape = broadcast_shape(indices)
        require(source.size or 0 in shape, "nothing can be gathered from an empty array")
        return (Spec(shape, source.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        source = args[0]
        return source[tuple(np.clip(i.astype(np.int64), 0, n - 1) for i, n in zip(args[1:], source.shape, strict=True))]

    def __str__(self) -> str:
        return "gather"


@dataclass(frozen=True)
class Reduce(Primitive):
    """A row of `COMBINERS` over `axes`, which stay with extent 1. One operand and one result per value of its state.

    The operands broadcast. None is a half: accumulate that in float32.
    """

    combiner: str
    axes: tuple[int, ...]

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        shape = broadcast_shape(args)
        require(len(args) == len(COMBINERS[self.combiner].identity), "a reduction takes its combiner's whole state")
        require(not any(is_half(arg.dtype) for arg in args), "a reduction does not accumulate in float16 or bfloat16")
        require(self.axes == tuple(a for a in range(len(shape)) if a in self.axes), "axes are in range and in order")
        kept = tuple(1 if axis in self.axes else n for axis, n in enumerate(shape))
        return tuple(Spec(kept, arg.dtype) for arg in args)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        combiner, shape = COMBINERS[self.combiner], np.broadcast_shapes(*(arg.shape for arg in args))
        kept = tuple(1 if axis in self.axes else n for axis, n in enumerate(shape))
        count = math.prod(shape[axis] for axis in self.axes)
        state = []
        for arg, identity in zip(args, combiner.identity, strict=True):
            rows = np.full((2 << max(count - 1, 0).bit_length(), *kept), identity(arg.dtype), arg.dtype)
            moved = np.moveaxis(np.broadcast_to(arg, shape), self.axes, range(len(self.axes)))
            rows[:count] = moved.reshape(count, *kept)
            state.append(rows)
        while half := len(state[0]) // 2:
            halves = [tuple(rows[:half] for rows in state), tuple(rows[half:] for rows in state)]
            state = list(combiner.merge(lambda name, *operands: OPERATIONS[name].meaning(*operands), halves))
        return state[0][0] if len(state) == 1 else tuple(rows[0] for rows in state)

    @property
    def label(self) -> str:
        return self.combiner

    def __str__(self) -> str:
        return f"{self.combiner}{list(self.axes)}"


@dataclass(frozen=True)
class Contraction(Primitive):
    """A sum of products, as `einsum` with integer labels. float16 accumulates in float32 and rounds once.

    A label appears at most once in each of the three, and has one extent: nothing broadcasts.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]

    def extents(self, left: Shape, right: Shape) -> dict[int, int]:
        return dict(zip(self.left + self.right, left + right, strict=True))

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        a, b = args
        require(a.dtype == b.dtype and a.dtype.kind != "b", "a contraction multiplies numbers of one dtype")
        require(not is_bfloat16(a.dtype), "a contraction takes bfloat16 as float32, as NumPy's matmul does")
        require(
            all(len(set(labels)) == len(labels) for labels in (self.left, self.right, self.result)), "repeated label"
        )
        extents = self.extents(a.shape, b.shape)
        require(a.shape == tuple(extents[label] for label in self.left), "a label has one extent")
        return (Spec([extents[label] for label in self.result], a.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        if not (args[0].size and args[1].size):  # NumPy's einsum may multiply its empty sum by unwritten memory.
            extents = self.extents(args[0].shape, args[1].shape)
            return np.zeros([extents[label] for label in self.result], args[0].dtype)
        a, b = (arg.astype(FLOAT32) if arg.dtype == FLOAT16 else arg for arg in args)
        operands: list[Any] = [a, list(self.left), b, list(self.right), list(self.result)]
        return np.einsum(*operands).astype(args[0].dtype)


@dataclass(frozen=True)
class SoftmaxProduct(Contraction):
    """A contraction over one label, whose left operand first goes through a softmax along that label."""

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        (axis,) = (axis for axis, label in enumerate(self.left) if label not in self.result)
        weights = np.exp(args[0] - args[0].max(axis, keepdims=True))
        return super().evaluate(counters, weights / weights.sum(axis, keepdims=True), args[1])

    @property
    def label(self) -> str:
        return "attention"


@dataclass(frozen=True)
class Result(Primitive):
    """One result of a node that has several."""

    position: int

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        require(0 <= self.position < len(args), "no such result")
        return (args[self.position],)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        return args[self.position]

    def __str__(self) -> str:
        return f"result[{self.position}]"
