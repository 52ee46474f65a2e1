"""Brings regions into the one form that the later passes know.

In that form a loop runs forwards under a `Trip` that is named after its depth, and has only carried and fixed operands:
a scanned row is a view, and a stacked row an update. Whatever is the same on every trip has left the body, and literals
and views have entered it. Regions that are too small to be worth keeping are written out.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from plait.ir import build
from plait.ir.graph import Graph, post_order
from plait.ir.index import Index, Trip, axes_of
from plait.ir.node import Node, Routine
from plait.ir.placed import Blank
from plait.ir.primitives import Input, Iota, Literal, Reduce, Result, Update, View
from plait.ir.regions import Branch, Loop, Region, While, results
from plait.ir.spec import Spec
from plait.passes.costs import TINY, is_free, length_of
from plait.passes.counters import applied, moves, trips_of
from plait.passes.patches import patches_in
from plait.passes.profiles import Profile

Optimise = Callable[[Graph, int], Graph]
"""Optimises a graph that lies inside so many regions."""
Nodes = Sequence[Node]

_WRITTEN_OUT = 32
"""Operations in all its trips, up to which a loop is written out."""
_BOTH_SIDES = 4096
"""Elements in all, up to which computing both sides of a branch costs less than choosing."""
_FUSED_OPERATIONS, _FUSED_STEPS = 128, 8
"""The most that a stencil's steps are joined into, so that they share one pass over memory."""


def counter_at(depth: int, trips: int) -> Trip:
    return Trip(f"trip{depth}", trips)


def settle(graph: Graph, depth: int, profile: Profile, optimise: Optimise) -> Graph:
    """The graph with each region in its final form, and with its own graphs optimised."""
    if not any(isinstance(node.op, Region) for node in graph):
        return graph
    new: dict[Node, Node] = {}
    given: dict[Node, Nodes] = {}
    for old in graph:
        if isinstance(old.op, Result) and old.args[0] in given:
            new[old] = given[old.args[0]][old.op.position]
            continue
        args = tuple(new[arg] for arg in old.args)
        if isinstance(old.op, Region):
            read = {user.op.position for user in graph.users[old] if isinstance(user.op, Result)}
            wanted = [k for k, spec in enumerate(old.specs) if spec.size and (k in read or len(old.specs) == 1)]
            found = _Settling(old, depth, profile, optimise).results(args, wanted) if wanted else {}
            given[old] = [found.get(k) or _zeros(spec) for k, spec in enumerate(old.specs)]
            new[old] = given[old][0]
        else:
            new[old] = old if args == old.args else Node(old.op, *args, source=old.source)
    return Graph(graph.inputs, tuple(new[node] for node in graph.outputs))


def unbatched(op: While) -> While:
    """The same loop with one test for the whole batch."""
    (going,), inputs = op.test.outputs, op.body.inputs
    if not going.shape:
        return op
    anyone = build.reshape(Node(Reduce("or", tuple(range(len(going.shape)))), going, source=going.source), ())
    (own,) = applied(op.test, inputs)
    kept = [
        build.apply("where", build.view(own, new.shape, axes_of(new.shape)[: len(own.shape)]), new, old)
        for new, old in zip(op.body.outputs, inputs, strict=False)
    ]
    return While(Graph(op.test.inputs, (anyone,)), Graph(inputs, tuple(kept)))


def _zeros(spec: Spec) -> Node:
    return build.broadcast(build.literal(0, spec.dtype), spec.shape)


def _stand_ins(nodes: Nodes, first: int = 0) -> list[Node]:
    return [Node(Input(f"v{first + k}", node.spec)) for k, node in enumerate(nodes)]


def _is_plain(graph: Graph) -> bool:
    return not any(isinstance(node.op, Region | Routine) for node in graph)


def _operations(graph: Graph) -> int:
    return sum(not is_free(node) for node in graph)


class _Settling:
    """A region's graphs are opened, so that they read the nodes around them, and then closed again."""

    def __init__(self, node: Node, depth: int, profile: Profile, optimise: Optimise) -> None:
        self.op, self.source, self.depth, self.profile, self.optimise = node.op, node.source, depth, profile, optimise

    def results(self, args: Nodes, wanted: Sequence[int]) -> dict[int, Node]:
        op = self.op
        if isinstance(op, Branch):
            return dict(zip(wanted, self._branch(op, args, wanted), strict=True))
        if isinstance(op, While):
            return self._while(op, args, wanted)
        assert isinstance(op, Loop)
        return self._loop(op, args, wanted)

    def _branch(self, op: Branch, args: Nodes, wanted: Sequence[int]) -> Nodes:
        graphs = [Graph(side.inputs, tuple(side.outputs[k] for k in wanted)) for side in (op.then, op.otherwise)]
        work = sum(node.size * length_of(node) for graph in graphs for node in graph if not is_free(node))
        if work <= _BOTH_SIDES and all(map(_is_plain, graphs)):
            sides = zip(*(self._written_out(graph, args[1:]) for graph in graphs), strict=True)
            return [build.apply("where", args[0], *pair, source=self.source) for pair in sides]
        closed, fixed = self._closed([applied(graph, args[1:]) for graph in graphs], [], args[1:], hoists=False)
        return results(Node(Branch(*closed), args[0], *fixed, source=self.source))

    def _while(self, op: While, args: Nodes, wanted: Sequence[int]) -> dict[int, Node]:
        count = len(op.body.outputs)
        before = [node if node.size else _zeros(node.spec) for node in _stand_ins(args[:count])]
        test, after = (applied(graph, [*before, *args[count:]]) for graph in (op.test, op.body))
        kept = _needed(before, after, wanted, test)
        closed, fixed = self._closed([test, [after[k] for k in kept]], [before[k] for k in kept], args[count:])
        node = Node(While(*closed), *(args[k] for k in kept), *fixed, source=self.source)
        return dict(zip(kept, results(node), strict=True))

    def _loop(self, op: Loop, args: Nodes, wanted: Sequence[int]) -> dict[int, Node]:
        trips, count = op.counter.extent, op.carried
        stacks = [Spec((trips, *node.shape), node.dtype) for node in op.body.outputs[count:]]
        if trips <= 1 or (trips * _operations(op.body) <= _WRITTEN_OUT and _is_plain(op.body)):
            state = [*args[:count], *map(_zeros, stacks)]
            return dict(enumerate(self._trips_written_out(op, state, args, range(trips))))
        steps = self._steps_to_fuse(op)
        start = [*args[:count], *(Node(Blank("", spec)) for spec in stacks)]
        counter = counter_at(self.depth, trips // steps)
        before = after = [node if node.size else _zeros(node.spec) for node in _stand_ins(start)]
        for step in range(steps):
            after = _trip(op, after, args, Index.of(counter) * steps + step)
        kept = _needed(before, after, range(len(start)) if trips % steps else wanted, ())
        (body,), fixed = self._closed([[after[k] for k in kept]], [before[k] for k in kept], args[count:])
        node = Node(Loop(counter, body), *(start[k] for k in kept), *fixed, source=self.source)
        found = dict(zip(kept, results(node), strict=True))
        state = [found.get(k, node) for k, node in enumerate(start)]
        return dict(enumerate(self._trips_written_out(op, state, args, range(trips - trips % steps, trips))))

    def _trips_written_out(self, op: Loop, state: Nodes, args: Nodes, trips: range) -> Nodes:
        before = after = _stand_ins([*state, *args])
        for trip in trips:
            after = _trip(op, after[: len(state)], before[len(state) :], Index(trip))
        return self._written_out(Graph(tuple(before), tuple(after[: len(state)])), [*state, *args])

    def _written_out(self, graph: Graph, args: Nodes) -> Nodes:
        return applied(settle(graph, self.depth, self.profile, self.optimise), args)

    def _steps_to_fuse(self, op: Loop) -> int:
        """How many trips to join into one. That pays for a stencil whose arrays outrun the cache."""
        body, trips, profile = op.body, op.counter.extent, self.profile
        shifted = any(sum(_is_shift(user) for user in body.users[node]) > 1 for node in body)
        is_local = _is_plain(body) and not any(length_of(node) > TINY or moves(node) for node in body)
        nbytes = sum(node.spec.nbytes for node in body.inputs[: op.carried])
        is_large = (
            nbytes > profile.cache_bytes / 8 if profile.target.is_cpu else profile.moving(16 * nbytes) > profile.launch
        )
        if not (shifted and is_local and is_large) or op.stacked or patches_in(body, profile):
            return 1
        deepest = _FUSED_STEPS if nbytes > profile.cache_bytes / 2 else _FUSED_STEPS // 2
        most = max(min(_FUSED_OPERATIONS // _operations(body), deepest, trips // 2), 1)
        return next((steps for steps in range(most, most // 2, -1) if trips % steps == 0), most)

    def _closed(
        self, outputs: Sequence[Nodes], carried: Nodes, outer: Collection[Node], hoists: bool = True
    ) -> tuple[list[Graph], list[Node]]:
        """A graph for each list of `outputs`, and the nodes around them that they take after the `carried`."""
        around = {build.through_views(node, axes_of(node.shape))[0] for node in outer}
        order = post_order([n for nodes in outputs for n in nodes], lambda node: () if node in around else node.args)
        changing, largest = set(carried), dict[Node, int]()
        for node in order:
            largest[node] = node.size if node in around else max((largest[arg] for arg in node.args), default=node.size)
            own = any(trip.name == counter_at(self.depth, 0).name for trip in trips_of(node))
            stays = own or not hoists or isinstance(node.op, Region) or not changing.isdisjoint(node.args)
            if stays and node not in around:
                changing.add(node)

        def inside(node: Node) -> tuple[Node, ...] | None:
            """Its operands, if it is computed in the region. A large array made from small ones is."""
            is_spread = node.size > largest[node] or len(node.specs) > 1
            if not node.size or node in carried or isinstance(node.op, Literal | Iota):
                return ()
            return node.args if node in changing or isinstance(node.op, View) or is_spread else None

        used = sorted(post_order([n for nodes in outputs for n in nodes], lambda n: inside(n) or ()), key=_serial)
        fixed = [node for node in used if inside(node) is None]
        graphs = []
        for nodes in outputs:
            inputs = [*_stand_ins(carried), *(_fixed_input(node, len(carried) + k) for k, node in enumerate(fixed))]
            new = dict(zip((*carried, *fixed), inputs, strict=True))
            for old in used:
                if old not in new:
                    new[old] = (
                        Node(old.op, *(new[arg] for arg in old.args), source=old.source)
                        if old.size
                        else _zeros(old.spec)
                    )
            graphs.append(self.optimise(Graph(tuple(inputs), tuple(new[node] for node in nodes)), self.depth + 1))
        return graphs, fixed


def _serial(node: Node) -> int:
    return node.serial


def _fixed_input(operand: Node, position: int) -> Node:
    return Node(Input(f"v{position}", operand.spec, "scalar" if build.is_scalar(operand) else "array"))


def _is_shift(node: Node) -> bool:
    return isinstance(node.op, View) and node.args[0].size // 2 < node.size <= node.args[0].size


def _trip(op: Loop, state: Nodes, args: Nodes, trip: Index) -> list[Node]:
    """What is carried and stacked after one more trip."""
    at = trip * -1 + (op.counter.extent - 1) if op.reverse else trip
    first = len(args) - op.scanned
    rows = [build.view(node, node.shape[1:], (at, *axes_of(node.shape[1:]))) for node in args[first:]]
    outputs = applied(op.body, [*state[: op.carried], *args[op.carried : first], *rows], {op.counter: at})
    stacks = []
    for stack, row in zip(state[op.carried :], outputs[op.carried :], strict=True):
        shape = (1, *row.shape)
        update = Update((at if at.terms else at.offset, *[0] * len(row.shape)), (1,) * len(shape))
        stacks.append(Node(update, stack, build.view(row, shape, axes_of(shape)[1:]), source=row.source))
    return [*outputs[: op.carried], *stacks]


def _needed(before: Nodes, after: Nodes, wanted: Collection[int], roots: Nodes) -> list[int]:
    """The carried values that are `wanted`, or that those or the `roots` depend on."""
    places = {node: k for k, node in enumerate(before) if node.size}
    first = min(map(_serial, before))

    def sources(node: Node) -> Nodes:
        return [after[places[node]]] if node in places else node.args if node.serial > first else ()

    return sorted(
        places[node] for node in post_order([*roots, *(before[k] for k in wanted)], sources) if node in places
    )
