"""Graphs and programs as JSON, without pickle.

The vocabulary is every dataclass and named tuple of `plait.ir`, by its name and the names of its fields. So a new
primitive needs no code here, and old files stay readable as long as names stay and each new field has a default.
Records are listed once, after their parts, so that sharing survives and depth is no limit.
"""

import dataclasses
import functools
import importlib
import pkgutil
from typing import Any

import numpy as np

import plait.ir
from plait.ir.graph import Graph
from plait.ir.index import Index
from plait.ir.node import Node
from plait.ir.spec import Extent, as_dtype


class UnknownRecordError(ValueError):
    """The data holds a kind of record, or a field, that this release does not have."""


@functools.cache
def _vocabulary() -> dict[str, Any]:
    classes: dict[str, Any] = {}
    for found in pkgutil.iter_modules(plait.ir.__path__, "plait.ir."):
        for cls in vars(importlib.import_module(found.name)).values():
            is_record = isinstance(cls, type) and (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"))
            if is_record and cls.__module__ == found.name:
                classes[f"{found.name.removeprefix('plait.ir.')}.{cls.__name__}"] = cls
    return classes


@functools.cache
def _name_and_fields(cls: Any) -> tuple[str, tuple[str, ...]]:
    name = f"{cls.__module__.removeprefix('plait.ir.')}.{cls.__name__}"
    if name not in _vocabulary():
        raise TypeError(f"a {cls.__name__} cannot be saved")
    return name, getattr(cls, "_fields", None) or tuple(field.name for field in dataclasses.fields(cls) if field.init)


# What is not a plain record: how it comes apart, and how it is put together again.
_PARTS: dict[Any, Any] = {
    float: lambda value: {"hex": value.hex()},
    bytes: lambda value: {"hex": value.hex()},
    frozenset: lambda value: {"items": tuple(value)},
    Index: lambda index: {"offset": index.offset, "terms": tuple(index.terms.items())},
    Extent: lambda extent: {"exact": extent.exact},
    Node: lambda node: {"op": node.op, "args": node.args, "source": node.source},
}
_WHOLES: dict[str, Any] = {
    "float": lambda hex: float.fromhex(hex),
    "bytes": lambda hex: bytes.fromhex(hex),
    "frozenset": lambda items: frozenset(items),
    "dtype": lambda name: as_dtype(name),
    "Index": lambda offset, terms: Index(offset, dict(terms)),
    "Extent": lambda exact: Extent(exact),
    "Node": lambda op, args, source: Node(op, *args, source=source),
}


def encode(root: Any) -> dict[str, Any]:
    records: list[Any] = []
    seen: dict[int, tuple[Any, Any]] = {}  # Each value is kept, so that no other takes its id.

    def visit(value: Any) -> Any:
        cls: Any = type(value)
        if value is None or cls is int or cls is str or cls is bool:
            return value
        if cls is tuple:
            return [visit(item) for item in value]
        if id(value) not in seen:
            if cls is Graph:
                visit(tuple(sorted(value.nodes, key=lambda node: node.serial)))
            if cls in _PARTS:
                name, parts = cls.__name__, _PARTS[cls](value)
            elif isinstance(value, np.dtype):
                name, parts = "dtype", {"name": value.name}
            elif isinstance(value, np.integer):
                return int(value)
            else:
                name, fields = _name_and_fields(cls)
                parts = {field: getattr(value, field) for field in fields}
            records.append([name, {field: visit(part) for field, part in parts.items()}])
            seen[id(value)] = value, {"#": len(records) - 1}
        return seen[id(value)][1]

    return {"root": visit(root), "records": records}


def decode(data: dict[str, Any]) -> Any:
    """The inverse of `encode`. It makes nothing but records of the IR. Raises ValueError if the data is not sound."""
    made: list[Any] = []

    def visit(item: Any) -> Any:
        if type(item) is list:
            return tuple([visit(part) for part in item])
        return made[item["#"]] if type(item) is dict else item

    try:
        for name, parts in data["records"]:
            if (make := _WHOLES.get(name)) is None:
                make = _vocabulary().get(name)
                if make is None or not set(parts).issubset(_name_and_fields(make)[1]):
                    raise UnknownRecordError(f"{name}({', '.join(parts)})")
            fields = {field: visit(part) for field, part in parts.items()}
            try:
                made.append(make(**fields))
            except KeyError as error:  # A primitive names a row that its table does not have.
                raise UnknownRecordError(f"the operation {error}") from None
        return visit(data["root"])
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"malformed record: {error!r}") from error
