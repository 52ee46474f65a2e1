"""Stores that leave some lanes out: those past the end of an extent that varies, or that another tile has done."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, reduce

from plait.codegen import memory
from plait.codegen.ctext import Code, storage_dtype, type_name
from plait.codegen.machine import Machine, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.ir.index import ZERO, Index, Var
from plait.ir.spec import INT32, DType


def holds(m: Machine, bounds: Iterable[Index]) -> Value:
    """Where none of `bounds` is negative."""
    return reduce(
        lambda so_far, bound: m.apply("bitwise_and", so_far, m.nonnegative(bound)), bounds, m.nonnegative(ZERO)
    )


def store_where(m: Machine, bounds: Sequence[Index], writes: Sequence[tuple[Tensor, Index, Value]]) -> None:
    """Write each value at its address, in the lanes in which none of `bounds` is negative."""
    lane = lane_of(*bounds)
    if lane is None:
        return _store_if(m, holds(m, bounds), writes)
    if any(index.stride(lane) is None for index in (*bounds, *(address for _, address, _ in writes))):
        for k in range(lane.extent):
            own = [(tensor, m.at_lane(address, lane, k), m.lane(value, k)) for tensor, address, value in writes]
            _store_if(m, holds(m, (m.at_lane(bound, lane, k) for bound in bounds)), own)
        return
    every, some = (holds(m, (_extreme(m, bound, lane, least) for bound in bounds)) for least in (True, False))
    _store_if(m, every, writes)
    with m.when(m.apply("bitwise_and", some, m.apply("invert", every))):
        mask = m.widen(m.cast(holds(m, bounds), INT32), lane.extent)
        for tensor, address, value in writes:
            first, stride = m.at_lane(address, lane, 0), m.constant(address.stride(lane), m.index_dtype)
            operands = memory.lvalue(m, tensor, ZERO), m.index(first), stride, m.stored(m.widen(value, lane.extent))
            m.do(_partial_store(storage_dtype(tensor.dtype), lane.extent), *operands, mask)


def _extreme(m: Machine, bound: Index, lane: Var, least: bool) -> Index:
    """The bound in the lane where it is least, or greatest."""
    return m.at_lane(bound, lane, 0 if (bound.terms.get(lane, 0) > 0) == least else lane.extent - 1)


def _store_if(m: Machine, condition: Value, writes: Sequence[tuple[Tensor, Index, Value]]) -> None:
    if condition.number is None or condition.number:
        with m.when(condition):
            for tensor in dict.fromkeys(tensor for tensor, _, _ in writes):
                memory.store(m, tensor, [(address, value) for own, address, value in writes if own is tensor])


@cache
def _partial_store(stored: DType, lanes: int) -> Code:
    scalar, vector = type_name(stored), type_name(stored, lanes)
    helper = f"""\
__attribute__((noinline))
void store_some_{vector}(__global {scalar} *array, long first, long stride, {vector} value, int{lanes} mask) {{
  {scalar} values[{lanes}];
  int wanted[{lanes}];
  vstore{lanes}(value, 0, values);
  vstore{lanes}(mask, 0, wanted);
  for (int k = 0; k < {lanes}; ++k) if (wanted[k]) array[first + k * stride] = values[k];
}}"""
    return Code(f"store_some_{vector}(&{{0}}, {{1}}, {{2}}, {{3}}, {{4}})", (helper,))
