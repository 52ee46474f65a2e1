"""The table of operators.

An operator is a function that takes the node's inputs by position and its attributes by name, with the defaults of the
model's opset filled in. It may also ask for `opset`, and for `outputs`, which is how many the node has. A node with an
attribute that the function neither takes nor declares `ignored` is refused.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import onnx

NEWEST_OPSET = 29
"""An operator that changed after this opset may mean something else, so its function here is not used."""


class Operator(NamedTuple):
    function: Callable[..., Any]
    parameters: frozenset[str]
    ignored: frozenset[str]
    """Attributes that cannot change a result here."""
    group: str


OPERATORS: dict[str, Operator] = {}


def operator[F: Callable[..., Any]](
    *names: str, ignored: Collection[str] = (), further: Collection[str] = ()
) -> Callable[[F], F]:
    """Register a function. `further` names the attributes that it takes as `**keywords`."""

    def register(function: F) -> F:
        parameters = frozenset([*inspect.signature(function).parameters, *further])
        entry = Operator(function, parameters, frozenset(ignored), function.__module__.rpartition(".")[2])
        OPERATORS.update(dict.fromkeys(names, entry))
        return function

    return register


def operators(**functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        operator(name)(function)


@functools.cache
def schema_of(name: str, domain: str, opset: int) -> Any:
    """ONNX's own description of an operator, or None."""
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


def implementation(schema: Any) -> Operator | None:
    return OPERATORS.get(schema.name) if not schema.domain and schema.since_version <= NEWEST_OPSET else None


def has_definition(schema: Any) -> bool:
    """Whether ONNX defines the operator as a function of others."""
    return schema.has_function or schema.has_context_dependent_function


def defaults_of(schema: Any) -> dict[str, onnx.AttributeProto]:
    return {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
