"""Hypothesis strategies for whole programs whose results are exact in any order of arithmetic."""

import itertools
import linecache
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from plait.ir.spec import as_dtype
from plait.testing.strategies import arrays, broadcastable, shapes

BFLOAT16 = as_dtype("bfloat16")

_counter = itertools.count()


def define(source, **names):
    """Run source code as a module whose file the tracer can read, and give its globals."""
    file = f"<program {next(_counter)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"np": np, "__name__": "program", **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace


@dataclass(frozen=True, repr=False)
class Program:
    source: str
    function: Callable
    arguments: tuple[np.ndarray, ...]
    """The function may write to them, and they may overlap. Only the signs of zeros may differ between evaluations."""

    def __repr__(self):
        inputs = [f"# {x.dtype}{list(x.shape)}, strides {x.strides}: {x.tolist()}" for x in self.arguments]
        return "\n".join(["", *inputs, self.source])


_LIMIT = 128
"""No value is greater, so that a product of two, summed along an axis, is exact in float32."""

# In a template, `x` is any array, `y` and `z` are other arrays, `v` and `w` are views of `x` of one shape.
_EXPRESSIONS = """
    {x} + {y}; {x} - {z}; {x} * {y}; {v} + {w}; {v} * 2 - {w}; np.maximum({x}, {y}); abs({x}) - 1; -{x}; {x} // 2
    {x} % 3; {x} > {y}; np.where({x} > 0, {y}, {x}); np.clip({x}, -2, 3); {x}.astype(np.{dtype}); {x}.copy()
    {x}.sum({axis}); {x} - {x}.max({axis}, keepdims=True); {x}.min(); {x}.argmax({axis}); ({x} > 0).any({axis})
    ({x} * {y}).sum({axis}, keepdims=True); {x} @ {x}.mT; {x} @ {y}; {x}[..., None] - {y}[..., None, :]
    {x}{key}; {v}; {x}.T; {x}.swapaxes({axis}, -1); {x}.reshape({shape}); {x}.ravel(); np.flip({x}, {axis})
    np.concatenate([{x}, {x} + 1], {axis}); np.stack([{v}, {w}], {axis}); np.roll({x}, 2, {axis}); np.pad({x}, 1)
    np.take({x}, {z}.ravel()[:3].astype(int) % {x}.shape[{axis}], {axis}); {x}[{x} > 0].sum(); np.zeros_like({x})
    np.ones({x}.shape, np.{dtype}); np.arange({x}.size).reshape({x}.shape) % 5
"""
_WRITES = """
    {x}{key} = 3; {x}[...] = {y}; {v} = {w}; {v} += {w}; {v} = {w} * 2; {x} -= {y}; {x}{key} *= -1
    {x}[{x} > 1] = 0; {x}[{x} < 0] += 1; np.add({w}, 1, out={v}); np.negative({x}, out={x}, where={y} > 0)
    {x}[...] = {x}.T; {x}[{z}.ravel()[0].astype(int) % len({x})] += 1; for _ in range(3): {v} = {w} + 1
"""


def _templates(text):
    return [template.strip() for line in text.strip().splitlines() for template in line.split(";")]


def _slice(rng, extent, count, steps=(1, 1, 1, -1, 2)):
    """A slice that picks `count` elements."""
    step = rng.choice([step for step in steps if (count - 1) * abs(step) < extent])
    if count == 0:
        return "0:0"
    start = rng.randrange(extent - (count - 1) * abs(step))
    stop = start + (count - 1) * abs(step) + 1
    return f"{start}:{stop}:{step}" if step > 0 else f"{stop - 1}:{start - 1 if start else ''}:-1"


def _fields(rng, variables, dtypes):
    """Something for each name in a template."""
    names = list(variables)
    x = rng.choice(names[-3:] + names)
    shape = variables[x].shape
    fitting = [
        k for k in names if all(n in (1, m) for n, m in zip(variables[k].shape[::-1], shape[::-1], strict=False))
    ]
    counts = [rng.choice([n, max(n - 1, 0), max(n - 2, min(n, 1)), (n + 1) // 2]) for n in shape]
    # NumPy mishandles an assignment between overlapping vectors whose strides differ in size.
    steps = (1, 1, -1) if len(shape) == 1 else (1, 1, 1, -1, 2)
    v, w = (", ".join([*[_slice(rng, *pair, steps) for pair in zip(shape, counts, strict=True)], "..."]) for _ in "vw")
    key = [
        rng.choice([_slice(rng, n, m), ":", str(rng.randint(-n, n)), "None, :"])
        for n, m in zip(shape, counts, strict=True)
    ]
    size = math.prod(shape)
    return {
        "x": x,
        "y": rng.choice(fitting),
        "z": rng.choice(names),
        "v": f"{x}[{v}]",
        "w": f"{x}[{w}]",
        "key": f"[{', '.join(key) or '...'}]",
        "axis": rng.randrange(len(shape) or 1),
        "shape": (rng.choice([n for n in range(1, size + 2) if size % n == 0]), -1),
        "dtype": np.dtype(rng.choice(dtypes)).name,
    }


def _run(lines, arguments):
    """The variables after these statements, or None if NumPy refuses them or a value grows too great."""
    variables = dict(arguments())
    try:
        with warnings.catch_warnings(action="error"):
            exec("\n".join(lines), {"np": np}, variables)
    except (ValueError, TypeError, IndexError, AttributeError, ZeroDivisionError, Warning):
        return None
    variables.pop("_", None)
    return variables if all(x.size <= 20_000 and (np.abs(x) <= _LIMIT).all() for x in variables.values()) else None


@st.composite
def programs(draw, writes=True, max_statements=12, sides=(1, 2, 3, 4, 5, 7), dtypes=("f4", "f4", "f8", "i4", "i8")):
    """A function of a few arrays. With `writes` it assigns through views, and its arguments may overlap."""
    rng, shape = draw(st.randoms(use_true_random=True)), draw(shapes(1, 3, sides))
    first = draw(arrays(shape, st.sampled_from(dtypes)))
    second = draw(arrays(broadcastable(shape), st.sampled_from([first.dtype, *dtypes])))
    third = eval(_fields(rng, {"a": first}, dtypes)["v"], {"a": first}) if writes and draw(st.booleans()) else None
    given = {name: x for name, x in zip("abc", (first, second, third), strict=True) if x is not None}
    saved = {name: x.copy() for name, x in given.items()}

    def restored():
        for name, x in given.items():
            x[...] = saved[name]
        return given

    templates = [f"{{new}} = {each}" for each in _templates(_EXPRESSIONS)] + _templates(_WRITES) * 2 * writes
    lines, variables = [], given
    for _ in range(draw(st.integers(max_statements // 3, max_statements))):
        line = rng.choice(templates).format(new=f"t{len(variables)}", **_fields(rng, variables, dtypes))
        if (after := _run([*lines, line], restored)) is not None:
            lines, variables = [*lines, line], after
    names = list(variables)
    results = dict.fromkeys([names[-1], *rng.sample(names, min(len(names), 3))])
    body = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(results)},"])
    source = f"def program({', '.join(given)}):\n{body}"
    return Program(source, define(source)["program"], tuple(restored().values()))
