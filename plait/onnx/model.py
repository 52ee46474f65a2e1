"""An ONNX model as a jitted function."""

import inspect
import json
import keyword
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plait.api.jit import Jitted
from plait.api.lowered import Lowered
from plait.ir.options import Options
from plait.ir.spec import Spec
from plait.ir.target import Target
from plait.onnx.checking import require_outputs
from plait.onnx.interpreter import Scope
from plait.onnx.reading import Port, Source, function_key, opsets_of, read
from plait.onnx.values import NeedsValues, weight
from plait.runtime.devices import Device
from plait.tracer import core, is_tracer

MOST_STATIC = 16
"""An input is compiled for by value only if it is a scalar or a vector this short, as shapes and paddings are."""


class _Forward:
    """The function that is traced. It has a parameter for each input, whose name is made an identifier."""

    def __init__(self, source: Source) -> None:
        self.proto, self.weights = read(source)
        graph = self.proto.graph
        self.__name__ = Path(source).stem if isinstance(source, str | os.PathLike) else graph.name or "model"
        self.ports: dict[str, Port] = {}
        for port in (Port.of(value) for value in graph.input if value.name not in self.weights):
            name = re.sub(r"\W|^(?=\d|$)", "_", port.name, flags=re.ASCII)
            while name in self.ports or keyword.iskeyword(name):
                name += "_"
            self.ports[name] = port
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in self.ports])

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by parameter, in order. A keyword may be the input's own name."""
        parameters = {port.name: name for name, port in self.ports.items()}
        try:
            return self.__signature__.bind(*args, **{parameters.get(k, k): v for k, v in keywords.items()}).arguments
        except TypeError as error:
            raise TypeError(f"{self.__name__} takes ({', '.join(parameters)}): {error}.") from None

    def __call__(self, /, *args: Any, **keywords: Any) -> tuple[Any, ...]:
        values = {name: weight(name, array) for name, array in self.weights.items()}
        for name, value in self.bind(args, keywords).items():
            values[self.ports[name].name] = _checked(value, self.ports[name])
        functions = {function_key(function): function for function in self.proto.functions}
        graph, scope = self.proto.graph, Scope(opsets_of(self.proto), functions, values)
        outputs = [core.as_tracer(x) for x in scope.run(graph.node, [value.name for value in graph.output])]
        require_outputs(graph.output, outputs)
        return tuple(core.copy(x, "C") for x in outputs)


def _checked(value: Any, port: Port) -> Any:
    if isinstance(value, str):
        value = np.array(json.loads(value), port.dtype)
    elif not hasattr(value, "dtype"):
        value = core.as_tracer(value)
        value = value.astype(port.dtype) if np.can_cast(value.dtype, port.dtype, "same_kind") else value
    _require_fit(value, port)
    return value


def _require_fit(value: Any, port: Port) -> None:
    shape = value.shape if port.shape is None else port.shape
    fits = len(shape) == len(value.shape) and all(
        n == own or not isinstance(n, int) for n, own in zip(shape, value.shape, strict=True)
    )
    if not fits or value.dtype.newbyteorder("=") != port.dtype:
        raise (TypeError if fits else ValueError)(
            f"`{port.name}` must be {port}, not {Spec(value.shape, value.dtype)}."
        )


class Model(Jitted):
    """What `load` gives. It takes the inputs by position or by name, and gives a tuple of the outputs.

    It is compiled for each set of shapes. Where an input's contents decide a shape, they are passed on as text, so
    that it is compiled for each value of that input too.
    """

    def __init__(self, forward: _Forward, device: Device | Target | str | None, options: Options | None) -> None:
        self._forward = forward
        super().__init__(forward, device=device, options=options)
        self.inputs: tuple[Port, ...] = tuple(forward.ports.values())
        self.output_names: tuple[str, ...] = tuple(value.name for value in forward.proto.graph.output)
        self._by_value: frozenset[str] = frozenset()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._with_values(super().__call__, args, keywords)

    def lower(self, /, *args: Any, **keywords: Any) -> Lowered:
        return self._with_values(super().lower, args, keywords)

    def _with_values(self, action: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        ports = self._forward.ports
        if keywords or len(args) != len(ports):
            args = list(self._forward.bind(args, keywords).values())
        while True:
            by_value, passed = self._by_value, args
            if by_value:
                passed = [_as_text(x, ports[n]) if n in by_value else x for n, x in zip(ports, args, strict=True)]
            try:
                return action(*passed)
            except NeedsValues as need:
                short = {name for name, x in zip(ports, args, strict=True) if _is_short(x)}
                if not short - by_value >= set(need.inputs):
                    raise
                self._by_value = by_value.union(need.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        device = self._device.kind if isinstance(self._device, Device) else self._device
        return Model, (self._forward, device, self._options)


def _is_short(value: Any) -> bool:
    if isinstance(value, Spec) or is_tracer(value):
        return False
    return np.ndim(value) <= 1 and np.size(value) <= MOST_STATIC


def _as_text(value: Any, port: Port) -> Any:
    if not _is_short(value):
        return value
    if hasattr(value, "dtype"):
        _require_fit(value, port)
    return json.dumps(np.asarray(value).tolist())


def load(source: Source, device: Device | Target | str | None = None, options: Options | None = None) -> Model:
    """Open an ONNX model, given as a path, as its bytes or as an `onnx.ModelProto`.

    Raises `ModelError` if it is damaged, and `UnsupportedError` with a list of all that it needs and Plait lacks.
    """
    return Model(_Forward(source), device, options)
