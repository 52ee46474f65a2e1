"""Random inputs, described first and drawn later, so that they can be resized and drawn on every core."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

CHUNK = 1 << 20


def chunks(count: int) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, count, CHUNK)]


def in_parallel(function: Callable, *arguments) -> list:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, *arguments))


@dataclass(frozen=True)
class Size:
    """Which variant of a workload's inputs is wanted. The default suits a CPU."""

    large: bool = False
    half: type = np.float32
    """float16 on a GPU; float32 on a CPU, where nobody multiplies float16 matrices."""
    scale: float = 1.0
    odd: bool = False

    def __call__(self, large: int, small: int) -> int:
        """An extent that grows with the problem."""
        return max(1, round((large if self.large else small) * self.scale))

    def adjust(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Short axes, such as channels and coordinates, are part of a program's meaning and never become odd."""
        return tuple(n | 1 if self.odd and n > 16 else n for n in shape)


@dataclass(frozen=True)
class Draw:
    """An array that is still to be drawn, by `sample(rng, count)`."""

    shape: tuple[int, ...]
    dtype: type
    sample: Callable[[np.random.Generator, int], np.ndarray]

    def make(self, rng: np.random.Generator) -> np.ndarray:
        flat = np.empty(math.prod(self.shape), self.dtype)

        def fill(part, stream):
            flat[part] = self.sample(stream, flat[part].size)

        parts = chunks(flat.size)
        in_parallel(fill, parts, rng.spawn(len(parts)))
        return flat.reshape(self.shape)


def normal(*shape, scale=1.0, dtype=np.float32) -> Draw:
    return Draw(shape, dtype, lambda rng, count: scale * rng.standard_normal(count, np.float32))


def uniform(low, high, *shape, dtype=np.float32) -> Draw:
    return Draw(shape, dtype, lambda rng, count: low + (high - low) * rng.random(count, np.float32))


def integers(high, *shape, dtype=np.int64) -> Draw:
    return Draw(shape, dtype, lambda rng, count: rng.integers(high, size=count, dtype=dtype))
