"""Arithmetic on a kernel's values, which are scalars or vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.codegen import arithmetic
from plait.codegen.ctext import IDENTITY, Code, register_dtype, type_name
from plait.codegen.statements import Builder, Value
from plait.ir.elementwise import OPERATIONS
from plait.ir.spec import BOOL, INT32, DType
from plait.ir.target import Target


class Vectors(Builder):
    def __init__(self, target: Target, group_size: int, index_dtype: DType) -> None:
        super().__init__(group_size, index_dtype)
        self.target = target
        self.unpacks = False
        """Whether a GPU takes narrow integers lane by lane, which is quicker in long chains and makes longer code."""
        self._integers: dict[tuple[int, DType], Value] = {}

    def constant(self, number: Any, dtype: DType) -> Value:
        if type(number) is not int:
            return self._constant(number, dtype)
        if (number, dtype) not in self._integers:
            self._integers[number, dtype] = self._constant(number, dtype)
        return self._integers[number, dtype]

    def _constant(self, number: Any, dtype: DType) -> Value:
        value: Any = np.array(number).astype(dtype)[()]
        # The rest stay out of the kernel's structure, as they may be sizes: a mean's divisor, for one.
        if dtype.itemsize < INT32.itemsize or value in (0, 1, -1) or not np.isfinite(value):
            return self.leaf("c", arithmetic.constant(value).template, dtype, number=value)
        return self.leaf("number", value.tobytes().hex(), dtype, number=value)

    def emit(self, code: Code, *operands: Value, dtype: DType, lanes: int = 1) -> Value:
        if code.template == "{0}" and (operands[0].dtype, operands[0].lanes) == (dtype, lanes):
            return operands[0]
        return self.value(code, operands, dtype, lanes)

    def apply(self, name: str, *operands: Any, precision: str = "exact") -> Value:
        """An elementwise operation. Plain numbers take the dtype of the other operands."""
        row = OPERATIONS[name]
        pairs = list(zip(operands, row.operands, strict=True))
        dtype = next(x.dtype for x, fixed in pairs if fixed is None and isinstance(x, Value))
        values = [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]
        if name == "where" and values[0].number is not None:
            return values[1] if values[0].number else values[2]
        if name in ("multiply", "bitwise_and") and (name == "multiply" or dtype == BOOL):
            for one, other in (values, values[::-1]):
                if one.number == 1:
                    return other
                if one.number == 0 and dtype == BOOL:
                    return one
        lanes = max(value.lanes for value in values)
        return self.operate(name, [self.widen(value, lanes) for value in values], dtype, precision)

    def operate(self, name: str, values: Sequence[Value], dtype: DType, precision: str) -> Value:
        """`apply`, for operands of one width whose common type is `dtype`."""
        lanes, result = values[0].lanes, OPERATIONS[name].result
        if self._goes_by_lane(values):
            return self.pack(
                [self.apply(name, *(self.lane(v, k) for v in values), precision=precision) for k in range(lanes)]
            )
        code = arithmetic.operation(name, dtype, lanes, self.target, precision)
        return self.emit(code, *values, dtype=dtype if result is None else result, lanes=lanes)

    def _is_packed(self, value: Value) -> bool:
        return value.lanes > 1 and value.text == arithmetic.pack(value.dtype, value.lanes).template

    def _goes_by_lane(self, values: Sequence[Value]) -> bool:
        """A GPU keeps a scalar's truth in a predicate, but spends instructions on a vector's masks and packed bytes."""
        if self.target.is_cpu or values[0].lanes == 1:
            return False
        is_narrow = any(v.dtype.kind in "iu" and v.dtype.itemsize < INT32.itemsize for v in values)
        is_tested = any(v.dtype == BOOL and self._is_packed(v) for v in values)
        return is_tested or (is_narrow and self.unpacks)

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        """A step of a sum of products, in the type of `total`."""
        a, b = self.cast(a, total.dtype), self.cast(b, total.dtype)
        if total.dtype.kind == "f" and self.target.fma:
            return self.apply("fma", a, b, total)
        return self.apply("add", total, self.apply("multiply", a, b))

    def cast(self, value: Value, dtype: DType) -> Value:
        if dtype != value.dtype and self._goes_by_lane([value]):
            return self.pack([self.cast(self.lane(value, k), dtype) for k in range(value.lanes)])
        return self.emit(
            arithmetic.cast(value.dtype, dtype, value.lanes, self.target), value, dtype=dtype, lanes=value.lanes
        )

    def widen(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        code = arithmetic.broadcast(value.dtype, lanes)
        if value.number is None:
            return self.emit(code, value, dtype=value.dtype, lanes=lanes)
        with self.lazily():
            wide = self._known.setdefault((value, lanes), self.emit(code, value, dtype=value.dtype, lanes=lanes))
        return wide

    def pack(self, scalars: Sequence[Value]) -> Value:
        dtype, lanes = scalars[0].dtype, len(scalars)
        return self.emit(arithmetic.pack(dtype, lanes), *scalars, dtype=dtype, lanes=lanes)

    def lane(self, value: Value, k: int) -> Value:
        if value.lanes == 1:
            return value
        if self._is_packed(value):
            return value.operands[k]
        if value.text == arithmetic.broadcast(value.dtype, value.lanes).template:
            return value.operands[0]
        return self.emit(arithmetic.lane(value.dtype, value.lanes, k), value, dtype=value.dtype)

    def transposed(self, rows: Sequence[Value]) -> list[Value]:
        """The columns of vectors that are no wider than they are many. Each round parts even lanes from odd."""
        dtype, lanes, width = rows[0].dtype, len(rows), rows[0].lanes

        def joined(parts: Sequence[Value], suffix: str = "") -> Value:
            listed = ", ".join(f"{{{k}}}{suffix}" for k in range(len(parts)))
            code = Code(f"(({type_name(register_dtype(dtype), lanes)})({listed}))") if parts[1:] else IDENTITY
            return self.emit(code, *parts, dtype=dtype, lanes=lanes)

        rows = [joined(rows[k : k + lanes // width]) for k in range(0, lanes, lanes // width)]
        for _ in range(width.bit_length() - 1):
            rows = [joined(rows[k : k + 2], suffix) for suffix in (".even", ".odd") for k in range(0, width, 2)]
        return rows

    def half(self, value: Value, upper: bool) -> Value:
        if value.lanes == 2:
            return self.lane(value, upper)
        return self.emit(Code("{0}.hi" if upper else "{0}.lo"), value, dtype=value.dtype, lanes=value.lanes // 2)
