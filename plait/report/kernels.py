"""What the page says of each kernel: its group, its launch, its lines and its times."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from plait.ir.graph import Graph
from plait.ir.node import Source
from plait.ir.program import Launch
from plait.ir.schedule import Group
from plait.ir.target import Target
from plait.passes.profiles import profile_of
from plait.passes.timing import floors
from plait.pipeline import Compiled, GeneratedKernel
from plait.report.listing import Listing, lines_of_kernels
from plait.runtime.profiling import Profile, Record


@dataclass(frozen=True, eq=False)
class Step:
    """One launch in the program's text. In a loop it is made many times."""

    number: int
    kernel: GeneratedKernel
    group: Group
    launch: Launch
    sources: list[Source]

    @property
    def code(self) -> str:
        """The kernel's source without its helpers."""
        return self.kernel.source.removeprefix("\n\n".join(self.launch.kernel.preamble)).strip()


@dataclass(frozen=True)
class Timing:
    step: Step
    launches: int
    seconds: float
    """The mean of one launch."""
    floor: float
    bound: str
    """What sets the floor."""

    @property
    def total(self) -> float:
        return self.seconds * self.launches


def steps_of(traced: Graph, compiled: Compiled, listing: Listing) -> list[Step]:
    launches = {"prepare": iter(compiled.program.prepare), "run": iter(compiled.program.run)}
    lines = lines_of_kernels(traced, compiled.groups)
    return [
        Step(number, kernel, group, next(launches[group.stage]), listing.listed(lines[number]))
        for number, (kernel, group) in enumerate(zip(compiled.kernels, compiled.groups, strict=True))
    ]


def _work(item: Launch | Record) -> Hashable:
    """A kernel's name would not do, as a second compilation may take sizes as arguments where the first did not."""
    return item.nodes, item.sources, item.nbytes


def timings(steps: list[Step], guid: str, profile: Profile, target: Target) -> list[Timing]:
    """Of the steps that ran, the longest in all first. Steps that a profile cannot tell apart share their launches."""
    if not isinstance(profile, Profile):
        raise TypeError(f"profile must come from `with plait.profile() as profile`, and cannot be {profile!r}")
    records: dict[Hashable, list[Record]] = {}
    for record in profile.records:
        if record.kind == "kernel" and record.graph == guid:
            records.setdefault(_work(record), []).append(record)
    if steps and not records:
        raise ValueError("This program did not run in the profile. Call what `compile()` gives inside its block.")
    found = {}
    for step in steps:
        alike = records.get(_work(step.launch), [])
        if own := [record for record in alike if record.name == step.kernel.name] or alike:
            found[step] = own
    sharers, result = Counter(own[0] for own in found.values()), []
    for step, own in found.items():
        bound, floor = max(floors(step.group, profile_of(target)).items(), key=lambda pair: pair[1])
        seconds = sum(record.end - record.start for record in own) / len(own)
        result.append(Timing(step, len(own) // sharers[own[0]], seconds, floor, bound))
    return sorted(result, key=lambda timing: -timing.total)
