"""The trace in progress: it makes the nodes, and collects what the signature will describe."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

from plait.errors import LeakedTracerError, TraceTooLongError
from plait.ir.node import Node, Primitive, Source
from plait.ir.primitives import Elementwise, Input, Literal
from plait.ir.signature import Constant, Leaf, Memory, Scalar, Step
from plait.tracer.known import Knowledge
from plait.tracer.source import here, outermost_loop

if TYPE_CHECKING:
    from plait.tracer.calls import Calls
    from plait.tracer.captures import Captures
    from plait.tracer.tracer import Tracer

MAX_NODES = 300_000
"""Several seconds of tracing."""

CheckKey = tuple[str, str, Source | None]
"""The name of an exception, its message and its line."""


@dataclass
class Scope:
    """A function that is being traced on its own, for a transformation."""

    checks: dict[CheckKey, Node] = field(default_factory=dict)
    outside: set[Node] = field(default_factory=set)
    """The contents of the arrays from outside that it has read."""


class Trace:
    captures: Captures
    calls: Calls

    def __init__(self, frame: FrameType) -> None:
        self.frame = frame
        self.length = 0
        self.leaves: list[Leaf] = []
        self.arrays: dict[int, Any] = {}
        """The stand-in for each leaf that is an array."""
        self.initial: dict[int, list[Node]] = {}
        """For each leaf that has a memory of its own, what its bases held at first."""
        self.static: set[int] = set()
        self.inputs: dict[Node, Memory | Scalar | Constant] = {}
        self.constants: list[Any] = []
        self.steps: list[Step] = []
        self.checks: dict[CheckKey, Node] = {}
        self.active: Tracer | None = None
        """The elements that checks apply to, while an operation runs under a mask."""
        self.known = Knowledge()
        self.shared: dict[Any, Any] = {}
        """Literals, constants and scalar inputs by their contents, so that each is made once."""
        self.scopes: list[Scope] = []
        self.has_markers = False
        self._line: Source | None = None

    def emit(self, op: Primitive, *args: Node) -> Node:
        self.length += 1
        if self.length > MAX_NODES:
            raise TraceTooLongError(
                f"The function runs more than {MAX_NODES:,} array operations. Python loops are unrolled as they run.",
                "Work on whole arrays, use plait.fori_loop, or jit the loop's body and call it from the loop.",
                outermost_loop(self.frame),
            )
        return Node(op, *args, source=self._line or here())

    @contextlib.contextmanager
    def at(self, line: Source | None) -> Iterator[None]:
        """Give new nodes this line, and not the one that is running."""
        outer, self._line = self._line, line
        try:
            yield
        finally:
            self._line = outer

    @contextlib.contextmanager
    def scope(self) -> Iterator[Scope]:
        outer, self.checks = self.checks, {}
        self.scopes.append(Scope(self.checks))
        try:
            with self.at(None):
                yield self.scopes[-1]
        finally:
            self.scopes.pop()
            self.checks = outer

    def check(self, key: CheckKey, failed: Node) -> None:
        """Raise, once the program has run, if this 0-d bool is true."""
        before = self.checks.get(key)
        self.checks[key] = self.emit(Elementwise("bitwise_or"), before, failed) if before else failed

    def literal(self, op: Literal) -> Node:
        if (node := self.shared.get(op)) is None:
            node = self.shared[op] = self.emit(op)
        return node

    def input(self, op: Input, provider: Memory | Scalar | Constant) -> Node:
        node = self.emit(op)
        self.inputs[node] = provider
        return node

    @contextlib.contextmanager
    def only(self, mask: Tracer | None) -> Iterator[None]:
        """Check only the elements that `mask` picks, if there is one."""
        outer = self.active
        if mask is not None:
            self.active = mask if outer is None else outer & mask
        try:
            yield
        finally:
            self.active = outer

    def step(self, function: str, *operands: Any) -> int:
        self.steps.append(Step(function, operands))
        return len(self.steps) - 1


class _Running(threading.local):
    trace: Trace | None = None


running = _Running()


@contextlib.contextmanager
def tracing() -> Iterator[Trace]:
    """Start a trace on this thread. The trace that it interrupts, if any, goes on afterwards."""
    outer, running.trace = running.trace, Trace(sys._getframe(2))
    # Nearly all that a trace makes stays alive, so looking for cycles would take a third of the time, and find none.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield running.trace
    finally:
        if was_collecting:
            gc.enable()
        del running.trace.frame
        running.trace = outer


def is_tracing() -> bool:
    """Whether the caller is part of a trace. A module that the traced code imports outlives it, and so is not."""
    if running.trace is None:
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not running.trace.frame:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return False
        frame = frame.f_back
    return True


def current(owner: Trace | None = None) -> Trace:
    """The trace in progress on this thread, which must be the `owner` of the value that is being used."""
    trace = running.trace
    if trace is None or (owner is not trace and owner is not None):
        raise LeakedTracerError(
            "A traced value is used outside the call, or the thread, that made it.",
            "Return it from the jitted function, or pass it as an argument.",
            here(),
        )
    return trace
