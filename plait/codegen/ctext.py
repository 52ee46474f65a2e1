"""Pieces of OpenCL C: expressions with holes, and the spelling of types and conversions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plait.ir.spec import BOOL, INT32, DType, is_half, wide_dtype

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_FLOATS = {4: "float", 8: "double"}


class Code(NamedTuple):
    """A C expression that can stand anywhere without more parentheses, given operands that can."""

    template: str
    """A `str.format` string over the operands, any of which may appear more than once."""
    helpers: tuple[str, ...] = ()
    """The top-level definitions that it needs, each after those that it uses."""

    def of(self, *operands: Code) -> Code:
        """This expression with others as its operands."""
        helpers = dict.fromkeys(text for code in (*operands, self) for text in code.helpers)
        return Code(self.template.format(*(code.template for code in operands)), tuple(helpers))


IDENTITY = Code("{0}")


def register_dtype(dtype: DType) -> DType:
    """How a kernel holds a value. True is 1 in a scalar and -1 in a vector, as OpenCL's comparisons give it."""
    return INT32 if dtype == BOOL else wide_dtype(dtype)


def storage_dtype(dtype: DType) -> DType:
    """The element type of buffers and by-value parameters."""
    return unsigned(dtype) if dtype == BOOL or is_half(dtype) else dtype


def signed(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def type_name(dtype: DType, lanes: int = 1) -> str:
    """The C name of a register or storage dtype, such as `uchar` or `float8`."""
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else _INTEGERS[dtype.itemsize]
    return ("u" if dtype.kind == "u" else "") + element + (str(lanes) if lanes > 1 else "")


def convert(source: DType, to: DType, lanes: int) -> Code:
    """C's own conversion between register or storage dtypes."""
    if source == to:
        return IDENTITY
    name = type_name(to, lanes)
    return Code(f"(({name}){{0}})" if lanes == 1 else f"convert_{name}({{0}})")


def call(function: str, arity: int) -> str:
    return f"{function}({', '.join(f'{{{k}}}' for k in range(arity))})"


def swizzle(first: int, count: int) -> str:
    """Selects consecutive lanes of a vector."""
    return ".s" + "".join(f"{k:x}" for k in range(first, first + count))
