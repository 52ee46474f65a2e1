"""A report in headless Chromium, or in the browser that PLAIT_TEST_BROWSER names. With neither, these are skipped."""

import os
import shutil

import pytest

import plait
from tests.report.examples import attention
from tests.strategies import define

BROWSER = os.environ.get("PLAIT_TEST_BROWSER") or shutil.which("chromium")
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser):
    """A page that must neither fetch anything nor raise."""
    page, faults = browser.new_page(offline=True), []
    page.on("request", lambda request: faults.append(request))
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def low():
    return attention()


def listed(page):
    return page.locator("#kernels > details:visible > summary code").all_inner_texts()


def line(page, text):
    return page.locator("#source button", has_text=text)


def test_a_line_shows_its_kernels(page, low):
    page.set_content(low.report().html)
    names = [kernel.name for kernel in low.kernels]
    (first,), (last,) = ([k.name for k in low.kernels if label in k.contents] for label in ("tanh", "attention"))
    assert listed(page) == names
    line(page, "np.tanh").click()
    assert listed(page) == [first] and page.locator("svg .kernel.chosen").count() == 1
    assert first in page.locator("#kernels > :visible pre:visible", has_text="__kernel").inner_text()
    line(page, "np.exp").click()  # A rule replaced all of this line's nodes.
    assert listed(page) == [last] and page.locator("svg .node.chosen", has_text="exp").count() == 3
    page.click("#all")
    assert listed(page) == names and not page.locator(".chosen").count()


def test_memory_leads_to_a_kernel_and_its_lines(page, low):
    page.set_content(low.report().html)
    page.click("nav >> text=Memory")
    page.locator(".chart > div").first.click()
    assert page.locator("#source .chosen").all_inner_texts() == line(page, "np.tanh").all_inner_texts()
    page.click("#kernels > [open] summary:text-is('Loopy')")
    assert page.locator("#kernels > [open] pre", has_text="INSTRUCTIONS").is_visible()


def test_a_notebook_and_a_report_keep_their_own_styles(page, low):
    page.set_content(f"<style>h1, button {{ display: none }}</style>{low._repr_html_()}")
    frame = page.frame_locator("iframe")
    line(frame, "np.tanh").click()
    assert len(listed(frame)) == 1 and frame.locator("h1").is_visible()
    assert page.evaluate("getComputedStyle(document.body).display") == "block"


def test_users_text_stays_text(page):
    markup = '</template></script><em id="own">{{ 1 }}&amp;\''
    function = define(f"def f(d):\n    return -d[{markup!r}]  # {markup}\n")["f"]
    function.__name__ = markup
    page.set_content(plait.jit(function).lower({markup: plait.Spec(3, "f4")}).report().html)
    assert page.inner_text("h1") == markup and markup in page.inner_text("#source")
    assert markup in page.locator("pre", has_text="__kernel").inner_text() and not page.locator("em").count()
