"""The shipped experiments: their files, and the figures that the manual gives of them, agree."""

import runpy
from pathlib import Path

import pytest
from scipy import stats

from lm_eval_mless import load_runs
from lm_eval_mless.report.cli import main
from support.reporting import report

ROOT = Path(__file__).parents[1]
ARITHMETIC = ROOT / "examples" / "arithmetic"
FINDINGS = (ROOT / "docs" / "findings.md").read_text("utf-8")


def as_printed(value, low, high):
    return f"{100 * value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


@pytest.mark.slow
def test_the_arithmetic_example_shows_everything_and_stays_small(tmp_path):
    assert main([str(ARITHMETIC / "results"), "-o", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(part in page for part in ('data-name="accuracy"', "-layer-1-head-", 'id="explorer"', "<ins>/ / /"))
    assert 'class="notice"' not in page.partition("<noscript>")[0]
    assert len(page) < sum(path.stat().st_size for path in ARITHMETIC.glob("results/*/**/*")) < 12e6


@pytest.mark.slow
def test_the_arithmetic_example_has_its_generators_problems_and_the_manuals_figures():
    runs = load_runs(ARITHMETIC / "results")
    made = runpy.run_path(ARITHMETIC / "problems.py")["problems"](760, "main")
    asked = {(s.problem_id, s.problem, s.gold) for task in runs[0].tasks.values() for s in task.samples.values()}
    assert asked == {(problem["problem_id"], problem["problem"], problem["answer"]) for problem in made}
    content = report(ARITHMETIC / "results", regrade=True)
    (row,) = content["comparisons"]
    scores = runs.outcomes().pivot_table(index="problem_id", columns="task", values="correct")
    assert row["p_value"] == pytest.approx(stats.ttest_rel(scores["custom_mless55"], scores["custom_none"]).pvalue)
    assert as_printed(row["delta"], row["ci_low"], row["ci_high"]) in FINDINGS
    assert f"{content['mechanism'][0]['change_explained']:.3f}" in FINDINGS
