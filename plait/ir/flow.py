"""Control flow as plain data: a tuple of steps, each a leaf or one of the records here.

One vocabulary serves three levels. The leaves are a kernel's nests, a plan's groups, or the positions of a program's
launches; the tensors are nodes, or in a program the positions of buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from plait.ir.index import Trip

Flow = tuple[Any, ...]
Swaps = tuple[tuple[Any, Any], ...]
"""Pairs of tensors that trade memory after each trip. When the loop ends each has its own again, and after an odd
number of trips the loop's `ending` copies the second to the first."""


@dataclass(frozen=True)
class Repeat:
    counter: Trip
    body: Flow
    swaps: Swaps = ()
    ending: Flow = ()


@dataclass(frozen=True)
class While:
    """Runs `body` for as long as `test` leaves `flag` true."""

    test: Flow
    flag: Any
    body: Flow
    swaps: Swaps = ()
    ending: Flow = ()


@dataclass(frozen=True)
class If:
    test: Flow
    flag: Any
    body: Flow
    otherwise: Flow


Control = Repeat | While | If


def parts(step: Control) -> dict[str, Flow]:
    """The flows inside a step, in order, by the names of their fields."""
    return {name: getattr(step, name) for name in ("test", "body", "otherwise", "ending") if hasattr(step, name)}


def steps(flow: Flow) -> Iterator[Any]:
    """Every step, each after those inside it."""
    for step in flow:
        for inner in parts(step).values() if isinstance(step, Control) else ():
            yield from steps(inner)
        yield step


def leaves(flow: Flow) -> list[Any]:
    return [step for step in steps(flow) if not isinstance(step, Control)]


def mapped(flow: Flow, leaf: Callable[[Any], Any], tensor: Callable[[Any], Any] = lambda same: same) -> Flow:
    """The same flow over other leaves and tensors. Leaves are visited in order."""

    def change(step: Any) -> Any:
        if not isinstance(step, Control):
            return leaf(step)
        fields: dict[str, Any] = vars(step) | {name: mapped(inner, leaf, tensor) for name, inner in parts(step).items()}
        if "flag" in fields:
            fields["flag"] = tensor(fields["flag"])
        if "swaps" in fields:
            fields["swaps"] = tuple((tensor(first), tensor(second)) for first, second in fields["swaps"])
        return type(step)(**fields)

    return tuple(change(step) for step in flow)
