"""The documentation's table of functions."""

from pathlib import Path

from plait.tracer.catalogue import table


def test_the_table_is_current():
    text = (Path(__file__).parents[2] / "docs" / "functions.md").read_text()
    assert table() in text, "Put the output of `python -m plait.tracer.catalogue` in docs/functions.md."
