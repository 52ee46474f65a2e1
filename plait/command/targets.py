"""What the command works on: a function in a Python file, an ONNX model, or a saved program."""

import inspect
import runpy
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import plait
from plait.command.reports import Mistake
from plait.ir.spec import DType
from plait.tracer import signature_of


class Parameter(NamedTuple):
    """An input, with as much of its type as the target declares."""

    name: str
    alias: str = ""
    """Its name in an ONNX file, which need not be an identifier."""
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    optional: bool = False


@dataclass(frozen=True)
class Target:
    code: Any
    """A jitted function, or an executable."""
    parameters: list[Parameter]
    output_names: tuple[str, ...] = ()

    def lower(self, values: Mapping[str, Any]) -> plait.Lowered:
        if isinstance(self.code, plait.Executable):
            raise Mistake("A saved program is compiled already. Give the ONNX file or the function that it came from.")
        bound = inspect.BoundArguments(signature_of(self.code), dict(values))
        return self.code.lower(*bound.args, **bound.kwargs)


def open_target(text: str, device: plait.Device, options: plait.Options) -> Target:
    file, _, name = text.rpartition(":")
    if file.endswith(".py"):
        return _function(Path(file), name, device, options)
    if text.endswith(".py"):
        raise Mistake(f"Say which function to take, as in {text}:function.")
    if text.endswith(".plait") or zipfile.is_zipfile(text):
        if options != plait.Options():
            raise Mistake("A saved program keeps the options that it was compiled with. Give them to `plait compile`.")
        program = plait.load(text, device)
        ports = zip(program.inputs.names, program.inputs, strict=True)
        return Target(program, [Parameter(name, "", spec.dtype, spec.shape) for name, spec in ports])
    model = plait.onnx.load(text, device, options)
    inputs = zip(signature_of(model).parameters, model.inputs, strict=True)
    return Target(model, [Parameter(name, *port) for name, port in inputs], model.output_names)


def _function(file: Path, name: str, device: plait.Device, options: plait.Options) -> Target:
    sys.path.insert(0, str(file.resolve().parent))  # As for a script, so that it finds the modules beside it.
    namespace = runpy.run_path(str(file), run_name=file.stem)
    if not callable(function := namespace.get(name)):
        own = [key for key, value in namespace.items() if getattr(value, "__module__", None) == file.stem]
        raise Mistake(f"{file} has no function `{name}`. It has: {', '.join(own) or 'none'}.")
    named = [p for p in signature_of(function).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    parameters = [Parameter(p.name, optional=p.default is not p.empty) for p in named]
    if isinstance(function, plait.Jitted) and options == plait.Options():
        options = function._options
    return Target(plait.jit(function, device=device, options=options), parameters)
