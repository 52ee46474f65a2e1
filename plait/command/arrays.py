"""From the command line to a target's inputs, and from its outputs to a file."""

import ast
import contextlib
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plait.command.reports import Mistake
from plait.command.targets import Parameter
from plait.ir.spec import Spec, as_dtype, kind_of


def gather(
    parameters: Sequence[Parameter], inputs: Sequence[str], shapes: Sequence[str], dims: Sequence[str], infer: bool
) -> dict[str, Any]:
    """A value or a `Spec` for each parameter. With `infer`, one that is not given has the type that it declares."""
    given = [pair for text in inputs for pair in _read(text)]
    given += [(name, _Shape(shape)) for name, _, shape in (text.rpartition("=") for text in shapes)]
    found, sizes = _assigned(parameters, given), _sizes(dims, parameters)
    values = {}
    for parameter in parameters:
        if (value := found.get(parameter.name)) is not None:
            values[parameter.name] = value = value.spec(parameter) if isinstance(value, _Shape) else value
            pairs = zip(parameter.shape or (), getattr(value, "shape", ()), strict=False)
            sizes = {symbol: n for symbol, n in pairs if isinstance(symbol, str)} | sizes
    for parameter in parameters:
        if parameter.name not in values and not parameter.optional:
            values[parameter.name] = _declared(parameter, sizes, infer)
    return values


class _Shape(str):
    def spec(self, parameter: Parameter) -> Spec:
        extents, _, dtype = self.partition(":")
        try:
            shape = [int(n) for n in re.split("[x,]", extents)] if extents else []
            return Spec(shape, dtype or (np.float32 if parameter.dtype is None else parameter.dtype))
        except (TypeError, ValueError):
            raise Mistake(f"`{self}` is not a shape. Write one as 8x3x224x224, or as 8x128:int64.") from None


def _read(text: str) -> Iterator[tuple[str, Any]]:
    """The values that one INPUT gives, each with its name or with none."""
    name, path = text.split("=", 1) if "=" in text and not os.path.exists(text) else ("", text)
    for parse in ast.literal_eval, float:  # Infinity and NaN have no literals.
        with contextlib.suppress(SyntaxError, TypeError, ValueError):
            if isinstance(number := parse(path), int | float | complex):
                yield name, number
                return
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            yield name, _typed(stored)
            return
        with stored:
            if name and len(stored) != 1:
                raise Mistake(f"{path} holds {len(stored)} arrays, so it cannot be the one input `{name}`.")
            # `np.savez` gives arrays without names these.
            for key, x in stored.items():
                yield name or ("" if re.fullmatch(r"arr_\d+", key) else key), _typed(x)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise Mistake(f"{path} is damaged, or is not a .npy or .npz file of numbers.") from None


def _typed(array: Any) -> Any:
    """NumPy's format has no name for bfloat16, and `np.save` writes it as two plain bytes."""
    if not isinstance(array, np.ndarray):
        raise ValueError("`np.load` gives the bytes of a zip file's other members.")
    return array.view(as_dtype("bfloat16")) if array.dtype == np.dtype("V2") else array


def _assigned(parameters: Sequence[Parameter], given: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Values without names go to the parameters that are left, in order."""
    names = {p.alias: p.name for p in parameters if p.alias} | {p.name: p.name for p in parameters}
    listing = f"The inputs are: {', '.join(p.alias or p.name for p in parameters) or 'none'}."
    found: dict[str, Any] = {}
    for name, value in sorted(given, key=lambda pair: not pair[0]):
        own = names.get(name) if name else next((p.name for p in parameters if p.name not in found), None)
        if own is None:
            raise Mistake(f"There is no input `{name}`. {listing}" if name else f"Too many inputs. {listing}")
        if own in found:
            raise Mistake(f"`{name}` is given twice.")
        found[own] = value
    return found


def _sizes(dims: Sequence[str], parameters: Sequence[Parameter]) -> dict[str, int]:
    symbols = sorted({n for p in parameters for n in p.shape or () if isinstance(n, str)})
    sizes = {}
    for name, _, size in (text.rpartition("=") for text in dims):
        if name not in symbols or not size.isdecimal():
            raise Mistake(f"--dim takes NAME=SIZE, and the symbolic dimensions are: {', '.join(symbols) or 'none'}.")
        sizes[name] = int(size)
    return sizes


def _declared(parameter: Parameter, sizes: Mapping[str, int], infer: bool) -> Spec:
    name = parameter.alias or parameter.name
    shape: list[Any] = [sizes.get(n, n) if isinstance(n, str) else n for n in parameter.shape or ()]
    if parameter.dtype is None or parameter.shape is None or None in shape:
        raise Mistake(f"`{name}` is missing. Give {name}=FILE.npy, or a shape as in --shape {name}=8x64.")
    if not infer:
        raise Mistake(f"`{name}` is missing. Give {name}=FILE.npy, or --random to make it up.")
    if symbols := [n for n in dict.fromkeys(shape) if isinstance(n, str)]:
        raise Mistake(f"The shape of `{name}` is open. Give {' '.join(f'--dim {n}=SIZE' for n in symbols)}.")
    return Spec(shape, parameter.dtype)


def filled(values: Mapping[str, Any]) -> dict[str, Any]:
    """With an array for each `Spec`: normal floats, and otherwise ones, which suit indices and masks."""
    rng = np.random.default_rng(0)

    def array(spec: Spec) -> Any:
        return np.asarray(
            rng.standard_normal(spec.shape) if kind_of(spec.dtype) in "fc" else np.ones(spec.shape), spec.dtype
        )

    return {name: array(value) if isinstance(value, Spec) else value for name, value in values.items()}


def write(path: str, arrays: Mapping[str, Any]) -> None:
    if path.endswith(".npy"):
        if len(arrays) != 1:
            raise Mistake(f"There are {len(arrays)} outputs, and a .npy file holds one. Give a .npz file.")
        np.save(path, *arrays.values())
        return
    with zipfile.ZipFile(path, "w") as archive:  # `np.savez` would take some names for its own parameters.
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
