"""NumPy's functions on complex arrays, as real array code. A call comes here when it meets a complex dtype."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.errors import UnsupportedError
from plait.ir.spec import DType
from plait.tracer import core
from plait.tracer.dispatch import IMPLEMENTATIONS, ON_COMPLEX, NeedsComplex, Symbolic, concrete, dispatch, name_of
from plait.tracer.pairs import Complex, part_dtype
from plait.tracer.scalars import PythonScalar
from plait.tracer.state import current
from plait.tracer.surface.complex_loops import COMPLEX_LOOPS
from plait.tracer.surface.creation import full


def handles[F: Callable[..., Any]](*functions: Any) -> Callable[[F], F]:
    def register(handler: F) -> F:
        ON_COMPLEX.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _type_of(value: Any) -> Any:
    """A dtype, or the class of a Python number."""
    if type(value) in (int, float, complex) or (isinstance(value, PythonScalar) and value.kind is not bool):
        return value.__class__
    if isinstance(value, list | tuple) and value:
        return np.result_type(*[np.dtype(_type_of(item)) for item in value])
    return value.dtype if hasattr(value, "dtype") else core.as_tracer(value).dtype


def _common(*values: Any) -> DType:
    return np.result_type(*[kind() if isinstance(kind, type) else kind for kind in map(_type_of, values)])


def _part(value: Any, name: str) -> Any:
    if isinstance(value, list | tuple):
        return [_part(item, name) for item in value]
    if hasattr(value, "__plait_type__"):
        value = current().captures.device_array(value)
    if np.dtype(_type_of(value)).kind == "c":
        return getattr(value, name)
    return value if name == "real" else dispatch(np.zeros_like, (value,), {})


def lift(value: Any, dtype: Any = None) -> Complex:
    """A value as a complex array of this dtype, or of its own. It may share memory with the value."""
    dtype = np.dtype(_type_of(value) if dtype is None else dtype)
    if dtype.kind != "c":
        raise UnsupportedError(f"A complex value cannot become {dtype}.", "Take its `.real` part.")
    if type(value) is Complex and value.dtype == dtype:
        return value
    real, parts = core.supported(part_dtype(dtype)), [_part(value, name) for name in ("real", "imag")]
    is_array = [isinstance(part, Symbolic) and not isinstance(part, PythonScalar) for part in parts]
    return Complex(
        *[p.astype(real) if yes else core.as_tracer(p, real) for p, yes in zip(parts, is_array, strict=True)]
    )


def _each(function: Any, z: Complex, *args: Any, **keywords: Any) -> Complex:
    return Complex(*[dispatch(function, (part, *args), keywords) for part in z.parts])


def _deliver(result: Any, out: Any) -> Any:
    if (out := out[0] if isinstance(out, tuple) else out) is None or out is ...:
        parts = [part if part.ndim or out else part[()] for part in getattr(result, "parts", [result])]
        return Complex(*parts) if type(result) is Complex else parts[0]
    if type(out) is not Complex:
        return np.positive(result if type(result) is not Complex else core.require_writeable(out), out=out)
    for part, target in zip(lift(result, out.dtype).parts, out.parts, strict=True):
        np.positive(part, out=target)
    return out


def _ufunc(ufunc: np.ufunc, *inputs: Any, out: Any = None, dtype: Any = None, subok: bool = True) -> Any:
    inputs, out = inputs[: ufunc.nin], inputs[ufunc.nin :] or out
    target = out[0] if isinstance(out, tuple) else out
    signature: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),)}
    dtypes = ufunc.resolve_dtypes((*map(_type_of, inputs), getattr(target, "dtype", None)), **signature)
    if dtypes[0].kind != "c":
        return _deliver(ufunc(*inputs), out)
    if ufunc is np.power and _type_of(inputs[1]) is int and 0 < abs(n := concrete(inputs[1])) < 100:
        return _deliver(_whole_power(lift(inputs[0], dtypes[0]), n), out)
    result = COMPLEX_LOOPS[ufunc](
        *[part for x, kind in zip(inputs, dtypes, strict=False) for part in lift(x, kind).parts]
    )
    return _deliver(Complex(*result) if type(result) is tuple else result, out)


def _whole_power(z: Any, n: int) -> Any:
    if n < 2:
        return +z if n == 1 else 1 / _whole_power(z, -n)
    return _whole_power(z * z, n // 2) * z if n % 2 else _whole_power(z * z, n // 2)


for _function in COMPLEX_LOOPS:
    handles(_function)(functools.partial(_ufunc, _function))
handles(operator.pow)(functools.partial(_ufunc, np.power))
handles(np.real)(lambda val: lift(val).real)
handles(np.imag)(lambda val: lift(val).imag)


def _linear(function: Any, positional: int = 9) -> None:
    """A function that treats both parts of its first argument alike, if it has at most this many other arguments."""

    @handles(function)
    def handler(a: Any, *args: Any, **keywords: Any) -> Complex:
        given = [name for name in ("out", "dtype", "initial", "constant_values") if keywords.get(name) is not None]
        if given or len(args) > positional:
            raise UnsupportedError(f"{name_of(function)} takes only its axes and shapes with a complex array.")
        return _each(function, lift(a), *args, **keywords)


for (
    _name
) in """reshape ravel transpose swapaxes matrix_transpose squeeze broadcast_to diagonal diag copy roll repeat tile
    take_along_axis pad lib.stride_tricks.sliding_window_view ndarray.reshape ndarray.transpose ndarray.T ndarray.mT
    ndarray.flatten ndarray.copy""".split():  # noqa: SIM905
    _linear(operator.attrgetter(_name)(np))
for _function, _count in (
    (operator.getitem, 1),
    (np.sum, 1),
    (np.mean, 1),
    (np.cumsum, 1),
    (np.take, 2),
    (np.trace, 3),
    (np.add.reduce, 1),
    (np.add.accumulate, 1),
    (np.round, 1),
    (np.around, 1),
):
    _linear(_function, _count)
for _function in (np.shape, np.ndim, np.size):
    handles(_function)(lambda a, *args, function=_function: function(lift(a).real, *args))
for _function in (np.isscalar, np.iterable):
    handles(_function)(_function)
for _function in (np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast, np.finfo):
    handles(_function)(IMPLEMENTATIONS[_function])


def _writes(a: Any, value: Any) -> list[tuple[Any, Any]]:
    """Each part of an array, with that of a value which is to be written to it."""
    source = lift(value, a.dtype)
    if type(a) is not Complex:
        core.require_writeable(a)
    copies = [+part for part in source.parts]  # `z[...] = z.real` must not see its own first half.
    return list(zip(a.parts, copies, strict=True))


@handles(operator.setitem)
def setitem(a: Any, key: Any, value: Any) -> None:
    for target, part in _writes(a, value):
        target[key] = part


@handles(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = _common(dst, src) if isinstance(_type_of(src), type) else _type_of(src)
    if not np.can_cast(source, dst.dtype, casting):
        raise TypeError(f"Cannot cast {source} to {dst.dtype!r} according to the rule {casting!r}")
    for target, part in _writes(dst, src):
        np.copyto(target, part, where=where)


@handles(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    for target, part in _writes(a, val):
        np.fill_diagonal(target, part)


handles(np.ndarray.fill)(lambda a, value: setitem(a, ..., value))


@handles(np.where)
def where(condition: Any, x: Any, y: Any) -> Any:
    condition, dtype = condition != 0 if type(condition) is Complex else condition, _common(x, y)
    if dtype.kind != "c":
        return np.where(condition, x, y)
    return Complex(
        *[np.where(condition, *pair) for pair in zip(lift(x, dtype).parts, lift(y, dtype).parts, strict=True)]
    )


@handles(np.concatenate)
def concatenate(
    arrays: Sequence[Any], axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Any:
    items = [lift(item, _common(*arrays) if dtype is None else dtype) for item in arrays]
    if not all(np.can_cast(_type_of(item), items[0].dtype, casting or "same_kind") for item in arrays):
        raise TypeError(f"Cannot cast array data to {items[0].dtype!r} according to the rule {casting!r}")
    return _deliver(Complex(*[np.concatenate([item.parts[k] for item in items], axis) for k in (0, 1)]), out)


@handles(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([dispatch(np.asarray, (x,), {}) for x in (arr, values)], axis)


@handles(np.array)
def array_(object: Any, dtype: Any = None, **keywords: Any) -> Complex:
    z = lift(object, dtype)
    parts = [dispatch(np.array, (part,), keywords) for part in z.parts]
    return z if parts[0] is z.real and parts[1] is z.imag else Complex(*parts)


@handles(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None) -> Complex:
    return array_(a, dtype, copy=None, order=order)


handles(np.ascontiguousarray)(lambda a, dtype=None: array_(a, dtype, copy=None, order="C", ndmin=1))
handles(np.complex64)(lambda value: +lift(value, np.complex64))
handles(np.complex128)(lambda value: +lift(value, np.complex128))
IMPLEMENTATIONS.update({kind: ON_COMPLEX[kind] for kind in (np.complex64, np.complex128)})


@handles(np.ndarray.astype, np.astype)
def astype(a: Any, dtype: Any, *, copy: bool = True) -> Complex:
    z = lift(a, dtype)
    return _each(np.ndarray.copy, z, "K") if copy and z is a else z


@handles(np.full)
def full_(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Complex:
    return Complex(*[full(shape, part, None, order) for part in lift(fill_value, dtype).parts])


@handles(np.full_like)
def full_like_(a: Any, fill_value: Any, dtype: Any = None, **keywords: Any) -> Any:
    model, dtype = _part(a, "real"), np.dtype(_type_of(a) if dtype is None else dtype)
    if dtype.kind != "c" and np.dtype(_type_of(fill_value)).kind != "c":
        return dispatch(np.full_like, (model, fill_value, dtype), keywords)
    return Complex(*[dispatch(np.full_like, (model, p, p.dtype), keywords) for p in lift(fill_value, dtype).parts])


for _value, _new, _like in ((0, np.zeros, np.zeros_like), (0, np.empty, np.empty_like), (1, np.ones, np.ones_like)):
    handles(_new)(lambda shape, dtype, order="C", *, value=_value: full_(shape, value, dtype, order))
    handles(_like)(lambda a, dtype=None, *, value=_value, **keywords: full_like_(a, value, dtype, **keywords))
handles(np.eye)(lambda N, M=None, k=0, dtype=complex: lift(dispatch(np.eye, (N, M, k, bool), {}), dtype))


def _multilinear(product: Callable[..., Any], operands: Sequence[Any]) -> Complex:
    """The sum of a real product over each choice of parts, times i for each imaginary one."""
    dtype = np.result_type(*[np.dtype(_type_of(x)) for x in operands])
    choices = [list(enumerate(lift(x, dtype).parts))[: 1 + (np.dtype(_type_of(x)).kind == "c")] for x in operands]
    totals: dict[int, Any] = {}
    for choice in itertools.product(*choices):
        turns, term = sum(k for k, _ in choice), product(*[part for _, part in choice])
        term = -term if turns % 4 > 1 else term
        totals[turns % 2] = totals[turns % 2] + term if turns % 2 in totals else term
    return Complex(totals[0], totals[1])


def _product(function: Any, a: Any, b: Any, out: Any = None) -> Any:
    return _deliver(_multilinear(function, (a, b)), out)


for _function in (np.matmul, np.dot, np.inner):
    handles(_function)(functools.partial(_product, _function))
handles(np.tensordot)(lambda a, b, axes=2: _multilinear(lambda x, y: np.tensordot(x, y, axes), (a, b))[...])
handles(np.convolve)(lambda a, v, mode="full": _multilinear(lambda x, y: np.convolve(x, y, mode), (a, v)))
handles(np.correlate)(lambda a, v, mode="valid": _multilinear(lambda x, y: np.correlate(x, y, mode), (a, np.conj(v))))
handles(np.vdot)(lambda a, b: _multilinear(np.vdot, (np.conj(a), b)))


@handles(np.einsum)
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Complex:
    if not isinstance(subscripts, str):
        raise NeedsComplex
    return _multilinear(functools.partial(np.einsum, subscripts), operands)


@handles(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    if weights is not None and np.dtype(_type_of(weights)).kind == "c":
        raise UnsupportedError("np.average takes only real weights.")
    (real, total), (imag, _) = (np.average(part, axis, weights, True, keepdims=keepdims) for part in lift(a).parts)
    result = Complex(real, imag)
    return (result, lift(total, result.dtype)) if returned else result


@handles(np.add.at)
def add_at(a: Any, indices: Any, b: Any) -> None:
    for target, part in _writes(a, b):
        np.add.at(target, indices, part)


def _of_truth(function: Any, a: Any, *args: Any, **keywords: Any) -> Any:
    return function(lift(a) != 0, *args, **keywords)


for _function in (np.any, np.all, np.count_nonzero):
    handles(_function)(functools.partial(_of_truth, _function))


@handles(np.var)
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return operator.add(*[np.var(part, axis, ddof=ddof, keepdims=keepdims) for part in lift(a).parts])


handles(np.std)(lambda a, axis=None, *, ddof=0, keepdims=False: np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims)))
