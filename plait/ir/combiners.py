"""How reductions merge partial results.

A combiner's state is a tuple of values, and each element of the reduction is such a state. `merge` takes any number
of states, so that a kernel can fold a batch of elements at once. It is written once, against a function
`f(operation, *operands)`, for both the NumPy evaluator and the kernel generator.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from plait.ir.spec import DType, is_float

Apply = Callable[..., Any]
State = tuple[Any, ...]


@dataclass(frozen=True)
class Combiner:
    name: str
    identity: tuple[Callable[[DType], Any], ...]
    """For each value of the state, its value over no elements."""
    merge: Callable[[Apply, Sequence[State]], State]
    append: Callable[[Apply, Sequence[State]], State] | None = None
    """A cheaper `merge` for states that come in the order of their elements."""
    rounds: bool = False
    """Whether rounding errors add up along a chain of merges, so that chains must stay short."""


def _lowest(dtype: DType) -> Any:
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min


def _highest(dtype: DType) -> Any:
    return np.inf if is_float(dtype) else np.iinfo(dtype).max


def _zero(dtype: DType) -> int:
    return 0


def _tree(f: Apply, operation: str, values: Sequence[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    return f(operation, _tree(f, operation, values[:middle]), _tree(f, operation, values[middle:]))


def _simple(name: str, operation: str, identity: Callable[[DType], Any], rounds: bool = False) -> Combiner:
    return Combiner(name, (identity,), lambda f, states: (_tree(f, operation, [s[0] for s in states]),), None, rounds)


def _extreme(no_better: str, ordered: bool, f: Apply, states: Sequence[State]) -> State:
    """The best value and its position. NaN beats every number, and the first of equals wins."""

    def beats(a: Any, b: Any) -> Any:
        return f("bitwise_and", f("invert", f(no_better, a, b)), f("equal", b, b))

    def better(a: State, b: State) -> State:
        take = beats(b[0], a[0])
        if not ordered:
            take = f("bitwise_or", take, f("bitwise_and", f("invert", beats(a[0], b[0])), f("less", b[1], a[1])))
        return f("where", take, b[0], a[0]), f("where", take, b[1], a[1])

    # The first state is a running one, so it comes last into the chain of dependent steps.
    return better(states[0], reduce(better, states[1:])) if len(states) > 1 else states[0]


def _position_of(name: str, no_better: str, worst: Callable[[DType], Any]) -> Combiner:
    # Position 0 is right for the identity: it survives only if every element is the worst value.
    return Combiner(name, (worst, _zero), partial(_extreme, no_better, False), partial(_extreme, no_better, True))


def _exponential(f: Apply, states: Sequence[State]) -> State:
    """`(top, total)` stands for `total * exp(top)`, and likewise with more totals."""
    top = _tree(f, "maximum", [s[0] for s in states])
    shift = f("where", f("equal", top, -np.inf), 0, top)
    weights = [f("exp", f("subtract", s[0], shift)) for s in states]
    columns = list(zip(*states, strict=True))[1:]
    return top, *(_tree(f, "add", [f("multiply", *pair) for pair in zip(c, weights, strict=True)]) for c in columns)


def _moments(f: Apply, states: Sequence[State]) -> State:
    """`(count, mean, sum of squared deviations)`, merged around the new mean so that nothing cancels."""
    count = _tree(f, "add", [s[0] for s in states])
    total = _tree(f, "add", [f("multiply", n, mean) for n, mean, _ in states])
    centre = f("divide", total, f("fmax", count, 1))
    squares = []
    for n, mean, spread in states:
        distance = f("subtract", mean, centre)
        squares.append(f("fma", f("multiply", n, distance), distance, spread))
    return count, centre, _tree(f, "add", squares)


COMBINERS: dict[str, Combiner] = {
    combiner.name: combiner
    for combiner in (
        _simple("sum", "add", _zero, rounds=True),
        _simple("prod", "multiply", lambda dtype: 1),
        _simple("max", "maximum", _lowest),
        _simple("min", "minimum", _highest),
        _simple("fmax", "fmax", lambda dtype: np.nan),
        _simple("fmin", "fmin", lambda dtype: np.nan),
        _simple("and", "bitwise_and", lambda dtype: ~dtype.type(0)),
        _simple("or", "bitwise_or", _zero),
        _simple("xor", "bitwise_xor", _zero),
        _position_of("argmax", "less_equal", _lowest),
        _position_of("argmin", "greater_equal", _highest),
        Combiner("sumexp", (_lowest, _zero), _exponential, rounds=True),
        Combiner("attend", (_lowest, _zero, _zero), _exponential, rounds=True),
        Combiner("moments", (_zero, _zero, _zero), _moments, rounds=True),
    )
}
