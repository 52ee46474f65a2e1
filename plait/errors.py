"""The errors of tracing. Each says what happened, at which line of the user's program, and what to do."""

from plait.ir.node import Source


def explained(problem: str, source: Source | None, advice: str = "") -> str:
    """The text of an error: the problem, the user's line, and the way out."""
    return "\n".join(filter(None, [problem, source and f"  {source}  {source.text}", advice]))


class TraceError(Exception):
    """A function cannot be compiled as it is written. The tracer fills in `source` as the error leaves it."""

    def __init__(self, problem: str, advice: str = "", source: Source | None = None) -> None:
        super().__init__(problem, advice)
        self.problem, self.advice, self.source = problem, advice, source

    def __str__(self) -> str:
        return explained(self.problem, self.source, self.advice)


class UnsupportedError(TraceError):
    """A function, keyword or dtype that Plait does not have."""


class TracedBranchError(TraceError):
    """Python needs a value, as in `if` or `range`, that is known only when the program runs."""


class TracedShapeError(TraceError):
    """The shape of a result would depend on the contents of an array."""


class SideEffectError(TraceError):
    """The function changes state, or draws random numbers, in a way that later calls would not repeat."""


class LeakedTracerError(TraceError):
    """A traced value is used outside the trace that made it."""


class TraceTooLongError(TraceError):
    """The function runs more array operations than one trace may hold."""
