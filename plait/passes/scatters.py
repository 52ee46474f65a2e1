"""Plans a scatter, so that its result never depends on which work-item comes first.

A CPU gives each work-group a part of the result, and each goes through the updates in order. A GPU uses atomics where
their order cannot show: for integers, and to find the last write to each place. Other updates are sorted by place.
"""

import numpy as np

from plait.ir.formula import Term
from plait.ir.index import Data, Index
from plait.ir.routines import STEPS
from plait.ir.schedule import Split
from plait.ir.spec import BOOL, INT64
from plait.passes.lines import (
    MOST_UNROLLED,
    Lines,
    Steps,
    apply,
    at_least,
    cast,
    counter_dtype,
    filled,
    fold,
    in_groups,
    number,
    positions,
    scratch,
    taken,
    whole,
)
from plait.passes.sorts import sort
from plait.passes.tallies import BLOCK, tally

_ATOMIC = ("sum", "max", "min", "and", "or", "xor")
_CROWDED = 4
"""Updates for each place and chunk from which it pays to give chunks their own copies of the places."""
_IN_FLIGHT = 4
"""Updates that a GPU's work-item loads at once."""
_RUN = 32
"""Sorted updates that are added up in advance, so that no work-item is left with a long run of them."""


def scatter(steps: Steps, combiner: str, base: Lines, index: Lines, values: Lines, into: Lines) -> None:
    """`index` has one column, which serves all those of `values`."""
    if not values.shape[1]:
        steps.compute(base, into)
    elif steps.target.is_cpu:
        _on_cpu(steps, combiner, base, index, values, into)
    elif combiner == "set":
        order = positions(index.shape)
        last = steps.compute(filled((*base.shape[:2], 1), -1, order.dtype))
        _atomically(steps, "max", index, order, last)
        written = Lines(base.shape, lambda line, k, column: _reaches(last.at(line, k, Index()), 0))
        steps.compute(written.map(lambda *args: apply("where", *args), taken(values, last), base), into)
    elif _has_atomics(steps, combiner, values):
        _atomically(steps, combiner, index, values, steps.compute(base, into))
    else:
        _by_sorting(steps, combiner, base, index, values, into)


def _reaches(value: Term, limit: int) -> Term:
    return apply("greater_equal", value, number(limit, value.dtype), dtype=BOOL)


def _has_atomics(steps: Steps, combiner: str, values: Lines) -> bool:
    sizes = (4, 8) if steps.target.ptx else (4,)
    return combiner in _ATOMIC and values.dtype.kind in "iu" and values.dtype.itemsize in sizes


def _on_cpu(steps: Steps, combiner: str, base: Lines, index: Lines, values: Lines, into: Lines) -> None:
    (line, k, column), places = values.variables, base.shape[1]
    groups = steps.groups_for(values.nbytes + base.nbytes)
    lines, along = in_groups(Split((line,)), groups), Split((k,), unroll=BLOCK)
    spare = min(groups, steps.target.compute_units) // lines.groups
    if combiner == "set" or spare < 2 or k.extent < _CROWDED * places * min(spare, MOST_UNROLLED):
        loops = lines, in_groups(along, 1), whole(*column), in_groups(whole("place", places), spare)
        return steps.launch("scatter_in_order", loops, [into], [base, index, values], combiner)
    along = in_groups(along, min(spare, MOST_UNROLLED))
    tallies, chunks = tally(steps, combiner, index, values, places, along), along.groups

    def total(line: Index, k: Index, column: Index) -> Term:
        updates = fold(combiner, chunks, lambda chunk: tallies.at(line * chunks + chunk, k, column))
        return apply(STEPS[combiner], base.at(line, k, column), updates)

    steps.compute(Lines(base.shape, total), into)
    return None


def _atomically(steps: Steps, combiner: str, index: Lines, values: Lines, totals: Lines) -> None:
    """Merge the updates into `totals`. If they crowd, each work-group first merges its own in local memory."""
    (line, k, column), places = values.variables, totals.shape[1]
    along = Split((k,), unroll=_IN_FLIGHT, threads=steps.group_size)
    chunks = min(steps.profile.busy // line.extent, k.extent // (_CROWDED * places), k.extent // along.tile)
    if column.extent == 1 and chunks and at_least(places) * totals.dtype.itemsize <= steps.target.local_bytes:
        family, loops = "scatter_locally", (Split((line,)), in_groups(along, chunks), Split((column,)))
    else:
        family, loops = "scatter_atomically", steps.teams(values, unroll=min(_IN_FLIGHT, k.extent))
    steps.launch(family, (*loops, whole("place", places)), [totals], [index, values], combiner)


def _starts(keys: Lines, places: int) -> Lines:
    """For each place, how many of the sorted keys are below it. A bisection finds one bit of that at each step."""
    count, wanted = keys.shape[1], positions((keys.shape[0], places, 1))
    dtype = counter_dtype(2 * count)

    def at(line: Index, k: Index, column: Index) -> Term:
        place, last = cast(wanted.at(line, k, column), keys.dtype), number(-1, dtype)
        for bit in reversed(range(count.bit_length())):
            tried = apply("minimum", apply("add", last, number(1 << bit, dtype)), number(count - 1, dtype))
            key = keys.at(line, Index.of(Data(tried, count)), column)
            last = apply("where", apply("less", key, place, dtype=BOOL), tried, last)
        return apply("add", last, number(1, dtype))

    return Lines(wanted.shape, at)


def _by_sorting(steps: Steps, combiner: str, base: Lines, index: Lines, values: Lines, into: Lines) -> None:
    places, count = base.shape[1], values.shape[1]
    dtype = np.dtype(np.uint32 if places < 2**32 else np.uint64)

    def key(place: Term) -> Term:
        """What is out of range comes last."""
        wide = cast(cast(place, INT64), np.dtype(np.uint64))
        return cast(apply("minimum", wide, number(places, wide.dtype)), dtype)

    # Rows stay where they are, and are read in sorted order.
    arrays = [index.map(key), values if values.shape[2] == 1 else positions(index.shape)]
    keys, moved = (scratch(x.shape, x.dtype) for x in arrays)
    sort(steps, lambda key: key, places.bit_length(), arrays, [keys, moved])
    levels = [moved if values.shape[2] == 1 else taken(values, moved)]
    while (length := levels[-1].shape[1]) > 4 * _RUN:
        levels.append(steps.totals(combiner, levels[-1], _RUN, length // _RUN))
    loops = *steps.teams(base), whole("update", count), whole("run", _RUN)
    steps.launch("scatter_sorted", loops, [into], [base, steps.compute(_starts(keys, places + 1)), *levels], combiner)
