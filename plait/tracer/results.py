"""The way out: the graph's outputs, and what the caller makes of them."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plait.errors import LeakedTracerError, UnsupportedError
from plait.ir.graph import Graph, post_order
from plait.ir.node import Node
from plait.ir.primitives import Input
from plait.ir.signature import (
    Alias,
    Check,
    Computed,
    Constant,
    Fixed,
    Host,
    Memory,
    Scalar,
    Write,
    is_array_dtype,
    memory_order,
)
from plait.tracer import core, layouts
from plait.tracer.arguments import bases_of
from plait.tracer.dispatch import Symbolic
from plait.tracer.memory import Base
from plait.tracer.pairs import Complex, interleaved
from plait.tracer.scalars import HostScalar
from plait.tracer.state import Trace, current
from plait.tracer.surface.complex_numbers import lift
from plait.tracer.tracer import Tracer
from plait.tracer.transforms.markers import erased
from plait.tracer.trees import flatten


class Outputs:
    """The outputs of a finished trace: results, then written arguments, then checks."""

    def __init__(self, trace: Trace, returned: Sequence[Any]) -> None:
        self._trace = trace
        self._nodes: list[Node] = []
        self._positions: dict[Base, int] = {}
        values = list(map(_stand_in, returned))
        self._layouts = collections.defaultdict(set)
        for value in values:
            if type(value) is Tracer:
                self._layouts[value.memory].add(value.layout)
        self.results = tuple(map(self._result, values))
        self.writes = tuple(self._writes())
        self.checks = tuple(Check(self._add(node), *key) for key, node in trace.checks.items())

    def graph(self) -> tuple[Graph, tuple[Memory | Scalar | Constant, ...], tuple[Any, ...]]:
        """The graph, what feeds each input, and the constants. Captured data that it never reads is left out."""
        trace = self._trace
        outputs = erased(self._nodes) if trace.has_markers else self._nodes
        used = dict.fromkeys(post_order(outputs, lambda node: node.args))
        if leaked := {node for node in used if isinstance(node.op, Input) and node not in trace.inputs}:
            raise LeakedTracerError(
                "A value from inside a function that is differentiated, mapped or looped is used outside it.",
                "Return it from that function; from grad, with has_aux=True.",
                next((node.source for node in used if not leaked.isdisjoint(node.args)), None),
            )
        inputs: dict[Node, Memory | Scalar | Constant] = {}
        constants: list[Any] = []
        written = {write.leaf for write in self.writes}
        for node, provider in trace.inputs.items():
            if isinstance(provider, Constant):
                if node in used:
                    inputs[node] = Constant(len(constants))
                    constants.append(trace.constants[provider.position])
            elif (
                isinstance(provider, Scalar)
                or node in used
                or provider.leaf in written
                or trace.leaves[provider.leaf].kind != "captured"
            ):
                inputs[node] = provider
        return Graph(tuple(inputs), tuple(outputs)), tuple(inputs.values()), tuple(constants)

    def _add(self, node: Node) -> int:
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _result(self, value: Any) -> Computed | Alias | Host | Fixed:
        if type(value) is HostScalar:
            return Host(value.step)
        if (whole := next((leaf for leaf, array in self._trace.arrays.items() if array is value), None)) is not None:
            return Alias(whole)
        if type(value) is Complex:
            return self._complex(*map(core.as_tracer, value.parts))
        if type(value) is not Tracer:
            _require_untraced(value)
            return Fixed(value)
        base = value.memory
        contents = base.contents()
        if base.leaf is not None:
            return Alias(base.leaf, value.true_layout)
        layout = value.layout
        if len(self._layouts[base]) == 1:  # Nothing else can see the rest of its memory.
            order = memory_order(layout)
            contents, layout = value.in_order(order), layouts.laid_out(value.shape, order)
        if base not in self._positions:
            self._positions[base] = self._add(contents)
        return Computed(self._positions[base], layout, value.scalar)

    def _complex(self, real: Tracer, imag: Tracer) -> Computed:
        order = memory_order(real.layout)
        output = self._add(interleaved(real.in_order(order), imag.in_order(order)))
        return Computed(output, layouts.laid_out(real.shape, order), real.scalar, is_complex=True)

    def _writes(self) -> Iterator[Write]:
        for leaf, before in self._trace.initial.items():
            bases = bases_of(self._trace.arrays[leaf])
            if [base.node for base in bases] != before:
                parts = [base.read(layouts.dense(before[0].shape)) for base in bases]
                yield Write(leaf, self._add(interleaved(*parts) if parts[1:] else parts[0]))


def _stand_in(value: Any) -> Any:
    """A result that is an array, as a `Tracer` or a `Complex`."""
    if type(value) in (HostScalar, Complex):
        return value
    if hasattr(type(value), "__plait_type__"):
        return current().captures.device_array(value)
    if isinstance(value, Symbolic | np.ndarray) or (isinstance(value, np.generic) and is_array_dtype(value.dtype)):
        return lift(value) if np.iscomplexobj(value) else core.as_tracer(value)
    return value


def _require_untraced(value: Any) -> None:
    """An object is returned as it is on every call, so it must hold nothing of this one."""
    cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    parts = flatten([cells, slots, list(getattr(value, "__dict__", {}).values())])[0]
    if hasattr(type(value), "__next__") or any(isinstance(part, Symbolic) for part in parts):
        raise UnsupportedError(
            f"The function returns a {type(value).__name__} that holds traced values.",
            "Return arrays in tuples, lists, dicts, namedtuples or dataclasses.",
        )
