"""The stand-in for an ndarray or a NumPy scalar: a layout over a mutable base."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from plait.errors import SideEffectError, TracedBranchError
from plait.ir.node import Node
from plait.ir.spec import DType, Layout, Shape, Shaped, Spec
from plait.tracer import layouts
from plait.tracer.dispatch import Symbolic, dispatch
from plait.tracer.known import FIXED, UNKNOWN
from plait.tracer.memory import Base

SAME_AS_FUNCTIONS = {
    name: getattr(np, name)
    for names in (
        "all any argmax argmin max mean min prod std sum var clip conj conjugate round dot trace choose",
        "diagonal ravel repeat squeeze swapaxes take argpartition argsort cumprod cumsum nonzero searchsorted",
    )
    for name in names.split()
}


class ArrayLike(Symbolic, NDArrayOperatorsMixin):
    """The operators and methods of an ndarray, each as a call of a NumPy function."""

    __slots__ = ()
    scalar: bool

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees."""
        return self.dtype.type if self.scalar else np.ndarray

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        member = SAME_AS_FUNCTIONS.get(name) or getattr(np.ndarray, name)
        if not callable(member):
            return dispatch(member, (self,), {})
        return lambda *args, **keywords: dispatch(member, (self, *args), keywords)

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, (self, key, value), {})

    def __pow__(self, other: Any) -> Any:
        return dispatch(operator.pow, (self, other), {})

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy("K")

    __copy__ = __deepcopy__


class Tracer(Shaped, ArrayLike):
    __slots__ = ("layout", "memory", "scalar", "writeable")

    def __init__(self, memory: Base, layout: Layout, scalar: bool = False, writeable: bool = True) -> None:
        self.memory = memory
        self.layout = layout
        self.scalar = scalar
        """Whether it stands for a NumPy scalar, which never changes."""
        self.writeable = writeable

    @staticmethod
    def of(node: Node, layout: Layout | None = None, scalar: bool = False) -> Tracer:
        """A new array with the contents of `node`."""
        return Tracer(Base(node), layout or layouts.dense(node.shape), scalar)

    @property
    def node(self) -> Node:
        """The current contents."""
        return self.memory.read(self.layout)

    def in_order(self, order: layouts.Order) -> Node:
        """The current contents with the axes in this order."""
        return self.memory.read(layouts.transposed(layouts.with_rank(self.layout, len(order)), order))

    def at(self, layout: Layout, writeable: bool = True) -> Tracer:
        """A view."""
        if self.scalar:
            return Tracer(Base(self.memory.contents()), layout, not layout.shape, writeable)
        return Tracer(self.memory, layout, False, writeable and self.writeable)

    def snapshot(self, scalar: bool = False) -> Tracer:
        """A copy that keeps the strides, and costs no node."""
        return Tracer(Base(self.memory.contents()), self.layout, scalar)

    @property
    def true_layout(self) -> Layout:
        """The layout that NumPy's array would have, which differs from `layout` where an argument was packed."""
        original = self.memory.original
        return self.layout if original is None else layouts.unpacked(self.layout, original)

    def fixed(self) -> bool:
        """Whether the contents depend on constants alone."""
        return self.memory.trace.known.level(self.memory.contents()) == FIXED

    def knowable(self) -> bool:
        return self.memory.trace.known.level(self.node) != UNKNOWN

    def value(self) -> Any:
        known = self.memory.trace.known
        if not self.knowable():
            names = ", ".join(f"`{name}`" for name in known.unknown_inputs(self.node)[:4])
            raise TracedBranchError(
                f"Python needs a value that depends on the contents of {names}, which are not known while tracing.",
                "For a branch, use np.where(condition, a, b) or plait.cond; for a conversion, .astype(). "
                "For a size or a count, pass a Python int.",
            )
        value = known.value(self.node)
        return value[()] if self.scalar else np.array(value, order="C")

    def as_array(self, dtype: DType | None) -> Tracer:
        return self

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if any(array is self for array in self.memory.trace.arrays.values()):
            raise SideEffectError("The shape of the caller's array cannot be set.", "Use `a = a.reshape(shape)`.")
        self.layout = self.reshape(shape, copy=False).layout

    @property
    def dtype(self) -> DType:
        return self.memory.node.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self.true_layout.strides)

    @property
    def flags(self) -> _Flags:
        c, f = (layouts.is_contiguous(self.true_layout, order) for order in "CF")
        return _Flags(c_contiguous=c, contiguous=c, f_contiguous=f, writeable=self.writeable and not self.scalar)

    def __hash__(self) -> int:
        if not self.scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self.value())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value()) if digits is None else np.round(self, digits)

    def __floor__(self) -> int:
        return math.floor(self.value())

    def __ceil__(self) -> int:
        return math.ceil(self.value())

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np

    def __format__(self, spec: str) -> str:
        # Printing a captured array must not tie the trace to its contents.
        return format(self.value(), spec) if self.fixed() or (self.scalar and self.knowable()) else repr(self)

    def __repr__(self) -> str:
        return f"<traced {Spec(self.shape, self.dtype)}>"


class _Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> bool:
        return getattr(self, name.lower())

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("the flags of a traced array cannot be set")


def _augmented(name: str) -> Callable[[ArrayLike, Any], Any]:
    in_place = getattr(NDArrayOperatorsMixin, f"__i{name}__")

    @functools.wraps(in_place)
    def method(self: ArrayLike, other: Any) -> Any:
        # Python then falls back on the plain operator and binds the name anew, as it does for a NumPy scalar.
        return NotImplemented if self.scalar else in_place(self, other)

    return method


for _name in "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or".split():  # noqa: SIM905
    setattr(ArrayLike, f"__i{_name}__", _augmented(_name))
