"""The nesting of arguments and results, as plain data."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Tree:
    """A "leaf", or a "tuple", "list", "dict", "namedtuple" or "dataclass" with a key for each child."""

    kind: str = "leaf"
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()
    name: str = ""
    cls: Any = field(default=None, compare=False)
    """The container's class. It is not saved: a loaded tree builds a dict, or a namedtuple called `name`."""

    def build(self, leaves: Iterator[Any]) -> Any:
        """The nested value that holds these leaves."""
        if self.kind == "leaf":
            return next(leaves)
        items = [child.build(leaves) for child in self.children]
        if self.kind in ("tuple", "list"):
            return tuple(items) if self.kind == "tuple" else items
        if self.kind == "dict":
            return (self.cls or dict)(zip(self.keys, items, strict=True))
        if self.kind == "dataclass" and self.cls:
            return instance(self.cls, self.keys, items)
        named: Any = self.cls or collections.namedtuple(self.name, self.keys, rename=True)
        return named._make(items)

    def leaves(self, value: Any, path: str = "") -> Iterator[Any]:
        """The leaves of a value that is nested as this tree is. Raises TypeError if it is not."""
        if self.kind == "leaf":
            yield value
            return
        if self.kind in ("namedtuple", "dataclass"):
            fits = all(hasattr(value, key) for key in self.keys)
        elif self.kind == "dict":
            fits = isinstance(value, Mapping) and value.keys() == set(self.keys)
        else:
            fits = isinstance(value, tuple | list) and len(value) == len(self.keys)
        if not fits:
            raise TypeError(f"{path or 'the value'} must be a {self.name or self.kind} with the keys {list(self.keys)}")
        for key, child in zip(self.keys, self.children, strict=True):
            item = getattr(value, key) if self.kind in ("namedtuple", "dataclass") else value[key]
            yield from child.leaves(item, path + self._step(key))

    def names(self, path: str) -> Iterator[str]:
        """Each leaf's name, as Python would reach it from `path`."""
        if self.kind == "leaf":
            yield path
        for key, child in zip(self.keys, self.children, strict=True):
            yield from child.names(path + self._step(key))

    def _step(self, key: Any) -> str:
        return f".{key}" if self.kind in ("namedtuple", "dataclass") else f"[{key!r}]"


def instance(cls: Any, names: Any, values: Any) -> Any:
    """An object with these attributes. Its `__init__` has run once already, and must not change them again."""
    result = object.__new__(cls)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(result, name, value)
    return result
