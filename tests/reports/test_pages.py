"""Every page in a real browser."""

import shutil

import pytest

import nli_dist
from nli_dist.commands.study.page import study_page
from nli_dist.commands.study.seeds import frontier_over_seeds, over_seeds
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.scores import Evaluation
from nli_dist.reports.page import Page
from nli_dist.reports.text import Table
from tests.support.tiny import write_rows

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>$\\bold$</b>"
QUIET = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def test_pages_render_offline_and_markup_stays_text(trained, tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    rows = [row | {"hypothesis": f"{row['hypothesis']} {MARKUP}", "genre": MARKUP} for row in generate(400, 3)]
    data = write_rows(tmp_path / "data.jsonl", rows)
    audit = nli_dist.audit(data, out=tmp_path / "audit")
    (tmp_path / "suite").mkdir()
    write_rows(tmp_path / "suite/<b>$\\bold$.jsonl", rows[:50])
    suites = {MARKUP: tmp_path / "suite"}
    scores = nli_dist.evaluate(
        trained(), data, suites=suites, out=tmp_path / "evaluate", slices=["genre"], stress_rows=20
    )
    models = {"first": trained(), MARKUP: trained("method.name=ldcrn")}
    nli_dist.compare(models, data, suites=suites, out=tmp_path / "compare")
    variant = {
        "debias": [scores["debias"]] * 2,
        "scores": {MARKUP: over_seeds([0.5, 0.6], None)},
        "frontier": frontier_over_seeds([Evaluation(**scores)] * 2),
    }
    table = {"baseline": "a", "seeds": [0, 1], "columns": [MARKUP], "variants": {"a": variant}}
    (tmp_path / "study").mkdir()
    (tmp_path / "study/report.html").write_bytes(study_page("s", table).html())

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        page, problems, requests = browser.new_page(), [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        pages = [(tmp_path / name / "report.html").as_uri() for name in ("audit", "evaluate", "compare", "study")]
        for address in pages:
            page.goto(address)
            assert MARKUP in page.inner_text("body") and page.locator("b, script").count() == 0
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert widths and min(widths) > 100

        notebook = "<p>a</p><table><tr><td class=text>b</table><details><summary>c</summary></details>"
        styles = "[...document.querySelectorAll('body, #own *')].map(each => getComputedStyle(each))"
        styles += ".map(style => style.font + style.margin + style.padding + style.textAlign)"
        page.goto("about:blank")
        page.set_content(f"<div id=own>{notebook}</div>")
        before = page.evaluate(styles)
        long = Page("", [Table(["id", "premise", "label"], [["1", "word " * 500, "neutral"]], 3)])
        page.set_content(f"<div id=own>{notebook}</div>{audit._repr_html_()}{long.fragment()}")
        assert page.evaluate(styles) == before and page.locator("b, script").count() == 0
        assert MARKUP in page.text_content("body") and page.locator("td.long p").last.bounding_box()["width"] > 900
    assert problems == [] and [url for url in requests if not url.startswith("data:")] == pages
