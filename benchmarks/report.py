"""The table, printed a row at a time so that a run that is cut short still shows what it measured."""

import statistics
from dataclasses import dataclass

from benchmarks.measure import Row
from benchmarks.suite import KINDS


def _line(name: str, kind: str, cells: list[str]) -> None:
    print(f"{name:<19}{kind:<9}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def _cell(value: float | None, style: str, scale: float = 1) -> str:
    return "-" if value is None else style.format(value * scale)


@dataclass(frozen=True)
class Table:
    timed: list[str]
    cold: list[str]
    """The contestants whose first calls compile from nothing."""
    copy_rate: float | None

    def legend(self) -> None:
        print(f"Copy rate: {_cell(self.copy_rate, '{:,.0f}', 1e-9)} GB/s, read plus written.")
        print("Median microseconds a call; ratio: the faster peer over Plait; floor: Plait over its inputs and outputs")
        print("at the copy rate; 1st: seconds of the first call, once the library has compiled another function.")
        print("On a GPU, calls on device arrays queue behind one another; --json also has them waited for one by one.")

    def header(self, suite: str) -> None:
        print()
        _line(suite, "kind", [*self.timed, "ratio", "kernels", "floor", *(f"1st {name}" for name in self.cold)])

    def above_floor(self, row: Row) -> float | None:
        if self.copy_rate and row.nbytes and "plait" in row.seconds:
            return row.seconds["plait"] * self.copy_rate / row.nbytes
        return None

    def row(self, row: Row) -> None:
        times = [_cell(row.seconds.get(name), "{:,.1f}", 1e6) for name in self.timed]
        verdict = [_cell(row.ratio, "{:.2f}x"), _cell(row.kernels, "{}"), _cell(self.above_floor(row), "{:,.2f}x")]
        _line(row.name, row.kind, times + verdict + [_cell(row.first_call.get(name), "{:.2f}") for name in self.cold])
        for name, problem in row.problems.items():
            print(f"    FAILED {name}: {problem}", flush=True)


def print_means(rows: list[Row]) -> None:
    """Geometric means of the ratios, by kind and overall."""
    for kind in (*KINDS, "all"):
        members = [row for row in rows if kind in (row.kind, "all")]
        if ratios := [row.ratio for row in members if row.ratio]:
            mean, counted = statistics.geometric_mean(ratios), f"{len(ratios)} of {len(members)}"
            print(f"{'geometric mean':<19}{kind:<9}{mean:9.2f}x  lowest {min(ratios):.2f}x, {counted}", flush=True)
