"""Runs a function under NumPy and under Plait, and compares all that a caller can see."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.api.executable import Executable
from plait.api.jit import jit
from plait.errors import UnsupportedError
from plait.ir.signature import memory_order
from plait.testing.comparing import Tolerance
from plait.testing.locating import locate
from plait.testing.twins import twin
from plait.tracer import flatten
from plait.tracer.layouts import of_array
from plait.tracer.trees import plain

_NUMPY_ERRORS = (IndexError, OverflowError, ZeroDivisionError, TypeError, ValueError)


def assert_matches_numpy(
    function: Callable[..., Any],
    /,
    *args: Any,
    ulps: float | None = None,
    scale: float = 0.0,
    signed_zeros: bool = False,
    order: bool = False,
    raises: bool = False,
    compiled: Callable[..., Any] | None = None,
) -> None:
    """Call `function`, jitted or not, under NumPy and under Plait, each time on copies of the arguments.

    The results, and the arguments afterwards, must have the same nesting, shapes, dtypes and values. If they do not,
    the AssertionError names the first node that differs, and its line.

    ulps: the units in the last place by which each float may differ. By default, the error against a run in wider
        floats may be twice NumPy's plus 4 ulp of the array's largest element.
    scale: count ulps as if no value were smaller than this, which forgives cancellation.
    signed_zeros, order: also compare the signs of zeros, and the order of arrays' axes in memory.
    raises: let NumPy raise, and then ask for the same kind of error.
    compiled: what to call instead of `plait.jit(function)`.
    """
    __tracebackhide__ = True
    tolerance, original = Tolerance(ulps, scale, signed_zeros), getattr(function, "__plait_function__", function)
    if _is_compiled_only(original):
        raise TypeError(
            "NumPy cannot run a function that plait.grad or plait.vmap made, an ONNX model or an executable, so there "
            "is nothing to compare with.\nWrite what it should compute in NumPy, and give both, as in "
            "assert_matches_numpy(np.cos, x, compiled=plait.vmap(plait.grad(np.sin)))."
        )
    compiled = compiled or (jit(function) if original is function else function)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            expected = _outcome(original, twin(args))
        except _NUMPY_ERRORS as error:
            if not raises:
                raise
            with contextlib.suppress(*(kind for kind in _NUMPY_ERRORS if isinstance(error, kind))):
                compiled(*twin(args))
                raise AssertionError(f"NumPy raises {error!r}, and Plait does not.") from error
            return
        actual, precise = _outcome(compiled, twin(args)), _precise(original, args) if ulps is None else None
        if problem := next(_differences(actual, expected, precise, tolerance, order), None):
            position, text = problem
            lines = [f"{getattr(original, '__name__', 'The function')} differs from NumPy in {text}."]
            if position is not None and hasattr(compiled, "lower"):
                lines.append(locate(compiled.lower(*twin(args)), args, position, tolerance))
            raise AssertionError("\n".join(lines))


def _is_compiled_only(function: Callable[..., Any]) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return isinstance(function, Executable) or module.startswith(("plait.tracer.transforms.", "plait.onnx."))


def _outcome(function: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    return function(*args), args


def _precise(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """The outcome in wider floats. Much of SciPy has no `longdouble`, nor has Plait, and then there is none."""
    with contextlib.suppress(*_NUMPY_ERRORS, UnsupportedError):
        return _outcome(function, twin(args, widen=True))
    return None


def _differences(
    actual: Any, expected: Any, precise: Any, tolerance: Tolerance, order: bool
) -> Iterator[tuple[int | None, str]]:
    """Each with the position of its leaf, if it has one, among the results' and then the arguments'."""
    (ours, nesting), (theirs, wanted), (true, wide) = flatten(actual), flatten(expected), flatten(precise)
    if nesting != wanted:
        yield None, f"its nesting: it is {nesting}, where NumPy's is {wanted}"
        return
    for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        problem = tolerance.difference(a, b, true[position] if wide == wanted else None)
        if not problem and order and isinstance(b, np.ndarray) and b.size:
            own, right = memory_order(of_array(a)), memory_order(of_array(b))
            problem = None if own == right else f"its axes lie in the order {own}, where NumPy's lie in {right}"
        if problem:
            results, arguments = map(plain, wanted.children())
            yield position, f"{[*results.names('result'), *arguments.names('args')][position]}: {problem}"
