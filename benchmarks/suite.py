"""A workload: an array program with a recipe for its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.inputs import Draw, Size

KINDS = ("stream", "reduce", "stencil", "pairwise", "matmul", "small")


def _swapped(xp, arrays):
    return [xp.swapaxes(a, -1, -2) if a.ndim > 1 else a for a in arrays]


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    function: Callable
    recipe: Callable[[Size], list[Draw]]
    score: Callable | None = None
    """For a result of argmin or argmax: `score(where, choice, *inputs)` is what was compared, to tell a near tie."""
    transposed: bool = False
    """Whether inputs are stored with their last two axes swapped.

    The program swaps them back itself, since JAX's arrays have no strides and every library must get the same work.
    """

    def draws(self, size: Size) -> list[Draw]:
        draws = []
        for draw in self.recipe(size):
            shape = size.adjust(draw.shape)
            draws.append(replace(draw, shape=shape[:-2] + shape[-2:][::-1] if self.transposed else shape))
        return draws

    def inputs(self, size: Size, seed: int = 0) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)
        return [draw.make(rng) for draw in self.draws(size)]

    def operands(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The inputs as `function` sees them."""
        return _swapped(np, inputs) if self.transposed else inputs

    def program(self, xp) -> Callable:
        """The function of the inputs alone, written against the namespace `xp`."""
        function = self.function

        def plain(*arrays):
            return function(xp, *arrays)

        def transposed(*arrays):
            return function(xp, *_swapped(xp, arrays))

        return transposed if self.transposed else plain


def register(suite: dict[str, Workload], kind: str, recipe: Callable, score: Callable | None = None) -> Callable:
    """A decorator that adds a function to `suite`."""

    def add(function):
        suite[function.__name__] = Workload(function.__name__, kind, function, recipe, score)
        return function

    return add
