"""The rewrite engine: one pass over a graph that applies a table of rules and merges equal nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from plait.ir import build
from plait.ir.graph import Graph, post_order
from plait.ir.node import Node, Primitive, Source, require
from plait.ir.primitives import View
from plait.passes.profiles import Profile


@dataclass(frozen=True)
class Rule:
    """Gives a replacement for a node of the primitive `root`, or None. Its docstring is its reason."""

    root: type[Primitive]
    replace: Callable[[Node, Context], Node | None]

    @property
    def name(self) -> str:
        return self.replace.__name__

    @property
    def reason(self) -> str:
        return " ".join((self.replace.__doc__ or "").split("\n\n")[0].split())


Fired = list[tuple[Rule, Source | None]]
"""The rules that fired, each with the user's line."""


def rule(root: type[Primitive], table: list[Rule]) -> Callable[[Callable[[Node, Context], Node | None]], Rule]:
    def register(replace: Callable[[Node, Context], Node | None]) -> Rule:
        table.append(Rule(root, replace))
        return table[-1]

    return register


@dataclass
class Context:
    """What a rule may ask beyond its node's operands."""

    graph: Graph
    profile: Profile
    origins: dict[Node, list[Node]] = field(default_factory=dict)
    """For each rewritten node, the nodes of `graph` that it stands for."""
    fired: Fired = field(default_factory=list)

    def __post_init__(self) -> None:
        self.outputs = frozenset(self.graph.outputs)

    def users(self, node: Node) -> list[Node]:
        """The nodes that read `node`, as they were before this pass."""
        return [user for origin in self.origins.get(node, ()) for user in self.graph.users[origin]]

    def used_once(self, node: Node) -> bool:
        return len(self.users(node)) == 1 and self.outputs.isdisjoint(self.origins[node])

    def serves_only(self, node: Node, result: Node) -> bool:
        """Whether every way from `node` to an output leads through `result`."""
        ends, users = self.origins[result], self.graph.users
        reached = post_order(self.origins.get(node, ()), lambda old: () if old in ends else users[old])
        return self.outputs.intersection(reached) <= set(ends)


def rewrite(graph: Graph, rules: Sequence[Rule], profile: Profile) -> tuple[Graph, Fired]:
    """The graph with the rules applied from the inputs on, also to what they make, and a record of those that fired."""
    context = Context(graph, profile)
    table: dict[type[Primitive], list[Rule]] = {}
    for entry in rules:
        table.setdefault(entry.root, []).append(entry)
    known: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}
    done: dict[Node, Node] = {node: node for node in graph.inputs}

    def settle(old: Node) -> None:
        args = tuple([done[arg] for arg in old.args])
        result = known.get((old.op, args))
        if result is None:
            result = node = old if args == old.args else Node(old.op, *args, source=old.source)
            context.origins[node] = [old] if old in graph.users else []
            for entry in table.get(type(old.op), ()):
                if (better := entry.replace(node, context)) is not None:
                    require(better.specs == node.specs, f"{entry.name} changed the type of {node!r}")
                    context.fired.append((entry, node.source))
                    for new in post_order([better], lambda n: () if n in done else n.args):
                        if new not in done:
                            settle(new)
                    result = done[better]
                    break
            known[old.op, args] = done[result] = result
            if result is node:
                done[old] = result
                return
        done[old] = result
        if old in graph.users:
            context.origins.setdefault(result, []).append(old)

    context.origins.update((node, [node]) for node in graph.inputs)
    for node in graph:
        if node not in done:
            settle(node)
    return Graph(graph.inputs, tuple(done[node] for node in graph.outputs)), context.fired


def remade(graph: Graph, change: Callable[[Node, Node], Node]) -> Graph:
    """The graph with each node, once its operands are done, passed through `change` beside its old self."""
    new: dict[Node, Node] = {}
    for old in graph:
        args = tuple(new[arg] for arg in old.args)
        if args == old.args:
            node = old
        elif isinstance(old.op, View):
            node = build.view(args[0], old.shape, old.op.index)
        else:
            node = Node(old.op, *args, source=old.source)
        new[old] = change(old, node)
    return Graph(graph.inputs, tuple(new[node] for node in graph.outputs))
