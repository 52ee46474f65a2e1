import re
from pathlib import Path

import pytest

from tests.strategies import define

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/fusion.md"])
def test_the_first_example_prints_a_kernel(page, capsys):
    define(re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1])
    assert "__kernel" in capsys.readouterr().out


def test_every_link_leads_to_a_file():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([\w./-]+\.md)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
