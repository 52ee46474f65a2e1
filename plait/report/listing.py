"""The user's source: the functions that nodes came from, and the lines whose work each kernel does."""

import ast
import linecache
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from plait.ir.graph import Graph
from plait.ir.node import Node, Source
from plait.ir.regions import Region
from plait.ir.schedule import Group
from plait.report.highlighting import highlighted
from plait.tracer.source import syntax_of


class Line(NamedTuple):
    number: int
    html: Markup
    key: str
    """How the page refers to it, if a node came from it."""


class Excerpt(NamedTuple):
    file: str
    lines: list[Line]


def _graphs_in(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph:
        for inner in node.op.graphs.values() if isinstance(node.op, Region) else ():
            yield from _graphs_in(inner)


def lines_of_kernels(traced: Graph, groups: Sequence[Group]) -> list[set[Source]]:
    """The lines whose work each group does.

    No group has a node from a line that only made views, or that a rule replaced. Such a line goes to the groups of
    the lines that use its values, and among those, to any that also have the lines which it uses.
    """
    lines = [{node.source for node in group.components if node.source} for group in groups]
    holders: dict[Source | None, set[int]] = {}
    for number, own in enumerate(lines):
        for source in own:
            holders.setdefault(source, set()).add(number)

    def nearest(nodes: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> dict[Node, set[int]]:
        found: dict[Node, set[int]] = {}
        for node in nodes:
            found[node] = holders.get(node.source) or set().union(*(found[other] for other in neighbours(node)))
        return found

    for graph in _graphs_in(traced):
        later, earlier = nearest(graph.nodes[::-1], graph.users.__getitem__), nearest(graph, lambda node: node.args)
        for node in graph:
            if node.source and node.args and node.source not in holders:
                for number in later[node] & earlier[node] or later[node]:
                    lines[number].add(node.source)
    return lines


class Listing:
    def __init__(self, traced: Graph) -> None:
        self.excerpts: list[Excerpt] = []
        self._keys: dict[Source, str] = {}
        files: dict[str, set[int]] = {}
        for source in filter(None, (node.source for graph in _graphs_in(traced) for node in graph if node.args)):
            files.setdefault(source.file, set()).add(source.line)
        for file, numbers in files.items():
            self._quote(file, numbers)

    def listed(self, sources: Iterable[Source | None]) -> list[Source]:
        return sorted({source for source in sources if source in self._keys})

    def keys(self, sources: Iterable[Source | None]) -> str:
        """Those of the lines that are listed, as the page refers to them."""
        return " ".join(self._keys[source] for source in self.listed(sources))

    def _quote(self, file: str, numbers: set[int]) -> None:
        """List the innermost function around each line. One outside any merely calls a model, and is left out."""
        functions = [f for f in ast.walk(syntax_of(file)) if isinstance(f, ast.FunctionDef | ast.Lambda)]
        spans = [range(function.lineno, (function.end_lineno or 0) + 1) for function in functions]
        text = highlighted("".join(linecache.getlines(file)), "python").split("\n")
        shown = {n for line in numbers for n in min((span for span in spans if line in span), key=len, default=())}
        if not linecache.getlines(file):
            shown, text = numbers, [Markup("<i>no source</i>")] * max(numbers)
        for number in sorted(shown):
            if number - 1 not in shown:
                self.excerpts.append(Excerpt(os.path.basename(file), []))
            key = self._keys.setdefault(Source(file, number), f"l{len(self._keys)}") if number in numbers else ""
            self.excerpts[-1].lines.append(Line(number, text[number - 1], key))
