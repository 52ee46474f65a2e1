"""ONNX's standard backend interface: `prepare`, `run_model`, `run_node` and `supports_device`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from plait.errors import UnsupportedError
from plait.onnx.interpreter import type_of
from plait.onnx.model import Model, load
from plait.onnx.reading import read
from plait.runtime.devices import devices

_KINDS = {"CPU": "cpu", "CUDA": "gpu", "GPU": "gpu"}


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **keywords: Any) -> tuple[Any, ...]:
        """Takes one array, a sequence or a dict by name. The outputs are found by position or by name."""
        if isinstance(inputs, Mapping):
            return self._outputs(*self.model(**inputs))
        return self._outputs(*self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs])))


class Backend(base.Backend):
    """A device is "CPU", or "CUDA" or "GPU" for any GPU. Without one, Plait chooses."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _KINDS.get(device) in {each.kind for each in devices()}

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "", **keywords: Any) -> bool:
        try:
            read(model)
        except UnsupportedError:
            return False
        return not device or cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "", **keywords: Any) -> Prepared:
        return Prepared(load(model, _KINDS.get(device, device) or None, keywords.get("options")))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "", **keywords: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **keywords).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "", outputs_info: Any = None, **keywords: Any
    ) -> tuple[Any, ...]:
        helper, given = onnx.helper, dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, type_of(x)) for name, x in given.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", keywords.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), given, device, **keywords)


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
