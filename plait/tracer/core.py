"""The few operations on tracers that make nodes. The rest of NumPy is written in terms of these."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import UnsupportedError
from plait.ir.node import Node, Primitive
from plait.ir.primitives import Cast, Concatenate, Elementwise, Gather, Input, Iota, Literal, Reduce
from plait.ir.routines import Scatter, scatter_at
from plait.ir.signature import DTYPE_ADVICE, Constant, is_array_dtype
from plait.ir.spec import BOOL, DTYPES, DType, Layout, Shape, Spec, is_bfloat16, wide_dtype
from plait.tracer import layouts
from plait.tracer.dispatch import NeedsComplex, Symbolic, holds_symbolic
from plait.tracer.known import FIXED
from plait.tracer.memory import index_dtype, strided
from plait.tracer.source import here
from plait.tracer.state import current
from plait.tracer.tracer import Tracer

_SUPPORTED = {dtype: dtype for dtype in DTYPES}
_operation = functools.cache(Elementwise)


def supported(dtype: Any) -> DType:
    """The dtype, if Plait has it."""
    if (found := _SUPPORTED.get(np.dtype(dtype))) is None:
        if is_bfloat16(np.dtype(dtype)):
            return np.dtype(dtype)
        if is_array_dtype(np.dtype(dtype)):
            raise NeedsComplex
        raise UnsupportedError(f"The dtype {np.dtype(dtype)} is not supported.", DTYPE_ADVICE)
    return found


def as_tracer(value: Any, dtype: DType | None = None) -> Tracer:
    """`np.asarray(value, dtype)`, for reading. The result of converting a scalar counts as a scalar."""
    if isinstance(value, Symbolic):
        array = value.as_array(dtype)
    elif isinstance(value, complex) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "c"):
        raise NeedsComplex
    elif isinstance(value, int | float | np.generic):
        return literal(value, np.asarray(value).dtype if dtype is None else dtype)
    elif holds_symbolic(value):
        items = [as_tracer(item, dtype) for item in value]
        if len({item.shape for item in items}) > 1:
            raise ValueError("setting an array element with a sequence. The requested array has an inhomogeneous shape")
        common = np.result_type(*{item.dtype for item in items})
        rows = [cast(item, common) for item in items]
        return concatenate([row.at(layouts.with_rank(row.layout, row.ndim + 1)) for row in rows], 0, "C")
    elif hasattr(value, "__plait_type__"):
        array = current().captures.device_array(value).as_array(dtype)
    elif isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
        raise UnsupportedError(f"A {type(value).__name__} would lose its meaning.", "Convert it with np.asarray first.")
    else:
        return constant(np.asarray(value, dtype))
    return array if dtype is None else cast(array, dtype)


def literal(value: Any, dtype: DType) -> Tracer:
    """A scalar. Raises OverflowError if a Python int does not fit."""
    shared, key = current().shared, (type(value), repr(value), dtype)
    if (found := shared.get(key)) is None or value != value:
        with np.errstate(all="ignore"):
            found = shared[key] = Tracer.of(current().literal(Literal.of(value, supported(dtype))), scalar=True)
    return found


def literal_value(x: Tracer) -> Any:
    """The value of every element, if the contents are a literal; else None."""
    op = x.memory.contents().op
    return op.value if isinstance(op, Literal) else None


def iota(extent: int, axis: int = 0, rank: int = 1) -> Tracer:
    """`arange(extent)` along one axis, in the narrowest dtype that kernels index with."""
    shape = tuple(extent if k == axis else 1 for k in range(rank))
    return Tracer.of(current().emit(Iota(extent, index_dtype(extent))), layouts.dense(shape))


def constant(array: NDArray[Any]) -> Tracer:
    """A new array with the contents that `array` has now. What repeats along an axis is stored once."""
    dtype, order = supported(array.dtype.newbyteorder("=")), layouts.copy_order(layouts.of_array(array), "K")
    whole = array.transpose(order).astype(dtype, copy=False)
    bits = whole.view(f"u{dtype.itemsize}")
    for axis, extent in enumerate(bits.shape):
        rows = np.moveaxis(bits, axis, 0)
        if extent > 1 and np.array_equal(rows[0], rows[-1]) and (rows == rows[:1]).all():
            bits = np.moveaxis(rows[:1], 0, axis)
    if bits.size > 1:
        node = _stored(np.array(bits, order="C").view(dtype))
    else:
        node = literal(bits.view(dtype).flat[0] if bits.size else 0, dtype).node
    node = strided(node, layouts.broadcast(layouts.dense(node.shape), whole.shape))
    return Tracer.of(node, layouts.laid_out(array.shape, order))


def _stored(array: NDArray[Any]) -> Node:
    trace, key = current(), (array.shape, array.dtype, hashlib.blake2b(array.view(np.uint8).data).digest())
    if key not in trace.shared:
        trace.shared[key] = constant_input(f"constant{len(trace.constants)}", Spec(array.shape, array.dtype), array)
    return trace.shared[key]


def constant_input(name: str, spec: Spec, value: Any) -> Node:
    """An input that is always `value`, a dense NumPy array or a device array, which will not change."""
    trace = current()
    node = trace.input(Input(name, spec, "constant"), Constant(len(trace.constants)))
    trace.constants.append(value)
    if isinstance(value, np.ndarray):
        trace.known.provide(node, FIXED, lambda: value)
    return node


@functools.lru_cache(maxsize=1 << 14)
def _result_of(*operands: tuple[Shape, tuple[int, ...]]) -> tuple[Layout, layouts.Order | None]:
    """The layout of a ufunc's result, and its order unless that is C's."""
    try:
        shape = np.broadcast_shapes(*[shape for shape, _ in operands])
    except ValueError:
        shapes = " ".join(str(shape) for shape, _ in operands)
        raise ValueError(f"operands could not be broadcast together with shapes {shapes}") from None
    order = layouts.iteration_order([Layout(*operand) for operand in operands])
    long = [axis for axis in order if shape[axis] != 1]
    return (layouts.dense(shape), None) if long == sorted(long) else (layouts.laid_out(shape, order), order)


def _map(op: Primitive, *operands: Tracer) -> Tracer:
    """An elementwise primitive, applied in its operands' memory order."""
    layout, order = _result_of(*[x.layout[:2] for x in operands])
    nodes = [x.in_order(order) if order and x.shape else x.node for x in operands]
    return Tracer.of(current().emit(op, *nodes), layout, not layout.shape)


def apply(name: str, *operands: Tracer) -> Tracer:
    """A row of `OPERATIONS`, on operands that have its dtypes."""
    return _map(_operation(name), *operands)


def cast(x: Tracer, dtype: DType) -> Tracer:
    """`x` itself if it has the dtype, and else a new array."""
    if x.dtype == dtype:
        return x
    if not x.shape and (value := literal_value(x)) is not None:
        with np.errstate(all="ignore"):
            return literal(value.astype(supported(dtype)), dtype)
    return _map(Cast(supported(dtype)), x)


def copy(x: Tracer, order: str | layouts.Order | None = "K") -> Tracer:
    """A new array, never a scalar."""
    axes = order if isinstance(order, tuple) else layouts.copy_order(x.true_layout, order)
    return Tracer.of(x.in_order(axes), layouts.laid_out(x.shape, axes))


def fresh(x: Tracer) -> Tracer:
    """A copy, as a ufunc that changes nothing would make it."""
    return copy(x) if x.shape else x.snapshot(scalar=True)


def full(shape: Shape, value: Any, dtype: DType) -> Tracer:
    scalar = as_tracer(value, dtype)
    return copy(scalar.at(layouts.broadcast(scalar.layout, shape)), "C")


def select(condition: Tracer, then: Any, otherwise: Tracer) -> Tracer:
    """`np.where`, in the dtype of `otherwise`."""
    return apply("where", condition, as_tracer(then, otherwise.dtype), otherwise)


def widened(x: Tracer) -> Tracer:
    """A half as float32, in which a composite function works so that it rounds once."""
    return cast(x, wide_dtype(x.dtype))


def reduce(combiner: str, x: Tracer, axes: Sequence[int]) -> Tracer:
    """A row of `COMBINERS` over `axes`, which stay with extent 1, in the operand's memory order."""
    order = _result_of(x.layout[:2])[1] or tuple(range(x.ndim))
    node = x.in_order(order)
    if axes:
        node = current().emit(Reduce(combiner, tuple(sorted(map(order.index, axes)))), node)
    return Tracer.of(node, layouts.transposed(layouts.dense(node.shape), layouts.inverse(order)))


def concatenate(parts: Sequence[Tracer], axis: int, order: str = "K") -> Tracer:
    """Arrays of one dtype, joined into a new one."""
    axes = layouts.iteration_order([part.layout for part in parts]) if order == "K" else tuple(range(parts[0].ndim))
    nodes = [part.in_order(axes) for part in [part for part in parts if part.shape[axis]] or parts[:1]]
    node = current().emit(Concatenate(axes.index(axis)), *nodes) if len(nodes) > 1 else nodes[0]
    return Tracer.of(node, layouts.transposed(layouts.dense(node.shape), layouts.inverse(axes)))


def gather(source: Tracer, indices: Sequence[Tracer]) -> Tracer:
    """`source[indices]`, with an index array in range for each axis."""
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    if 0 in shape:
        return Tracer.of(strided(source.node, layouts.dense(shape)))
    order = layouts.iteration_order([source.layout])
    return Tracer.of(current().emit(Gather(), source.in_order(order), *[indices[axis].node for axis in order]))


def scatter(
    combiner: str, base: Tracer, indices: Sequence[Tracer], values: Tracer, where: Tracer | None = None
) -> Tracer:
    """A copy of `base` with `values` at `indices`, which are as for `gather`."""
    order, mask = layouts.iteration_order([base.layout]), None if where is None else where.node
    node = scatter_at(combiner, base.in_order(order), [indices[axis].node for axis in order], values.node, mask, here())
    return Tracer.of(node, layouts.laid_out(base.shape, order))


def tally(bins: Tracer, values: Tracer, count: int) -> Tracer:
    """The sum of the values in each of `count` bins. Other bins are left out."""
    zeros, spread = full((count,), 0, values.dtype), values.at(layouts.broadcast(values.layout, bins.shape))
    return Tracer.of(current().emit(Scatter("sum", 0), zeros.node, bins.node, spread.node)) if bins.size else zeros


def along_axis(routine: Callable[[int], Primitive], x: Tracer, axis: int) -> Tracer:
    """A scan or a sort, given its axis, in the operand's memory order."""
    if x.shape[axis] == 1 or not x.size:
        return copy(x)
    order = layouts.copy_order(x.true_layout, "K")
    return Tracer.of(current().emit(routine(order.index(axis)), x.in_order(order)), layouts.laid_out(x.shape, order))


def require_writeable(target: Any) -> Tracer:
    """The target of a write, if it can be written."""
    if hasattr(target, "__plait_type__"):
        target = as_tracer(target)
    if type(target) is np.ndarray:
        raise UnsupportedError(
            "A traced value cannot be written to an array that was made where the tracer could not see it.",
            "Make it with np.zeros_like(x) or np.array(...), in a function whose source is in a file.",
        )
    if getattr(target, "dtype", BOOL).kind == "c":
        raise NeedsComplex
    if type(target) is not Tracer or target.scalar:
        raise TypeError(f"a {target.__class__.__name__} cannot be written to")
    if not target.writeable:
        raise ValueError("assignment destination is read-only")
    return target


def assign(target: Tracer, value: Any) -> None:
    """`target[...] = value`."""
    source = as_tracer(value, require_writeable(target).dtype)
    shape, strides, offset = source.layout
    while len(shape) > target.ndim and shape[0] == 1:
        shape, strides = shape[1:], strides[1:]
    target.memory.write(target.layout, source.memory, layouts.broadcast(Layout(shape, strides, offset), target.shape))


def deliver(result: Tracer, out: Any) -> Tracer:
    """The result of a function that takes `out=`. Without it, a 0-d result is a scalar."""
    if out is None:
        return result if result.shape else result.snapshot(scalar=True)
    target = require_writeable(out[0] if isinstance(out, tuple) else out)
    if target.shape != result.shape:
        raise ValueError(f"the output has shape {target.shape}, but the result has shape {result.shape}")
    assign(target, result)
    return target


def check(failed: Tracer, exception: type[Exception], message: str) -> None:
    """Raise if any element of `failed` is true: now if that is fixed, and else when the program has run."""
    if (active := current().active) is not None:
        failed = apply("bitwise_and", failed, active)
    if failed.fixed():
        if failed.value().any():
            raise exception(message)
    elif failed.size:
        node = strided(reduce("or", cast(failed, BOOL), range(failed.ndim)).memory.node, layouts.dense(()))
        current().check((exception.__name__, message, here()), node)
