"""A graph: inputs, outputs, and the nodes between them in order."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from plait.ir import printer
from plait.ir.node import Node


def post_order[T](roots: Iterable[T], operands: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` reach, each once and after its operands. Depth is no limit."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for item in stack[-1][1]:
            if item not in seen:
                seen.add(item)
                stack.append((item, iter(operands(item))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


@dataclass(frozen=True, eq=False)
class Graph:
    """An immutable function of arrays. It holds only what its outputs need, and compares by structure."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The inputs, then every other node after its operands."""
        return tuple(post_order(self.inputs + self.outputs, lambda node: node.args))

    @cached_property
    def ids(self) -> dict[Node, int]:
        """Each node's position, which is its number wherever the graph is shown."""
        return {node: position for position, node in enumerate(self.nodes)}

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        """For each node, the nodes that read it, once for each read."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for arg in node.args:
                users[arg].append(node)
        return users

    @cached_property
    def guid(self) -> str:
        """A digest of the structure, the same in every process. Source lines are no part of it."""
        return hashlib.blake2b(printer.text(self, sources=False).encode(), digest_size=16).hexdigest()

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __hash__(self) -> int:
        return hash(self.guid)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.guid == other.guid

    def __str__(self) -> str:
        return printer.text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.guid[:8]} of {len(self)} nodes>"

    def visit[T](self, function: Callable[[Node], T]) -> list[T]:
        """Call `function` on each node in order, and give what it returns."""
        return [function(node) for node in self.nodes]

    def to_dot(self, clusters: Sequence[tuple[str, Sequence[Node]]] = ()) -> str:
        """Graphviz source. Each of `clusters` is a title and the nodes to draw in one box."""
        return printer.dot(self, clusters)
