"""Turns comparisons of positions, such as a triangle's mask, into tests of one index. NumPy would make them int64."""

from __future__ import annotations

import numpy as np

from plait.ir.formula import Term, term
from plait.ir.index import Index
from plait.ir.spec import BOOL

_ORDERS = {"greater_equal": (False, 0), "greater": (False, 1), "less_equal": (True, 0), "less": (True, 1)}
"""Whether the greater side comes second, and by how much it must be greater."""
_LARGEST = 1 << 24
_DEEPEST = 6


def _index(t: Term, depth: int = _DEEPEST) -> Index | None:
    """The integer as an index, if it is made of positions and nothing wraps around on the way."""
    if t.dtype.kind not in "iu" or not depth:
        return None
    found, name = None, t.param[0] if t.kind == "apply" else t.kind
    if name == "literal":
        found = Index(int(t.param.value))
    elif name == "position" and not t.args:
        found = t.index[0]
    elif name == "cast":
        found = _index(t.args[0], depth - 1)
    elif name in ("add", "subtract"):
        a, b = (_index(arg, depth - 1) for arg in t.args)
        found = None if a is None or b is None else a + b if name == "add" else a - b
    limits = np.iinfo(t.dtype)
    fits = found is not None and max(limits.min, -_LARGEST) <= found.low and found.high <= min(limits.max, _LARGEST)
    return found if fits else None


def comparison(name: str, args: list[Term]) -> Term | None:
    if name not in _ORDERS:
        return None
    is_reversed, least = _ORDERS[name]
    greater, lesser = args[::-1] if is_reversed else args
    is_distance = lesser.kind == "apply" and lesser.param[0] == "absolute"
    high, low = _index(greater), _index(lesser.args[0] if is_distance else lesser)
    if high is None or low is None or (is_distance and low.low == np.iinfo(lesser.dtype).min):
        return None
    tests = [term("nonnegative", BOOL, index=(high - low * sign - least,)) for sign in (1, -1)[: 1 + is_distance]]
    return term("apply", BOOL, *tests, param=("bitwise_and", "exact")) if is_distance else tests[0]
