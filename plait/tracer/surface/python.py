"""Python's own functions of numbers, from `builtins` and `math`, where an argument is traced."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir.signature import HOST_FUNCTIONS
from plait.ir.spec import is_float
from plait.tracer import core
from plait.tracer.dispatch import Symbolic, implements
from plait.tracer.pairs import Complex
from plait.tracer.scalars import (
    DeviceComplex,
    DeviceScalar,
    HostScalar,
    check_domain,
    is_host,
    on_host,
    operand,
    result_type,
)
from plait.tracer.surface import special
from plait.tracer.tracer import ArrayLike, Tracer

_SAME_NAME = "sqrt exp exp2 expm1 log log2 log10 log1p cbrt fabs hypot copysign fmod radians degrees"
_ON_DEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in f"{_SAME_NAME} sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite")},
    "pow": np.power,
    "erf": special.erf,
    "erfc": special.erfc,
}


def _varies(value: Any) -> bool:
    """Whether a value comes from arrays whose contents can differ from call to call."""
    array = value.array if type(value) is DeviceScalar else value
    return type(array) is Tracer and not array.fixed()


def _is_free(args: tuple[Any, ...]) -> bool:
    """Whether the host can compute a function of these on each call."""
    return all(map(is_host, args)) and any(type(arg) is HostScalar for arg in args)


def _math(name: str, *args: Any) -> Any:
    if f"math.{name}" in HOST_FUNCTIONS and _is_free(args):
        return on_host(f"math.{name}", *args)
    function = _ON_DEVICE.get(name)
    if function is None or not any(map(_varies, args)) or len(args) != getattr(function, "nin", 1):
        return getattr(math, name)(*[arg.value() if isinstance(arg, Symbolic) else arg for arg in args])
    arrays = [DeviceScalar(arg).array for arg in args]
    if (result := function(*arrays)).dtype.kind == "b":
        return result
    check_domain(result, *arrays)
    return DeviceScalar(result)


def _float(*args: Any) -> Any:
    if _is_free(args):
        return on_host("float", *args)
    return DeviceScalar(*args) if any(map(_varies, args)) else float(*args)


def _int(*args: Any, **keywords: Any) -> Any:
    if len(args) == 1 and _is_free(args) and not keywords:
        return on_host("int", *args)
    return DeviceScalar(args[0], int) if len(args) == 1 and _varies(args[0]) else int(*args, **keywords)


def _complex(*args: Any, **keywords: Any) -> Any:
    if len(args) == 1 and type(args[0]) in (Complex, DeviceComplex):
        return DeviceComplex(args[0].real, args[0].imag)
    is_real = not keywords and not any(type(x) in (Complex, DeviceComplex) or isinstance(x, complex) for x in args)
    return DeviceComplex(*args) if is_real and any(map(_varies, args)) else complex(*args, **keywords)


def _whole(function: Callable[..., Any], rounding: np.ufunc, x: Any, *digits: Any) -> Any:
    """`round`, `math.floor` and their like, which give an int."""
    if digits or not _varies(x):
        name = function.__name__ if function is round else f"math.{function.__name__}"
        return on_host(name, x) if _is_free((x,)) and not digits else function(x, *digits)
    array = core.as_tracer(x)
    return DeviceScalar(rounding(array) if is_float(array.dtype) else array, int)


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, ArrayLike) and value.ndim else len(value)


def _extreme(builtin: Callable[..., Any], better: Callable[[Any, Any], Any], *args: Any, **keywords: Any) -> Any:
    """`min` and `max`: the first of equals wins, and so does a NaN that comes first."""
    items = tuple(args[0]) if len(args) == 1 else args
    if _is_free(items) and len(items) > 1 and not keywords:
        return on_host(builtin.__name__, *items)
    if keywords or not any(map(_varies, items)) or any(np.ndim(item) for item in items):
        return builtin(items, **keywords)
    dtype = result_type(*map(operand, items))
    arrays = [core.as_tracer(item, dtype) for item in items]
    best = functools.reduce(lambda best, item: core.select(better(item, best), item, best), arrays)
    return (
        best if any(type(item) is Tracer for item in items) else DeviceScalar(best, float if is_float(dtype) else int)
    )


def _truth(builtin: Callable[[Any], bool], reduction: Callable[[Any], Any], items: Any) -> Any:
    return reduction(items) if _varies(items) and items.ndim == 1 else builtin(items)


def _type(*args: Any, **keywords: Any) -> type:
    return args[0].__class__ if len(args) == 1 and isinstance(args[0], Symbolic) else type(*args, **keywords)


@implements(np.ndarray.item)
def item(a: Tracer, *index: Any) -> Any:
    if not _varies(a):
        return np.asarray(a.value()).item(*index)
    element = (a[index] if len(index) > 1 else a.ravel()[index]).reshape(())[()]
    return element if a.dtype.kind == "b" else DeviceScalar(element, float if is_float(a.dtype) else int)


_OF_HOST = [name.removeprefix("math.") for name in HOST_FUNCTIONS if name.startswith("math.")]

REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): functools.partial(_math, name) for name in [*_ON_DEVICE, *_OF_HOST]},
    **{f: functools.partial(_whole, f, getattr(np, f.__name__)) for f in (math.floor, math.ceil, math.trunc)},
    round: lambda number, ndigits=None: _whole(round, np.rint, number, *[] if ndigits is None else [ndigits]),
    len: _length,
    complex: _complex,
    float: _float,
    int: _int,
    type: _type,
    min: functools.partial(_extreme, min, operator.lt),
    max: functools.partial(_extreme, max, operator.gt),
    any: functools.partial(_truth, any, np.any),
    all: functools.partial(_truth, all, np.all),
}
"""What rewritten code calls in place of each of these."""
