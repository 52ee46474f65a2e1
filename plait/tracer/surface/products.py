"""Sums of products: `@`, `dot`, `tensordot` and `einsum`, each as a labelling of axes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from plait.ir.primitives import Contraction
from plait.ir.spec import BOOL, FLOAT32, INT32, DType, Layout, is_bfloat16
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer, cast, deliver
from plait.tracer.dispatch import concrete, implements
from plait.tracer.state import current
from plait.tracer.surface.ufuncs import loop_dtypes
from plait.tracer.tracer import Tracer


class Term(NamedTuple):
    """An array with a label for each axis."""

    array: Tracer
    labels: Sequence[Hashable]

    @property
    def extents(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.array.shape, strict=True))

    def arranged(self, labels: Sequence[Hashable]) -> "Term":
        """A view with these axes. A repeated label is a diagonal, and a new one has extent 1."""
        (_, strides, offset), extents = self.array.layout, self.extents
        steps = [sum(s for own, s in zip(self.labels, strides, strict=True) if own == label) for label in labels]
        layout = Layout(tuple(extents.get(label, 1) for label in labels), tuple(steps), offset)
        return Term(self.array.at(layout), labels)

    def summed_to(self, labels: Sequence[Hashable]) -> "Term":
        """The sum over each axis that is not among `labels`."""
        x, own = self.arranged(list(dict.fromkeys(self.labels)))
        if axes := tuple(k for k, label in enumerate(own) if label not in labels):
            x = np.sum(x, axes, x.dtype)
        return Term(x, [label for label in own if label in labels])


def _contract(a: Term, b: Term, labels: Sequence[Hashable]) -> Tracer:
    """The product of two terms of one dtype, summed over each axis that is not among `labels`."""
    # An axis that is broadcast against the other term is no axis at all.
    a, b = (
        x.arranged([k for k, n in x.extents.items() if n != 1 or y.extents.get(k, 1) == 1]) for x, y in ((a, b), (b, a))
    )
    a, b = a.summed_to([*b.labels, *labels]), b.summed_to([*a.labels, *labels])
    extents = a.extents | b.extents
    if any(extents[label] != n for label, n in a.extents.items()):
        raise ValueError(f"shapes {a.array.shape} and {b.array.shape} are not aligned")
    if set(extents) <= set(labels):
        return core.copy(a.arranged(labels).array * b.arranged(labels).array, "C")
    number = {label: k for k, label in enumerate(extents)}
    left, right, result = (tuple(number[label] for label in each) for each in (a.labels, b.labels, labels))
    dtype = a.array.dtype
    nodes = [cast(x.array, INT32 if dtype == BOOL else FLOAT32 if is_bfloat16(dtype) else dtype).node for x in (a, b)]
    return cast(Tracer.of(current().emit(Contraction(left, right, result), *nodes)), dtype)


def _aligned(a: Tracer, i: Sequence[int], b: Tracer, j: Sequence[int]) -> None:
    if [a.shape[k] for k in i] != [b.shape[k] for k in j]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned: the summed axes differ in extent")


def _generalized(ufunc: np.ufunc, left: str, right: str, result: str) -> Callable[..., Tracer]:
    """Register a ufunc whose last axes have these labels, and whose other axes broadcast."""

    @implements(ufunc)
    def call(a: Any, b: Any, out: Any = None, *, dtype: Any = None, casting: str = "same_kind") -> Tracer:
        a, b, out = as_tracer(a), as_tracer(b), out[0] if isinstance(out, tuple) else out
        cores = [left, right]
        if ufunc is np.matmul:
            cores = [labels if x.ndim > 1 else "k" for x, labels in ((a, left), (b, right))]
        if a.ndim < len(cores[0]) or b.ndim < len(cores[1]):
            raise ValueError(f"{ufunc.__name__}: an operand does not have enough dimensions")
        _aligned(a, [cores[0].index("k") - len(cores[0])], b, [cores[1].index("k") - len(cores[1])])
        types = a.dtype, b.dtype, getattr(out, "dtype", None)
        common = loop_dtypes(ufunc, None if dtype is None else np.dtype(dtype), casting, *types)[0]
        terms = [Term(cast(x, common), [*range(len(c) - x.ndim, 0), *c]) for x, c in zip((a, b), cores, strict=True)]
        batch = range(min(len(cores[0]) - a.ndim, len(cores[1]) - b.ndim), 0)
        return deliver(_contract(terms[0], terms[1], [*batch, *[k for k in result if k in "".join(cores)]]), out)

    return call


_generalized(np.matmul, "ik", "kj", "ij")
_vecdot = _generalized(np.vecdot, "k", "k", "")
_generalized(np.matvec, "ik", "k", "i")
_generalized(np.vecmat, "k", "kj", "j")


@implements(np.vecdot)
def vecdot(a: Any, b: Any, out: Any = None, *, axis: int = -1, dtype: Any = None) -> Tracer:
    return _vecdot(np.moveaxis(as_tracer(a), axis, -1), np.moveaxis(as_tracer(b), axis, -1), out, dtype=dtype)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    a, b, axes = as_tracer(a), as_tracer(b), concrete(axes)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    i, j = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    _aligned(a, i, b, j)
    left, right = range(a.ndim), [i[j.index(k)] if k in j else a.ndim + k for k in range(b.ndim)]
    dtype = np.result_type(a.dtype, b.dtype)
    kept = [label for label in [*left, *right] if label not in i]
    return core.copy(_contract(Term(cast(a, dtype), left), Term(cast(b, dtype), right), kept))


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Tracer:
    a, b = as_tracer(a), as_tracer(b)
    return deliver(tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0), out)


@implements(np.inner)
def inner(a: Any, b: Any) -> Tracer:
    return deliver(tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0), None)


implements(np.vdot)(lambda a, b: dot(np.ravel(as_tracer(a)), np.ravel(as_tracer(b))))


@implements(np.einsum)
def einsum(*operands: Any, out: Any = None, dtype: Any = None, casting: Any = "safe", optimize: Any = False) -> Tracer:
    """The order of products is always chosen here, whatever `optimize` asks for."""
    import opt_einsum  # Few functions need it, and importing Plait should be quick.

    if not isinstance(operands[0], str):
        subscripts, operands = opt_einsum.parser.convert_interleaved_input(operands)
        operands = (subscripts, *operands)
    arrays = list(map(as_tracer, operands[1:]))
    shapes = [x.shape for x in arrays]
    inputs, result, _ = opt_einsum.parser.parse_einsum_input([operands[0], *shapes], shapes=True)
    path = opt_einsum.contract_path(f"{inputs}->{result}", *shapes, shapes=True)[0]
    terms = [Term(x, labels) for x, labels in zip(arrays, inputs.split(","), strict=True)]
    if any(term.extents[k] != n for term in terms for k, n in zip(term.labels, term.array.shape, strict=True)):
        raise ValueError("dimensions in an operand for collapsing an index don't match")
    if len(terms) == 1 and set(inputs) == set(result) and out is None:
        view = terms[0].arranged(result).array
        return view if view.shape else deliver(view, None)
    common: DType = np.dtype(dtype or np.result_type(*[x.dtype for x in [*arrays, out] if x is not None]))
    if dtype is None and is_bfloat16(common) and len(terms) > 1 and set(inputs) - {",", *result}:
        common = FLOAT32  # NumPy has such a product only by way of matmul.
    terms = [Term(x.astype(common, casting=casting, copy=False), labels) for x, labels in terms]
    for step in path:
        product, *others = reversed([terms.pop(k) for k in sorted(step, reverse=True)])
        while others:
            factor = others.pop()
            needed = [*result, *[label for term in terms + others for label in term.labels]]
            labels = [label for label in dict.fromkeys(needed) if label in product.labels or label in factor.labels]
            product = Term(_contract(product, factor, labels), labels)
        terms.append(product)
    total = terms[0].summed_to(result).arranged(result).array
    return deliver(core.copy(total, layouts.iteration_order([total.layout])), out)
