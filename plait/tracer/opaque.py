"""Guards for code that the tracer cannot rewrite: every value that it could reach by the names in it is pinned."""

import contextlib
import dis
import inspect
import random
import re
from types import CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from plait.errors import SideEffectError, UnsupportedError
from plait.tracer.captures import Captures, has_entries
from plait.tracer.dispatch import Symbolic
from plait.tracer.guards import Place
from plait.tracer.rewrite import nested
from plait.tracer.source import is_library, is_users
from plait.tracer.stores import MISSING, stored
from plait.tracer.versions import LazyImport

_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor"
_PROTOCOLS = "neg abs lt le gt ge iter next len contains bool enter exit array float int index getattr get setitem"
# Python calls these methods without a call in the source.
_IMPLICIT = frozenset(
    [f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in _PROTOCOLS.split()]
)
# What is read when an object is called or subscripted: it may be a `functools.partial`.
_CALLED = frozenset(["__call__", "__getitem__", "func", "args", "keywords"])
# Code that uses one of these may name what it reads in its constants.
_BY_TEXT = ("getattr", "hasattr", "globals", "eval", "__match_args__")
_MATCH_CLASS = dis.opmap["MATCH_CLASS"]
MAX_PINS, MAX_DEPTH = 50_000, 100
"""How many values one trace may pin, and through how many others it may reach one."""


def is_random(value: Any) -> bool:
    """Whether `value` is a source of random numbers."""
    if isinstance(value, ModuleType):
        return value.__name__ in ("random", "numpy.random", "secrets")
    return isinstance(value, random.Random) or type(value).__module__.startswith("numpy.random")


def random_draw() -> SideEffectError:
    return SideEffectError(
        "The function draws random numbers, which would be the same on every call of the compiled function.",
        "Draw them outside, and pass them as an argument.",
    )


def _names_in(code: CodeType) -> frozenset[str]:
    names = {name for each in nested(code) for name in each.co_names}
    if any(_MATCH_CLASS in each.co_code[::2] for each in nested(code)):
        names.add("__match_args__")
    if not names.isdisjoint(_BY_TEXT):
        texts = [text for each in nested(code) for text in each.co_consts if type(text) in (str, tuple)]
        names.update(re.findall(r"[^\W\d]\w*", repr(texts)))
    return frozenset(names | {"__dict__"} if "vars" in names else names)


class Pins:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._walked: dict[Any, frozenset[str]] = {}
        self._containers: dict[int, tuple[Any, Place]] = {}
        """By identity, each container and where it was first found."""
        self._count = self._depth = 0

    def _is_new(self, key: Any, names: frozenset[str]) -> bool:
        """Whether `key` has yet to be walked with one of these names. Its names only grow, so every walk ends."""
        before = self._walked.get(key)
        self._walked[key] = names.union(before or ())
        return before is None or not names <= before

    def code(self, function: FunctionType) -> frozenset[str]:
        """Pin what a function's code names, and give the attribute names that it, or what it calls, may use."""
        captures, code = self._captures, function.__code__
        names = _names_in(code)
        if is_library(code.co_filename) or not self._is_new(function, names):
            return names
        found = [
            (value, captures.global_(function.__globals__, k))
            for k in list(function.__globals__)
            if k in names and (value := stored(function.__globals__, k)) is not MISSING
        ]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                found.append((cell.cell_contents, captures.cell(cell, name)))
        found += [(getattr(function, k), captures.attribute(function, k)) for k in ("__defaults__", "__kwdefaults__")]
        # An object that this code loads may be handed to a function that it calls.
        names = names.union(*[self.code(value) for value, _ in found if type(value) is FunctionType])
        for value, place in found:
            self._value(value, place, names)
        return names

    def arguments(self, values: Any, names: frozenset[str]) -> None:
        """Pin these attributes of the captured objects among the arguments of a call."""
        pending, seen = list(values), set()
        while pending:
            if has_entries(value := pending.pop()):
                if id(value) not in seen:
                    seen.add(id(value))
                    pending += value if isinstance(value, list | tuple) else value.values()
            elif type(value) is FunctionType:
                self.code(value)
            elif id(value) in self._captures.objects:
                self._attributes(value, names)
            elif is_users(type(value)):
                self._attributes(type(value), names)

    def own_arrays(self, value: Any) -> None:
        """Pin the arrays and numbers in a captured object of NumPy's or SciPy's, such as a sparse matrix."""
        if id(value) in self._captures.objects and type(value).__module__.partition(".")[0] in ("numpy", "scipy"):
            for name, member in getattr(value, "__dict__", {}).items():
                if isinstance(member, np.ndarray | int | float):
                    self._value(member, self._captures.attribute(value, name), frozenset())

    def implicit_methods(self, value: Any) -> None:
        """Pin what the operators of an object, or of a class's instances, read."""
        if is_users(cls := value if isinstance(value, type) else type(value)):
            self._attributes(value, _IMPLICIT.intersection(dir(cls)))

    def _value(self, value: Any, place: Place, names: frozenset[str]) -> None:
        if isinstance(value, Symbolic) or not self._is_new(place.expression, names):
            return
        self._count += 1
        if self._count > MAX_PINS or self._depth > MAX_DEPTH:
            raise UnsupportedError(
                f"A function without source can reach too much state to check on each call, at `{place.name[:80]}`.",
                "Define the function in a file, or pass what it needs as arguments.",
            )
        self._depth += 1
        try:
            self._pin(value, place, self._walked[place.expression])
        finally:
            self._depth -= 1

    def _pin(self, value: Any, place: Place, names: frozenset[str]) -> None:
        captures = self._captures
        if is_random(value) or is_random(getattr(value, "__self__", None)):
            raise random_draw()
        place = captures.guards.fetch(place)
        if has_entries(value):
            first = self._containers.setdefault(id(value), (value, place))[1]
            if first is not place:
                captures.guards.require(place, "{0} is " + first.expression)
            for key, inner in captures.entries(value, first) if self._is_new(id(value), names) else ():
                self._value(value[key], inner, names)
            return
        captures.hold(value, place)
        if hasattr(type(value), "__plait_type__"):
            captures.guards.require(place, "{0}.__plait_version__() == {1}", value.__plait_version__())
        elif type(value) is FunctionType:
            self.code(value)
        elif type(value) is MethodType and type(value.__func__) is FunctionType:
            self._attributes(value.__self__, names | self.code(value.__func__))
        elif not isinstance(value, np.ndarray):
            self._attributes(value, names | (_CALLED | {"__init__"} if isinstance(value, type) else _CALLED))

    def _attributes(self, owner: Any, names: frozenset[str]) -> None:
        if not self._is_new(id(owner), names):
            return
        names = self._walked[id(owner)]
        if "__match_args__" in names:
            names = names.union(getattr(type(owner), "__match_args__", ()))
        if not isinstance(owner, type) and inspect.getattr_static(owner, "__plait_function__", None) is not None:
            function = owner.__plait_function__  # The rest of a jitted function is its caches.
            self._value(function, self._captures.attribute(owner, "__plait_function__"), names)
            return
        if isinstance(owner, ModuleType | type) and not is_users(owner):
            if any(is_random(vars(owner).get(name)) for name in names):
                raise random_draw()
            return
        classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        for name in sorted(names):
            # Methods that are overridden count too, since `super` reaches them.
            members = [vars(cls)[name] for cls in classes if name in vars(cls)]
            for function in [getattr(each, "fget", None) or getattr(each, "__func__", each) for each in members]:
                if type(function) is FunctionType:
                    self._attributes(owner, names | self.code(function))
            if (
                not members
                or not inspect.isdatadescriptor(members[0])
                or name == "__dict__"
                or inspect.ismemberdescriptor(members[0])
            ):
                self._attribute(owner, name, names)

    def _attribute(self, owner: Any, name: str, names: frozenset[str]) -> None:
        captures = self._captures
        if (
            type(member := inspect.getattr_static(owner, name, self)) is LazyImport
            and stored(vars(owner), name) is MISSING
        ):
            return
        if member is self:
            if not names.isdisjoint(("getattr", "hasattr")):
                captures.guards.require(captures.place_of(owner), "not hasattr({0}, {1})", name)
        elif not isinstance(value := getattr(owner, name, None), MethodWrapperType):
            self._value(value, captures.attribute(owner, name), names)
