"""A traced function on its way to a device: each step can be looked at, and is taken when it is first needed."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from plait.api import programs
from plait.api.array import Array
from plait.api.calls import Call
from plait.api.debugging import Watcher
from plait.api.executable import Executable
from plait.api.leaves import common_device
from plait.ir.graph import Graph
from plait.ir.options import Options
from plait.ir.signature import Constant, Memory
from plait.ir.target import Target
from plait.runtime.devices import Device, find_device
from plait.runtime.execution import LoadedProgram
from plait.tracer import Traced

if TYPE_CHECKING:
    from plait.pipeline import Compiled
    from plait.report import Report
    from plait.runtime.profiling import Profile


class Lowered:
    """What `jitted.lower(...)` gives."""

    def __init__(
        self,
        name: str,
        traced: Traced,
        options: Options,
        place: Device | Target | str | None,
        arguments: Sequence[Any] = (),
        donated: Collection[int] = (),
        saved: Mapping[str, bytes] | None = None,
    ) -> None:
        self.name, self.traced, self.options, self.donated = name, traced, options, donated
        self.graph: Graph = traced.graph
        """The graph as it was traced."""
        self._saved = saved or {}
        self.statics = {k: value for k, value in enumerate(arguments) if traced.signature.leaves[k].kind == "static"}
        self.constants = [value.snapshot() if isinstance(value, Array) else value for value in traced.constants]
        if not isinstance(place, Target):
            names = [leaf.name for leaf in traced.signature.leaves]
            named = [*zip(names, arguments, strict=False), *zip(names[::-1], self.captured()[::-1], strict=False)]
            named += [("a captured array", value) for value in self.constants]
            place = common_device(named, None if place is None else find_device(place)) or find_device()
        self._place = place

    @property
    def target(self) -> Target:
        return self._place if isinstance(self._place, Target) else self._place.target

    @cached_property
    def _compiled(self) -> Compiled:
        return programs.compile_for(self.graph, self._place, self.options)

    @property
    def optimized(self) -> Graph:
        """The graph after simplification and substitution."""
        return self._compiled.optimized

    @property
    def kernels(self) -> Sequence[Any]:
        """Each has a name, source, loopy, stage, components and outputs."""
        return self._compiled.kernels

    def explain(self) -> str:
        """What was substituted and fused, why each boundary stands, and what is read anew on each call."""
        leaves = [self.traced.signature.leaves[s.leaf] for s in self.traced.signature.inputs if isinstance(s, Memory)]
        text = self._compiled.explain()
        if names := ", ".join(leaf.name for leaf in leaves if leaf.kind == "captured"):
            text += f"\nCaptured arrays that may change, and so are uploaded on each call: {names}."
            text += "\nMake one read-only, or a plait.Array, to have it uploaded and prepared once."
        return text

    def report(self, path: str | os.PathLike[str] | None = None, profile: Profile | None = None) -> Report:
        """One HTML page on all that the compiler did, written to `path` if that is given. Jupyter shows it inline.

        With a `profile` in which this program ran, it also has each kernel's time.
        """
        from plait.report import describe  # Its templates and lexers take long to import.

        report = describe(self.name, self.graph, self._compiled, self._place, profile)
        if path is not None:
            report.save(path)
        return report

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def captured(self) -> tuple[Any, ...]:
        """The captured arrays, as they are now."""
        if (arrays := self.traced.captured()) is None:
            raise RuntimeError(f"Something that {self.name} captures has changed since it was traced. Lower it again.")
        return arrays

    def link(self, watcher: Watcher | None = None) -> tuple[Call, programs.Built]:
        """Compile the graph, or find it compiled, and join the program to the signature and the constants."""
        device, options = self._place, self.options
        if isinstance(device, Target):
            raise TypeError(
                f"{self.name} was given a Target, which only describes a device, so it can be lowered but not run. "
                "To run that target's kernels here, give it plait.devices()[0].with_target(target)."
            )
        if watcher is None and options.debug_callback:
            watcher = Watcher(self.graph, options.debug_callback, self.graph)
        graph = watcher.graph if watcher else self.graph

        def compiler() -> Compiled:
            return programs.compile_for(graph, device, options) if watcher else self._compiled

        built = programs.build(graph, device, options, compiler, self._saved)
        constants = [value.storage if isinstance(value, Array) else value for value in self.constants]
        signature = self.traced.signature
        constants = [constants[source.position] for source in signature.inputs if isinstance(source, Constant)]
        loaded = LoadedProgram(device, built.program, constants, built.outline._replace(name=self.name))
        self._saved = {}
        return Call(signature, loaded, self.donated, watcher), built

    def compile(self) -> Executable:
        return Executable(self, *self.link())

    def __repr__(self) -> str:
        return f"<{self.name}, lowered for {self._place!r}>"
