"""The tracer: from a Python function to a graph.

    leaves, structure = flatten((args, kwargs))
    traced = trace(function, structure, [an ArrayType if it is an array, else the leaf itself])

A trace serves a later call if all of these hold:

- The structure is equal, and so is each array's `ArrayType`.
- Each leaf in `traced.static` has the same `static_key`, and each other Python int or float has the same type.
- `captured = traced.captured()` is not None.

The call is then made with `[*leaves, *captured]`, as `plait.ir.signature` describes. A captured array is traced as if
it overlapped no other leaf, so refuse a call in which it does, if either of the two is written.
"""

from plait.tracer import surface as surface
from plait.tracer.api import DeviceArray, Traced, is_tracer, static_key
from plait.tracer.entry import trace
from plait.tracer.state import is_tracing
from plait.tracer.trees import flatten
from plait.tracer.versions import signature_of

__all__ = ["DeviceArray", "Traced", "flatten", "is_tracer", "is_tracing", "signature_of", "static_key", "trace"]
