"""ONNX's operators, as array code. Importing this fills the registry."""

from plait.onnx.operators import (  # noqa: F401
    control,
    creation,
    elementwise,
    indexing,
    layers,
    quantisation,
    recurrent,
    reductions,
    sampling,
    shapes,
    windows,
)
