"""Stand-ins for Python's own numbers. They are weak in promotion, and keep Python's arithmetic among themselves."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir.primitives import Input
from plait.ir.signature import HOST_FUNCTIONS, Scalar
from plait.ir.spec import BOOL, FLOAT64, INT64, DType, Spec, is_float
from plait.tracer import core
from plait.tracer.dispatch import NeedsComplex, Symbolic, concrete
from plait.tracer.known import KNOWABLE
from plait.tracer.pairs import Complex
from plait.tracer.state import current, running
from plait.tracer.tracer import Tracer


class PythonScalar(Symbolic):
    __slots__ = ()
    kind: type

    def operate(self, name: str, *operands: Any) -> Any:
        """The operator of that name on operands among which this is one, or NotImplemented."""
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees."""
        return self.kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        return getattr(self.value(), name)

    def __hash__(self) -> int:
        return hash(self.value())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value(), digits)

    def __floor__(self) -> int:
        return self.value().__floor__()

    def __ceil__(self) -> int:
        return self.value().__ceil__()

    def __trunc__(self) -> int:
        return self.value().__trunc__()

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __deepcopy__(self, memo: Any = None) -> PythonScalar:
        return self

    __copy__ = __deepcopy__


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *other: self.operate(name, *other, self) if reflected else self.operate(name, self, *other)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift"):
    setattr(PythonScalar, f"__{_name.rstrip('_')}__", _operator(_name))
    setattr(PythonScalar, f"__r{_name.rstrip('_')}__", _operator(_name, reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(PythonScalar, f"__{_name}__", _operator(_name))


class HostScalar(PythonScalar):
    """An int or float argument, or a function of such arguments, that the host computes on each call."""

    __slots__ = ("_value", "kind", "leaves", "step", "trace")

    def __init__(self, value: Any, step: int, leaves: frozenset[int]) -> None:
        self._value, self.kind, self.step, self.leaves, self.trace = value, type(value), step, leaves, current()

    def knowable(self) -> bool:
        return True

    def value(self) -> Any:
        current(self.trace).static |= self.leaves
        return self._value

    def as_array(self, dtype: DType | None) -> Tracer:
        trace, dtype = current(self.trace), core.supported(self.kind if dtype is None else dtype)
        if self.leaves <= trace.static:
            return core.literal(self._value, dtype)
        if (provider := Scalar(self.step, dtype)) not in trace.shared:
            core.literal(self._value, dtype)  # This call is held to NumPy's range check too.
            name = ", ".join(trace.leaves[leaf].name for leaf in sorted(self.leaves))
            node = trace.input(Input(name, Spec((), dtype), "scalar"), provider)
            trace.known.provide(node, KNOWABLE, lambda: dtype.type(self.value()))
            trace.shared[provider] = Tracer.of(node, scalar=True)
        return trace.shared[provider]

    def operate(self, name: str, *operands: Any) -> Any:
        if all(map(is_host, operands)):
            return on_host(name, *operands)
        if any(isinstance(x, Symbolic | np.ndarray | np.generic) for x in operands if type(x) is not HostScalar):
            return NotImplemented
        if any(hasattr(x, "__plait_type__") for x in operands):
            return HOST_FUNCTIONS[name](*[x if is_host(x) else core.as_tracer(x) for x in operands])
        return HOST_FUNCTIONS[name](*[x.value() if type(x) is HostScalar else x for x in operands])

    def __repr__(self) -> str:
        return repr(self.value()) if running.trace is self.trace else "<leaked traced scalar>"


def is_host(value: Any) -> bool:
    return type(value) in (HostScalar, int, float, bool)


def on_host(name: str, *operands: Any) -> Any:
    """A function of `HOST_FUNCTIONS`. The result stays free unless its type would depend on the operands' values."""
    trace, function = current(), HOST_FUNCTIONS[name]
    free = [x for x in operands if type(x) is HostScalar and not x.leaves <= current(x.trace).static]
    kinds = [x.__class__ for x in operands]
    if name == "pow" and float not in kinds:
        operands = (operands[0], concrete(operands[1]))
    if not free or (name in ("min", "max") and len(set(kinds)) > 1):
        return function(*map(concrete, operands))
    value = function(*[x._value if type(x) is HostScalar else x for x in operands])
    if not is_host(value):
        return function(*map(concrete, operands))
    # A loop computes the same number on every trip, and its kernels should see that it is the same.
    key = (name, *[x.step if type(x) is HostScalar else repr(x) for x in operands])
    if key not in trace.shared:
        steps = [x.step if type(x) is HostScalar else trace.step("constant", x) for x in operands]
        trace.shared[key] = trace.step(name, *steps)
    return HostScalar(value, trace.shared[key], frozenset().union(*[x.leaves for x in free]))


class DeviceScalar(PythonScalar):
    """A Python number that comes from an array, as `float(x.sum())`, `int(x.argmax())` and `math.exp(x[0])` do."""

    __slots__ = ("array", "kind")

    def __init__(self, value: Any, kind: type = float) -> None:
        array = core.as_tracer(value)
        if array.shape:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        if kind is int and not np.can_cast(array.dtype, INT64):
            core.check(array != array, ValueError, "cannot convert float NaN to integer")
            _check_fits(array)
        self.array, self.kind = core.cast(array, np.dtype(kind)).snapshot(scalar=True), kind

    def knowable(self) -> bool:
        return self.array.knowable()

    def value(self) -> Any:
        return self.kind(self.array.value())

    def as_array(self, dtype: DType | None) -> Tracer:
        if self.kind is int and dtype is not None and dtype.kind in "iu" and dtype != INT64:
            limits = np.iinfo(dtype)
            outside = (self.array < limits.min) | (self.array > limits.max)
            core.check(outside, OverflowError, f"Python integer out of bounds for {dtype}")
        return self.array

    def operate(self, name: str, *operands: Any) -> Any:
        if not all(type(x) is DeviceScalar or is_host(x) for x in operands):
            return DeviceComplex.operate(self, name, *operands)
        function, kind = HOST_FUNCTIONS[name], float if any(x.__class__ is float for x in operands) else int
        if kind is int and (name == "lshift" or (name == "pow" and concrete(operands[1]) < 0)):
            return function(*map(concrete, operands))
        arrays = [core.as_tracer(x, np.dtype(kind)) for x in operands]
        if name in ("truediv", "floordiv", "mod"):
            core.check(arrays[1] == 0, ZeroDivisionError, "division by zero")
        if kind is int and name in ("add", "sub", "mul", "pow"):
            _check_fits(function(*[core.cast(x, FLOAT64) for x in arrays]))
        result = function(*arrays)
        if kind is float and name == "pow":
            check_domain(result, *arrays)
        return result if result.dtype == BOOL else DeviceScalar(result, float if is_float(result.dtype) else int)

    def __repr__(self) -> str:
        return f"<traced {self.kind.__name__}>"


class DeviceComplex(PythonScalar):
    """A Python complex number that comes from an array, as `1j * float(x[0])` does."""

    __slots__ = ("imag", "real")
    kind = complex

    def __init__(self, real: Any, imag: Any = 0.0) -> None:
        self.real, self.imag = DeviceScalar(real), DeviceScalar(imag)

    def conjugate(self) -> DeviceComplex:
        return DeviceComplex(self.real, -self.imag.array)

    def knowable(self) -> bool:
        return self.real.knowable() and self.imag.knowable()

    def value(self) -> complex:
        return complex(self.real.value(), self.imag.value())

    def as_array(self, dtype: DType | None) -> Tracer:
        raise NeedsComplex

    def operate(self: PythonScalar, name: str, *operands: Any) -> Any:
        is_number = all(type(x) in (DeviceScalar, DeviceComplex, complex) or is_host(x) for x in operands)
        if not is_number or name not in ("add", "sub", "mul", "truediv", "pow", "neg", "pos", "abs", "eq", "ne"):
            return NotImplemented
        first, *others = operands
        if name == "truediv":
            core.check(_as_pair(others[0]) == 0, ZeroDivisionError, "complex division by zero")
        result = HOST_FUNCTIONS[name](_as_pair(first), *others)
        if type(result) is Complex:
            return DeviceComplex(*result.parts)
        return result if result.dtype == BOOL else DeviceScalar(result)

    def __repr__(self) -> str:
        return "<traced complex>"


def _as_pair(number: Any) -> Complex:
    parts = (number.real, number.imag) if number.__class__ is complex else (number, 0.0)
    return Complex(*[DeviceScalar(part).array for part in parts])


def _check_fits(x: Tracer) -> None:
    """Python's integers do not wrap around."""
    core.check(
        abs(core.widened(x)) >= 2.0**63, OverflowError, "an integer that comes from an array must fit in 64 bits"
    )


def check_domain(result: Any, *operands: Any) -> None:
    """Python raises where NumPy makes a NaN or an infinity of finite numbers."""
    finite = functools.reduce(operator.and_, map(np.isfinite, operands))
    core.check(finite & ~np.isfinite(result), ValueError, "math domain error, or a result too large for a float")


def operand(value: Any) -> Any:
    """An operand of a ufunc: a tracer, or a Python int or float, traced or not."""
    if type(value) in (Tracer, int, float) or (isinstance(value, PythonScalar) and value.kind is not bool):
        return value
    return core.as_tracer(value)


def type_of(value: Any) -> Any:
    """The dtype of an `operand`, or `int` or `float` if it is weak."""
    return value.dtype if type(value) is Tracer else value.__class__


def result_type(*values: Any) -> DType:
    """`np.result_type` of `operand`s."""
    return np.result_type(*[kind() if isinstance(kind, type) else kind for kind in map(type_of, values)])
