"""One self-contained HTML page on what the compiler did with a function. docs/inspection.md describes it."""

from plait.report.page import Report, describe

__all__ = ["Report", "describe"]
