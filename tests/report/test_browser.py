"""The page in a real browser. Every test also fails on a script error, a dialog or a request to the network."""

import csv
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from lm_eval_mless import load_runs
from lm_eval_mless.report.cli import main
from support.reporting import report

pytestmark = pytest.mark.slow


PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def address(results, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "r.html"
    assert main([str(results), "-o", str(path)]) == 0
    return path.as_uri()


@pytest.fixture
def visit(browser, address):
    events, pages = [], []

    def visit(**options):
        pages.append(page := browser.new_page(**options))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: events.append(str(message)))
        page.on("request", lambda r: events.extend([r.url] * (not r.url.startswith(("file:", "data:", "blob:")))))
        page.goto(address)
        return page

    yield visit
    for page in pages:
        page.close()
    assert events == []


def leaderboard(page):
    return page.locator("#leaderboard .table", has_text="w/ Mful").first


def test_a_sort_is_offered_reversed_and_undone_from_the_keyboard(visit):
    page = visit()
    table, original = leaderboard(page), leaderboard(page).locator("td:nth-child(4)").all_inner_texts()
    header = table.get_by_role("button", name="Accuracy")
    assert "↕" in header.evaluate("button => getComputedStyle(button, '::after').content")
    ascending = sorted(original, key=lambda text: float(text.rstrip("%")))
    assert len(set(original)) > 2
    for expected in (ascending[::-1], ascending, original):
        header.press("Enter")
        assert table.locator("td:nth-child(4)").all_inner_texts() == expected


def test_tables_and_charts_are_saved_and_copied(visit):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    table = leaderboard(page)
    with page.expect_download() as saved:
        table.get_by_role("button", name="Save").click()
    rows = list(csv.DictReader(saved.value.path().read_text("utf-8").splitlines()))
    assert [row["Difference"] for row in rows] == table.locator("td:nth-child(7)").all_inner_texts()
    for name, sign in (("Markdown", "| w/ Mful |"), ("LaTeX", "& w/ Mful &")):
        table.get_by_label("Format").select_option(label=name)
        table.get_by_role("button", name="Copy").click()
        page.wait_for_timeout(100)
        assert sign in page.evaluate("navigator.clipboard.readText()")
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save chart").first.click()
    assert saved.value.suggested_filename == "forest-math500.svg"
    assert "Pooled" in saved.value.path().read_text("utf-8")


def test_the_explorer_names_the_recorded_token_and_weight(visit, results):
    page = visit(**PHONE)
    for name, label in {"model": "model", "condition": "w/ Mful", "head": "3"}.items():
        page.locator(f"#explorer-{name}").select_option(label=label)
    page.locator("#explorer-problem").select_option(index=3)
    run = next(run for run in load_runs(results) if "math500_mful55" in run.tasks)
    seen = run.attention("math500_mful55", "p003")
    tokens, readout = page.locator("#explorer-prompt span"), page.locator("#explorer-readout")
    expect(tokens).to_have_count(len(seen.tokens))
    expect(page.locator("#explorer-prompt .filler")).to_have_count(55)

    def named():
        at, token, weight = re.match(r'Token (\d+), "(.*?)".*: weight ([\d.]+)', readout.text_content()).groups()
        assert (token, float(weight)) == (seen.tokens[int(at)], pytest.approx(seen.received[2, int(at)], rel=0.01))
        return int(at)

    tokens.nth(90).hover()
    assert named() == 90
    tokens.nth(7).tap()
    assert named() == 7
    page.locator("#explorer-chart .u-over").tap()
    assert named() == pytest.approx(len(seen.tokens) / 2, abs=2)
    page.locator("#explorer-chart").focus()
    for key in ("Home", "ArrowRight", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert named() == 2
    expect(page.locator("#explorer-note")).to_contain_text("All 20 problems fit the page's 4 MB")


def test_every_flip_is_listed_filtered_and_found_by_its_question(visit, results):
    page = visit()
    rows, comparisons = page.locator(".flip"), report(results)["comparisons"]
    expect(page.locator("#flips-count")).to_contain_text(f"of {sum(c['gained'] + c['lost'] for c in comparisons)} ")
    page.locator("#flips-comparison").select_option(
        label=page.locator("#flips option", has_text="onerror").text_content()
    )
    for label, count in (("Gained", 3), ("Lost", 2), ("All", 5)):
        page.get_by_label(label, exact=True).check()
        expect(rows).to_have_count(count)
    page.get_by_label("Search").fill(r"what is $\frac{8}")
    expect(rows).to_have_count(1)
    expect(rows.locator("summary")).to_contain_text(re.compile("p004: What is.*wrong.*cut off.*right"))
    page.get_by_label("Search").fill("nothing like it")
    expect(page.locator("#flips-count")).to_have_text("No flipped problem matches.")


def test_a_response_is_typeset_and_stays_inert(visit):
    page = visit(**PHONE)
    page.locator(".flip", has_text="onerror").first.locator("summary").press("Enter")
    response = page.locator(".pair div.prose").first
    expect(response).to_contain_text("<script>alert(1)</script>")
    expect(response).to_contain_text("It costs $5 and then $6, and 2*3*4 is bold.")
    assert response.locator("img, a, script, [href], em").count() == 0
    assert (response.locator("strong").count(), response.locator("h3").inner_text()) == (1, "A heading")
    formulas = response.locator("annotation").all_text_contents()
    assert {" x_1 * y_2 * z ", r"\cancel{3} \not= 4", r"\boxed{\frac{1}{\sqrt{2}}}"} <= set(formulas)
    assert response.locator("menclose").evaluate_all("all => all.map(m => m.getAttribute('notation'))")[:2] == [
        "updiagonalstrike",
        "box",
    ]
    aligned, wide = response.locator(".katex-display").all()
    assert aligned.locator("mtr").count() == 2
    assert "&" not in aligned.locator(".katex-html").inner_text()
    assert wide.evaluate("e => e.scrollWidth > e.clientWidth && e.getBoundingClientRect().right <= 390")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_on_a_phone_without_javascript_name_difference_verdict_and_charts_are_in_view(visit):
    page = visit(java_script_enabled=False, **PHONE)
    titles = "Findings, Leaderboard, Plan, Accuracy, Attention, Mechanism, Flipped problems, Methods, Provenance"
    assert page.locator("h2").all_inner_texts() == titles.split(", ")
    assert all(term in page.locator("#summary .help").inner_text() for term in ("Mless: ", "Mful: ", "ARM: "))
    assert leaderboard(page).locator("th:visible").all_inner_texts() == ["Model", "Condition", "Difference", "Verdict"]
    for part in [*leaderboard(page).locator("th:visible").all(), *page.locator("img:visible").all()]:
        box = part.bounding_box()
        assert box["x"] + box["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert "55 filler tokens" in page.locator("#provenance").text_content()


def test_a_link_leads_to_a_model_and_printing_opens_them_all(visit):
    page = visit()
    expect(page.locator(".of-model[open]")).to_have_count(0)
    page.locator("#model-1").get_by_role("link", name="Mechanism").click()
    expect(page.locator("#mechanism-model-1 .finding").first).to_be_in_viewport()
    page.evaluate(
        "addEventListener('beforeprint', () => window.shut = document.querySelectorAll('.of-model:not([open])').length)"
    )
    assert page.pdf().count(b"/Type /Page\n") > 5
    assert (page.evaluate("window.shut"), page.locator(".of-model[open]").count()) == (0, 1)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
