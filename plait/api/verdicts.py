"""Errors that only the device can find, such as an index out of range. They are raised when a result is read."""

import itertools
from collections.abc import Iterable, Sequence

from plait.ir.signature import Check
from plait.ir.spec import BOOL
from plait.runtime import transfer
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream

MOST_PENDING = 32


class Verdict:
    """Whether one run passed its checks."""

    def __init__(self, stream: Stream, checks: Sequence[Check], outputs: Sequence[Storage]) -> None:
        self._stream = stream
        self._flags = [(check, outputs[check.output]) for check in checks]
        self._failed: Check | None = None

    def passed(self) -> bool:
        """Waits for the run."""
        for check, flag in self._flags:
            if transfer.to_numpy(self._stream, flag, (), BOOL):
                self._failed = check
                break
        self._flags = []
        return self._failed is None

    def __call__(self) -> None:
        if self._flags:
            self.passed()
        if self._failed:
            raise self._failed.error()


def inherited(inputs: Iterable[Storage]) -> list[Verdict]:
    """The verdicts that a run's results depend on. A long chain of runs settles the oldest, so they stay few."""
    # The results of one run share one tuple.
    tuples = {id(checks): checks for storage in inputs if (checks := storage.checks)}.values()
    verdicts: list[Verdict] = list(dict.fromkeys(itertools.chain(*tuples)))
    if len(verdicts) <= MOST_PENDING:
        return verdicts
    old, recent = verdicts[: -MOST_PENDING // 2], verdicts[-MOST_PENDING // 2 :]
    return [verdict for verdict in old if not verdict.passed()][:1] + recent
