"""The way out: the graph's outputs, and what the caller makes of them."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.errors import UnsupportedError
from plait.ir.graph import Graph, post_order
from plait.ir.node import Node
from plait.ir.signature import Alias, Check, Computed, Constant, Fixed, Host, Memory, Scalar, Write, memory_order
from plait.ir.spec import DTYPES
from plait.tracer import core, layouts
from plait.tracer.dispatch import Symbolic
from plait.tracer.memory import Base
from plait.tracer.scalars import HostScalar
from plait.tracer.state import Trace
from plait.tracer.tracer import Tracer
from plait.tracer.trees import flatten


class Outputs:
    """The outputs of a finished trace: results, then written arguments, then checks."""

    def __init__(self, trace: Trace, returned: Sequence[Any]) -> None:
        self._trace = trace
        self._nodes: list[Node] = []
        self._positions: dict[Base, int] = {}
        values = [core.as_tracer(value) if _is_array(value) else value for value in returned]
        self._layouts = collections.defaultdict(set)
        for value in values:
            if type(value) is Tracer:
                self._layouts[value.memory].add(value.layout)
        self.results = tuple(map(self._result, values))
        self.writes = tuple(self._writes())
        self.checks = tuple(Check(self._add(node), *key) for key, node in trace.checks.items())

    def graph(self) -> tuple[Graph, tuple[Memory | Scalar | Constant, ...], tuple[Any, ...]]:
        """The graph, what feeds each input, and the constants. Captured data that it never reads is left out."""
        trace, used = self._trace, set(post_order(self._nodes, lambda node: node.args))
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
        return Graph(tuple(inputs), tuple(self._nodes)), tuple(inputs.values()), tuple(constants)

    def _add(self, node: Node) -> int:
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _result(self, value: Any) -> Computed | Alias | Host | Fixed:
        if type(value) is HostScalar:
            return Host(value.step)
        if type(value) is not Tracer:
            _require_untraced(value)
            return Fixed(value)
        base = value.memory
        contents = base.contents()
        if base.leaf is not None:
            whole = next((leaf for leaf, array in self._trace.arrays.items() if array is value), None)
            return Alias(base.leaf, value.true_layout) if whole is None else Alias(whole)
        layout = value.layout
        if len(self._layouts[base]) == 1:  # Nothing else can see the rest of its memory.
            order = memory_order(layout)
            contents, layout = value.in_order(order), layouts.laid_out(value.shape, order)
        if base not in self._positions:
            self._positions[base] = self._add(contents)
        return Computed(self._positions[base], layout, value.scalar)

    def _writes(self) -> list[Write]:
        writes = []
        for node, provider in self._trace.inputs.items():
            if isinstance(provider, Memory) and (base := self._trace.arrays[provider.leaf].memory).node is not node:
                writes.append(Write(provider.leaf, self._add(base.read(layouts.dense(node.shape)))))
        return writes


def _is_array(value: Any) -> bool:
    if isinstance(value, Symbolic):
        return type(value) is not HostScalar
    if isinstance(value, np.generic):
        return value.dtype in DTYPES
    return isinstance(value, np.ndarray) or hasattr(type(value), "__plait_type__")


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
