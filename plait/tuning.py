"""Searches for schedules on the device. Each candidate is the target's profile with some of its numbers changed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import Console
from rich.progress import track

from plait.codegen.generate import generate
from plait.ir.index import Trip
from plait.ir.program import Measure, Program, Size
from plait.ir.schedule import Group
from plait.ir.spec import INT64
from plait.ir.target import Target
from plait.passes.drafts import Draft
from plait.passes.grouping import Grouping
from plait.passes.profiles import Profile

_GAIN = 0.98
"""A candidate must beat the best so far by more than a measurement's noise."""


def _candidates(profile: Profile, level: int) -> Iterator[Profile]:
    own = ("line_bytes", "panel_bytes", "panels") if profile.target.is_cpu else ("row_share", "in_flight", "group_size")
    factors = (0.5, 2) if level == 1 else (0.5, 2, 0.25, 4)
    for factor, name in itertools.product(factors, ("unroll", "occupancy", *own)):
        value = max(int(getattr(profile, name) * factor), 1)
        if name != "group_size" or 32 <= value <= profile.target.max_work_group:
            yield replace(profile, **{name: value})  # type: ignore[arg-type]
    for choice in range(1, 1 + 2 * level):
        yield replace(profile, choice=choice)


def _schedules(groups: Sequence[Group]) -> tuple[str, ...]:
    return tuple(str(nest.schedule) for group in groups for nest in group.nests)


def _on_their_own(groups: Sequence[Group], grouping: Grouping, counters: Sequence[Trip], target: Target) -> Program:
    """The groups, on the middle trip of each loop. What a region would have given them is an argument."""
    program, _ = generate(grouping.graph, grouping.partition.results, tuple(groups), target, bake=True)
    middle = {str(counter): Size(counter.extent // 2, INT64.itemsize) for counter in counters}
    buffers, written = list(program.buffers), set[int]()
    for launch in program.prepare + program.run:
        written.update(launch.buffers[-launch.writes :])
        for position in set(launch.buffers) - written:
            if buffers[position].role in ("auxiliary", "output"):
                buffers[position] = replace(buffers[position], role="array")
    run = (
        replace(each, counters=(), sizes=(*map(middle.__getitem__, each.counters), *each.sizes)) for each in program.run
    )
    outputs = tuple(position for position in program.outputs if position in written)
    return replace(program, buffers=tuple(buffers), outputs=outputs, run=tuple(run))


def tune(
    grouping: Grouping, counters: Sequence[Trip], profile: Profile, level: int, measure: Measure
) -> dict[Draft, list[Group]]:
    """The quickest groups for each draft that is no region.

    Level 1 halves and doubles each number, level 2 goes further, and level 3 searches again from each winner.
    """
    drafts = [draft for draft in grouping.partition.drafts if not draft.region]
    best = [(float("inf"), profile, grouping.groups(draft, profile)) for draft in drafts]
    tried: list[set[tuple[str, ...]]] = [set() for _ in drafts]
    console = Console(stderr=True)
    for _ in range(2 if level == 3 else 1):
        trials = list(itertools.zip_longest(*([start, *_candidates(start, level)] for _, start, _ in best)))
        for profiles in track(trials, "Tuning", console=console, transient=True, disable=not console.is_terminal):
            fresh = {}
            for position, (draft, candidate) in enumerate(zip(drafts, profiles, strict=True)):
                groups = grouping.groups(draft, candidate) if candidate and draft.stage == "run" else None
                if groups and _schedules(groups) not in tried[position]:
                    tried[position].add(_schedules(groups))
                    fresh[position] = candidate, groups
            if not fresh:
                continue
            program = [fresh[position][1] if position in fresh else kept[2] for position, kept in enumerate(best)]
            every = [group for groups in program for group in groups]
            seconds = iter(measure(_on_their_own(every, grouping, counters, profile.target)))
            for position, groups in enumerate(program):
                spent = sum(next(seconds) for group in groups if group.stage == "run")
                if position in fresh and spent < _GAIN * best[position][0]:
                    best[position] = spent, *fresh[position]
    return {draft: groups for draft, (_, _, groups) in zip(drafts, best, strict=True)}
