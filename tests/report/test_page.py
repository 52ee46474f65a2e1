"""What a report holds."""

import html
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait
from plait.report import drawing
from plait.report.layout import Box, arrange
from tests.passes.harness import H100
from tests.report.examples import attention, controlled
from tests.strategies import define


def test_it_has_all_that_explain_says_and_the_code(tmp_path):
    low = attention(H100)
    report = low.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == report.html
    text = html.unescape(re.sub(r"<[^>]*>", "", report.html))
    reasons = re.findall(r"(?:because|substituted \w+ at \S+) (.*)", low.explain())
    assert len(reasons) > 2 and all(reason in text for reason in reasons) and "streaming_attention" in text
    assert "    scores = q @ q.T" in text and "def controlled" not in text
    for kernel in low.kernels:
        assert str(kernel.loopy) in text and all(line in text for line in kernel.source.splitlines())


def test_loops_and_branches_hold_their_kernels():
    low = plait.jit(controlled, device=H100).lower(plait.Spec((256, 256), "f4"))
    page = low.report().html
    assert re.search(r">repeat \d+ times<", page) and ">while<" in page and ">otherwise<" in page
    assert page.count('<g class="kernel') == len(low.kernels)


def test_the_memory_is_the_executables():
    low = attention()
    planned, page = low.compile().auxiliary, low.report().html
    assert planned and all(f'title="{item.name} float32' in page for item in planned)


def test_times_are_the_profiles():
    low = plait.jit(lambda x: plait.fori_loop(0, 3, lambda i, x: np.sort(x.T) + 1, x)).lower(x := np.ones((9, 9)))
    program = low.compile()
    program(x)
    with plait.profile() as profile:
        program(x), program(x)
    rows = re.findall(r'</code><td class="number">(\d+)\n<td class="number">([\d.]+)%', low.report(None, profile).html)
    assert sum(int(count) for count, _ in rows) == sum(record.kind == "kernel" for record in profile.records)
    assert sum(float(share) for _, share in rows) == pytest.approx(100, abs=0.05 * len(rows))
    with pytest.raises(ValueError, match="did not run in the profile"):
        plait.jit(np.negative).lower(x).report(profile=profile)
    with pytest.raises(TypeError, match=r"plait\.profile\(\)"):
        low.report(profile=True)


def test_functions_without_kernels_or_source():
    x = plait.Spec(3, "f4")
    assert "Nothing is computed" in plait.jit(lambda x: x).lower(x).report().html
    assert "no source" in plait.jit(eval(compile("lambda x: -x", "<typed>", "eval"))).lower(x).report().html


def test_long_graphs_are_cut_short(monkeypatch):
    monkeypatch.setattr(drawing, "MOST_TRACED", 3)
    monkeypatch.setattr(drawing, "MOST_FUSED", 2)
    function = define("def f(x):\n    return np.cos(np.exp(np.tan(np.sin(-x))))")["f"]
    assert plait.jit(function).lower(plait.Spec(3, "f4")).report().html.count("and 3 more nodes") == 2


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 4), st.lists(st.integers(0, 99), max_size=3))))
def test_boxes_lie_apart_and_below_their_operands(nodes):
    boxes = []
    for letters, lines, picks in nodes:
        boxes.append(Box("node", ("x" * letters,) * lines, operands=[boxes[k % len(boxes)] for k in picks if boxes]))
    page = arrange(Box("page", inside=boxes))
    for k, a in enumerate(boxes):
        assert 0 <= a.x <= page.width - a.width and 0 <= a.y <= page.height - a.height
        assert all(b.y + b.height < a.y for b in a.operands)
        for b in boxes[:k]:
            assert max(a.x - b.x - b.width, b.x - a.x - a.width, a.y - b.y - b.height, b.y - a.y - a.height) > 0
