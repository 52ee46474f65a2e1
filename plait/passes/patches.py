"""Chooses the updates that happen in place, and orders the other work around them.

A patch destroys its base, so whatever reads the base should run first. That is only a matter of speed: where the base
turns out to be needed later, `plait.passes.blocks` copies it.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection
from typing import cast

from plait.ir.build import is_reshape, is_scalar
from plait.ir.formula import Formula, term, walk
from plait.ir.graph import Graph
from plait.ir.index import Index, Point, Var, flatten
from plait.ir.node import Node
from plait.ir.placed import Patch
from plait.ir.primitives import Cast, Input, Iota, Literal, Update, View
from plait.ir.regions import Region
from plait.ir.spec import Spec, as_index
from plait.passes.costs import folded, stands_alone
from plait.passes.counters import moves
from plait.passes.profiles import Profile
from plait.passes.sites import is_border, lookups, variables_of

_LONG_CHAIN = 24
"""Small updates in a row, from which on storing their base beats choosing among them."""


def tensor_of(node: Node) -> Node:
    """The node whose memory holds `node`, which is itself or a reshape of it."""
    return node.args[0] if is_reshape(node) else node


def written_by(node: Node) -> Node:
    """What is computed in order to store `node`."""
    return node.args[1] if isinstance(node.op, Patch) else node


def is_small_update(node: Node) -> bool:
    return isinstance(node.op, Update) and 2 * node.args[1].size <= node.size


def times(graph: Graph, patches: Collection[Node]) -> dict[Node, int]:
    """The nodes in an order in which patches come as late as they can. Each patch has an odd time of its own."""
    if not patches:
        return dict.fromkeys(graph.nodes, 0)
    waiting = {node: len(node.args) for node in graph}
    ready = [(False, graph.ids[node]) for node in graph if not node.args]
    found, time = {}, 0
    while ready:
        is_patch, position = heapq.heappop(ready)
        node = graph.nodes[position]
        found[node], time = time + is_patch, time + 2 * is_patch
        for user in graph.users[node]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (user in patches, graph.ids[user]))
    return found


def patches_in(graph: Graph, profile: Profile) -> set[Node]:
    """The updates worth doing in place. A chain is judged as a whole, as one kernel could choose among its values."""
    updates = [node for node in graph if isinstance(node.op, Update)]
    chains: dict[Node, list[Node]] = {}
    for node in filter(is_small_update, updates):
        chains[node] = chains.get(node.args[0], [])
        chains[node].append(node)
    written = {id(chain): 0 for chain in chains.values()}
    for node, chain in chains.items():
        written[id(chain)] += node.args[1].size
    chosen = set()
    for node in updates:
        base, chain = tensor_of(node.args[0]), chains.get(node, [])
        saves = profile.moving(2 * node.spec.nbytes) > profile.launch
        is_stored = isinstance(base.op, Input) or base in chosen or stands_alone(folded(base))
        is_read = any(isinstance(user.op, View) and 2 * user.size <= base.size for user in graph.users[base])
        # A stencil reads a computed array's border as shifts of it.
        is_read = is_read and bool(base.args) and not is_border(node)
        is_sparse = chain and 2 * written[id(chain)] <= node.size and (is_stored or is_read)
        if moves(node) or (saves and (is_sparse or len(chain) >= _LONG_CHAIN)):
            chosen.add(node)
    return chosen


def in_place(graph: Graph, profile: Profile) -> Graph:
    """The graph with patches, and with a copy of each value that must lie in memory and would not."""
    chosen = patches_in(graph, profile)
    if not chosen and not any(isinstance(node.op, Region) for node in graph):
        return graph
    time, outputs = times(graph, chosen), set(graph.outputs)

    def last_read(node: Node) -> float:
        return float("inf") if node in outputs else max(time[user] for user in graph.users[node])

    saved: set[Node] = set()
    for patch in list(chosen):
        base = tensor_of(patch.args[0])
        late = [user for user in graph.users[base] if isinstance(user.op, View) and last_read(user) > time[patch]]
        if isinstance(base.op, View | Literal | Iota):
            continue
        if last_read(base) <= time[patch] and 2 * sum(view.size for view in late) <= base.size:
            saved.update(late)
        elif not moves(patch):
            chosen.remove(patch)

    new: dict[Node, Node] = {}
    for old in graph:
        op, args = old.op, [new[arg] for arg in old.args]
        if old in chosen:
            op, args[0] = Patch(cast(Update, op).starts, cast(Update, op).steps), _stored(args[0])
        elif isinstance(op, Region):
            inputs = next(iter(op.graphs.values())).inputs
            by_value = [False] * (len(args) - len(inputs)) + list(map(is_scalar, inputs))
            args = [arg if plain else _stored(arg) for arg, plain in zip(args, by_value, strict=True)]
        node = old if op is old.op and tuple(args) == old.args else Node(op, *args, source=old.source)
        new[old] = _copy(node) if old in saved else node
    return Graph(graph.inputs, tuple(new[node] for node in graph.outputs))


def _copy(node: Node) -> Node:
    return Node(Cast(node.dtype), node, source=node.source)


def _stored(node: Node) -> Node:
    tensor = tensor_of(node)
    return _copy(node) if isinstance(tensor.op, View | Literal | Iota) or is_scalar(tensor) else node


def target_of(patch: Node, point: Point) -> Point:
    """Where the element of a patch's value at `point` is written."""
    op = cast(Update, patch.op)
    return tuple(index * step + start for index, start, step in zip(point, op.starts, op.steps, strict=True))


def _least(index: Index) -> int:
    """The least value, given that a variable whose extent varies stays below that extent."""
    falling = (var for var, scale in index.terms.items() if type(var) is Var and scale < 0)
    return index.substitute({var: as_index(var.extent) - 1 for var in falling}).low


def _misses(patch: Node, read: Point) -> bool:
    """Whether no element at `read` is one that the patch writes."""
    op = cast(Update, patch.op)
    return not lookups(read) and any(
        _least(at * -1 + start) > 0
        or _least(at - start - (as_index(n) - 1) * step) > 0
        or ((at - start) % step).low > 0
        for at, start, step, n in zip(read, op.starts, op.steps, patch.args[1].shape, strict=True)
    )


def ordered(formula: Formula, point: Point, reads: Collection[Point], profile: Profile) -> list[Formula]:
    """A patch's formula over its own memory. It goes by way of a temporary if it would read what it has written.

    `point` is the general position in its value, and `reads` are the positions at which it reads its base.
    """
    (store,) = formula.stores
    patch, loops = store.param, formula.of_kind("fold", "tile")
    base, target = tensor_of(patch.args[0]), target_of(patch, point)
    own = term("load", patch.dtype, index=store.index, param=base)
    # An element may read itself, unless other work-items read it too.
    alone = own not in walk(loops) and (profile.target.is_cpu or not loops)
    safe = all(base.shape == patch.shape and (_misses(patch, at) or (at == target and alone)) for at in reads)
    formula = formula.changed(
        lambda t: term("load", t.dtype, index=t.index, param=patch) if t.kind == "load" and t.param is base else t
    )
    if safe:
        return [formula]
    (store,), shape = formula.stores, patch.args[1].shape
    at, temporary = (flatten(point, shape),), Node(Input("partials", Spec(shape, patch.dtype)))
    first = term("store", patch.dtype, store.args[0], index=at, vars=store.vars, param=temporary)
    second = term(
        "store", patch.dtype, term("load", patch.dtype, index=at, param=temporary), index=store.index, param=patch
    )
    return [Formula(formula.rows, (first,)), Formula(variables_of(point), (second,))]
