"""Which code is the user's, and which of its lines is running."""

import ast
import functools
import linecache
import os
import sys
import sysconfig
import traceback
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import Any

from plait.ir.node import Source
from plait.tracer.versions import typed_lines

_PLAIT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = ("site-packages", "dist-packages")
# Their state is no part of any result, or they exist to have side effects.
_LIBRARIES = {"numpy", "scipy", "optree", "opt_einsum", "pytest", "_pytest", "rich", "tqdm"}


@functools.lru_cache(maxsize=4096)
def is_library(file: str) -> bool:
    """Whether the file belongs to Python, NumPy, Plait or the like. All other code is the user's, installed or not."""
    parts = file.split(os.sep)
    if file.startswith((_PLAIT, "<frozen ")):
        return True
    for folder in _INSTALLED:
        if folder in parts[:-1]:
            return parts[parts.index(folder) + 1] in _LIBRARIES
    return file.startswith(_STANDARD)


def package_of(function: Any) -> str:
    """The top-level package that defines a callable."""
    owners = function, getattr(function, "__self__", None), getattr(function, "__objclass__", None)
    named = [getattr(each, "__module__", None) or type(each).__module__ for each in owners if each is not None]
    # A method that is written in C does not say where it is from.
    module = next((name for name in named if name != "builtins"), "builtins")
    return module.partition(".")[0]


def is_users(owner: type | ModuleType) -> bool:
    """Whether a class or a module is the user's."""
    return _is_users_module(owner.__name__ if isinstance(owner, ModuleType) else owner.__module__)


@functools.lru_cache(maxsize=1024)
def _is_users_module(name: str) -> bool:
    package = name.partition(".")[0]
    if file := getattr(sys.modules.get(package), "__file__", None):
        return not is_library(file)
    return package not in sys.stdlib_module_names and not package.startswith("_cython")


def here() -> Source | None:
    """The innermost line of the user's that is running."""
    frame: FrameType | None = sys._getframe(2)
    while frame and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno) if frame else None


def raised_at(trail: TracebackType | None, function: object) -> Source | None:
    """The innermost line of the user's in a traceback, or else the line that defines the function."""
    places = [(frame.f_code, line) for frame, line in traceback.walk_tb(trail)]
    if code := getattr(function, "__code__", None):
        places.insert(0, (code, code.co_firstlineno))
    lines = [Source(code.co_filename, line) for code, line in places if not is_library(code.co_filename)]
    return lines[-1] if lines else None


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def syntax_of(file: str) -> ast.Module:
    """The file's syntax tree, which is shared and must not be changed. It is empty if there is no source."""
    linecache.checkcache(file)
    return _parse("".join(linecache.getlines(file)))


def syntax_around(code: CodeType) -> ast.Module:
    """The syntax tree of the file, or of the input at the prompt, that holds this code."""
    if not (lines := typed_lines(code)):
        return syntax_of(code.co_filename)
    if code.co_filename != "<string>":  # `python -c` shares this name with every `exec`.
        linecache.cache[code.co_filename] = 0, None, lines, code.co_filename  # For errors and reports to quote.
    return _parse("".join(lines))


def outermost_loop(below: FrameType) -> Source | None:
    """The outermost loop of the user's that is running, in the calls made from the frame `below`."""
    found = None
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame is below:
            break
        code = frame.f_code
        if not is_library(code.co_filename):
            for node in ast.walk(syntax_around(code)):
                is_loop = isinstance(node, ast.For | ast.While)
                if is_loop and code.co_firstlineno <= node.lineno <= line <= node.end_lineno:  # type: ignore[attr-defined]
                    found = Source(code.co_filename, node.lineno)  # type: ignore[attr-defined]
                    break
    return found
