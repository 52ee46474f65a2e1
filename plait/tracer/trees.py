"""Nested arguments and results, taken apart into leaves."""

import collections
import dataclasses
import threading
from typing import Any

import optree

from plait.errors import UnsupportedError
from plait.ir.tree import Tree, instance
from plait.tracer.versions import FrozenDict

_NAMESPACE = "plait"
_known: set[type] = set()
_lock = threading.Lock()

# A function can see the order of a dict, so the order is part of the structure. The mode holds in this namespace only.
_insertion_order = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
_insertion_order.__enter__()


def flatten(value: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    """The leaves of nested tuples, lists, dicts, namedtuples and dataclasses, and their hashable structure."""
    while True:
        leaves, structure = optree.tree_flatten(value, none_is_leaf=True, namespace=_NAMESPACE)
        if _known.issuperset(map(type, leaves)):
            return leaves, structure
        with _lock:
            for cls in set(map(type, leaves)) - _known:
                if dataclasses.is_dataclass(cls) and not cls.__module__.startswith("plait."):
                    _register(cls)
                _known.add(cls)


def _register(cls: Any) -> None:
    fields = [field.name for field in dataclasses.fields(cls)]

    def attributes(value: Any) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
        names = tuple(
            name for name in dict.fromkeys([*fields, *getattr(value, "__dict__", ())]) if hasattr(value, name)
        )
        return [getattr(value, name) for name in names], names, names

    optree.register_pytree_node(cls, attributes, lambda names, items: instance(cls, names, items), namespace=_NAMESPACE)


def plain(structure: optree.PyTreeSpec) -> Tree:
    """The same structure as plain data."""
    cls: Any = structure.type
    if structure.is_leaf():
        return Tree()
    keys, children = tuple(structure.entries()), tuple(map(plain, structure.children()))
    if cls in (tuple, list):
        return Tree(cls.__name__, keys, children)
    if cls in (dict, collections.OrderedDict, FrozenDict):
        return Tree("dict", keys, children, cls=cls)
    if optree.is_namedtuple_class(cls):
        return Tree("namedtuple", cls._fields, children, cls.__name__, cls)
    if dataclasses.is_dataclass(cls):
        return Tree("dataclass", keys, children, structure.type.__name__, cls)  # type: ignore[union-attr]
    raise UnsupportedError(f"Arguments and results cannot be nested in a {cls.__name__}.", "Use a tuple, list or dict.")
