"""Graphs as nested boxes: the traced one node by node, and the compiled one kernel by kernel."""

from collections.abc import Callable, Iterator, Sequence

from plait.ir.flow import Control, Flow, If, Repeat, parts
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.primitives import Input, Literal, Result, View
from plait.ir.program import Program
from plait.ir.regions import Region
from plait.report.kernels import Step
from plait.report.layout import Box, arrange
from plait.report.listing import Listing

MOST_TRACED = 2500
MOST_FUSED = 60
"""Nodes that are drawn of one graph, and of one kernel. An unrolled loop has more than anyone would read."""


def _short(text: str, letters: int = 34) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def _tail(name: str, letters: int = 28) -> str:
    """The names of a model's weights differ at their ends."""
    return name if len(name) <= letters else "…" + name[1 - letters :]


def _node(node: Node, name: str, operands: Sequence[str], listing: Listing) -> Box:
    kind = "input" if isinstance(node.op, Input) else "view" if isinstance(node.op, View | Result) else "node"
    title = _tail(node.op.name) if isinstance(node.op, Input) else " ".join([name, node.op.label, *operands]).strip()
    types, sources = ", ".join(map(str, node.specs)), listing.listed([node.source] * (kind != "input"))
    tip = "\n".join([f"{name} {node.op} {' '.join(operands)}", types, *(f"{line}  {line.text}" for line in sources)])
    return Box(kind, (_short(title), _short(types)), tip=tip, lines=listing.keys(sources))


def _cut(boxes: list[Box], left_out: int) -> list[Box]:
    return boxes + [Box("note", (f"and {left_out:,} more nodes",), operands=boxes[-1:])] * (left_out > 0)


def traced(graph: Graph, listing: Listing) -> Box:
    return arrange(Box("page", inside=_contents(graph, listing)))


def _contents(graph: Graph, listing: Listing) -> list[Box]:
    """A literal is written into the nodes that use it."""
    boxes: dict[Node, Box] = {}
    nodes = [node for node in graph if not isinstance(node.op, Literal)]
    for node in nodes[:MOST_TRACED]:
        literals = [str(arg.op) for arg in node.args if isinstance(arg.op, Literal)]
        box = boxes[node] = _node(node, f"%{graph.ids[node]}", literals, listing)
        box.operands = [boxes[arg] for arg in node.args if arg in boxes]
        if isinstance(node.op, Region):
            box.kind, box.text = "control", (f"%{graph.ids[node]} {node.op}",)
            box.inside = [Box("part", (name,), _contents(inner, listing)) for name, inner in node.op.graphs.items()]
    outputs = [
        Box("output", (f"result {k}",), operands=[boxes[node]]) for k, node in enumerate(graph.outputs) if node in boxes
    ]
    return _cut([*boxes.values()], len(nodes) - MOST_TRACED) + outputs


def compiled(graph: Graph, flow: Flow, program: Program, steps: Sequence[Step], listing: Listing) -> Box:
    """An arrow leads to a kernel from the last to write each buffer that it takes. Constants have no box."""
    given = [(k, node) for k, node in enumerate(graph.inputs) if program.buffers[k].role != "constant"]
    writers = {buffer: _node(node, "", (), listing) for buffer, node in given}
    inputs = list(writers.values())
    boxes = _flow(flow, iter(steps), writers, lambda step: _kernel(step, graph, listing))[0]
    results = [
        Box("output", (f"result {k}",), operands=[writers[buffer]])
        for k, buffer in enumerate(program.outputs)
        if buffer in writers
    ]
    used = {operand for box in boxes for operand in box.operands}
    return arrange(Box("page", inside=[*(box for box in inputs if box in used), *boxes, *results]))


def _flow(
    flow: Flow, steps: Iterator[Step], writers: dict[int, Box], draw: Callable[[Step], Box]
) -> tuple[list[Box], list[int]]:
    """The boxes of a flow, and the buffers that they take. `writers` is brought up to date."""
    boxes, all_taken = [], []
    for item in flow:
        if isinstance(item, Control):
            box, taken, written = Box("control", (_control(item),)), list[int](), list[int]()
            for name, inner in parts(item).items():
                own: dict[int, Box] = {}
                inside, more = _flow(inner, steps, own, draw)
                box.inside += [Box("part", (name,), inside)] * bool(inside)
                taken, written = taken + more, [*written, *own]
        else:
            step = next(steps)
            box, taken = draw(step), list(step.launch.buffers)
            written = taken[len(taken) - step.launch.writes :]
        box.operands = [writers[buffer] for buffer in taken if buffer in writers]
        writers.update(dict.fromkeys(written, box))
        boxes.append(box)
        all_taken += taken
    return boxes, all_taken


def _control(item: Control) -> str:
    return (
        f"repeat {item.counter.extent:,} times"
        if isinstance(item, Repeat)
        else "if"
        if isinstance(item, If)
        else "while"
    )


def _kernel(step: Step, graph: Graph, listing: Listing) -> Box:
    """Views cost nothing, so arrows pass through them. An operand that has no arrow is named."""
    boxes: dict[Node, Box] = {}

    def name(node: Node) -> str:
        if isinstance(node.op, Input | Literal):
            return _tail(node.op.name, 16) if isinstance(node.op, Input) else str(node.op)
        return f"%{graph.ids[node]}" if node in graph.ids else ""

    components = [node for node in dict.fromkeys(step.group.components) if not isinstance(node.op, Region)]
    for node in components[:MOST_FUSED]:
        operands = list(map(_viewed, node.args))
        box = boxes[node] = _node(
            node, name(node), [*dict.fromkeys(name(arg) for arg in operands if arg not in boxes)], listing
        )
        box.operands = [boxes[arg] for arg in operands if arg in boxes and arg is not node]
    inside = _cut([*boxes.values()], len(components) - MOST_FUSED)
    for region in [node for node in step.group.components if isinstance(node.op, Region)][:1]:
        inside = [Box("control", (f"{name(region)} {region.op}".strip(),), inside)]
    title, lines = (f"{step.number} {_short(step.kernel.name, 22)}",), listing.keys(step.sources)
    return Box(f"kernel {step.group.stage}", title, inside, tip=step.kernel.name, lines=lines, kernel=step.number)


def _viewed(node: Node) -> Node:
    while isinstance(node.op, View | Result):
        node = node.args[0]
    return node
