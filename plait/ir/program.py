"""A compiled program: kernels, buffers and launches. It is plain data, and runs without the compiler."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from plait.ir.flow import Flow
from plait.ir.node import Source
from plait.ir.spec import Spec

SM_90A = "//sm_90a "
"""Starts a line of PTX that no build option lets NVIDIA's compiler accept. The runtime uncovers it in the built PTX."""


@dataclass(frozen=True)
class Buffer:
    """A dense array that kernels read or write. Its `role` says who provides it:

    - "array", "constant": the caller, as the graph's input of that kind.
    - "scalar": the caller, by value. The kernel's parameter has the dtype's size: bool is a byte, float16 its bits.
    - "prepared": written by the `prepare` launches, and only read afterwards.
    - "auxiliary": an intermediate, needed from the first to the last launch that names it, within one stage.
    - "output": a result, written in full by the `run` launches.
    - "table": the program, in `bits`.
    """

    name: str
    spec: Spec
    role: str
    bits: bytes = b""


@dataclass(frozen=True)
class Kernel:
    """One OpenCL function. Its name ends in a digest of its text, so equal names mean equal kernels."""

    name: str
    body: str
    preamble: tuple[str, ...] = ()
    """Pragmas and helper functions, in order. Kernels that need the same one hold the same text."""

    @property
    def source(self) -> str:
        return link([self])


Announce = Callable[[Kernel, Sequence[str]], None]
"""Is told of a kernel and its build options as soon as it is made, so that the driver can start on it."""


def link(kernels: Iterable[Kernel]) -> str:
    """The source of one OpenCL program that holds all these kernels."""
    unique = list(dict.fromkeys(kernels))
    preamble = dict.fromkeys(text for kernel in unique for text in kernel.preamble)
    return "\n\n".join([*preamble, *(kernel.body for kernel in unique)]) + "\n"


class Size(NamedTuple):
    """A size or offset that is passed to a kernel, as a signed integer of `nbytes`."""

    value: int
    nbytes: int


@dataclass(frozen=True)
class Launch:
    """A one-dimensional run of a kernel. Its arguments are `buffers`, `counters` and `sizes`; no buffer is empty."""

    kernel: Kernel
    groups: int
    group_size: int
    buffers: tuple[int, ...]
    """Positions in `Program.buffers`. The last `writes` of them are written, and overlap none of the others."""
    writes: int
    sizes: tuple[Size, ...] = ()
    nbytes: int = 0
    """The least traffic that it needs: each element read or written once."""
    nodes: tuple[int, ...] = ()
    """The ids, in the optimised graph, of the nodes that it computes."""
    sources: tuple[Source, ...] = ()
    counters: tuple[str, ...] = ()
    """The names of the enclosing loops' counters that it takes, each as an int64."""
    copies: bool = False
    """Whether it only copies its first buffer to its second, and so need not run where the two are the same."""


@dataclass(frozen=True)
class Program:
    """`buffers` starts with the graph's inputs, in order. Launches run in order, unless there is a `flow`."""

    buffers: tuple[Buffer, ...]
    outputs: tuple[int, ...]
    """For each output of the graph, a buffer of its own with the role "output" and that output's spec."""
    prepare: tuple[Launch, ...]
    run: tuple[Launch, ...]
    build_options: tuple[str, ...] = ()
    flow: Flow = ()
    """The loops and branches of the `run` launches, over their positions."""


Measure = Callable[[Program], Sequence[float]]
"""Gives the seconds that each `run` launch of a program without a flow takes."""
