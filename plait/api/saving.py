"""Executables as files. docs/execution.md describes the format."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import plait
from plait.api import codec, files, programs, strides
from plait.api.array import Array, device_put
from plait.ir.checker import check
from plait.ir.options import GroupLimits, Options
from plait.ir.signature import Alias, ArrayType, Constant, Signature
from plait.runtime import transfer
from plait.runtime.devices import Device, find_device
from plait.tracer import Traced

if TYPE_CHECKING:
    from plait.api.executable import Executable

FORMAT = 1
_MANIFEST = "manifest.json"


class LoadError(ValueError):
    """A file is damaged, is not Plait's, or needs a later release."""


def save(executable: Executable, path: str | os.PathLike[str]) -> None:
    files.write(Path(path), members(executable, with_program=True), durable=True)


def load(path: str | os.PathLike[str], device: Device | str | None = None) -> Executable:
    """Open what `Executable.save` wrote. It is compiled again unless the file's program suits this device and release.

    A file can hold machine code, so load only what you would run.
    """
    try:
        with ThreadPoolExecutor(1, "plait-open") as meanwhile:
            with contextlib.suppress(RuntimeError):  # An interpreter that is exiting starts no threads.
                meanwhile.submit(lambda: find_device(device).context)  # `restore` meets any error again.
            stored = files.read(path)
    except ValueError as error:
        raise LoadError(f"{path} is damaged, or is not a saved Plait program: {error}") from error
    return restore(stored, device, str(path))


def members(executable: Executable, with_program: bool) -> dict[str, Any]:
    lowered = executable.lowered
    options, signature = lowered.options, lowered.traced.signature
    for result in signature.results:
        leaf = signature.leaves[result.leaf] if isinstance(result, Alias) and result.layout else None
        if leaf and leaf.kind == "captured" and leaf.type and leaf.type.packed:
            raise TypeError(f"A result that is a view of the strided array `{leaf.name}` cannot be saved. Copy it.")
    manifest = {
        "format": FORMAT,
        "plait": plait.__version__,
        "name": lowered.name,
        "graph": codec.encode(lowered.graph),
        "signature": signature.to_json(),
        "donated": list(lowered.donated),
        "options": {**vars(options), "limits": options.limits and vars(options.limits), "debug_callback": None},
    }
    stored: dict[str, Any] = {_MANIFEST: json.dumps(manifest).encode()}
    for number, value in enumerate(lowered.constants):
        whole = value.at(strides.flat(value.form.type.span)) if isinstance(value, Array) else value
        stored[f"constants/{number}"] = _little_endian(whole)
    for number, value in enumerate(lowered.captured()):
        stored[f"captured/{number}"] = _little_endian(value)
    if with_program and executable.built.key:
        stored |= programs.members(executable.built, executable.device, travels=True)
    return stored


def _little_endian(array: Any) -> Any:
    return transfer.as_bytes(np.array(array, array.dtype.newbyteorder("<"), order="C"))


def restore(stored: Mapping[str, Any], device: Device | str | None = None, title: str = "The pickle") -> Executable:
    from plait.api.lowered import Lowered  # It makes executables, which save themselves with this module.

    device, release = find_device(device), "?"
    try:
        manifest = json.loads(stored[_MANIFEST])
        release = manifest["plait"]
        if manifest["format"] > FORMAT:
            raise codec.UnknownRecordError(f"format {manifest['format']}")
        traced, given = _traced(manifest, stored, device), manifest["options"]
        known = {name: value for name, value in given.items() if hasattr(Options, name)}
        options = Options(**{**known, "limits": given["limits"] and GroupLimits(**given["limits"])})
        name, donated = manifest["name"], manifest["donated"]
    except codec.UnknownRecordError as error:
        raise LoadError(
            f"{title} was saved by Plait {release} and uses {error}, which Plait {plait.__version__} does not have. "
            "Upgrade Plait."
        ) from None
    except (LookupError, TypeError, ValueError) as error:
        raise LoadError(f"{title} is damaged, or is not a saved Plait program: {error!r}") from error
    return Lowered(name, traced, options, device, donated=donated, saved=stored).compile()


def _traced(manifest: Mapping[str, Any], stored: Mapping[str, Any], device: Device) -> Traced:
    graph, signature = codec.decode(manifest["graph"]), Signature.from_json(manifest["signature"])
    check(graph)

    def read(name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        return np.frombuffer(stored[name], dtype.newbyteorder("<")).reshape(shape).astype(dtype, copy=False)

    constants = {
        source.position: read(f"constants/{source.position}", node.shape, node.dtype)
        for source, node in zip(signature.inputs, graph.inputs, strict=True)
        if isinstance(source, Constant)
    }
    types = [leaf.type for leaf in signature.leaves if leaf.kind == "captured" and leaf.type]
    captured = tuple(
        _revived(read(f"captured/{number}", own.layout.shape, own.dtype), own, device)
        for number, own in enumerate(types)
    )
    values = tuple(constants.get(position, np.empty(0)) for position in range(max(constants, default=-1) + 1))
    return Traced(graph, signature, values, frozenset(), lambda: captured)


def _revived(values: Any, own: ArrayType, device: Device) -> Any:
    """A captured array in the layout that it was traced for. Nothing else holds it now, so it is uploaded once."""
    if own.packed:
        return np.array(values)
    memory = np.zeros(own.span, own.dtype)
    strides.view_of(memory, own.layout)[...] = values
    return device_put(memory, device).at(own.layout)
