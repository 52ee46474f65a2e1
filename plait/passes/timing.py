"""How long groups take. That decides whether a region's kernels are launched one by one, or run by one work-group."""

import math
from dataclasses import replace

from plait.ir.flow import Flow, If, Repeat, While, leaves, mapped
from plait.ir.schedule import Group
from plait.ir.spec import Extent
from plait.passes.accesses import work
from plait.passes.profiles import Profile

_USUAL_TRIPS = 32
"""For a loop with a test."""
_WAIT = 4
"""Launches that could be made in the time that the host waits for a flag."""
_SPARE_ARGUMENTS = 24
_MOST_NESTS = 96
_NEAR_CACHE = 1 << 20
"""Bytes that one core of a CPU reaches three times as fast as the rest."""


def solo(profile: Profile) -> Profile:
    """The profile of one work-group. Its data is in cache, so it keeps neither tiles nor a stencil's lines."""
    target = replace(profile.target, compute_units=1, local_bytes=0)
    barrier = profile.launch / (100 if target.is_cpu else 10)
    return replace(profile, target=target, launch=barrier, bandwidth=profile.lone_bandwidth, occupancy=1, halo=0)


def seconds(flow: Flow, profile: Profile, alone: bool) -> float:
    """About how long a flow of groups takes, if they are launched or if one work-group runs them `alone`."""
    total, wait = 0.0, 0 if alone else _WAIT * profile.launch
    for step in flow:
        if isinstance(step, Repeat):
            total += step.counter.extent * seconds(step.body, profile, alone)
        elif isinstance(step, While):
            total += _USUAL_TRIPS * (seconds(step.test + step.body, profile, alone) + wait)
        elif isinstance(step, If):
            total += max(seconds(side, profile, alone) for side in (step.body, step.otherwise)) + wait
        elif step.flow:
            nested = mapped(step.flow, lambda nest: Group("run", (), (nest,)))
            total += profile.launch * (not alone) + seconds(nested, profile, True)
        else:
            total += _of_group(step, profile, alone)
    return total


def _of_group(group: Group, profile: Profile, alone: bool) -> float:
    loop, units = group.nests[0].recurrence, 1 if alone else min(group.work_groups, profile.target.compute_units)
    trips = 1 if loop is None else loop.counter.extent if loop.counter else _USUAL_TRIPS
    computing = trips * sum(work(nest.formula.terms) for nest in group.nests) / profile.rate
    share = _usual_share(group)
    nbytes = share * group.traffic
    near = min(nbytes, units * _NEAR_CACHE) if profile.target.is_cpu else 0
    computing, moving = share * computing, (nbytes - near + near / 3) / profile.lone_bandwidth
    # Each launch of a loop has arguments to set, and on a CPU each that spreads has other cores to wake.
    start = (
        len(group.nests) * solo(profile).launch
        if alone
        else profile.launch * (4 if units > 1 and profile.target.is_cpu else 2)
    )
    return start + max(computing, moving) / units


def floors(group: Group, profile: Profile) -> dict[str, float]:
    """The seconds that the whole device needs for a group's bytes alone, and for its arithmetic alone."""
    share, instructions = _usual_share(group), _fewest_instructions(group.flow or group.nests)
    return {"memory": profile.moving(share * group.traffic), "arithmetic": profile.computing(share * instructions)}


def _fewest_instructions(flow: Flow) -> int:
    """Of a flow of nests. A loop with a test makes one trip, and work on tensor cores is not counted."""
    total = 0
    for step in flow:
        if isinstance(step, Repeat | While):
            total += (step.counter.extent if isinstance(step, Repeat) else 1) * _fewest_instructions(step.body)
        elif isinstance(step, If):
            total += min(map(_fewest_instructions, (step.body, step.otherwise)))
        elif not (step.schedule.tiling and step.schedule.tiling.engine in ("mma", "wgmma")):
            counter = step.recurrence and step.recurrence.counter
            total += (counter.extent if counter else 1) * work(step.formula.terms)
    return total


def _usual_share(group: Group) -> float:
    """How much of its greatest work a group does on average. An extent that varies advances evenly."""
    formulas = [nest.formula for nest in group.nests]
    extents = {var.extent for f in formulas for var in (*f.rows, *(var for t in f.terms for var in t.vars))}
    varying = [extent.exact for extent in extents if isinstance(extent, Extent)]
    return math.prod((exact.low + exact.high) / 2 / exact.high for exact in varying)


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
