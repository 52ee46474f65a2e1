"""Lets small groups that do not depend on one another share a launch."""

from collections.abc import Sequence

from plait.ir.formula import volume
from plait.ir.node import Node
from plait.ir.options import GroupLimits
from plait.ir.schedule import Group
from plait.passes.accesses import work
from plait.passes.profiles import Profile

_MOST_GROUPS = 256
"""A longer program is a loop, whose few kernels repeat. Mixing them would make many kernels to build."""
_MOST_NESTS = 8
_MOST_HELD = 128
"""Elements in the tiles of one nest. Nests do not share local memory."""
_MOST_ARGUMENTS = 64


def _is_small(group: Group, profile: Profile) -> bool:
    (nest,), size = group.nests, group.group_size
    held = sum(volume(tile.vars) for tile in nest.formula.of_kind("tile"))
    if nest.schedule.family not in ("map", "reduce", "pairwise") or held > _MOST_HELD or size & (size - 1):
        return False
    return max(profile.moving(group.traffic), profile.computing(work(nest.formula.terms))) < profile.launch


def share_launches(groups: Sequence[Group], profile: Profile, limits: GroupLimits) -> list[Group]:
    if len(groups) > _MOST_GROUPS:
        return list(groups)
    launches: list[Group] = []
    written: dict[Node, int] = {}
    hosts: list[int] = []
    for group in groups:
        ready, small = max((written.get(node, -1) for node in group.inputs), default=-1), _is_small(group, profile)
        for place in (host for host in hosts if small and host > ready and launches[host].stage == group.stage):
            host = launches[place]
            parts = host.components + group.components, host.nests + group.nests, host.boundaries + group.boundaries
            both = Group(group.stage, *parts)
            within = len(both.components) <= limits.max_components and len(both.outputs) <= limits.max_outputs
            if within and len(both.nests) <= _MOST_NESTS and len(both.arguments) <= _MOST_ARGUMENTS:
                launches[place] = both
                break
        else:
            place = len(launches)
            launches.append(group)
            hosts += [place] * small
        written.update(dict.fromkeys(group.outputs, place))
    return launches
