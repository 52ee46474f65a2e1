"""Runs a graph's nodes in order. Given tracers, that traces it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from plait.errors import TraceError
from plait.onnx import operators as operators
from plait.onnx.checking import require_attributes, require_inputs
from plait.onnx.idioms import recognised
from plait.onnx.reading import ModelError, domain_of, lacking_for, opsets_of
from plait.onnx.registry import Operator, defaults_of, implementation, schema_of
from plait.onnx.values import array_of, traced, unsupported, weight
from plait.tracer import is_tracer

Attributes = Mapping[str, onnx.AttributeProto]


@dataclass(frozen=True)
class Scope:
    """What the names in a node refer to."""

    opsets: dict[str, int]
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    values: MutableMapping[str, Any]
    attributes: Attributes = field(default_factory=dict)
    """Those of the call, inside a function."""
    is_standard: bool = False
    """Whether the nodes are ONNX's own definition of an operator. Some of those stretch their schemas."""

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Any]:
        producers = {name: node for node in nodes for name in node.output}
        for node in nodes:
            try:
                inputs = list(map(self._value, node.input))
                better = recognised(node, producers, self.values)
                results = self._apply(node, inputs) if better is None else [better]
                if any(node.output[len(results) :]):
                    raise unsupported(f"Output {len(results)}")
            except Exception as error:
                place = f"In the {node.op_type} node `{node.name or ', '.join(node.output)}`"
                if isinstance(error, TraceError):
                    error.problem = f"{place}: {error.problem}"
                else:
                    error.add_note(f"{place}.")
                raise
            self.values.update(zip(node.output, results, strict=False))
        return list(map(self._value, outputs))

    def _value(self, name: str) -> Any:
        if name and name not in self.values:
            raise ModelError(f"The model uses `{name}` before anything computes it.")
        return self.values[name] if name else None

    def _apply(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        domain = domain_of(node)
        given = {a.name: self.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        attributes = {name: attribute for name, attribute in given.items() if attribute is not None}
        if function := self.functions.get((domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, attributes)
        for item in lacking_for(node, self.opsets):
            raise unsupported(item[0].upper() + item[1:])
        schema = schema_of(node.op_type, domain, self.opsets[domain])
        if not self.is_standard:
            require_attributes(schema, attributes)
            require_inputs(schema, inputs)
        attributes = defaults_of(schema) | attributes
        if entry := implementation(schema):
            return self._compute(entry, inputs, attributes, len(node.output))
        function = _definition(schema, node, inputs, attributes, self.opsets[domain])
        return replace(self, is_standard=True)._call(function, node, inputs, attributes)

    def _compute(self, entry: Operator, inputs: list[Any], attributes: Attributes, outputs: int) -> list[Any]:
        keywords = {name: self._decoded(a) for name, a in attributes.items() if name in entry.parameters}
        extras = {"opset": self.opsets[""], "outputs": outputs}
        keywords |= {name: value for name, value in extras.items() if name in entry.parameters}
        if any(map(is_tracer, inputs)) and entry.group != "control":
            inputs = list(map(traced, inputs))  # A real array cannot be indexed or written by a traced one.
        with np.errstate(all="ignore"):
            result = entry.function(*inputs, **keywords)
        results = result if isinstance(result, tuple) else (result,)
        return [np.asarray(x) if issubclass(type(x), np.generic) else x for x in results]

    def _decoded(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case attribute.STRING:
                return value.decode()
            case attribute.STRINGS:
                return [text.decode() for text in value]
            case attribute.TENSOR:
                return array_of(value)
            case attribute.GRAPH:
                return lambda *inputs: self._enter(value, inputs)
        return value

    def _enter(self, graph: onnx.GraphProto, inputs: Sequence[Any]) -> list[Any]:
        """Run a branch or a loop's body, which sees the values around it."""
        own = {tensor.name: weight(tensor.name, array_of(tensor)) for tensor in graph.initializer}
        own.update(zip([value.name for value in graph.input], inputs, strict=False))
        return replace(self, values=ChainMap(own, self.values)).run(graph.node, [value.name for value in graph.output])

    def _call(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, inputs: Sequence[Any], attributes: Attributes
    ) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {attribute.name: attribute for attribute in function.attribute_proto} | dict(attributes)
        scope = replace(self, opsets=self.opsets | opsets_of(function), values=values, attributes=attributes)
        wanted = [own if name else "" for own, name in zip(function.output, node.output, strict=False)]
        return scope.run(function.node, wanted)


def _definition(
    schema: Any, node: onnx.NodeProto, inputs: Sequence[Any], attributes: Attributes, opset: int
) -> onnx.FunctionProto:
    """The function of other operators by which ONNX defines this node."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if schema.has_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    names = ["" if x is None else name for name, x in zip(node.input, inputs, strict=True)]
    resolved = onnx.helper.make_node(node.op_type, names, node.output, domain=node.domain)
    for name, attribute in attributes.items():
        resolved.attribute.append(attribute)
        resolved.attribute[-1].name = name
    types = [b"" if x is None else type_of(x).SerializeToString() for x in inputs]
    text = schema.get_context_dependent_function_with_opset_version(version, resolved.SerializeToString(), types)
    if not text:
        raise unsupported("This combination of inputs and attributes")
    return onnx.FunctionProto.FromString(text)


def type_of(x: Any) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
