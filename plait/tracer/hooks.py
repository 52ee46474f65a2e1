"""What rewritten code calls. Outside a trace, as in a function that outlives one, each hook changes nothing."""

import importlib
import operator
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.tracer.calls import Calls
from plait.tracer.captures import Captures, changed_state
from plait.tracer.dispatch import Symbolic, adopt, concrete, dispatch, holds_symbolic
from plait.tracer.guards import Place
from plait.tracer.source import is_users
from plait.tracer.state import running
from plait.tracer.stores import stored


class _Attributes:
    """Stands for an object for one load, store or deletion of an attribute."""

    __slots__ = ("parts",)

    def __init__(self, calls: Calls, owner: Any) -> None:
        _parts.__set__(self, (calls, owner))

    def __getattribute__(self, name: str) -> Any:
        calls, owner = _parts.__get__(self)
        if calls.appending and calls.is_captured(owner) and type(log := getattr(owner, name, None)) is list:
            return calls.captures.log(log, calls.captures.attribute(owner, name).name)
        return calls.attribute(owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        calls, owner = _parts.__get__(self)
        calls.set_attribute(owner, name, value)

    def __delattr__(self, name: str) -> None:
        calls, owner = _parts.__get__(self)
        if calls.is_captured(owner):
            raise changed_state(calls.captures.attribute(owner, name).name)
        delattr(owner, name)


_parts = vars(_Attributes)["parts"]


class _Items:
    """Stands for a real array, one of NumPy's index tricks or an object of the user's, for one subscript."""

    def __init__(self, calls: Calls, owner: Any) -> None:
        self.calls, self.owner = calls, owner

    def __getitem__(self, key: Any) -> Any:
        owner = self.owner
        if is_users(type(owner)) and hasattr(owner, "__getitem__"):
            return self.calls.convert(owner.__getitem__)(key)
        if isinstance(owner, Mapping) and self.calls.is_captured(owner):
            captures = self.calls.captures
            return captures.load(owner[key], captures.item(captures.place_of(owner), concrete(key)))
        if owner is np.mgrid or owner is np.ogrid:
            return adopt(owner[concrete(key)], ())
        if owner is np.r_ or owner is np.c_:
            return dispatch(type(owner).__getitem__, (owner, key), {})
        return (
            dispatch(operator.getitem, (owner, key), {})
            if type(owner) is np.ndarray and holds_symbolic(key)
            else owner[key]
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(self.owner) is np.ndarray and holds_symbolic((key, value)):
            dispatch(operator.setitem, (self.owner, key, value), {})
        else:
            self.owner[key] = value

    def __delitem__(self, key: Any) -> None:
        del self.owner[key]


class _Globals:
    """Stands for `globals()`, for one subscript."""

    def __init__(self, captures: Captures, namespace: dict[str, Any]) -> None:
        self.captures, self.namespace = captures, namespace

    def __getitem__(self, name: Any) -> Any:
        return self.captures.load(self.namespace[name], self.captures.global_(self.namespace, name))

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self.namespace or self[name] is not value:  # As it is after `+=` on an array.
            raise changed_state(name)


class Hooks:
    def call(self, function: Any) -> Any:
        return running.trace.calls.convert(function) if running.trace else function

    def name(self, name: str, value: Any, depth: int = 1) -> Any:
        if (trace := running.trace) is None or isinstance(value, Symbolic):
            return value
        captures, namespace = trace.captures, sys._getframe(depth).f_globals
        places: list[Place] = [
            captures.cell(cell, name) for cell in captures.cells.get(name, ()) if stored(cell, name) is value
        ]
        if name in namespace and namespace[name] is value:
            places.append(captures.global_(namespace, name))
        if places and trace.calls.appending and type(value) is list:
            return captures.log(value, name)
        stand_ins = [captures.load(value, place) for place in places]
        return stand_ins[0] if stand_ins else value

    def augmented(self, name: str, value: Any, operation: str, operand: Any) -> Any:
        stand_in = self.name(name, value, depth=2)
        result = getattr(operator, operation)(stand_in, operand)
        return value if result is stand_in else result

    def attributes(self, owner: Any) -> Any:
        if (trace := running.trace) is None or isinstance(owner, Symbolic):
            return owner
        return _Attributes(trace.calls, owner) if trace.calls.is_captured(owner) or is_users(type(owner)) else owner

    def matched(self, subject: Any, *names: str) -> Any:
        if trace := running.trace:
            trace.calls.pins.arguments([subject], frozenset([*names, "__match_args__"]))
        return subject

    def items(self, owner: Any) -> Any:
        if type(owner) is dict and running.trace and owner is sys._getframe(1).f_globals:
            return _Globals(running.trace.captures, owner)
        if (trace := running.trace) is None or isinstance(owner, Symbolic | list | tuple | dict | type):
            return owner
        return _Items(trace.calls, owner)

    def imported(self, module: str, name: str) -> Any:
        owner = importlib.import_module(module, sys._getframe(1).f_globals.get("__package__"))
        return getattr(self.attributes(owner), name)

    def before_append(self) -> None:
        if running.trace:
            running.trace.calls.appending = True

    def appender(self, _: None, receiver: Any) -> Any:
        if running.trace:
            running.trace.calls.appending = False
        return receiver


HOOKS = Hooks()
