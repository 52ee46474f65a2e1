"""What the command says: results on standard output, and progress and mistakes on standard error."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from plait.errors import TraceError, explained
from plait.tracer.source import raised_at


class Report(NamedTuple):
    data: Any
    """For `--json`."""
    parts: Sequence[Any]
    """For people: plain text, and what `rich` renders."""


class Mistake(Exception):
    """A problem with what the user gave, which needs no traceback."""


@contextlib.contextmanager
def blamed_on_input(*kinds: type[Exception]) -> Iterator[None]:
    """Turn these exceptions into mistakes. By default that is all of them, as suits reading or running users' files."""
    kinds = kinds or (Exception,)
    try:
        yield
    except Mistake:
        raise
    except SystemExit as error:
        raise Mistake(f"The target's code called sys.exit({error.code!r}).") from error
    except kinds as error:
        text = str(error)
        if isinstance(error, OSError) and error.filename:
            text = f"{error.filename}: {error.strerror}."
        elif not isinstance(error, TraceError) and (line := raised_at(error.__traceback__, None)):
            text = explained(f"{type(error).__name__}: {text}", line) if _is_script(line.file) else text
        raise Mistake("\n".join([text or type(error).__name__, *getattr(error, "__notes__", ())])) from error


def _is_script(file: str) -> bool:
    return file.endswith(".py") and "site-packages" not in file and "dist-packages" not in file


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """Show a task with its running time, on a terminal only. What users' code prints meanwhile is no result."""
    console, columns = Console(stderr=True), (SpinnerColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal)
    with bar, contextlib.redirect_stdout(sys.stderr):
        bar.add_task(task, total=None)
        yield


def table(titles: Sequence[str], rows: Iterable[Iterable[Any]]) -> Table:
    result = Table(box=None, pad_edge=False)
    for title in titles:
        result.add_column(title, overflow="fold")
    for row in rows:
        result.add_row(*(Text(str(cell)) for cell in row))
    return result


def show(report: Report, as_json: bool) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)
    for part in [json.dumps(report.data, indent=2, allow_nan=False)] if as_json else report.parts:
        (print if isinstance(part, str) else console.print)(part)
    sys.stdout.flush()


def complain(message: str, as_json: bool) -> None:
    print(f"plait: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
