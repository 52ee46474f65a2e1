"""From a file to a model's graph, weights and ports, or to one error that says all that is wrong with it."""

import collections
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from plait.errors import UnsupportedError
from plait.ir.spec import DType
from plait.onnx.registry import has_definition, implementation, schema_of
from plait.onnx.values import ELEMENT_TYPES, array_of, dtype_of, type_name

Source = str | os.PathLike[str] | bytes | onnx.ModelProto
_DAMAGE = (DecodeError, ValueError, TypeError, onnx.checker.ValidationError)


class ModelError(ValueError):
    """A file is not an ONNX model, or is a damaged or invalid one."""


class Port(NamedTuple):
    """An input of a model. An extent is a number, a symbol's name, or None for any; a shape of None is any shape."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None

    @staticmethod
    def of(value: onnx.ValueInfoProto) -> "Port":
        tensor = value.type.tensor_type
        shape = tuple(
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
            for d in tensor.shape.dim
        )
        return Port(value.name, dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)

    def __str__(self) -> str:
        extents = ["..."] if self.shape is None else ["?" if n is None else str(n) for n in self.shape]
        return f"{self.dtype}[{', '.join(extents)}]"


def domain_of(owner: Any) -> str:
    return "" if owner.domain == "ai.onnx" else owner.domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def function_key(function: onnx.FunctionProto) -> tuple[str, str, str]:
    return domain_of(function), function.name, function.overload


def read(source: Source) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """A model without its weights, and those by name. Only one copy of them is kept."""
    path = None if isinstance(source, bytes | onnx.ModelProto) else Path(source)
    title, folder = str(path or "The model"), str(path.parent if path else "")
    model = onnx.ModelProto()
    try:
        if isinstance(source, onnx.ModelProto):
            model.CopyFrom(source)
        else:
            model.ParseFromString(source if isinstance(source, bytes) else Path(source).read_bytes())
        if not (model.ir_version and model.opset_import and model.graph.output):
            raise ValueError("it has no graph, or no opset")
        made = collections.Counter(name for node in model.graph.node for name in node.output if name)
        if twice := [name for name, count in made.items() if count > 1]:
            raise ValueError(f"more than one node computes `{twice[0]}`")
        if lacking := sorted(set(_lacking(model))):
            raise UnsupportedError(
                f"{title} needs what Plait does not support:\n" + "\n".join(f"  {item}" for item in lacking),
                "docs/onnx.md lists the operators.",
            )
        weights = {tensor.name: array_of(tensor, folder) for tensor in model.graph.initializer}
        model.graph.ClearField("initializer")
        onnx.load_external_data_for_model(model, folder)
    except _DAMAGE as error:
        raise ModelError(f"{title} is damaged, or is not an ONNX model: {error}") from None
    return onnx.ModelProto.FromString(model.SerializeToString()), weights  # Clearing a field frees no memory.


def _lacking(model: onnx.ModelProto) -> Iterator[str]:
    graph, functions = model.graph, set(map(function_key, model.functions))
    if (opset := opsets_of(model).get("", 0)) > onnx.defs.onnx_opset_version():
        yield f"opset {opset}, which is newer than the installed package onnx"
    for value in [*graph.input, *graph.output]:
        if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
            yield f"`{value.name}`, which is of {kind.replace('_', ' ')}"
    codes = [value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]]
    for code in {*codes, *(tensor.data_type for tensor in graph.initializer)} - {0, *ELEMENT_TYPES}:
        yield f"the element type {type_name(code)}"
    if graph.sparse_initializer:
        yield "sparse weights"
    for owner, nodes in [(model, graph.node), *((function, function.node) for function in model.functions)]:
        opsets = opsets_of(model) | opsets_of(owner)
        for node in _nested(nodes):
            if (domain_of(node), node.op_type, node.overload) not in functions:
                yield from lacking_for(node, opsets)


def _nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nested(attribute.g.node)


def lacking_for(node: onnx.NodeProto, opsets: dict[str, int]) -> Iterator[str]:
    domain = domain_of(node)
    schema = schema_of(node.op_type, domain, opsets.get(domain, 0))
    if schema and (entry := implementation(schema)):
        for name in {attribute.name for attribute in node.attribute} - entry.parameters - entry.ignored:
            yield f"the attribute {name} of {node.op_type}"
    elif not (schema and has_definition(schema)):
        yield f"the operator {domain}{'.' * bool(domain)}{node.op_type}"
