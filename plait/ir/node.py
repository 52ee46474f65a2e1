"""A node: one primitive applied to earlier nodes, remembering the user's line."""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from numpy.typing import NDArray

from plait.ir.spec import DType, Shape, Spec

Counters = Mapping[str, int]
"""The current value of each enclosing loop's counter."""


class Source(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


class IRError(TypeError):
    """A graph breaks the rules of the IR."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise IRError(problem)


@dataclass(frozen=True)
class Primitive:
    """An operation with its static parameters. Equal primitives on the same operands give the same value."""

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        """The types of the results; raises IRError if the operands do not suit."""
        raise NotImplementedError

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        """The meaning, in NumPy: an array, or a tuple of them where there are several results."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    def __str__(self) -> str:
        parameters = ", ".join(f"{field.name}={getattr(self, field.name)}" for field in fields(self))
        return f"{self.label}[{parameters}]"


@dataclass(frozen=True)
class Routine(Primitive):
    """A primitive with one result that fuses with nothing, and has kernels of its own."""


_serials = itertools.count()


class Node:
    """An immutable SSA value, compared by identity. A node with several results is read through `Result` nodes."""

    __slots__ = ("args", "dtype", "op", "serial", "shape", "source", "specs")
    op: Primitive
    args: tuple[Node, ...]
    source: Source | None
    specs: tuple[Spec, ...]
    shape: Shape
    dtype: DType
    serial: int
    """Greater than that of any node made earlier. A trace's loops are found in this order."""

    def __init__(self, op: Primitive, *args: Node, source: Source | None = None) -> None:
        specs = op.infer(*[spec for arg in args for spec in arg.specs])
        put = object.__setattr__
        put(self, "op", op)
        put(self, "args", args)
        put(self, "source", source)
        put(self, "specs", specs)
        put(self, "shape", specs[0].shape)
        put(self, "dtype", specs[0].dtype)
        put(self, "serial", next(_serials))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Node is immutable")

    @property
    def spec(self) -> Spec:
        return self.specs[0]

    @property
    def size(self) -> int:
        return self.specs[0].size

    def __repr__(self) -> str:
        return f"<{self.op.label} {self.spec}{f' at {self.source}' if self.source else ''}>"
