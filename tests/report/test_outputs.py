"""The command, and the files that it writes."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest

from lm_eval_mless import load_runs
from lm_eval_mless.report.charts import accuracy, attention, sweeps
from lm_eval_mless.report.charts.canvas import chart_style
from lm_eval_mless.report.cli import main
from lm_eval_mless.report.sections.blocks import Facts, Passage
from support.planted import MLESS, NONE, outcomes, plant
from support.reporting import analysed, blocks
from support.sent import HOSTILE

OUTPUTS = {"--json": "r.json", "--csv": "r.csv", "--markdown": "r.md", "--latex": "r.tex", "--outcomes": "r.rows"}


def arguments(results, out):
    flags = OUTPUTS | {"-o": "r.html"}
    return [str(results), *(word for flag, name in flags.items() for word in (flag, str(out / name)))]


@pytest.fixture(scope="module")
def written(results, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    assert main([*arguments(results, out), "--figures", str(out / "figures")]) == 0
    return out


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes_in_one_process_and_without_torch(results, written, tmp_path):
    moved = shutil.copytree(results, tmp_path / "moved")
    code = (
        "import sys; from lm_eval_mless.report import cli; from lm_eval_mless.report.analysis import parallel; "
        " parallel.MOST_WORKERS = 1; cli.main(); "
        "assert not {'torch', 'lm_eval', 'transformers'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments(moved, tmp_path)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for path in written.glob("r.*"):
        assert (tmp_path / path.relative_to(written)).read_bytes() == path.read_bytes(), path.name
    assert "[red]" in done.stdout
    assert "\x1b" not in done.stdout
    assert "SECRET" not in done.stdout


@pytest.mark.slow
def test_every_figure_is_written_undated(written):
    assert not any(b"CreationDate" in path.read_bytes() for path in (written / "figures").iterdir())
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
        "forest-math500",
        "attention-by-model",
        "mless-random",
        *(f"model-{name}" for name in own),
    } <= names


@pytest.mark.slow
def test_names_stay_text_and_secrets_stay_out(written):
    assert not any(b"SECRET" in path.read_bytes() for path in written.glob("r.*"))
    assert "'effort': 'high'" in (written / "r.md").read_text("utf-8")
    models = {row["model"] for row in csv.DictReader((written / "r.csv").read_text("utf-8").splitlines())}
    assert models == {"org/model", "'" + HOSTILE.replace("\x1b", "\ufffd")}
    assert r"=1+\$x\_\$\|&lt;img" in (written / "r.md").read_text("utf-8")


def test_the_curves_are_the_recordings(results):
    view = next(view for view in analysed(results, problem_id="p003").views if view.study.title == "model")
    assert attention.choose_heads(view, None)[0] == [2, 4, 1]
    run = view.fillers[0].result.run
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


def test_the_bar_chart_has_every_condition_and_the_length_chart_hides_no_point(results):
    analysis = analysed(results)
    ranking = next(ranking for ranking in analysis.rankings if ranking.studies[0].title == "model")
    with chart_style():
        (bars,), (lengths,) = accuracy.bars(ranking, 1), sweeps.lengths(ranking.studies[0])
    assert len(bars.figure.axes[0].patches) == len(ranking.studies[0].measured) == 7
    (axes,) = lengths.figure.axes
    places = [x for line, *_ in axes.containers for x in line.get_xdata()]
    assert len(set(places)) == len(places) == 4
    assert all(container.has_yerr for container in axes.containers)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["10", "55"]


@pytest.mark.slow
def test_the_outcomes_have_a_row_for_each_response(results, written):
    table, saved = load_runs(results).outcomes(), pandas.read_csv(written / "r.rows")
    assert list(saved.columns)[:6] == ["model", "task", "problem_id", "correct", "answer", "finish"]
    assert len(saved) == len(table) == 20 * (2 + 5 + 2)
    own = saved[(saved["model"] != "org/model") & (saved["task"] == "math500_mless55")]
    assert (own["correct"].sum(), (own["finish"] == "length").sum()) == (7, 5)
    assert saved["task"].str.contains("_arm_c0.1_p95").sum() == 20


@pytest.mark.slow
def test_the_latex_compiles(written, tmp_path):
    if not shutil.which("pdflatex") and not os.environ.get("CI"):
        pytest.skip("no pdflatex on PATH")
    tables = (written / "r.tex").read_text("ascii")
    assert r"=1+\$x\_\$$|$$<$img" in tables
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "a.tex"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1000:]


def test_the_methods_paragraph_follows_the_run(tmp_path):
    plant(tmp_path, {NONE: [[0, 1]] * 5, MLESS: [[1, 1], [0, 0]] * 2 + [[1, 1]]}, wordings=2, primary=MLESS)
    (paragraph,) = blocks(tmp_path, "methods", Passage, margin=3)
    for fact in ("org/model on 5 problems", "2 wordings", "512 new tokens", "Mless was tested alone", "was 3 points"):
        assert fact in paragraph.text
    assert "Holm" not in paragraph.text


def test_provenance_says_how_the_decoding_checks_went(tmp_path):
    passed = {"path": "paged", "outcome": "passed", "checked_answers": 8, "batch_changed_an_answer": False}
    plant(
        tmp_path,
        {NONE: [0]},
        link={"decoding_checks": [{"path": "compiled", "outcome": "failed", "reason": "no memory"}, passed]},
    )
    assert blocks(tmp_path, "provenance", Facts)[1].items["Decoding checks"] == (
        "compiled failed: no memory; paged passed on 8 answers, and the batch changed no answer"
    )


def test_the_page_is_not_written_through_a_link_in_the_folder(tmp_path):
    plant(tmp_path / "sent", {NONE: [0]})
    (tmp_path / "mine").write_text("kept")
    (tmp_path / "sent" / "report.html").symlink_to(tmp_path / "mine")
    assert main([str(tmp_path / "sent")]) == 0
    assert (tmp_path / "mine").read_text() == "kept"


@pytest.mark.slow
def test_one_problem_and_no_recordings(tmp_path):
    plant(tmp_path / "a", outcomes(both=1), heads=4)
    plant(tmp_path / "b", {NONE: [0]}, "org/other", samples=False)
    assert main([str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "too few problems" in page
    assert "No attention to show for other" in page


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--heads", "5"], "from 1 to 4"),
        (["--problem", "x"], "p000"),
        (["--json", "{results}"], "of its own"),
        (["--against", "count5"], "mless55"),
    ],
)
def test_bad_flags_are_explained(extra, message, results, tmp_path, capsys):
    extra = [word.format(results=next(results.rglob("results_*"))) for word in extra]
    assert main([str(results), "-o", str(tmp_path / "r.html"), *extra]) == 1
    assert message in capsys.readouterr().err
