"""The manual's code runs, and its links lead somewhere."""

import asyncio
import logging
import re
import textwrap
from pathlib import Path

import dask.array
import numpy as np
import onnx
import pytest

import plait
from examples.dask_blocks import standardise
from tests.onnx.models import parse
from tests.strategies import define

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {
    name: blocks
    for name, page in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
}


def f(x, w=1):
    return np.tanh(np.dot(x, w))


def taken_for_granted():
    """What the pages' fragments use without making it."""
    x, w, y = (np.ones(shape, np.float32) for shape in [(16, 64), (64, 8), (16, 8)])
    names = {"plait": plait, "asyncio": asyncio, "logging": logging, "f": plait.jit(f), "x": x, "w": w, "y": y}
    rows = dask.array.from_array(x, chunks=(8, 64))
    return names | {"state": plait.device_put(x), "done": print, "rows": rows, "standardise": standardise}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_pages_code_runs_in_order(name, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.NOTSET, "plait.retrace")  # A page changes it, and this puts it back.
    pooling = "net (float[n, 3, 224, 224] x) => (float[n, 3, 1, 1] y) { y = GlobalAveragePool(x) }"
    onnx.save(parse(pooling), "resnet50.onnx")
    blocks = [
        f"async def main():\n{textwrap.indent(code, '    ')}asyncio.run(main())\n" if "await " in code else code
        for code in EXAMPLES[name]
    ]
    is_whole = blocks[0].startswith("import ")
    names = define("\n".join(blocks), **({} if is_whole else taken_for_granted()))
    for test in [value for key, value in names.items() if key.startswith("test_")]:
        test()


@pytest.mark.parametrize("name", ["README.md", "fusion.md"])
def test_the_first_example_prints_a_kernel(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    define(EXAMPLES[name][0])
    assert "__kernel" in capsys.readouterr().out


def test_every_link_leads_to_a_file():
    for page in PAGES.values():
        for target in re.findall(r"\]\(([\w./-]+\.(?:md|png|svg))", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
