"""The command, and the page in a real browser."""

import csv
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from lm_eval_mless.report import flips
from lm_eval_mless.report.analysis import analyse
from lm_eval_mless.report.charts import attention
from lm_eval_mless.report.charts.canvas import chart_style
from lm_eval_mless.report.cli import main
from lm_eval_mless.report.mathml import with_math
from lm_eval_mless.study.conditions import Condition
from support.planted import MLESS, NONE, outcomes, plant, random_outcomes

HOSTILE = "=1+$x_$|<img src=x onerror=alert(1)>[red]\x1b[2J"
ATTACK = r"<script>alert(1)</script> $\text{<img src=x>}$ $\href{http://localhost/}{x}$ $\frac{1}{2}$"
OUTPUTS = {"--json": "r.json", "--csv": "r.csv", "--markdown": "r.md", "--figures": "figures", "-o": "r.html"}


def arguments(results, out):
    return [str(results), *(word for flag, name in OUTPUTS.items() for word in (flag, str(out / name)))]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    secrets = {
        "token": "SECRET",
        "api_key": "SECRET",
        "header": {"a": "SECRET"},
        "tokenizer": "https://me:SECRET@localhost/t?key=SECRET",
    }
    plant(folder, outcomes(4, 3, 2, 11), HOSTILE, heads=4, arguments=secrets, working=lambda *_: ATTACK)
    sweep = random_outcomes(
        20, 1, [NONE, MLESS, Condition("mless", 10), Condition("mful", 55), Condition("random", 55)]
    )
    plant(folder, sweep, heads=4)
    for day, c in enumerate((0.1, 0.2), 2):
        plant(folder, {NONE: sweep[MLESS]}, day=day, arm=(c, 95), heads=4)
    return folder


@pytest.fixture(scope="module")
def written(results, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    assert main(arguments(results, out)) == 0
    return out


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def test_sorting_and_filtering_with_no_error_and_no_request(browser, written):
    page, events = browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: events.append(message))
    page.on("request", lambda request: events.extend([request.url] * (not request.url.startswith(("file:", "data:")))))
    page.goto((written / "r.html").as_uri())

    for descending in (True, False):
        page.locator("#leaderboard").get_by_role("button", name="Accuracy").click()
        shown = [float(text.rstrip("%")) for text in page.locator("#leaderboard td:nth-child(4)").all_inner_texts()]
        assert len(set(shown)) > 2
        assert shown == sorted(shown, reverse=descending)

    hostile = page.locator(".comparison", has_text="onerror")
    hostile.locator("> summary").click()
    for label, count in (("Gained", 3), ("Lost", 2), ("All", 5)):
        page.get_by_label(label, exact=True).check()
        assert hostile.locator(".flip:visible").count() == count
    hostile.locator(".flip > summary").first.click()
    assert "<script>alert(1)</script>" in hostile.inner_text()
    assert hostile.locator("mfrac").first.is_visible()
    assert hostile.locator("img, a, script, [href]").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert events == []


def test_it_reads_without_javascript_at_phone_width(browser, written):
    page = browser.new_page(java_script_enabled=False, viewport={"width": 360, "height": 700})
    page.goto((written / "r.html").as_uri())
    assert page.locator("h2").all_inner_texts() == [
        "Leaderboard",
        "Accuracy",
        "Attention",
        "Mechanism",
        "Flipped problems",
        "Provenance",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert "55 filler tokens" in page.locator("#provenance").inner_text()


def test_the_same_input_gives_the_same_bytes_in_one_process_and_without_torch(results, written, tmp_path):
    moved = shutil.copytree(results, tmp_path / "moved")
    code = (
        "import sys; from lm_eval_mless.report import cli, parallel; parallel.MOST_WORKERS = 1; cli.main(); "
        "assert not {'torch', 'lm_eval', 'transformers'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments(moved, tmp_path)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for path in written.rglob("*.*"):
        assert (tmp_path / path.relative_to(written)).read_bytes() == path.read_bytes(), path.name
    assert "[red]" in done.stdout
    assert "\x1b" not in done.stdout
    assert "SECRET" not in done.stdout


def test_every_figure_is_written(written):
    names = {path.stem for path in (written / "figures").glob("*.pdf")}
    assert names == {path.stem for path in (written / "figures").glob("*.png")}
    own = [
        "arm",
        "breakdown",
        "lengths-between",
        *(f"layer-1-{n}" for n in ("heads", "mean", "mless-mful", "shares", "mechanism")),
    ]
    assert {
        "accuracy",
        "differences",
        "attention-by-model",
        "mless-random",
        *(f"model-{name}" for name in own),
    } <= names


def test_names_stay_text_and_secrets_stay_out(written):
    assert not any(b"SECRET" in path.read_bytes() for path in written.glob("r.*"))
    models = {row["model"] for row in csv.DictReader((written / "r.csv").read_text("utf-8").splitlines())}
    assert models == {"org/model", "'" + HOSTILE.replace("\x1b", "\ufffd")}
    assert r"=1+\$x\_\$\|&lt;img" in (written / "r.md").read_text("utf-8")


def test_the_curves_are_the_recordings(results):
    view = next(view for view in analyse([results], "p003").views if view.study.title == "model")
    assert attention.choose_heads(view, None)[0] == [2, 4, 1]
    run = view.fillers[0].entry.run
    plain, seen = (run.attention(task, "p003").received[2] for task in ("math500_none", "math500_mless55"))
    with chart_style():
        (chart,), (mean,) = (attention.by_head(view, [3], is_mean) for is_mean in (False, True))
    above, below = chart.figure.axes
    assert above.get_title() == "model Layer 1 Head 3"
    assert "first token" in chart.caption
    np.testing.assert_array_equal(above.lines[0].get_ydata(), plain[1:])
    np.testing.assert_array_equal(above.lines[1].get_ydata(), np.delete(seen, range(20, 75))[1:])
    np.testing.assert_array_equal(below.lines[0].get_ydata(), seen[1:])
    assert (below.patches[0].get_x(), below.patches[0].get_width()) == (19.5, 55)
    everyone = [run.attention("math500_none", f"p{n:03d}").received[2, 30] for n in range(20)]
    assert mean.figure.axes[0].lines[0].get_ydata()[29] == pytest.approx(np.mean(everyone))


def test_flips_beyond_the_room_are_still_listed(results, monkeypatch):
    monkeypatch.setattr(flips, "RESPONSE_BYTES", 2000)
    lists = flips.list_flips(analyse([results]).studies)
    assert all(
        len(found.flips) == found.comparison.difference.gained + found.comparison.difference.lost for found in lists
    )
    assert 0 < sum(len(found.without_responses) for found in lists) < sum(len(found.flips) for found in lists)


@given(
    st.lists(
        st.sampled_from(
            [*'$<>&"{}\\', "<b>", "&#60;b&#62;", r"\text{", r"\color{", r"\hspace{", r"\style{", r"\(", r"\)"]
        ),
        max_size=14,
    )
)
def test_no_text_becomes_markup(pieces):
    tags = re.findall(r"<[^>]*>?", with_math("$" + "".join(pieces) + "$"))
    assert all(re.fullmatch(r'</?m\w+( \w+="[\w.-]+")*>', tag) for tag in tags)


def test_one_problem_and_no_recordings(tmp_path):
    plant(tmp_path / "a", outcomes(both=1), heads=4)
    plant(tmp_path / "b", {NONE: [0]}, "org/other", samples=False)
    assert main([str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "too few problems" in page
    assert "No attention to show for other" in page


@pytest.mark.parametrize(
    ("extra", "message"),
    [(["--heads", "5"], "from 1 to 4"), (["--problem", "x"], "p000"), (["--json", "{results}"], "of its own")],
)
def test_bad_flags_are_explained(extra, message, results, tmp_path, capsys):
    extra = [word.format(results=next(results.rglob("results_*"))) for word in extra]
    assert main([str(results), "-o", str(tmp_path / "r.html"), *extra]) == 1
    assert message in capsys.readouterr().err
