"""`plait.jit`: finds the program that serves a call, or traces and compiles one."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import optree

from plait.api import leaves as leaf_types
from plait.api import programs
from plait.api.array import Array
from plait.api.calls import Call
from plait.api.leaves import NUMPY_SCALARS, describe, key_of
from plait.api.lowered import Lowered
from plait.api.retraces import Retraces
from plait.ir.options import Options
from plait.ir.signature import ArrayType
from plait.ir.target import Target
from plait.runtime import forks
from plait.runtime.devices import Device
from plait.tracer import Traced, flatten, is_tracer, signature_of, static_key, trace

MOST_KEPT = 512
"""How many kinds of call, and how many static values for each, a function remembers."""
MOST_STATES = 8
"""How many states of what it captures a function remembers, for each of those."""

Variant = tuple[Callable[[], tuple[Any, ...] | None], Call]
"""A trace's guard on captured state, and its call."""


class _Family:
    """The traces of calls that have one structure and one type for each leaf, by the values of their static leaves."""

    __slots__ = ("on_device", "static", "variants")

    def __init__(self, static: Iterable[int], on_device: bool) -> None:
        self.static, self.on_device = tuple(sorted(static)), on_device
        self.variants: dict[Hashable, list[Variant]] = {}

    def values(self, leaves: Sequence[Any]) -> Hashable:
        return tuple([static_key(leaves[position]) for position in self.static])


def _remember[T](table: dict[Any, T], key: Hashable, value: T) -> None:
    table[key] = value
    if len(table) > MOST_KEPT:
        del table[next(iter(table))]


class Jitted:
    """A function that is compiled when it is called."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnames: str | Iterable[str] = (),
        donate_argnames: str | Iterable[str] = (),
        device: Device | Target | str | None = None,
        options: Options | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"plait.jit takes a function, not {function!r}")
        if not isinstance(options, Options | None):
            raise TypeError(f"options must be a plait.Options, not {options!r}")
        functools.update_wrapper(self, function, updated=())
        self.__plait_function__ = function = getattr(function, "__plait_function__", function)
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._static, self._donated = self._parameters(static_argnames), self._parameters(donate_argnames)
        self._device, self._options = device, options or Options()
        self._families: dict[Hashable, _Family] = {}
        self._retraces = Retraces()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Arrays and numbers given by position are their own leaves. This is `key_of`, for the calls that must be fast.
        keys: list[Any] = []
        for leaf in args:
            cls = type(leaf)
            if cls is Array:
                keys.append(leaf.form.key)
            elif cls is np.ndarray:
                keys.append((leaf.shape, leaf.strides, leaf.dtype, leaf.flags.writeable))
            elif cls is float or cls is int:
                keys.append(cls)
            else:
                break
        else:
            if not kwargs:
                return self._dispatch(tuple(keys), args, None)
        leaves, structure = flatten((args, kwargs))
        if any(map(is_tracer, leaves)):
            return self.__plait_function__(*args, **kwargs)
        return self._dispatch((structure, *map(key_of, leaves)), leaves, structure)

    def _dispatch(
        self,
        key: Hashable,
        leaves: Sequence[Any],
        structure: optree.PyTreeSpec | None,
        shared: dict[int, ArrayType] | None = None,
    ) -> Any:
        """`shared` holds the types of leaves that overlap. Only a function that writes to one needs to know of that."""
        family, captured = self._families.get(key), None
        if family is not None:
            for guard, call in family.variants.get(family.values(leaves) if family.static else (), ()):  # noqa: B007
                if (captured := guard()) is not None:
                    break
        if family is None or captured is None:
            family, call, captured = self._compile(key, leaves, structure or flatten((leaves, {}))[1], shared or {})
        every = [*leaves, *captured] if captured else leaves
        if call.written and shared is None and (groups := leaf_types.overlapping(every, call.written)):
            shared = {}
            for group in groups:
                if group[-1] >= len(leaves) or not (found := leaf_types.shared_types(leaves, group)):
                    raise leaf_types.overlap_error(call.signature.leaves[position].name for position in group)
                shared |= found
            return self._dispatch((key, *shared.items()), leaves, structure, shared)
        return call.run(every, call.memory, family.on_device)

    @programs.collecting_seldom()
    def _compile(
        self, key: Hashable, leaves: Sequence[Any], structure: optree.PyTreeSpec, shared: dict[int, ArrayType]
    ) -> tuple[_Family, Call, tuple[Any, ...]]:
        forks.refuse()
        with self._lock:
            family = self._families.get(key)
            for guard, call in family.variants.get(family.values(leaves), ()) if family else ():
                if family and (captured := guard()) is not None:
                    return family, call, captured  # Another thread was here first.
            wanted = family.static if family else self._positions(self._static, structure)
            described = [shared.get(position) or describe(leaf) for position, leaf in enumerate(leaves)]
            traced, static = self._trace(structure, leaves, described, wanted)
            self._retraces.note(self._name, traced.signature)
            programs.anticipate(traced.graph, self._options)
            lowered = self._lowered(traced, structure, leaves)
            captured, call = lowered.captured(), lowered.link()[0]
            if family is None or set(family.static) != static:
                family = _Family(static, any(isinstance(leaf, Array) for leaf in leaves))
            others = family.variants.get(values := family.values(leaves), [])
            _remember(family.variants, values, [(traced.captured, call), *others[: MOST_STATES - 1]])
            _remember(self._families, key, family)
        return family, call, captured

    def _trace(
        self, structure: optree.PyTreeSpec, leaves: Sequence[Any], described: list[Any], wanted: Iterable[int]
    ) -> tuple[Traced, set[int]]:
        """The trace, and the scalars whose values it depends on. Other static leaves are in the cache key already."""
        static = {position for position in wanted if type(leaves[position]) in leaf_types.FREE_SCALARS}
        for position in static:
            if type(leaves[position]) in NUMPY_SCALARS:
                described[position] = leaves[position]
        traced = trace(self.__plait_function__, structure, described, static)
        return traced, static | {position for position in traced.static if type(leaves[position]) in (int, float)}

    def _lowered(self, traced: Traced, structure: optree.PyTreeSpec, leaves: Sequence[Any]) -> Lowered:
        donated = self._positions(self._donated, structure)
        return Lowered(self._name, traced, self._options, self._device, leaves, donated)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace the function for these arguments, without running it. A `plait.Spec` stands for a C-ordered array."""
        leaves, structure = flatten((args, kwargs))
        described = [leaf_types.describe_alone(leaf) for leaf in leaves]
        traced, _ = self._trace(structure, leaves, described, self._positions(self._static, structure))
        return self._lowered(traced, structure, leaves)

    def with_function(self, function: Callable[..., Any]) -> Jitted:
        """A function of the same parameters, compiled for the same device and with the same options."""
        return Jitted(function, self._static, (), self._device, self._options)

    def clear_cache(self) -> None:
        """Forget every trace, with its constants and working memory."""
        self._families = {}

    def _parameters(self, names: str | Iterable[str]) -> frozenset[str]:
        names = frozenset([names] if isinstance(names, str) else names)
        if names:
            parameters = signature_of(self.__plait_function__).parameters
            takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
            if not takes_any and (unknown := names - set(parameters)):
                raise ValueError(f"{self._name} has no parameter {min(unknown)!r}; it has {', '.join(parameters)}.")
        return names

    def _positions(self, names: frozenset[str], structure: optree.PyTreeSpec) -> list[int]:
        """The leaves of the arguments with these names."""
        if not names:
            return []
        numbered: Any = structure.unflatten(range(structure.num_leaves))
        args, kwargs = numbered
        bound = kwargs | signature_of(self.__plait_function__).bind(*args, **kwargs).arguments
        return sorted(flatten([bound[name] for name in names if name in bound])[0])

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __repr__(self) -> str:
        return f"<jitted function {self._name}>"

    @functools.cached_property
    def _twin(self) -> types.FunctionType:
        """The function, under a name that leads to it and not to this object.

        That suits both `pickle`, which sends a name, and `cloudpickle`, which sends the code of what is in `__main__`.
        """
        f: Any = self.__plait_function__
        twin = types.FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        twin.__kwdefaults__, twin.__qualname__ = f.__kwdefaults__, f"{f.__qualname__}._twin"
        return twin

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A function pickles without what it has compiled, so each process compiles for its own device."""
        function, name, found = self.__plait_function__, getattr(self, "__qualname__", ""), None
        with contextlib.suppress(AttributeError, KeyError):
            found = functools.reduce(getattr, name.split("."), sys.modules[self.__module__])
        if found is self and self.__module__ != "__main__":
            return name
        if found is self and isinstance(function, types.FunctionType):
            function = self._twin
        device = self._device.kind if isinstance(self._device, Device) else self._device
        return Jitted, (function, sorted(self._static), sorted(self._donated), device, self._options)


class _Method:
    """A jitted function that was looked up on an instance."""

    def __init__(self, jitted: Jitted, instance: Any) -> None:
        self.__func__, self.__self__ = jitted, instance

    @property
    def __plait_function__(self) -> Callable[..., Any]:
        return types.MethodType(self.__func__.__plait_function__, self.__self__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        return self.__func__.lower(self.__self__, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and self.__func__ is other.__func__ and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    donate_argnames: str | Iterable[str] = (),
    device: Device | Target | str | None = None,
    options: Options | None = None,
) -> Any:
    """Compile a NumPy function. Use it as `@jit`, as `@jit(...)`, or as `jit(function, ...)`.

    static_argnames: scalars to compile for by value. Those whose values the function needs become static unasked.
    donate_argnames: `plait.Array`s that the caller has finished with, so that the call may take their memory.
    device: where to run. By default that is where the arguments are, or else the best device. A function that is given
        a `Target`, the description of a device, can be lowered but not called.
    """
    if function is None:
        return lambda function: Jitted(function, static_argnames, donate_argnames, device, options)
    return Jitted(function, static_argnames, donate_argnames, device, options)
