"""What the tracer needs from versions of Python that are newer than the oldest that it runs on."""

import builtins
import inspect
import linecache
import sys
import types
from collections.abc import Callable
from typing import Any


class _Absent:
    """A type that this Python lacks. Nothing is an instance of it."""


FrozenDict: Any = getattr(builtins, "frozendict", _Absent)
LazyImport: Any = getattr(types, "LazyImportType", _Absent)

if sys.version_info >= (3, 14):
    from string.templatelib import Template as Template

    from annotationlib import Format

    _UNEVALUATED: dict[str, Any] = {"annotation_format": Format.STRING}
else:
    Template, _UNEVALUATED = _Absent, {}

typed_lines: Callable[[types.CodeType], list[str]] = getattr(linecache, "_getlines_from_code", lambda code: [])
"""The source of code that was typed at the prompt or given to `python -c`. Python has no public way to it."""


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A signature whose annotations are not evaluated, since they may name what is not defined."""
    return inspect.signature(function, **_UNEVALUATED)
