"""Checks and times one workload under every contestant."""

import contextlib
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from benchmarks.checking import disagreement, exact_results
from benchmarks.contestants import PEERS, QUEUED, Contestant
from benchmarks.inputs import Size, normal
from benchmarks.suite import Workload
from benchmarks.timing import medians, timed


@dataclass
class Row:
    """What was measured. Each dictionary is by contestant, and times are in seconds."""

    name: str
    kind: str
    seconds: dict[str, float] = field(default_factory=dict)
    waited: dict[str, float] = field(default_factory=dict)
    """On a GPU, `seconds` is for calls that queue behind one another, and this for one that is waited for."""
    first_call: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    kernels: int | None = None
    nbytes: int = 0
    """The inputs plus the outputs: the least that can be moved."""

    @property
    def ratio(self) -> float | None:
        """How many times faster Plait is than the faster peer. Only right results count."""
        right = {name: time for name, time in self.seconds.items() if name not in self.problems}
        peers = [right[name] for name in PEERS if name in right]
        return min(peers) / right["plait"] if peers and "plait" in right else None

    @contextlib.contextmanager
    def recording_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problems[name] = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            if name == "plait":
                traceback.print_exc(limit=-4)


def negate(xp, x):
    return -x


@dataclass(frozen=True)
class Bench:
    """The conditions of a run."""

    contestants: list[Contestant]
    """Plait is last."""
    size: Size
    gpu: bool
    numpy_io: bool
    rounds: int

    def measure(self, workload: Workload) -> Row:
        row = Row(workload.name, workload.kind)
        with row.recording_failure("plait"):
            inputs = workload.inputs(self.size)
            entries = self._first_calls(workload, inputs, row)
            row.seconds = medians({name: entry.call for name, entry in entries.items()}, self.gpu, self.rounds)
            if self.gpu and not self.numpy_io:
                # Waiting for a GPU costs the peers far more than Plait, and would hide the kernels' own times.
                queued = medians({name: entry.queue for name, entry in entries.items()}, self.gpu, self.rounds)
                row.waited, row.seconds = row.seconds, {name: time / QUEUED for name, time in queued.items()}
            if self.size.large and "plait" not in row.problems:
                self._check_small(workload, row)
        return row

    def copy_rate(self) -> float | None:
        """Bytes read plus written in a second, by whichever contestant is best at it."""
        copy = Workload("copy", "stream", negate, lambda size: [normal(size(1 << 27, 1 << 24))])
        inputs, row = copy.inputs(Size(large=self.gpu)), Row(copy.name, copy.kind)
        calls, queues = {}, self.gpu and not self.numpy_io
        for contestant in self.contestants:
            with row.recording_failure(contestant.name):
                entry = contestant.prepare(copy, inputs, self.numpy_io)
                entry.call()
                calls[contestant.name] = entry.queue if queues else entry.call
        return (
            (QUEUED if queues else 1) * 2 * inputs[0].nbytes / min(medians(calls, self.gpu, self.rounds).values())
            if calls
            else None
        )

    def _first_calls(self, workload: Workload, inputs: list, row: Row) -> dict:
        """Run each contestant once and check its results. Gives the entries that ran."""
        # NumPy needs minutes and tens of gigabytes at the large sizes. There the first peer is the judge.
        judge, expected = (None, None) if self.size.large else ("numpy", exact_results(workload, inputs))
        calls, dtypes = {}, {}
        for contestant in self.contestants:
            name = contestant.name
            with row.recording_failure(name):
                entry = contestant.prepare(workload, inputs, self.numpy_io)
                row.first_call[name], results = timed(entry.call)
                calls[name], results = entry, entry.fetch(results)
                row.nbytes = sum(array.nbytes for array in (*inputs, *results))
                dtypes[name] = [array.dtype.name for array in results]
                if judge is None:
                    judge, expected = name, results
                elif name != judge and (problem := disagreement(workload, inputs, results, expected)):
                    row.problems[name] = f"{problem} against {judge}"
                if name == "plait":
                    row.kernels = len(entry.function.lower(*entry.arguments).kernels)
                    if dtypes[name] != dtypes.get("numpy", dtypes[name]):
                        row.problems[name] = f"the dtypes are {dtypes[name]}, not {dtypes['numpy']}"
        return calls

    def _check_small(self, workload: Workload, row: Row) -> None:
        inputs = workload.inputs(replace(self.size, large=False, scale=1))
        entry = self.contestants[-1].prepare(workload, inputs, self.numpy_io)
        if problem := disagreement(workload, inputs, entry.fetch(entry.call()), exact_results(workload, inputs)):
            row.problems["plait"] = f"{problem} against numpy at the small size"
