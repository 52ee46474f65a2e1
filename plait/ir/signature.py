"""How a Python call maps onto a graph: leaves to inputs, and outputs to results. It is plain data.

The *leaves* of a call are its flattened arguments, followed by the arrays that the function captures. To make a call:

1. `values = signature.host_values(leaves)`.
2. Give graph input `i` what `signature.inputs[i]` says: a `Memory`, a `Scalar` or a `Constant`.
3. Run the graph. For each of `signature.checks`, raise `check.error()` if its output is true.
4. Copy each of `signature.writes` into its argument.
5. Make each of `signature.results`, and nest them with `signature.tree.build(iter(results))`.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.errors import explained
from plait.ir.node import Source
from plait.ir.spec import DType, Layout, Spec, as_dtype, is_element
from plait.ir.tree import Tree

_COMPLEX = np.dtype(np.complex64), np.dtype(np.complex128)
DTYPE_ADVICE = "Use bool, an integer type, float16, bfloat16, float32 or float64."


def is_array_dtype(dtype: DType) -> bool:
    """Whether arguments and results can have it. The graph holds a complex array as real, with a last axis of 2."""
    return is_element(dtype) or dtype in _COMPLEX


@functools.lru_cache(maxsize=256)
def is_scalar_type(cls: type) -> bool:
    """Whether it is the NumPy scalar of such a dtype."""
    return issubclass(cls, np.generic) and is_array_dtype(np.dtype(cls))


class ArrayType(NamedTuple):
    """An array argument without its data: `layout` places it in a memory of `span` elements."""

    dtype: DType
    """In native byte order."""
    layout: Layout
    span: int
    shares: int | None = None
    """The first leaf that lies in the same memory, if that is an earlier one. They have the same dtype and span."""
    scalar: bool = False
    """Whether it is a NumPy scalar, and not a 0-d array."""
    writeable: bool = True
    packed: bool = False
    """Whether the caller sends `np.ascontiguousarray(array.transpose(memory_order(layout)))` instead of the span.

    `layout` still holds the array's own strides, which decide between views and copies. It shares no memory.
    """

    @staticmethod
    def dense(spec: Spec) -> ArrayType:
        return ArrayType(spec.dtype, Layout.dense(spec.shape), spec.size)


def memory_order(layout: Layout) -> tuple[int, ...]:
    """The axes from the longest stride to the shortest. An axis of one element, or of stride 0, keeps its place."""
    shape, strides = layout.shape, layout.strides
    moving = [axis for axis in range(len(shape)) if shape[axis] > 1 and strides[axis]]
    ordered = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple([next(ordered) if axis in moving else axis for axis in range(len(shape))])


@dataclass(frozen=True)
class Leaf:
    """An argument: an "array", a Python "int" or "float" whose value is free, or "static"; or a "captured" array."""

    name: str
    kind: str
    type: ArrayType | None = None
    text: str = ""
    """For a static leaf, `static_text` of the value that the graph was traced for."""


def static_text(value: Any) -> str:
    """A static value in words that are the same in every process."""
    if type(value).__repr__ is object.__repr__:
        return f"a {type(value).__qualname__}"
    return getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or repr(value)


@dataclass(frozen=True)
class Step:
    """A host value: the "leaf" at position `operands[0]`, the "constant" `operands[0]`, or a function of others."""

    function: str
    operands: tuple[Any, ...]


def _functions(module: Any, names: str, prefix: str = "") -> dict[str, Callable[..., Any]]:
    return {prefix + name: getattr(module, name) for name in names.split()}


HOST_FUNCTIONS = {
    **_functions(operator, "add sub mul truediv floordiv mod pow neg pos abs invert and_ or_ xor lshift rshift"),
    **_functions(operator, "eq ne lt le gt ge"),
    **_functions(builtins, "int float min max round"),
    **_functions(math, "sqrt exp expm1 log log2 log10 log1p pow fabs floor ceil trunc hypot erf erfc", "math."),
    **_functions(math, "sin cos tan asin acos atan atan2 sinh cosh tanh radians degrees gamma lgamma", "math."),
}


@dataclass(frozen=True)
class Memory:
    """An input that is the memory of a leaf: its whole span or its packed copy, in the input's shape."""

    leaf: int


@dataclass(frozen=True)
class Scalar:
    """An input that is a host value, converted to `dtype`."""

    step: int
    dtype: DType

    def convert(self, values: Sequence[Any]) -> Any:
        """A NumPy scalar. Raises NumPy's OverflowError if an integer does not fit."""
        return self.dtype.type(values[self.step])


@dataclass(frozen=True)
class Constant:
    """An input that is `Traced.constants[position]`."""

    position: int


@dataclass(frozen=True)
class Computed:
    """A result that `layout` picks out of the row-major elements of an output. Several may share one output."""

    output: int
    layout: Layout
    scalar: bool = False
    """Whether NumPy would give a scalar, and not a 0-d array."""
    is_complex: bool = False

    def memory(self, output: Spec) -> Spec:
        """The output's bytes as the elements that `layout` counts."""
        return Spec(output.shape[:-1], np.result_type(output.dtype, np.complex64)) if self.is_complex else output


@dataclass(frozen=True)
class Alias:
    """A result that is a leaf itself, or with a `layout`, a view of the memory that the leaf's own layout refers to."""

    leaf: int
    layout: Layout | None = None


@dataclass(frozen=True)
class Host:
    """A result that is a host value."""

    step: int


@dataclass(frozen=True)
class Fixed:
    """A result that is the same Python object on every call."""

    value: Any


@dataclass(frozen=True)
class Write:
    """An output that is the new contents of the input `Memory(leaf)`, and has that input's spec."""

    leaf: int
    output: int


@dataclass(frozen=True)
class Check:
    """A 0-d bool output that is true if NumPy would have raised the builtin `exception`."""

    output: int
    exception: str
    message: str
    source: Source | None

    def error(self) -> Exception:
        kinds = {kind.__name__: kind for kind in (IndexError, ValueError, OverflowError, ZeroDivisionError)}
        return kinds[self.exception](explained(self.message, self.source))


@dataclass(frozen=True)
class Signature:
    parameters: tuple[str, ...]
    """The name of each argument: those given by position, then those given by keyword."""
    arguments: tuple[Tree, ...]
    """The nesting of each of them."""
    leaves: tuple[Leaf, ...]
    steps: tuple[Step, ...]
    inputs: tuple[Memory | Scalar | Constant, ...]
    """One for each input of the graph."""
    results: tuple[Computed | Alias | Host | Fixed, ...]
    tree: Tree
    writes: tuple[Write, ...]
    checks: tuple[Check, ...]
    """In the order in which NumPy would meet them."""

    def host_values(self, leaves: Sequence[Any]) -> list[Any]:
        """The value of each step, by Python's own arithmetic. It raises what Python raises."""
        values: list[Any] = []
        for step in self.steps:
            if step.function == "leaf":
                values.append(leaves[step.operands[0]])
            elif step.function == "constant":
                values.append(step.operands[0])
            else:
                values.append(HOST_FUNCTIONS[step.function](*[values[operand] for operand in step.operands]))
        return values

    def to_json(self) -> Any:
        """Lists, dicts, strings and numbers. Raises TypeError if a `Fixed` result or a dict's key is anything else."""
        return _encode(self)

    @staticmethod
    def from_json(data: Any) -> Signature:
        """The inverse of `to_json`. Raises ValueError if the data is not a signature."""
        try:
            signature = _decode(data)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"not a signature: {error!r}") from None
        if not isinstance(signature, Signature):
            raise ValueError("not a signature")
        return signature


_CLASSES = (ArrayType, Layout, Source, Tree, Leaf, Step, Memory, Scalar, Constant)
_RECORDS = {cls.__name__: cls for cls in (*_CLASSES, Computed, Alias, Host, Fixed, Write, Check, Signature)}


def _encode(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return {"float": value.hex()}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if type(value) is tuple:
        return [_encode(item) for item in value]
    if type(value) not in _RECORDS.values():
        raise TypeError(f"{value!r} cannot be saved: a signature holds only numbers, strings and None")
    names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value) if f.compare]
    return {type(value).__name__: {name: _encode(getattr(value, name)) for name in names}}


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_decode, data))
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    if tag in ("float", "dtype"):
        return float.fromhex(content) if tag == "float" else as_dtype(content)
    return _RECORDS[tag](**{name: _decode(item) for name, item in content.items()})
