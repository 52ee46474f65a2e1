"""Captured state: what a function reaches through globals, closure cells and the objects that it is given.

Loading such a value adds a guard for it, and gives what the traced code should see: a tracer for an array, a copy with
such stand-ins for a list or dict, and the value itself otherwise. An object is guarded by its identity, and each of its
attributes when that is loaded.
"""

import collections
import copy
import io
import operator
from array import ArrayType
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CellType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import SideEffectError
from plait.ir.node import Source
from plait.ir.primitives import Input
from plait.ir.signature import Constant, is_array_dtype, memory_order
from plait.ir.spec import Spec
from plait.tracer import core, layouts
from plait.tracer.api import static_key
from plait.tracer.arguments import array_leaf, type_alone
from plait.tracer.dispatch import Symbolic, concrete
from plait.tracer.guards import Guards, Place
from plait.tracer.known import KNOWABLE
from plait.tracer.source import here
from plait.tracer.state import current
from plait.tracer.tracer import Tracer
from plait.tracer.trees import flatten
from plait.tracer.versions import FrozenDict, Template

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.number, np.bool_, np.dtype)
_MAPPINGS = (dict, FrozenDict, MappingProxyType)
_CONTAINERS = (list, tuple, set, frozenset, bytearray, collections.deque, Template, *_MAPPINGS)
_BUFFERS = (ArrayType, memoryview)
_ALIGNED_AND_WRITEABLE = 0x500
_FEW = 8


def changed_state(name: str, source: Source | None = None) -> SideEffectError:
    return SideEffectError(
        f"The function changes `{name}`, which later calls of the compiled function would not do.",
        "Return the new value, or keep it in an array and write to that in place.",
        source,
    )


def _same_items(now: Any, before: Any) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _contents(container: Any) -> tuple[Any, ...]:
    if isinstance(container, _MAPPINGS):
        return (*container, *container.values())
    return container.values if type(container) is Template else tuple(container)


def has_entries(value: Any) -> bool:
    """Whether a value is a container whose items are captured one by one."""
    return isinstance(value, list | tuple | dict) or type(value) is FrozenDict


def _is_frozen(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None or type(array) is bytes


class Captures:
    def __init__(self) -> None:
        self.guards = Guards()
        self.objects: dict[int, str] = {}
        """By identity, the name of each object that was there before the call."""
        self.cells: dict[str, list[CellType]] = collections.defaultdict(list)
        self.on_object: Callable[[Any], None] = lambda value: None
        self._loaded: dict[str, Any] = {}
        self._stand_ins: dict[int, tuple[Place, Any, Any]] = {}
        self._copies: list[tuple[Any, tuple[Any, ...], str, Source | None]] = []
        self._logs: dict[int, list[Any]] = {}
        self._leaves: list[Place] = []
        self._on_device: list[tuple[Place, Any, Tracer]] = []

    def place_of(self, value: Any, name: str = "") -> Place:
        return Place(self.guards.constant(value), name or self.objects.get(id(value)) or getattr(value, "__name__", ""))

    def attribute(self, owner: Any, name: str) -> Place:
        expression, called = self.place_of(owner)
        reach = f"{expression}.{name}" if name.isidentifier() else f"getattr({expression}, {name!r})"
        return Place(reach, f"{called}.{name}")

    def item(self, container: Place, key: Any) -> Place:
        return Place(f"{container.expression}[{self.guards.constant(key)}]", f"{container.name}[{key!r}]")

    def global_(self, namespace: dict[str, Any], name: str) -> Place:
        return Place(f"{self.guards.constant(namespace)}[{name!r}]", name)

    def cell(self, cell: CellType, name: str) -> Place:
        return Place(f"{self.guards.constant(cell)}.cell_contents", name)

    def root(self, value: Any, name: str) -> Any:
        """Load a value whose identity is part of the cache key already."""
        return value if isinstance(value, _ATOMS) else self.load(value, self.place_of(value, name))

    def memo(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Call a function under `functools.lru_cache`. What that gives outlives the call, so it is captured state."""
        args, keywords = concrete(args), {name: concrete(value) for name, value in keywords.items()}
        result, leaves = function(*args, **keywords), flatten((args, keywords))[0]
        if not all(isinstance(leaf, (*_ATOMS, type)) or id(leaf) in self.objects for leaf in leaves):
            return result
        call = "{}(*{}, **{})".format(*map(self.guards.constant, (function, args, keywords)))
        return self.load(result, Place(call, f"{function.__name__}(...)"))

    def device_array(self, array: Any) -> Tracer:
        return self.root(array, "a plait.Array")

    def log(self, items: list[Any], name: str) -> Any:
        """A list that is appended to and never read. That happens once, while tracing, as `print` does."""

        def append(item: Any) -> None:
            if id(items) in self._stand_ins or any(isinstance(leaf, Symbolic) for leaf in flatten(item)[0]):
                raise changed_state(name)
            self._logs[id(items)] = items
            items.append(item)

        return SimpleNamespace(append=append)

    def load(self, value: Any, place: Place) -> Any:
        if isinstance(value, Symbolic):
            return value
        if place.expression not in self._loaded:
            self._loaded[place.expression] = self._stand_in(value, self.guards.fetch(place))
        return self._loaded[place.expression]

    def _stand_in(self, value: Any, place: Place) -> Any:
        if id(value) in self._stand_ins:
            first, _, stand_in = self._stand_ins[id(value)]
            self.guards.require(place, "{0} is " + first.expression)
            return stand_in
        if has_entries(value):
            return self._container(value, place)
        if type(value) in (np.ndarray, np.memmap) and is_array_dtype(value.dtype.newbyteorder("=")):
            stand_in = (
                self._frozen(value, place)
                if _is_frozen(value) and value.dtype.kind != "c"
                else self._hidden(value, place)
            )
        elif hasattr(type(value), "__plait_type__"):
            stand_in = self._device(value, place)
        else:
            self.hold(value, place)
            return value
        self._stand_ins[id(value)] = place, value, stand_in
        return stand_in

    def hold(self, value: Any, place: Place) -> None:
        """Require a value that gets no stand-in to stay what it is."""
        require = self.guards.require
        if isinstance(value, _ATOMS):
            require(place, "{0} is {1} or {2}({0}) == {3}", value, static_key, static_key(value))
        elif isinstance(value, np.ndarray):
            state = type(value), value.dtype, value.shape, value.strides, value.tobytes()
            require(place, "(type({0}), {0}.dtype, {0}.shape, {0}.strides, {0}.tobytes()) == {1}", state)
        elif isinstance(value, _BUFFERS):
            require(place, "{0} is {1} and {0}.tobytes() == {2}", value, value.tobytes())
        elif isinstance(value, _CONTAINERS):
            require(place, "{0} is {1} and {2}({3}({0}), {4})", value, _same_items, _contents, _contents(value))
            if id(value) not in self.objects:
                self.note(value, place.name)
                for item in _contents(value):
                    if not isinstance(item, _ATOMS):
                        self.hold(item, self.place_of(item, place.name))
        elif isinstance(value, MethodType | BuiltinMethodType):
            require(place, "{0} == {1}", value)
            owner, name = value.__self__, place.name.rpartition(".")[0] or "self"
            if isinstance(owner, (np.ndarray, *_BUFFERS, *_CONTAINERS)):
                self.hold(owner, self.place_of(owner, name))
            self.note(owner, name)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise changed_state(place.name)
        else:
            require(place, "{0} is {1}", value)
            self.note(value, place.name)

    def note(self, value: Any, name: str) -> None:
        """Remember that an object was there before the call."""
        if id(value) not in self.objects and not isinstance(value, _ATOMS):
            self.objects[id(value)] = name
            self.guards.constant(value)
            self.on_object(value)

    def entries(self, container: Any, place: Place) -> list[tuple[Any, Place]]:
        """Require a list, tuple or dict to keep its keys. Gives the keys whose items still need guards."""
        require, contents = self.guards.require, _contents(container)
        if len(contents) > _FEW and all(isinstance(item, _ATOMS) for item in contents):
            require(place, "type({0}) is {1} and {2}({3}({0}), {4})", type(container), _same_items, _contents, contents)
            return []
        keys = list(container) if isinstance(container, _MAPPINGS) else range(len(container))
        if isinstance(container, _MAPPINGS):
            require(place, "type({0}) is {1} and [*{0}] == {2}", type(container), keys)
        else:
            require(place, "type({0}) is {1} and len({0}) == {2}", type(container), len(keys))
        for key in keys:
            self.note(key, place.name)
        return [(key, self.item(place, key)) for key in keys]

    def _container(self, container: Any, place: Place) -> Any:
        if id(container) in self._logs:
            raise changed_state(place.name)
        if type(container) is FrozenDict:
            loaded = {key: self.load(container[key], inner) for key, inner in self.entries(container, place)}
            return container if all(item is container[key] for key, item in loaded.items()) else container | loaded
        items = list(container) if isinstance(container, tuple) else copy.copy(container)
        if not isinstance(container, tuple):
            self._stand_ins[id(container)] = place, container, items
        for key, inner in self.entries(container, place):
            items[key] = self.load(container[key], inner)
        if isinstance(container, tuple):
            return container if _same_items(items, container) else tuple.__new__(type(container), items)
        self._copies.append((items, _contents(items), place.name, here()))
        return items

    def _frozen(self, array: NDArray[Any], place: Place) -> Tracer:
        self.guards.require(place, "{0} is {1} and {2}({0})", array, _is_frozen)
        order = memory_order(layouts.of_array(array))
        dense = np.asarray(array.transpose(order), array.dtype.newbyteorder("="), order="C")
        node = core.constant_input(place.name, Spec(dense.shape, dense.dtype), dense)
        return Tracer.of(node).at(layouts.laid_out(array.shape, order), writeable=False)

    def _hidden(self, array: NDArray[Any], place: Place) -> Tracer:
        state = type(array), array.dtype, array.shape, array.strides, array.flags.num & _ALIGNED_AND_WRITEABLE
        condition = "(type({0}), {0}.dtype, {0}.shape, {0}.strides, {0}.flags.num & {1}) == {2}"
        self.guards.require(place, condition, _ALIGNED_AND_WRITEABLE, state)
        self._leaves.append(place)
        tracer = array_leaf(place.name, "captured", type_alone(array))

        def pinned() -> NDArray[Any]:
            self.hold(array, place)
            return np.array(array.transpose(memory_order(layouts.of_array(array))), tracer.dtype, order="C")

        if type(tracer) is Tracer:
            current().known.provide(tracer.memory.node, KNOWABLE, pinned)
        return tracer

    def _device(self, array: Any, place: Place) -> Tracer:
        self.guards.require(place, "{0}.__plait_type__() == {1}", array.__plait_type__())
        self._leaves.append(place)
        if type(tracer := array_leaf(place.name, "captured", array.__plait_type__())) is Tracer:
            self._on_device.append((place, array, tracer))
        return tracer

    def _freeze_device_arrays(self) -> None:
        """A device array that the function turned out not to write is a constant, under a guard on its version."""
        trace = current()
        for place, array, tracer in self._on_device:
            node, version = tracer.memory.node, array.__plait_version__()
            if version is not None and tracer.memory.leaf == getattr(trace.inputs.get(node), "leaf", None):
                self.guards.require(place, "{0} is {1} and {0}.__plait_version__() == {2}", array, version)
                # No graph holds the node yet, so nothing can see it change.
                object.__setattr__(node, "op", Input(place.name, node.spec, "constant"))
                trace.inputs[node] = Constant(len(trace.constants))
                trace.constants.append(array)

    def finish(self) -> Callable[[], tuple[Any, ...] | None]:
        """The function for `Traced.captured`. Raises if the traced code changed the state that it read."""
        for container, before, name, source in self._copies:
            if not _same_items(_contents(container), before):
                raise changed_state(name, source)
        self._freeze_device_arrays()
        captured = self.guards.function(self._leaves)
        if captured() is None:
            place, source = self.guards.first_failure()
            raise changed_state(place.name, source)
        return captured
