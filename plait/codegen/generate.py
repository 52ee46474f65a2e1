"""From groups to a program."""

from __future__ import annotations

from collections.abc import Sequence

from plait.codegen import arithmetic, routines
from plait.codegen.attention import CachedAttention, TiledAttention
from plait.codegen.cached_products import CachedProduct
from plait.codegen.ctext import storage_dtype
from plait.codegen.loops import NestEvaluator
from plait.codegen.machine import Machine
from plait.codegen.memory import Tensor
from plait.codegen.products import TiledProduct
from plait.codegen.sharing import Compiled, instantiate
from plait.codegen.stencils import CacheStencil, RegisterStencil
from plait.ir.formula import volume
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.primitives import Input
from plait.ir.program import Buffer, Launch, Program
from plait.ir.schedule import Group, Nest
from plait.ir.spec import INT32, INT64
from plait.ir.target import Target

_LONGEST_SHORT_INDEX = 2**30
_NAMING_WORDS = 3
_WORTH_BAKING = 64 << 20
"""Bytes. A kernel that moves so many gets code for its own sizes."""


def _is_scalar(node: Node) -> bool:
    return isinstance(node.op, Input) and node.op.kind == "scalar"


def _title(group: Group) -> str:
    """What the kernel does, in a few words."""
    terms = [t for nest in group.nests for t in nest.formula.terms]
    folds = [t.param for t in terms if t.kind == "fold"]
    names = sorted(dict.fromkeys(t.param[0] for t in terms if t.kind == "apply"), key=arithmetic.cost, reverse=True)
    words = list(dict.fromkeys([*folds, *names]))[:_NAMING_WORDS] or ["copy"]
    return "_".join([group.nests[0].schedule.family, *words])


def _emitter(nest: Nest, target: Target) -> type[NestEvaluator]:
    if nest.schedule.family == "stencil":
        return CacheStencil if target.is_cpu else RegisterStencil
    if tiling := nest.schedule.tiling:
        if tiling.scoring:
            return CachedAttention if target.is_cpu else TiledAttention
        return CachedProduct if target.is_cpu else TiledProduct
    return routines.EMITTERS.get(nest.schedule.family, NestEvaluator)


def compile_group(group: Group, target: Target, bake: bool) -> Compiled:
    loops = (volume(split.vars) for n in group.nests for nest in n.schedule.inner.values() for split in nest)
    largest = max(*(node.size for node in group.arguments), *loops, *(volume(n.formula.rows) for n in group.nests))
    index_dtype = INT64 if target.is_cpu or largest >= _LONGEST_SHORT_INDEX else INT32
    m = Machine(target, group.group_size, index_dtype)
    tensors = {}
    for position, node in enumerate(group.arguments):
        space = "value" if _is_scalar(node) else "in" if position < len(group.inputs) else "out"
        name = f"y{position - len(group.inputs)}" if space == "out" else f"x{position}"
        tensors[node] = Tensor(m.declare(name, space, storage_dtype(node.dtype)), node.dtype, node.size)
    at = m.named(m.leaf("name", "group", index_dtype), group.work_groups)
    for nest in group.nests:
        count = nest.schedule.groups
        with m.when(m.apply("bitwise_and", m.nonnegative(at), m.nonnegative(at * -1 + (count - 1)))):
            _emitter(nest, target)(m, tensors, nest).run(m.narrow(at, count))
        at -= count
    return instantiate(_title(group), *m.finish(), target, bake or group.traffic >= _WORTH_BAKING)


def generate(
    graph: Graph, results: Sequence[Node], groups: Sequence[Group], target: Target, bake: bool = False
) -> tuple[Program, list[Compiled]]:
    """The program, in which `results` hold the graph's outputs, and the kernel of each group.

    With `bake`, no kernel takes its sizes as arguments.
    """
    buffers = [Buffer(op.name, op.spec, op.kind) for node in graph.inputs if isinstance(op := node.op, Input)]
    places = {node: position for position, node in enumerate(graph.inputs)}
    for position, (node, output) in enumerate(zip(results, graph.outputs, strict=True)):
        places[node] = len(buffers)
        buffers.append(Buffer(f"result {position}", output.spec, "output"))
    outputs = tuple(range(len(graph.inputs), len(buffers)))
    read_later = {node for group in groups if group.stage == "run" for node in group.inputs}
    launches: dict[str, list[Launch]] = {"prepare": [], "run": []}
    kernels = []
    for group in groups:
        for node in group.outputs:
            if node not in places:
                places[node] = len(buffers)
                role = "prepared" if group.stage == "prepare" and node in read_later else "auxiliary"
                name = f"%{graph.ids[node]}" if node in graph.ids else "partials"
                buffers.append(Buffer(name, node.spec, role))
        kernels.append(compiled := compile_group(group, target, bake))
        launches[group.stage].append(
            Launch(
                compiled.kernel,
                group.work_groups,
                group.group_size,
                tuple(places[node] for node in group.arguments),
                len(group.outputs),
                compiled.sizes,
                group.traffic,
                tuple(graph.ids[node] for node in group.components if node in graph.ids),
                tuple(dict.fromkeys(node.source for node in group.components if node.source)),
            )
        )
    prepare, run = (tuple(launches[stage]) for stage in ("prepare", "run"))
    return Program(tuple(buffers), outputs, prepare, run, arithmetic.build_options(target)), kernels
