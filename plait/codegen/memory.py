"""Loads and stores, as wide as their addresses allow. No load leaves its array, whatever the address."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from plait.codegen import arithmetic
from plait.codegen.ctext import Code, call, storage_dtype, swizzle, type_name
from plait.codegen.machine import Machine, lane_index, lane_of
from plait.codegen.statements import Value
from plait.ir.index import ZERO, Index, Op, Var, combine, variables
from plait.ir.spec import DType
from plait.ir.target import CACHE_LINE

_WIDEST_SHUFFLED_STRIDE = 8
_SMALLEST_STREAMED = 2 << 20
_STREAMED_PIECE = 32


class Tensor(NamedTuple):
    name: str
    dtype: DType
    size: int
    space: str = "global"
    in_place: bool = False
    """Whether other work-items may be writing beside the elements that one reads."""


def load(m: Machine, tensor: Tensor, address: Index) -> Value:
    lane = lane_of(address)
    if lane is None:
        return _element(m, tensor, address)
    lanes, stride = lane.extent, address.stride(lane)
    if stride is None and m.target.is_cpu and (smooth := _straighten(m, address, lane)):
        with m.lazily():
            sides = load(m, tensor, smooth[0]), _gather(m, tensor, address, lane)
        return m.emit(Code("({0} ? {1} : {2})"), smooth[1], *sides, dtype=tensor.dtype, lanes=lanes)
    if stride is None:
        return _gather(m, tensor, address, lane)
    first = address - Index.of(lane) * stride
    is_shifted = stride == 1 and tensor.space == "local" and (first - first.offset).multiple_of(lanes)
    if m.target.is_cpu and m.target.vector_bytes >= CACHE_LINE and is_shifted:
        # Each would straddle cache lines. Two aligned loads, which neighbours share, and a shuffle are quicker.
        return _from_windows(m, tensor, first - first.offset % lanes, first, stride, lanes)
    if stride == 1 and (m.target.is_cpu or (_is_aligned(m, tensor, first, lanes) and _fits(tensor, first, lanes))):
        return _vector(m, tensor, first, lanes)
    if m.target.is_cpu and abs(stride) <= _WIDEST_SHUFFLED_STRIDE:
        # The channels of interleaved data all come from the same few vectors.
        start = (first if stride > 0 else first + stride * (lanes - 1)) - first.offset % abs(stride)
        return _from_windows(m, tensor, start, first, stride, lanes)
    return _gather(m, tensor, address, lane)


def load_squares(m: Machine, tensor: Tensor, places: Iterator[Index]) -> list[Value] | None:
    """If these are a CPU's vectors across an array, and lie side by side, it reads them along it and turns them."""
    if not (
        m.target.is_cpu
        and (lane := lane_of(first := next(places)))
        and abs(first.stride(lane) or 0) > _WIDEST_SHUFFLED_STRIDE
    ):
        return None
    addresses = [first, *places]
    width = math.gcd(len(addresses), lane.extent)
    if width == 1 or any(at != addresses[k - k % width] + k % width for k, at in enumerate(addresses)):
        return None

    def rows(corner: Index) -> list[Value]:
        return [_vector(m, tensor, m.at_lane(corner, lane, k), width) for k in range(lane.extent)]

    return [column for corner in addresses[::width] for column in m.transposed(rows(corner))]


def _from_windows(m: Machine, tensor: Tensor, start: Index, first: Index, stride: int, lanes: int) -> Value:
    """A vector picked out of the whole vectors that follow `start`."""
    if (start, stride) == (first, 1):
        return _vector(m, tensor, first, lanes)
    places = [divmod(first.offset + k * stride - start.offset, lanes) for k in range(lanes)]
    return m.pack([m.lane(_vector(m, tensor, start + window * lanes, lanes), k) for window, k in places])


def _gather(m: Machine, tensor: Tensor, address: Index, lane: Var) -> Value:
    return m.pack([_element(m, tensor, m.at_lane(address, lane, k)) for k in range(lane.extent)])


def _straighten(m: Machine, address: Index, lane: Var) -> tuple[Index, Value] | None:
    """An affine address, and the condition under which it is the same: that the vector does not wrap around."""
    parts, condition = [], m.nonnegative(ZERO)
    for atom, scale in address.terms.items():
        part = Index.of(atom)
        if not isinstance(atom, Var) and lane in variables(atom):
            if (
                not isinstance(atom, Op)
                or atom.kind == "clamp"
                or atom.inner.stride(lane) != 1
                or atom.n < 2 * lane.extent
            ):
                return None
            first = atom.inner - Index.of(lane)
            part = first // atom.n if atom.kind == "//" else first % atom.n + Index.of(lane)
            condition = m.apply("bitwise_and", condition, m.nonnegative(first % atom.n * -1 + (atom.n - lane.extent)))
        parts.append((part, scale))
    return combine(parts, address.offset), condition


def _is_aligned(m: Machine, tensor: Tensor, first: Index, lanes: int) -> bool:
    return not m.target.is_cpu and first.multiple_of(lanes) and lanes * tensor.dtype.itemsize <= m.target.alignment


def _fits(tensor: Tensor, first: Index, lanes: int) -> bool:
    """Whether an aligned vector lies either wholly inside the tensor or wholly outside it."""
    return tensor.size % lanes == 0 or max(first.high, 0) + lanes <= tensor.size


def _element(m: Machine, tensor: Tensor, address: Index) -> Value:
    """On a GPU, an element whose place in an aligned vector is known comes from that vector, as its neighbours do."""
    lanes = min(m.target.alignment // tensor.dtype.itemsize, 16) if address.terms and not tensor.in_place else 1
    while lanes > 1:
        first = address - address.offset % lanes
        if first.multiple_of(lanes) and _fits(tensor, first, lanes):
            return m.lane(_vector(m, tensor, first, lanes), address.offset % lanes)
        lanes //= 2
    return _vector(m, tensor, address, 1)


def _vector(m: Machine, tensor: Tensor, first: Index, lanes: int) -> Value:
    dtype, stored = tensor.dtype, storage_dtype(tensor.dtype)
    aligned = _is_aligned(m, tensor, first, lanes)
    code = arithmetic.load(dtype, lanes, m.target, aligned, tensor.space)
    is_whole = aligned or lanes == 1 or (first.multiple_of(lanes) and tensor.size % lanes == 0)
    if is_whole:
        first = (first // lanes).clamp(tensor.size // lanes) * lanes
    operands: tuple[Value, ...] = (lvalue(m, tensor, first),)
    if not is_whole and (first.low < 0 or first.high + lanes > tensor.size):
        inside = m.apply("bitwise_and", m.nonnegative(first), m.nonnegative(first * -1 + (tensor.size - lanes)))
        edge = _edge_load(stored, lanes, tensor.space)
        code = Code(f"({{1}} ? {code.template} : {edge.template})", code.helpers + edge.helpers)
        operands += (inside, lvalue(m, tensor, ZERO), m.index(first), m.constant(tensor.size - 1, m.index_dtype))
    value = m.value(code, operands, stored, lanes, reads="constant" if tensor.space == "global" else "changing")
    return m.loaded(value, dtype)


@cache
def _edge_load(stored: DType, lanes: int, space: str) -> Code:
    """A vector that hangs over an end of its array."""
    scalar, vector = type_name(stored), type_name(stored, lanes)
    helper = f"""\
__attribute__((noinline, cold))
{vector} edge_{space}_{vector}(__{space} const {scalar} *array, long first, long last) {{
  {scalar} values[{lanes}];
  for (int k = 0; k < {lanes}; ++k) values[k] = array[clamp(first + k, 0L, last)];
  return vload{lanes}(0, values);
}}"""
    return Code(f"edge_{space}_{vector}(&{{2}}, {{3}}, {{4}})", (helper,))


def lvalue(m: Machine, tensor: Tensor, address: Index) -> Value:
    return m.part("element", tensor.name, (m.index(address),), storage_dtype(tensor.dtype))


def prefetch(m: Machine, tensor: Tensor, address: Index) -> None:
    """Ask a CPU for the line at an address, which may lie outside the tensor. OpenCL's `prefetch` does nothing."""
    first = m.at_lane(address, lane, 0) if (lane := lane_of(address)) else address
    m.do(Code("__builtin_prefetch((const void *)(size_t)&{0})"), lvalue(m, tensor, first))


def store(m: Machine, tensor: Tensor, items: Iterable[tuple[Index, Value]]) -> None:
    """Write values at their addresses. Scattered elements that turn out to be neighbours go as one vector."""
    scattered: dict[Index, dict[int, Value]] = defaultdict(dict)
    vectors: list[tuple[Index, Value]] = []
    for address, value in items:
        lane = lane_of(address)
        if lane and address.stride(lane) == 1:
            first = address - lane_index(lane.extent)
            if m.target.is_cpu or _is_aligned(m, tensor, first, lane.extent):
                vectors.append((first, m.widen(value, lane.extent)))
                continue
        for k in range(lane.extent if lane else 1):
            place = m.at_lane(address, lane, k) if lane else address
            scattered[place - place.offset][place.offset] = m.lane(value, k)
    widest = 1 if tensor.space == "private" else min(m.target.vector_bytes // tensor.dtype.itemsize, 16)
    for base, values in scattered.items():
        while values:
            offset, lanes = min(values), widest
            while lanes > 1 and not (
                all(offset + k in values for k in range(lanes))
                and (m.target.is_cpu or _is_aligned(m, tensor, base + offset, lanes))
            ):
                lanes //= 2
            vectors.append((base + offset, m.pack([values.pop(offset + k) for k in range(lanes)])))
    _write(m, tensor, vectors)


def _write(m: Machine, tensor: Tensor, vectors: list[tuple[Index, Value]]) -> None:
    dtype = tensor.dtype
    streams = m.streams and tensor.space == "global" and tensor.size * dtype.itemsize >= _SMALLEST_STREAMED
    while vectors:
        (first, value), count = vectors[0], 1
        code = arithmetic.store(
            dtype, lanes := value.lanes, m.target, _is_aligned(m, tensor, first, lanes), tensor.space
        )
        if streams and lanes * dtype.itemsize >= _STREAMED_PIECE:
            while count < len(vectors) and (vectors[count][0], vectors[count][1].lanes) == (
                first + count * lanes,
                lanes,
            ):
                count += 1
            code = _streaming_store(storage_dtype(dtype), lanes, count)
        m.do(code, lvalue(m, tensor, first), *(m.stored(value) for _, value in vectors[:count]))
        vectors = vectors[count:]


@cache
def _streaming_store(stored: DType, lanes: int, count: int) -> Code:
    """Stores of neighbouring vectors that neither read their cache lines first nor keep them.

    They share one test, since a branch between them would part their arithmetic. `volatile` keeps the two cases apart.
    """
    scalar, vector, step = type_name(stored), type_name(stored, lanes), min(_STREAMED_PIECE // stored.itemsize, lanes)
    name, piece = f"stream_{count}_{vector}", type_name(stored, step)
    pieces = "".join(
        f"\n    __builtin_nontemporal_store(v{v}{swizzle(k, step)}, (__global {piece} *)(to + {v * lanes + k}));"
        for v in range(count)
        for k in range(0, lanes, step)
    )
    plain = "".join(f"\n    *(volatile __global unaligned *)(to + {v * lanes}) = v{v};" for v in range(count))
    values = ", ".join(f"{vector} v{v}" for v in range(count))
    helper = f"""\
static inline __attribute__((always_inline)) void {name}(__global {scalar} *to, {values}) {{
  typedef {vector} __attribute__((aligned({stored.itemsize}))) unaligned;
  if ((size_t)to % {_STREAMED_PIECE} == 0) {{{pieces}
  }} else {{{plain}
  }}
}}"""
    return Code(call(name, count + 1).replace("(", "(&", 1), (helper,))
