"""Holds nodes to ONNX's schemas. NumPy would give a meaning to much that ONNX forbids, such as mixed types."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx

from plait.onnx.reading import ModelError
from plait.onnx.values import ELEMENT_TYPES, type_name

_TYPE_NAMES = {dtype: f"tensor({type_name(code)})" for code, dtype in ELEMENT_TYPES.items()}


def require_attributes(schema: Any, attributes: Mapping[str, onnx.AttributeProto]) -> None:
    for name, declared in schema.attributes.items():
        if name not in attributes:
            if declared.required:
                raise ModelError(f"{schema.name} needs the attribute {name}.")
        elif attributes[name].type != int(declared.type):
            raise ModelError(f"The attribute {name} of {schema.name} must be of type {declared.type.name.lower()}.")


def require_inputs(schema: Any, inputs: Sequence[Any]) -> None:
    """Their count, and that those with one type parameter have one dtype."""
    if len(inputs) > schema.max_input:
        raise ModelError(f"{schema.name} is given {len(inputs)} inputs, but takes at most {schema.max_input}.")
    formals, dtypes = schema.inputs, dict[str, Any]()
    for position in range(max(len(inputs), schema.min_input)):
        formal, x = formals[min(position, len(formals) - 1)], inputs[position] if position < len(inputs) else None
        is_absent = position >= len(inputs) or (x is None and not _may_be_empty(formal.types))
        if is_absent and formal.option != formal.option.Optional:
            raise ModelError(f"{schema.name} needs its input {formal.name}.")
        if x is None or not hasattr(x, "dtype") or not formal.is_homogeneous:
            continue
        dtype = x.dtype.newbyteorder("=")
        if (first := dtypes.setdefault(formal.type_str, dtype)) != dtype:
            raise ModelError(f"The inputs of {schema.name} must have one type, but are {first} and {dtype}.")
        if _TYPE_NAMES.get(dtype) not in formal.types:
            raise ModelError(f"The input {formal.name} of {schema.name} cannot be {dtype} in this opset.")


def _may_be_empty(types: Collection[str]) -> bool:
    return any(name.startswith("optional") for name in types)


def require_outputs(declared: Iterable[onnx.ValueInfoProto], outputs: Iterable[Any]) -> None:
    """Their dtypes. Exporters often declare shapes that hold only for their sample input."""
    for value, x in zip(declared, outputs, strict=True):
        if (dtype := ELEMENT_TYPES.get(value.type.tensor_type.elem_type)) is not None and x.dtype != dtype:
            raise ModelError(f"The output `{value.name}` is declared as {dtype}, but the model computes {x.dtype}.")
