"""Gathers the parts of a report, and fills its template."""

import itertools
import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from plait.ir.graph import Graph
from plait.ir.target import Target
from plait.passes.profiles import profile_of
from plait.pipeline import Compiled
from plait.report import drawing, layout
from plait.report.highlighting import highlighted
from plait.report.kernels import steps_of, timings
from plait.report.listing import Listing
from plait.runtime.devices import Device
from plait.runtime.planning import plan_memory
from plait.runtime.pool import ALIGNMENT
from plait.runtime.profiling import Profile

_FRAME = Markup(
    '<iframe sandbox="allow-scripts" title="{}" style="width:100%;height:680px;border:0" srcdoc="{}"></iframe>'
)


@dataclass(frozen=True)
class Report:
    """What `lowered.report()` gives."""

    name: str
    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html, "utf-8", "xmlcharrefreplace")

    def _repr_html_(self) -> str:
        """In a frame, so that neither the notebook's styles nor the report's reach the other."""
        return str(_FRAME.format(self.name, self.html))


def describe(name: str, traced: Graph, compiled: Compiled, place: Device | Target, profile: Profile | None) -> Report:
    target, program = place if isinstance(place, Target) else place.target, compiled.program
    listing = Listing(traced)
    steps = steps_of(traced, compiled, listing)
    limits = (ALIGNMENT, sys.maxsize) if isinstance(place, Target) else (place.offset_alignment, place.arena_limit)
    plan, roles = plan_memory(program, program.run, *limits), Counter[str]()
    for buffer in program.buffers:
        roles[buffer.role] += buffer.spec.nbytes
    # What several kernels share is in the page once.
    helpers = dict.fromkeys(text for step in steps for text in step.launch.kernel.preamble)
    html = _template().render(
        name=name,
        device=f"a described {target.kind.upper()}" if isinstance(place, Target) else place.name,
        rates=profile_of(target),
        listing=listing,
        traced=traced,
        compiled=compiled,
        before=drawing.traced(traced, listing),
        after=drawing.compiled(compiled.optimized, compiled.steps, program, steps, listing),
        substitutions=Counter(compiled.substitutions),
        steps=steps,
        helpers={text: number for number, text in enumerate(helpers)},
        plan=plan,
        bases=list(itertools.accumulate(plan.arenas, initial=0)),
        roles=roles,
        times=None if profile is None else timings(steps, compiled.optimized.guid, profile, target),
    )
    return Report(name, html)


def _measured(value: float, unit: str) -> str:
    """With three digits and an SI prefix."""
    prefixes = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}
    rounded = float(f"{value:.3g}")
    prefix = next((prefix for prefix, size in prefixes.items() if rounded >= size), "n" if value else "")
    return f"{rounded / prefixes[prefix]:.3g}\N{NO-BREAK SPACE}{prefix}{unit}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@cache
def _template() -> jinja2.Template:
    loader, strict = jinja2.PackageLoader("plait.report"), jinja2.StrictUndefined
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict, trim_blocks=True)
    environment.filters.update(highlighted=highlighted, measured=_measured, counted=_counted)
    return environment.get_template("page.html", globals={"LINE": layout.LINE})
