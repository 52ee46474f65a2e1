"""Derivatives of Python functions, for use while tracing."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from plait.ir.spec import is_float
from plait.tracer.arguments import positional_names
from plait.tracer.state import current
from plait.tracer.transforms import backward, forward
from plait.tracer.transforms.markers import StopGradient
from plait.tracer.transforms.nodes import Nodes, dense, emit, full
from plait.tracer.transforms.staging import Staged, report, run, stage
from plait.tracer.transforms.values import Nest, conformed, copied, pack

Function = Callable[..., Any]


class _Differentiable:
    """A function that has been traced for some of its arguments."""

    result: Nest
    aux: Nest

    def __init__(self, function: Function, primals: Sequence[Any], names: Sequence[str], has_aux: bool) -> None:
        for primal, name in zip(primals, names, strict=True):
            _require_floats(pack(primal)[0], name)
        self.primals, self.nodes = pack(tuple(primals))

        def traced(nodes: Nodes) -> Nodes:
            returned = function(*self.primals.build(nodes))
            if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError("With has_aux=True, the function must return a pair: its result, and anything else.")
            (self.result, ys), (self.aux, others) = map(pack, returned if has_aux else (returned, None))
            return ys + others

        self.staged: Staged = stage(traced, self.nodes, ", ".join(names))
        self.args, self.count = [*self.nodes, *self.staged.captured], len(self.result.specs)

    def values(self, outputs: Nodes) -> tuple[Any, Any]:
        """The result and the auxiliary data."""
        ys, flags = self.staged.split(outputs)
        report(self.staged.checks, flags)
        return self.result.build(ys), self.aux.build(ys[self.count :])

    def pulled_back(self) -> tuple[Any, Any, Callable[[Nodes], tuple[Any, ...]]]:
        outputs, transposed = backward.vjp(self.staged.graph, self.args, len(self.nodes))

        def pullback(cotangents: Nodes) -> tuple[Any, ...]:
            found = transposed([*cotangents, *[None] * (len(outputs) - self.count)])
            return self.primals.strong().build(dense(found, self.nodes))

        return *self.values(outputs), pullback


def _require_floats(nest: Nest, path: str) -> None:
    for form, name in zip(nest.forms, nest.names(path), strict=True):
        if form.spec and not is_float(form.spec.dtype):
            advice = (
                "Pass its real and imaginary parts" if form.spec.dtype.kind == "c" else "Convert it to a float dtype"
            )
            raise TypeError(
                f"A derivative needs float arguments, but `{name}` is {form}. {advice}, or leave it out of argnums."
            )


def value_and_grad(function: Function, argnums: Any, has_aux: bool, /, *args: Any, **keywords: Any) -> Any:
    try:
        positions = normalize_axis_tuple(argnums, len(args), "argnums")
    except IndexError:
        raise TypeError(f"argnums={argnums} needs more than the {len(args)} arguments given by position.") from None

    def partial(*primals: Any) -> Any:
        given = dict(enumerate(copied(args))) | dict(zip(positions, primals, strict=True))
        return run(function, *given.values(), **copied(keywords))

    names = positional_names(function, len(args))
    traced = _Differentiable(partial, [args[k] for k in positions], [names[k] for k in positions], has_aux)
    container, forms = traced.result.structure.type, traced.result.forms
    if container or (spec := forms[0].spec) is None or spec.shape or not is_float(spec.dtype):
        found = f"a {container.__name__}" if container else forms[0]
        raise TypeError(
            f"A gradient needs a function that returns one float, but this one returns {found}. "
            "Sum the result, return the rest with has_aux=True, or use plait.vjp."
        )
    value, aux, pullback = traced.pulled_back()
    gradients = pullback([full((), 1, spec.dtype)])
    return (value, aux) if has_aux else value, gradients if isinstance(argnums, Sequence) else gradients[0]


def grad(function: Function, argnums: Any, has_aux: bool, /, *args: Any, **keywords: Any) -> Any:
    value, gradients = value_and_grad(function, argnums, has_aux, *args, **keywords)
    return (gradients, value[1]) if has_aux else gradients


def _for_all(function: Function, primals: Sequence[Any], has_aux: bool) -> _Differentiable:
    names = positional_names(function, len(primals))
    return _Differentiable(lambda *given: run(function, *given), primals, names, has_aux)


def vjp(function: Function, primals: Sequence[Any], has_aux: bool) -> Any:
    traced = _for_all(function, primals, has_aux)
    if any(form.spec and form.spec.dtype.kind == "c" for form in traced.result.forms):
        raise TypeError("plait.vjp needs real results. Return the real and imaginary parts.")
    (value, aux, transposed), owner = traced.pulled_back(), current()

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        current(owner)
        return transposed(conformed(cotangent, traced.result, "The cotangent"))

    return (value, pullback, aux) if has_aux else (value, pullback)


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool) -> Any:
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("plait.jvp takes the primals and the tangents as tuples, with one item for each argument.")
    traced = _for_all(function, primals, has_aux)
    given = [*conformed(tuple(tangents), traced.primals, "tangents"), *[None] * len(traced.staged.captured)]
    outputs, found = forward.jvp(traced.staged.graph, traced.args, given)
    (value, aux), tangent = traced.values(outputs), traced.result.strong().build(dense(found, outputs))
    return (value, tangent, aux) if has_aux else (value, tangent)


def stop_gradient(value: Any) -> Any:
    nest, nodes = pack(value)
    current().has_markers = True
    return nest.build([emit(StopGradient(), node) for node in nodes])
