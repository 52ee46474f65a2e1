"""`grad`, `vmap`, `scan` and their kin. Inside a jitted function they join its trace; called alone, they compile."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.api.array import Array
from plait.api.jit import Jitted
from plait.tracer import flatten, is_tracing, signature_of
from plait.tracer.transforms import control, custom, gradients, mapping

Function = Callable[..., Any]


def _transformed(transformation: Function, fun: Function, *settings: Any) -> Jitted:
    if not callable(fun):
        raise TypeError(f"plait.{transformation.__name__} takes a function, not {fun!r}")
    function = functools.update_wrapper(functools.partial(transformation, fun, *settings), fun, updated=())
    return fun.with_function(function) if isinstance(fun, Jitted) else Jitted(function)


_jitted = functools.cache(Jitted)


def _call(function: Function, *args: Any) -> Any:
    """The functions among the arguments are static, so a call with the same ones is not traced again."""
    return function(*args) if is_tracing() else _jitted(function)(*args)


def grad(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Jitted:
    """The function that gives the gradient of `fun`, which returns one float.

    argnums: the positions of the arguments to differentiate by. With several, the gradients come as a tuple.
    has_aux: `fun` returns a pair `(float, aux)`, and the new function `(gradient, aux)`.
    """
    return _transformed(gradients.grad, fun, argnums, has_aux)


def value_and_grad(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Jitted:
    """As `grad`, but the new function gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    return _transformed(gradients.value_and_grad, fun, argnums, has_aux)


def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)` and its derivative in the direction `tangents`; with `has_aux`, the auxiliary data too."""
    return _call(gradients.jvp, fun, primals, tangents, has_aux)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)` and a function from its cotangent to those of the primals; with `has_aux`, that data too."""
    if is_tracing():
        return gradients.vjp(fun, primals, has_aux)
    leaves, structure = flatten(primals)
    kept = structure.unflatten([leaf.copy() if isinstance(leaf, np.ndarray | Array) else leaf for leaf in leaves])
    value, *aux = _call(_value, fun, kept, has_aux)
    return value, functools.partial(_call, _pulled_back, fun, kept, has_aux), *aux


def _value(fun: Function, primals: Sequence[Any], has_aux: bool) -> Any:
    return gradients.vjp(fun, primals, has_aux)[::2]


def _pulled_back(fun: Function, primals: Sequence[Any], has_aux: bool, cotangent: Any) -> Any:
    return gradients.vjp(fun, primals, has_aux)[1](cotangent)


def stop_gradient(x: Any) -> Any:
    """`x`, which may be nested, as a value that derivatives take for a constant."""
    return gradients.stop_gradient(x) if is_tracing() else x


class custom_vjp:
    """A function whose reverse derivative is given by `defvjp`. Use it as a decorator.

    nondiff_argnums: the positions of arguments that have no derivative. The backward rule gets them first.
    """

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun, self.nondiff_argnums = fun, tuple(nondiff_argnums)
        self.rules: tuple[Function, Function] | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`. `bwd(residuals, cotangent)` gives a cotangent for each argument."""
        self.rules = fwd, bwd

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self.rules is None:
            raise TypeError(f"Call defvjp on the custom_vjp function {self.fun!r} before using it.")
        bound = signature_of(self.fun).bind(*args, **keywords)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError("A custom_vjp function cannot have keyword-only parameters.")
        return _call(custom.custom_call, self.fun, *self.rules, self.nondiff_argnums, bound.args)


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None) -> Jitted:
    """The function that applies `fun` to each slice of its arguments, all at once, and stacks the results.

    in_axes: the axis to map over, or None for none; one for all arguments, or nested as they are. Keywords use axis 0.
    out_axes: where the mapped axis goes in the results, in the same way.
    """
    return _transformed(mapping.vmap, fun, in_axes, out_axes, axis_size)


def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False, unroll: Any = 1
) -> Any:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Gives the last carry, and the `y`s stacked.

    `unroll` is accepted for JAX's sake, and changes nothing.
    """
    return _call(control.scan, f, init, xs, length, reverse)


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: Any = None) -> Any:
    """Run `val = body_fun(i, val)` for `i` in `range(lower, upper)`, and give the last `val`."""
    return _call(control.fori_loop, lower, upper, body_fun, init_val)


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Run `val = body_fun(val)` for as long as `cond_fun(val)` is true, and give the last `val`."""
    return _call(control.while_loop, cond_fun, body_fun, init_val)


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, where `pred` may depend on the contents of arrays."""
    return _call(control.cond, pred, true_fun, false_fun, operands)
