"""Whether a region's kernels should be launched one by one, or run by a single work-group that never returns."""

from dataclasses import replace

from plait.ir.flow import Flow, If, Repeat, While, leaves, mapped
from plait.ir.schedule import Group
from plait.passes.accesses import work
from plait.passes.profiles import Profile

_USUAL_TRIPS = 32
"""For a loop with a test."""
_WAIT = 4
"""Launches that could be made in the time that the host waits for a flag."""
_SPARE_ARGUMENTS = 24
_MOST_NESTS = 96


def solo(profile: Profile) -> Profile:
    """The profile of one work-group. Its data is in cache, so it keeps neither tiles nor a stencil's lines."""
    target = replace(profile.target, compute_units=1, local_bytes=0)
    barrier = profile.launch / (100 if target.is_cpu else 10)
    bandwidth = profile.lone_bandwidth * (3 if target.is_cpu else 1)
    return replace(
        profile, target=target, launch=barrier, bandwidth=bandwidth, lone_bandwidth=bandwidth, occupancy=1, halo=0
    )


def seconds(flow: Flow, profile: Profile) -> float:
    """About how long a flow of groups takes."""
    total = 0.0
    for step in flow:
        if isinstance(step, Repeat):
            total += step.counter.extent * seconds(step.body, profile)
        elif isinstance(step, While):
            total += _USUAL_TRIPS * (seconds(step.test + step.body, profile) + _WAIT * profile.launch)
        elif isinstance(step, If):
            total += max(seconds(step.body, profile), seconds(step.otherwise, profile)) + _WAIT * profile.launch
        else:
            total += _of_group(step, profile)
    return total


def _of_group(group: Group, profile: Profile) -> float:
    if group.flow:
        nested = mapped(group.flow, lambda nest: Group(group.stage, (), (nest,)))
        return profile.launch + seconds(nested, profile if not profile.halo else solo(profile))
    loop = group.nests[0].recurrence
    trips = 1 if loop is None else loop.counter.extent if loop.counter else _USUAL_TRIPS
    instructions = trips * sum(work(nest.formula.terms) for nest in group.nests)
    # The host sets arguments for each launch of a loop, which doubles its cost.
    return 2 * profile.launch * len(group.nests if not profile.halo else [0]) + max(
        profile.moving(group.traffic), profile.computing(instructions)
    )


def fits_one_kernel(flow: Flow, profile: Profile) -> bool:
    groups: list[Group] = leaves(flow)
    schedules = [nest.schedule for group in groups for nest in group.nests]
    tensors = {node for group in groups for node in group.arguments}
    return (
        0 < len(schedules) <= _MOST_NESTS
        and len(tensors) <= profile.target.max_arguments - _SPARE_ARGUMENTS
        and all(s.family in ("map", "reduce", "pairwise", "recurrence") for s in schedules)
        and not any(s.group_size & (s.group_size - 1) for s in schedules)
    )
