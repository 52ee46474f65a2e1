"""Graphs as text and as DOT."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from plait.ir.node import Node
from plait.ir.spec import Spec

if TYPE_CHECKING:
    from plait.ir.graph import Graph


def types(node: Node) -> str:
    return _spelled(node.specs)


@lru_cache(maxsize=1024)
def _spelled(specs: tuple[Spec, ...]) -> str:
    return ", ".join(map(str, specs))


def text(graph: Graph, sources: bool = True) -> str:
    """One line for each node; the graphs of a region are indented under it."""
    ids, lines = graph.ids, []
    for node in graph:
        line = " ".join([f"%{ids[node]}: {types(node)} = {node.op}", *(f"%{ids[arg]}" for arg in node.args)])
        lines.append(f"{line:<72}  # {node.source}" if sources and node.source else line)
        graphs = getattr(node.op, "graphs", {})
        for name, inner in graphs.items():
            lines += [f"  {name}:"] * (len(graphs) > 1) + [textwrap.indent(text(inner, sources), "    ")]
    return "\n".join([*lines, "return " + ", ".join(f"%{ids[node]}" for node in graph.outputs)])


def dot(graph: Graph, clusters: Sequence[tuple[str, Sequence[Node]]]) -> str:
    import graphviz  # Only drawing needs it, and importing Plait should be quick.

    def label(*lines: object) -> str:
        return graphviz.nohtml("\\n".join(graphviz.escape(str(line)) for line in lines if line))

    ids, drawing = graph.ids, graphviz.Digraph(node_attr={"shape": "box", "fontname": "monospace"})
    for node in graph:
        drawing.node(f"n{ids[node]}", label(f"%{ids[node]} {node.op}", types(node), node.source))
        drawing.edges((f"n{ids[arg]}", f"n{ids[node]}") for arg in node.args)
    for position, node in enumerate(graph.outputs):
        drawing.node(f"out{position}", f"output {position}", shape="oval")
        drawing.edge(f"n{ids[node]}", f"out{position}")
    for position, (title, members) in enumerate(clusters):
        with drawing.subgraph(name=f"cluster{position}", graph_attr={"label": label(title)}) as cluster:
            for node in members:
                cluster.node(f"n{ids[node]}")
    return str(drawing.source)
