"""Plans a stable sort.

A CPU sorts many lines at once by a network, if they fit its cache. Otherwise, in a short line, each element counts
those that belong before it. A long line is sorted by one digit of its keys after another, the lowest first:
a tally of each chunk's digits, a scan of the tallies, and a move of every element.
"""

from collections.abc import Callable, Sequence

import numpy as np

from plait.ir.formula import Term, term
from plait.ir.schedule import Split, ceil_div
from plait.ir.spec import INT32
from plait.passes.lines import (
    Lines,
    Steps,
    apply,
    at_least,
    at_most,
    cast,
    counter_dtype,
    filled,
    in_groups,
    number,
    scratch,
    whole,
)
from plait.passes.scans import scan
from plait.passes.tallies import BLOCK, tally

_SHORTEST_NETWORK = 16
_SHORT_LINE = 512
_CPU_DIGITS = 8, 11
"""The bits of a digit. The wider sorted ten million float32 in three quarters of the time, on Zen 4."""
_LONG_LINE = 1 << 17
_MOST_HELD = 16
"""Elements that a GPU's work-item moves."""


def sort_key(value: Term) -> Term:
    return term("key", np.dtype(f"u{value.dtype.itemsize}"), value)


def sort(steps: Steps, key: Callable[[Term], Term], bits: int, arrays: Sequence[Lines], into: Sequence[Lines]) -> None:
    """Reorder `arrays` by the `key` of the first, an unsigned number of so many bits. The last of them go `into`."""
    keys, plain = arrays[0].map(key), key is sort_key and len(arrays) == 1
    if lanes := _network_lanes(steps, keys, plain):
        line, along, column = keys.variables
        lines = in_groups(Split((line,), lanes), steps.groups_for(keys.nbytes * along.extent.bit_length()))
        loops = lines, in_groups(Split((along,)), 1), Split((column,))
        return steps.launch(
            "sort_values_in_lanes" if plain else "sort_in_lanes", loops, into, [keys, *arrays[-len(into) :]]
        )
    if arrays[0].shape[1] <= _SHORT_LINE:
        return _by_rank(steps, keys, arrays[-len(into) :], into)
    width = steps.group_size.bit_length() - 1
    if steps.target.is_cpu:
        width = ceil_div(bits, ceil_div(bits, _CPU_DIGITS[arrays[0].shape[1] >= _LONG_LINE]))
    for shift in range(0, bits, width):
        last = shift + width >= bits
        moved = into if last else [scratch(x.shape, x.dtype) for x in arrays]
        _by_digit(steps, _digits(arrays[0].map(key), shift, width), 1 << width, arrays[-len(moved) :], moved)
        arrays = moved
    return None


def _network_lanes(steps: Steps, keys: Lines, plain: bool) -> int:
    """How many lines a CPU would sort at once by a network, or 0. Unless they are `plain`, keys carry positions."""
    lines, length, _ = keys.shape
    size = keys.dtype.itemsize + INT32.itemsize * (not plain)
    most = steps.lanes(keys.dtype if plain or keys.dtype.itemsize > INT32.itemsize else INT32)
    lanes = min(most, at_most(steps.target.local_bytes // 2 // (at_least(length) * size)))
    fits = (
        steps.target.is_cpu and length >= _SHORTEST_NETWORK and max(most // (4 if plain else 2), 2) <= min(lanes, lines)
    )
    return lanes if fits and (keys.dtype.itemsize > 1 or length <= _SHORT_LINE) else 0


def _digits(keys: Lines, shift: int, width: int) -> Lines:
    def digit(key: Term) -> Term:
        high = cast(apply("right_shift", key, number(shift, key.dtype)), INT32)
        return apply("bitwise_and", high, number((1 << width) - 1, INT32))

    return keys.map(digit)


def _by_rank(steps: Steps, keys: Lines, arrays: Sequence[Lines], into: Sequence[Lines]) -> None:
    lines, along, columns = steps.teams(keys)
    if steps.target.is_cpu:
        along = Split(along.vars, min(steps.lanes(keys.dtype), at_least(along.extent)))
        lines = in_groups(lines, steps.groups_for(keys.nbytes * along.tiles))
    steps.launch("sort_by_rank", (lines, in_groups(along, 1), columns), into, [keys, *arrays])


def _held(steps: Steps, arrays: Sequence[Lines]) -> int:
    """How many elements each work-item can pass through local memory, beside the counters of the work-group."""
    size = steps.group_size
    counters = 4 * (ceil_div(size, 32) * (1 if steps.target.ptx else 2) + 6)
    room = (steps.target.local_bytes // size - counters) // (1 + sum(x.dtype.itemsize for x in arrays))
    return max(min(room, _MOST_HELD, ceil_div(arrays[0].shape[1], size)), 1)


def _by_digit(steps: Steps, digits: Lines, radix: int, arrays: Sequence[Lines], into: Sequence[Lines]) -> None:
    (line, k, column), is_cpu = digits.variables, steps.target.is_cpu
    if is_cpu:
        lines = in_groups(Split((line,)), groups := steps.groups_for(digits.nbytes))
        along = in_groups(Split((k,), unroll=BLOCK), groups // lines.groups)
    else:
        lines, along = Split((line,)), Split((k,), unroll=_held(steps, arrays), threads=steps.group_size)
    chunks, dtype = along.groups, counter_dtype(k.extent)
    tallies = tally(steps, "sum", digits, filled(digits.shape, 1, dtype if is_cpu else INT32), radix, along)
    counts = Lines((line.extent, chunks, radix), lambda i, c, d: cast(tallies.at(i * chunks + c, d, d * 0), dtype))
    running = scan(steps, "sum", counts) if chunks > 1 else counts
    loops = lines, along, Split((column,)), whole("digit", radix)
    steps.launch("sort_in_order" if is_cpu else "sort_in_tiles", loops, into, [digits, running, *arrays])
