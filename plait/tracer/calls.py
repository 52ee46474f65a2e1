"""What traced code calls in place of each callable: the user's functions rewritten, and NumPy's traced."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from plait.errors import UnsupportedError
from plait.tracer.captures import Captures, changed_state
from plait.tracer.dispatch import CREATORS, adopt, concrete, dispatch, holds_symbolic
from plait.tracer.opaque import Pins, is_random, random_draw
from plait.tracer.rewrite import rewritten, with_code
from plait.tracer.source import is_library, is_users, package_of
from plait.tracer.stores import Stores
from plait.tracer.surface.python import REPLACEMENTS

_SEEDED = {"default_rng", "RandomState", "Random", "Generator", "SeedSequence", "MT19937", "PCG64", "Philox", "SFC64"}
_MISSING = object()
_MEMO = type(functools.cache(abs))


def _unwrapped(function: Any) -> Any:
    return getattr(function, "__func__", function)


def _error_state(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A kernel gives infinities and NaN and goes on, so it cannot do more than warn of them."""
    modes = tuple(map(concrete, (*args, *keywords.values())))
    if "raise" in modes or "call" in modes:
        raise UnsupportedError(
            "Floating-point errors cannot raise or call in a compiled function.",
            "Test the result with np.isfinite, or use Options(debug_callback=plait.stop_at_nan).",
        )
    return function(*args, **keywords)


class Calls:
    def __init__(self, captures: Captures, hooks: object) -> None:
        self.captures, self.pins, self._hooks = captures, Pins(captures), hooks
        captures.on_object = self.pins.implicit_methods
        self.stores = Stores()
        self.appending = False
        """Whether the name that is being loaded is that of a list in `name.append(x)`."""
        self._functions: dict[FunctionType, Callable[..., Any]] = {}
        self._seeded: dict[int, Any] = {}

    def convert(self, function: Any) -> Any:
        kind = type(function)
        if kind is MethodType and not is_random(function.__self__):
            return MethodType(self.convert(function.__func__), function.__self__)
        if kind is FunctionType and not is_library(function.__code__.co_filename):
            return self._users(function)
        if (inner := getattr(function, "__plait_function__", None)) is not None:
            return self.convert(self.captures.root(inner, getattr(inner, "__name__", "self")))
        if kind is _MEMO and self._outlives_call(function):
            return functools.partial(self.captures.memo, function)
        if isinstance(function, functools.partial):
            inner, args, keywords = (self.attribute(function, name) for name in ("func", "args", "keywords"))
            return functools.partial(self.convert(inner), *args, **keywords)
        if isinstance(function, type) and is_users(function):
            return functools.partial(self._instance, function)
        if is_users(kind) and callable(function):
            return self.convert(kind.__call__.__get__(function))
        return self._foreign(function)

    def _outlives_call(self, memo: Any) -> bool:
        """Whether a cached function is the user's, and was not made by the code that is being traced."""
        if type(inner := memo.__wrapped__) is not FunctionType or is_library(inner.__code__.co_filename):
            return False
        return id(memo) in self.captures.objects or "<locals>" not in inner.__qualname__

    def attribute(self, owner: Any, name: str) -> Any:
        """`owner.name`, as a load of captured state if it is one."""
        captures, cls = self.captures, type(owner)
        member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), _MISSING)
        if isinstance(member, property) and is_users(cls):
            return self.convert(member.fget)(owner)
        value = getattr(owner, name, _MISSING)
        if self.is_captured(owner):
            if value is not _MISSING:
                return captures.load(value, captures.attribute(owner, name))
            captures.guards.require(captures.place_of(owner), "not hasattr({0}, {1})", name)
        if value is _MISSING:
            return getattr(owner, name)
        return captures.load(value, captures.attribute(cls, name)) if value is member and is_users(cls) else value

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        member = getattr(type(owner), name, None)
        if isinstance(member, property) and member.fset and is_users(type(owner)):
            self.convert(member.fset)(owner, value)
        elif not self.is_captured(owner):
            setattr(owner, name, value)
        elif not hasattr(owner, name) or self.attribute(owner, name) is not value:  # As it is after `self.w += x`.
            raise changed_state(self.captures.attribute(owner, name).name)

    def is_captured(self, owner: Any) -> bool:
        """Whether the attributes of an object are captured state. Those of a library's modules and classes are not."""
        if isinstance(owner, type | ModuleType):
            return is_users(owner)
        return id(owner) in self.captures.objects and not isinstance(owner, np.ufunc | np.ndarray | list | dict)

    def _users(self, function: FunctionType) -> Callable[..., Any]:
        code, captures = function.__code__, self.captures
        if any(constant is self._hooks for constant in code.co_consts):
            return function
        if function not in self._functions:
            self.stores.watch(function)
            self.captures.guards.require(captures.place_of(function), "{0}.__code__ is {1}", code)
            if (new := rewritten(code, code.co_filename, self._hooks, True)) is None:
                self._functions[function] = functools.partial(self._opaque, function)
            else:
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                    captures.cells[name].append(cell)
                defaults = [
                    (value := getattr(function, name)) and captures.load(value, captures.attribute(function, name))
                    for name in ("__defaults__", "__kwdefaults__")
                ]
                self._functions[function] = with_code(function, new, *defaults)
        return self._functions[function]

    def _opaque(self, function: FunctionType, /, *args: Any, **keywords: Any) -> Any:
        self.pins.arguments([args, keywords], self.pins.code(function))
        return function(*args, **keywords)

    def _instance(self, cls: Any, /, *args: Any, **keywords: Any) -> Any:
        self.pins.implicit_methods(cls)
        if type(cls).__call__ is not type.__call__ or type(cls.__init__) is not FunctionType:
            return cls(*args, **keywords)
        new = cls.__new__
        instance = new(cls) if new is object.__new__ else self.convert(new)(cls, *args, **keywords)
        if not isinstance(instance, cls):
            return instance
        # A dataclass's `__init__` has no source, but it looks this method up on the instance.
        own = getattr(instance, "__dict__", {})
        if hasattr(cls, "__post_init__"):
            own["__post_init__"] = self.convert(instance.__post_init__)
        self.convert(cls.__init__)(instance, *args, **keywords)
        own.pop("__post_init__", None)
        return instance

    def _foreign(self, function: Any) -> Any:
        """A callable of Python's or of a library's."""
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if function is np.errstate or function is np.seterr:
            return functools.partial(_error_state, function)
        if name in _SEEDED and package_of(function) in ("numpy", "random"):
            return functools.partial(self._generator, function)
        if (is_random(owner) and id(owner) not in self._seeded) or function is os.urandom or name == "rvs":
            raise random_draw()
        if type(function) in (type, BuiltinFunctionType):
            if (replacement := REPLACEMENTS.get(function) or self._reflection(function)) is not None:
                return replacement
            if package_of(function) == "builtins" and function not in (map, filter, sorted):
                return function  # Some, such as `super`, look at the frame that calls them.
        return function if package_of(function) == "plait" else functools.partial(self._library, function)

    def _reflection(self, function: Any) -> Callable[..., Any] | None:
        def get(owner: Any, name: str, *default: Any) -> Any:
            try:
                return self.attribute(owner, name)
            except AttributeError:
                if not default:
                    raise
                return default[0]

        if function is eval or function is exec:
            return functools.partial(self._evaluated, function)
        if function is getattr:
            return get
        if function is hasattr:
            return lambda owner, name: get(owner, name, _MISSING) is not _MISSING
        if function is vars:
            return lambda owner: self.attribute(owner, "__dict__")
        return self.set_attribute if function is setattr else None

    def _evaluated(self, run: Any, text: Any, /, globals: Any = None, locals: Any = None, **keywords: Any) -> Any:
        """`eval` or `exec`, as a function without source."""
        namespace, local = globals, locals
        if namespace is None:
            frame = sys._getframe(1)
            namespace, local = frame.f_globals, frame.f_locals if local is None else local
        code = text
        if isinstance(text, str | bytes):
            code = compile(text.lstrip() if run is eval else text, "<string>", run.__name__)
        if namespace is sys._getframe(1).f_globals:
            function = FunctionType(code, namespace, closure=keywords.get("closure"))
            self.pins.arguments([dict(local) if isinstance(local, Mapping) else local], self.pins.code(function))
        return run(code, namespace, local, **keywords)

    def _generator(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """A generator that the function seeds itself gives the same numbers on every call."""
        seed = next(iter([*args, *keywords.values()]), None)
        if seed is None or (is_random(seed) and id(seed) not in self._seeded):
            raise random_draw()
        generator = dispatch(function, args, keywords)
        self._seeded[id(generator)] = generator
        return generator

    def _library(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        values = (*args, *keywords.values())
        if isinstance(function, np.poly1d):
            function, args = np.polyval, (self.attribute(function, "coeffs"), *args)
        if package_of(function) in ("numpy", "scipy") and (function in CREATORS or holds_symbolic(values)):
            return dispatch(function, tuple(map(self._passed, args)), {k: self._passed(v) for k, v in keywords.items()})
        if function in (map, filter) and args and args[0] is not None:
            return function(self.convert(args[0]), *args[1:], **keywords)
        result = function(*map(self._passed, args), **{k: self._passed(v) for k, v in keywords.items()})
        for value in (function, *values):  # Afterwards, since such objects fill their caches when they are used.
            self.pins.own_arrays(value)
        return adopt(result, values)

    def _passed(self, value: Any) -> Any:
        """An argument of a library's, which may call it or read any of its attributes."""
        if type(function := _unwrapped(value)) is FunctionType and not is_library(function.__code__.co_filename):
            return self.convert(value)
        if is_random(value) and id(value) not in self._seeded:
            raise random_draw()
        is_open = type(value) is SimpleNamespace or (not isinstance(value, type) and is_users(type(value)))
        if is_open and id(value) in self.captures.objects:
            self.pins.arguments(
                [value], frozenset([*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ()), "__call__"])
            )
        return value
