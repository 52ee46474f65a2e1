"""NumPy's functions, written as array code over `plait.tracer.core`. Importing a module registers what it holds."""

from plait.tracer.surface import (
    borrowed,
    choices,
    complex_numbers,
    creation,
    masks,
    products,
    reductions,
    shapes,
    signals,
    special,
    statistics,
)

__all__ = [
    "borrowed",
    "choices",
    "complex_numbers",
    "creation",
    "masks",
    "products",
    "reductions",
    "shapes",
    "signals",
    "special",
    "statistics",
]
