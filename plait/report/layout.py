"""Lays out nested boxes in layers, with arrows that point down. It is Sugiyama's method in a single sweep."""

from __future__ import annotations

import itertools
import statistics
from dataclasses import dataclass, field

LETTER, LINE = 6.7, 14
"""Pixels, in the page's monospaced font."""
_MARGIN, _BESIDE, _BELOW = 9, 12, 20


@dataclass(eq=False)
class Box:
    """Lines of text above any boxes inside it. `arrange` fills in the geometry, relative to the box around it."""

    kind: str
    text: tuple[str, ...] = ()
    inside: list[Box] = field(default_factory=list)
    """Each stands after its operands, which are in the same list."""
    operands: list[Box] = field(default_factory=list)
    tip: str = ""
    lines: str = ""
    """The source lines that choose it."""
    kernel: int | None = None
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    arrows: list[str] = field(default_factory=list)
    """SVG paths between the boxes inside it."""

    @property
    def middle(self) -> float:
        return self.x + self.width / 2


def arrange(box: Box) -> Box:
    for inner in box.inside:
        arrange(inner)
    layers, above = _layers(box.inside)
    _spread(layers, above)
    box.width, box.height = LETTER * max(map(len, box.text), default=0) + 2 * _MARGIN, LINE * len(box.text) + _MARGIN
    if box.inside:
        left, right = min(each.x for each in above), max(each.x + each.width for each in above)
        box.width = max(box.width, right - left + 2 * _MARGIN)
        bottoms = {}
        for layer in layers:
            top, bottom = box.height, box.height + max(each.height for each in layer)
            for each in layer:
                each.x += (box.width - left - right) / 2
                each.y = top if each.operands or each.kind in ("bend", "part") else bottom - each.height
                bottoms[each] = bottom
            box.height = bottom + _BELOW
        box.height += _MARGIN - _BELOW
        box.arrows = [_arrow(source, target, bottoms[source]) for target in above for source in above[target]]
    return box


def _layers(boxes: list[Box]) -> tuple[list[list[Box]], dict[Box, list[Box]]]:
    """The layers, and what leads to each box from the layer above. An arrow has a bend in each layer that it passes."""
    rank: dict[Box, int] = {}
    users: dict[Box, list[Box]] = {box: [] for box in boxes}
    for box in boxes:
        rank[box] = 1 + max((rank[operand] for operand in box.operands), default=-1)
        for operand in box.operands:
            users[operand].append(box)
    for box in reversed(boxes):  # Weights and the like move down to where they are needed.
        rank[box] = min((rank[user] - 1 for user in users[box]), default=rank[box])
    layers: list[list[Box]] = [[] for _ in range(max(rank.values(), default=-1) + 1)]
    above: dict[Box, list[Box]] = {}
    trails = {box: [box] for box in boxes}
    for box in boxes:
        layers[rank[box]].append(box)
        above[box] = []
        for operand in dict.fromkeys(box.operands):
            trail, distance = trails[operand], rank[box] - rank[operand]
            while len(trail) < distance:
                above[bend := Box("bend")] = [trail[-1]]
                layers[rank[operand] + len(trail)].append(bend)
                trail.append(bend)
            above[box].append(trail[distance - 1])
    return layers, above


def _spread(layers: list[list[Box]], above: dict[Box, list[Box]]) -> None:
    """Put each box under those that lead to it. A chain that starts afresh goes above the box that it leads to."""
    placed: set[Box] = set()
    for layer in layers:
        led = {box: [source.middle for source in above[box] if source in placed] for box in layer}
        wishes = {box: statistics.fmean(xs) for box, xs in led.items() if xs}
        _pack(wishes if placed else dict.fromkeys(layer, 0.0))
        placed.update(wishes if placed else layer)
    for layer, lower in reversed(list(itertools.pairwise(layers))):
        goals = {source: box.middle for box in lower for source in above[box]}
        fixed = [box for box in layer if box in placed]
        for box in (box for box in layer if box not in placed):
            box.x = _nearest_room(goals.get(box, 0) - box.width / 2, box.width, fixed)
            fixed.append(box)


def _nearest_room(wanted: float, width: float, others: list[Box]) -> float:
    """The left edge nearest to `wanted` at which a box touches none of the others."""
    blocked = sorted((box.x - _BESIDE - width, box.x + box.width + _BESIDE) for box in others)
    left = right = wanted
    for start, end in blocked:
        right = end if start < right < end else right
    for start, end in reversed(blocked):
        left = start if start < left < end else left
    return min(right, left, key=lambda x: abs(x - wanted))


def _pack(wishes: dict[Box, float]) -> None:
    """Set boxes side by side, in the order of the middles that they wish for, and as near to those as can be."""
    runs: list[list[Box]] = []
    for box in sorted(wishes, key=wishes.__getitem__):
        _centre(run := [box], wishes)
        while runs and runs[-1][-1].x + runs[-1][-1].width + _BESIDE > run[0].x:
            _centre(run := runs.pop() + run, wishes)
        runs.append(run)


def _centre(run: list[Box], wishes: dict[Box, float]) -> None:
    starts = list(itertools.accumulate((box.width + _BESIDE for box in run[:-1]), initial=0.0))
    shift = statistics.fmean(wishes[box] - box.width / 2 - start for box, start in zip(run, starts, strict=True))
    for box, start in zip(run, starts, strict=True):
        box.x = start + shift


def _arrow(source: Box, target: Box, bottom: float) -> str:
    """Straight down to the `bottom` of the source's layer, and then across the gap to the next."""
    start, between = source.middle, bottom + _BELOW / 2
    end = min(max(start, target.middle - target.width / 4), target.middle + target.width / 4)
    path = f"M{start:.0f} {source.y + source.height:.0f}V{bottom:.0f}"
    path += f"C{start:.0f} {between:.0f} {end:.0f} {between:.0f} {end:.0f} {bottom + _BELOW:.0f}"
    return path if target.kind == "bend" else f"{path}m-3 -4l3 4l3 -4"
