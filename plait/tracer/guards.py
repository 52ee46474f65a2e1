"""The conditions under which a trace stays true. They run on every call, so they become one straight-line function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plait.ir.node import Source
from plait.tracer.source import here


class Place(NamedTuple):
    """Somewhere in captured state."""

    expression: str
    """How the guard function reaches it."""
    name: str
    """What the user calls it."""


class Guards:
    def __init__(self) -> None:
        self._lines: list[tuple[str, Place, Source | None]] = []
        self._constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        """An expression for this very object."""
        name = f"c{id(value)}"
        self._constants[name] = value
        return name

    def fetch(self, place: Place) -> Place:
        """The same place, read once into a variable."""
        variable = f"v{len(self._lines)}"
        self._lines.append((f"{variable} = {place.expression}", place, here()))
        return Place(variable, place.name)

    def require(self, place: Place, condition: str, *constants: Any) -> None:
        """Add a condition, in which `{0}` is the place and `{1}` the first of the constants."""
        text = condition.format(place.expression, *map(self.constant, constants))
        self._lines.append((f"if not ({text}): return None", place, here()))

    def function(self, results: Sequence[Place], count: int | None = None) -> Callable[[], tuple[Any, ...] | None]:
        """Gives None if one of the first `count` lines fails, and else what is at each of these places."""
        body = [line for line, _, _ in self._lines[:count]]
        body.append(f"return ({''.join(place.expression + ', ' for place in results)})")
        text = "def captured():\n try:\n  " + "\n  ".join(body) + "\n except Exception:\n  return None"
        namespace = dict(self._constants)
        exec(compile(text, "<guards>", "exec"), namespace)
        return namespace.pop("captured")

    def first_failure(self) -> tuple[Place, Source | None]:
        """Where a condition that fails was added."""
        low, high = 0, len(self._lines)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.function((), middle) is None else (middle, high)
        return self._lines[low][1:]
