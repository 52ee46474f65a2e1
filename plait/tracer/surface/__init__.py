"""NumPy's functions, written as array code over `plait.tracer.core`. Importing a module registers what it holds."""

from plait.tracer.surface import indexing, products, reductions, shapes, ufuncs

__all__ = ["indexing", "products", "reductions", "shapes", "ufuncs"]
