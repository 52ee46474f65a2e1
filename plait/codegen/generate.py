"""From groups to a program."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from plait.codegen import arithmetic, routines
from plait.codegen.attention import CachedAttention, TiledAttention
from plait.codegen.cached_products import CachedProduct
from plait.codegen.ctext import storage_dtype
from plait.codegen.listing import Listing, Parameter
from plait.codegen.loops import NestEvaluator
from plait.codegen.machine import Machine
from plait.codegen.memory import Tensor
from plait.codegen.products import TiledProduct
from plait.codegen.recurrences import RecurrenceEvaluator
from plait.codegen.scores import CachedScores, TiledScores
from plait.codegen.sharing import instantiate, keeps_changing
from plait.codegen.solo import Solo
from plait.codegen.stencils import CacheStencil, RegisterStencil
from plait.ir import flow
from plait.ir.build import is_scalar
from plait.ir.flow import Flow
from plait.ir.formula import volume
from plait.ir.graph import Graph, post_order
from plait.ir.node import Node
from plait.ir.placed import Table
from plait.ir.primitives import Input
from plait.ir.program import Announce, Buffer, Launch, Program
from plait.ir.schedule import Group, Nest
from plait.ir.spec import INT32, INT64
from plait.ir.target import Target

_LONGEST_SHORT_INDEX = 2**30
_NAMING_WORDS = 3
_WORTH_BAKING = 64 << 20
"""Bytes. A kernel that moves so many gets code for its own sizes."""
_WORTH_FITTING = 8 << 20
"""Bytes. A kernel that moves so many has only the loops and masks that its sizes need."""


def _title(group: Group) -> str:
    """What the kernel does, in a few words."""
    terms = [t for nest in group.nests for t in nest.formula.terms]
    folds = [t.param for t in terms if t.kind == "fold"]
    names = sorted(dict.fromkeys(t.param[0] for t in terms if t.kind == "apply"), key=arithmetic.cost, reverse=True)
    words = list(dict.fromkeys([*folds, *names]))[:_NAMING_WORDS] or ["copy"]
    return "_".join(["loop" if group.flow else group.nests[0].schedule.family, *words])


def _lineage(group: Group, memory: _Buffers) -> Hashable:
    """What stays the same when only sizes change. The user's lines tell apart work that merely looks alike.

    A product runs at half its speed if the sizes of its tiles or its weights are arguments, so those count too.
    """
    operations = tuple(t.param[0] if t.kind == "apply" else t.kind for nest in group.nests for t in nest.formula.terms)
    kinds = tuple(node.dtype for node in group.arguments), tuple(node.source for node in group.components)
    if not (plan := group.nests[0].schedule).tiling:
        return operations, kinds
    weights = tuple(n.shape for n in group.inputs if memory.made[memory.place(n)].role in ("constant", "prepared"))
    return operations, kinds, weights, tuple(split.tile for split in plan.rows), plan.tiling.stages


def _emitter(nest: Nest, target: Target) -> type[NestEvaluator]:
    if nest.recurrence:
        return RecurrenceEvaluator
    if nest.schedule.family == "stencil":
        return CacheStencil if target.is_cpu else RegisterStencil
    if tiling := nest.schedule.tiling:
        if tiling.fold.param == "attend":
            return CachedAttention if target.is_cpu else TiledAttention
        if tiling.scoring:
            return CachedScores if target.is_cpu else TiledScores
        return CachedProduct if target.is_cpu else TiledProduct
    return routines.EMITTERS.get(nest.schedule.family, NestEvaluator)


def _can_be_general(group: Group, target: Target) -> bool:
    """A GPU gains nothing, since nearly every size that differs in its loops differs in its schedule too."""
    first, *others = group.nests
    is_plain = not (group.flow or others or first.formula.is_ragged) and _emitter(first, target) is NestEvaluator
    return target.is_cpu and is_plain and group.traffic < _WORTH_FITTING


def _arguments(group: Group, place: Callable[[Node], int]) -> tuple[list[int], int]:
    """The buffers that a kernel takes, each once, and how many at the end it writes."""
    written = dict.fromkeys(map(place, group.outputs))
    return [*(buffer for buffer in dict.fromkeys(map(place, group.inputs)) if buffer not in written), *written], len(
        written
    )


def compile_group(group: Group, memory: _Buffers, target: Target, bake: bool) -> tuple[Listing, list[str]]:
    """The kernel, and the counters that it takes."""
    place, parameters = memory.place, []
    loops = (volume(split.vars) for n in group.nests for nest in n.schedule.inner.values() for split in nest)
    largest = max(*(node.size for node in group.arguments), *loops, *(volume(n.formula.rows) for n in group.nests))
    trips = [step.counter for step in flow.steps(group.flow) if isinstance(step, flow.Repeat)]
    trips += [nest.recurrence.counter for nest in group.nests if nest.recurrence and nest.recurrence.counter]
    largest = max([largest, *(counter.extent for counter in trips)])
    index_dtype = INT64 if target.is_cpu or largest >= _LONGEST_SHORT_INDEX else INT32
    m = Machine(target, group.group_size, index_dtype)
    lineage, bake = _lineage(group, memory), bake or group.traffic >= _WORTH_BAKING
    if not bake and _can_be_general(group, target):
        m.general = keeps_changing(lineage, tuple(node.shape for node in group.arguments), target)
    (buffers, writes), nodes = _arguments(group, place), {place(node): node for node in group.arguments}
    read, declared = set(map(place, group.inputs)), {}
    written = "shared" if group.flow and group.group_size > 1 else "out"
    for position, buffer in enumerate(buffers):
        node, output = nodes[buffer], position - len(buffers) + writes
        space = "value" if is_scalar(node) else "in" if output < 0 else written
        name = m.declare(f"x{position}" if output < 0 else f"y{output}", space, storage_dtype(node.dtype))
        declared[buffer] = Tensor(name, node.dtype, node.size, in_place=output >= 0 and buffer in read)
        parameters.append(Parameter(name, memory.made[buffer], buffer in read, output >= 0))
    tensors = {node: declared[place(node)] for node in group.arguments}

    def emitter(nest: Nest) -> NestEvaluator:
        # A product or a routine is nearly all of its kernel, and its emitter makes most values without any term.
        main = [nest.schedule.tiling.fold] if nest.schedule.tiling else nest.formula.of_kind("routine")
        m.source = main[0].source if main else None
        return _emitter(nest, target)(m, tensors, nest)

    if group.flow:
        Solo(m, tensors, emitter).run(group.flow)
    elif m.general:
        emitter(group.nests[0]).run(m.named(m.leaf("name", "group", index_dtype), group.work_groups))
    else:
        at = m.named(m.leaf("name", "group", index_dtype), group.work_groups)
        for nest in group.nests:
            count = nest.schedule.groups
            with m.when(m.apply("bitwise_and", m.nonnegative(at), m.nonnegative(at * -1 + (count - 1)))):
                emitter(nest).run(m.narrow(at, count))
            at -= count
    skeleton, numbers, sources = m.finish()
    skeleton = skeleton._replace(outlines=target.is_cpu and not group.flow and all(n.is_brief for n in group.nests))
    instance = instantiate(_title(group), lineage, skeleton, numbers, target, bake)
    return Listing(instance, group, parameters, sources), m.counters


class _Buffers:
    """Gives each tensor a buffer when it is first asked for. Tensors that share memory get the same."""

    def __init__(self, graph: Graph, shared: Iterable[tuple[Node, Node]], prepared: set[Node]) -> None:
        self.graph, self.prepared = graph, prepared
        self.made: list[Buffer] = []
        self.places: dict[Node, int] = {}
        self.partners: dict[Node, list[Node]] = {}
        for first, second in shared:
            self.partners.setdefault(first, []).append(second)
            self.partners.setdefault(second, []).append(first)

    def add(self, node: Node, buffer: Buffer) -> int:
        self.places.update(dict.fromkeys(self._class_of(node), len(self.made)))
        self.made.append(buffer)
        return self.places[node]

    def _class_of(self, node: Node) -> list[Node]:
        return post_order([node], lambda member: self.partners.get(member, ()))

    def place(self, node: Node) -> int:
        if node in self.places:
            return self.places[node]
        members, ids = self._class_of(node), self.graph.ids
        if table := next((member.op for member in members if isinstance(member.op, Table)), None):
            return self.add(node, Buffer("table", table.spec, "table", table.bits))
        unlisted = "carried" if len(members) > 1 else node.op.name if isinstance(node.op, Input) else "step"
        name = next((f"%{ids[member]}" for member in members if member in ids), unlisted)
        return self.add(node, Buffer(name, node.spec, "auxiliary" if self.prepared.isdisjoint(members) else "prepared"))


def generate(
    graph: Graph,
    results: Sequence[Node],
    steps: Flow,
    target: Target,
    bake: bool = False,
    shared: Iterable[tuple[Node, Node]] = (),
    announce: Announce | None = None,
) -> tuple[Program, list[Listing]]:
    """The program of a flow of groups, in which `results` hold the graph's outputs, and the kernel of each group.

    With `bake`, no kernel takes its sizes as arguments. Each pair in `shared` lies in one buffer.
    """
    groups: list[Group] = flow.leaves(steps)
    shared, read_later = list(shared), {node for group in groups if group.stage == "run" for node in group.inputs}
    read_later.update(node for pair in shared for node in pair)
    prepared = {node for group in groups if group.stage == "prepare" for node in group.outputs if node in read_later}
    buffers = _Buffers(graph, shared, prepared)
    for node in graph.inputs:
        assert isinstance(node.op, Input)
        buffers.add(node, Buffer(node.op.name, node.spec, node.op.kind))
    outputs = tuple(
        buffers.add(node, Buffer(f"result {position}", output.spec, "output"))
        for position, (node, output) in enumerate(zip(results, graph.outputs, strict=True))
    )
    launches: dict[str, list[Launch]] = {"prepare": [], "run": []}
    kernels, options = [], arithmetic.build_options(target)

    def launch(group: Group) -> int | None:
        arguments, writes = _arguments(group, buffers.place)
        listing, counters = compile_group(group, buffers, target, bake)
        kernels.append(listing)
        if announce:
            announce(listing.instance.kernel, options)
        launches[group.stage].append(
            Launch(
                listing.instance.kernel,
                group.work_groups,
                group.group_size,
                tuple(arguments),
                writes,
                listing.instance.sizes,
                group.traffic,
                tuple(graph.ids[node] for node in group.components if node in graph.ids),
                tuple(dict.fromkeys(node.source for node in group.components if node.source)),
                tuple(counters),
                group.copies,
            )
        )
        return len(launches["run"]) - 1 if group.stage == "run" else None

    order = tuple(step for step in flow.mapped(steps, launch, buffers.place) if step is not None)
    prepare, run = (tuple(launches[stage]) for stage in ("prepare", "run"))
    control = () if all(type(step) is int for step in order) else order
    return Program(tuple(buffers.made), outputs, prepare, run, options, control), kernels
