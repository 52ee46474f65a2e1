"""Searches for schedules on the device. Each candidate is the target's profile with some of its numbers changed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rich.console import Console
from rich.progress import track

from plait.ir.schedule import Group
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


def tune(
    grouping: Grouping, profile: Profile, level: int, time: Callable[[list[Group]], Sequence[float]]
) -> list[Group]:
    """The quickest groups for each draft. `time` gives the seconds of each group of the "run" stage.

    Level 1 halves and doubles each number, level 2 goes further, and level 3 searches again from each winner.
    """
    drafts = grouping.partition.drafts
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
            seconds = iter(time([group for groups in program for group in groups]))
            for position, groups in enumerate(program):
                spent = sum(next(seconds) for group in groups if group.stage == "run")
                if position in fresh and spent < _GAIN * best[position][0]:
                    best[position] = spent, *fresh[position]
    return [group for _, _, groups in best for group in groups]
