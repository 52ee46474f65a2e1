"""float16 and bfloat16 values, which are held as float32 and remember the bits that they came from.

So a value that is only moved is never converted, and keeps even a NaN's sign. Where the device has arithmetic on pairs
of halves, chains of it stay in bits too. Conversions that nothing uses are dropped with all other dead code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.codegen import arithmetic
from plait.codegen.ctext import storage_dtype
from plait.codegen.statements import Value
from plait.codegen.vectors import Vectors
from plait.ir.elementwise import OPERATIONS
from plait.ir.spec import FLOAT32, DType, is_half
from plait.ir.target import Target

_BITS = np.dtype(np.uint16)
_SIGN = 0x8000


class Halves(Vectors):
    def __init__(self, target: Target, group_size: int, index_dtype: DType) -> None:
        super().__init__(target, group_size, index_dtype)
        self._bits: dict[Value, Value] = {}

    def loaded(self, stored: Value, dtype: DType) -> Value:
        """A value as kernels hold it, from its form in memory."""
        code = arithmetic.from_storage(dtype, stored.lanes, self.target)
        return self._remember(self.emit(code, stored, dtype=dtype, lanes=stored.lanes), stored)

    def stored(self, value: Value) -> Value:
        if (bits := self._known_bits(value)) is not None:
            return bits
        code = arithmetic.to_storage(value.dtype, value.lanes, self.target)
        return self.emit(code, value, dtype=storage_dtype(value.dtype), lanes=value.lanes)

    def _known_bits(self, value: Value) -> Value | None:
        if is_half(value.dtype) and value.number is not None:
            return self.constant(value.number.view(_BITS), _BITS)
        bits = self._bits.get(value)
        return bits if bits and bits.scope.open else None

    def _remember(self, value: Value, bits: Value) -> Value:
        if is_half(value.dtype):
            self._bits[value] = bits
        return value

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype != FLOAT32 or not is_half(dtype):
            return super().cast(value, dtype)
        code = arithmetic.to_storage(dtype, value.lanes, self.target)
        return self.loaded(self.emit(code, value, dtype=_BITS, lanes=value.lanes), dtype)

    def operate(self, name: str, values: Sequence[Value], dtype: DType, precision: str) -> Value:
        if not is_half(dtype):
            return super().operate(name, values, dtype, precision)
        row, lanes = OPERATIONS[name], values[0].lanes
        if packed := arithmetic.packed(name, dtype, lanes, self.target):
            return self.loaded(self.emit(packed, *map(self.stored, values), dtype=_BITS, lanes=lanes), dtype)
        if name == "signbit":
            return self.apply("greater_equal", self.stored(values[0]), _SIGN)
        if name == "copysign":
            parts = (
                self.apply("bitwise_and", self.stored(v), mask)
                for v, mask in zip(values, (_SIGN - 1, _SIGN), strict=True)
            )
            return self.loaded(self.apply("bitwise_or", *parts), dtype)
        if row.rounds and row.result is None:
            code = arithmetic.unrounded(name, dtype, lanes, self.target, precision)
            return self.cast(self.emit(code, *values, dtype=FLOAT32, lanes=lanes), dtype)
        result = super().operate(name, values, dtype, precision)
        return self._moved(result, values[1:], self.apply, "where", values[0]) if name == "where" else result

    def _moved(self, result: Value, operands: Sequence[Value], move: Any, *first: Any) -> Value:
        """`result`, whose bits are those of `operands` after the same `move`."""
        bits = [self._known_bits(operand) for operand in operands] if is_half(result.dtype) else [None]
        return result if None in bits else self._remember(result, move(*first, *bits))

    def widen(self, value: Value, lanes: int) -> Value:
        wide = super().widen(value, lanes)
        return wide if wide is value else self._moved(wide, [value], lambda bits: self.widen(bits, lanes))

    def pack(self, scalars: Sequence[Value]) -> Value:
        return self._moved(super().pack(scalars), scalars, lambda *bits: self.pack(bits))

    def lane(self, value: Value, k: int) -> Value:
        return self._moved(super().lane(value, k), [value], lambda bits: self.lane(bits, k))
