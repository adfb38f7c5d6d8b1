"""A crowded report in Chromium: on a desk, on a phone, in the dark and on paper."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from predicted import PLAIN, predict

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")]
expect.set_options(timeout=120_000)

SHOWN = ".chart:not(details:not([open]) .chart)"
# Each pair of a figure's words that print over one another, and any that leave the figure.
OVERPRINTED = """charts => charts.flatMap((chart) => {
  const frame = chart.parentElement.getBoundingClientRect();
  const words = [...chart.parentElement.querySelectorAll("svg text, .legend > *, figcaption")]
    .map((each) => ({ text: each.textContent, box: each.getBoundingClientRect() }))
    .filter(({ text, box }) => text.trim() && box.width);
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  const cross = (a, b) => shared(a, b, "left", "right") > 1 && shared(a, b, "top", "bottom") > 3;
  return words.flatMap(({ text, box }, n) => [
    ...words.slice(n + 1).filter((other) => cross(box, other.box)).map((other) => other.text),
    ...(box.left < frame.left - 1 || box.right > frame.right + 1 ? ["the edge"] : []),
  ].map((other) => `${chart.ariaLabel}: ${text} and ${other}`));
})"""
# Of each selector's first text against the page, as WCAG defines it. The text is found and read in one step,
# because a chart that changes width replaces its ticks, and a replaced one has no colour.
CONTRASTS = """(selectors) => selectors.map((selector) => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .reduce((sum, value, n) => sum + [0.2126, 0.7152, 0.0722][n] * ((value / 255 + 0.055) / 1.055) ** 2.4, 0.05);
  const text = document.querySelector(selector);
  const style = getComputedStyle(text);
  const ink = light(text instanceof SVGElement ? style.fill : style.color);
  return ink / light(getComputedStyle(document.body).backgroundColor);
})"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Seven curves of three loads each, with long names."""
    shapes = [{"workload.input_tokens": 128 * n, "workload.output_tokens": 8 + n} for n in range(1, 8)]
    run = predict(
        tmp_path_factory.mktemp("sweep") / "run",
        workload={"kind": "fixed"},
        slo={"ttft_s": 0.5},
        load={"duration": 4},
        simulator=PLAIN | {"max_num_seqs": 2},
        sweep={"shape": shapes, "load.users": [1, 2, 8]},
    )
    assert len(run.summary["cells"]) == 21
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((run.path / "report.html").as_uri())
        page.locator("#cell-20 > summary").dispatch_event("click")
        yield page


def draw(page, width):
    page.emulate_media(media="screen", color_scheme="light")
    page.set_viewport_size({"width": width, "height": 800})
    page.wait_for_function(
        """shown => [...document.querySelectorAll(shown)].every((chart) =>
          Math.abs(chart.querySelector(".main-svg")?.getAttribute("width") - chart.clientWidth) < 2)""",
        arg=SHOWN,
        polling=500,
        timeout=240_000,
    )


@pytest.mark.parametrize("width", [1280, 390])
def test_no_label_overprints_another(page, width):
    draw(page, width)
    assert page.locator(SHOWN).count() > 15
    assert page.locator(".lead .legend").first.locator("button").count() == 7
    assert page.locator(SHOWN).evaluate_all(OVERPRINTED) == []
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_toolbar_is_gone_on_a_phone(page):
    draw(page, 390)
    expect(page.locator(".modebar").first).to_be_hidden()


def test_the_first_screen_has_the_answer_and_its_picture(page):
    draw(page, 1280)
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".verdict")).to_contain_text("The knee is")
    for part in (".verdict", ".lead"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


def test_text_is_light_on_dark_in_dark_mode_but_not_on_paper(page):
    draw(page, 1280)
    texts = ["h1", ".note", ".xtick text", ".legend button"]
    page.emulate_media(color_scheme="dark")
    assert min(page.evaluate(CONTRASTS, texts)) > 4.5
    page.emulate_media(media="print")
    assert max(page.evaluate(CONTRASTS, texts)) < 1 / 4.5


def test_print_unfolds_the_other_cells_findings(page):
    others = page.locator(".remarks details p").first
    expect(others).to_be_hidden()
    page.pdf(page_ranges="1")
    expect(others).to_be_visible()
