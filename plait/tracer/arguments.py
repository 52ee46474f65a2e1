"""The way in: the stand-in for each leaf of a call."""

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from plait.ir.primitives import Input
from plait.ir.signature import ArrayType, Leaf, Memory, memory_order
from plait.ir.spec import Shape, Spec
from plait.tracer import core, layouts
from plait.tracer.memory import Base
from plait.tracer.pairs import Complex, halves, part_dtype
from plait.tracer.state import current
from plait.tracer.tracer import Tracer
from plait.tracer.versions import signature_of


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """The names of the first `count` arguments."""
    try:
        parameters = list(signature_of(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return named + [f"{rest}[{k}]" for k in range(count - len(named))]


def memory_shape(array: ArrayType) -> Shape:
    """The shape of the dense input that holds an array, chosen so that the array is a plain view of it."""
    ordered = layouts.transposed(array.layout, memory_order(array.layout))
    if array.packed or math.prod(ordered.shape) == array.span:
        return ordered.shape
    return layouts.shape_around(ordered, array.span) if array.span else (0,)


def array_leaf(name: str, kind: str, array: ArrayType) -> Any:
    """Add a leaf that is an array, and give its stand-in."""
    trace, layout = current(), array.layout
    position, is_complex = len(trace.leaves), array.dtype.kind == "c"
    trace.leaves.append(Leaf(name, kind, array))
    if array.shares is not None:
        bases = bases_of(trace.arrays[array.shares])
    else:
        shape = (*memory_shape(array), 2) if is_complex else memory_shape(array)
        dtype = core.supported(part_dtype(array.dtype) if is_complex else array.dtype)
        node = trace.input(Input(name, Spec(shape, dtype)), Memory(position))
        bases = list(map(Base, halves(node))) if is_complex else [Base(node, position)]
        for base in bases:
            base.depth = 0  # A captured array is older than the function that first reads it.
        trace.initial[position] = [base.node for base in bases]
    if array.packed:
        order = memory_order(layout)
        for base in bases:
            base.original = layouts.transposed(layout, order)
        layout = layouts.laid_out(layout.shape, order)
    parts = [Tracer(base, layout, array.scalar, array.writeable) for base in bases]
    trace.arrays[position] = Complex(*parts) if is_complex else parts[0]
    return trace.arrays[position]


def bases_of(array: Tracer | Complex) -> list[Base]:
    return [part.memory for part in getattr(array, "parts", [array])]


def type_alone(array: NDArray[Any]) -> ArrayType:
    """The type of a NumPy array that shares memory with no other leaf. It is packed unless it is dense already."""
    layout = layouts.of_array(array)
    dense = array.dtype.isnative and array.flags.aligned and array.transpose(memory_order(layout)).flags.c_contiguous
    return ArrayType(
        array.dtype.newbyteorder("="), layout, array.size, writeable=array.flags.writeable, packed=not dense
    )
