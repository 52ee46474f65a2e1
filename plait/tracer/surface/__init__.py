"""NumPy's functions, written as array code over `plait.tracer.core`. Importing a module registers what it holds."""

from plait.tracer.surface import (
    borrowed,
    choices,
    complex_numbers,
    creation,
    folds,
    histograms,
    masks,
    products,
    reductions,
    scans,
    scatters,
    shapes,
    signals,
    sorting,
    special,
    statistics,
)

__all__ = [
    "borrowed",
    "choices",
    "complex_numbers",
    "creation",
    "folds",
    "histograms",
    "masks",
    "products",
    "reductions",
    "scans",
    "scatters",
    "shapes",
    "signals",
    "sorting",
    "special",
    "statistics",
]
