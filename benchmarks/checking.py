"""Whether two runs of a workload agree."""

import numpy as np

from benchmarks.contestants import as_tuple
from benchmarks.inputs import chunks, in_parallel
from benchmarks.suite import Workload

# Room for a whole program's rounding. float32's is tight enough to catch a product in TF32.
TOLERANCES = {"float16": 3e-2, "float32": 2e-4, "float64": 1e-10}


def exact_results(workload: Workload, inputs: list[np.ndarray]) -> tuple:
    """NumPy's results in float64: in float32 its own sums down a column are less accurate than any compiler's."""
    return as_tuple(workload.program(np)(*(a.astype(np.float64) if a.dtype.kind == "f" else a for a in inputs)))


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The worst error, relative to the element plus the typical element, so that cancellation is forgiven.

    It is NaN if anything is not finite, which no workload's results are.
    """
    actual, expected = np.ravel(actual), np.ravel(expected)

    def worst(part):
        wanted = expected[part].astype(np.float64)
        size = np.abs(wanted)
        with np.errstate(invalid="ignore"):
            return np.max(np.abs(actual[part] - wanted) / (size + (size.mean() or 1)))

    return float(np.max(in_parallel(worst, chunks(expected.size)), initial=0))


def disagreement(workload: Workload, inputs: list[np.ndarray], actual: tuple, expected: tuple) -> str | None:
    """What is wrong with `actual`, if anything."""
    if len(actual) != len(expected):
        return f"{len(actual)} results, not {len(expected)}"
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.shape != wanted.shape:
            return f"result {position} has shape {got.shape}, not {wanted.shape}"
        if got.dtype.kind != "f":
            if np.array_equal(got, wanted):
                continue
            if workload.score is None:
                return f"result {position} differs in {np.count_nonzero(got != wanted)} elements"
            where = np.nonzero(got != wanted)
            try:
                got, wanted = (workload.score(where, a[where], *workload.operands(inputs)) for a in (got, wanted))
            except IndexError:
                return f"result {position} is out of range"
        error = relative_error(got, wanted)
        if not error <= TOLERANCES[got.dtype.name]:
            return f"result {position} is off by {error:.1e}"
    return None
