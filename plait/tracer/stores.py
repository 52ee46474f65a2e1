"""Assignments to globals and closure cells. They are found in the bytecode, so they need no source."""

import dis
import functools
from types import CodeType, FunctionType
from typing import Any

from plait.ir.node import Source
from plait.tracer.captures import changed_state
from plait.tracer.rewrite import nested
from plait.tracer.versions import LazyImport

MISSING = object()
_ON_GLOBALS = {dis.opmap["STORE_GLOBAL"], dis.opmap["DELETE_GLOBAL"]}
_ON_CELLS = {dis.opmap["STORE_DEREF"], dis.opmap["DELETE_DEREF"]}


def stored(home: Any, name: str) -> Any:
    """What a cell, or a name among globals, holds. A lazy import is made now, and one that fails holds nothing."""
    try:
        value = home[name] if isinstance(home, dict) else home.cell_contents
    except (KeyError, ValueError):
        return MISSING
    try:
        # Only a load of the name puts what is imported in its place.
        return eval(name, home) if type(value) is LazyImport and isinstance(home, dict) else value
    except Exception:
        return MISSING


@functools.lru_cache(maxsize=2048)
def _assignments(outer: CodeType) -> list[tuple[str, bool, int]]:
    """For each assignment to a name from outside: the name, whether it is a global, and the line."""
    found = []
    for code in nested(outer):
        if (_ON_GLOBALS | _ON_CELLS).isdisjoint(code.co_code[::2]):
            continue
        for each in dis.get_instructions(code):
            is_free = each.opcode in _ON_CELLS and each.argval in outer.co_freevars and each.argval in code.co_freevars
            if is_free or each.opcode in _ON_GLOBALS:
                found.append((each.argval, not is_free, getattr(each.positions, "lineno", 0) or code.co_firstlineno))
    return found


class Stores:
    def __init__(self) -> None:
        self._watched: list[tuple[Any, str, Any, Source]] = []

    def watch(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, is_global, line in _assignments(code):
            home = function.__globals__ if is_global else cells[name]
            self._watched.append((home, name, stored(home, name), Source(code.co_filename, line)))

    def undo(self) -> None:
        """Put back each global and cell that has changed, and refuse the function if there is one."""
        changed = [each for each in self._watched if stored(*each[:2]) is not each[2]]
        for home, name, before, _ in reversed(changed):
            if not isinstance(home, dict):
                home.cell_contents = None if before is MISSING else before
            elif before is MISSING:
                home.pop(name, None)
            else:
                home[name] = before
        if changed:
            raise changed_state(changed[0][1], changed[0][3])
