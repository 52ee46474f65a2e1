"""The compiler in one place: from a traced graph to a program."""

from __future__ import annotations

import contextlib
import importlib
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

from plait.codegen.generate import generate
from plait.codegen.listing import Listing
from plait.errors import explained
from plait.ir.flow import Control, Flow, Repeat, leaves, parts
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.options import Options
from plait.ir.program import Announce, Measure, Program
from plait.ir.regions import Region
from plait.ir.schedule import Group
from plait.ir.spec import FLOAT64
from plait.ir.target import Target
from plait.passes import (
    attention,
    halving,
    layouts,
    masking,
    movement,
    quotients,
    regrouping,
    rounding,
    siblings,
    simplify,
    streaming,
    substitute,
    symmetry,
    tables,
)
from plait.passes.blocks import Planner
from plait.passes.channels import join_channels
from plait.passes.costs import is_wide_product
from plait.passes.counters import varies
from plait.passes.grouping import Grouping
from plait.passes.patches import in_place
from plait.passes.profiles import Profile, profile_of
from plait.passes.regions import settle
from plait.passes.rewrite import Fired, rewrite
from plait.passes.rolling import roll

SUBSTITUTIONS = (attention.RULES, masking.RULES, substitute.RULES, substitute.SHARING_RULES, streaming.RULES)
PASSES = (simplify.RULES + movement.RULES, *SUBSTITUTIONS, regrouping.RULES, quotients.RULES + rounding.RULES)


@dataclass(frozen=True)
class GeneratedKernel:
    """One kernel of a compiled function."""

    name: str
    stage: str
    components: tuple[Node, ...] = field(repr=False)
    outputs: tuple[Node, ...] = field(repr=False)
    _listing: Listing = field(repr=False)

    @property
    def contents(self) -> str:
        """Its components' operations, counted."""
        counts = Counter(node.op.label for node in self.components)
        return ", ".join(label + f" x{count}" * (count > 1) for label, count in counts.items()) or "a copy"

    @cached_property
    def source(self) -> str:
        """Its OpenCL C, with the user's names for its arguments, and the user's lines in comments."""
        return self._listing.text()

    @cached_property
    def loopy(self) -> Any:
        """The `loopy.LoopKernel` that the source was generated from."""
        return self._listing.instance.loopy()


@dataclass(frozen=True)
class Compiled:
    optimized: Graph
    groups: Sequence[Group]
    program: Program
    kernels: tuple[GeneratedKernel, ...]
    substitutions: Fired
    steps: Flow
    """The groups, in their loops and branches."""

    @property
    def uses_tensor_cores(self) -> bool:
        tilings = (nest.schedule.tiling for group in self.groups for nest in group.nests)
        return any(tiling and tiling.engine in ("mma", "wgmma") for tiling in tilings)

    def explain(self) -> str:
        """What was substituted and fused, and why each boundary stands."""
        lines = []
        for (entry, source), count in Counter(self.substitutions).items():
            place = f" at {source}" * (source is not None) + f", {count} times" * (count > 1)
            lines.append(f"substituted {entry.name}{place}: {entry.reason}")
        return "\n".join([*lines, *self._explain(self.steps, iter(self.kernels))])

    def _explain(self, steps: Flow, kernels: Iterator[GeneratedKernel]) -> list[str]:
        lines = []
        for group in steps:
            if isinstance(group, Control):
                kind = f"repeat {group.counter.extent} times" if isinstance(group, Repeat) else type(group).__name__
                for name, inner in parts(group).items():
                    lines += [f"{kind.lower()}: {name}"] * bool(inner)
                    lines += [f"  {line}" for line in self._explain(inner, kernels)]
                continue
            kernel = next(kernels)
            lines += [f"kernel {kernel.name} ({group.stage})", f"  fuses {kernel.contents}"]
            lines += [f"  {nest.schedule}" for nest in group.nests]
            for node, reason in group.boundaries:
                place = f" from {node.source}" * (node.source is not None)
                name = f"%{self.optimized.ids[node]}: " if node in self.optimized.ids else ""
                lines.append(f"  stores {name}{node.spec}{place}, because {reason}")
        return lines


@cache
def warm_up() -> None:
    """Start importing loopy, so that this overlaps with opening the device."""
    with contextlib.suppress(RuntimeError):  # An interpreter that is exiting starts no threads.
        threading.Thread(target=importlib.import_module, args=("plait.codegen.render",), name="plait-import").start()


def optimise(graph: Graph, profile: Profile) -> tuple[Graph, Fired]:
    """The graph after every rewrite, in its regions too, and the substitutions that fired."""
    substitutions: Fired = []

    def at_depth(graph: Graph, depth: int) -> Graph:
        graph = settle(roll(graph, depth, profile), depth, profile, at_depth)
        ragged = depth > 0 and any(varies(node.shape) for node in graph)
        for rules in PASSES:
            if not (ragged and rules in SUBSTITUTIONS):  # Those take each extent for a constant.
                graph, fired = rewrite(graph, rules, profile)
                substitutions.extend(fired if rules in SUBSTITUTIONS else [])
        return graph

    return at_depth(graph, 0), substitutions


def _require_dtypes(graph: Graph, target: Target) -> None:
    for node in () if target.float64 else graph:
        if node.dtype == FLOAT64:
            problem = "this device has no float64. Cast the arrays to float32, or choose a device with PLAIT_DEVICE."
            raise TypeError(explained(problem, node.source))
        for inner in node.op.graphs.values() if isinstance(node.op, Region) else ():
            _require_dtypes(inner, target)


def compile_graph(
    graph: Graph, target: Target, options: Options, measure: Measure | None = None, announce: Announce | None = None
) -> Compiled:
    """Without `measure` nothing is tuned."""
    profile = profile_of(target)
    graph, substitutions = optimise(graph, profile)
    _require_dtypes(graph, target)
    limits = options.limits or profile.limits
    graph = tables.tabulate(graph, profile, substitutions)
    graph = siblings.merge(join_channels(graph) if target.is_cpu else graph, profile, limits, substitutions)
    graph = layouts.arrange(halving.halve_products(graph) if options.float16 else graph, profile)
    if any(map(is_wide_product, graph)):
        graph, fired = rewrite(graph, symmetry.RULES, profile)
        substitutions += fired
    if options.float16:
        graph = halving.halve_stored(graph, Grouping.of(graph, profile, limits, False).partition.reasons)
        graph, _ = rewrite(graph, [simplify.skip_exact_cast], profile)
    graph = in_place(graph, profile)
    grouping = Grouping.of(graph, profile, limits, options.fast_math)
    tuner = None
    if options.tune and measure:
        from plait.tuning import tune  # Its progress bar takes long to import.

        tuner = partial(tune, profile=profile, level=options.tune, measure=measure)
    block = Planner(profile, limits, options.fast_math, tuner).plan(grouping)
    results, groups = grouping.partition.results, leaves(block.steps)
    program, generated = generate(graph, results, block.steps, target, options.tune > 0, block.shared, announce)
    kernels = tuple(
        GeneratedKernel(made.instance.kernel.name, g.stage, g.components, g.outputs, made)
        for g, made in zip(groups, generated, strict=True)
    )
    return Compiled(graph, groups, program, kernels, substitutions, block.steps)
