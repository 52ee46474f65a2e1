"""How a NumPy call on traced values finds its implementation."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.errors import TracedShapeError, UnsupportedError
from plait.ir.signature import is_array_dtype
from plait.ir.spec import DType
from plait.tracer.trees import flatten

if TYPE_CHECKING:
    from plait.tracer.tracer import Tracer


IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
"""For a NumPy function, ufunc, ufunc's method or Python operator, the code that traces it."""

CREATORS: set[Any] = set()
"""The functions among them that are traced even if no argument is, since they make arrays that may be written."""

ON_COMPLEX: dict[Any, Callable[..., Any]] = {}
"""The code that takes over from an implementation when that raises `NeedsComplex`."""

LATE: list[Callable[[], None]] = []
"""Each registers the functions of an optional package, if the program has imported that."""

INTERCEPTORS: dict[type, Callable[[Any, tuple[Any, ...], Mapping[str, Any]], Any]] = {}
"""For a type of argument, code that takes over every call with such an argument."""

_DATA_SHAPED = {np.argwhere, np.unique, np.compress, np.extract, np.trim_zeros}


class NeedsComplex(UnsupportedError):
    """Code for real arrays has met a complex value or dtype."""

    def __init__(self) -> None:
        super().__init__("A complex value is not supported here.", "Use its `.real` and `.imag` parts.")


def implements[F: Callable[..., Any]](*functions: Any) -> Callable[[F], F]:
    """Register code for these functions. It has NumPy's parameters, in order; a keyword that it lacks is refused."""

    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


@functools.cache
def _keywords_of(implementation: Callable[..., Any]) -> Container[str] | None:
    parameters = inspect.signature(implementation).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else parameters


class Symbolic:
    """A value of the function that is being traced."""

    __slots__ = ()
    __plait_traced__ = True

    def knowable(self) -> bool:
        """Whether `value` can be had while tracing."""
        raise NotImplementedError

    def value(self) -> Any:
        """What the function would hold here if it were not traced. The trace comes to depend on that."""
        raise NotImplementedError

    def as_array(self, dtype: DType | None) -> Tracer:
        """The array that NumPy would make of it. A Python scalar goes straight to `dtype`; others may ignore that."""
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = np.array(self.value(), dtype)
        array.flags.writeable = bool(copy)
        return array

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, func: Any, types: Any, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Any:
        return dispatch(func, tuple(args), kwargs)

    def __bool__(self) -> bool:
        return bool(self.value())

    def __index__(self) -> int:
        return operator.index(self.value())

    def __int__(self) -> int:
        return int(self.value())

    def __float__(self) -> float:
        return float(self.value())

    def __complex__(self) -> complex:
        return complex(self.value())

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        return format(self.value(), spec) if self.knowable() else repr(self)


def holds_symbolic(value: Any) -> bool:
    """Whether a value is traced, or nests one that is in lists, tuples or slices."""
    if isinstance(value, list | tuple):
        return any(map(holds_symbolic, value))
    if isinstance(value, slice):
        return holds_symbolic((value.start, value.stop, value.step))
    return isinstance(value, Symbolic)


def concrete(value: Any) -> Any:
    """A parameter, such as a shape or a shift, with the values of whatever is traced in it."""
    if type(value) in (list, tuple):
        return type(value)(map(concrete, value))
    if type(value) is slice:
        return slice(*concrete((value.start, value.stop, value.step)))
    return value.value() if isinstance(value, Symbolic) else value


def name_of(function: Any) -> str:
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if isinstance(function, np.vectorize):
        return "np.vectorize"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    module = "numpy" if vars(np).get(name) is function else getattr(function, "__module__", None) or ""
    return f"np{module[5:]}.{name}" if module.startswith("numpy") else name


def dispatch(function: Any, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    """Trace a call. One that cannot be traced is left to NumPy, now, if all its arguments can be known."""
    try:
        return _trace_call(function, args, keywords)
    except (UnsupportedError, TracedShapeError):
        leaves, structure = flatten((args, dict(keywords)))
        if not all(leaf.knowable() for leaf in leaves if isinstance(leaf, Symbolic)):
            raise
    return _call_now(function, leaves, structure)


def _trace_call(function: Any, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    try:
        for arg in args:
            if (intercept := INTERCEPTORS.get(type(arg))) is not None:
                return intercept(function, args, keywords)
        return _checked(_implementation(function), function, keywords)(*args, **keywords)
    except NeedsComplex:
        if function not in ON_COMPLEX:
            raise not_yet(f"With complex numbers, {name_of(function)}") from None
    return _checked(ON_COMPLEX[function], function, keywords)(*args, **keywords)


def _implementation(function: Any) -> Callable[..., Any]:
    if function not in IMPLEMENTATIONS:
        for register in LATE:
            register()
    if (implementation := IMPLEMENTATIONS.get(function)) is None:
        raise (data_dependent_shape if function in _DATA_SHAPED else not_yet)(name_of(function))
    return implementation


def _checked[F: Callable[..., Any]](implementation: F, function: Any, keywords: Iterable[str]) -> F:
    for keyword in keywords:
        if (accepted := _keywords_of(implementation)) is not None and keyword not in accepted:
            raise UnsupportedError(f"{name_of(function)} does not support `{keyword}=` on these traced arrays.")
    return implementation


def recent(name: str) -> list[Any]:
    """A function of NumPy's last release, if it is there. The GPU benchmark's peers come with the release before."""
    return [getattr(np, name)] if hasattr(np, name) else []


def not_yet(what: str) -> UnsupportedError:
    advice = "Do that outside the jitted function, or write it with the functions in docs/functions.md."
    return UnsupportedError(f"{what} is not supported yet on traced arrays.", advice)


def data_dependent_shape(what: str) -> TracedShapeError:
    return TracedShapeError(
        f"The shape of {what} depends on the contents of an array.",
        "Keep the shape fixed, with np.where(mask, a, b), `a[mask] = ...` or a reduction such as `a[mask].sum()`.",
    )


def _call_now(function: Any, leaves: list[Any], structure: Any) -> Any:
    values = [concrete(leaf) for leaf in leaves]
    copies = [
        (leaf, v, v.tobytes())
        for leaf, v in zip(leaves, values, strict=True)
        if v is not leaf and type(v) is np.ndarray
    ]
    args, keywords = structure.unflatten(values)
    result = function(*args, **keywords)
    for leaf, copy, before in copies:
        if copy.tobytes() != before:
            leaf[...] = copy
    for leaf, copy, _ in copies:
        if result is copy:
            return leaf
        if any(type(part) is np.ndarray and np.may_share_memory(part, copy) for part in flatten(result)[0]):
            raise UnsupportedError(
                f"{name_of(function)} gives a view that cannot be traced.", "Index or reshape instead."
            )
    return adopt(result, leaves)


def adopt(result: Any, arguments: Iterable[Any]) -> Any:
    """A result of NumPy's with its new arrays as tracers, so that traced values can be written to them."""
    if isinstance(result, tuple | list) and any(type(part) is np.ndarray for part in result):
        return getattr(result, "_make", type(result))([adopt(part, arguments) for part in result])
    if type(result) is not np.ndarray or not is_array_dtype(result.dtype) or not result.flags.writeable:
        return result
    if any(type(other) is np.ndarray and np.may_share_memory(result, other) for other in arguments):
        return result
    return _trace_call(np.array, (result,), {})
