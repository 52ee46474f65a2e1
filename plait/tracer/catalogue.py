"""The table in docs/functions.md, made from the registry. `python -m plait.tracer.catalogue` prints it."""

import collections
import importlib
import inspect
from typing import Any

import numpy as np

from plait.ir.spec import Shaped
from plait.tracer.dispatch import IMPLEMENTATIONS, LATE, ON_COMPLEX
from plait.tracer.surface.python import REPLACEMENTS
from plait.tracer.tracer import SAME_AS_FUNCTIONS, Tracer

_NAMESPACES = {"np": "numpy", "np.linalg": "numpy.linalg", "np.lib.stride_tricks": "numpy.lib.stride_tricks"}
_TOPICS = {
    "ufuncs": "Elementwise",
    "reductions": "Reductions",
    "statistics": "Statistics",
    "scans": "Running totals",
    "sorting": "Sorting and quantiles",
    "histograms": "Histograms",
    "products": "Products",
    "shapes": "Shapes and joins",
    "indexing": "Indexing",
    "scatters": "Indexing",
    "choices": "Indexing",
    "masks": "Indexing",
    "creation": "Creation, conversion and writes",
    "signals": "Padding, convolution and look-ups",
    "borrowed": "Traced from NumPy's own source",
}


def _topic(implementation: Any) -> str:
    module = getattr(implementation, "func", implementation).__module__
    return _TOPICS.get(module.rpartition(".")[2], _TOPICS["creation"])


def _public(owner: Any) -> list[tuple[str, Any]]:
    members = sorted(vars(owner).items())
    return [(name, value) for name, value in members if name[0] != "_" and _is_key(value)]


def _is_key(value: Any) -> bool:
    return (callable(value) or inspect.isgetsetdescriptor(value)) and type(value).__hash__ is not None


def table() -> str:
    special = importlib.import_module("scipy.special")
    for register in LATE:
        register()
    rows: dict[str, list[str]] = collections.defaultdict(list, {topic: [] for topic in _TOPICS.values()})
    for prefix, module in _NAMESPACES.items():
        for name, value in _public(importlib.import_module(module)):
            # The C names of scalar types, such as `long`, differ from system to system.
            if value in IMPLEMENTATIONS and (not isinstance(value, type) or name == value.__name__):
                rows[_topic(IMPLEMENTATIONS[value])].append(f"{prefix}.{name}".removeprefix("np."))
    for name, value in _public(np):
        if isinstance(value, np.ufunc) and value.reduceat in IMPLEMENTATIONS:
            rows["Ufuncs with `reduceat` and `at`, whose `reduce` and `accumulate` are parallel"].append(name)
    for name, value in _public(np.ndarray):
        if SAME_AS_FUNCTIONS.get(name, value) in IMPLEMENTATIONS or name in {*vars(Tracer), *vars(Shaped)}:
            rows["Members of `ndarray`"].append(name)
    own = [(name, value) for name, value in _public(np) if value in ON_COMPLEX and name == value.__name__]
    rows["With complex arrays"] = [name for name, value in own if _topic(ON_COMPLEX[value]) != _TOPICS["borrowed"]]
    rows["`scipy.special`"] = [name for name, value in _public(special) if value in IMPLEMENTATIONS]
    for function in sorted(REPLACEMENTS, key=lambda function: function.__name__):
        rows[f"`{function.__module__}`"].append(function.__name__)
    lines = [f"| {topic} | {', '.join(f'`{name}`' for name in names)} |" for topic, names in rows.items()]
    return "\n".join(["| Group | Names |", "| --- | --- |", *lines])


if __name__ == "__main__":
    print(table())
