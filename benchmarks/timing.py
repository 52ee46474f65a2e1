"""One way to time every contestant."""

import gc
import statistics
import time
from collections.abc import Callable


def timed(call: Callable) -> tuple[float, object]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _settle(window: float = 0.01, patience: int = 50) -> None:
    """Wait for this process to fall idle: thread pools spin after their work, and would slow the next library."""
    for _ in range(patience):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return


def _sample(call: Callable, seconds: float) -> list[float]:
    """The times of the calls that start within `seconds`; one at least. Releasing its results is part of a call."""
    times, clock = [], time.perf_counter
    start = clock()
    deadline = start + seconds
    while not times or start < deadline:
        call()
        times.append(clock() - start)
        start = clock()
    return times


def medians(calls: dict[str, Callable], gpu: bool, rounds: int, seconds: float = 0) -> dict[str, float]:
    """The median seconds of each call. They take turns, in rotating order, so that drift hits all alike."""
    seconds = seconds or (0.01 if gpu else 0.05)
    names, turns = list(calls), {name: [] for name in calls}
    gc.disable()
    try:
        for first in range(rounds):
            for turn in range(len(names)):
                name = names[(first + turn) % len(names)]
                if not gpu:
                    _settle()
                _sample(calls[name], seconds / 3)  # Wakes threads, and brings back clocks and caches.
                turns[name].append(statistics.median(_sample(calls[name], seconds)))
    finally:
        gc.enable()
    return {name: statistics.median(times) for name, times in turns.items()}
