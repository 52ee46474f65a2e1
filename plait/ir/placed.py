"""Primitives that passes add to say where a value lies in memory, or that it need not."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.node import Counters
from plait.ir.primitives import Contraction, Input, Reduce, Update


@dataclass(frozen=True)
class Table(Input):
    """An array that the program brings with it, and so is not among a graph's inputs."""

    bits: bytes = field(default=b"", repr=False)

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        return np.frombuffer(self.bits, self.spec.dtype).reshape(self.spec.shape)

    def __str__(self) -> str:
        return f"table {hashlib.blake2b(self.bits, digest_size=16).hexdigest()}"


@dataclass(frozen=True)
class Blank(Input):
    """Memory that a loop is about to fill. Its contents do not matter, and it is not among a graph's inputs."""

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        return np.zeros(self.spec.shape, self.spec.dtype)

    def __str__(self) -> str:
        return "blank"


@dataclass(frozen=True)
class Patch(Update):
    """An update that takes over the memory of its base, and writes only its value."""


@dataclass(frozen=True)
class StreamedReduce(Reduce):
    """A reduction that takes the wide product under it a tile at a time."""


@dataclass(frozen=True)
class UpperProduct(Contraction):
    """A product of which nothing uses what lies below the diagonal of the last two axes."""

    @property
    def label(self) -> str:
        return "triangle"
