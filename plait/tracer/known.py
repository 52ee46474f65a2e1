"""Values that can be had while tracing, for when Python needs one.

A node is *fixed* if it depends on constants alone. It is *knowable* if it also depends on Python scalars or captured
arrays: asking for its value pins those, so that the trace serves only calls in which they are the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.graph import post_order
from plait.ir.node import Node
from plait.ir.primitives import Input

FIXED, KNOWABLE, UNKNOWN = range(3)
_CACHE_BYTES = 1 << 27


class Knowledge:
    def __init__(self) -> None:
        self._levels: dict[Node, int] = {}
        self._getters: dict[Node, Callable[[], Any]] = {}
        self._values: dict[Node, tuple[NDArray[Any], ...]] = {}
        self._cached_bytes = 0

    def provide(self, node: Node, level: int, getter: Callable[[], Any]) -> None:
        """Say how to get, and pin, the value of an input."""
        self._levels[node], self._getters[node] = level, getter

    def level(self, root: Node) -> int:
        levels = self._levels
        if root not in levels:
            for node in post_order([root], lambda node: [arg for arg in node.args if arg not in levels]):
                alone = UNKNOWN if isinstance(node.op, Input) else FIXED
                levels[node] = max([levels[arg] for arg in node.args], default=alone)
        return levels[root]

    def unknown_inputs(self, root: Node) -> list[str]:
        """The names of the arguments that keep a node from being known."""
        nodes = post_order([root], lambda node: node.args)
        return [node.op.name for node in nodes if isinstance(node.op, Input) and self.level(node) == UNKNOWN]

    def value(self, root: Node) -> NDArray[Any]:
        """The value of a knowable node. It may be shared, so it is not to be written."""
        if self._cached_bytes > _CACHE_BYTES:
            self._values, self._cached_bytes = {}, 0
        values = self._values
        if root not in values:
            for node in post_order([root], lambda node: [arg for arg in node.args if arg not in values]):
                operands = [value for arg in node.args for value in values[arg]]
                with np.errstate(all="ignore"):
                    result = self._getters[node]() if node in self._getters else node.op.evaluate({}, *operands)
                values[node] = tuple(map(np.asarray, result if isinstance(result, tuple) else (result,)))
                self._cached_bytes += node.spec.nbytes
        return values[root][0]
