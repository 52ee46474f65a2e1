"""Records what devices do, and shows it as a table or as a Chrome trace."""

from __future__ import annotations

import contextlib
import io
import json
import os
import statistics
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from plait.ir import printer
from plait.ir.graph import Graph
from plait.ir.node import Source
from plait.ir.program import Launch

active: Profile | None = None
_lock = threading.Lock()


class Outline(NamedTuple):
    """What a profile shows of a program: its function's name, and the optimised graph that launches' ids refer to."""

    name: str
    guid: str = ""
    nodes: tuple[tuple[str, str, tuple[int, ...], str], ...] = ()
    """By id: each node's operation, type, operands and source line."""

    @staticmethod
    def of(name: str, graph: Graph) -> Outline:
        nodes = [
            (n.op.label, printer.types(n), tuple(graph.ids[a] for a in n.args), str(n.source or "")) for n in graph
        ]
        return Outline(name, graph.guid, tuple(nodes))


class Record(NamedTuple):
    """A "kernel", a "transfer", or a job's "wait" in a scheduler. Times are seconds of `time.perf_counter`."""

    kind: str
    name: str
    track: str
    queued: float
    start: float
    end: float
    nbytes: int = 0
    function: str = ""
    graph: str = ""
    nodes: tuple[int, ...] = ()
    sources: tuple[Source, ...] = ()


class Profile:
    """What all threads did on all devices inside a `with plait.profile()` block."""

    def __init__(self) -> None:
        self.graphs: dict[str, Outline] = {}
        """The programs that ran, by the guid that their kernels' records hold."""
        self._notes: list[tuple[Record, Any]] = []

    def note_kernel(self, launch: Launch, outline: Outline, track: str, event: Any) -> None:
        now, self.graphs[outline.guid] = time.perf_counter(), outline
        about = launch.nbytes, outline.name, outline.guid, launch.nodes, launch.sources
        self._notes.append((Record("kernel", launch.kernel.name, track, now, now, now, *about), event))

    def note_transfer(self, name: str, nbytes: int, track: str, event: Any) -> None:
        now = time.perf_counter()
        self._notes.append((Record("transfer", name, track, now, now, now, nbytes), event))

    @property
    def records(self) -> list[Record]:
        """In the order in which they were enqueued. Reading them waits for the commands."""
        notes = list(self._notes)
        # A device has a clock of its own. It is set against the host's by when each says that commands were queued.
        lags: dict[str, list[float]] = {}
        for record, event in notes:
            if event is not None:
                event.wait()
                lags.setdefault(record.track, []).append(record.queued - event.profile.queued / 1e9)
        lag = {track: statistics.median(values) for track, values in lags.items()}
        records = []
        for record, event in notes:
            if event is not None:
                times = event.profile
                start = times.start / 1e9 + lag[record.track]
                queued, end = start - max(times.start - times.queued, 0) / 1e9, start + (times.end - times.start) / 1e9
                record = record._replace(queued=queued, start=start, end=end)
            records.append(record)
        return records

    def table(self) -> str:
        """One row for each kernel, kind of transfer and priority, the longest total first."""
        from rich import box, console, table

        groups: dict[Any, list[Record]] = {}
        for record in self.records:
            groups.setdefault((record.name, record.graph, record.nodes), []).append(record)
        rows = table.Table(box=box.SIMPLE_HEAD, show_edge=False)
        for title in ("name", "function", "calls", "total ms", "mean µs", "queued µs", "MB", "GB/s", "nodes", "lines"):
            rows.add_column(title, justify="left" if title in ("name", "function", "nodes", "lines") else "right")
        for group in sorted(groups.values(), key=_seconds, reverse=True):
            first, count, seconds, nbytes = group[0], len(group), _seconds(group), sum(r.nbytes for r in group)
            rows.add_row(
                first.name,
                first.function,
                str(count),
                f"{seconds * 1e3:.3f}",
                f"{seconds / count * 1e6:.1f}",
                f"{sum(r.start - r.queued for r in group) / count * 1e6:.1f}",
                f"{nbytes / count / 1e6:.3f}" if nbytes else "",
                f"{nbytes / seconds / 1e9:.1f}" if nbytes and seconds else "",
                _ranges(first.nodes),
                " ".join(map(str, first.sources)),
            )
        text = io.StringIO()
        console.Console(file=text, width=240, markup=False, force_jupyter=False, color_system=None).print(rows)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome's trace format, which ui.perfetto.dev opens."""
        records, tracks, events = self.records, dict[str, int](), list[dict[str, Any]]()
        zero = min((record.queued for record in records), default=0.0)
        for number, record in enumerate(records):
            start, end = (record.start - zero) * 1e6, (record.end - zero) * 1e6
            event = {"name": record.name, "cat": record.kind, "pid": 1}
            event["tid"] = tracks.setdefault(record.track, len(tracks) + 1)
            if record.kind == "wait":  # Waits overlap without nesting, which only asynchronous events may do.
                events += [{**event, "ph": phase, "ts": ts, "id": number} for phase, ts in (("b", start), ("e", end))]
                continue
            details = {"bytes": record.nbytes, "queued_us": (record.start - record.queued) * 1e6}
            about = {"function": record.function, "graph": record.graph, "nodes": record.nodes}
            lines = {"lines": [f"{source}  {source.text}" for source in record.sources]}
            events.append({**event, "ph": "X", "ts": start, "dur": end - start, "args": {**details, **about, **lines}})
        for track, tid in tracks.items():
            events.append({"name": "thread_name", "ph": "M", "pid": 1, "tid": tid, "args": {"name": track}})
        fields = ("id", "op", "type", "args", "source")
        graphs = {
            guid: {"function": name, "nodes": [dict(zip(fields, (i, *n), strict=True)) for i, n in enumerate(nodes)]}
            for name, guid, nodes in self.graphs.values()
        }
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events, "metadata": {"graphs": graphs}}, file)


def _seconds(records: list[Record]) -> float:
    return sum(record.end - record.start for record in records)


def _ranges(ids: tuple[int, ...]) -> str:
    firsts, lasts = (sorted(set(ids) - {n + step for n in ids}) for step in (1, -1))
    return " ".join(f"%{a}" if a == b else f"%{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def note_span(kind: str, name: str, start: float, nbytes: int = 0) -> None:
    """Record what this thread has done, or waited for, since `start`."""
    if profile := active:
        record = Record(kind, name, threading.current_thread().name, start, start, time.perf_counter(), nbytes)
        profile._notes.append((record, None))


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record every kernel, transfer and scheduler wait, in every thread, until the block ends."""
    global active
    if not _lock.acquire(blocking=False):
        raise RuntimeError("A profile is already being recorded, and it covers every thread.")
    try:
        active = Profile()
        yield active
    finally:
        active = None
        _lock.release()
