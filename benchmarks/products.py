"""Plain matrix products. The peers hand these to cuBLAS or to a CPU's BLAS, so the ratios are against those."""

import numpy as np

from benchmarks.inputs import normal
from benchmarks.suite import Workload

PRODUCTS: dict[str, Workload] = {}


def product(xp, a, b):
    return a @ b


def _add(name, large, small, dtype=None):
    """Each size is a batch, rows, depth and columns. Without a `dtype`, a GPU takes float16 and a CPU float32."""

    def recipe(size):
        batch, rows, depth, columns = large if size.large else small
        shapes = (batch, rows, depth), (batch, depth, columns)
        return [normal(*shape[batch == 1 :], scale=depth**-0.25, dtype=dtype or size.half) for shape in shapes]

    PRODUCTS[name] = Workload(name, "matmul", product, recipe)


def _random_size(rng, family, longest):
    sides = [int(n) for n in np.exp(rng.uniform(np.log(longest / 16), np.log(longest), 3))]
    if family == "skinny":
        sides = [2 * n for n in sides]
        sides[rng.integers(3)] = int(rng.integers(1, 33))
    return (int(rng.integers(8, 200)), *(n // 8 for n in sides)) if family == "batched" else (1, *sides)


_add("square", (1, 4096, 4096, 4096), (1, 512, 512, 512))
_add("large_square", (1, 8192, 8192, 8192), (1, 2048, 2048, 2048))
_add("square_f64", (1, 4096, 4096, 4096), (1, 1024, 1024, 1024), np.float64)
for number in range(20):
    family = ("ragged", "skinny", "batched")[number % 3]
    sizes = (_random_size(np.random.default_rng(number), family, longest) for longest in (6000, 1500))
    _add(f"{family}_{number}", *sizes, np.float32 if number % 2 else None)
