"""Hypothesis strategies for arrays of every dtype and layout that Plait takes."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from plait.ir import spec
from plait.ir.spec import Shape, as_dtype, finfo, is_float, kind_of

try:
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("plait.testing.strategies needs Hypothesis: pip install hypothesis") from error

DTYPES = (*spec.DTYPES, as_dtype("bfloat16")) if importlib.util.find_spec("ml_dtypes") else spec.DTYPES
SIDES = (1, 2, 3, 4, 5, 7, 13)

dtypes = st.sampled_from(DTYPES)
float_dtypes = st.sampled_from([dtype for dtype in spec.DTYPES[::-1] if dtype.kind == "f"])
seeds = st.integers(0, 2**32 - 1)


def shapes(min_dims: int = 0, max_dims: int = 3, sides: Sequence[int] = (*SIDES, 0)) -> st.SearchStrategy[Shape]:
    return st.lists(st.sampled_from(sides), min_size=min_dims, max_size=max_dims).map(tuple)


@st.composite
def broadcastable(draw: st.DrawFn, shape: Shape) -> Shape:
    """A shape that broadcasts to `shape`."""
    return tuple(draw(st.sampled_from([n, n, 1])) for n in shape[draw(st.sampled_from([0, *range(len(shape) + 1)])) :])


def special_values(dtype: DTypeLike) -> NDArray[Any]:
    """The values of a dtype at which operations most often go wrong."""
    own: Any = np.dtype(dtype)
    if own.kind == "b":
        return np.array([False, True])
    if kind_of(own) in "fc":
        ends = finfo(own)
        sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 100, np.inf, ends.max, ends.tiny, ends.smallest_subnormal], own)
        return np.concatenate([sizes, -sizes, np.array([np.nan], own)])
    limits = np.iinfo(own)
    values = {0, 1, 2, 3, 7, -1, -2, -7, limits.bits - 1, limits.bits, limits.min, limits.min + 1, limits.max}
    return np.array(sorted(value for value in values if value >= limits.min), own)


def small_values(rng: np.random.Generator, shape: Shape, dtype: DTypeLike, special: bool = False) -> NDArray[Any]:
    """Small whole numbers, whose sums and products are exact. With `special`, a quarter are special values."""
    kind = np.dtype(dtype).kind
    values = np.array(rng.integers(0 if kind in "bu" else -4, 2 if kind == "b" else 5, shape)).astype(dtype)
    return np.where(rng.random(shape) < 0.25, rng.choice(special_values(dtype), shape), values) if special else values


@st.composite
def laid_out(draw: st.DrawFn, array: NDArray[Any]) -> NDArray[Any]:
    """The same values, with axes in any order, reversed or spaced out in memory."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in order]
    memory = np.zeros([array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], array.dtype)
    key: Any = (*[slice(None, None, step) for step in steps], ...)
    view = memory[key].transpose(np.argsort(order).astype(int))
    view[...] = array
    return view


def _drawn(draw: st.DrawFn, value: Any) -> Any:
    return draw(value) if isinstance(value, st.SearchStrategy) else value


@st.composite
def arrays(
    draw: st.DrawFn, shape: Any = None, dtype: Any = dtypes, special: bool = False, fractions: bool = False
) -> NDArray[Any]:
    """An array of `small_values` with any strides. `shape` and `dtype` are values or strategies.

    With `fractions`, each float has a random number below 1 added to it.
    """
    shape, dtype = _drawn(draw, shapes() if shape is None else shape), np.dtype(_drawn(draw, dtype))
    values = small_values(rng := np.random.default_rng(draw(seeds)), shape, dtype, special)
    if fractions and is_float(dtype):
        values += rng.random(shape).astype(dtype)
    return draw(laid_out(values))


@st.composite
def arguments(
    draw: st.DrawFn, *axes: str, dtype: Any = float_dtypes, sides: Sequence[int] = SIDES, **values: bool
) -> tuple[NDArray[Any], ...]:
    """`arrays` of one dtype, whose shapes are written as in `arguments("m k", "k 3")`. A name has one extent."""
    names = [text.replace(",", " ").split() for text in axes]
    distinct, dtype = dict.fromkeys(name for each in names for name in each), _drawn(draw, dtype)
    extents = {name: int(name) if name.isdecimal() else draw(st.sampled_from(sides)) for name in distinct}
    return tuple(draw(arrays(tuple(extents[name] for name in each), dtype, **values)) for each in names)
