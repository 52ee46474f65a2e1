"""Subscripts, and the idioms with masks whose meaning has a fixed shape: `a[m] = g(a[m])` and `a[m].mean()`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plait.ir.combiners import COMBINERS
from plait.ir.node import Node
from plait.ir.primitives import Input
from plait.ir.spec import BOOL, INT64, DType
from plait.tracer import core
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import (
    IMPLEMENTATIONS,
    INTERCEPTORS,
    NeedsComplex,
    data_dependent_shape,
    dispatch,
    implements,
)
from plait.tracer.scalars import DeviceScalar
from plait.tracer.state import current
from plait.tracer.surface.indexing import Key, placed, read, write
from plait.tracer.surface.reductions import axes_in
from plait.tracer.tracer import ArrayLike, Tracer

_ELEMENTWISE = {operator.pow, np.where, np.clip, np.round, np.around, np.copy, np.ndarray.copy, np.ndarray.astype}
_ELEMENTWISE |= {np.zeros_like, np.ones_like, np.full_like, np.nan_to_num}
_EXTREMES = {np.max: "max", np.amax: "max", np.min: "min", np.amin: "min"}
_REDUCTIONS = {np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_EXTREMES}
_COUNTING = {np.bincount, np.histogram, np.median, np.nanmedian, np.quantile, np.nanquantile}
_COUNTING |= {np.percentile, np.nanpercentile}
"""Functions that take a selection apart themselves, with `with_mask`."""
_WRITERS = {operator.setitem, np.copyto, np.putmask, np.fill_diagonal, np.ndarray.fill, np.ndarray.sort}
_WRITERS |= {np.put, np.put_along_axis, np.ndarray.put, np.ndarray.partition}


class Selection(ArrayLike):
    """`a[mask]`, with nothing taken out: `data` has the whole axis, of which `mask` says what counts."""

    __slots__ = ("axis", "coordinate", "data", "mask")
    scalar = False

    def __init__(self, data: Tracer, mask: Tracer, axis: int, coordinate: int | None = None) -> None:
        self.data, self.mask = data, mask
        self.axis = axis
        """Counted from the end, so that it is the same after broadcasting."""
        self.coordinate = coordinate
        """Which of the arrays of `np.nonzero(mask)` this is, if it is one."""

    @property
    def active(self) -> Tracer:
        """The mask in a shape that broadcasts against `data`."""
        return self.mask.reshape(-1, *[1] * (-1 - self.axis))

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.data.ndim

    def __len__(self) -> int:
        return len(self.as_array())

    def as_array(self, dtype: DType | None = None) -> Tracer:
        if not self.mask.knowable():
            raise data_dependent_shape("a selection by a mask")
        return np.take(self.data, np.flatnonzero(self.mask.value()), self.axis)

    def knowable(self) -> bool:
        return self.mask.knowable() and self.data.knowable()

    def value(self) -> Any:
        return self.as_array().value()

    @property
    def shape(self) -> tuple[Any, ...]:
        extents = list(self.data.shape)
        extents[self.axis] = DeviceScalar(self.mask.sum(), int)
        return tuple(extents)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<traced selection of {self.dtype}>"

    def goes_with(self, value: Any) -> bool:
        """Whether a value broadcasts against this, however many elements the mask picks."""
        if type(value) is Selection:
            return value.axis == self.axis and _same(value.mask.node, self.mask.node)
        shape = as_tracer(value).shape if isinstance(value, np.ndarray | list | tuple) else ()
        return len(shape) < -self.axis or shape[self.axis] == 1


def _same(first: Node, second: Node) -> bool:
    """Whether two nodes are the same expression, as the two masks of `a[a > 0] = b[a > 0]` are."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is not b and pair not in seen:
            if a.op != b.op or isinstance(a.op, Input) or len(a.args) != len(b.args):
                return False
            seen.add(pair)
            pending += zip(a.args, b.args, strict=True)
    return True


def _data(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_data, value))
    return value.data if type(value) is Selection else value


def with_mask(a: Any, *others: Any) -> tuple[Any, ...]:
    """For a selection from a vector: the mask, the whole vector, and the same for what goes with it. Else no mask."""
    if (
        type(a) is Selection
        and a.ndim == 1
        and all(x is None or (type(x) is Selection and a.goes_with(x)) for x in others)
    ):
        return a.active, a.data, *_data(others)
    return None, a, *others


def _select(view: Tracer, axis: int, mask: Tracer) -> Selection:
    shape = (*view.shape[:axis], mask.size, *view.shape[axis + mask.ndim :])
    return Selection(view.reshape(shape, copy=True), mask.snapshot(), axis - len(shape))


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    mask = core.cast(as_tracer(a), BOOL).snapshot()
    if not mask.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    if mask.fixed():
        return tuple(map(as_tracer, np.nonzero(mask.value())))
    grids = [np.broadcast_to(core.iota(n, k, mask.ndim), mask.shape) for k, n in enumerate(mask.shape)]
    return tuple(Selection(grid.astype(INT64).ravel(), mask, -1, k) for k, grid in enumerate(grids))


implements(np.flatnonzero)(lambda a: nonzero(np.ravel(a))[0])


def _as_mask(x: Tracer, key: Any) -> Any:
    """A key that is the arrays of `np.nonzero(mask)` means what the mask does."""
    items = key if type(key) is tuple else (key,)
    if not items or type(first := items[0]) is not Selection or x.shape[: first.mask.ndim] != first.mask.shape:
        return key
    rank = first.mask.ndim
    whole = [type(item) is Selection and item.mask is first.mask and item.coordinate for item in items[:rank]]
    return (first.mask, *items[rank:]) if all(map(operator.is_, whole, range(rank))) and len(whole) == rank else key


@implements(operator.getitem)
def getitem(a: Any, key: Any) -> Any:
    x = as_tracer(a)
    key = _as_mask(x, key)
    items = key if type(key) is tuple else (key,)
    if items and type(first := items[0]) is Selection and first.dtype != BOOL and not first.mask.fixed():
        indices = [item for item in items if type(item) is not slice]
        if all(type(item) is int or (type(item) is Selection and first.goes_with(item)) for item in indices):
            return _look_up(x, items, first)
    parts = Key(x, key)
    if parts.mask is None or parts.mask[1].fixed() or parts.place != parts.mask[0]:
        return read(parts)
    return _select(parts.view, *parts.mask)


def _look_up(x: Tracer, items: tuple[Any, ...], first: Selection) -> Selection:
    """`table[index[mask]]`. What is masked off reads element 0."""
    key = tuple(core.select(~first.active, 0, item.data) if type(item) is Selection else item for item in items)
    data, rank = x[key], max(item.ndim for item in items if type(item) is Selection)
    return Selection(data, first.mask, rank + first.axis - data.ndim)


def unmasked(x: Tracer, key: Any, value: Any) -> tuple[Any, Any, Tracer | None]:
    """For `x[index[mask]] = value[mask]`: the whole key and value, and which of them count. Others stay as they are."""
    items = key if type(key) is tuple else (key,)
    first = next((item for item in items if type(item) is Selection), None)
    if first is None or first.mask.fixed():
        return key, value, None
    rest = x.ndim - len(items)
    rows = Selection(first.data, first.mask, -1 - rest)
    selections = [item for item in items if type(item) is not int]
    if not all(type(s) is Selection and s.ndim == 1 and s.dtype != BOOL and first.goes_with(s) for s in selections):
        return key, value, None
    if not rows.goes_with(value):
        return key, value, None
    whole = tuple(item if type(item) is int else core.select(~first.active, 0, item.data) for item in items)
    return whole, _data(value), rows.active


@implements(operator.setitem)
def setitem(a: Any, key: Any, value: Any) -> None:
    x = core.require_writeable(a)
    key, value, where = unmasked(x, _as_mask(x, key), value)
    parts = Key(x, key)
    if where is not None:
        return core.assign(
            parts.view, core.scatter("set", parts.view, *placed(parts, as_tracer(value, x.dtype)), where)
        )
    if parts.mask is None or parts.place != parts.mask[0]:
        return write(parts, value)
    (axis, mask), view = parts.mask, parts.view
    old = _select(view, axis, mask)
    if not old.goes_with(value):
        return write(parts, value)
    new = np.broadcast_to(as_tracer(_data(value), x.dtype), old.data.shape).reshape(view.shape)
    return core.assign(view, core.select(mask[(..., *[None] * (view.ndim - axis - mask.ndim))], new, view))


def _elementwise(function: Any, first: Selection, args: Any, keywords: Mapping[str, Any], targets: Any) -> Any:
    with current().only(first.active):
        result = dispatch(function, _data(args), {name: _data(value) for name, value in keywords.items()})
    if getattr(result, "dtype", BOOL).kind == "c":
        raise NeedsComplex
    for target in [*targets, *args[getattr(function, "nin", len(args)) :]]:
        target.coordinate = None
    if len(targets) == 1:
        return targets[0]
    if type(result) is tuple:
        return tuple(Selection(part, first.mask, first.axis) for part in result)
    return Selection(result, first.mask, first.axis)


def _reduction(function: Any, x: Selection, axis: Any = None, **keywords: Any) -> Any:
    axes, masked = axes_in(x.data, axis), x.ndim + x.axis
    if masked not in axes:
        dropped = 0 if keywords.get("keepdims") else sum(k > masked for k in axes)
        return Selection(function(x.data, axis, **keywords), x.mask, x.axis + dropped)
    if function in _EXTREMES and "initial" not in keywords:
        if math.prod(x.data.shape[k] for k in axes) == 0:
            return function(x.data, axis)
        core.check(~x.mask.any(), ValueError, "zero-size array to a reduction operation which has no identity")
        worst = COMBINERS[_EXTREMES[function]].identity[0]
        keywords["initial"] = _EXTREMES[function] == "min" if x.dtype == BOOL else worst(x.dtype)
    return function(x.data, axis, where=x.active, **keywords)


def _keeps_rows(x: Selection, key: Any) -> bool:
    """Whether a key is `[:, ...]`, and leaves that axis in front."""
    if type(key) is not tuple or x.axis != -x.ndim or type(key[0]) is not slice or key[0] != slice(None):
        return False
    parts = Key(x.data, key)
    return not parts.picks or (parts.place > 0 and all(index.dtype != BOOL for index in parts.picks.values()))


def _dot(a: Any, b: Any) -> Any:
    return np.sum(product := a * b, dtype=product.dtype)


# What these functions mean if their arguments are one-dimensional selections.
_OF_VECTORS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.dot, np.vdot, np.inner, np.matmul), _dot),
    np.ravel: lambda a: a,
    np.count_nonzero: lambda a: np.sum(a != 0),
    np.linalg.norm: lambda x: np.sqrt(_dot(x * 1.0, x)),
}


def _intercept(function: Any, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    first, out = next(arg for arg in args if type(arg) is Selection), keywords.get("out", ())
    targets = out if type(out) is tuple else (out,)
    is_at = function in IMPLEMENTATIONS and getattr(function, "__name__", "") == "at"
    if function in _ELEMENTWISE or (isinstance(function, np.ufunc) and not function.signature):
        others = [value for name, value in keywords.items() if name != "out"]
        fits = all(type(target) is Selection for target in targets) and (function is not np.where or args[1:])
        if fits and all(map(first.goes_with, [*args, *targets, *others])):
            return _elementwise(function, first, args, keywords, targets)
    elif function in _REDUCTIONS and len(args) <= 2 and not {"out", "where", "mean"} & set(keywords):
        return _reduction(function, *args, **keywords)
    elif function in (np.asarray, np.asanyarray) and len(args) + len(keywords) == 1:
        return first
    elif function in _OF_VECTORS and not keywords and all(type(arg) is Selection and arg.ndim == 1 for arg in args):
        return _OF_VECTORS[function](*args)
    elif function is operator.getitem and args[0] is first and _keeps_rows(first, args[1]):
        data = first.data[args[1]]
        return Selection(data, first.mask, -data.ndim)
    elif (function in (operator.getitem, operator.setitem) or is_at) and type(args[0]) is not Selection:
        return IMPLEMENTATIONS[function](*args)
    elif function in _COUNTING:
        return IMPLEMENTATIONS[function](*args, **keywords)
    # A mask that can be known picks a fixed shape after all. What it picks is a copy, to which a write would be lost.
    if any(type(target) is Selection for target in targets) or (args[0] is first and (is_at or function in _WRITERS)):
        raise data_dependent_shape("a selection by a mask")
    return dispatch(function, tuple(arg.as_array() if type(arg) is Selection else arg for arg in args), keywords)


INTERCEPTORS[Selection] = _intercept
