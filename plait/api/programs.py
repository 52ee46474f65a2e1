"""From a graph to a program that is built for a device: out of memory, a saved file or the disk cache, or compiled."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import hashlib
import json
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import plait
from plait.api import codec, diskcache
from plait.ir.graph import Graph
from plait.ir.options import Options
from plait.ir.program import Buffer, Program
from plait.ir.target import Target
from plait.runtime.assembled import machine_code
from plait.runtime.devices import Device, drivers_are_loaded
from plait.runtime.execution import measure
from plait.runtime.kernels import Binary, BuildError
from plait.runtime.profiling import Outline

if TYPE_CHECKING:
    from plait.pipeline import Compiled

MOST_KEPT = 256
_YOUNG_OBJECTS = 50_000
_MOST_PLACES = 4
"""How many programs that differ only in the user's lines share an entry of the disk cache."""
log = logging.getLogger(__name__)


class Built(NamedTuple):
    key: str
    """A digest of all that the program and its binaries depend on."""
    program: Program
    outline: Outline


_recent: dict[str, Built] = {}
_lock = threading.Lock()
_builds_ahead = ContextVar("builds_ahead", default=False)
"""A program that is compiled only to be looked at is not given to the driver."""


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """The compiler makes millions of objects. At Python's own pace, looking for garbage is a quarter of its time."""
    young, *older = gc.get_threshold()
    if is_eager := 0 < young < _YOUNG_OBJECTS:
        gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        if is_eager:
            gc.set_threshold(young, *older)


def _pipeline() -> Any:
    from plait import pipeline  # A program that is cached runs without the compiler.

    pipeline.warm_up()
    return pipeline


def anticipate(graph: Graph, options: Options) -> None:
    """If the drivers are still to be loaded and no device has a program for this graph, load the compiler meanwhile."""
    if not drivers_are_loaded() and graph.outputs and not diskcache.has_any(_key(graph, options)):
        _pipeline()


@collecting_seldom()
def compile_for(graph: Graph, place: Device | Target, options: Options) -> Compiled:
    pipeline = _pipeline()
    if isinstance(place, Target):
        return pipeline.compile_graph(graph, place, options)
    timer = functools.partial(measure, place)
    try:
        with place.kernels.building_ahead() if _builds_ahead.get() else contextlib.nullcontext() as announce:
            compiled = pipeline.compile_graph(graph, place.target, options, timer, announce)
        if compiled.uses_tensor_cores:
            place.kernels.build(compiled.program)
        return compiled
    except BuildError as error:
        if not place.target.tensor_cores:
            raise
        log.warning("The driver refused a tensor-core kernel, so portable ones take its place. %s", error)
        return pipeline.compile_graph(graph, dataclasses.replace(place.target, tensor_cores=""), options, timer)


def build(
    graph: Graph, device: Device, options: Options, compiler: Callable[[], Compiled], saved: Mapping[str, bytes]
) -> Built:
    """The graph's program, with its kernels in the device's cache. `saved` may hold what `members` gave for it."""
    if not graph.outputs:
        inputs = tuple(Buffer(node.op.name, node.spec, node.op.kind) for node in graph.inputs)  # type: ignore
        return Built("", Program(inputs, (), (), ()), Outline(""))
    entry = f"{_key(graph, options)}-{_digest(device.fingerprint)}"
    key = f"{entry}-{_digest(_lines(graph))}"
    built = _recent.get(key) or _restore(key, device, saved)
    if built is None and (built := _restore(key, device, stored := diskcache.get(entry) or {})) is None:
        others = [other for other in dict.fromkeys(name.partition("/")[0] for name in stored) if other != key]
        # After an edit that only moves lines, the kernels are the same and their binaries still serve.
        if not (others and _restore(others[0], device, stored)):
            device.kernels.warm_up()
        # A driver that keeps its own cache knows a program by its whole text.
        before = _builds_ahead.set(device.offers_binaries)
        try:
            compiled = compiler()
        finally:
            _builds_ahead.reset(before)
        built = Built(key, compiled.program, Outline.of("", compiled.optimized))
        kept = {name: data for name, data in stored.items() if name.partition("/")[0] in others[: _MOST_PLACES - 1]}
        diskcache.put(entry, members(built, device) | kept)
    with _lock:
        _recent[key] = built
        if len(_recent) > MOST_KEPT:
            del _recent[next(iter(_recent))]
    return built


def members(built: Built, device: Device, travels: bool = False) -> dict[str, bytes]:
    """What a later process needs in order neither to compile nor to build. It `travels` without the driver's cache."""
    modules = {module.names: module for module in device.kernels.build(built.program).values()}
    binaries = [module.binary() for module in modules.values()] if device.offers_binaries else []
    index = {"program": codec.encode(built.program), "outline": built.outline, "binaries": [b.names for b in binaries]}
    better = machine_code([binary.code for binary in binaries]) if travels and device.is_nvidia else {}
    codes = {f"{built.key}/{number}.bin": better.get(code, code) for number, (_, code) in enumerate(binaries)}
    return {f"{built.key}/program.json": json.dumps(index).encode(), **codes}


def _restore(key: str, device: Device, stored: Mapping[str, bytes]) -> Built | None:
    with contextlib.suppress(KeyError, ValueError, TypeError):
        index = json.loads(stored[f"{key}/program.json"])
        binaries = [Binary(tuple(names), stored[f"{key}/{n}.bin"]) for n, names in enumerate(index["binaries"])]
        built = Built(key, codec.decode(index["program"]), Outline(*index["outline"]))
        device.kernels.build(built.program, binaries)
        return built
    return None


def _digest(facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(), digest_size=16).hexdigest()


def _key(graph: Graph, options: Options) -> str:
    return _digest((graph.guid, dataclasses.replace(options, debug_callback=None), _own_digest()))


def _lines(graph: Graph) -> list[Any]:
    """The guid leaves out the user's lines, which a program's launches carry."""
    inner = [_lines(body) for node in graph for body in getattr(node.op, "graphs", {}).values()]
    return [*(node.source and tuple(node.source) for node in graph), *inner]


@functools.cache
def _own_digest() -> str:
    """Plait's own text, since a version number does not change while the compiler is being worked on."""
    digest = hashlib.sha256(f"{plait.__version__} {np.__version__}".encode())
    root = Path(plait.__file__).parent
    for pattern in ("*.py", "ir/*.py", "passes/**/*.py", "codegen/**/*.py", "codegen/**/*.cl", "api/programs.py"):
        for path in sorted(root.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()
