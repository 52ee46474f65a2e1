"""The examples run, and reach what they set out to."""

import re
import runpy
from pathlib import Path

import pytest

EXPECTED = {
    "train_network": r"(9\d|100)\.\d% of new images",
    "fit_oscillator": r"Found \[(2\.0|1\.9)\d* +0\.[23]\d* +0\.[45]",
    "mandelbrot": r"\.::",
    "solvers": r"(?s)solve: .*cool: ",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_example(name, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"), run_name="__main__")
    assert re.search(EXPECTED[name], capsys.readouterr().out)
