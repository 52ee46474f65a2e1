from xml.etree import ElementTree

import pytest

from benchmarks.chart import DOCS, SECTION, chart, ratios

TABLE = f"""{SECTION}

| Program | Kind | Ratio | Plait | Ratio |
| --- | --- | --- | --- | --- |
| a<b | stream | **4.00** | 1,000 | 0.5 |
| c | reduce | 1 | 2 | **2** |
"""


def test_bars_grow_from_one_with_the_logarithm():
    drawing = ElementTree.fromstring(chart(ratios(TABLE)))
    bars = [[float(bar.get(name)) for name in ("x", "width")] for bar in drawing.findall("{*}rect")[-4:]]
    (one, four), (half, to_one), _, (_, two) = bars
    assert [four, half + to_one] == pytest.approx([2 * two, one], abs=0.3)
    assert {"a<b", "NVIDIA H100: 2.00x in geometric mean"} <= {text.text for text in drawing.findall("{*}text")}


def test_the_chart_is_up_to_date():
    drawn = chart(ratios((DOCS / "benchmarks.md").read_text("utf-8")))
    assert (DOCS / "ratios.svg").read_text("utf-8") == drawn, "Run `python -m benchmarks.chart`."
