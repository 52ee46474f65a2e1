"""The transpose of a view: each element of the operand gets the sum of those that show it.

A scatter would always do, but fuses with nothing. So the view's index map is undone with sums, padding and other views.
"""

import itertools
import math
from collections.abc import Sequence

from plait.ir import build
from plait.ir.index import Index, Op, Point, Var, axes_of, flatten
from plait.ir.node import Node
from plait.ir.primitives import Iota
from plait.ir.routines import scatter_at
from plait.ir.spec import INT64, Shape
from plait.tracer.memory import view
from plait.tracer.transforms.cotangents import Cotangent, total
from plait.tracer.transforms.nodes import accumulating, emit, full, padded, placed, replaced, sliced, summed
from plait.tracer.transforms.windows import Run, without_overlap

_MOST_PIECES = 4
"""Into how many parts an axis is cut, at most, for an index that is linear in each."""


def transposed(x: Node, index: Point, shape: Shape) -> Node:
    """The array of `shape` whose element at `index` is the sum of the elements of `x` with that index."""
    if not x.size:
        return full(shape, 0, x.dtype)
    used = {var.name for each in index for var in each.free}
    x, address = summed(x, set(range(len(x.shape))) - used), flatten(index, shape)
    if x.size == math.prod(shape) and address == flatten(axes_of(x.shape), x.shape):
        return build.reshape(x, shape)
    if all(map(_is_linear, index)) and sum(len(each.terms) for each in index) == len(used):
        found = _strided(x, index, shape)
    elif _is_linear(address):
        found = (flat := _strided(x, (address,), (math.prod(shape),))) and build.reshape(flat, shape)
    else:
        found = _piecewise(x, index, shape)
    return found or _scattered(x, address, shape)


def _is_linear(index: Index) -> bool:
    return all(isinstance(atom, Var) for atom in index.terms)


def _strided(x: Node, index: Point, shape: Shape) -> Node | None:
    """For linear indices that share no variable: slices, transposes, diagonals and windows."""
    if (found := without_overlap(x, index)) is None:
        return None
    (x, axes), starts, steps = found, [], []
    for axis, ((start, runs), extent) in enumerate(zip(axes, shape, strict=True)):
        x, step = _merged(x, axis, runs)
        x = sliced(x, axis, 0, min(x.shape[axis], (extent - 1 - start) // step + 1))  # The rest is padding.
        starts.append(start)
        steps.append(step)
    return placed(x, shape, starts, steps)


def _merged(x: Node, axis: int, runs: Sequence[Run]) -> tuple[Node, int]:
    """The axes of `x` from `axis` on, one for each run, as one axis with zeros in the gaps; and its step."""
    if not runs:
        return build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])), 1
    step = runs[-1].stride
    for at, outer in reversed(list(enumerate(runs[:-1], axis))):
        unit = math.gcd(outer.stride, step)
        length = outer.stride // unit
        x = sliced(x, at + 1, 0, min(x.shape[at + 1], (outer.stride - 1) // step + 1))
        x = padded(x, at + 1, length, 0, step // unit)
        x, step = build.reshape(x, (*x.shape[:at], x.shape[at] * length, *x.shape[at + 2 :])), unit
    return x, step


def _piecewise(x: Node, index: Point, shape: Shape) -> Node | None:
    """For an index that divides, wraps or clamps an axis: that axis is split in two, or cut where the index jumps."""
    for atom in (atom for each in index for atom in each.atoms() if isinstance(atom, Op) and _is_linear(atom.inner)):
        for var, stride in atom.inner.terms.items():
            assert isinstance(var, Var)
            period = atom.n // math.gcd(atom.n, stride)
            aligned = atom.kind != "clamp" and (atom.inner.offset % atom.n < abs(stride) or stride < 0)
            if aligned and 1 < period < var.extent:
                return _in_periods(x, index, shape, var, period)
        if len(atom.inner.free) == 1 and (cuts := _cuts(atom)):
            (var,) = atom.inner.free
            pieces = [_piece(x, index, shape, var, start, stop) for start, stop in itertools.pairwise(cuts)]
            return total(list(map(Cotangent, pieces))).value
    return None


def _axis_of(var: Var) -> int:
    assert isinstance(var.name, int)
    return var.name


def _in_periods(x: Node, index: Point, shape: Shape, var: Var, period: int) -> Node:
    axis, whole = _axis_of(var), var.extent // period * period
    if whole < var.extent:
        pieces = [_piece(x, index, shape, var, *ends) for ends in ((0, whole), (whole, var.extent))]
        return total(list(map(Cotangent, pieces))).value
    split = build.reshape(x, replaced(x.shape, axis, whole // period, period))
    at = axes_of(split.shape)
    old = (*at[:axis], at[axis] * period + at[axis + 1], *at[axis + 2 :])
    values = {Var(k, extent): new for k, (extent, new) in enumerate(zip(x.shape, old, strict=True))}
    return transposed(split, tuple(each.substitute(values) for each in index), shape)


def _piece(x: Node, index: Point, shape: Shape, var: Var, start: int, stop: int) -> Node:
    values = {var: Index.of(Var(var.name, stop - start)) + start}
    part = sliced(x, _axis_of(var), start, stop - start)
    return transposed(part, tuple(each.substitute(values) for each in index), shape)


def _cuts(atom: Op) -> list[int] | None:
    """The ends of the ranges of its one variable in which an atom is linear, if they are few."""
    inner, (var,) = atom.inner, atom.inner.free
    first, last = inner.low // atom.n + 1, inner.high // atom.n
    if atom.kind != "clamp" and last - first >= _MOST_PIECES - 1:
        return None
    jumps = (0, atom.n) if atom.kind == "clamp" else range(first * atom.n, last * atom.n + 1, atom.n)
    stride = inner.terms[var]
    places = [-((inner.offset - at) // stride) if stride > 0 else (inner.offset - at) // -stride + 1 for at in jumps]
    inside = sorted({place for place in places if 0 < place < var.extent})
    return [0, *inside, var.extent] if inside else None


def _scattered(x: Node, address: Index, shape: Shape) -> Node:
    size = math.prod(shape)
    addresses = view(emit(Iota(size, INT64)), x.shape, (address,))
    flat = accumulating(lambda wide: scatter_at("sum", full((size,), 0, wide.dtype), [addresses], wide), x)
    return build.reshape(flat, shape)
