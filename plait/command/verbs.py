"""What each subcommand does. It takes the parsed flags, and gives a report."""

import math
import os
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from rich.syntax import Syntax

import plait
from plait.command import arrays
from plait.command.reports import Mistake, Report, blamed_on_input, table, working
from plait.command.targets import Target, open_target
from plait.errors import TraceError
from plait.ir.spec import kind_of
from plait.runtime.devices import find_device
from plait.runtime.profiling import Profile

MOST_SHOWN = 16
"""An output with more elements is only summarised."""
PROFILED_CALLS = 5


def devices(flags: Namespace) -> Report:
    with blamed_on_input():
        default, found = find_device(), plait.devices()
    data = [
        {
            "name": device.name,
            "kind": device.kind,
            "platform": device.platform,
            "compute_units": device.target.compute_units,
            "memory_mib": device.handle.global_mem_size >> 20,
            "float64": device.target.float64,
            "default": device is default,
        }
        for device in found
    ]
    titles = "name", "kind", "platform", "units", "MiB", "float64", "default"
    return Report(data, [table(titles, (row.values() for row in data))])


def _opened(flags: Namespace, infer: bool = True) -> tuple[Target, dict[str, Any]]:
    options = plait.Options(float16=flags.float16, fast_math=flags.fast_math, tune=flags.tune)
    with working(f"Reading {flags.target}"), blamed_on_input():
        target = open_target(flags.target, find_device(flags.device), options)
        return target, arrays.gather(target.parameters, flags.inputs, flags.shape, flags.dim, infer)


def _lowered(target: Target, values: Mapping[str, Any]) -> plait.Lowered:
    with working("Tracing"), blamed_on_input():
        return target.lower(values)


def _compiled(lowered: plait.Lowered) -> plait.Executable:
    with working(f"Compiling {lowered.name}"), blamed_on_input(TraceError, MemoryError):
        return lowered.compile()


def _ready(target: Target, values: Mapping[str, Any]) -> tuple[plait.Executable, dict[str, Any]]:
    with blamed_on_input():
        values = arrays.filled(values)
    program = target.code if isinstance(target.code, plait.Executable) else _compiled(_lowered(target, values))
    return program, _free(program, values)


def _free(program: plait.Executable, values: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs that the program was not compiled for by value."""
    return {name: value for name, value in values.items() if name in program.inputs.names}


def _arguments(program: plait.Executable, values: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs as the program takes them: nested, and with Python numbers where it was compiled for those."""
    signature = program.call.signature
    numbers = {leaf.name for leaf in signature.leaves if leaf.kind in ("int", "float")}
    flat = {name: np.asarray(x).item() if name in numbers and not np.ndim(x) else x for name, x in values.items()}
    trees = zip(signature.parameters, signature.arguments, strict=True)
    return {name: tree.build(map(flat.get, tree.names(name))) for name, tree in trees if flat.keys() & tree.names(name)}


def _require_place(path: str, flags: Namespace) -> None:
    """For a file that is to be written. Checked first, since compiling may take long."""
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise Mistake(f"There is no folder {folder}.")
    if os.path.isdir(path or "."):
        raise Mistake(f"{path or '.'}: Is a directory. Give the name of a file.")
    sources = dict.fromkeys([flags.target, flags.target.rpartition(":")[0]], "the target itself")
    if flags.verb != "run":  # Its outputs may replace its inputs, as the steps of a simulation do.
        sources |= {file: "an input" for text in flags.inputs for file in (text, text.partition("=")[2])}
    for source, role in sources.items():
        if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise Mistake(f"{path} is {role}, and would be lost. Give another name.")


def run(flags: Namespace) -> Report:
    if flags.output:
        _require_place(flags.output, flags)
        if not flags.output.endswith((".npy", ".npz")):
            raise Mistake(f"The output must be a .npy or a .npz file, not {flags.output}.")
    target, values = _opened(flags, flags.random)
    program, values = _ready(target, values)
    with blamed_on_input():
        tree = program.call.signature.tree
        results = tree.leaves(program(**_arguments(program, values)))
        named = zip(target.output_names or tree.names("out"), results, strict=True)
        outputs = {name: np.asarray(result) for name, result in named if result is not None}
        # A function that only writes to its arguments gives those.
        written = [program.call.signature.leaves[position].name for position in program.call.written]
        outputs |= {name: values[name] for name in written if name in values}
        if flags.output:
            arrays.write(flags.output, outputs)
    data = {name: _summary(x) for name, x in outputs.items()}
    rows = [(name, plait.Spec(x.shape, x.dtype), _glance(x, data[name])) for name, x in outputs.items()]
    return Report({"device": program.device.name, "outputs": data}, [table(("output", "type", "values"), rows)])


def _summary(x: Any) -> dict[str, Any]:
    summary = {"shape": x.shape, "dtype": str(x.dtype)}
    if kind_of(x.dtype) not in "biuf":
        return summary
    if x.size <= MOST_SHOWN:
        return summary | {"values": _plain(x.tolist())}
    with np.errstate(all="ignore"):
        figures = {"min": x.min(), "mean": x.mean(dtype=np.float64), "max": x.max()}
    return summary | {name: _plain(figure.item()) for name, figure in figures.items()}


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so those become text."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if math.isfinite(value) else str(value)


def _glance(x: Any, summary: Mapping[str, Any]) -> str:
    if "mean" not in summary:
        return np.array2string(x, threshold=MOST_SHOWN)
    return ", ".join(f"{name} {float(summary[name]):.6g}" for name in ("min", "mean", "max"))


def explain(flags: Namespace) -> Report:
    if flags.html:
        _require_place(flags.html, flags)
    elif flags.profile:
        raise Mistake("--profile adds times to a page, so give --html FILE too. `plait bench --profile` prints them.")
    target, values = _opened(flags)
    lowered = _lowered(target, values)
    with working(f"Compiling {lowered.name}"), blamed_on_input(TraceError):
        text = lowered.explain()
    if flags.html:
        profile = _profiled(_compiled(lowered), values) if flags.profile else None
        with working(f"Writing {flags.html}"), blamed_on_input(OSError):
            lowered.report(flags.html, profile)
    kernels = [
        {"name": kernel.name, "stage": kernel.stage} | ({"source": kernel.source} if flags.source else {})
        for kernel in lowered.kernels
    ]
    graph = {"graph": str(lowered.optimized)} if flags.graph else {}
    sources = {kernel.name: kernel.source for kernel in lowered.kernels if flags.source}
    code = [Syntax(source, "c", background_color="default", word_wrap=True) for source in sources.values()]
    data = {"explanation": text, "kernels": kernels} | graph | ({"html": flags.html} if flags.html else {})
    return Report(data, [*graph.values(), text, *code, *[f"Wrote {flags.html}."] * bool(flags.html)])


def _timer(program: plait.Executable, values: Mapping[str, Any]) -> Callable[[], float]:
    """Gives a function that times one call, whose inputs are on the device."""
    values = {name: plait.device_put(x, program.device) if np.ndim(x) else x for name, x in values.items()}
    leaves, arguments = program.call.signature.tree.leaves, _arguments(program, values)

    def call() -> float:
        began = time.perf_counter()
        for x in [*leaves(program(**arguments)), *values.values()]:
            if isinstance(x, plait.Array):
                x.block_until_ready()
        return time.perf_counter() - began

    return call


def _profiled(program: plait.Executable, values: Mapping[str, Any]) -> Profile:
    with working(f"Timing {program.name}"), blamed_on_input():
        call = _timer(program, _free(program, arrays.filled(values)))
        call()
        with plait.profile() as profile:
            for _ in range(PROFILED_CALLS):
                call()
    return profile


def bench(flags: Namespace) -> Report:
    start = time.perf_counter()
    program, values = _ready(*_opened(flags))
    with working(f"Timing {program.name}"), blamed_on_input():
        call = _timer(program, values)
        call()
        first, times = time.perf_counter() - start, [call()]
        while time.perf_counter() < start + first + flags.seconds:
            times.append(call())
        with plait.profile() as profile:
            call()
    kernels = [{"name": r.name, "seconds": r.end - r.start} for r in profile.records if r.kind == "kernel"]
    median, name = statistics.median(times), program.device.name
    data = {"device": name, "first_result_seconds": first, "calls": len(times), "launches": len(kernels)}
    data |= {"median_seconds": median, "min_seconds": min(times)} | ({"kernels": kernels} if flags.profile else {})
    text = (
        f"{program.name} on {name}: median {median * 1e3:.4g} ms, fastest {min(times) * 1e3:.4g} ms, "
        f"of {len(times)} calls\nLaunches in a call: {len(kernels)}. The first result took {first:.2f} s."
    )
    return Report(data, [text, profile.table()] if flags.profile else [text])


def save(flags: Namespace) -> Report:
    _require_place(flags.output, flags)
    program = _compiled(_lowered(*_opened(flags)))
    with working(f"Writing {flags.output}"), blamed_on_input():
        program.save(flags.output)
    size = os.path.getsize(flags.output)
    ports = {"inputs": program.inputs, "outputs": program.outputs}
    data = {key: dict(zip(each.names, map(str, each), strict=True)) for key, each in ports.items()}
    text = f"Saved {program.name}{program.inputs} -> {program.outputs} in {flags.output}, {size / 1e6:.1f} MB."
    return Report({"path": flags.output, "bytes": size, "device": program.device.name} | data, [text])


VERBS: dict[str, Callable[[Namespace], Report]] = {
    "devices": devices,
    "run": run,
    "explain": explain,
    "bench": bench,
    "compile": save,
}
