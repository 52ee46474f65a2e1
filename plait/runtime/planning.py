"""Places a stage's intermediates in working memory, so that those that are never live together share bytes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.ir.flow import Flow, Repeat, While, leaves, steps
from plait.ir.program import Launch, Program


class Auxiliary(NamedTuple):
    """An intermediate, and its place."""

    name: str
    buffer: int
    size: int
    alignment: int
    lifetime: tuple[int, int]
    """The first and the last launch that use it."""
    arena: int = 0
    offset: int = 0


class MemoryPlan(NamedTuple):
    auxiliary: tuple[Auxiliary, ...]
    arenas: tuple[int, ...]
    """The size of each allocation. There is more than one only if the device cannot make one that holds everything."""


def lifetimes(launches: Sequence[Launch], flow: Flow = ()) -> dict[int, tuple[int, int]]:
    """For each buffer, the first and the last launch that name it. What outlives a trip lasts for the whole loop."""
    spans: dict[int, tuple[int, int]] = {}
    for step, launch in enumerate(launches):
        for buffer in launch.buffers:
            spans[buffer] = (spans[buffer][0] if buffer in spans else step, step)
    for loop in steps(flow):
        if isinstance(loop, Repeat | While) and (inside := leaves((loop,))):
            first, last, swapped = inside[0], inside[-1], {buffer for pair in loop.swaps for buffer in pair}
            for buffer in swapped.union(*(launches[step].buffers for step in inside)):
                start, end = spans.get(buffer, (first, last))
                if buffer in swapped or start < first or end > last:
                    spans[buffer] = min(start, first), max(end, last)
    return spans


# The best placement is NP-hard to find. First fit is near it in one of these orders on nearly every graph.
_ORDERS: tuple[Callable[[Auxiliary], tuple[int, int]], ...] = (
    lambda item: (-item.size, item.lifetime[0]),
    lambda item: (item.lifetime[0] - item.lifetime[1], -item.size),
    lambda item: (item.size * (item.lifetime[0] - item.lifetime[1] - 1), item.lifetime[0]),
    lambda item: (item.lifetime[0], -item.size),
    lambda item: (-item.lifetime[1], -item.size),
)


def plan_memory(program: Program, launches: Sequence[Launch], alignment: int, arena_limit: int) -> MemoryPlan:
    """Only an intermediate that has an arena to itself makes that larger than `arena_limit`."""
    items = [
        Auxiliary(program.buffers[buffer].name, buffer, program.buffers[buffer].spec.nbytes, alignment, lifetime)
        for buffer, lifetime in lifetimes(launches, program.flow if launches is program.run else ()).items()
        if program.buffers[buffer].role == "auxiliary"
    ]
    live = [0] * len(launches)
    for item in items:
        for step in _steps(item):
            live[step] += _padded(item)
    plans = []
    for order in _ORDERS:
        plans.append(_first_fit(sorted(items, key=order), len(launches), arena_limit))
        if sum(plans[-1].arenas) <= max(live, default=0):
            break
    return min(plans, key=lambda plan: sum(plan.arenas))


def _steps(item: Auxiliary) -> range:
    return range(item.lifetime[0], item.lifetime[1] + 1)


def _padded(item: Auxiliary) -> int:
    return -(-item.size // item.alignment) * item.alignment


def _first_fit(items: Sequence[Auxiliary], steps: int, arena_limit: int) -> MemoryPlan:
    arenas: list[int] = []
    taken: list[list[tuple[int, int, int]]] = [[] for _ in range(steps)]
    placed = []
    for item in items:
        ends = [0] * len(arenas)
        for arena, start, end in sorted({place for step in _steps(item) for place in taken[step]}):
            if start < ends[arena] + item.size:
                ends[arena] = max(ends[arena], end)
        arena, offset = next(((a, end) for a, end in enumerate(ends) if end + item.size <= arena_limit), (len(ends), 0))
        if arena == len(arenas):
            arenas.append(0)
        arenas[arena] = max(arenas[arena], offset + item.size)
        for step in _steps(item):
            taken[step].append((arena, offset, offset + _padded(item)))
        placed.append(item._replace(arena=arena, offset=offset))
    return MemoryPlan(tuple(sorted(placed, key=lambda item: item.lifetime)), tuple(arenas))


def updated_inputs(program: Program, inputs: Sequence[int]) -> dict[int, int]:
    """Pairs outputs, by position, with those of `inputs` that they start as copies of, and that are dead after that."""
    spans, pairs = lifetimes(program.run, program.flow), {}
    for step, launch in enumerate(program.run):
        source, target = launch.buffers[0], launch.buffers[-1]
        is_handed_over = launch.copies and spans[source][1] == step == spans[target][0]
        if is_handed_over and source in inputs and target in program.outputs:
            pairs[program.outputs.index(target)] = source
    return pairs


def reusable_inputs(program: Program, inputs: Sequence[int]) -> dict[int, int]:
    """Pairs outputs, by position, with those of `inputs` that have their size and are dead before they are written."""
    pairs = updated_inputs(program, inputs)
    spans, free = lifetimes(program.run, program.flow), [buffer for buffer in inputs if buffer not in pairs.values()]
    for position, output in enumerate(program.outputs):
        for buffer in () if position in pairs else free:
            same_size = program.buffers[buffer].spec.nbytes == program.buffers[output].spec.nbytes
            if same_size and output in spans and spans.get(buffer, (-1, -1))[1] < spans[output][0]:
                pairs[position] = buffer
                free.remove(buffer)
                break
    return pairs
