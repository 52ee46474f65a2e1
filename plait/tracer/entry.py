"""One trace, from start to finish."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import optree

from plait.errors import SideEffectError, TraceError
from plait.ir.signature import ArrayType, Leaf, Signature, static_text
from plait.tracer.api import Traced
from plait.tracer.arguments import array_leaf, positional_names
from plait.tracer.calls import Calls
from plait.tracer.captures import Captures
from plait.tracer.hooks import HOOKS
from plait.tracer.results import Outputs
from plait.tracer.scalars import HostScalar
from plait.tracer.source import raised_at
from plait.tracer.state import Trace, tracing
from plait.tracer.trees import flatten, plain


def trace(
    function: Callable[..., Any],
    structure: optree.PyTreeSpec,
    leaves: Sequence[Any],
    static: Collection[int] = (),
) -> Traced:
    """Run `function` on tracers, and record what it does. Raises a `TraceError`, or whatever NumPy would raise.

    `structure` is that of `(args, kwargs)`. Each leaf is an `ArrayType`; a Python int or float, which stays free unless
    its position is in `static` or the function needs its value; or any other object, which is passed as it is.

    `function` may be a NumPy function or an operator. Where traced code calls an object that has the attribute
    `__plait_function__`, as a jitted function should, the tracer calls that attribute's value instead.
    """
    try:
        with tracing() as state:
            return _record(state, function, structure, leaves, static)
    except TraceError as error:
        error.source = error.source or raised_at(error.__traceback__, function)
        raise


def _record(
    state: Trace,
    function: Callable[..., Any],
    structure: Any,
    leaves: Sequence[Any],
    static: Collection[int],
) -> Traced:
    state.captures = captures = Captures()
    state.calls = Calls(captures, HOOKS)
    by_position, by_keyword = plain(structure).children
    parameters = (*positional_names(function, len(by_position.children)), *by_keyword.keys)
    trees = by_position.children + by_keyword.children
    names = [name for parameter, tree in zip(parameters, trees, strict=True) for name in tree.names(parameter)]
    values = [_stand_in(state, names[k], leaf, k in static) for k, leaf in enumerate(leaves)]
    for k in sorted(state.static):  # Captured leaves come after all the arguments.
        values[k] = captures.root(leaves[k], names[k])

    args, keywords = structure.unflatten(values)
    try:
        returned, nesting = flatten(state.calls.convert(captures.root(function, "self"))(*args, **keywords))
    finally:
        state.calls.stores.undo()
    _require_unchanged((args, keywords), values, structure)

    outputs = Outputs(state, returned)
    captured = captures.finish()
    graph, inputs, constants = outputs.graph()
    for k in state.static:
        state.leaves[k] = Leaf(names[k], "static", text=static_text(leaves[k]))
    signature = Signature(
        parameters, trees, tuple(state.leaves), tuple(state.steps), inputs,
        outputs.results, plain(nesting), outputs.writes, outputs.checks,
    )  # fmt: skip
    return Traced(graph, signature, constants, frozenset(state.static), captured)


def _stand_in(state: Trace, name: str, leaf: Any, static: bool) -> Any:
    if isinstance(leaf, ArrayType):
        return array_leaf(name, "array", leaf)
    position = len(state.leaves)
    state.leaves.append(Leaf(name, type(leaf).__name__))
    if type(leaf) in (int, float) and not static:
        return HostScalar(leaf, state.step("leaf", position), frozenset([position]))
    state.static.add(position)
    return leaf


def _require_unchanged(arguments: Any, values: Sequence[Any], structure: optree.PyTreeSpec) -> None:
    """The function was given copies of the caller's containers, so a change to one would be lost."""
    now, nesting = flatten(arguments)
    if nesting != structure or any(a is not b for a, b in zip(now, values, strict=True)):
        raise SideEffectError(
            "The function changes a list, dict or dataclass that it was given, which the caller would not see.",
            "Write into its arrays, as in `state.x[...] = new`, or return the new values.",
        )
